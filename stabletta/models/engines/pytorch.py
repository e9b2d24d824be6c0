"""PyTorch engines: the module as it is, and a tuned copy of it."""

import threading

import torch

from stabletta.models.engines.base import Engine
from stabletta.models.engines.rewrites import with_folded_batch_norms
from stabletta.models.network import Network

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# Larger pieces fall out of a CPU's cache and run slower.
_CPU_PIECE = 4
# Above this many images the GPU is busy enough to hide the launches that a graph would save.
_LARGEST_GRAPH = 128
# A process may record only one graph at a time, and recording begins by waiting for the whole device.
_RECORDING = threading.Lock()


class EagerEngine(Engine):
    name = "eager-fp32"

    def __init__(self, network: Network) -> None:
        self._network = network

    @torch.no_grad()
    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        return self._network.with_features(pixels)


class TorchEngine(Engine):
    """BatchNorm folded into the convolutions, channels-last, and any float precision."""

    def __init__(self, network: Network, device: torch.device, precision: str, example: torch.Tensor) -> None:
        self.name = f"torch-{device.type}-{precision}"
        self._dtype = _DTYPES[precision]
        self._layout = torch.contiguous_format if device.type == "mps" else torch.channels_last
        self._network = with_folded_batch_norms(network, example)
        self._network.to(dtype=self._dtype, memory_format=self._layout)  # type: ignore[call-overload]

    @torch.no_grad()
    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        pieces = pixels.split(_CPU_PIECE) if pixels.is_cpu else [pixels]
        run = self._network.with_features
        return torch.cat([run(piece.to(self._dtype, memory_format=self._layout)) for piece in pieces]).float()


class GraphEngine(Engine):
    """Replays CUDA graphs of a `TorchEngine`, since launching its kernels takes longer than running them."""

    def __init__(self, engine: TorchEngine) -> None:
        self.name = f"{engine.name}-graphs"
        self._engine = engine
        self._graphs: dict[tuple[int, ...], tuple[torch.cuda.CUDAGraph, torch.Tensor, torch.Tensor]] = {}
        self._lock = threading.Lock()

    @torch.inference_mode(False)
    @torch.no_grad()
    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        count = len(pixels)
        if count > _LARGEST_GRAPH:
            return self._engine(pixels)
        # Padding to a power of two keeps the graphs few.
        shape = (1 << (count - 1).bit_length(), *pixels.shape[1:])
        with self._lock, torch.cuda.device(pixels.device):
            if shape not in self._graphs:
                self._graphs[shape] = self._capture(pixels.new_zeros(shape))
            graph, inputs, outputs = self._graphs[shape]
            inputs[:count] = pixels
            graph.replay()
            return outputs[:count].clone()

    def _capture(self, inputs: torch.Tensor) -> tuple[torch.cuda.CUDAGraph, torch.Tensor, torch.Tensor]:
        self._engine(inputs)  # Libraries allocate and choose kernels on the first call, which cannot be recorded.
        graph = torch.cuda.CUDAGraph()
        # Thread-local, because a loader's thread may pin memory meanwhile.
        with _RECORDING, torch.cuda.graph(graph, capture_error_mode="thread_local"):
            outputs = self._engine(inputs)
        return graph, inputs, outputs
