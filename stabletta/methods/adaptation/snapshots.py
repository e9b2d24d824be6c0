"""Nested frozen dataclasses of tensors and numbers, as the named tensors of an adaptation state."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import torch

from stabletta.core.errors import StablettaError

Value = TypeVar("Value")


def flatten(value: Any, name: str) -> dict[str, torch.Tensor]:
    """The field names become part of the stored format, which a sample in the tests pins."""
    if parts := _parts(value):
        return {key: tensor for part, one in parts.items() for key, tensor in flatten(one, f"{name}.{part}").items()}
    return {name: value.clone() if isinstance(value, torch.Tensor) else torch.tensor(value, dtype=torch.float64)}


def unflatten(blank: Value, name: str, tensors: Mapping[str, torch.Tensor]) -> Value:
    """A value of the same make as `blank`, whose tensors give the shapes and devices."""
    result: Any
    if parts := _parts(blank):
        read = {part: unflatten(one, f"{name}.{part}", tensors) for part, one in parts.items()}
        result = tuple(read.values()) if isinstance(blank, tuple) else replace(blank, **read)  # type: ignore[type-var]
    elif name not in tensors or (isinstance(blank, torch.Tensor) and tensors[name].shape != blank.shape):
        raise StablettaError("This adaptation state does not fit the model's normalisation layers.")
    elif isinstance(blank, torch.Tensor):
        result = tensors[name].to(blank.device)
    else:
        result = tensors[name] if tensors[name].ndim else type(blank)(tensors[name])  # type: ignore[call-arg]
    return result


def _parts(value: Any) -> dict[str, Any]:
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return {str(at): one for at, one in enumerate(value)} if isinstance(value, tuple) else {}
