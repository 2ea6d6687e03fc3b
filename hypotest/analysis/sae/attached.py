"""An SAE at one site of a model, and the edits that it gives."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from hypotest.analysis.sae.coders import PIECE, Coder, LensCoder
from hypotest.analysis.sae.config import checked_features, checked_value, hook_of, name_of
from hypotest.analysis.sae.loading import config_of, known_config, load, validate
from hypotest.analysis.sae.mismatches import mismatches, refuse
from hypotest.analysis.sae.tokens import flat, tokens_at
from hypotest.analysis.sae.transcoders import Chosen
from hypotest.core.edits import Apply
from hypotest.core.errors import InputError
from hypotest.core.sites import Site, parse_site
from hypotest.lab.lab import Lab

TIE = 1e-6  # reconstruction errors closer than this share of the vectors' mean square are equal


def attach(lab: Lab, sae: Any, site: str | Site, centre: bool | None = None, *, insist: bool = False) -> "Attached":
    """Load `sae` for a site.

    `centre` subtracts each activation's mean over d_model, as TransformerLens's `center_writing_weights` does, or from
    heads their value bias, as its `fold_value_biases` does. By default that is done if it lowers the reconstruction
    error.

    An SAE that was trained on another model or on other kinds of prompts is refused, unless `insist`.
    """
    site = parse_site(site)

    def checked(source: Any) -> list[str]:
        validate(source, site, lab.architecture)
        _check_post_norm(lab, hook_of(config := known_config(source, site)) or "")
        found = mismatches(config, site, lab.model.name, lab.prompts)
        if not insist:
            refuse(found)
        return found

    before = checked(sae)
    loaded = load(sae, site, lab.model.device)
    return Attached(lab, loaded, site, centre, name_of(sae), checked(loaded) or before)


def _check_post_norm(lab: Lab, hook: str) -> None:
    module, family = re.search(r"\.(mlp|attn|self_attn|attention)(\.hook_out)?$", hook), lab.model.family
    if module and family and (family.mlp_post_norm if module[1] == "mlp" else family.attention_post_norm):
        raise InputError(f"the SAE reads {hook}, and in this model a norm lies between that and the site.")


class Attached:
    """An SAE at a site. Its methods take the model's own, uncentred activations [tokens, d_model].

    `tokens` holds those of the lab's clean prompts. `mismatches` says how this use differs from the SAE's training.
    """

    @torch.no_grad()
    def __init__(self, lab: Lab, sae: Any, site: Site, centre: bool | None, name: str, mismatches: list[str]) -> None:
        self.lab, self.sae, self.site, self.name, self.mismatches = lab, sae, site, name, mismatches
        self.reads = site
        self.writes: tuple[Site, ...] = (site,)
        self.coder = Coder(sae) if config_of(sae) is None else LensCoder(sae)
        self.tokens = tokens_at(lab, site)
        self.size = self.coder.size(self.tokens.values[:2])
        self._value_bias = self._folded_bias() if site.kind in ("head", "heads") else None
        self.centred = self._better_centred() if centre is None else centre

    def _folded_bias(self) -> Tensor:
        weights = self.lab.weights(self.site if self.site.kind == "head" else Site("attention", self.site.layer))
        return (weights.v_bias + weights.v @ weights.norm.bias).flatten()

    def _centre(self, values: Tensor) -> Tensor:
        return values - (values.mean(-1, keepdim=True) if self._value_bias is None else self._value_bias)

    def _better_centred(self) -> bool:
        values = self.tokens.values[torch.from_numpy(self.tokens.columns > 0)]
        if not len(values) or self.site.kind == "neurons":
            return False
        raw, centred = (
            sum(float((self.coder.reconstruct(piece) - piece).square().sum()) for piece in given.split(PIECE))
            for given in (values, self._centre(values))
        )
        return centred < raw - TIE * float(values.square().sum())

    def _seen(self, values: Tensor) -> Tensor:
        return self._centre(values) if self.centred else values

    def encode(self, values: Tensor, features: Chosen = None) -> Tensor:
        """The feature activations [tokens, features]."""
        with torch.set_grad_enabled(values.requires_grad):
            activations = self.coder.encode(self._seen(values))
            return activations.clone() if features is None else activations[:, list(features)]

    def written(self, values: Tensor, features: Sequence[int], changes: Tensor) -> Tensor:
        with torch.set_grad_enabled(values.requires_grad):
            return self.coder.shift(self._seen(values), features, self.encode(values, features) + changes)[None]

    def offset(self, values: Tensor) -> Tensor:
        return self.reconstruct(values) + self.written(values, range(self.size), -self.encode(values))[0]

    def rows(self, features: Sequence[int]) -> Tensor:
        return self._directions[list(features), None]

    @cached_property
    def _directions(self) -> Tensor:
        with torch.no_grad():
            return self.coder.directions(self.tokens.values[-1], self.size)

    def output(self, values: Tensor, layer: int) -> Tensor:
        return self.reconstruct(values)

    @property
    def writers(self) -> list["Attached"]:
        return [self]

    def reconstruct(self, values: Tensor) -> Tensor:
        """Encode and decode. If the input was centred, its mean is added back."""
        with torch.set_grad_enabled(values.requires_grad):
            seen = self._seen(values)
            return self.coder.reconstruct(seen) + (values - seen)

    def shift(self, values: Tensor, features: Any, value: float = 0.0) -> Tensor:
        """What clamping adds to each vector: (value - activation) times the decoder's row, summed over features."""
        with torch.set_grad_enabled(values.requires_grad):
            listed = checked_features(features, self.size)
            return torch.cat([self.coder.shift(piece, listed, value) for piece in self._seen(values).split(PIECE)])

    def clamp(self, features: Any, value: float = 0.0, scale: float = 1.0) -> Apply:
        """The edit that sets the features to `value` and keeps the error term. `scale` multiplies the shift."""
        listed, value = checked_features(features, self.size), checked_value(value)
        return self.apply(lambda values: values + scale * self.shift(values, listed, value))

    def apply(self, function: Any) -> Apply:
        """The edit that maps the site's activations through `function`. With no position, it skips the first token."""
        site = self.site

        def flattened(values: Tensor) -> Tensor:
            return function(flat(values, site)).reshape_as(values)

        return Apply(site, flattened if site.kind == "heads" else function, skip_first=site.at is None)

    def at(self, position: str | None) -> "Attached":
        """The same SAE, with the same centring, at another position or (with None) at every token."""
        return Attached(self.lab, self.sae, self.site.placed(position), self.centred, self.name, self.mismatches)
