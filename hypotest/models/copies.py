"""Copies of a model that share its weights, so that the user's own object is never changed."""

import copy
from typing import Any

import torch
from torch import nn


def private_copy(model: Any, device: Any = None, dtype: torch.dtype | None = None, clone: bool = False) -> Any:
    """In eval mode. Buffers, such as rotary frequencies, are fp32 whatever the weights are. `clone` shares nothing."""
    weights: dict[int, Any] = {
        id(weight): nn.Parameter(weight.detach().to(device=device, dtype=dtype, copy=clone), requires_grad=False)
        for weight in model.parameters()
    }
    buffers = {
        id(buffer): buffer.to(device=device, dtype=torch.float32 if buffer.is_floating_point() else None, copy=clone)
        for buffer in model.buffers()
    }
    return copy.deepcopy(model, weights | buffers).eval()


def mixed_copy(model: Any) -> Any:
    """A private copy whose norms are in fp32, for work on an fp32 residual stream."""
    copied = private_copy(model)
    for module in copied.modules():
        if not any(module.children()) and all(weight.ndim == 1 for weight in module.parameters()):
            module.float()
    return copied
