"""Turn a plan into pixels, a few views at a time, on the images' device."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from stabletta.core.devices import upload
from stabletta.imaging.views.sampling import ViewPlan


class ViewRenderer:
    """The planned views of `pixels` as one lazy sequence: all images' view 0, then their view 1, and so on."""

    def __init__(
        self, pixels: torch.Tensor, filler: torch.Tensor, plan: ViewPlan, only: NDArray[np.int64] | None = None
    ) -> None:
        """`filler` is the reference partner or the erasing colour. `only` names the images whose views are wanted."""
        images = np.arange(len(pixels)) if only is None else only

        def flat(values: NDArray[np.generic]) -> torch.Tensor:
            return upload(torch.from_numpy(np.ascontiguousarray(values[:, images])).flatten(0, 1), pixels.device)

        self._sources = torch.cat([pixels, filler.expand(1, *pixels.shape[1:])])
        self._image = flat(np.broadcast_to(np.arange(len(pixels)), plan.weight.shape))
        self._partner = flat(plan.partner)
        self._weight = flat(plan.weight.astype(np.float32))
        self._box = flat(plan.box)
        self._warp = None if plan.warp is None else flat(plan.warp.astype(np.float32))

    def __len__(self) -> int:
        return len(self._image)

    def __getitem__(self, rows: slice) -> torch.Tensor:
        own = self._sources.index_select(0, self._image[rows])
        if self._warp is not None:
            return _warped(own, self._warp[rows])
        return self._sources.index_select(0, self._partner[rows]).lerp_(own, self._own_share(rows))

    def like_first(self, pixels: torch.Tensor) -> torch.Tensor:
        """Change any number of images as the first planned view does."""
        if self._warp is not None:
            return _warped(pixels, self._warp[:1])
        share = self._own_share(slice(1))
        return share * pixels + (1 - share) * self._sources[-1:]

    def _own_share(self, rows: slice) -> torch.Tensor:
        top, bottom, left, right = self._box[rows].T[..., None, None, None]
        down = torch.arange(self._sources.shape[2], device=top.device)[:, None]
        across = torch.arange(self._sources.shape[3], device=top.device)
        weight = self._weight[rows, None, None, None]
        # The box is the product of its rows and its columns, which is far quicker than a mask of every pixel.
        in_rows, in_columns = (down >= top) & (down < bottom), (across >= left) & (across < right)
        return weight.addcmul(weight * in_rows, in_columns.float(), value=-1)


def _warped(pixels: torch.Tensor, warp: torch.Tensor) -> torch.Tensor:
    """Warp with nearest pixels and a black surround, as torchvision does by default."""
    height, width = map(int, pixels.shape[2:])
    x = torch.arange(width, device=pixels.device) - (width - 1) / 2
    y = torch.arange(height, device=pixels.device)[:, None] - (height - 1) / 2
    warp = warp[..., None, None]
    source = warp[:, :, 0] * x + warp[:, :, 1] * y + warp[:, :, 2]
    grid = torch.stack([source[:, 0] * (2 / width), source[:, 1] * (2 / height)], -1)
    return functional.grid_sample(pixels, grid.expand(pixels.shape[0], -1, -1, -1), mode="nearest", align_corners=False)
