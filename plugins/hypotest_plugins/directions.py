"""Steering directions: fitted on the true labels, refitted on shuffled ones, or drawn at random."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations, product
from math import comb
from typing import TYPE_CHECKING, Any

import numpy as np

import hypotest as ht
from hypotest_plugins.orientation import Orientation
from hypotest_plugins.vacuous import AT_AN_END, FINAL_STREAM

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Directions:
    """The vectors for one node, each with its sites' parts end to end.

    Examples are its texts, or else the calibration rows' clean and corrupt prompts.
    """

    sites: tuple[ht.Site, ...]
    direction: ht.Direction
    uses = None

    @classmethod
    def of(cls, node: ht.Node) -> Directions:
        return cls(node.sites, node.attributes["direction"])

    @property
    def on_texts(self) -> list[ht.Site]:
        """Plain texts have none of the task's positions."""
        return [site.placed(site.at and "END") for site in self.sites]

    def own(self, lab: ht.Lab) -> np.ndarray:
        if (given := self.direction.given) is not None:
            return np.broadcast_to(given, (len(self.sites), given.shape[-1])).flatten()
        return lab.calibration.remember((self, "own"), lambda: self._fitted(lab, self._examples(lab)[1]))

    def parts(self, lab: ht.Lab, vector: np.ndarray | None) -> np.ndarray:
        """[sites, width]. None is the node's own vector."""
        return (self.own(lab) if vector is None else vector).reshape(len(self.sites), -1)

    def orientation(self, lab: ht.Lab) -> Orientation:
        return lab.calibration.remember((self, "orientation"), lambda: Orientation.of(lab.task, self.direction))

    def _doses(self, lab: ht.Lab, vector: np.ndarray | None, dose: float) -> np.ndarray:
        """[sites, prompts, width]. A positive dose is towards the prompt's own answer, and the sites share it."""
        signs = self.orientation(lab).signs[lab.rows, None]
        return dose / len(self.sites) * signs * self.parts(lab, vector)[:, None]

    def added(self, lab: ht.Lab, vector: np.ndarray | None, dose: float) -> list[ht.Add]:
        return [ht.Add(site, added) for site, added in zip(self.sites, self._doses(lab, vector, dose), strict=True)]

    def removed(self, lab: ht.Lab, vector: np.ndarray | None) -> Any:
        """Projects the direction out. A control takes away as much of its own vector, turned the same way.

        Projecting out a control itself would ignore its length, and a shuffled fit is a shorter copy of the true one.
        """
        both = zip(self.sites, self.parts(lab, None), self.parts(lab, vector), strict=True)
        parts = [(site, own, other) for site, own, other in both if own.any()]
        if vector is None:
            return [ht.Project(site, own) for site, own, _ in parts]
        side = -1 if vector @ self.own(lab) < 0 else 1
        return [ht.Apply(site, partial(_without, own / (own @ own), side * other)) for site, own, other in parts]

    def sent(self, lab: ht.Lab, vector: Any, on: str) -> tuple[Any, Any]:
        """Along an edge: the first site's values with the doses 1 and -1."""
        values = lab.read(self.sites[0], on)
        added = values.new_tensor(self._doses(lab, vector, 1)[0])
        added = added if values.ndim == 2 else added[:, None]
        return values + added, values - added

    def within(self, lab: ht.Lab, change: Tensor, vector: Any) -> Tensor:
        """The part of a change at the first site that lies along the vector."""
        along = self.parts(lab, vector)[0]
        unit = change.new_tensor(along / (np.linalg.norm(along) or 1))
        return (change @ unit)[..., None] * unit

    def notes(self, lab: ht.Lab) -> ht.Notes:
        """Why a check that steers along this direction cannot be decided, or cannot fail."""
        final = any(site.layer == lab.architecture.layers for site in self.sites)
        from_pairs = self.direction.vector is None and not self.direction.positive
        tokens = from_pairs and any(site.layer == 0 and lab.cuts_every_path(site) for site in self.sites)
        return ht.Notes(
            withhold=FINAL_STREAM if final else AT_AN_END if tokens else None, cannot_fail=self.orientation(lab).doubt
        )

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
        clean, corrupt = (_read(lab, self.sites, on) for on in ("clean", "corrupt"))
        kept = self.orientation(lab).signs[lab.rows, None] > 0
        x = np.concatenate([np.where(kept, clean, corrupt), np.where(kept, corrupt, clean)])
        return x, np.arange(len(x)) < len(lab)

    def _examples(self, lab: ht.Lab) -> tuple[np.ndarray, np.ndarray]:
        """Activations [examples, width], and labels [examples] that are True for the positive class."""

        def read() -> tuple[np.ndarray, np.ndarray]:
            if not (texts := [*self.direction.positive, *self.direction.negative]):
                return self._pairs(lab.calibration)
            x = _read(lab.on_texts(texts), self.on_texts)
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
        own = self.parts(lab, None)
        drawn = rng.standard_normal(own.shape)
        return (drawn * (np.linalg.norm(own, axis=1) / np.linalg.norm(drawn, axis=1))[:, None]).flatten()

    def methods(self, lab: ht.Lab, name: str) -> str:
        """The sentence that says how the direction was made."""
        shared = f" Its {len(self.sites)} sites shared each dose equally." * (len(self.sites) > 1)
        if (direction := self.direction).vector is not None:
            return f"The direction “{name}” was given as a vector.{shared}"
        if direction.positive:
            examples = f"{len(direction.positive)} positive and {len(direction.negative)} negative texts"
        else:
            oriented = bool((self.orientation(lab).signs < 0).any())
            examples = "the calibration rows' clean and corrupt prompts" + ", oriented by their answers" * oriented
        how = "the difference of means" if direction.method == "means" else "a linear probe's weights"
        return f"The direction “{name}” was {how}, fitted on {examples}.{shared}"


def _without(dual: np.ndarray, vector: np.ndarray, values: Tensor) -> Tensor:
    return values - (values @ values.new_tensor(dual))[:, None] * values.new_tensor(vector)


def _read(lab: ht.Lab, sites: Sequence[ht.Site], on: str = "clean") -> np.ndarray:
    return np.hstack([_pooled(values, site) for values, site in zip(lab.read(sites, on), sites, strict=True)])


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
