"""Make the tutorial's model and pictures: `python docs/make_example.py example`.

The model knows six shapes from clean drawings. The folder shows them as chalk outlines on photos, where it goes wrong.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

import stabletta
from stabletta.core.choices import RESNET18
from stabletta.core.paths import example_photos
from stabletta.core.storage import write_json
from stabletta.imaging.framing import Batch
from stabletta.models.last_layer import with_last_layer
from stabletta.models.preprocessing import as_fields
from stabletta.models.sources import PREPROCESSING_FORMAT, preprocessing_file
from stabletta.tuning.training.heads import FREEDOMS, fit_head
from stabletta.ui.work.example_clips import pan_and_zoom

PICTURES, SIDE = 240, 256
TURN = np.linspace(0, 2 * np.pi, 60, endpoint=False)


def polygon(corners: int, radii: tuple[float, ...] = (1,), start: float = 0) -> np.ndarray:
    angles = start + np.linspace(0, 2 * np.pi, corners, endpoint=False)
    return np.resize(radii, corners) * np.stack([np.sin(angles), -np.cos(angles)])


OUTLINES = {
    "circle": polygon(60),
    "star": polygon(10, (1, 0.42)),
    "triangle": polygon(3),
    "square": polygon(4, start=np.pi / 4),
    "heart": np.stack([np.sin(TURN) ** 3, -np.cos(np.outer(TURN, [1, 2, 3, 4])) @ [0.81, -0.31, -0.12, -0.06]]),
    "arrow": np.array([[-1, 0.2, 0.2, 1, 0.2, 0.2, -1], [-0.25, -0.25, -0.65, 0, 0.65, 0.25, 0.25]]),
}
# Real folders are lopsided.
SHARES = np.array([6, 5, 4, 4, 3, 2]) / 24


def placed(name: str, random: np.random.Generator, wobble: float = 0) -> list[tuple[float, float]]:
    angle, radius = random.normal(0, 0.25), random.uniform(0.2, 0.36) * SIDE
    turned = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) @ OUTLINES[name]
    points = turned * radius * random.uniform(0.85, 1.15, (2, 1)) + random.normal(SIDE / 2, 10, (2, 1))
    return list(zip(*(points + random.normal(0, wobble, points.shape)).tolist(), strict=True))


def drawing(name: str, random: np.random.Generator) -> Image.Image:
    picture = Image.new("RGB", (SIDE, SIDE), tuple(random.integers(215, 256, 3)))
    ImageDraw.Draw(picture).polygon(placed(name, random), tuple(random.integers(0, 200, 3)))
    return picture


def chalk(name: str, random: np.random.Generator) -> Image.Image:
    photo = stabletta.load_image(random.choice(example_photos()))
    ground = next(pan_and_zoom(photo, 1, int(random.integers(2**31)), 0.15, SIDE))
    picture = ImageEnhance.Brightness(ground.filter(ImageFilter.GaussianBlur(2))).enhance(0.65)
    points, colour = placed(name, random, wobble=1), tuple(random.integers(190, 256, 3))
    ImageDraw.Draw(picture).line([*points, *points[:2]], colour, int(random.integers(3, 8)), "curve")
    return picture


def save_model(folder: Path, count: int, random: np.random.Generator) -> None:
    """Give a pretrained network a new last layer that is fitted to drawings, as a user's own model might be."""
    model, targets = stabletta.load(RESNET18), torch.arange(count) % len(OUTLINES)
    batch = Batch.cut((drawing(list(OUTLINES)[target], random) for target in targets), [model.framing])
    head = fit_head(
        model.outputs(batch.pixels(model.framing)).features.cpu(), targets, np.ones(count), True, FREEDOMS[0]
    )
    torch.save(with_last_layer(model.network, head).model.cpu().state_dict(), folder / "shapes.pth")
    stated = {"format": PREPROCESSING_FORMAT, "preprocessing": as_fields(model.preprocessing)}
    write_json(preprocessing_file(folder / "shapes.pth"), stated)
    (folder / "classes.txt").write_text("\n".join(OUTLINES) + "\n")


def make(folder: Path) -> None:
    random = np.random.default_rng(0)
    (folder / "photos").mkdir(parents=True)
    save_model(folder, PICTURES // 2, random)
    truth = {f"{number:03}.jpg": name for number, name in enumerate(random.choice(list(OUTLINES), PICTURES, p=SHARES))}
    for file, name in truth.items():
        chalk(name, random).save(folder / "photos" / file, quality=90)
    with (folder / "truth.csv").open("w", newline="") as table:
        csv.writer(table).writerows([("file", "label"), *truth.items()])
    for name in OUTLINES:
        (folder / "new" / name).mkdir(parents=True)
        for number in range(PICTURES // 12):
            chalk(name, random).save(folder / "new" / name / f"{number:02}.jpg", quality=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a folder that does not exist yet")
    chosen = parser.parse_args().folder
    if chosen.exists():
        parser.error(f"{chosen} exists already")
    make(chosen)
    print(f"Wrote shapes.pth, classes.txt, photos/, truth.csv and new/ in {chosen}.")
