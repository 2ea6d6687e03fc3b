"""The model's own norms, attention modules and MLPs, called on a batch's live tokens only."""

import copy
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor, nn

from hypotest.backends.guards import LINEARS
from hypotest.backends.packed.attention import IMPLEMENTATION, Attend, Layout, layout_of
from hypotest.backends.packed.batch import Batch, Tokens
from hypotest.backends.packed.linear import GELUS, Linear
from hypotest.backends.program import LOGITS, Point
from hypotest.core.architecture import Architecture
from hypotest.models.family import Family

PACKED_PARAMETERS = 500e6  # larger models go without the second, packed copy of their weights


def private_copy(model: Any, device: str) -> Any:
    """The model in fp32 and eval mode, sharing its weights where it can. The user's own object is never changed."""
    shared: dict[int, Any] = {
        id(weight): nn.Parameter(weight.detach().to(device, torch.float32), requires_grad=False)
        for weight in model.parameters()
    }
    return copy.deepcopy(model, shared).to(device, torch.float32).eval()


class Layer(nn.Module):
    """One block's modules. The output projection is taken out of attention, so that it can run on other tokens."""

    def __init__(self, block: Any, family: Family, architecture: Architecture) -> None:
        super().__init__()
        self.family, self.architecture = family, architecture
        if family.fused and (gelu := GELUS.get(type(block.get_submodule(family.fused[1])).__name__)):
            block.get_submodule(family.fused[0]).gelu = gelu
            block.set_submodule(family.fused[1], nn.Identity())
        self.attention_norm = block.get_submodule(family.attention_norm)
        self.attention = block.get_submodule(family.attention)
        self.attend = Attend()
        self.project = block.get_submodule(family.attention_out)
        block.set_submodule(family.attention_out, nn.Identity())
        self.mlp_norm = block.get_submodule(family.mlp_norm)
        self.mlp = block.get_submodule(family.mlp)
        self.mlp_output = nn.Identity()

    @cached_property
    def ports(self) -> dict[str, tuple[Tensor, Tensor]]:
        """For q, k and v: the weight [heads, head width, width] and the bias [heads, head width]."""
        weights, biases = (self.family.ports(self.attention, name, self.architecture) for name in ("weight", "bias"))
        return {port: (weight.contiguous(), bias) for port, weight, bias in zip("qkv", weights, biases, strict=True)}

    @cached_property
    def outputs(self) -> Tensor:
        """Each head's map into the stream [heads, head width, width]."""
        return self.project.weight.T.unflatten(0, (self.architecture.heads, -1)).contiguous()

    def enter(self, port: str, heads: list[int], streams: Tensor, rotary: Any) -> Tensor:
        """Some heads' queries, keys or values [tokens, heads, head width] from streams [heads or 1, tokens, width]."""
        weight, bias = (tensor[heads] for tensor in self.ports[port])
        normed = self.attention_norm(streams).expand(len(heads), -1, -1)
        return self.finish(port, torch.baddbmm(bias[:, None], normed, weight.mT), rotary).transpose(0, 1)

    def finish(self, port: str, projected: Tensor, rotary: Any) -> Tensor:
        """What follows the projection of a port [heads, tokens, head width]: rotary positions, and the scale."""
        if port != "v":
            projected = self.family.rotate(projected[None], rotary)[0]
        return projected * self.attention.scaling if port == "q" else projected


