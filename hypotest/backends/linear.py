"""Linear layers on the fastest exact kernel that the device has. Whatever the weights, fp32 goes in and out."""

import math
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from hypotest.models.layers import weight_and_bias

# With AVX-512, oneDNN's fp32 products run at up to twice the speed of the BLAS behind torch.addmm. With AVX2 they are
# slower. The choice never rests on a timing, so that one machine always gives the same bits.
ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
GELUS = {"NewGELUActivation": "tanh", "GELUTanh": "tanh", "GELUActivation": "none"}
SLOPE = math.sqrt(8 / math.pi)


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None, gelu: str | None = None) -> Tensor:
    """x @ weight.T + bias, then GELU in the named approximation, if any. It has no gradient."""
    if ONEDNN and x.device.type == "cpu" and weight.dtype == torch.float32:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "gelu" if gelu else "none", [], gelu or "")
    y = functional.linear(x.to(weight.dtype), weight, bias).float()
    return _tanh_gelu_in_place(y) if gelu == "tanh" and y.device.type == "cpu" else _activated(y, gelu)


def _tanh_gelu_in_place(x: Tensor) -> Tensor:
    """The same function as a sigmoid, on a few rows at a time, takes a third of the time of torch's own on a CPU."""
    slope = x.new_tensor(SLOPE)
    for rows in x.flatten(0, -2).split(128):
        rows.mul_(torch.addcmul(slope, rows, rows, value=0.044715 * SLOPE).mul_(rows).sigmoid_())
    return x


def _activated(x: Tensor, gelu: str | None) -> Tensor:
    return functional.gelu(x, approximate=gelu) if gelu else x


class _Differentiable(torch.autograd.Function):
    """The product, with a gradient for its input alone."""

    @staticmethod
    def forward(context: Any, x: Tensor, layer: "Linear") -> Tensor:
        context.weight = layer.weight
        return product(x, layer.packed, layer.bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return product(gradient.contiguous(), context.weight.T), None


class Linear(nn.Module):
    """Stands in for nn.Linear or Conv1D, on the same weight. `pack` keeps a second copy in the kernel's own layout."""

    def __init__(self, original: Any, pack: bool, dtype: torch.dtype | None = None) -> None:
        super().__init__()
        self.weight, self.bias = (tensor.to(dtype=dtype) for tensor in weight_and_bias(original))
        self.gelu: str | None = None
        self._pack = pack and ONEDNN and self.weight.device.type == "cpu" and self.weight.dtype == torch.float32

    @cached_property
    def packed(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight, 256) if self._pack else self.weight

    def forward(self, x: Tensor) -> Tensor:
        if x.requires_grad:
            return _activated(_Differentiable.apply(x, self), self.gelu)
        return product(x, self.packed, self.bias, self.gelu)
