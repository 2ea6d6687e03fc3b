"""Control features: others of the same SAE, matched on firing rate and on the norm of the change a clamp makes."""

from functools import cache
from typing import Any

import numpy as np
import torch

from hypotest.analysis.sae.attached import Attached
from hypotest.analysis.sae.coders import PIECE
from hypotest.analysis.sae.config import checked_features
from hypotest.core.edits import Apply
from hypotest.stats.controls import SMALLEST_POOL

RATE_FACTOR = 3  # a match fires at most this many times more or less often
NEAREST = 40  # matches for a lone feature, itself included; a group gets ten for each member, if that is more

Features = tuple[int, ...]


class Matching:
    """The controls for clamping `features` to `value`. Rates and norms are measured on the rows of `sae`'s lab."""

    @torch.no_grad()
    def __init__(self, sae: Attached, features: Any, value: float = 0.0) -> None:
        self.sae, self.features, self.value = sae, checked_features(features, sae.size), value
        values, sums, fired = sae.tokens.values, np.zeros((3, sae.size)), []
        for piece in values.split(PIECE):
            found = sae.encode(piece)
            sums += [part.sum(0).cpu().numpy() for part in (found != 0, found, (found - value).abs())]
            fired.append(found[:, list(self.features)].any(-1))
        self.rates, self.means, distances = sums / len(values)
        self.share_of_prompts = sae.tokens.share_of_prompts(torch.cat(fired))
        self._norms = distances * sae.coder.directions(values[-1], sae.size).norm(dim=-1).cpu().numpy()
        self._norm = cache(self._mean_norm)
        self.norm = self._norm(self.features)
        self.matches = [self._nearest(feature) for feature in self.features]

    def _mean_norm(self, features: Features) -> float:
        return float(self.sae.shift(self.sae.tokens.values, features, self.value).norm(dim=-1).mean())

    def _nearest(self, feature: int) -> list[int]:
        """The feature, then its nearest neighbours in log firing rate and log perturbation norm. Ties are random."""
        rates = np.maximum(self.rates, 1 / len(self.sae.tokens.values))
        rate, norm = (np.abs(np.log(x / x[feature])) for x in (rates, self._norms + 1e-12))
        alike = (rate <= np.log(RATE_FACTOR) + 1e-9) & ((self._norms > 0) == (self._norms[feature] > 0))
        others = self.sae.lab.random("features").permutation(np.setdiff1d(np.flatnonzero(alike), [feature]))
        ranked = others[np.argsort(np.hypot(rate, norm)[others], kind="stable")]
        return [feature, *ranked[: max(NEAREST, 10 * len(self.features)) - 1].tolist()]

    @property
    def shortage(self) -> str | None:
        """Why there are too few matches for a test, if there are."""
        if len(fewest := min(self.matches, key=len)) >= SMALLEST_POOL:
            return None
        return (
            f"only {len(fewest) - 1} other features fire about as often as feature {fewest[0]}, and the control "
            f"needs {SMALLEST_POOL - 1}; a less sparse SAE would have more"
        )

    def pool(self) -> list[Features] | None:
        """All the controls of a lone feature. A group has too many to list."""
        return [(feature,) for feature in self.matches[0][1:]] if len(self.features) == 1 else None

    def draw(self, rng: np.random.Generator) -> Features:
        """A control group: a distinct match for each feature.

        The hypothesis's own features may be drawn. Otherwise any group with one important feature would always win.
        """
        drawn: list[int] = []
        for matches in self.matches:
            shuffled = rng.permutation(matches).tolist()
            drawn.append(next((match for match in shuffled if match not in drawn), shuffled[0]))
        return tuple(drawn)

    def clamp(self, features: Features) -> Apply:
        """The clamp of these features, each scaled to the mean perturbation norm of the feature that it matches.

        One scale for the whole group would exaggerate the effect of any important feature in it.
        """
        if features == self.features:
            return self.sae.clamp(features, self.value)
        sae, value = self.sae, self.value
        norms = ((self._norm((own,)), self._norm((other,))) for own, other in zip(self.features, features, strict=True))
        scales = list(zip(features, (own / other if other else 1.0 for own, other in norms), strict=True))
        return sae.apply(lambda x: x + sum(scale * sae.shift(x, [one], value) for one, scale in scales))

    def raises(self, features: Features) -> bool:
        """Whether the clamp turns these features up, on average. Zero always counts as turning them down."""
        return self.value > max(0.0, float(self.means[list(features)].mean()))
