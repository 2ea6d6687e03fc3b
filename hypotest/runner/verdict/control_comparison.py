"""Measures a candidate against its controls: on one batch of prompts, and on more where that is too close to call."""

from collections.abc import Generator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import ArrayLike

from hypotest.core.outcomes import Outcome
from hypotest.experiments.checks import Check
from hypotest.runner.evidence.units import CONTROLS_PER_UNIT, Unit, Values
from hypotest.runner.plan.plan import Plan
from hypotest.stats.controls import compare, decide_exhaustive, decide_sampled
from hypotest.stats.ratio import LEAST_IMAGINED

RETESTS = (4, 8)  # close controls are compared again after this many batches
FIRST_SHARE = 0.5  # of a comparison's level; the retests share the rest


def scores_of(check: Check, effects: ArrayLike, gaps: np.ndarray) -> np.ndarray:
    """[candidates, prompts], in gaps. The mean of a row is that candidate's score, and higher is better."""
    shares = np.reshape(effects, (-1, len(gaps))) / gaps.mean()
    if check.above is not None and check.below is not None:
        distances = shares - (check.above + check.below) / 2 * gaps / gaps.mean()
        return np.where(distances.mean(axis=1, keepdims=True) > 0, -distances, distances)
    return shares if check.below is None else -shares


@dataclass
class Control:
    """One control's effects. `lead` is the candidate's score minus its own.

    It is `lost` to if it is shown to do as well, and `unbeaten` unless it is shown to do worse. It is `tied` if it does
    as well on the prompts so far, but a rare effect could still separate them.
    """

    effects: list[float]
    lead: float = 0.0
    lost: bool = False
    unbeaten: bool = True
    tied: bool = False
    retested: bool = False

    @property
    def close(self) -> bool:
        return self.unbeaten and not self.lost


@dataclass
class ControlComparison:
    """The plan's check `index` against its controls number `control`, in a plan of `checks` tests.

    `own` holds the candidate's effects and the gaps on the first batch.
    """

    plan: Plan
    index: int
    control: int
    checks: int
    own: Values

    def __post_init__(self) -> None:
        self.check, self.prompts = self.plan.checks[self.index][1], len(self.own["gaps"])
        self.controls: list[Control] = []
        self.pool: int | None = None

    def run(self) -> Generator[Unit, Values, None]:
        """A tie may be a rare effect that the first batch missed, so ties get more prompts before they fail a check."""
        while True:
            yield from self._extend()
            if self.decide()[0] != Outcome.FAIL and self.decide(ties_lose=True)[0] == Outcome.FAIL:
                yield from self._retest(
                    [n for n, control in enumerate(self.controls) if control.tied and not control.retested]
                )
            outcome, hoped = self.decide()[0], self.decide(hopeful=True)[0]
            if outcome != hoped and hoped in (Outcome.PASS, None):
                yield from self._retest([n for n, c in enumerate(self.controls) if c.close and not c.retested])
            if self.decide()[0] is not None or not self.finite:
                return

    @property
    def finite(self) -> bool:
        return all(np.isfinite(control.lead) for control in self.controls)

    def decide(self, hopeful: bool = False, ties_lose: bool = False) -> tuple[Outcome | None, int]:
        """The outcome, or None if more controls are needed, and how many it took.

        `hopeful` asks what it would be if every close control were beaten, and `ties_lose` if every tie were a loss.
        """
        lost = [control.lost or (ties_lose and control.tied) for control in self.controls]
        return self._outcome(lost, lost if hopeful else [control.unbeaten for control in self.controls])

    def decide_beyond(self, noise: float) -> Outcome | None:
        """The outcome if each control that scores within `noise` of the candidate is too close to call."""
        lost = [control.lost and abs(control.lead) >= noise for control in self.controls]
        return self._outcome(lost, [control.unbeaten or abs(control.lead) < noise for control in self.controls])[0]

    def _outcome(self, lost: list[bool], unbeaten: list[bool]) -> tuple[Outcome | None, int]:
        shuffled = self.check.all_controls[self.control].shuffled
        if self.pool is None:
            return decide_sampled(lost, self.plan.hypothesis.alpha, self.checks, unbeaten, shuffled)
        return decide_exhaustive(lost, self.pool, unbeaten, shuffled), len(lost)

    def _extend(self) -> Generator[Unit, Values, None]:
        """Measure the next few controls."""
        values = yield Unit("controls", self.index, len(self.controls) // CONTROLS_PER_UNIT, self.control)
        new, self.pool = [Control(effects) for effects in values["effects"]], values["pool"]
        self._compare(new, self.own["effects"], self.own["gaps"], FIRST_SHARE, final=self.plan.batches == 1)
        self.controls += new

    def _retest(self, numbers: list[int]) -> Generator[Unit, Values, None]:
        """Compare these controls again with further prompts, each for as long as it stays close."""
        own, gaps, last = self.own["effects"], self.own["gaps"], min(self.plan.batches, RETESTS[-1])
        for number in numbers:
            self.controls[number].retested = True
        for batch in range(1, last):
            if not (numbers := [number for number in numbers if self.controls[number].close]):
                return
            values = yield Unit("effects", self.index, batch)
            own, gaps = own + values["effects"], gaps + values["gaps"]
            for step, group in groupby(numbers, lambda number: number // CONTROLS_PER_UNIT):
                only = tuple(number % CONTROLS_PER_UNIT for number in group)
                more = yield Unit("controls", self.index, step, self.control, batch, only)
                for place, effects in zip(only, more["effects"], strict=True):
                    control = self.controls[step * CONTROLS_PER_UNIT + place]
                    control.effects = control.effects + effects
            if batch + 1 in (*RETESTS, last) and not np.mean(gaps) <= 0:
                controls = [self.controls[number] for number in numbers]
                self._compare(controls, own, gaps, (1 - FIRST_SHARE) / len(RETESTS), final=batch + 1 == last)
                self.prompts = max(self.prompts, len(gaps))

    def _compare(self, controls: list[Control], own: list[float], gaps: list[float], share: float, final: bool) -> None:
        """Paired bootstrap tests. Before the `final` one, a loss must hold even with one unseen, favourable prompt."""
        hypothesis, design = self.plan.hypothesis, self.plan.design(len(gaps))
        least = 0 if final else LEAST_IMAGINED * np.abs(gaps).max() / np.mean(gaps)
        with np.errstate(invalid="ignore"):
            scores = scores_of(self.check, [own, *(control.effects for control in controls)], np.array(gaps))
            leads = scores[0] - scores[1:]
            found = compare(leads, design, hypothesis.seed, share * hypothesis.alpha, self.checks, self.pool, least)
            for control, lead, *standing in zip(controls, leads.mean(axis=1), *found, strict=True):
                control.lead, (control.lost, control.unbeaten, control.tied) = float(lead), map(bool, standing)
