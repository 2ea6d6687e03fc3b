"""A full Hugging Face forward pass of one prompt, with hooks at named keys. Nothing of hypotest is used.

A hook is `hook(values, seen)`, and changes `values` in place. `seen` holds the values of the keys before it.

| Key | Values |
|---|---|
| ("resid", l), ("mid", l), ("logits",) | The stream [tokens, width] |
| (port, l, head), ("mlp in", l) | The stream as one head's "q", "k" or "v", or one MLP, reads it |
| ("queries", l), ("keys", l), ("values", l) | [tokens, heads, head width] |
| ("blocked", l) | [tokens, heads, tokens]: 1 where attention is knocked out |
| ("patterns", l) | [tokens, heads, tokens] |
| ("z", l) | [tokens, heads * head width] |
| ("neurons", l) | [tokens, neurons] |
| ("attention", l), ("mlp", l) | What the sublayer adds to the stream |
| ("module", path) | That module's output. It is seen only if it is among the hooks' keys |
"""

import copy
import sys
from contextlib import ExitStack
from typing import NamedTuple

import torch


class Paths(NamedTuple):
    blocks: str = "model.layers"
    final_norm: str = "model.norm"
    attention_norm: str | None = "input_layernorm"
    attention: str | None = "self_attn"
    projection: str = "o_proj"
    mlp_norm: str | None = "post_attention_layernorm"
    down: str | None = "down_proj"
    after_attention: str | None = None
    after_mlp: str | None = None


AFTER = {"after_attention": "post_attention_layernorm", "after_mlp": "post_feedforward_layernorm"}
GEMMA_2 = Paths(mlp_norm="pre_feedforward_layernorm", **AFTER)
GPT = ("transformer.h", "transformer.ln_f", "ln_1")
MODULES = {
    "gpt2": Paths(*GPT, "attn", "c_proj", "ln_2", "c_proj"),
    "gptj": Paths(*GPT, "attn", "out_proj", "ln_1", "fc_out"),
    "gpt_neo": Paths(*GPT, "attn.attention", "out_proj", "ln_2", "c_proj"),
    "gpt_neox": Paths(
        "gpt_neox.layers", "gpt_neox.final_layer_norm", attention="attention", projection="dense", down="dense_4h_to_h"
    ),
    **dict.fromkeys(["llama", "qwen2", "qwen3", "gemma", "mistral", "olmo", "phi3"], Paths()),
    **dict.fromkeys(["qwen2_moe", "qwen3_moe", "mixtral"], Paths(down=None)),
    **dict.fromkeys(["gemma2", "gemma3_text"], GEMMA_2),
    "gemma3": GEMMA_2._replace(blocks="model.language_model.layers", final_norm="model.language_model.norm"),
    "olmo2": Paths(attention_norm=None, mlp_norm=None, **AFTER),
    "phi": Paths(final_norm="model.final_layernorm", projection="dense", mlp_norm="input_layernorm", down="fc2"),
    "opt": Paths("model.decoder.layers", "model.decoder.final_layer_norm", attention=None),
    "bloom": Paths(*GPT, attention=None),
    "cohere": Paths(attention=None),
    "mamba": Paths("backbone.layers", "backbone.norm_f", attention=None),
}
PORTS = {"q": "queries", "k": "keys", "v": "values"}


class Hooked:
    """A copy of a model with eager attention, in double precision but where its own code casts to single."""

    def __init__(self, model):
        self.model = copy.deepcopy(model).cpu().double().eval().requires_grad_(False)
        self.family, config = model.config.model_type, self.model.config.get_text_config()
        self.paths, self.heads = MODULES[self.family], getattr(config, "num_attention_heads", 0)
        self.blocks = self.model.get_submodule(self.paths.blocks)
        self.layers = len(self.blocks)
        self.parallel = self.family in ("phi", "gptj") or getattr(config, "use_parallel_residual", False)
        if self.paths.down is None:
            config._experts_implementation = "eager"  # the grouped kernels take no doubles
        for block in self.blocks if self.paths.attention else ():
            block.get_submodule(self.paths.attention).num_key_value_groups = 1  # keys are repeated before the hooks

    def forward(self, ids, hooks=None):
        """The logits [tokens, vocabulary], and each key's value after its hooks."""
        with Pass(self, hooks or {}) as run:
            run.attach()
            return self.model(torch.tensor([ids]), use_cache=False).logits[0], run.seen


class Projected(Exception):  # carries queries, keys and values out of an attention module
    pass


def with_input(args, kwargs, value):
    return ((value, *args[1:]), kwargs) if args else (args, kwargs | {"hidden_states": value})


