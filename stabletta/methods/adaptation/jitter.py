"""ROID's view of an image: jittered in colour, warped and perhaps flipped."""

from collections.abc import Sequence

import torch

from stabletta.core import seeds


def jitter(pixels: torch.Tensor, identities: Sequence[int], seed: int) -> torch.Tensor:
    return torch.stack([_view(*pair, seed) for pair in zip(pixels, identities, strict=True)])


def _view(image: torch.Tensor, identity: int, seed: int) -> torch.Tensor:
    from torchvision.transforms.v2 import InterpolationMode, functional

    random, (height, width) = seeds.generator(seed, identity, "jitter"), image.shape[1:]
    colours = [
        (functional.adjust_brightness, 0.6, 1.4),
        (functional.adjust_contrast, 0.7, 1.3),
        (functional.adjust_saturation, 0.5, 1.5),
        (functional.adjust_hue, -0.06, 0.06),
        (functional.adjust_gamma, 0.7, 1.3),
    ]
    for at in random.permutation(len(colours)):
        adjust, low, high = colours[at]
        image = adjust(image, random.uniform(low, high))
    # Mirrored borders, wide enough that no warp reaches past them.
    image = functional.pad(image, [width // 2, height // 2], padding_mode="reflect")
    shift = [round(side * random.uniform(-1 / 16, 1 / 16)) for side in (image.shape[2], image.shape[1])]
    angle, scale = random.uniform(-15, 15), random.uniform(0.9, 1.1)
    image = functional.affine(image, angle, shift, scale, [0.0], InterpolationMode.BILINEAR)
    image = functional.center_crop(image, [height, width])
    return image.flip(-1) if random.random() < 0.5 else image
