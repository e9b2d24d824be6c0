"""PyTorch engines: the module as it is, a tuned copy of it, and CUDA graphs of that copy."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_weights
from torch.utils._python_dispatch import TorchDispatchMode

from stabletta.models.engines.base import Engine
from stabletta.models.network import Network, twin

_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# Larger pieces fall out of a CPU's cache and run slower.
_CPU_PIECE = 4
# Above this many images the GPU is busy enough to hide the launches that a graph would save.
_LARGEST_GRAPH = 128
# A process may record only one graph at a time, and recording begins by waiting for the whole device.
_RECORDING = threading.Lock()
_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class EagerEngine(Engine):
    name = "eager-fp32"

    def __init__(self, network: Network) -> None:
        self._network = network

    @torch.no_grad()
    def __call__(self, pixels: torch.Tensor) -> torch.Tensor:
        return self._network.with_features(pixels)


class TorchEngine(Engine):
    """Runs channels-last in any float precision, with BatchNorm folded into the convolutions."""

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


@torch.inference_mode(False)
@torch.no_grad()
def with_folded_batch_norms(network: Network, example: torch.Tensor) -> Network:
    """Return a twin with each BatchNorm folded into the convolution before it, if the logits stay as they are.

    Hooks find the pairs. torch.fx would too, but while it traces, any module that another thread calls crashes.
    """
    probe, folded = twin(network), twin(network)
    made: dict[int, tuple[str, torch.Tensor, int]] = {}
    pairs: dict[str, str] = {}

    def convolved(name: str, _layer: nn.Module, _inputs: object, output: torch.Tensor) -> None:
        made[id(output)] = name, output, output._version

    def normalising(name: str, _layer: nn.Module, inputs: tuple[torch.Tensor]) -> None:
        source = made.pop(id(inputs[0]), None)
        if source and source[2] == inputs[0]._version:
            pairs[source[0]] = name

    for name, layer in probe.named_modules():
        if type(layer) is nn.Conv2d:
            layer.register_forward_hook(partial(convolved, name))
        elif type(layer) is nn.BatchNorm2d and layer.running_mean is not None:
            layer.register_forward_pre_hook(partial(normalising, name))
    expected = probe(example)
    for first, second in pairs.items():
        conv, norm = cast(Any, folded.get_submodule(first)), cast(Any, folded.get_submodule(second))
        statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
        folded.set_submodule(second, nn.Identity())
    # A convolution's output may also be read elsewhere.
    return folded if (folded(example) - expected).norm() <= 2e-3 * expected.norm() else twin(network)


def waits_for_device(run: Callable[[torch.Tensor], object], pixels: torch.Tensor) -> bool:
    """Tell whether `run` makes the CPU wait for the GPU, which a CUDA graph cannot record."""
    with _Watch() as watch:
        run(pixels)
    return watch.has_waited


class _Watch(TorchDispatchMode):
    """Watches this thread alone. PyTorch's own switch for this would make other threads' work fail."""

    has_waited = False

    def __torch_dispatch__(self, operation: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        result = operation(*arguments, **(named or {}))
        tensors = [one for value in (*arguments, result) for one in _listed(value) if isinstance(one, torch.Tensor)]
        is_copy = operation in (torch.ops.aten._to_copy.default, torch.ops.aten.copy_.default)
        # A number on the CPU goes with a kernel's launch, unless it is what is copied.
        crosses = len({one.device for one in tensors if one.ndim or is_copy}) > 1
        # A tensor of Python values is made on the CPU and copied over, out of this mode's sight.
        is_literal = operation is torch.ops.aten.lift_fresh.default and not result.is_cpu
        reads = bool(_READS_VALUES & set(operation.tags))
        if operation is torch.ops.aten.index.Tensor:
            # Only a mask makes the result's shape depend on values.
            reads = any(one.dtype == torch.bool for one in tensors)
        self.has_waited |= crosses or is_literal or reads
        return result


def _listed(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]
