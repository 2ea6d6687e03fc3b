"""Copies of a model's weights, in fp32. Matrices have the width of the residual stream as their last axis."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from hypotest.backends.blocks import Parts
from hypotest.backends.norm import Norm
from hypotest.core.errors import InputError
from hypotest.core.sites import Site
from hypotest.models.layers import weight_and_bias


@dataclass(frozen=True)
class AttentionWeights:
    """Each matrix is [head width, width] and each bias [head width], after an axis of heads for a whole layer.

    `o_bias` [width] is the layer's. Scores are multiplied by `scale`. With `qk_normed`, queries and keys pass a norm.
    With `clip`, queries, keys and values are cut off at that size.
    """

    q: Tensor
    k: Tensor
    v: Tensor
    o: Tensor
    q_bias: Tensor
    k_bias: Tensor
    v_bias: Tensor
    o_bias: Tensor
    scale: float
    qk_normed: bool
    norm: Norm
    post_norm: Norm
    clip: float | None = None


@dataclass(frozen=True)
class MlpWeights:
    """`out` [neurons, width] is None in a mixture of experts. `forward` gives what it adds to a stream."""

    out: Tensor | None
    norm: Norm
    post_norm: Norm
    forward: Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class TokenWeights:
    """`tokens` [vocabulary, width]. The unembedding also has a `bias`, the final `norm`, and may have a soft cap."""

    tokens: Tensor
    bias: Tensor | None = None
    norm: Norm | None = None
    softcap: float | None = None


def weights_of(parts: Parts, site: Site) -> Any:
    if site.kind == "input":
        embedding = parts.model.get_input_embeddings()
        return TokenWeights(embedding(torch.arange(embedding.num_embeddings, device=parts.model.device)).float())
    if site.kind == "logits":
        norm = parts.blocks[0].norm(parts.final_norm)
        return TokenWeights(_copied(parts.unembedding.weight), _copied(parts.unembedding.bias), norm, parts.softcap)
    if site.kind not in ("head", "attention", "mlp"):
        raise InputError(f"weights are those of a head (a9.h9), a layer's heads (a9), m7, input or logits, not {site}.")
    parts.check_plain()
    block = parts.blocks[site.layer]
    if site.kind == "mlp":
        out = _copied(weight_and_bias(block.get(parts.family.mlp_out))[0].T) if parts.family.mlp_out else None
        return MlpWeights(out, block.norm(block.mlp_norm), block.norm(block.mlp_post_norm), block.mlp)
    (q, q_bias), (k, k_bias), (v, v_bias), (o, o_bias) = *block.ports.values(), block.outputs
    q, k, v, o, q_bias, k_bias, v_bias = (_copied(tensor[site.part]) for tensor in (q, k, v, o, q_bias, k_bias, v_bias))
    norms = block.norm(block.attention_norm), block.post_norm
    clip = getattr(parts.model.config, "clip_qkv", None)
    return AttentionWeights(
        q, k, v, o, q_bias, k_bias, v_bias, _copied(o_bias), block.scale, bool(block.qk_norms), *norms, clip
    )


def _copied(tensor: Tensor) -> Tensor:
    return tensor.float().clone()
