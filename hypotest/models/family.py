"""What the engine needs to know about a family of Hugging Face models."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar

from hypotest.core.architecture import Architecture
from hypotest.core.registry import Registry

if TYPE_CHECKING:
    from torch import Tensor


class Family:
    """An adapter for pre-norm decoders whose attention goes through transformers' AttentionInterface.

    The text attributes are module paths: the first three from the model, the others from one block.
    """

    model_type: ClassVar[str]
    blocks: ClassVar[str]
    final_norm: ClassVar[str]
    rotary: ClassVar[str | None] = None
    attention_norm: ClassVar[str] = "input_layernorm"
    attention: ClassVar[str]
    attention_out: ClassVar[str]
    mlp_norm: ClassVar[str] = "post_attention_layernorm"
    mlp: ClassVar[str] = "mlp"
    fused: ClassVar[tuple[str, str] | None] = None  # a linear layer and the activation that follows it

    def parallel(self, config: Any) -> bool:
        """Whether a block's MLP reads the same stream as its heads."""
        return False

    def architecture(self, config: Any) -> Architecture:
        heads, width = config.num_attention_heads, config.hidden_size
        head_width = getattr(config, "head_dim", None) or width // heads
        context = self.context(config)
        return Architecture(config.num_hidden_layers, heads, width, head_width, context, self.parallel(config))

    def context(self, config: Any) -> int:
        """The most tokens for which each sees all before it, and for which positions do not depend on the length."""
        limits = [config.max_position_embeddings, getattr(config, "sliding_window", None)]
        if (rope := getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
            limits.append(rope["original_max_position_embeddings"])
        return min(filter(None, limits))

    def embed(self, model: Any, ids: Tensor, positions: Tensor) -> Tensor:
        """The stream that enters the first block."""
        return model.get_input_embeddings()(ids)

    def ports(self, attention: Any, name: str, architecture: Architecture) -> list[Tensor]:
        """The q, k and v projections' "weight" [heads, head width, width] or "bias" [heads, head width].

        Each linear layer holds its weight as [out, in], and has a bias.
        """
        raise NotImplementedError

    def rotate(self, heads: Tensor, embeddings: Any) -> Tensor:
        """Apply rotary positions to queries or keys [1, heads, tokens, head width]."""
        return heads


def families_of(registry: Registry) -> dict[str, Family]:
    return registry.named("hypotest_families", Family, "model_type")
