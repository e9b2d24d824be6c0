"""Choosing a device, and moving small tensors to it."""

import os

import torch

from stabletta.core.errors import StablettaError


def choose_device(name: str | torch.device = "auto") -> torch.device:
    """Return the device of this name. `auto` is CUDA, else MPS, else the CPU. Each torchrun rank has its own."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda", "mps") or (index and not index.isdecimal()):
        raise StablettaError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N, mps.")
    if kind == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count() if kind == "cuda" else int(torch.backends.mps.is_available())
    if int(index or 0) >= count:
        raise StablettaError(f"This machine has no device {name}. Use auto or cpu.")
    return torch.device(kind, int(index) if index else int(os.environ.get("LOCAL_RANK", 0)) % count)


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Copy from the CPU without waiting for the GPU to finish its queue."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def synchronize(device: torch.device) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    if device.type == "mps":
        return "MPS"
    return f"CPU, {torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}"
