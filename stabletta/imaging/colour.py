"""Convert a photo from its colour profile to the sRGB that models were trained on."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_MODES = {"RGB": "RGB", "GRAY": "L", "CMYK": "CMYK"}


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Return an RGB or CMYK picture as sRGB. A profile that is damaged or meant for other channels is ignored."""
    found = _transform(profile) if profile and isinstance(profile, bytes) else None
    if found is None or (found[0] == "CMYK") != (image.mode == "CMYK"):
        return image if image.mode == "RGB" else image.convert("RGB")
    mode, transform = found
    if mode == "L" and len({band.tobytes() for band in image.split()}) > 1:
        return image
    return transform.apply(image if image.mode == mode else image.convert(mode))


@lru_cache(maxsize=8)
def _transform(profile: bytes) -> tuple[str, ImageCms.ImageCmsTransform] | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = _MODES[source.profile.xcolor_space.strip()]
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, KeyError, ValueError, ImageCms.PyCMSError):
        return None
    if mode == "RGB":
        # sRGB has many profiles under many names. They differ by rounding, and their pixels are left alone.
        grid = np.moveaxis(np.mgrid[15:256:48, 15:256:48, 15:256:48], 0, -1).reshape(1, -1, 3)
        if np.abs(np.asarray(transform.apply(Image.fromarray(grid.astype(np.uint8)))) - grid).max() <= 2:
            return None
    return mode, transform
