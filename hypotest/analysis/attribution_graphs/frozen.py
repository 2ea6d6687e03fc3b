"""The model with its attention patterns and norms' scales frozen, and its MLPs cut out. It is linear in the stream."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from hypotest.analysis.sae.attached_transcoder import AttachedTranscoder
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab


@dataclass(frozen=True)
class Frozen:
    """One block on one prompt: the `pattern` [heads, queries, keys], and each norm's scale [tokens, 1].

    `unclipped` [tokens, heads * head width] marks the values that pass, in a model that clips them.
    """

    pattern: Tensor
    scale: Tensor
    post_scale: Tensor
    mlp_scale: Tensor
    unclipped: Tensor | None


class Block:
    """What of a block is the same on every prompt, with the norms' gains and centring folded in."""

    def __init__(self, lab: Lab, layer: int, attached: AttachedTranscoder | None) -> None:
        weights, self.attached = lab.weights(Site("attention", layer)), attached
        self.norm, self.post_norm, self.clip = weights.norm, weights.post_norm, weights.clip
        self.o, self.o_bias = weights.o.flatten(0, 1), weights.o_bias
        self.values = self.norm.folded(weights.v.flatten(0, 1))
        self.outputs = self.post_norm.centred(self.o) * self.post_norm.gain
        skip = None if attached is None else attached.transcoder.skip
        self.skip = None if skip is None else self.folded(skip)
        self.mlp_reads = Site("resid" if lab.architecture.parallel else "mid", layer)
        kinds = ["resid", "patterns", "heads", *["values"] * bool(self.clip)]
        self.sites = [self.mlp_reads, *(Site(kind, layer) for kind in kinds)]

    def folded(self, weight: Tensor) -> Tensor:
        """Rows [..., width] that read the transcoder's input, as rows that read the stream over `mlp_scale`."""
        assert self.attached is not None
        reads, norm = self.attached.transcoder.reads, self.attached.norm
        return weight if reads == "stream" else norm.folded(weight) if reads == "input" else norm.centred(weight)

    def frozen(self, read: Mapping[Site, Tensor]) -> Frozen:
        """From one prompt's values at `sites`."""
        before_mlp, stream, patterns, heads, *values = (read[site] for site in self.sites)
        mlp_scale = torch.ones_like(stream[:, :1])
        if self.attached is not None and self.attached.transcoder.reads != "stream":
            mlp_scale = self.attached.norm.scale(before_mlp)
        return Frozen(
            patterns[..., : len(stream)].transpose(0, 1).contiguous(),
            self.norm.scale(stream),
            self.post_norm.scale(torch.addmm(self.o_bias, heads.flatten(1), self.o)),
            mlp_scale,
            values[0].flatten(1).abs() < self.clip if values else None,
        )

    def add_attention(self, frozen: Frozen, gradients: Tensor) -> None:
        """Take gradients [readers, first tokens, width] from after attention to before it, in place."""
        (readers, tokens, _), heads = gradients.shape, len(frozen.pattern)
        mixing = (frozen.pattern / frozen.post_scale / frozen.scale.T)[:, :tokens, :tokens].mT
        at_outputs = (gradients @ self.outputs.T).view(readers, tokens, heads, -1).permute(2, 1, 0, 3)
        mixed = torch.bmm(mixing, at_outputs.reshape(heads, tokens, -1)).view(heads, tokens, readers, -1)
        at_values = mixed.permute(2, 1, 0, 3).reshape(readers, tokens, -1)
        if frozen.unclipped is not None:
            at_values *= frozen.unclipped[:tokens]
        gradients.flatten(0, 1).addmm_(at_values.flatten(0, 1), self.values)

    def add_attention_from_last(self, frozen: Frozen, gradients: Tensor) -> None:
        """The same for gradients that are 0 but at their last token, at the cost of that one token."""
        if frozen.unclipped is not None:
            return self.add_attention(frozen, gradients)
        (readers, tokens, width), heads = gradients.shape, len(frozen.pattern)
        mixing = (frozen.pattern / frozen.post_scale / frozen.scale.T)[:, tokens - 1, :tokens]
        at_outputs = (gradients[:, -1] @ self.outputs.T).view(readers, heads, -1).transpose(0, 1)
        by_head = at_outputs @ self.values.view(heads, -1, width)
        gradients += (mixing.T @ by_head.flatten(1)).view(tokens, readers, width).transpose(0, 1)


def backward(
    blocks: list[Block], run: list[Frozen], parallel: bool, token: int, layers: Tensor, readers: Tensor
) -> Iterator[tuple[int, Tensor]]:
    """The gradients of some `readers` [readers, width] of the stream at one token, at each MLP's output.

    `layers` holds the layer of the MLP whose input each reads, or the number of layers for the final stream, and must
    not rise. This yields each layer from the top, then -1 for the embeddings, with the gradients
    [readers above it, tokens up to `token`, width]. They are overwritten by the next step.
    """
    gradients = readers.new_zeros(len(readers), token + 1, readers.shape[1])
    gradients[:, token] = readers
    for layer in reversed(range(len(blocks))):
        block, frozen = blocks[layer], run[layer]
        above, here = gradients[: int((layers > layer).sum())], gradients[: int((layers >= layer).sum())]
        if len(above):
            yield layer, above
        skipped = None if block.skip is None else above @ block.skip / frozen.mlp_scale[: token + 1]
        if skipped is not None and not parallel:
            above += skipped
        if len(above):
            block.add_attention(frozen, above)
        if skipped is not None and parallel:
            above += skipped
        if len(here) > len(above) and not parallel:
            block.add_attention_from_last(frozen, here[len(above) :])
    yield -1, gradients
