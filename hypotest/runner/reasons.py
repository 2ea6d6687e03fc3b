"""The sentences that say why a check or a hypothesis ended as it did. `runner.verdict` makes the decisions."""

import math
from collections.abc import Iterator

import numpy as np

from hypotest.core.outcomes import Outcome, Verdict
from hypotest.core.record import CheckRecord, ControlRecord, GapRecord
from hypotest.core.wording import counted, independent, listed, number, row_noun
from hypotest.data.exploration import FEWEST_ROWS
from hypotest.data.task import Task
from hypotest.experiments.checks import Check
from hypotest.runner.plan.split import Split
from hypotest.stats.controls import SMALLEST_POOL
from hypotest.stats.thresholds import Threshold

METRIC_NOT_FINITE = "The metric is not a finite number on every prompt."
NOT_FINITE = "the measurements are not all finite numbers"
NO_GAP = "measured on these prompts only, as the model is not shown to do the task"
NO_OWN_GAP = "its baseline is not shown to score below the clean run, so there is nothing to recover"
NO_TEST = "it has no threshold and no controls to be tested against"
CONTROLS_UNFINISHED = "its controls were not all measured"
SKIPPED_WITHOUT_GAP = "skipped, as the model is not shown to do the task"
SKIPPED_AFTER_FAILURE = "skipped, as a check failed"


def stopped_after_failure(so_far: str) -> str:
    return f"stopped early, as a check failed: {so_far}"


def crashed(traceback: str) -> str:
    return f"the experiment crashed: {traceback.strip().splitlines()[-1]}"


def _sized(value: float, check: CheckRecord) -> str:
    return number(value) + (" in the metric's units" if check.in_metric_units else f" of {check.share_of}")


def within_rounding(noise: float, check: CheckRecord) -> str:
    return f"that margin is within the rounding noise of the model's dtype, {_sized(noise, check)}; use float32"


def against_threshold(check: CheckRecord, threshold: Threshold, outcome: Outcome) -> str:
    effect = f"the {'mean absolute ' * check.absolute}effect is {_sized(check.estimate or 0, check)}"
    if outcome != Outcome.INCONCLUSIVE:
        return f"{effect}, which is {'not ' * (outcome == Outcome.FAIL)}{threshold}"
    if check.stopped_early:
        return f"{effect} on the first {check.prompts} prompts"
    needed, few = check.prompts_needed, independent(check.independent, check.prompts)
    if not needed:
        settle = "only a great many more"
    elif check.independent and few:  # more pairs of the same prompts would not help
        settle = f"about {math.ceil(needed * check.independent / check.prompts)} independent ones"
    else:
        settle = f"about {needed}"
    return f"{effect}, and {check.prompts} prompts{few} cannot tell if it is {threshold}; {settle} would"


def against_controls(controls: ControlRecord, outcome: Outcome, pool: int | None, close: int, prompts: int) -> str:
    """`close` controls were neither beaten nor lost to, on `prompts` prompts."""
    if pool is not None and pool + 1 < SMALLEST_POOL:
        return f"there are only {pool} controls, and a decision takes {SMALLEST_POOL - 1}"
    tally = f"{controls.losses} of {len(controls.scores)} controls did as well"
    if outcome != Outcome.INCONCLUSIVE:
        return tally
    if close:
        return f"{tally}, and {close} came too close to call on {prompts} prompts"
    return f"{tally}, which is neither a clear win nor a clear loss"


def score_below(check: Check) -> str:
    """What a check with an upper threshold is compared with its controls on."""
    if check.above is None or check.below is None:
        return "minus the effect"
    return f"minus the distance of the effect from {(check.above + check.below) / 2:g}"


def compared_again(controls: int, prompts: int) -> str:
    return f"{controls}, placed by their distance on {prompts} prompts"


def task_not_done(gap: GapRecord, units: int, positive: bool) -> str:
    """If the gap is shown to be `positive`, it is the accuracy that falls short."""
    prompts = f"{len(gap.clean)} test prompts{independent(units, len(gap.clean))}"
    if positive:
        return (
            f"The model is not shown to do this task: on {prompts} its accuracy against the foil is "
            f"{gap.accuracy:.0%}, which is not shown to be above chance. To study a bias, pass "
            "require_correct=False (--no-require-correct)."
        )
    accuracy = "" if gap.accuracy is None else f"its accuracy is {gap.accuracy:.0%}, and "
    return (
        f"The model is not shown to do this task: on {prompts} {accuracy}it "
        f"scores {np.mean(gap.clean):.3g} on clean ones against {np.mean(gap.corrupt):.3g} on corrupt ones."
    )


def too_few_rows(split: Split, task: Task) -> str:
    noun = row_noun(task.has_corrupt)
    if split.distinct >= FEWEST_ROWS:
        return (
            f"None of the task's {split.distinct} distinct {noun}s is left to test on: {split.exploration} are "
            f"exploration rows, and {split.read} were read by an instrument from this folder. So the measurements hold "
            "for these prompts only. Add fresh clean prompts or clusters."
        )
    return (
        f"The task has only {counted(split.distinct, f'distinct {noun}')}{' of prompts' * task.has_corrupt}, so the "
        f"measurements hold for these prompts only. A verdict takes about 50 {noun}s for a strong effect, and some "
        "hundreds for a weak one."
    )


def task_limits(task: Task, checks: list[Check], generates: bool) -> Iterator[str]:
    """Sentences for the scope, on what the task lacks."""
    if not task.has_corrupt:
        shares = listed(repr(check.claim) for check in checks if check.gap and not check.side_condition)
        but = f", except that those of {shares} are shares of the experiment's own gap" * bool(shares)
        yield f"The task has no corrupt prompts, so effects and thresholds are in the metric's units{but}."
        if any(check.uses == "means" for check in checks):
            yield "Means are over clean prompts."
        if not generates and not any("foil" in row for row in task):
            yield "With no foil either, the model was not shown to do the task."
    if not generates and not task.has_answer:
        yield "The task has no answers."
    if task.without_contrast:
        yield f"Left out, as the two sentences are the same: {counted(task.without_contrast, 'row')}."


def for_verdict(verdict: Verdict, gap: GapRecord, checks: list[CheckRecord]) -> str:
    """Names the first check that decided it, or a crashed one before that."""
    if gap.outcome != Outcome.PASS:
        return gap.reason
    if not checks:
        return "No check could be planned, so nothing was tested."
    if verdict == Verdict.SURVIVED:
        passed = "Its one check passed" if len(checks) == 1 else f"All {len(checks)} checks passed"
        return f"{passed}, {sum(check.controls is not None for check in checks) or 'none'} against controls."
    outcome, verb = (Outcome.FAIL, "failed") if verdict == Verdict.FALSIFIED else (Outcome.INCONCLUSIVE, "stayed open")
    found = sorted((check for check in checks if check.outcome == outcome), key=lambda check: not check.error)
    first, more = found[0], f" ({len(found)} checks {verb})" * (len(found) > 1)
    what = f"The claim {first.claim!r}" if first.claim else f"The experiment {first.experiment}"
    return f"{what} {verb} for {first.subject}: {first.reason}{more}."
