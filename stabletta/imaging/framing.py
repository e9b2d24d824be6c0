"""Cutting model inputs out of pictures, and batches of such inputs."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, fields

import torch
from PIL import Image, ImageOps

from stabletta.core.seeds import identify
from stabletta.imaging.images import to_levels, to_tensor

# A strip is trimmed to this shape first: 20,000 x 1 pixels, resized by the short side, would fill gigabytes.
MAX_ASPECT = 12
_MOST_THREADS, _LARGE_PIXELS = 8, 4_000_000
# Enough for every view of a model of the usual size, so that its plain answer is the same beside any method.
_LEAST_SIDE, _OVERSAMPLING = 360, 1.4


@dataclass(frozen=True)
class Framing:
    """Resize, crop, and perhaps mirror."""

    size: tuple[int, int]
    """Height and width of the result."""
    resize: int | tuple[int, int]
    """The short side, or an exact height and width, before the crop."""
    interpolation: str = "bilinear"
    anchor: tuple[float, float] = (0.5, 0.5)
    """Where the crop lies, from (0, 0) at the top left to (1, 1) at the bottom right."""
    flip: bool = False
    border: tuple[int, int, int] | None = None
    """If set, the picture is first padded with this colour, to a square or to the shape of `resize`."""
    recrop: bool = False
    """Also crop inputs that are crops already, as ImageNet-C's are."""
    cover: bool = False
    """Keep the proportions, and resize until the height and width of `resize` are covered."""

    def __repr__(self) -> str:
        """Stored results are stamped with this text, so `cover` shows only where it is set."""
        shown = (field.name for field in fields(self) if field.name != "cover" or self.cover)
        return f"Framing({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"

    def cut(self, image: Image.Image) -> torch.Tensor:
        """Return this cut of a picture, as uint8 `[3, H, W]`."""
        return self._crop(self._resized(image))

    def _resized(self, image: Image.Image) -> torch.Tensor:
        resample = Image.Resampling[self.interpolation.upper()]
        if self.border:
            height, width = (self.resize, self.resize) if isinstance(self.resize, int) else self.resize
            return to_tensor(ImageOps.pad(_trim(image), (width, height), resample, self.border))
        if isinstance(self.resize, int):
            image = _trim(image)
            short = min(image.size)
            height, width = int(self.resize * image.height / short), int(self.resize * image.width / short)
        elif self.cover:
            image = _trim(image)
            ratio = min(image.height / self.resize[0], image.width / self.resize[1])
            height, width = round(image.height / ratio), round(image.width / ratio)
        else:
            height, width = self.resize
        return to_tensor(image.resize((width, height), resample))

    def fit(self, crops: torch.Tensor) -> torch.Tensor:
        """Bring uint8 `[B, 3, H, W]` crops to this size. A second resize and crop would change published scores."""
        size = self.resize if self.recrop else self.size
        if size == crops.shape[-2:]:
            return self._crop(crops)
        # torchvision takes over a second to import.
        from torchvision.transforms.v2 import functional as transforms

        return self._crop(transforms.resize(crops, [size] if isinstance(size, int) else list(size)))

    def _crop(self, pixels: torch.Tensor) -> torch.Tensor:
        top = round((pixels.shape[-2] - self.size[0]) * self.anchor[0])
        left = round((pixels.shape[-1] - self.size[1]) * self.anchor[1])
        below, right = pixels.shape[-2] - top - self.size[0], pixels.shape[-1] - left - self.size[1]
        if min(top, left, below, right) < 0:
            pixels = torch.nn.functional.pad(pixels, (-left, -right, -top, -below))
        else:
            pixels = pixels[..., top : top + self.size[0], left : left + self.size[1]]
        return pixels.flip(-1) if self.flip else pixels


IMAGENET_C_FRAMING = Framing((224, 224), 256)


@dataclass(frozen=True)
class Batch:
    """Some images, each cut in every way that the methods at hand need."""

    crops: Mapping[Framing, torch.Tensor]
    """uint8 `[B, 3, H, W]` for each framing."""
    identities: Sequence[int]

    @classmethod
    def cut(cls, images: Iterable[Image.Image], framings: Iterable[Framing]) -> "Batch":
        """Cut the images, of which one large one is held at a time. Identities come from the first framing."""
        distinct, threads = list(dict.fromkeys(framings)), thread_count()
        # Resizing costs as much as a fast pass, and would leave all cores but one idle.
        with ThreadPoolExecutor(threads) as pool:
            jobs: list[Future[list[torch.Tensor]]] = []
            for image in images:
                jobs.append(pool.submit(_cuts, image, distinct))
                wait(jobs[-1:] if image.width * image.height > _LARGE_PIXELS else jobs[-2 * threads - 1 : -2 * threads])
                del image
        rows = [job.result() for job in jobs]
        crops = {framing: torch.stack([row[column] for row in rows]) for column, framing in enumerate(distinct)}
        return cls(crops, identify(crops[distinct[0]]))

    @classmethod
    def fit(cls, pixels: torch.Tensor, framings: Iterable[Framing]) -> "Batch":
        """Make a batch of `[B, 3, H, W]` images, uint8 or in 0..1, that are cropped already."""
        levels = to_levels(pixels)
        return cls({framing: framing.fit(levels) for framing in dict.fromkeys(framings)}, identify(levels))

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        crops = {framing: torch.cat([batch.crops[framing] for batch in batches]) for framing in batches[0].crops}
        return cls(crops, [identity for batch in batches for identity in batch.identities])

    def __len__(self) -> int:
        return len(self.identities)

    def pixels(self, framing: Framing, device: torch.device | None = None) -> torch.Tensor:
        """Return one framing's crops as float32 `[B, 3, H, W]` in 0..1."""
        return self.crops[framing].to(device, non_blocking=device is not None and device.type == "cuda") / 255

    def pin_memory(self) -> "Batch":
        """Return the batch in pinned memory, so that copies to a GPU overlap with its work."""
        return Batch({framing: crop.pin_memory() for framing, crop in self.crops.items()}, self.identities)


def least_side(framings: Sequence[Framing]) -> int:
    """Return how small a photo may be decoded for these framings, of which the first is the plain answer's."""
    sides = [one.resize if isinstance(one.resize, int) else max(one.resize) for one in framings]
    return max(_LEAST_SIDE, round(_OVERSAMPLING * sides[0]), *sides)


def thread_count() -> int:
    """Return how many pictures to decode or resize at once."""
    return min(torch.get_num_threads(), _MOST_THREADS)


def in_batches(images: Iterable[Image.Image], size: int) -> Iterator[Iterator[Image.Image]]:
    """Split images into batches. Each batch is lazy too, and must be read before the next."""
    remaining = iter(images)
    return (itertools.chain([first], itertools.islice(remaining, size - 1)) for first in remaining)


def _cuts(image: Image.Image, framings: Sequence[Framing]) -> list[torch.Tensor]:
    """Cut each framing. Those that differ only in their crop or their flip share one resize."""
    resized: dict[object, torch.Tensor] = {}
    keys = [(one.resize, one.interpolation, one.border, one.cover) for one in framings]
    for key, framing in zip(keys, framings, strict=True):
        if key not in resized:
            resized[key] = framing._resized(image)
    return [framing._crop(resized[key]) for key, framing in zip(keys, framings, strict=True)]


def _trim(image: Image.Image) -> Image.Image:
    longest = min(image.size) * MAX_ASPECT
    if max(image.size) <= longest:
        return image
    left, top = max(0, image.width - longest) // 2, max(0, image.height - longest) // 2
    return image.crop((left, top, image.width - left, image.height - top))
