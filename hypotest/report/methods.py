"""The methods paragraph. It says what the record shows was done, and nothing that was only planned."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from hypotest.record.schema import CheckRecord, Outcome, Result
from hypotest.report.outcomes import flips_of
from hypotest.report.words import counted, limits_of, listed, spoken, status_of

ENDINGS = {
    "pass": "passed",
    "fail": "failed",
    "open": "stayed open",
    "withheld": "had the outcome withheld",
    "skipped": "did not run",
    "crashed": "crashed",
}


def methods_of(result: Result, versions: Mapping[str, str]) -> str:
    scope = result.scope.replace("Covers ", "The verdict covers ", 1)
    procedure = *_setting(result, versions), *_plan(result), *_statistics(result), *_controls(result)
    return " ".join([*procedure, *_findings(result), scope])


def _setting(result: Result, versions: Mapping[str, str]) -> Iterator[str]:
    model, task, settings = result.model, result.task, result.settings
    tool = f"hypotest {versions.get('hypotest-circuits', '')}".strip()
    revision = f" (revision {model.revision[:7]})" if model.revision else ""
    yield f"We used {tool} to test, on {model.name}{revision}, the hypothesis “{result.statement.rstrip('. ')}”."
    corruption = f" and the corruption {task.corruption}" if task.corruption else ""
    yield (
        f"The task “{task.name}” had {counted(task.rows, 'distinct pair')} of clean and corrupt prompts, "
        f"with the metric {spoken(settings.metric)}{corruption}."
    )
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


def _requirement(check: CheckRecord) -> str:
    above, below = limits_of(check)
    if above is not None and below is not None:
        return f"between {above:g} and {below:g}"
    return f"above {above:g}" if above is not None else f"below {below:g}" if below is not None else ""


def _planned(result: Result) -> list[CheckRecord]:
    """The checks that share alpha. The record also has lines for what could not be planned."""
    return [check for check in result.checks if check.controls or check.threshold is not None]


def _plan(result: Result) -> Iterator[str]:
    groups: dict[tuple[str, str], list[CheckRecord]] = {}
    for check in _planned(result):
        groups.setdefault((check.claim, check.experiment), []).append(check)
    if groups:
        yield (
            f"A plan of {counted(sum(map(len, groups.values())), 'check')} was fixed before measuring. An effect is "
            "the mean change in the metric over the mean gap between the clean run and the baseline (the corrupt "
            "run, unless the experiment sets another, such as the empty circuit)."
        )
    for (claim, experiment), checks in groups.items():
        options = result.settings.experiments.get(experiment, {})
        chosen = ", ".join(f"{name}: {value}" for name, value in options.items() if isinstance(value, str))
        limits = Counter(filter(None, map(_requirement, checks)))
        ranges = listed(limit + f" in {counted(n, 'check')}" * (limits.total() > 1) for limit, n in limits.items())
        controls = listed(check.controls.name for check in checks if check.controls)
        needs = filter(None, [ranges and f"an effect {ranges}", controls and f"a win over its controls ({controls})"])
        how = f"{spoken(experiment)} ({chosen})" if chosen else spoken(experiment)
        yield f"The claim “{claim}”, by {how}, required {', and '.join(needs)}."


def _statistics(result: Result) -> Iterator[str]:
    settings, planned = result.settings, _planned(result)
    if result.gap.outcome != Outcome.PASS:
        yield "The clean prompts were not shown to score above the corrupt ones, so no check was decided."
        return
    yield "The clean prompts were first shown to score above the corrupt ones."
    shared = f" ({settings.alpha * settings.family:.3g} divided among {settings.family} hypotheses)"
    yield (
        f"A check passes by rejecting that its claim is false at alpha = {settings.alpha:.3g}"
        f"{shared * (settings.family > 1)}, and fails by rejecting that it is true at alpha/{max(len(planned), 1)}; "
        "the hypothesis survives if all pass, and is falsified if any fails."
    )
    if shares := [check.clipped for check in planned if check.clipped is not None]:
        clipped = max(shares)
        share = f"up to {math.ceil(round(100 * clipped, 6))}% of a check's prompts were" if clipped else "no prompt was"
        yield (
            "Thresholds were tested by a sequential betting test, valid at any stopping time, on the mean of the "
            f"prompts' margins, each clipped to one calibration gap either way ({share} clipped); a decision stood "
            "only if the unclipped mean agreed. Intervals invert that test, and each end is wrong with probability at "
            "most alpha."
        )


def _controls(result: Result) -> Iterator[str]:
    contests = [check for check in result.checks if check.controls and check.controls.scores]
    if contests:
        yield (
            f"Each control was compared with the hypothesis on the first {counted(contests[0].prompts, 'test prompt')}"
            ", by a paired t-test; one that was too close to call counted against a pass, and not toward a failure."
        )
    if rematches := sum("close controls" in check.facts for check in contests):
        yield (
            f"In {counted(rematches, 'check')} only such close controls stood in the way of a pass, and they were "
            "compared a second and last time, on up to 256 prompts."
        )
    controls = [check.controls for check in contests if check.controls]
    if any(not control.exhaustive for control in controls):
        yield "Random controls were drawn in a sequential test of the null that at least 10% of them do as well."
    if any(control.exhaustive for control in controls):
        yield (
            "Where the controls were few enough to list, the hypothesis had to rank in the top 5% of that pool, and "
            "failed if it and the controls that did as well made up a tenth of it."
        )


def _findings(result: Result) -> Iterator[str]:
    if any("as a check failed" in check.reason for check in result.checks):
        yield "Measuring stopped once a check had failed."
    counts = Counter(map(status_of, result.checks))
    tally = listed(f"{counts[status]} {ending}" for status, ending in ENDINGS.items() if counts[status])
    yield f"The verdict was {result.verdict.upper()}" + f": of the checks, {tally}" * bool(tally) + "."
    if ran := [variation for variation in result.variations if variation.verdict]:
        flips = listed(
            f"{str(flip.verdict).upper()} with {spoken(flip.kind)} {flip.value}" for flip in flips_of(result)
        )
        change = f"it changed to {flips}" if flips else "it did not change"
        yield f"Across {counted(len(ran), 'variation')} of one setting each, {change}."
