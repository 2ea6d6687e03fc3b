"""The two sequential tests. Each asks for units of measurement until its record is final."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from hypotest.evidence.units import Unit, Values
from hypotest.plan.checks import Check
from hypotest.plan.plan import Plan
from hypotest.record.schema import CheckRecord, ControlRecord, Curve, Outcome
from hypotest.report.words import number
from hypotest.verdict.betting import Ratio, rejects
from hypotest.verdict.contest import Contest, scores_of
from hypotest.verdict.controls import SMALLEST_POOL, TIE
from hypotest.verdict.thresholds import Threshold

Steps = Generator[Unit, Values, None]
NOT_FINITE = "the measurements are not all finite numbers"
NO_OWN_GAP = "its baseline is not shown to score below the clean run, so there is nothing to recover"


@dataclass
class Test:
    """One line of the record: a check against its threshold or, where `control` is set, against those controls."""

    plan: Plan
    index: int
    control: int | None = None

    def __post_init__(self) -> None:
        experiment, check = self.plan.checks[self.index]
        self.check: Check = check
        nodes, edges = self.plan.about(check)
        against = "" if self.control is None else f" against {check.all_controls[self.control].name}"
        self.record = CheckRecord(
            experiment=experiment,
            claim=check.claim,
            subject=check.subject + against,
            nodes=[node.name for node in nodes],
            edges=[(edge.sender, edge.receiver) for edge in edges],
            controls=None if self.control is None else ControlRecord(name=check.all_controls[self.control].name),
        )

    def _notes(self) -> Generator[Unit, Values, str | None]:
        """Record the check's notes, and return its reason to withhold an outcome."""
        if self.check.notes is None:
            return None
        notes = yield Unit("notes", self.index)
        if self.control is None or not self.check.has_threshold:
            for name, value in notes["facts"].items():
                self.record.facts[name] = None if isinstance(value, float) and not np.isfinite(value) else value
            curve = notes["curve"] and Curve(**notes["curve"])
            lines = (
                [curve.x, curve.y, *(line for lines in curve.background.values() for line in lines)] if curve else []
            )
            self.record.curve = curve if all(np.isfinite(line).all() for line in lines) else None
        return notes["withhold"]

    def against_threshold(self, checks: int, scale: float | None, withhold: str | None) -> Steps:
        """`scale` is the task's gap on the calibration rows. With `withhold`, one batch is measured, to be shown."""
        record, alpha = self.record, self.plan.hypothesis.alpha
        threshold = Threshold(self.check.above, self.check.below, alpha, checks)
        vars(record).update(threshold.fields)
        withhold = (yield from self._notes()) or withhold
        if self.check.gap:
            scale = float(np.mean((yield Unit("scale", self.index))["gaps"]))
        for batch in range(self.plan.batches):
            values = yield Unit("effects", self.index, batch)
            if not np.isfinite([*values["effects"], *values["gaps"], scale or 0]).all():
                record.reason, record.prompts_needed = NOT_FINITE, None
                return
            record.effects += values["effects"]
            record.gaps += values["gaps"]
            ratio = Ratio(np.array(record.effects), np.array(record.gaps), scale or 0)
            record.estimate, record.prompts, record.scale = ratio.estimate, len(record.effects), scale
            if withhold or ratio.scale <= 0:
                record.reason = withhold or NO_OWN_GAP
                return
            if self.check.gap and not (rejects(ratio.gaps / ratio.scale, alpha) and ratio.estimate is not None):
                record.reason = NO_OWN_GAP
            elif ratio.estimate is not None and self._judge(threshold, ratio):
                return

    def _judge(self, threshold: Threshold, ratio: Ratio) -> bool:
        record = self.record
        record.outcome, contradicted = threshold.decide(ratio)
        record.interval, record.clipped = None if contradicted else threshold.interval(ratio), threshold.clipped(ratio)
        record.prompts_needed, effect = None, f"the effect is {number(record.estimate or 0)} of the gap"
        if record.outcome != Outcome.INCONCLUSIVE:
            record.reason = f"{effect}, which is {'not ' * (record.outcome == Outcome.FAIL)}{threshold}"
        elif contradicted:
            record.reason = f"{effect}, but a few extreme prompts drive it, and the others say the opposite"
        else:
            record.prompts_needed = threshold.prompts_needed(ratio)
            settle = f"about {record.prompts_needed}" if record.prompts_needed else "only a great many more"
            record.reason = f"{effect}, and {record.prompts} prompts cannot tell if it is {threshold}; {settle} would"
        return record.outcome != Outcome.INCONCLUSIVE

    def against_controls(self, checks: int) -> Steps:
        """The candidate and its controls share the first batch of test prompts."""
        record, check = self.record, self.check
        assert self.control is not None
        if withhold := (yield from self._notes()):
            record.reason = withhold
            return
        own = yield Unit("effects", self.index)
        if not (finite := np.isfinite([own["effects"], own["gaps"]]).all()) or np.mean(own["gaps"]) <= 0:
            record.reason = NO_OWN_GAP if finite else NOT_FINITE
            return
        record.effects, record.gaps, record.prompts = own["effects"], own["gaps"], len(own["gaps"])
        record.estimate = float(scores_of(check, own["effects"], np.array(own["gaps"])).mean())
        if check.below is not None:
            middle = "" if check.above is None else f" from {(check.above + check.below) / 2:g}"
            record.facts["score"] = f"minus the {'distance of the ' * bool(middle)}effect{middle}"
        contest = Contest(self.plan, self.index, self.control, checks, own)
        yield from contest.extend()
        while not self._settle(contest):
            yield from contest.extend()
        if record.outcome == Outcome.INCONCLUSIVE and contest.decide(hopeful=True)[0] == Outcome.PASS:
            close = len(contest.close)
            yield from contest.rematch()
            record.facts["close controls"] = f"{close}, placed by their distance on {contest.prompts} prompts"
            self._settle(contest)

    def _settle(self, contest: Contest) -> bool:
        """Record how the contest stands, and return whether it has ended."""
        record, controls = self.record, self.record.controls
        assert controls is not None and record.estimate is not None
        if not np.isfinite(contest.leads).all():
            record.reason = NOT_FINITE
            return True
        outcome, count = contest.decide()
        leads, close = contest.leads[:count], sum(number < count for number in contest.close)
        controls.scores, controls.losses = (record.estimate - leads).tolist(), int((leads <= TIE).sum())
        controls.exhaustive, record.outcome = contest.pool is not None, outcome or Outcome.INCONCLUSIVE
        record.reason = f"{controls.losses} of {count} controls did as well"
        if contest.pool is not None and contest.pool + 1 < SMALLEST_POOL:
            record.reason = f"there are only {contest.pool} controls, and a decision takes {SMALLEST_POOL - 1}"
        elif outcome == Outcome.INCONCLUSIVE:
            unclear = f"and {close} came too close to call on {contest.prompts} prompts"
            record.reason += f", {unclear if close else 'which is neither a clear win nor a clear loss'}"
        return outcome is not None
