"""Takes a plan to a verdict: the gap, then the thresholds, then the controls."""

from functools import partial
from typing import NamedTuple

import numpy as np

from hypotest.core.outcomes import Outcome, Undecided, Verdict
from hypotest.core.record import CheckRecord, GapRecord
from hypotest.runner import reasons
from hypotest.runner.evidence.evidence import Evidence
from hypotest.runner.evidence.units import Unit, Values
from hypotest.runner.verdict.gap import check_gap, measured_gap
from hypotest.runner.verdict.sequential import Steps, Test


class Findings(NamedTuple):
    """`prompts` counts the test prompts that were measured. `methods` holds the experiments' own sentences."""

    gap: GapRecord
    checks: list[CheckRecord]
    prompts: int
    methods: list[str]


class Scheduler:
    """Runs a plan's tests batch by batch, so that they share unedited runs. Unless `thorough`, a failure stops all."""

    def __init__(self, evidence: Evidence, thorough: bool) -> None:
        self.evidence, self.thorough, plan = evidence, thorough, evidence.plan
        self.crashes = dict(plan.crashes)
        self.tests: list[Test] = []
        for index, (_, check) in enumerate(plan.checks):
            if check.has_threshold:
                self.tests.append(Test(plan, index))
            self.tests += [
                Test(plan, index, i) for i, controls in enumerate(check.all_controls) if not controls.missing
            ]

    def run(self) -> Findings:
        gap, count = check_gap(self.evidence), len(self.tests)
        withhold = None if gap.outcome == Outcome.PASS else reasons.NO_GAP
        for test in self.tests:
            test.rounding = gap.rounding or 0.0
        thresholds = [test for test in self.tests if test.control is None]
        self._advance([(t, t.against_threshold(count, withhold)) for t in thresholds], "thresholds")
        controls = [test for test in self.tests if test.control is not None]
        if withhold or self._stopped:
            for test in controls:
                test.record.reason = reasons.SKIPPED_WITHOUT_GAP if withhold else reasons.SKIPPED_AFTER_FAILURE
                test.record.undecided, test.record.cut_short = Undecided.SKIPPED, not withhold
        else:
            self._advance([(test, test.against_controls(count)) for test in controls], "controls")
        self._suggest()
        if not withhold:
            gap = self._widened(gap)
        records = [test.record for test in self.tests] + self._untested()
        for record in records:
            if record.experiment in self.crashes:
                record.outcome, record.error = Outcome.INCONCLUSIVE, self.crashes[record.experiment]
                record.reason, record.undecided = reasons.crashed(record.error), Undecided.CRASHED
                record.cut_short = False
        methods = dict.fromkeys(sentence for test in self.tests for sentence in test.methods)
        return Findings(gap, records, self.evidence.prompts, list(methods))

    def _widened(self, gap: GapRecord) -> GapRecord:
        """The gap and the accuracy on as many prompts as any threshold took."""
        prompts = max([len(gap.clean), *(test.record.prompts for test in self.tests)])
        wide = measured_gap(self.evidence, prompts).model_copy(
            update={"outcome": gap.outcome, "rounding": gap.rounding}
        )
        return wide if np.isfinite(wide.clean + wide.corrupt).all() else gap

    def _untested(self) -> list[CheckRecord]:
        """A record for each experiment that could not plan, and for each check of a claim that no test covers."""
        plan, tested = self.evidence.plan, {test.check.claim for test in self.tests}
        withheld = partial(CheckRecord, reason=reasons.NO_TEST, undecided=Undecided.WITHHELD, cut_short=False)
        return [CheckRecord(experiment=name, claim="", subject="its plan") for name in plan.crashes] + [
            withheld(experiment=name, claim=check.claim, subject=check.subject)
            for name, check in plan.checks
            if check.claim not in tested
        ]

    def _failed(self) -> list[Test]:
        return [t for t in self.tests if t.record.outcome == Outcome.FAIL and t.record.experiment not in self.crashes]

    @property
    def _stopped(self) -> bool:
        return not self.thorough and bool(self._failed())

    def _advance(self, running: list[tuple[Test, Steps]], label: str) -> None:
        """Measure the earliest batch that any test asks for and hand it over, until all tests have ended."""
        waiting = [(test, steps, unit) for test, steps in running if (unit := next(steps, None))]
        while waiting := [entry for entry in waiting if entry[0].record.experiment not in self.crashes]:
            first = min(_order(unit) for _, _, unit in waiting)
            now = [entry for entry in waiting if _order(entry[2]) == first]
            if self._stopped and first[0] > 0:
                for test, _, _ in waiting:
                    test.record.reason, test.record.cut_short = reasons.stopped_after_failure(test.record.reason), True
                return
            waiting = [entry for entry in waiting if _order(entry[2]) != first]
            units = [unit for _, _, unit in now]
            if units[0].kind == "effects":
                self.evidence.get([Unit("gap", step=first[0])], "the gap")  # while this batch's base runs are at hand
            measured = self.evidence.get(units, f"{label}, step {first[0] + 1}")
            for (test, steps, _), values in zip(now, measured, strict=True):
                if unit := self._send(test, steps, values):
                    waiting.append((test, steps, unit))

    def _send(self, test: Test, steps: Steps, values: Values) -> Unit | None:
        if "crash" in values:
            self.crashes.setdefault(test.record.experiment, values["crash"])
            return None
        try:
            return steps.send(values)
        except StopIteration:
            return None

    def _suggest(self) -> None:
        """Suggestions for failed checks, made on calibration rows. A crash here changes no outcome."""
        if self.evidence.plan.split.borrowed:
            return
        failed = [test for test in self._failed() if test.control is None and test.check.mend]
        measured = self.evidence.get([Unit("mend", test.index) for test in failed], "suggestions")
        for test, values in zip(failed, measured, strict=True):
            test.record.suggestions, test.record.error = values.get("suggestions", []), values.get("crash")


def _order(unit: Unit) -> tuple[int, int]:
    return unit.step, ["notes", "effects", "controls"].index(unit.kind)


def verdict_of(gap: GapRecord, checks: list[CheckRecord]) -> Verdict:
    """Nothing survives by default: every check must pass, and one must exist."""
    outcomes = {check.outcome for check in checks} if gap.outcome == Outcome.PASS else set()
    if Outcome.FAIL in outcomes:
        return Verdict.FALSIFIED
    return Verdict.SURVIVED if outcomes == {Outcome.PASS} else Verdict.INCONCLUSIVE
