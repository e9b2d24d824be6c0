"""Tell whether a model makes the CPU wait for the GPU, which a CUDA graph cannot record."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

_READS_VALUES = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


def waits_for_device(run: Callable[[torch.Tensor], object], pixels: torch.Tensor) -> bool:
    """Watch this thread's operations alone. PyTorch's own switch for this would make other threads' work fail."""
    with _Watch() as watch:
        run(pixels)
    return watch.has_waited


class _Watch(TorchDispatchMode):
    has_waited = False

    def __torch_dispatch__(
        self, operation: Any, types: Any, arguments: Sequence[Any] = (), named: Mapping[str, Any] | None = None
    ) -> Any:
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