class Network(nn.Module):
    """The module that nnsight traces. It takes over `model`, which must be a private copy."""

    def __init__(self, model: Any, family: Family, architecture: Architecture) -> None:
        super().__init__()
        self.architecture, self.device = architecture, model.device
        self.embed = partial(family.embed, model)
        self.token_embeddings: Tensor = model.get_input_embeddings().weight.detach()  # [vocabulary, width]
        self._rotary = partial(model.get_submodule(family.rotary)) if family.rotary else None
        model.config._attn_implementation = IMPLEMENTATION
        blocks = model.get_submodule(family.blocks)
        pack = model.num_parameters() <= PACKED_PARAMETERS
        for name, module in list(blocks.named_modules()):
            if type(module) in LINEARS:
                blocks.set_submodule(name, Linear(module, pack))
        self.streams = nn.ModuleList(nn.Identity() for _ in range(2 * architecture.layers + 1))
        self.layers = nn.ModuleList(Layer(block, family, architecture) for block in blocks)
        self.final_norm = model.get_submodule(family.final_norm)
        self.unembed = Linear(model.get_output_embeddings(), pack)
        self.eval()

    def layer(self, index: int) -> Layer:
        layer = self.layers[index]
        assert isinstance(layer, Layer)
        return layer

    def rotary(self, positions: Tensor) -> Any:
        """The rotary embeddings of packed tokens, if the model has them."""
        return self._rotary(self.unembed.bias, positions[None]) if self._rotary else None

    def forward(self, batch: Batch) -> Tensor | None:
        """The normed final stream of the batch's scored tokens, if it has any."""
        layouts: dict[int, tuple[Layout, Any]] = {}
        for index in range(self.architecture.layers):
            depth = 2 * index
            self._show_stream(batch, depth)
            inputs = batch.tokens.get(Point("mlp_input", index))
            beside = batch.stream(depth, inputs) if inputs and self.architecture.parallel else None
            self._attention(batch, index, layouts)
            self._show_stream(batch, depth + 1)
            self._mlp(batch, index, beside)
        depth = 2 * self.architecture.layers
        self._show_stream(batch, depth)
        return self.final_norm(batch.stream(depth, batch.tokens[LOGITS])) if LOGITS in batch.tokens else None

    def _show_stream(self, batch: Batch, depth: int) -> None:
        if tokens := batch.tokens.get(Point("stream", depth)):
            stream = batch.stream(depth, tokens)
            if (edited := self.streams[depth](stream)) is not stream:
                batch.set_stream(depth, tokens, edited)

    def _attention(self, batch: Batch, index: int, layouts: dict[int, tuple[Layout, Any]]) -> None:
        layer = self.layer(index)
        entering, kept, written = (batch.tokens.get(Point(kind, index)) for kind in ("keys", "queries", "heads"))
        computed = None
        if entering:
            if id(entering) not in layouts:
                positions = entering.of(torch.from_numpy(batch.chunk.positions).to(self.device))
                layouts[id(entering)] = layout_of(entering.mask, batch.chunk.sees, self.device), self.rotary(positions)
            layout, rotary = layouts[id(entering)]
            keys, values = batch.base[Point("keys", index)], batch.base[Point("values", index)]
            computed = layer.attention(
                hidden_states=layer.attention_norm(batch.stream(2 * index, entering))[None],
                attention_mask=None,
                position_embeddings=rotary,
                attend=partial(layer.attend, layout=layout, base_keys=keys, base_values=values),
            )[0][0]
            if kept and kept is not entering:
                computed = computed.index_select(0, kept.among(entering))
        if written:
            heads = _merged(computed, kept, written, lambda: written.of(batch.base[Point("heads", index)]).flatten(1))
            batch.add_output(2 * index, written, layer.project(heads))

    def _mlp(self, batch: Batch, index: int, stream: Tensor | None) -> None:
        layer, depth = self.layer(index), 2 * index + 1
        entering, written = (batch.tokens.get(Point(kind, index)) for kind in ("mlp_input", "mlp"))
        computed = None
        if entering:
            computed = layer.mlp(layer.mlp_norm(batch.stream(depth, entering) if stream is None else stream))
        if written:
            output = _merged(computed, entering, written, lambda: batch.base_output(depth, written))
            batch.add_output(depth, written, layer.mlp_output(output))


def _merged(computed: Tensor | None, among: Tokens | None, tokens: Tokens, base: Any) -> Tensor:
    """Values for `tokens`: the computed ones where there are any, and `base()` for the rest."""
    if among is None or computed is None:
        return base()
    return computed if among is tokens else base().index_copy_(0, among.among(tokens), computed)
