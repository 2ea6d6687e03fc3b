"""The built-in model families."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from hypotest.core.architecture import Architecture
from hypotest.core.hooks import hookimpl
from hypotest.models.family import Family

if TYPE_CHECKING:
    from torch import Tensor


class GPT2(Family):
    model_type = "gpt2"
    blocks, final_norm = "transformer.h", "transformer.ln_f"
    attention_norm, attention, attention_out = "ln_1", "attn", "attn.c_proj"
    mlp_norm, fused = "ln_2", ("mlp.c_fc", "mlp.act")

    def embed(self, model: Any, ids: Tensor, positions: Tensor) -> Tensor:
        return model.transformer.wte(ids) + model.transformer.wpe(positions)

    def ports(self, attention: Any, name: str, architecture: Architecture) -> list[Tensor]:
        return list(getattr(attention.c_attn, name).unflatten(0, (3, architecture.heads, -1)))


class GPTNeoX(Family):
    model_type = "gpt_neox"
    blocks, final_norm, rotary = "gpt_neox.layers", "gpt_neox.final_layer_norm", "gpt_neox.rotary_emb"
    attention, attention_out = "attention", "attention.dense"
    fused = ("mlp.dense_h_to_4h", "mlp.act")

    def parallel(self, config: Any) -> bool:
        return config.use_parallel_residual

    def ports(self, attention: Any, name: str, architecture: Architecture) -> list[Tensor]:
        return list(getattr(attention.query_key_value, name).unflatten(0, (architecture.heads, 3, -1)).unbind(1))

    def rotate(self, heads: Tensor, embeddings: Any) -> Tensor:
        from transformers.models.gpt_neox.modeling_gpt_neox import apply_rotary_pos_emb

        return apply_rotary_pos_emb(heads, heads, *embeddings)[0]


class Llama(Family):
    model_type = "llama"
    blocks, final_norm, rotary = "model.layers", "model.norm", "model.rotary_emb"
    attention, attention_out = "self_attn", "self_attn.o_proj"

    def ports(self, attention: Any, name: str, architecture: Architecture) -> list[Tensor]:
        """Each query head gets its own copy of its group's keys and values, so that an edge can enter it alone."""
        linears = (attention.q_proj, attention.k_proj, attention.v_proj)
        grouped = [getattr(linear, name).unflatten(0, (-1, architecture.head_width)) for linear in linears]
        return [heads.repeat_interleave(architecture.heads // len(heads), dim=0) for heads in grouped]

    def rotate(self, heads: Tensor, embeddings: Any) -> Tensor:
        from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

        return apply_rotary_pos_emb(heads, heads, *embeddings)[0]


@hookimpl
def hypotest_families() -> list[Family]:
    return [GPT2(), GPTNeoX(), Llama()]