class Pass(ExitStack):
    """The hooks of one forward pass, which are removed at its end."""

    def __init__(self, hooked, hooks):
        super().__init__()
        self.hooked, self.paths, self.hooks, self.seen = hooked, hooked.paths, hooks, {}
        self.call, self.projecting = None, False

    def visit(self, key, value):
        value = value.clone()
        for hook in self.hooks.get(key, ()):
            hook(value[0], self.seen)
        self.seen[key] = value[0]
        return value

    def before(self, module, function):
        def hook(_, args, kwargs):
            return with_input(args, kwargs, function(args[0] if args else kwargs["hidden_states"]))

        self.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))

    def at_input(self, module, key):
        self.before(module, lambda value: self.visit(key, value))

    def at_output(self, module, key):
        def hook(_, args, output):
            if self.projecting:
                return output
            return (self.visit(key, output[0]), *output[1:]) if isinstance(output, tuple) else self.visit(key, output)

        self.enter_context(module.register_forward_hook(hook))

    def swap(self, owner, name, value):
        self.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)

    def attach(self):
        model, paths = self.hooked.model, self.paths
        for key in [key for key in self.hooks if key[0] == "module"]:
            self.at_output(model.get_submodule(key[1]), key)
        for layer, block in enumerate(self.hooked.blocks):
            self.at_input(block, ("resid", layer))
            if paths.attention:
                self.attach_attention(layer, block)
                self.attach_mlp(layer, block)
        self.at_input(model.get_submodule(paths.final_norm), ("resid", self.hooked.layers))
        self.at_input(model.get_submodule(paths.final_norm), ("logits",))

    def attach_mlp(self, layer, block):
        paths = self.paths
        first = block.get_submodule(paths.mlp_norm or "mlp")

        def entering(stream):
            if not self.hooked.parallel:
                stream.copy_(self.visit(("mid", layer), stream))  # in place: the block holds it as its residual
            return self.visit(("mlp in", layer), stream)

        def past_shared_norm(normed):
            stream = self.visit(("mlp in", layer), self.seen["resid", layer][None])
            return first.forward(stream) if self.hooks.get(("mlp in", layer)) else normed

        if paths.mlp_norm and paths.mlp_norm == paths.attention_norm:
            self.before(block.mlp, past_shared_norm)
        else:
            self.before(first, entering)
        if paths.down:
            self.at_input(block.mlp.get_submodule(paths.down), ("neurons", layer))
        self.at_output(block.get_submodule(paths.after_mlp or "mlp"), ("mlp", layer))

    def attach_attention(self, layer, block):
        paths, attention = self.paths, block.get_submodule(self.paths.attention)
        projection = attention.get_submodule(paths.projection)
        self.at_input(projection, ("z", layer))
        last = block.get_submodule(paths.after_attention) if paths.after_attention else projection
        self.at_output(last, ("attention", layer))

        def called(module, args, kwargs):
            self.call = layer, module, args, kwargs

        self.enter_context(attention.register_forward_pre_hook(called, with_kwargs=True))
        if hasattr(attention, "_attn"):
            self.swap(attention, "_attn", lambda *args, real=attention._attn: self.attend(real, *args))
        elif layer == 0:
            modeling = sys.modules[type(attention).__module__]
            real = modeling.eager_attention_forward

            def eager(module, query, key, value, mask, **options):
                z, pattern = self.attend(lambda *args: real(module, *args, **options), query, key, value, mask)
                return z.transpose(1, 2).contiguous(), pattern

            self.swap(modeling, "eager_attention_forward", eager)

    def projected(self, streams):
        """The queries, keys and values that the attention module now running would make from these streams."""
        layer, attention, args, kwargs = self.call
        if self.paths.attention_norm:
            streams = self.hooked.blocks[layer].get_submodule(self.paths.attention_norm).forward(streams)
        args, kwargs = with_input(args, kwargs, streams)
        self.projecting = True
        try:
            attention.forward(*args, **kwargs)
        except Projected as made:
            return made.args[0]
        finally:
            self.projecting = False

    def attend(self, real, query, key, value, mask=None):
        """The model's own attention function gives the pattern. Tensors are [1, heads, tokens, ...]."""
        layer, heads = self.call[0], self.hooked.heads
        ports = {
            p: x.repeat_interleave(heads // x.shape[1], 1) for p, x in zip(PORTS, (query, key, value), strict=True)
        }
        if self.projecting:
            raise Projected(ports)
        if fed := [(port, layer, head) for port in PORTS for head in range(heads) if (port, layer, head) in self.hooks]:
            made = self.projected(torch.cat([self.visit(port, self.seen["resid", layer][None]) for port in fed]))
            for number, (port, _, head) in enumerate(fed):
                ports[port][0, head] = made[port][number, head]

        def by_token(name, values):
            return self.visit((name, layer), values.transpose(1, 2)).transpose(1, 2)

        query, key, value = (by_token(name, ports[port]) for port, name in PORTS.items())
        if ("blocked", layer) in self.hooks:
            even = real(0 * query, 0 * key, value, mask)[1].detach()  # above zero wherever a token may look
            blocked = by_token("blocked", torch.zeros_like(even)).bool()
            blocked &= ((even > 0) & ~blocked).any(-1, keepdim=True)
            mask = torch.zeros_like(even).masked_fill(blocked, -torch.inf) + (0 if mask is None else mask)
        pattern = by_token("patterns", real(query, key, value, mask)[1])
        return pattern @ value, pattern
