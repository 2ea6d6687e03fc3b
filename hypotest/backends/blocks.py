"""The parts of a model of a known family, to be called on their own, with fp32 in and out."""

import inspect
from functools import cached_property
from typing import Any, NoReturn

import torch
from torch import Tensor, nn

from hypotest.backends.intercept import intercepted
from hypotest.backends.linear import Linear
from hypotest.backends.norm import Norm
from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError
from hypotest.models.copies import mixed_copy
from hypotest.models.family import Family
from hypotest.models.layers import foreign_layer, weight_and_bias

PACKED_PARAMETERS = 500e6  # larger models go without a second copy of their weights in the kernel's own layout


class Parts:
    """While they are `packed`, queries, keys and values are made from the weights, and otherwise by the module."""

    def __init__(self, model: Any, family: Family, architecture: Architecture, packed: bool) -> None:
        self.model, self.family, self.architecture, self.packed = mixed_copy(model), family, architecture, packed
        self.foreign = foreign_layer(model, family)
        self.pack = model.num_parameters() <= PACKED_PARAMETERS
        self.blocks = [Block(self, index) for index in range(architecture.layers)]
        self.final_norm = self.model.get_submodule(family.final_norm)
        self.softcap: float | None = getattr(model.config, "final_logit_softcapping", None)

    def check_plain(self) -> None:
        if self.foreign:
            raise InputError(f"this reads the weights, and {self.foreign}. Merge any adapters (merge_and_unload).")

    def embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        """The stream that enters the first block."""
        stream = self.model.get_input_embeddings()(ids).float()
        return stream + self.model.get_submodule(self.family.positions)(positions) if self.family.positions else stream

    @cached_property
    def unembedding(self) -> Linear:
        self.check_plain()
        return Linear(self.model.get_output_embeddings(), pack=False, dtype=torch.float32)

    def unembed(self, normed: Tensor) -> Tensor:
        """The logits for a final stream after its norm."""
        return self.capped(self.unembedding(normed))

    def capped(self, logits: Tensor) -> Tensor:
        return self.softcap * torch.tanh(logits / self.softcap) if self.softcap else logits


