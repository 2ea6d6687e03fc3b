"""The model's own norms, attention modules and MLPs, called on a batch's live tokens only."""

from collections.abc import Callable
from functools import partial
from typing import Any

from torch import Tensor, nn

from hypotest.backends.blocks import Block, Parts
from hypotest.backends.intercept import intercept
from hypotest.backends.linear import GELUS, Linear
from hypotest.backends.ops import Ops
from hypotest.backends.packed.attention import Groups, attend, groups_of
from hypotest.backends.packed.batch import Batch, Tokens
from hypotest.backends.past import Step
from hypotest.backends.program import LOGITS, Point
from hypotest.models.copies import private_copy
from hypotest.models.layers import LINEARS


class Layer:
    """A copy of one block on fast linear layers. Attention and the MLP each end before their last projection."""

    def __init__(self, block: Block) -> None:
        self.block, family, module = block, block.family, private_copy(block.module)
        for name, inner in list(module.named_modules()):
            if type(inner) in LINEARS:
                module.set_submodule(name, Linear(inner, block.parts.pack))
        if family.gelu and (gelu := GELUS.get(type(module.get_submodule(family.gelu[1])).__name__)):
            module.get_submodule(family.gelu[0]).gelu = gelu
            module.set_submodule(family.gelu[1], nn.Identity())
        self.attention, self.mlp = module.get_submodule(family.attention), module.get_submodule(family.mlp)
        self.attention_out, self.mlp_out = _taken(module, family.attention_out), _taken(module, family.mlp_out)
        intercept(self.attention, family, _attend)


def _taken(module: nn.Module, path: str | None) -> nn.Module:
    if path is None:
        return nn.Identity()
    taken = module.get_submodule(path)
    module.set_submodule(path, nn.Identity())
    return taken


def _attend(_: Any, *tensors: Tensor, finish: Any, softcap: float | None = None, **__: Any) -> tuple[Tensor, None]:
    """The module holds the packed tokens as one sequence. `finish` is a keyword that it passes on."""
    return finish([tensor[0].transpose(0, 1) for tensor in tensors[:3]], softcap).transpose(0, 1)[None], None


class Pass:
    """One batch on its way through the layers."""

    def __init__(self, parts: Parts, batch: Batch, ops: Ops) -> None:
        self.parts, self.architecture, self.batch, self.ops = parts, parts.architecture, batch, ops
        self._groups: dict[tuple[int, int | None], Groups] = {}
        self._rotary: dict[tuple[int, str | None], Any] = {}

    def run(self, layers: list[Layer]) -> Tensor | None:
        """The normed final stream of the batch's scored tokens, if it has any."""
        batch = self.batch
        for index, layer in enumerate(layers):
            self._edit_stream(2 * index)
            inputs = batch.tokens.get(Point("mlp_input", index))
            beside = batch.stream(2 * index, inputs) if inputs and self.architecture.parallel else None
            self._attention(layer, index)
            self._edit_stream(2 * index + 1)
            self._mlp(layer, index, beside)
        self._edit_stream(depth := 2 * len(layers))
        if not (scored := batch.tokens.get(LOGITS)):
            return None
        return self.parts.final_norm(self.ops.apply(LOGITS, batch.stream(depth, scored), scored.find))

    def _edit_stream(self, depth: int) -> None:
        if tokens := self.batch.tokens.get(point := Point("stream", depth)):
            stream = self.batch.stream(depth, tokens)
            if (edited := self.ops.apply(point, stream, tokens.find)) is not stream:
                self.batch.set_stream(depth, tokens, edited)

    def _attention(self, layer: Layer, index: int) -> None:
        batch, block, point = self.batch, layer.block, Point("heads", index)
        entering, kept, written = (batch.tokens.get(Point(kind, index)) for kind in ("keys", "queries", "heads"))
        computed = None
        if entering:
            if (key := (id(entering), block.rotary_type)) not in self._rotary:
                self._rotary[key] = block.rotary(entering.of(self.ops.positions)[None])
            stream = batch.stream(2 * index, entering)
            computed = layer.attention(
                hidden_states=block.attention_norm(stream)[None],
                attention_mask=None,
                position_embeddings=self._rotary[key],
                finish=partial(self._heads, block, entering, stream),
            )[0][0].unflatten(1, (self.architecture.heads, -1))
            if kept and kept is not entering:
                computed = computed.index_select(0, kept.among(entering))
        if written:
            heads = _merged(computed, kept, written, lambda: written.of(batch.base[point]))
            output = layer.attention_out(self.ops.apply(point, heads, written.find).flatten(1))
            output = self.ops.apply(Point("attention", index), block.attention_post_norm(output), written.find)
            batch.add_output(2 * index, written, output)

    def _heads(self, block: Block, tokens: Tokens, stream: Tensor, qkv: list[Tensor], cap: float | None) -> Tensor:
        batch, window, bias = self.batch, self.architecture.window(block.index), None
        if (point := Point("mask", block.index)) in self.ops:
            zeros = stream.new_zeros(len(tokens), self.architecture.heads, batch.chunk.width)
            bias = self.ops.apply(point, zeros, tokens.find)
        qkv = self.ops.apply_to_ports(block, qkv, stream, tokens.find)
        if isinstance(batch.chunk, Step):
            return batch.chunk.attend(block, tokens.mask.nonzero()[0], qkv, bias, cap)
        if (key := (id(tokens), window)) not in self._groups:
            self._groups[key] = groups_of(tokens.mask, batch.chunk.sees_within(window), batch.device)
        base = batch.base[Point("keys", block.index)], batch.base[Point("values", block.index)]
        return attend(qkv, base, self._groups[key], bias, block.scale, cap)

    def _mlp(self, layer: Layer, index: int, stream: Tensor | None) -> None:
        batch, block, depth = self.batch, layer.block, 2 * index + 1
        entering, written = (batch.tokens.get(Point(kind, index)) for kind in ("mlp_input", "mlp"))
        computed = None
        if entering:
            stream = batch.stream(depth, entering) if stream is None else stream
            neurons = layer.mlp(block.mlp_norm(self.ops.apply(Point("mlp_input", index), stream, entering.find)))
            computed = block.mlp_post_norm(
                layer.mlp_out(self.ops.apply(Point("neurons", index), neurons, entering.find))
            )
        if written:
            output = _merged(computed, entering, written, lambda: batch.base_output(depth, written))
            batch.add_output(depth, written, self.ops.apply(Point("mlp", index), output, written.find))


def _merged(computed: Tensor | None, among: Tokens | None, tokens: Tokens, base: Callable[[], Tensor]) -> Tensor:
    """Values for `tokens`: the computed ones where there are any, and `base()` for the rest."""
    if among is None or computed is None:
        return base()
    return computed if among is tokens else base().index_copy_(0, among.among(tokens), computed)
