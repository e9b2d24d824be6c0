"""Count a pass's multiply-adds. PyTorch's own counter hooks every module of the process, in other threads too."""

import math
from typing import Any

import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry


class _Counter(TorchDispatchMode):
    total = 0.0

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        formula = flop_registry.get(function.overloadpacket)
        if "scaled_dot_product" in function.name():
            query, key, value = args[:3]
            self.total += math.prod(query.shape[:-1]) * key.shape[-2] * (key.shape[-1] + value.shape[-1])
        elif formula:
            self.total += formula(*args, **(kwargs or {}), out_val=result) / 2
        return result


def multiply_adds(network: nn.Module, pixels: torch.Tensor) -> float:
    # With gradients on, attention blocks take no fused path that would hide their products.
    with torch.enable_grad(), _Counter() as counter:
        network(pixels.requires_grad_())
    return counter.total
