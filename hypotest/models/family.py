"""A family of Hugging Face models, as a map from hypotest's names to module paths."""

import inspect
from dataclasses import KW_ONLY, dataclass
from typing import Any

from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError
from hypotest.core.registry import Registry

NO_LIMIT = 2**31  # the context of a model that states none


@dataclass(frozen=True)
class Family:
    """A decoder whose blocks each add an attention output and an MLP output to the residual stream.

    The defaults are Llama's. None means that the family has no such module.
    """

    model_type: str
    _: KW_ONLY

    # Paths from the model.
    blocks: str = "model.layers"
    final_norm: str = "model.norm"
    rotary: str | None = "model.rotary_emb"
    positions: str | None = None  # learnt position embeddings

    # Paths from a block.
    attention_norm: str | None = "input_layernorm"
    attention: str = "self_attn"
    qkv: tuple[str, ...] = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")  # or one that makes all three
    qk_norms: tuple[str, ...] = ()  # on the queries and on the keys, where the configuration has them
    attention_out: str = "self_attn.o_proj"
    attention_post_norm: str | None = None
    mlp_norm: str | None = "post_attention_layernorm"
    mlp: str = "mlp"
    mlp_out: str | None = "mlp.down_proj"  # its input is the neurons
    mlp_post_norm: str | None = None
    gelu: tuple[str, str] | None = None  # a linear layer and the activation after it, which `packed` fuses

    # Facts. A text is the name of a setting in the configuration.
    parallel: bool | str = False  # whether the MLP reads the same stream as the heads
    window: str | None = None
    layer_types: str | None = None  # says which layers have the window; without it, all do
    interleaved: bool = False  # one projection gives q, k and v of the first head, then those of the next
    scaled: bool = True  # whether attention scores are divided by the root of the head width
    attend: str | None = None  # attention's method(q, k, v, mask), if it does not use transformers' AttentionInterface
    packed: bool = False  # whether q, k and v are just the projections, `qk_norms` on each head, and Llama's rotary

    @property
    def attention_end(self) -> str:
        """The module whose output is added to the stream."""
        return self.attention_post_norm or self.attention

    @property
    def mlp_end(self) -> str:
        return self.mlp_post_norm or self.mlp

    def windows(self, config: Any) -> tuple[int | None, ...]:
        declared = "sliding_window" in inspect.signature(type(config)).parameters
        if declared and config.sliding_window and not self.window:
            raise InputError("the model has a sliding window, so its ht.Family needs window= and maybe layer_types=.")
        if not (window := self.window and getattr(config, self.window, None)):
            return ()
        types = getattr(config, self.layer_types) if self.layer_types else ["local"] * config.num_hidden_layers
        return tuple(window if kind in ("sliding_attention", "local") else None for kind in types)


def architecture_of(config: Any, family: Family | None) -> Architecture:
    config = config.get_text_config()
    layers, width = getattr(config, "num_hidden_layers", None), getattr(config, "hidden_size", None)
    if not isinstance(layers, int) or not isinstance(width, int):
        raise InputError(f"a {config.model_type!r} model's configuration has no num_hidden_layers and hidden_size.")
    if family is None:
        return Architecture(layers, 0, width, 0, _context(config))
    heads = config.num_attention_heads
    neurons = getattr(config, "intermediate_size", None) or getattr(config, "n_inner", None) or 4 * width
    return Architecture(
        layers,
        heads,
        width,
        getattr(config, "head_dim", None) or width // heads,
        _context(config),
        getattr(config, family.parallel) if isinstance(family.parallel, str) else family.parallel,
        neurons if family.mlp_out else 0,
        family.windows(config),
        tuple(f"{family.blocks}.{layer}.{family.attention}" for layer in range(layers)),
    )


def _context(config: Any) -> int:
    """The most tokens for which positions do not depend on the length of the batch."""
    limits = [NO_LIMIT, getattr(config, "max_position_embeddings", None)]
    if (rope := getattr(config, "rope_parameters", None) or {}).get("rope_type") == "longrope":
        limits.append(rope["original_max_position_embeddings"])
    return min(limit for limit in limits if limit and limit > 0)


def families_of(registry: Registry) -> dict[str, Family]:
    return registry.named("hypotest_families", Family, "model_type")
