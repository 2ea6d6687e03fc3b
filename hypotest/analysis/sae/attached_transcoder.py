"""A transcoder at one MLP of a model."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from hypotest.analysis.sae.tokens import Tokens, tokens_at
from hypotest.analysis.sae.transcoders import Chosen, Transcoders
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab


class AttachedTranscoder:
    """A `Dictionary`."""

    def __init__(self, lab: Lab, transcoders: Transcoders, site: Site, mismatches: Sequence[str] = ()) -> None:
        self.lab, self.transcoders, self.site, self.mismatches = lab, transcoders, site, list(mismatches)
        self.transcoder, self.name = transcoders.layers[site.layer], transcoders.name
        self.size, self.norm = self.transcoder.size, lab.weights(site.component).norm
        self.reads = Site("resid" if lab.architecture.parallel else "mid", site.layer, at=site.at)
        self.writes = tuple(Site("mlp", site.layer + later, at=site.at) for later in range(self.transcoder.outputs))

    @cached_property
    def tokens(self) -> Tokens:
        return tokens_at(self.lab, self.reads)

    def inputs(self, values: Tensor) -> Tensor:
        """The stream in the form that the transcoder reads."""
        if self.transcoder.reads == "stream":
            return values
        normalized = self.norm.centred(values) / self.norm.scale(values)
        return normalized if self.transcoder.reads == "normalized" else normalized * self.norm.gain + self.norm.bias

    def encode(self, values: Tensor, features: Chosen = None) -> Tensor:
        return self.transcoder.encode(self.inputs(values), features)

    def written(self, values: Tensor, features: Sequence[int], changes: Tensor) -> Tensor:
        return torch.einsum("tf,fow->otw", changes, self.transcoder.rows(features))

    def offset(self, values: Tensor) -> Tensor:
        bias, skip = self.transcoder.decoder_bias, self.transcoder.skip
        return bias.expand_as(values) if skip is None else torch.addmm(bias, self.inputs(values), skip.T)

    def at(self, position: str | None) -> "AttachedTranscoder":
        return AttachedTranscoder(self.lab, self.transcoders, self.site.placed(position), self.mismatches)
