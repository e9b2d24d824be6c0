"""The OpenVINO engine for CPUs, with its cache of compiled models."""

import contextlib
import hashlib
import io
import threading
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stabletta.core.errors import StablettaError, warn
from stabletta.core.paths import cache_folder
from stabletta.core.storage import write_bytes
from stabletta.models.engines.base import EngineError, probe_pixels, require_agreement
from stabletta.models.engines.conversion import RECIPE, convert, ov
from stabletta.models.network import Network

_HINTS = {"fp32": "f32", "int8": "f32", "bf16": "bf16", "fp16": "f16"}
# One for the process. Each core swaps in a signal stack of its own, so freeing several out of order leaves a dangling
# one, and the next signal (such as a worker's exit) kills the process.
CORE = ov.Core()


class OpenVinoEngine:
    """Runs one input size as single-image requests on all cores at once, which beats any batch on a CPU."""

    def __init__(
        self,
        network: Network,
        identity: str,
        size: tuple[int, int],
        precision: str,
        calibration: Callable[[tuple[int, int]], torch.Tensor],
    ) -> None:
        self.name = f"openvino-{precision}"
        config = settings(precision)
        samples = calibration(size) if precision == "int8" else None
        key = hashlib.sha256(bytes([RECIPE]) + (b"" if samples is None else samples.numpy().tobytes()))
        self.calibration = key.hexdigest()
        versions = [version(package) for package in ("openvino", "nncf", "torch")]
        processor = CORE.get_property("CPU", "FULL_DEVICE_NAME"), torch.backends.cpu.get_cpu_capability(), _abilities()
        key.update(repr((identity, versions, size, precision, config, processor)).encode())
        path = cache_folder("compiled") / f"{key.hexdigest()[:32]}.blob"

        # A cached model was checked when it was built. One that is missing or damaged is built again.
        with contextlib.suppress(OSError, RuntimeError):
            self._run = Requests(CORE.import_model(_read_checked(path), "CPU", config))
            return
        probe = probe_pixels(size)
        with torch.no_grad():
            reference = network.with_features(probe)
        compiled = CORE.compile_model(convert(network, probe[:1], samples), "CPU", config)
        self._run = Requests(compiled)
        require_agreement(self(probe), reference, precision)
        blob = compiled.export_model().getvalue()
        try:
            write_bytes(path, hashlib.sha256(blob).digest() + blob)
        except StablettaError as error:
            warn(f"The compiled model is not cached. {error}")

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        return self._run(pixels)


class Requests:
    """Runs any number of a compiled model's own batches, on all of its streams at once."""

    def __init__(self, compiled: Any) -> None:
        self._batch, self._width = compiled.output(0).shape
        # Two for each stream, so that none idles while the oldest is awaited. AsyncInferQueue would do this, but its
        # Python callbacks run on native threads, which is fragile when an engine is freed.
        count = 2 * compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
        self._requests = [compiled.create_infer_request() for _ in range(count)]
        self._lock = threading.Lock()

    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        batches = pixels.detach().contiguous().numpy().reshape(-1, self._batch, *pixels.shape[1:])
        results = np.empty((len(batches), self._batch, self._width), dtype=np.float32)
        width = len(self._requests)
        with self._lock:
            for turn in range(len(batches) + width):
                request = self._requests[turn % width]
                if turn >= width:
                    request.wait()
                    results[turn - width] = request.get_output_tensor(0).data
                if turn < len(batches):
                    request.start_async({0: batches[turn]})
        return torch.from_numpy(results).flatten(0, 1)


def settings(precision: str) -> dict[str, Any]:
    if not has_native(precision):
        raise EngineError(f"this CPU has no native {precision}")
    return {
        "PERFORMANCE_HINT": "THROUGHPUT",
        "INFERENCE_PRECISION_HINT": _HINTS[precision],
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "NUM_STREAMS": str(min(torch.get_num_threads(), 8)),
        # Pinned threads of several processes would all crowd onto the first cores.
        "ENABLE_CPU_PINNING": False,
    }


def has_native(precision: str) -> bool:
    return precision.upper() in _abilities()


def _abilities() -> list[str]:
    return CORE.get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def _read_checked(path: Path) -> io.BytesIO:
    """Return a cached model if it matches the hash before it. OpenVINO may crash on a damaged one."""
    with path.open("rb", buffering=0) as file:
        digest, blob = file.read(32), file.readall()
    if hashlib.sha256(blob).digest() != digest:
        raise EngineError("the cached model is damaged")
    return io.BytesIO(blob)
