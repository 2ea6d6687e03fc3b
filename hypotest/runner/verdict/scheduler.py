"""Takes a plan to a verdict: the gap, then the thresholds, then the controls."""

from typing import Any

import numpy as np

from hypotest.core.record import CheckRecord, GapRecord, Outcome, Undecided, Verdict
from hypotest.runner.evidence.evidence import Evidence
from hypotest.runner.evidence.units import Unit, Values
from hypotest.runner.verdict.gap import check_gap, measured_gap
from hypotest.runner.verdict.sequential import Steps, Test

NO_GAP = "measured on these prompts only, as the task's gap is not established"


class Trial:
    """Tests advance in step, so they share base runs. Unless `thorough`, all stop once one has failed."""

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

    def run(self) -> tuple[GapRecord, list[CheckRecord]]:
        gap, count = check_gap(self.evidence), len(self.tests)
        withhold = None if gap.outcome == Outcome.PASS else NO_GAP
        thresholds = [test for test in self.tests if test.control is None]
        self._advance([(t, t.against_threshold(count, withhold)) for t in thresholds], "thresholds")
        controls = [test for test in self.tests if test.control is not None]
        if withhold or self._stopped:
            for test in controls:
                test.record.reason = "skipped, as " + ("the gap is not established" if withhold else "a check failed")
                test.record.undecided = Undecided.SKIPPED
        else:
            self._advance([(test, test.against_controls(count)) for test in controls], "controls")
        self._mend()
        if not withhold:
            gap = self._widened(gap)
        records = [test.record for test in self.tests] + self._untested()
        for record in records:
            if record.experiment in self.crashes:
                record.outcome, record.error = Outcome.INCONCLUSIVE, self.crashes[record.experiment]
                record.reason = f"the experiment crashed: {record.error.strip().splitlines()[-1]}"
                record.undecided = Undecided.CRASHED
        return gap, records

    def _widened(self, gap: GapRecord) -> GapRecord:
        """The gap and the accuracy on as many prompts as any threshold took."""
        prompts = max([len(gap.clean), *(test.record.prompts for test in self.tests)])
        wide = measured_gap(self.evidence, prompts).model_copy(update={"outcome": gap.outcome})
        return wide if np.isfinite([wide.clean, wide.corrupt]).all() else gap

    def _untested(self) -> list[CheckRecord]:
        """An open line for each experiment that could not plan, and for each check of a claim that no test covers."""
        plan, tested = self.evidence.plan, {test.check.claim for test in self.tests}
        open_line: dict[str, Any] = {
            "reason": "it has no threshold and no controls to be tested against",
            "undecided": Undecided.WITHHELD,
        }
        return [CheckRecord(experiment=name, claim="", subject="its plan") for name in plan.crashes] + [
            CheckRecord(experiment=name, claim=check.claim, subject=check.subject, **open_line)
            for name, check in plan.checks
            if check.claim not in tested
        ]

    def _failed(self) -> list[Test]:
        return [t for t in self.tests if t.record.outcome == Outcome.FAIL and t.record.experiment not in self.crashes]

    @property
    def _stopped(self) -> bool:
        return not self.thorough and bool(self._failed())

    def _advance(self, running: list[tuple[Test, Steps]], label: str) -> None:
        """Serve the earliest step that any test waits for, until all have ended."""
        waiting = [(test, steps, unit) for test, steps in running if (unit := next(steps, None))]
        while waiting := [entry for entry in waiting if entry[0].record.experiment not in self.crashes]:
            first = min(_order(unit) for _, _, unit in waiting)
            now = [entry for entry in waiting if _order(entry[2]) == first]
            if self._stopped and first[0] > 0:
                for test, _, _ in waiting:
                    test.record.reason = f"stopped early, as a check failed: {test.record.reason}"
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

    def _mend(self) -> None:
        """Suggestions never bear on an outcome, even when making them crashes. They need rows that no run tests."""
        if self.evidence.plan.split.borrowed:
            return
        failed = [test for test in self._failed() if test.control is None and test.check.mend]
        measured = self.evidence.get([Unit("mend", test.index) for test in failed], "suggestions")
        for test, values in zip(failed, measured, strict=True):
            test.record.suggestions, test.record.error = values.get("suggestions", []), values.get("crash")


def _order(unit: Unit) -> tuple[int, int]:
    return unit.step, ["notes", "effects", "controls"].index(unit.kind)


def verdict_of(gap: GapRecord, checks: list[CheckRecord], untested: str = "") -> tuple[Verdict, str]:
    """The verdict, and one sentence of why. Nothing survives by default: every check must pass, and one must exist."""
    if gap.outcome != Outcome.PASS:
        return Verdict.INCONCLUSIVE, gap.reason
    if not checks:
        return Verdict.INCONCLUSIVE, "No check could be planned, so nothing was tested."
    for outcome, verdict, verb in (
        (Outcome.FAIL, Verdict.FALSIFIED, "failed"),
        (Outcome.INCONCLUSIVE, Verdict.INCONCLUSIVE, "stayed open"),
    ):
        if found := sorted((check for check in checks if check.outcome == outcome), key=lambda check: not check.error):
            first, more = found[0], f" ({len(found)} checks {verb})" * (len(found) > 1)
            what = f"The claim {first.claim!r}" if first.claim else f"The experiment {first.experiment}"
            return verdict, f"{what} {verb} for {first.subject}: {first.reason}{more}."
    controls = sum(check.controls is not None for check in checks)
    counted = "Its one check passed" if len(checks) == 1 else f"All {len(checks)} checks passed"
    return Verdict.SURVIVED, f"{counted}, {controls or 'none'} against controls. {untested}".strip()
