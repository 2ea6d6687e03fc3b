"""The two sequential tests. Each asks for units of measurement until its record is final."""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from hypotest.evidence.units import Unit, Values
from hypotest.plan.checks import Check
from hypotest.plan.plan import Plan
from hypotest.record.schema import CheckRecord, ControlRecord, Curve, Outcome
from hypotest.report.words import number
from hypotest.verdict.betting import Ratio, rejects
from hypotest.verdict.controls import compare, decide_exhaustive, decide_sampled, losses_to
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
        record, controls = self.record, self.record.controls
        assert controls is not None and self.control is not None
        if withhold := (yield from self._notes()):
            record.reason = withhold
            return
        own = yield Unit("effects", self.index)
        gaps, step, outcome = np.array(own["gaps"]), 0, None
        if not (finite := np.isfinite([own["effects"], gaps]).all()) or gaps.mean() <= 0:
            record.reason = NO_OWN_GAP if finite else NOT_FINITE
            return
        record.effects, record.gaps, record.prompts = own["effects"], own["gaps"], len(gaps)
        candidate, scores = self.scores([own["effects"]], gaps), np.empty((0, len(gaps)))
        record.estimate, alpha = float(candidate.mean()), self.plan.hypothesis.alpha
        while outcome is None:
            values = yield Unit("controls", self.index, step, self.control)
            if not np.isfinite(values["effects"]).all():
                record.reason = NOT_FINITE
                return
            scores, step = np.concatenate([scores, self.scores(values["effects"], gaps)]), step + 1
            lost, unbeaten = compare(candidate - scores, alpha, checks)
            if (pool := values["pool"]) is None:
                outcome, count = decide_sampled(lost, alpha, checks, unbeaten)
            else:
                outcome, count = decide_exhaustive(lost, pool, unbeaten), len(lost)
            controls.scores, controls.exhaustive = scores[:count].mean(axis=1).tolist(), pool is not None
            controls.losses = sum(losses_to(record.estimate, controls.scores))
            record.reason = f"{controls.losses} of {count} controls did as well"
        record.outcome = outcome
        if outcome == Outcome.INCONCLUSIVE:
            close = sum(unbeaten[:count]) - sum(lost[:count])
            record.reason += f", and {close} came too close to call on {len(gaps)} prompts" * bool(close)
            record.reason += ", which is neither a clear win nor a clear loss"

    def scores(self, effects: ArrayLike, gaps: np.ndarray) -> np.ndarray:
        """[candidates, prompts], in gaps. The mean of a row is that candidate's score, and higher is better."""
        above, below = self.check.above, self.check.below
        shares = np.reshape(effects, (-1, len(gaps))) / gaps.mean()
        if above is not None and below is not None:
            self.record.facts["score"] = f"minus the distance of the effect from {(above + below) / 2:g}"
            distances = shares - (above + below) / 2 * gaps / gaps.mean()
            return np.where(distances.mean(axis=1, keepdims=True) > 0, -distances, distances)
        if below is not None:
            self.record.facts["score"] = "minus the effect"
            return -shares
        return shares
