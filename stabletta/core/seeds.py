"""Addressed randomness: a draw depends on its address alone, never on what was drawn before it."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray


def address(*parts: int | str) -> int:
    """Return a 63-bit seed that depends on all the parts."""
    return _digest(repr(parts).encode())


def generator(*parts: int | str) -> np.random.Generator:
    return np.random.default_rng(address(*parts))


def identify(levels: torch.Tensor) -> list[int]:
    """Hash the content of each image of uint8 `[B, 3, H, W]`, so that a renamed copy draws the same numbers."""
    return [_digest(image.tobytes()) for image in levels.cpu().numpy()]


def uniforms(seed: int, identities: Sequence[int], views: Iterable[int], draws: int) -> NDArray[np.float64]:
    """Return `[draws, views, images]` numbers in [0, 1), each a hash of (seed, identity, view, draw)."""
    state = _mix(np.array(identities, dtype=np.uint64) ^ np.uint64(address(seed)))
    state = _mix(state + np.array(list(views), dtype=np.uint64)[:, None])
    state = _mix(state + np.arange(draws, dtype=np.uint64)[:, None, None])
    return (state >> np.uint64(11)) * 2.0**-53


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8]) >> 1


def _mix(state: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply the SplitMix64 hash."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
