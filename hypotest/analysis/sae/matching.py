"""Control features: others of the same dictionary, matched on firing rate and on the norm of the change made."""

import math
from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hypotest.analysis.sae.coders import PIECE
from hypotest.analysis.sae.config import checked_features
from hypotest.analysis.sae.dictionary import Dictionary
from hypotest.analysis.sae.setting import Setting, kind_of, set_features
from hypotest.analysis.sae.tokens import flat
from hypotest.core.edits import Patch, Transfer
from hypotest.stats.controls import SMALLEST_POOL

RATE_FACTOR = 3  # a match fires at most this many times more or less often, if there are enough such
NEAREST = 40  # matches for a lone feature, itself included; a group gets ten for each member, if that is more

Features = tuple[int, ...]


class Matching:
    """The controls for setting `features` to `value`: a number, or "corrupt" for their values on the corrupt prompts.

    Rates and norms are measured on the rows of the dictionary's lab. A resampled feature fires if it does on either.
    """

    @torch.no_grad()
    def __init__(self, sae: Dictionary, features: Any, value: float | str = 0.0) -> None:
        self.sae, self.features, self.value = sae, checked_features(features, sae.size, kind_of(sae)), value
        values, sums, fired = sae.tokens.values, np.zeros((3, sae.size)), []
        self._theirs = _resampled(sae, value) if isinstance(value, str) else None
        for _, found, target in self._pieces(None):
            firing = found != 0 if self._theirs is None else (found != 0) | (target != 0)
            sums += [part.sum(0).cpu().numpy() for part in (firing, found, (found - target).abs())]
            fired.append(firing[:, list(self.features)].any(-1))
        self.rates, self.means, distances = sums / len(values)
        self.share_of_prompts = sae.tokens.share_of_prompts(torch.cat(fired))
        self.changed: list[int] = np.flatnonzero(distances).tolist()
        self._norms = np.zeros(sae.size)
        self._norms[self.changed] = distances[self.changed] * _lengths(sae, self.changed)
        self._norm = cache(self._mean_norm)
        self.norm = self._norm(self.features)
        self.matches = [self._nearest(feature) for feature in self.features]

    def _pieces(self, features: Features | None) -> Iterator[tuple[Tensor, Tensor, Any]]:
        """For some tokens at a time: what the dictionary reads, the activations, and what they are set to."""
        for start in range(0, len(self.sae.tokens.values), PIECE):
            own, theirs = self.sae.tokens.values[start : start + PIECE], self._theirs
            target = self.value if theirs is None else self.sae.encode(theirs[start : start + PIECE], features)
            yield own, self.sae.encode(own, features), target

    @torch.no_grad()
    def _mean_norm(self, features: Features) -> float:
        shifts = (self.sae.written(own, features, target - found) for own, found, target in self._pieces(features))
        return float(torch.cat([torch.linalg.vector_norm(shift, dim=(0, 2)) for shift in shifts]).mean())

    def _nearest(self, feature: int) -> list[int]:
        """The feature, then its nearest neighbours in log firing rate and log perturbation norm. Ties are random."""
        rates = np.maximum(self.rates, 1 / len(self.sae.tokens.values))
        rate, norm = (np.abs(np.log(x / x[feature])) for x in (rates, self._norms + 1e-12))
        alike = np.flatnonzero((self._norms > 0) == (self._norms[feature] > 0))
        others = self.sae.lab.random("features").permutation(np.setdiff1d(alike, [feature]))
        far = rate[others] > np.log(RATE_FACTOR) + 1e-9
        ranked = others[np.lexsort((np.hypot(rate, norm)[others], far))]
        least, most = max(SMALLEST_POOL, 2 * len(self.features)), max(NEAREST, 10 * len(self.features))
        return [feature, *ranked[: np.clip(1 + (~far).sum(), least, most) - 1].tolist()]

    @property
    def choices(self) -> int:
        """About how many different controls there are, the features themselves included."""
        return math.comb(len({match for matches in self.matches for match in matches}), len(self.features))

    @property
    def shortage(self) -> str | None:
        """Why there are too few matches for a test, if there are."""
        if self.choices >= SMALLEST_POOL:
            return None
        fewest = min(self.matches, key=len)
        return (
            f"only {len(fewest) - 1} other features fire about as often as feature {fewest[0]}, and the control "
            f"needs {SMALLEST_POOL - 1} other choices; a less sparse dictionary would have more"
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
            drawn.append(next(match for match in rng.permutation(matches).tolist() if match not in drawn))
        return tuple(drawn)

    def scales(self, features: Features) -> list[float]:
        """What gives each of a control's features the mean perturbation norm of the one that it stands in for.

        One of the hypothesis's own is not scaled: enlarged, a part of a true group could outdo the whole.
        """
        return [
            1.0 if other in self.features or not self._norm((other,)) else self._norm((own,)) / self._norm((other,))
            for own, other in zip(self.features, features, strict=True)
        ]

    def clamp(self, features: Features) -> list[Transfer]:
        """The edits that set these features, scaled as a control's are."""
        source, to = (self.value, None) if isinstance(self.value, str) else ("zero", self.value)
        return set_features([Setting(self.sae, features, to, strength=self.scales(features))], source)

    def raises(self, features: Features) -> bool:
        """Whether the clamp turns these features up, on average. Zeroing and resampling never count as that."""
        return not isinstance(self.value, str) and self.value > max(0.0, float(self.means[list(features)].mean()))


def _resampled(dictionary: Dictionary, source: str) -> Tensor:
    """For each of the dictionary's tokens, its counterpart's values."""
    site, lab, tokens = dictionary.reads, dictionary.lab, dictionary.tokens
    values = flat(lab.read(site, edits=Patch(site, source)), site)
    places = {row: place for place, row in enumerate(lab.rows.tolist())}
    return values[[places[row] for row in tokens.rows], tokens.columns.tolist()] if values.ndim == 3 else values


def _lengths(dictionary: Dictionary, features: list[int]) -> np.ndarray:
    """The norms of these features' decoder rows, up to a common factor."""
    size = PIECE if len(dictionary.writes) > 1 else dictionary.size
    pieces = (dictionary.rows(features[start : start + size]) for start in range(0, len(features), size))
    return np.concatenate([[], *(rows.flatten(1).norm(dim=1).cpu().numpy() for rows in pieces)])
