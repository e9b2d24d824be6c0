"""A tensor as one line of text, so that it can be a method's setting and sit in a JSON file."""

import base64
from functools import lru_cache

import numpy as np
import torch

from stabletta.core.errors import StablettaError


def pack(values: torch.Tensor, dtype: str = "float32") -> str:
    """Return text like `float16 28x512 AAA8...`: the type, the shape, and little-endian values in Base64."""
    array = values.detach().cpu().numpy().astype(np.dtype(dtype).newbyteorder("<"))
    return f"{dtype} {'x'.join(map(str, array.shape))} {base64.b64encode(array.tobytes()).decode()}"


def pack_directions(vectors: torch.Tensor) -> str:
    """Pack each row in eight bits, at a scale of its own, for readers that need only its direction."""
    largest = vectors.abs().amax(1, keepdim=True).clamp(min=1e-12)
    return pack((127 * vectors / largest).round(), "int8")


@lru_cache(maxsize=16)
def unpack(text: str, device: torch.device | None = None) -> torch.Tensor:
    """Return packed values as float32. Callers share the tensor, so they must not change it."""
    try:
        dtype, shape, data = text.split(" ")
        array = np.frombuffer(base64.b64decode(data, validate=True), np.dtype(dtype).newbyteorder("<"))
        return torch.from_numpy(array.astype(np.float32).reshape([*map(int, shape.split("x"))])).to(device)
    except (ValueError, TypeError) as error:
        raise StablettaError(f"Cannot read {text[:24]!r} as learned values.") from error
