"""The sequential tests against a threshold and against controls.

Each is a generator, which yields the next measurement that it needs and is sent its values.
"""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from hypotest.core.outcomes import Outcome, Undecided
from hypotest.core.record import CLOSE_CONTROLS, CheckRecord, ControlRecord, Curve, Sample
from hypotest.experiments.checks import Check
from hypotest.runner import reasons
from hypotest.runner.evidence.units import Unit, Values
from hypotest.runner.plan.plan import Plan
from hypotest.runner.verdict.control_comparison import ControlComparison, scores_of
from hypotest.stats.controls import TIE
from hypotest.stats.ratio import Ratio
from hypotest.stats.thresholds import Look, Threshold

Steps = Generator[Unit, Values, None]


@dataclass
class Test:
    """One line of the record: a check against its threshold or, where `control` is set, against those controls.

    `rounding` is the noise of a precision below float32, in the metric's units. A margin within it decides nothing.
    """

    plan: Plan
    index: int
    control: int | None = None
    rounding: float = 0.0

    def __post_init__(self) -> None:
        experiment, check = self.plan.checks[self.index]
        self.check: Check = check
        nodes, edges = self.plan.about(check)
        controls = None if self.control is None else check.all_controls[self.control]
        self.record = CheckRecord(
            experiment=experiment,
            claim=check.claim,
            subject=f"{check.subject} against {controls.name}" if controls else check.subject,
            undecided=Undecided.WITHHELD,
            in_metric_units=not (self.plan.lab.task.has_corrupt or check.gap),
            share_of=check.share_of,
            absolute=check.absolute,
            cut_short=False,
            nodes=[node.name for node in nodes],
            edges=[(edge.sender, edge.receiver) for edge in edges],
            controls=ControlRecord(name=controls.name, shuffled=controls.shuffled) if controls else None,
        )
        self.methods: list[str] = []
        self._cannot_fail: str | None = None

    def _notes(self) -> Generator[Unit, Values, str | None]:
        """Record the check's notes, and return its reason to withhold an outcome."""
        if self.check.notes is None:
            return None
        notes = yield Unit("notes", self.index)
        if self.control is None or not self.check.has_threshold:
            for name, value in notes["facts"].items():
                self.record.facts[name] = None if isinstance(value, float) and not np.isfinite(value) else value
            self.record.samples, self.record.data = [Sample(**sample) for sample in notes["samples"]], notes["data"]
            curve = notes["curve"] and Curve(**notes["curve"])
            lines = (
                [curve.x, curve.y, *(line for lines in curve.background.values() for line in lines)] if curve else []
            )
            self.record.curve = curve if all(np.isfinite(line).all() for line in lines) else None
        self._cannot_fail, self.methods, self.record.remark = notes["cannot_fail"], notes["methods"], notes["remark"]
        return notes["withhold"]

    def _keep(self, effects: list[float], gaps: list[float]) -> None:
        record, gap = self.record, np.mean(gaps)
        record.effects, record.gaps, record.prompts = effects, gaps, len(gaps)
        record.independent, record.stopped_early = self.plan.design(len(gaps)).units, False
        record.estimate, record.interval = float(np.mean(effects) / gap) if gap > 0 else None, None
        if self.check.recovery and self.control is None and gap > 0:
            record.absolute_error = float(np.abs(np.subtract(effects, gaps)).mean() / gap)

    def _withhold(self, reason: str) -> None:
        self.record.reason, self.record.undecided, self.record.prompts_needed = reason, Undecided.WITHHELD, None

    @property
    def _noise(self) -> float:
        """The rounding noise as a share of the gap."""
        return self.rounding / float(np.mean(self.record.gaps))

    def _conclude(self, outcome: Outcome, reason: str, within_noise: bool = False) -> None:
        if outcome != Outcome.INCONCLUSIVE and within_noise:
            return self._withhold(f"{reason}, but {reasons.within_rounding(self._noise, self.record)}")
        if outcome == Outcome.FAIL and self._cannot_fail:
            return self._withhold(f"{reason}, but {self._cannot_fail}")
        self.record.outcome, self.record.reason = outcome, reason
        self.record.undecided = Undecided.OPEN if outcome == Outcome.INCONCLUSIVE else None

    def against_threshold(self, checks: int, withhold: str | None) -> Steps:
        """With a reason to `withhold` the outcome, only one batch is measured, for the report."""
        threshold = Threshold(self.check.above, self.check.below, self.plan.hypothesis.alpha, checks)
        vars(self.record).update(threshold.fields)
        withhold = (yield from self._notes()) or withhold
        effects, gaps, looks = list[float](), list[float](), {look.prompts: look for look in self.plan.looks}
        for batch in range(self.plan.batches):
            values = yield Unit("effects", self.index, batch)
            effects, gaps = effects + values["effects"], gaps + values["gaps"]
            if not np.isfinite([effects, gaps]).all():
                return self._withhold(reasons.NOT_FINITE)
            if withhold:
                self._keep(effects, gaps)
                return self._withhold(withhold)
            if look := looks.get(len(gaps)):
                self._keep(effects, gaps)
                if self._look(threshold, look):
                    return

    def _look(self, threshold: Threshold, look: Look) -> bool:
        """Judge the prompts so far, and return whether that ends the test."""
        record, design = self.record, self.plan.design(look.prompts)
        means = design.resample([record.effects, record.gaps], self.plan.hypothesis.seed, threshold.fail_level(look))
        ratio = Ratio(means[0], means[1])
        if record.estimate is None or (self.check.gap and ratio.gaps.chance() > threshold.pass_level):
            self._withhold(reasons.NO_OWN_GAP)
            return record.estimate is None and not look.early
        outcome = threshold.decide(ratio, look)
        record.stopped_early, record.prompts_needed = look.early, None
        if not look.early:
            low, high = threshold.interval(ratio)
            record.interval = max(low or 0.0, 0.0) if record.absolute else low, high
            if outcome == Outcome.INCONCLUSIVE:
                record.prompts_needed = threshold.prompts_needed(ratio, look)
        margin = min(abs(record.estimate - value) for value, _ in threshold.sides)
        self._conclude(outcome, reasons.against_threshold(record, threshold, outcome), margin < self._noise)
        return outcome != Outcome.INCONCLUSIVE

    def against_controls(self, checks: int) -> Steps:
        """The candidate and its controls share the first batch of test prompts."""
        record, check = self.record, self.check
        assert self.control is not None
        if withhold := (yield from self._notes()):
            return self._withhold(withhold)
        own = yield Unit("effects", self.index)
        if not (finite := np.isfinite([own["effects"], own["gaps"]]).all()) or np.mean(own["gaps"]) <= 0:
            return self._withhold(reasons.NO_OWN_GAP if finite else reasons.NOT_FINITE)
        self._keep(own["effects"], own["gaps"])
        record.estimate = float(scores_of(check, own["effects"], np.array(own["gaps"])).mean())
        if check.below is not None:
            record.facts["score"] = reasons.score_below(check)
        self._conclude(Outcome.INCONCLUSIVE, reasons.CONTROLS_UNFINISHED)
        comparison = ControlComparison(self.plan, self.index, self.control, checks, own)
        yield from comparison.run()
        if not comparison.finite:
            return self._withhold(reasons.NOT_FINITE)
        self._settle(comparison)

    def _settle(self, comparison: ControlComparison) -> None:
        record, kept = self.record, self.record.controls
        assert kept is not None and record.estimate is not None
        decided, count = comparison.decide()
        outcome, controls = decided or Outcome.INCONCLUSIVE, comparison.controls[:count]
        kept.scores = [record.estimate - control.lead for control in controls]
        kept.losses, kept.exhaustive = sum(control.lead <= TIE for control in controls), comparison.pool is not None
        if comparison.prompts > record.prompts and (retested := sum(control.retested for control in controls)):
            record.facts[CLOSE_CONTROLS] = reasons.compared_again(retested, comparison.prompts)
        close = sum(control.close for control in controls)
        reason = reasons.against_controls(kept, outcome, comparison.pool, close, comparison.prompts)
        self._conclude(outcome, reason, comparison.decide_beyond(self._noise) != decided)
