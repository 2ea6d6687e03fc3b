"""A direction at some sites of a model: fitted on a lab's calibration rows or on its own texts, and added in doses."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hypotest.analysis.direction import Direction
from hypotest.analysis.orientation import Orientation
from hypotest.core.edits import Add
from hypotest.core.sites import Site

if TYPE_CHECKING:
    from torch import Tensor

    from hypotest.lab.lab import Lab


@dataclass(frozen=True)
class SteeringVector:
    """`sites` are streams at one position, from the lowest up. A vector is what dose 1 adds at each, end to end."""

    sites: tuple[Site, ...]
    direction: Direction

    def own(self, lab: Lab) -> np.ndarray:
        if self.direction.vector is not None:
            return self.direction.at([site.layer for site in self.sites], lab.architecture).flatten()
        return lab.calibration.remember((self, "own"), lambda: self.fitted(lab, self.examples(lab)[1]))

    def parts(self, lab: Lab, vector: np.ndarray | None) -> np.ndarray:
        """[sites, width]. None is the direction's own vector."""
        return (self.own(lab) if vector is None else vector).reshape(len(self.sites), -1)

    def orientation(self, lab: Lab) -> Orientation:
        return lab.calibration.remember((self, "orientation"), lambda: Orientation.of(lab, self.direction))

    def added(self, lab: Lab, vector: np.ndarray | None, dose: float) -> list[Add]:
        """A positive dose is towards the prompt's own answer. A dose of 0 is no edit."""
        doses = dose * self.orientation(lab).signs[lab.rows, None] * self.parts(lab, vector)[:, None]
        return list(map(Add, self.sites, doses)) if dose else []

    @property
    def reads_mean(self) -> bool:
        """Whether its texts are read at all tokens but the first, rather than at the last."""
        if self.direction.tokens:
            return self.direction.tokens == "mean"
        at, plain = self.sites[0].at, all(isinstance(text, str) for text in self.direction.positive)
        return at is None or (plain and self.sites[0].runs_on)

    def examples(self, lab: Lab) -> tuple[np.ndarray, np.ndarray]:
        """Activations [examples, sites * width], and labels that are True for the positive ones, which come first."""

        def read() -> tuple[np.ndarray, np.ndarray]:
            if not (texts := [*self.direction.positive, *self.direction.negative]):
                return self.pairs(lab.calibration)
            x = _read(lab.on_texts(texts), [site.placed(None if self.reads_mean else "END") for site in self.sites])
            return x, np.arange(len(x)) < len(self.direction.positive)

        return lab.calibration.remember((self, "examples"), read)

    def pairs(self, lab: Lab) -> tuple[np.ndarray, np.ndarray]:
        """The same for a lab's own rows: each one's prompt on the positive side, then its other one."""
        clean, corrupt = (_read(lab, self.sites, on) for on in ("clean", "corrupt"))
        kept = self.orientation(lab).signs[lab.rows, None] > 0
        x = np.concatenate([np.where(kept, clean, corrupt), np.where(kept, corrupt, clean)])
        return x, np.arange(len(x)) < len(lab)

    def fitted(self, lab: Lab, labels: np.ndarray) -> np.ndarray:
        """The vector for these labels of the examples. Each site has an equal share of it, as their effects add up.

        A probe's direction is as long as the class means are apart along it.
        """
        x = self.examples(lab)[0]
        difference = (x[labels].mean(axis=0) - x[~labels].mean(axis=0)) / len(self.sites)
        if self.direction.method == "means":
            return difference
        from hypotest.analysis.instruments.probe import fit_probe  # the instruments import this module

        weight = fit_probe(x, labels).weight.numpy()
        return weight * (weight @ difference) / (weight @ weight or 1)


def _read(lab: Lab, sites: Sequence[Site], on: str = "clean") -> np.ndarray:
    """[prompts, sites * width], a chunk at a time, since every token's values would not fit."""
    chunks = (zip(chunk.read(sites, on), sites, strict=True) for chunk in lab.chunks())
    return np.vstack([np.hstack([_pooled(values, site) for values, site in chunk]) for chunk in chunks])


def _pooled(values: Tensor, site: Site) -> np.ndarray:
    """[prompts, width]: the mean over the site's tokens. A prompt's first, which is unlike any other, is left out."""
    array = values.cpu().numpy()
    if array.ndim == 2:
        return array
    array = array[:, 1:] if site.at is None else array
    return array.sum(axis=1) / np.maximum(array.any(axis=2).sum(axis=1, keepdims=True), 1).astype(array.dtype)
