"""Tensors in safetensors files, with a header that carries a format number and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch

from stabletta.core.errors import StablettaError, first_line
from stabletta.core.storage import checked_format, write_bytes


class DamagedFileError(StablettaError):
    """A file cannot be read whole. A caller that can compute it again should do so."""


def packed(tensors: Mapping[str, torch.Tensor], metadata: dict[str, str] | None = None) -> bytes:
    """Return the tensors as the bytes of a safetensors file."""
    # Copies, because safetensors refuses tensors that share memory.
    own = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    return safetensors.torch.save(own, metadata)


def write_tensors(path: Path, tensors: Mapping[str, torch.Tensor], header: Mapping[str, Any]) -> None:
    own = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    write_bytes(path, packed(own, {"stabletta": json.dumps({**header, "checksum": _checksum(own, header)})}))


def read_tensors(path: Path, kind: str, newest_format: int) -> tuple[dict[str, torch.Tensor], dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {}).get("stabletta", "null"))
            # Copies, so that nothing keeps the file mapped.
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        raise DamagedFileError(f"Cannot read {path} as {kind}: {first_line(error)}") from error
    header = checked_format(header, path, kind, newest_format)
    # Files of format 1 have no checksum.
    stored = header.pop("checksum", None)
    if stored and stored != _checksum(tensors, header):
        raise DamagedFileError(f"Cannot read {path} as {kind}: it is damaged, and does not match its checksum.")
    return tensors, header


def _checksum(tensors: Mapping[str, torch.Tensor], header: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data if tensor.numel() else b"")
    return digest.hexdigest()[:32]
