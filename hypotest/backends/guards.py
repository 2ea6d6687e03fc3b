"""Refusals of what would give wrong numbers, and could pass the check at load."""

from typing import Any

import torch

from hypotest.core.errors import InputError, WeightsChanged


def check_hooks(model: Any) -> None:
    """A hook would meet batches and layouts that it was not written for. transformers' own only record."""
    for name, module in model.named_modules():
        hooks = [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
        if any(getattr(hook, "__module__", None) != "transformers.utils.output_capturing" for hook in hooks):
            raise InputError(
                f"the model has a hook on {name or 'itself'}, which would act on padded batches of many runs. Remove "
                "it; ht.Apply and ht.Trace make any edit to the activations."
            )


@torch.no_grad()
def check_module(model: Any, path: str, ids: torch.Tensor) -> None:
    """A module site must run once, and the model must use it. NaN shows that, as it passes even a weight of zero."""
    calls = []

    def spoil(_: Any, __: Any, output: Any) -> Any:
        calls.append(path)
        first = output[0] if isinstance(output, tuple | list) else output
        if not (isinstance(first, torch.Tensor) and first.is_floating_point()):
            raise InputError(f"module:{path} gives {getattr(first, 'dtype', type(first).__name__)}, not activations.")
        return first * torch.nan if first is output else type(output)([first * torch.nan, *output[1:]])

    with model.get_submodule(path).register_forward_hook(spoil):
        spoilt = model(ids, use_cache=False, return_dict=True).logits
    if len(calls) != 1:
        raise InputError(f"module:{path} runs {len(calls)} times in a forward pass, and a site must run once.")
    if torch.allclose(spoilt, model(ids, use_cache=False, return_dict=True).logits):
        raise InputError(
            f"the model does not use the first output of module:{path}, so no edit there could have an effect. "
            "Name a module around it, or use ht.Trace."
        )


def check_modes(device: torch.device) -> None:
    if torch.is_autocast_enabled(device.type):
        raise InputError("call hypotest outside torch.autocast. For a lower precision, pass dtype='bfloat16'.")
    if torch.is_inference_mode_enabled() and torch.is_grad_enabled():
        raise InputError("gradients cannot be taken under torch.inference_mode. Use torch.no_grad in its place.")


class SharedWeights:
    """Notices a write to the weights, after which cached runs and packed copies would be of another model."""

    def __init__(self, model: Any) -> None:
        self._versions = [(weight, weight._version) for weight in model.parameters() if not weight.is_inference()]

    def check(self) -> None:
        if any(weight._version != version for weight, version in self._versions):
            raise WeightsChanged("the model's weights have changed since this lab first ran. Make a new lab.")
