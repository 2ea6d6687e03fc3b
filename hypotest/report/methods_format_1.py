"""The methods of format 1 records: a split by seed, a betting test on clipped margins, and t-tests for controls."""

import math
from collections.abc import Iterator

from hypotest.core.record import CLOSE_CONTROLS, Result
from hypotest.core.wording import counted


def split(result: Result) -> Iterator[str]:
    task, settings = result.task, result.settings
    if task.found_on_rows:
        yield f"No test used the {counted(task.found_on_rows, 'pair')} on which the hypothesis was found."
    if task.reserve_rows + task.test_rows > task.rows:
        yield "There were too few pairs to hold any out, so the measurements describe these prompts only."
        return
    calibration = len(task.calibration_rows)
    purpose = "for calibration" if task.reserve_rows == calibration else f"untested, {calibration} for calibration,"
    reserve = counted(task.reserve_rows, "pair") + " (those included)" * bool(task.found_on_rows)
    yield (
        f"A split with seed {settings.seed} set {reserve} aside {purpose} "
        f"and left {task.test_rows:,} for testing, of which {len(task.prompts):,} were used."
    )


def thresholds(result: Result) -> Iterator[str]:
    if shares := [check.clipped for check in result.checks if check.clipped is not None]:
        clipped = max(shares)
        share = f"up to {math.ceil(round(100 * clipped, 6))}% of a check's prompts were" if clipped else "no prompt was"
        yield (
            "Thresholds were tested by a sequential betting test, valid at any stopping time, on the mean of the "
            f"prompts' margins, each clipped to one calibration gap either way ({share} clipped); a decision stood "
            "only if the unclipped mean agreed. Intervals invert that test, and each end is wrong with probability at "
            "most alpha."
        )


def controls(result: Result) -> Iterator[str]:
    compared = [check for check in result.checks if check.controls and check.controls.scores]
    if compared:
        yield (
            f"Each control was compared with the hypothesis on the first {counted(compared[0].prompts, 'test prompt')}"
            ", by a paired t-test; one that was too close to call counted against a pass, and not toward a failure."
        )
    if retests := sum(CLOSE_CONTROLS in check.facts for check in compared):
        yield (
            f"In {counted(retests, 'check')} only such close controls stood in the way of a pass, and they were "
            "compared a second and last time, on up to 256 prompts."
        )
    controls = [check.controls for check in compared if check.controls]
    if any(not control.exhaustive for control in controls):
        yield "Random controls were drawn in a sequential test of the null that at least 10% of them do as well."
    if any(control.exhaustive for control in controls):
        yield (
            "Where the controls were few enough to list, the hypothesis had to rank in the top 5% of that pool, and "
            "failed if it and the controls that did as well made up a tenth of it."
        )
