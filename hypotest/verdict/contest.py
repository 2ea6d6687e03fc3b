"""Measures a candidate against its controls: on one batch of prompts, and on more where that is too close to call."""

from collections.abc import Generator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import ArrayLike

from hypotest.evidence.units import CONTROLS_PER_UNIT, Unit, Values
from hypotest.plan.checks import Check
from hypotest.plan.plan import Plan
from hypotest.record.schema import Outcome
from hypotest.verdict.controls import compare, decide_exhaustive, decide_sampled

REMATCH_BATCHES = 8


def scores_of(check: Check, effects: ArrayLike, gaps: np.ndarray) -> np.ndarray:
    """[candidates, prompts], in gaps. The mean of a row is that candidate's score, and higher is better."""
    shares = np.reshape(effects, (-1, len(gaps))) / gaps.mean()
    if check.above is not None and check.below is not None:
        distances = shares - (check.above + check.below) / 2 * gaps / gaps.mean()
        return np.where(distances.mean(axis=1, keepdims=True) > 0, -distances, distances)
    return shares if check.below is None else -shares


@dataclass
class Contest:
    """`own` holds the candidate's effects and the gaps on the first batch. `leads` is its lead on each control."""

    plan: Plan
    index: int
    control: int
    checks: int
    own: Values

    def __post_init__(self) -> None:
        self.check, self.prompts = self.plan.checks[self.index][1], len(self.own["gaps"])
        self.effects: list[list[float]] = []
        self.pool: int | None = None
        self.leads, self.lost, self.unbeaten = np.empty(0), np.empty(0, bool), np.empty(0, bool)

    def decide(self, hopeful: bool = False) -> tuple[Outcome | None, int]:
        """The outcome, or None if more controls are needed, and how many it took. `hopeful` wins every close call."""
        lost, unbeaten = self.lost.tolist(), (self.lost if hopeful else self.unbeaten).tolist()
        if self.pool is None:
            return decide_sampled(lost, self.plan.hypothesis.alpha, self.checks, unbeaten)
        return decide_exhaustive(lost, self.pool, unbeaten), len(lost)

    @property
    def close(self) -> list[int]:
        return np.flatnonzero(self.unbeaten & ~self.lost).tolist()

    def extend(self) -> Generator[Unit, Values, None]:
        """Measure the next few controls."""
        values = yield Unit("controls", self.index, len(self.effects) // CONTROLS_PER_UNIT, self.control)
        self.effects, self.pool = self.effects + values["effects"], values["pool"]
        self.leads, self.lost, self.unbeaten = self._compare([self.own["effects"], *self.effects], self.own["gaps"])

    def rematch(self) -> Generator[Unit, Values, None]:
        """Compare the close controls once more, with further prompts."""
        close, gaps = self.close, self.own["gaps"]
        effects = [self.own["effects"], *(self.effects[number] for number in close)]
        for batch in range(1, min(self.plan.batches, REMATCH_BATCHES)):
            own = yield Unit("effects", self.index, batch)
            more, gaps = [own["effects"]], gaps + own["gaps"]
            for step, numbers in groupby(close, lambda number: number // CONTROLS_PER_UNIT):
                only = tuple(number % CONTROLS_PER_UNIT for number in numbers)
                more += (yield Unit("controls", self.index, step, self.control, batch, only))["effects"]
            effects = [earlier + later for earlier, later in zip(effects, more, strict=True)]
        if np.mean(gaps) > 0:
            self.leads[close], self.lost[close], self.unbeaten[close] = self._compare(effects, gaps)
            self.prompts = len(gaps)

    def _compare(self, effects: list[list[float]], gaps: list[float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first row is the candidate's."""
        with np.errstate(invalid="ignore"):
            scores = scores_of(self.check, effects, np.array(gaps))
            leads = scores[0] - scores[1:]
            return leads.mean(axis=1), *compare(leads, self.plan.hypothesis.alpha, self.checks)
