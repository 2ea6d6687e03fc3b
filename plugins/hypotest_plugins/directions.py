"""A node's direction, and the controls that stand in for it: refits on shuffled labels, and random vectors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import combinations, product
from math import comb
from typing import TYPE_CHECKING, Any

import numpy as np

import hypotest as ht
from hypotest_plugins.vacuous import AT_AN_END, FINAL_STREAM

if TYPE_CHECKING:
    from torch import Tensor


class Directions(ht.SteeringVector):
    """A candidate is a vector, or None for the node's own."""

    uses = None

    @classmethod
    def of(cls, node: ht.Node) -> Directions:
        return cls(node.sites, node.attributes["direction"])

    @property
    def single(self) -> bool:
        """Whether all its sites have the same vector."""
        return len(self.sites) == 1 or getattr(self.direction.given, "ndim", 0) == 1

    def removed(self, lab: ht.Lab, vector: np.ndarray | None, everywhere: bool = False) -> Any:
        """Projects the direction out. A control takes away as much of its own vector, turned the same way.

        Projecting out a control itself would ignore its length, and a shuffled fit is a shorter copy of the true one.
        """
        places = [_every_layer(lab.architecture, self.sites[0].at)] if everywhere else [[s] for s in self.sites]
        both = zip(places, self.parts(lab, None), self.parts(lab, vector), strict=False)
        parts = [(sites, own, other) for sites, own, other in both if own.any()]
        if vector is None:
            return [ht.Project(sites, own) for sites, own, _ in parts]
        side = -1 if vector @ self.own(lab) < 0 else 1
        return [
            ht.Apply(site, partial(_without, own / (own @ own), side * other))
            for sites, own, other in parts
            for site in sites
        ]

    def sent(self, lab: ht.Lab, vector: Any, on: str) -> tuple[Any, Any]:
        """Along an edge: the first site's values with the doses 1 and -1."""
        values = lab.read(self.sites[0], on)
        added = values.new_tensor(self.added(lab, vector, 1)[0].vector)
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

    @property
    def _paired(self) -> bool:
        return self.direction.paired or not self.direction.positive

    def _labellings(self, positive: int, negative: int) -> int:
        return 2**positive if self._paired else comb(positive + negative, positive)

    def controls(self) -> list[ht.Controls]:
        if self.direction.vector is not None:
            return [self.random_controls]
        positive, negative = len(self.direction.positive), len(self.direction.negative)
        few = positive and self._labellings(positive, negative) < ht.Controls.SMALLEST_POOL
        missing = "its texts are too few to shuffle, and only random directions stand against it" if few else None
        return [
            ht.Controls("shuffled labels", self._shuffled, self._every_shuffle, missing, True),
            self.random_controls,
        ]

    def probe_accuracy(self, lab: ht.Lab) -> float:
        """How well a probe that was fitted on the calibration rows tells this lab's clean prompts from its corrupt."""
        probe, (x, labels) = ht.instruments.fit_probe(*self.pairs(lab.calibration)), self.pairs(lab)
        return float((probe.predict(probe.weight.new_tensor(x)).numpy() == labels).mean())

    def _shuffled(self, lab: ht.Lab, rng: np.random.Generator) -> np.ndarray:
        """Never rescaled: a shuffled fit keeps a little of the true direction, which rescaling would inflate."""
        labels = self.examples(lab)[1]
        return self.fitted(lab, _swapped(rng.random(labels.sum()) < 0.5) if self._paired else rng.permutation(labels))

    def _every_shuffle(self, lab: ht.Lab) -> list[np.ndarray] | None:
        """Each listing starts with the true labels, which are left out."""
        count, positive = len(labels := self.examples(lab)[1]), int(labels.sum())
        if self._labellings(positive, count - positive) > ht.Controls.LARGEST_POOL:
            return None
        if self._paired:
            listed = [_swapped(kept) for kept in product([True, False], repeat=positive)]
        else:
            listed = [np.isin(np.arange(count), chosen) for chosen in combinations(range(count), positive)]
        return [self.fitted(lab, labels) for labels in listed[1:]]

    def _random(self, lab: ht.Lab, rng: np.random.Generator) -> np.ndarray:
        """A direction's layers point much the same way, and so add up. A control's have the same angles."""
        own = self.parts(lab, None)
        drawn = rng.standard_normal(own.shape)
        if len(own) == 1:
            return (drawn * np.linalg.norm(own) / np.linalg.norm(drawn)).flatten()
        turned, triangle = np.linalg.qr(drawn.T)
        return (np.linalg.qr(own.T).R.T @ (turned * np.sign(np.diag(triangle))).T).flatten()

    def methods(self, lab: ht.Lab, name: str) -> str:
        """The sentence that says how the direction was made."""
        if (direction := self.direction).vector is not None:
            source = f"read from {direction.source}" if direction.source else "given as a vector"
            return f"The direction “{name}” was {source}."
        if direction.positive:
            examples = direction.source or (
                f"{len(direction.positive)} positive and {len(direction.negative)} negative texts"
            )
            examples += ", averaged over their tokens" if self.reads_mean else ", at their last token"
        else:
            oriented = bool((self.orientation(lab).signs < 0).any())
            examples = "the calibration rows' clean and corrupt prompts" + ", oriented by their answers" * oriented
        how = "the difference of means" if direction.method == "means" else "a linear probe's weights"
        shared = f" Its {len(self.sites)} sites shared each dose equally." * (len(self.sites) > 1)
        return f"The direction “{name}” was {how}, fitted on {examples}.{shared}"


def _every_layer(architecture: ht.Architecture, at: str | None) -> list[ht.Site]:
    """All that is written to the stream before the last block or, in a model of no known family, the streams."""
    if not architecture.heads:
        return [ht.Site("resid", layer, at=at) for layer in range(architecture.layers)]
    written = (ht.Site(kind, layer, at=at) for layer in range(architecture.layers - 1) for kind in ("attention", "mlp"))
    return [ht.Site("input", at=at), *written]


def _without(dual: np.ndarray, vector: np.ndarray, values: Tensor) -> Tensor:
    return values - (values @ values.new_tensor(dual))[:, None] * values.new_tensor(vector)


def _swapped(kept: Sequence[bool] | np.ndarray) -> np.ndarray:
    """Labels for the positive examples and then their partners, exchanged within each pair that is not `kept`."""
    return np.concatenate([kept, np.logical_not(kept)])
