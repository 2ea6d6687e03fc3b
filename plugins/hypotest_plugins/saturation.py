"""Compares a graph with its controls under a partial patch, since full patches of both may saturate the metric."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

import hypotest as ht

QUARTER, ROWS = 0.25, 16
RESPONSIVE = 0.5  # of the quarter-strength effect that a linear response would give
METHODS = "At quarter strength, each patched value goes only a quarter of the way to its replacement."


@dataclass(frozen=True)
class Score:
    """`measure(lab, circuits, strength)` under a quarter-strength patch, which does not saturate.

    Heads that act through sharp attention do nothing until a patch outweighs the rest. If `own` is like that on the
    calibration rows, it and its controls are patched in full. `name` says what is measured.
    """

    measure: Callable[[ht.Lab, Sequence[ht.Circuit], float], np.ndarray]
    own: ht.Circuit
    name: str
    other_notes: Callable[[ht.Lab], ht.Notes]

    def __call__(self, lab: ht.Lab, circuits: Sequence[ht.Circuit]) -> np.ndarray:
        return self.measure(lab, circuits, self.strength(lab))

    def strength(self, lab: ht.Lab) -> float:
        def choose() -> float:
            few = lab.select(lab.calibration.rows[:ROWS])
            quarter, full = (self.measure(few, [self.own], strength).mean() for strength in (QUARTER, 1.0))
            return QUARTER if quarter >= RESPONSIVE * QUARTER * full else 1.0

        return lab.calibration.remember(self, choose)

    def notes(self, lab: ht.Lab) -> ht.Notes:
        full = "at full strength, as the nodes barely respond to a quarter"
        how, methods = ("at quarter strength", [METHODS]) if self.strength(lab) == QUARTER else (full, [])
        return replace(self.other_notes(lab), facts={"score": f"{self.name}, {how}"}, methods=methods)
