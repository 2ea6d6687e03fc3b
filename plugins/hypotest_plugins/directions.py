"""Steering directions: fitted on the true labels, refitted on shuffled ones, or drawn at random."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, product
from math import comb
from typing import TYPE_CHECKING

import numpy as np

import hypotest as ht
from hypotest_plugins.orientation import Orientation

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Directions:
    """The vectors for one node. Examples are its texts, or else the calibration rows' clean and corrupt prompts."""

    site: ht.Site
    direction: ht.Direction

    @classmethod
    def of(cls, node: ht.Node) -> Directions:
        return cls(node.sites[0], node.attributes["direction"])

    @property
    def on_texts(self) -> ht.Site:
        """Plain texts have none of the task's positions."""
        return self.site.placed(self.site.at and "END")

    def own(self, lab: ht.Lab) -> np.ndarray:
        if (given := self.direction.given) is not None:
            return given
        return lab.calibration.remember((self, "own"), lambda: self._fitted(lab, self._examples(lab)[1]))

    def orientation(self, lab: ht.Lab) -> Orientation:
        return lab.calibration.remember((self, "orientation"), lambda: Orientation.of(lab.task, self.direction))

    def dose(self, lab: ht.Lab, vector: np.ndarray, dose: float) -> np.ndarray:
        """What to add for each prompt [prompts, width]. A positive dose is towards the prompt's own answer."""
        return dose * self.orientation(lab).signs[lab.rows, None] * vector

    def dosed(self, lab: ht.Lab, vector: np.ndarray, dose: float, on: str) -> Tensor:
        """The site's values with that dose."""
        values = lab.read(self.site, on)
        added = values.new_tensor(self.dose(lab, vector, dose))
        return values + (added if values.ndim == 2 else added[:, None])

    def notes(self, lab: ht.Lab) -> ht.Notes:
        """Why a check that steers along this direction cannot be decided, or cannot fail."""
        vacuous = self.site.layer == lab.architecture.layers
        withhold = "the test is vacuous: in any model, some direction of the final stream is the answer itself"
        return ht.Notes(withhold=withhold if vacuous else None, cannot_fail=self.orientation(lab).doubt)

    @property
    def random_controls(self) -> ht.Controls:
        return ht.Controls("random directions of the same norm", self._random)

    def controls(self) -> list[ht.Controls]:
        if self.direction.vector is not None:
            return [self.random_controls]
        positive, negative = len(self.direction.positive), len(self.direction.negative)
        few = positive and comb(positive + negative, positive) < ht.Controls.SMALLEST_POOL
        missing = "its texts are too few to shuffle, and only random directions stand against it" if few else None
        return [
            ht.Controls("shuffled labels", self._shuffled, self._every_shuffle, missing, True),
            self.random_controls,
        ]

    def probe_accuracy(self, lab: ht.Lab) -> float:
        """How well a probe that was fitted on the calibration rows tells this lab's clean prompts from its corrupt."""
        probe, (x, labels) = ht.instruments.fit_probe(*self._pairs(lab.calibration)), self._pairs(lab)
        return float((probe.predict(probe.weight.new_tensor(x)).numpy() == labels).mean())

    def _pairs(self, lab: ht.Lab) -> tuple[np.ndarray, np.ndarray]:
        """Each row's prompt on the positive side, then its other one."""
        clean, corrupt = (_pooled(lab.read(self.site, on=on), self.site) for on in ("clean", "corrupt"))
        kept = self.orientation(lab).signs[lab.rows, None] > 0
        x = np.concatenate([np.where(kept, clean, corrupt), np.where(kept, corrupt, clean)])
        return x, np.arange(len(x)) < len(lab)

    def _examples(self, lab: ht.Lab) -> tuple[np.ndarray, np.ndarray]:
        """Activations [examples, width], and labels [examples] that are True for the positive class."""

        def read() -> tuple[np.ndarray, np.ndarray]:
            if not (texts := [*self.direction.positive, *self.direction.negative]):
                return self._pairs(lab.calibration)
            x = _pooled(lab.on_texts(texts).read(self.on_texts), self.on_texts)
            return x, np.arange(len(x)) < len(self.direction.positive)

        return lab.calibration.remember((self, "examples"), read)

    def _fitted(self, lab: ht.Lab, labels: np.ndarray) -> np.ndarray:
        """A probe's direction is as long as the class means are apart along it."""
        x = self._examples(lab)[0]
        difference = x[labels].mean(axis=0) - x[~labels].mean(axis=0)
        if self.direction.method == "means":
            return difference
        weight = ht.instruments.fit_probe(x, labels).weight.numpy()
        return weight * (weight @ difference) / (weight @ weight or 1)

    def _shuffled(self, lab: ht.Lab, rng: np.random.Generator) -> np.ndarray:
        """Never rescaled: a shuffled fit keeps a little of the true direction, which rescaling would inflate."""
        labels = self._examples(lab)[1]
        if len(self.direction.positive):
            return self._fitted(lab, rng.permutation(labels))
        return self._fitted(lab, _swapped(rng.random(len(labels) // 2) < 0.5))

    def _every_shuffle(self, lab: ht.Lab) -> list[np.ndarray] | None:
        """Each listing starts with the true labels, which are left out."""
        count, positive = len(self._examples(lab)[1]), len(self.direction.positive)
        if (comb(count, positive) if positive else 2 ** (count // 2)) > ht.Controls.LARGEST_POOL:
            return None
        if positive:
            listed = [np.isin(np.arange(count), chosen) for chosen in combinations(range(count), positive)]
        else:
            listed = [_swapped(kept) for kept in product([True, False], repeat=count // 2)]
        return [self._fitted(lab, labels) for labels in listed[1:]]

    def _random(self, lab: ht.Lab, rng: np.random.Generator) -> np.ndarray:
        vector = rng.standard_normal(lab.architecture.width)
        return vector * np.linalg.norm(self.own(lab)) / np.linalg.norm(vector)


def methods_of(lab: ht.Lab, node: ht.Node) -> str:
    """The sentence that says how the node's direction was made."""
    directions = Directions.of(node)
    if (direction := directions.direction).vector is not None:
        return f"The direction “{node.name}” was given as a vector."
    if direction.positive:
        examples = f"{len(direction.positive)} positive and {len(direction.negative)} negative texts"
    else:
        oriented = bool((directions.orientation(lab).signs < 0).any())
        examples = "the calibration rows' clean and corrupt prompts" + ", oriented by their answers" * oriented
    how = "the difference of means" if direction.method == "means" else "a linear probe's weights"
    return f"The direction “{node.name}” was {how}, fitted on {examples}."


def _swapped(kept: Sequence[bool] | np.ndarray) -> np.ndarray:
    """Labels for clean prompts and then their corrupt partners, exchanged within each pair that is not `kept`."""
    return np.concatenate([kept, np.logical_not(kept)])


def _pooled(values: Tensor, site: ht.Site) -> np.ndarray:
    """[prompts, width]: the mean over the site's tokens. A prompt's first, which is unlike any other, is left out."""
    array = values.cpu().numpy()
    if array.ndim == 2:
        return array
    array = array[:, 1:] if site.at is None else array
    return array.sum(axis=1) / np.maximum(array.any(axis=2).sum(axis=1, keepdims=True), 1).astype(array.dtype)
