"""Tensors in safetensors files, with a header that carries a format number."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from stabletta.errors import StablettaError, first_line
from stabletta.storage import checked_format, write_bytes


def write_tensors(path: Path, tensors: Mapping[str, torch.Tensor], header: Mapping[str, Any]) -> None:
    # Copies, because safetensors refuses tensors that share memory.
    own = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    write_bytes(path, safetensors.torch.save(own, {"stabletta": json.dumps(header)}))


def read_tensors(path: Path, kind: str, newest_format: int) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("stabletta", "null"))
            # Copies, so that nothing keeps the file mapped.
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise StablettaError(f"Cannot read {path} as {kind}: {first_line(error)}") from error
    return tensors, checked_format(header, path, kind, newest_format)
