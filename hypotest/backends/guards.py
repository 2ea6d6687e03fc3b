"""Refusals of what would give wrong numbers, and could pass the check at load."""

from typing import Any

import torch
from torch import nn
from transformers.pytorch_utils import Conv1D

from hypotest.core.errors import InputError
from hypotest.models.family import Family

LINEARS = (nn.Linear, Conv1D)


def check_projections(model: Any, family: Family) -> None:
    """Edges are computed from the projections' weights, so each must be all that its layer does."""
    attentions = [block.get_submodule(family.attention) for block in model.get_submodule(family.blocks)]
    inside = {module for owner in (*attentions, model.get_output_embeddings()) for module in owner.modules()}
    for name, module in model.named_modules():
        weight = getattr(module, "weight", None) if module in inside else None
        if weight is not None and getattr(weight, "ndim", 2) > 1 and type(module) not in LINEARS:
            raise InputError(
                f"the model's {name} is a {type(module).__module__}.{type(module).__name__}, not a plain linear layer. "
                "Merge any adapters into the weights (merge_and_unload), and use a model that is not quantised."
            )


def check_hooks(model: Any) -> None:
    """The engine calls no hook, and one may act on other prompts than those of the check. transformers' only record."""
    for name, module in model.named_modules():
        hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
        if any(getattr(hook, "__module__", None) != "transformers.utils.output_capturing" for hook in hooks):
            raise InputError(
                f"the model has a hook on {name or 'itself'}, which would not be called. Remove it; ht.Apply makes "
                "any edit to the activations."
            )


def check_modes(device: torch.device) -> None:
    if torch.is_autocast_enabled(device.type):
        raise InputError("hypotest computes in fp32, so call it outside torch.autocast.")
    if torch.is_inference_mode_enabled() and torch.is_grad_enabled():
        raise InputError("gradients cannot be taken under torch.inference_mode. Use torch.no_grad in its place.")


class WeightsChanged(InputError):
    pass


class SharedWeights:
    """Notices a write to the weights, after which cached runs and packed copies would be of another model."""

    def __init__(self, model: Any) -> None:
        self._versions = [(weight, weight._version) for weight in model.parameters() if not weight.is_inference()]

    def check(self) -> None:
        if any(weight._version != version for weight, version in self._versions):
            raise WeightsChanged("the model's weights have changed since this lab first ran. Make a new lab.")
