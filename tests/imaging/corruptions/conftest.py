import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter


@pytest.fixture
def pixels() -> torch.Tensor:
    """Three colourful 8-bit images with structure at two scales. The odd sides leave tails in vector loops."""
    fine, coarse = np.random.default_rng(0).normal(size=(2, 3, 3, 61, 75))
    field = 0.4 * gaussian_filter(fine, (0, 0, 1, 1)) + 3 * gaussian_filter(coarse, (0, 0, 6, 6))
    return torch.from_numpy((255 * (0.5 + field)).clip(0, 255).astype(np.uint8)) / 255