class Block:
    def __init__(self, parts: Parts, index: int) -> None:
        self.parts, self.index, self.family, self.architecture = parts, index, parts.family, parts.architecture
        family, self.module = parts.family, parts.model.get_submodule(parts.family.blocks)[index]
        self.attention, self.dtype = self.get(family.attention), parts.model.get_input_embeddings().weight.dtype
        self.attention_norm, self.mlp_norm = self.get(family.attention_norm), self.get(family.mlp_norm)
        self.attention_post_norm = self.get(family.attention_post_norm)
        self.mlp_post_norm = self.get(family.mlp_post_norm)
        for path in (*family.qkv, family.attention_out, family.mlp, family.mlp_out):
            self.get(path)  # a wrong path fails here, at load
        present = dict(self.module.named_modules())
        self.qk_norms = {port: present[p] for port, p in zip("qk", family.qk_norms, strict=False) if p in present}

    def get(self, path: str | None) -> Any:
        return self.module.get_submodule(path) if path else nn.Identity()

    def norm(self, module: nn.Module) -> Norm:
        return Norm(module, self.architecture.width, self.parts.model.device)

    @property
    def scale(self) -> float:
        """What attention scores are multiplied by."""
        return getattr(self.attention, "scaling", self.architecture.head_width**-0.5 if self.family.scaled else 1.0)

    @property
    def sharing(self) -> int:
        """How many heads have the same keys and values."""
        return getattr(self.attention, "num_key_value_groups", 1)

    @cached_property
    def ports(self) -> dict[str, tuple[Tensor, Tensor]]:
        """For q, k and v: the weight [heads, head width, width] and the bias [heads, head width].

        Each head has its own copy of its group's keys and values, so that an edge can enter it alone.
        """
        self.parts.check_plain()
        weights, biases = zip(*(weight_and_bias(self.get(path)) for path in self.family.qkv), strict=True)
        return dict(zip("qkv", zip(self._by_port(weights), self._by_port(biases), strict=True), strict=True))

    def _by_port(self, tensors: tuple[Tensor, ...]) -> list[Tensor]:
        heads = self.architecture.heads
        joined = torch.cat(tensors).unflatten(0, (-1, self.architecture.head_width))
        if self.family.interleaved:
            return [joined[port::3].contiguous() for port in range(3)]
        groups = (len(joined) - heads) // 2
        return [port.repeat_interleave(heads // len(port), dim=0) for port in joined.split([heads, groups, groups])]

    @cached_property
    def outputs(self) -> tuple[Tensor, Tensor]:
        """Each head's map into the stream [heads, head width, width], and the layer's bias."""
        self.parts.check_plain()
        weight, bias = weight_and_bias(self.get(self.family.attention_out))
        return weight.T.unflatten(0, (self.architecture.heads, -1)).float().contiguous(), bias.float()

    def written(self, heads: Tensor, some: list[int]) -> Tensor:
        """What `some` of the heads [tokens, heads, head width] add to the stream: [some, tokens, width].

        They share the bias equally. Where a norm follows attention they share its scale, and so add up to its output.
        """
        weight, bias = self.outputs
        written = torch.baddbmm(bias / len(weight), heads[:, some].transpose(0, 1), weight[some])
        if not self.family.attention_post_norm:
            return written
        norm = self.post_norm
        return norm.centred(written) * norm.gain / norm.scale(heads.flatten(1) @ weight.flatten(0, 1) + bias)

    @cached_property
    def post_norm(self) -> Norm:
        return self.norm(self.attention_post_norm)

    def mlp(self, stream: Tensor) -> Tensor:
        """What the MLP adds to a stream [tokens, width]."""
        output = self.get(self.family.mlp)(self.mlp_norm(stream).to(self.dtype)[None])[0]
        return self.mlp_post_norm(output.float())

    def neurons(self, stream: Tensor) -> Tensor:
        """The MLP's neurons for a stream [tokens, width]."""
        seen: list[Tensor] = []
        with self.get(self.family.mlp_out).register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            self.mlp(stream)
        return seen[0][0].float()

    def rotary(self, positions: Tensor) -> tuple[Tensor, Tensor] | None:
        """The cosines and sines [sequences, tokens, rotated width], if the family has a module that gives them."""
        if not self.family.rotary:
            return None
        module, like = self.parts.model.get_submodule(self.family.rotary), positions.new_empty(0, dtype=torch.float32)
        return module(like, positions, self.rotary_type) if self.rotary_type else module(like, positions)

    @cached_property
    def rotary_type(self) -> str | None:
        """This layer's type, if rotary positions differ by type."""
        module = self.family.rotary and self.parts.model.get_submodule(self.family.rotary)
        by_type = module and "layer_type" in inspect.signature(module.forward).parameters
        return self.attention.config.layer_types[self.index] if by_type else None

    def project(self, port: str, heads: list[int], normed: Tensor, positions: Tensor) -> Tensor:
        """Some heads' queries, keys or values [heads, tokens, head width], as attention receives them.

        `normed` [heads or 1, tokens, width] is the stream that each head reads, after the norm.
        """
        if not self.parts.packed:
            return self._by_module(port, heads, normed, positions)
        return self._finished(port, self._projected(port, heads, normed), positions)

    @torch.enable_grad()
    def pull_back(self, port: str, gradient: Tensor, normed: Tensor, positions: Tensor, out: Tensor) -> None:
        """From the gradient at a port [heads, tokens, head width], write that at each head's own `normed` stream."""
        heads = list(range(len(gradient)))
        if not self.parts.packed:
            streams = normed.expand_as(out).clone().requires_grad_()
            out.copy_(torch.autograd.grad(self._by_module(port, heads, streams, positions), streams, gradient)[0])
            return
        projected = self._projected(port, heads, normed) if port in self.qk_norms else torch.zeros_like(gradient)
        finished = self._finished(port, projected.requires_grad_(), positions)
        torch.bmm(torch.autograd.grad(finished, projected, gradient)[0], self.ports[port][0].float(), out=out)

    def _projected(self, port: str, heads: list[int], normed: Tensor) -> Tensor:
        weight, bias = (tensor[heads] for tensor in self.ports[port])
        return torch.baddbmm(bias[:, None], normed.to(self.dtype).expand(len(heads), -1, -1), weight.mT).float()

    def _finished(self, port: str, projected: Tensor, positions: Tensor) -> Tensor:
        if port in self.qk_norms:
            projected = self.qk_norms[port](projected)
        return _rotated(projected, *rotary) if port != "v" and (rotary := self.rotary(positions[None])) else projected

    def _by_module(self, port: str, heads: list[int], normed: Tensor, positions: Tensor) -> Tensor:
        """The attention module itself reads each stream, a token at a time, and is stopped before it attends."""

        def stop(_: Any, *tensors: Any, **__: Any) -> NoReturn:
            raise _Projected(tensors["qkv".index(port)][:, :, 0])

        positions = positions.repeat(len(normed))[:, None]
        options = {"position_embeddings": self.rotary(positions), "position_ids": positions}
        taken = inspect.signature(self.attention.forward).parameters
        try:
            with intercepted(self.attention, self.family, stop):
                self.attention(
                    normed.flatten(0, 1)[:, None].to(self.dtype),
                    attention_mask=None,
                    **{name: value for name, value in options.items() if name in taken},
                )
        except _Projected as stopped:
            projected = stopped.args[0].float().unflatten(0, normed.shape[:2]).expand(len(heads), -1, -1, -1)
            return projected[range(len(heads)), :, heads]
        raise InputError(f"the module {self.family.attention} did not call the attention function of its ht.Family.")


class _Projected(Exception):
    pass


def _rotated(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Rotary positions turn the two halves of the first so many dimensions into each other."""
    turned, kept = heads[..., : cos.shape[-1]], heads[..., cos.shape[-1] :]
    first, second = turned.chunk(2, dim=-1)
    return torch.cat([turned * cos + torch.cat([-second, first], dim=-1) * sin, kept], dim=-1)
