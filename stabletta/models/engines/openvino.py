"""The OpenVINO engine for CPUs, with its cache of compiled models."""

import contextlib
import hashlib
import io
import threading
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
from torch import nn

from stabletta.errors import StablettaError, warn
from stabletta.models.engines.base import EngineError, probe_pixels, require_agreement
from stabletta.models.engines.conversion import RECIPE, convert, ov
from stabletta.paths import cache_folder
from stabletta.storage import write_bytes

_HINTS = {"fp32": "f32", "int8": "f32", "bf16": "bf16", "fp16": "f16"}
# One for the process. Each core swaps in a signal stack of its own, so freeing several out of order leaves a dangling
# one, and the next signal (such as a worker's exit) kills the process.
_CORE = ov.Core()


class OpenVinoEngine:
    """One input size, run as single-image requests on all cores at once, which beats any batch on a CPU."""

    def __init__(
        self,
        network: nn.Module,
        weights: str,
        size: tuple[int, int],
        precision: str,
        calibration: Callable[[tuple[int, int]], torch.Tensor],
    ) -> None:
        self.name = f"openvino-{precision}"
        abilities = _CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        if precision.upper() not in abilities:
            raise EngineError(f"this CPU has no native {precision}")
        config = {
            "PERFORMANCE_HINT": "THROUGHPUT",
            "INFERENCE_PRECISION_HINT": _HINTS[precision],
            "INFERENCE_NUM_THREADS": torch.get_num_threads(),
            "NUM_STREAMS": str(min(torch.get_num_threads(), 8)),
            # Pinned threads of several processes would all crowd onto the first cores.
            "ENABLE_CPU_PINNING": False,
        }
        samples = calibration(size) if precision == "int8" else None
        key = hashlib.sha256(bytes([RECIPE]) + (b"" if samples is None else samples.numpy().tobytes()))
        versions = [version(package) for package in ("openvino", "nncf", "torch")]
        processor = (_CORE.get_property("CPU", "FULL_DEVICE_NAME"), torch.backends.cpu.get_cpu_capability(), abilities)
        key.update(repr((weights, repr(network), versions, size, precision, config, processor)).encode())
        path = cache_folder("compiled") / f"{key.hexdigest()[:32]}.blob"

        self._lock = threading.Lock()
        probe = probe_pixels(size)
        with torch.no_grad():
            reference = network(probe)
        # A cached model that is missing, damaged, or made from other code with the same weights is built again.
        with contextlib.suppress(OSError, RuntimeError):
            self._start(_CORE.import_model(_unsealed(path.read_bytes()), "CPU", config))
            require_agreement(self(probe), reference, precision)
            return
        compiled = _CORE.compile_model(convert(network, probe[:1], samples), "CPU", config)
        self._start(compiled)
        require_agreement(self(probe), reference, precision)
        try:
            write_bytes(path, _sealed(compiled.export_model().getvalue()))
        except StablettaError as error:
            warn(f"The compiled model is not cached. {error}")

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        images = pixels.detach().contiguous().numpy()
        logits = np.empty((len(images), self._classes), dtype=np.float32)
        width = len(self._requests)
        with self._lock:
            for row in range(len(images) + width):
                request = self._requests[row % width]
                if row >= width:
                    request.wait()
                    logits[row - width] = request.get_output_tensor(0).data[0]
                if row < len(images):
                    request.start_async({0: images[row : row + 1]})
        return torch.from_numpy(logits)

    def _start(self, compiled: Any) -> None:
        self._classes = compiled.output(0).shape[1]
        # Two for each stream, so that none idles while the oldest is awaited. AsyncInferQueue would do this, but its
        # Python callbacks run on native threads, which is fragile when an engine is freed.
        count = 2 * compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self._requests = [compiled.create_infer_request() for _ in range(count)]


def _sealed(blob: bytes) -> bytes:
    return hashlib.sha256(blob).digest() + blob


def _unsealed(data: bytes) -> io.BytesIO:
    """OpenVINO may crash on a damaged file instead of raising, so it never sees one."""
    blob = memoryview(data)[32:]
    if hashlib.sha256(blob).digest() != data[:32]:
        raise EngineError("the cached model is damaged")
    return io.BytesIO(blob)
