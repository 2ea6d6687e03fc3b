"""A transcoder at one MLP of a model."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from hypotest.analysis.sae.config import checked_features, checked_value
from hypotest.analysis.sae.mismatches import refuse
from hypotest.analysis.sae.setting import Setting, set_features
from hypotest.analysis.sae.tokens import Tokens, tokens_at
from hypotest.analysis.sae.transcoder_checks import (
    hook_mismatches,
    reads_after_gain,
    set_mismatches,
    validate_transcoder,
)
from hypotest.analysis.sae.transcoder_loading import load_transcoders, transcoder_config
from hypotest.analysis.sae.transcoders import Chosen, Transcoders
from hypotest.core.architecture import Architecture
from hypotest.core.edits import Transfer
from hypotest.core.sites import Site, parse_site
from hypotest.lab.lab import Lab


def attach_transcoder(lab: Lab, transcoder: Any, site: str | Site, *, insist: bool = False) -> "AttachedTranscoder":
    """The transcoder of one MLP, such as m8@END. One of another model or other prompts is refused, unless `insist`."""
    site = parse_site(site)

    def checked(source: Any) -> list[str]:
        validate_transcoder(source, site, lab.architecture)
        config = transcoder_config(source)
        found = set_mismatches(config, site, lab.model.name, lab.architecture, lab.prompts)
        if "hook_name" in config:
            found += hook_mismatches(config, lab, lab.weights(site.component).norm)
        if not insist:
            refuse(found, "transcoder")
        return found

    checked(transcoder)
    loaded = load_transcoders(transcoder, lab.model.device)
    return AttachedTranscoder(lab, loaded, site, checked(loaded))


def stream_before(site: Site, architecture: Architecture) -> Site:
    """The stream that an MLP reads."""
    return Site("resid" if architecture.parallel else "mid", site.layer, at=site.at)


def mlp_inputs(stream: Tensor, norm: Any, reads: str = "input") -> Tensor:
    if reads == "stream":
        return stream
    normalized = norm.centred(stream) / norm.scale(stream)
    return normalized if reads == "normalized" else normalized * norm.gain + norm.bias


class AttachedTranscoder:
    """A `Dictionary`. `transcoder.reads` is what its hook means in this model."""

    def __init__(self, lab: Lab, transcoders: Transcoders, site: Site, mismatches: Sequence[str] = ()) -> None:
        self.lab, self.transcoders, self.site, self.mismatches = lab, transcoders, site, list(mismatches)
        self.transcoder, self.name = transcoders.layers[site.layer], transcoders.name
        self.size, self.norm = self.transcoder.size, lab.weights(site.component).norm
        if reads_after_gain(transcoders.config or {}, self.norm):
            self.transcoder = replace(self.transcoder, reads="input")
        self.reads = stream_before(site, lab.architecture)
        self.writes = tuple(Site("mlp", site.layer + later, at=site.at) for later in range(self.transcoder.outputs))

    @cached_property
    def tokens(self) -> Tokens:
        return tokens_at(self.lab, self.reads)

    def inputs(self, values: Tensor) -> Tensor:
        """The stream in the form that the transcoder reads."""
        return mlp_inputs(values, self.norm, self.transcoder.reads)

    def encode(self, values: Tensor, features: Chosen = None) -> Tensor:
        return self.transcoder.encode(self.inputs(values), features)

    def written(self, values: Tensor, features: Sequence[int], changes: Tensor) -> Tensor:
        return torch.einsum("tf,fow->otw", changes, self.transcoder.rows(features))

    def offset(self, values: Tensor) -> Tensor:
        bias, skip = self.transcoder.decoder_bias, self.transcoder.skip
        return bias.expand_as(values) if skip is None else torch.addmm(bias, self.inputs(values), skip.T)

    def rows(self, features: Sequence[int]) -> Tensor:
        return self.transcoder.rows(features)

    def output(self, values: Tensor, layer: int) -> Tensor:
        activations = self.encode(values)
        active = activations.any(0).nonzero()[:, 0].tolist()
        written = activations[:, active] @ self.rows(active)[:, layer - self.site.layer]
        return written + self.offset(values) if layer == self.site.layer else written

    @cached_property
    def writers(self) -> list["AttachedTranscoder"]:
        stored = self.transcoders.stored
        earlier = [layer for layer in sorted(stored) if layer < self.site.layer < layer + stored[layer].outputs]
        return [*map(self.of_layer, earlier), self]

    def of_layer(self, layer: int) -> "AttachedTranscoder":
        return AttachedTranscoder(self.lab, self.transcoders, replace(self.site, layer=layer), self.mismatches)

    def clamp(self, features: Any, value: float = 0.0, scale: float = 1.0) -> list[Transfer]:
        """The edits that set the features to `value` and keep the error term. `scale` multiplies the shift."""
        listed = checked_features(features, self.size, "transcoder")
        return set_features([Setting(self, listed, checked_value(value), strength=scale)], "zero")

    def at(self, position: str | None) -> "AttachedTranscoder":
        return AttachedTranscoder(self.lab, self.transcoders, self.site.placed(position), self.mismatches)
