"""Plain linear layers, whose weights are all that they do."""

from typing import Any

from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from hypotest.models.family import Family

LINEARS = (nn.Linear, Conv1D)


def weight_and_bias(linear: Any) -> tuple[Tensor, Tensor]:
    """[out, in] and [out]. A layer without a bias gets zeros."""
    weight = linear.weight.detach().T if isinstance(linear, Conv1D) else linear.weight.detach()
    return weight, weight.new_zeros(len(weight)) if linear.bias is None else linear.bias.detach()


def foreign_layer(model: Any, family: Family) -> str | None:
    """Words for the first projection that is not a plain linear layer, such as one with an unmerged adapter."""
    paths = {*family.qkv, family.attention_out, family.mlp_out}
    for name, module in model.named_modules():
        in_block = name.startswith(f"{family.blocks}.") and name[len(family.blocks) + 1 :].partition(".")[2] in paths
        if (in_block or module is model.get_output_embeddings()) and type(module) not in LINEARS:
            return f"{name} is a {type(module).__module__}.{type(module).__name__}, not a plain linear layer"
    return None
