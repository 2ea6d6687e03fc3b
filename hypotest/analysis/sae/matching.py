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
from hypotest.analysis.sae.tokens import flat, tokens_at
from hypotest.core.edits import Patch, Transfer
from hypotest.lab.lab import Lab
from hypotest.stats.controls import SMALLEST_POOL

RATE_FACTOR = 3  # a match fires at most this many times more or less often, if there are enough such
NEAREST = 40  # matches for a lone feature, itself included; a group gets ten for each member, if that is more
ROUNDING = 1e-4  # a smaller relative change of an activation counts as none, and is not scaled up

Features = tuple[int, ...]


class _Changes:
    """What setting a dictionary's features to `value` does on one lab's prompts."""

    def __init__(self, dictionary: Dictionary, lab: Lab, value: float | str) -> None:
        self.dictionary, self.value, site = dictionary, value, dictionary.reads
        tokens = dictionary.tokens if lab is dictionary.lab else tokens_at(lab, site)
        self.own, self.theirs, self.norm = tokens.values, None, cache(self._mean_norm)
        if isinstance(value, str):
            values = flat(lab.read(site, edits=Patch(site, value)), site)
            places = {row: place for place, row in enumerate(lab.rows.tolist())}
            rows = [places[row] for row in tokens.rows]
            self.theirs = values[rows, tokens.columns.tolist()] if values.ndim == 3 else values

    def pieces(self, features: Features | None) -> Iterator[tuple[Tensor, Tensor, Any]]:
        """For some tokens at a time: what the dictionary reads, the activations, and what they are set to."""
        encode = self.dictionary.encode
        for piece in (slice(start, start + PIECE) for start in range(0, len(self.own), PIECE)):
            found = encode(self.own[piece], features)
            if self.theirs is None:
                yield self.own[piece], found, self.value
            else:
                target = encode(self.theirs[piece], features)
                yield self.own[piece], found, found.where(target.isclose(found, rtol=ROUNDING), target)

    @torch.no_grad()
    def _mean_norm(self, *features: int) -> float:
        shifts = (self.dictionary.written(own, features, to - found) for own, found, to in self.pieces(features))
        return float(torch.cat([torch.linalg.vector_norm(shift, dim=(0, 2)) for shift in shifts]).mean())


class Matching:
    """The controls for setting `features` to `value`: a number, or "corrupt" for their values on the corrupt prompts.

    Matches are chosen on the rows of the dictionary's lab. A resampled feature fires if it does on either.
    """

    @torch.no_grad()
    def __init__(self, sae: Dictionary, features: Any, value: float | str = 0.0) -> None:
        self.sae, self.features, self.value = sae, checked_features(features, sae.size, kind_of(sae)), value
        values, sums, fired = sae.tokens.values, np.zeros((3, sae.size)), []
        for _, found, target in self._changes(sae.lab).pieces(None):
            firing = (found != 0) | (target != 0) if isinstance(value, str) else found != 0
            sums += [part.sum(0).cpu().numpy() for part in (firing, found, (found - target).abs())]
            fired.append(firing[:, list(self.features)].any(-1))
        self.rates, self.means, distances = sums / len(values)
        self.share_of_prompts = sae.tokens.share_of_prompts(torch.cat(fired))
        self.changed: list[int] = np.flatnonzero(distances).tolist()
        self._lengths, used = np.zeros(sae.size), np.flatnonzero(distances + self.rates).tolist()
        self._lengths[used] = _lengths(sae, used)
        self._norms = distances * self._lengths
        self.norm = self._changes(sae.lab).norm(*self.features)
        self.matches = [self._nearest(feature) for feature in self.features]

    def _changes(self, lab: Lab) -> _Changes:
        return lab.remember((self, "changes"), lambda: _Changes(self.sae, lab, self.value))

    def _nearest(self, feature: int) -> list[int]:
        """The feature, then its nearest neighbours in log firing rate and log perturbation norm. Ties are random.

        Resampling may change too few features. Those that fire and do not change then make up the number.
        """
        rates = np.maximum(self.rates, 1 / len(self.sae.tokens.values))
        rate, norm = (np.abs(np.log(x / x[feature])) for x in (rates, self._norms + 1e-12))
        alike = np.flatnonzero((self._norms > 0) == (self._norms[feature] > 0))
        others = self.sae.lab.random("features").permutation(np.setdiff1d(alike, [feature]))
        far = rate[others] > np.log(RATE_FACTOR) + 1e-9
        ranked = others[np.lexsort((np.hypot(rate, norm)[others], far))]
        least, most = max(SMALLEST_POOL, 2 * len(self.features)), max(NEAREST, 10 * len(self.features))
        if isinstance(self.value, str) and self._norms[feature] > 0:
            steady = self.sae.lab.random("features").permutation(np.flatnonzero((self._norms == 0) & (self.rates > 0)))
            ranked = np.concatenate([ranked, steady[np.argsort(rate[steady], kind="stable")]])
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
        if len(fewest := min(self.matches, key=len)) >= SMALLEST_POOL:
            return "the group holds nearly all the features that match its own, which leaves too few controls"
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

    def setting(self, features: Features, lab: Lab | None = None) -> Setting:
        """For a control: each feature is scaled to the mean perturbation norm of the one that it stands in for.

        The norms are those on the prompts of `lab`, where the two are compared: a sparse feature's differs a lot from
        one sample to another. One of the hypothesis's own is not scaled, or a part of a true group could outdo the
        whole. One that does not change takes the change of the feature that it stands in for.
        """
        norm, moved, scales = self._changes(self.sae.lab if lab is None else lab).norm, [], []
        for own, other in zip(self.features, features, strict=True):
            borrows = self._norms[own] > 0 and not self._norms[other]
            ours, theirs = self._lengths[[own, other]] if borrows else (norm(own), norm(other))
            moved.append(own if borrows else other)
            scales.append(ours / theirs if theirs and (borrows or other not in self.features) else 1.0)
        to = None if isinstance(self.value, str) else self.value
        return Setting(self.sae, moved, to, strength=np.array(scales), along=features)

    def clamp(self, features: Features) -> list[Transfer]:
        """The edits that set these features, scaled as a control's are."""
        return set_features([self.setting(features)], self.value if isinstance(self.value, str) else "zero")

    def raises(self, features: Features) -> bool:
        """Whether the clamp turns these features up, on average. Zeroing and resampling never count as that."""
        return not isinstance(self.value, str) and self.value > max(0.0, float(self.means[list(features)].mean()))


def _lengths(dictionary: Dictionary, features: list[int]) -> np.ndarray:
    """The norms of these features' decoder rows, up to a common factor."""
    size = PIECE if len(dictionary.writes) > 1 else dictionary.size
    pieces = (dictionary.rows(features[start : start + size]) for start in range(0, len(features), size))
    return np.concatenate([[], *(rows.flatten(1).norm(dim=1).cpu().numpy() for rows in pieces)])
