"""Written by stabletta export. Classify photos with the model beside this file, and print a line of JSON for each.

pip install onnxruntime pillow
python THIS_FILE PHOTO_OR_FOLDER...
"""

import io
import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image, ImageCms, ImageOps

HERE = Path(__file__).parent
ABOUT = json.loads((HERE / "METADATA").read_bytes())
SESSION = onnxruntime.InferenceSession(HERE / "MODEL", providers=["CPUExecutionProvider"])


def read(path: Path) -> Image.Image:
    """Return the photo upright and in sRGB, with white where it is transparent."""
    with Image.open(path) as image:
        profile, photo = image.info.get("icc_profile"), ImageOps.exif_transpose(image)
    if photo.mode.startswith(("I", "F")):
        raise ValueError("it has more than 8 bits a channel, so convert it first")
    if photo.has_transparency_data:
        photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo.convert("RGBA"))
    photo = photo if photo.mode == "CMYK" else photo.convert("RGB")
    with suppress(ImageCms.PyCMSError):  # Without a usable profile, the colours are taken as they are.
        photo = (
            ImageCms.profileToProfile(
                photo, io.BytesIO(profile or b""), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
            or photo
        )
    return photo.convert("RGB")


def cut(photo: Image.Image) -> Image.Image:
    """Resize and crop as the model was tuned. Other rounding moves the crop by a pixel, which changes some answers."""
    how = ABOUT["preprocessing"]
    (height, width), resize, resample = how["size"], how["resize"], Image.Resampling[how["interpolation"].upper()]
    if ABOUT["border"]:
        size = (resize, resize) if isinstance(resize, int) else (resize[1], resize[0])
        photo = ImageOps.pad(photo, size, resample, tuple(ABOUT["border"]))
    elif isinstance(resize, int):
        size = int(resize * photo.width / min(photo.size)), int(resize * photo.height / min(photo.size))
    elif how["cover"]:
        ratio = min(photo.height / resize[0], photo.width / resize[1])
        size = round(photo.width / ratio), round(photo.height / ratio)
    else:
        size = resize[1], resize[0]
    left, top = round((size[0] - width) / 2), round((size[1] - height) / 2)
    return photo.resize(size, resample).crop((left, top, left + width, top + height))


def classify(path: Path) -> dict[str, Any]:
    photo = read(path)
    if ABOUT["input"] == "photo":
        given = np.asarray(photo)
    else:
        given = np.asarray(cut(photo), np.float32).transpose(2, 0, 1)[None] / 255
    (probabilities,), (sure,) = SESSION.run(["probabilities", "sure"], {ABOUT["input"]: given})
    index = int(probabilities.argmax())
    answer = {"index": index, "label": ABOUT["class_names"][index], "confidence": round(float(probabilities[index]), 6)}
    return {"file": str(path), **answer, "sure": bool(sure)}


def photos_in(place: Path) -> list[Path]:
    if not place.is_dir():
        return [place]
    return sorted(path for path in place.rglob("[!.]*") if path.suffix.lower() in Image.registered_extensions())


def main(places: list[str]) -> int:
    failed = 0
    for path in (path for place in places for path in photos_in(Path(place))):
        try:
            print(json.dumps(classify(path)))
        except (OSError, ValueError, Image.DecompressionBombError) as error:
            print(f"Cannot read {str(path)!r}: {error}", file=sys.stderr)
            failed = 1
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if sys.argv[1:] else f"Usage: python {Path(__file__).name} PHOTO_OR_FOLDER...")
