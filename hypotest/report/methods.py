"""The methods paragraph. It says what the record shows was done, and nothing that was only planned."""

from collections import Counter
from collections.abc import Iterator, Mapping

from hypotest.record.schema import CheckRecord, Outcome, Result
from hypotest.report.outcomes import flips_of
from hypotest.report.words import counted, limits_of, listed, spoken, status_of
from hypotest.verdict.controls import NULL_SHARE, SMALLEST_POOL

ENDINGS = {
    "pass": "passed",
    "fail": "failed",
    "open": "stayed open",
    "withheld": "had the outcome withheld",
    "skipped": "did not run",
    "crashed": "crashed",
}


def methods_of(result: Result, versions: Mapping[str, str]) -> str:
    return " ".join([*_setting(result, versions), *_plan(result), *_statistics(result), *_findings(result)])


def _setting(result: Result, versions: Mapping[str, str]) -> Iterator[str]:
    model, task, settings = result.model, result.task, result.settings
    tool = f"hypotest {versions.get('hypotest-circuits', '')}".strip()
    revision = f" (revision {model.revision[:7]})" if model.revision else ""
    yield f"We used {tool} to test, on {model.name}{revision}, the hypothesis “{result.statement.rstrip('. ')}”."
    corruption = f" and the corruption {task.corruption}" if task.corruption else ""
    yield (
        f"The task, {task.name}, had {counted(task.rows, 'distinct pair')} of clean and corrupt prompts, "
        f"with the metric {spoken(settings.metric)}{corruption}."
    )
    if task.found_on_rows:
        yield f"The {counted(task.found_on_rows, 'pair')} on which the hypothesis was found were not tested on."
    if {prompt.row for prompt in task.prompts} & set(task.calibration_rows):
        yield "That is too few to hold any out, so the measurements describe these prompts only."
    else:
        yield (
            f"A random split (seed {settings.seed}) set aside {counted(task.reserve_rows, 'pair')}"
            + ("" if task.reserve_rows == len(task.calibration_rows) else f", {len(task.calibration_rows)} of them")
            + f" for calibration, and left {task.test_rows:,} for testing, of which {len(task.prompts):,} were used."
        )


def _requirement(check: CheckRecord) -> str:
    above, below = limits_of(check)
    if above is not None and below is not None:
        return f"between {above:g} and {below:g}"
    return f"above {above:g}" if above is not None else f"below {below:g}" if below is not None else ""


def _plan(result: Result) -> Iterator[str]:
    groups: dict[tuple[str, str], list[CheckRecord]] = {}
    for check in result.checks:
        if check.claim:
            groups.setdefault((check.claim, check.experiment), []).append(check)
    clauses = []
    for (claim, experiment), checks in groups.items():
        options = result.settings.experiments.get(experiment, {})
        details = [f"{name}: {value}" for name, value in options.items() if isinstance(value, str)]
        if limits := listed(filter(None, map(_requirement, checks)), "or"):
            details.append(f"effect {limits}")
        if controls := listed(check.controls.name for check in checks if check.controls):
            details.append(f"against {controls}")
        clauses.append(f"“{claim}” by {spoken(experiment)}" + f" ({', '.join(details)})" * bool(details))
    if clauses:
        count = counted(sum(map(len, groups.values())), "check")
        claims = "claims" if len(result.claims) > 1 else "claim"
        yield f"A plan of {count}, fixed before measuring, covered the {claims} {'; '.join(clauses)}."
        yield (
            "An effect is a ratio of means: the change in the metric, over the gap between the clean run and "
            "the baseline (the corrupt run, unless the experiment sets another, such as the empty circuit)."
        )


def _statistics(result: Result) -> Iterator[str]:
    settings, planned = result.settings, [check for check in result.checks if check.claim]
    if result.gap.outcome != Outcome.PASS:
        yield "The clean prompts were not shown to score above the corrupt ones, so no check was decided."
        return
    shared = f" ({settings.alpha * settings.family:.3g} divided among {settings.family} hypotheses)"
    yield (
        f"A check passes by rejecting that its claim is false at alpha = {settings.alpha:.3g}"
        f"{shared * (settings.family > 1)}, and fails by rejecting that it is true at alpha/{max(len(planned), 1)}; "
        "the hypothesis survives if all pass, and is falsified if any fails."
    )
    if tested := [check for check in planned if check.interval]:
        clipped = max(check.clipped or 0 for check in tested)
        share = f"at most {clipped:.1%} of a check's prompts were" if clipped else "no prompt was"
        yield (
            "Thresholds were tested by a sequential betting test, valid at any stopping time, on each prompt's margin "
            f"clipped to one calibration gap either way ({share} clipped); intervals invert that test."
        )
    controls = [check.controls for check in planned if check.controls and check.controls.scores]
    if any(not control.exhaustive for control in controls):
        yield (
            "Controls were drawn at random and scored on the same prompts as the hypothesis, in a sequential test of "
            f"the null that at least {NULL_SHARE:.0%} of them do as well."
        )
    if any(control.exhaustive for control in controls):
        yield (
            "Where the controls were few enough to list, the hypothesis had to rank in the top "
            f"{1 / SMALLEST_POOL:.0%} of that pool, on the same prompts."
        )


def _findings(result: Result) -> Iterator[str]:
    counts = Counter(map(status_of, result.checks))
    tally = listed(f"{counts[status]} {ending}" for status, ending in ENDINGS.items() if counts[status])
    yield f"The verdict was {result.verdict.upper()}" + f": of the checks, {tally}" * bool(tally) + "."
    if ran := [variation for variation in result.variations if variation.verdict]:
        flips = listed(f"{flip.verdict} with {spoken(flip.kind)} {flip.value}" for flip in flips_of(result))
        change = f"it was {flips}" if flips else "it did not change"
        yield f"Across {counted(len(ran), 'variation')} of one setting each, {change}."
