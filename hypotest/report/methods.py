"""The methods paragraph. It says what the record shows was done, and nothing that was only planned."""

from collections import Counter
from collections.abc import Iterator, Mapping
from types import ModuleType

from hypotest.core.outcomes import Outcome, Undecided
from hypotest.core.record import PROMPTS, CheckRecord, GenerationRecord, Result
from hypotest.core.wording import counted, listed
from hypotest.report import methods_format_1, methods_format_2, older_formats
from hypotest.report.formatting import cut_short, limits_of, of_own_gap, spoken, status_of
from hypotest.report.outcomes import flips_of

ENDINGS: dict[Outcome | Undecided, str] = {
    Outcome.PASS: "passed",
    Outcome.FAIL: "failed",
    Undecided.OPEN: "stayed open",
    Undecided.WITHHELD: "had the outcome withheld",
    Undecided.SKIPPED: "did not run",
    Undecided.CRASHED: "crashed",
}


def methods_of(result: Result, versions: Mapping[str, str]) -> str:
    scope = result.scope.replace("Covers ", "The verdict covers ", 1)
    rows = *_setting(result, versions), *_procedure(result).split(result)
    tests = *_plan(result), *_statistics(result), *_procedure(result).controls(result)
    return " ".join([*rows, *tests, *(result.methods or ()), *_rounding(result), *_findings(result), scope])


def _procedure(result: Result) -> ModuleType:
    return methods_format_1 if result.settings.test == "betting" else methods_format_2


def _setting(result: Result, versions: Mapping[str, str]) -> Iterator[str]:
    model, task, settings = result.model, result.task, result.settings
    tool = f"hypotest {versions.get('hypotest-circuits', '')}".strip()
    named = ", commit ".join(filter(None, [model.requested_revision, model.revision and model.revision[:7]]))
    revision = f" (revision {named})" if named else ""
    yield f"We used {tool} to test, on {model.name}{revision}, the hypothesis “{result.statement.rstrip('. ')}”."
    if model.dtype:
        yield f"The model ran in {model.dtype}, on the {model.backend} back end."
    corruption = f" and the corruption {task.corruption}" if task.corruption else ""
    rows = counted(task.rows, f"distinct {task.row_noun}") + " of clean and corrupt prompts" * task.has_corrupt
    yield f"The task “{task.name}” had {rows}, with the metric {spoken(settings.metric)}{corruption}."
    if made := settings.generation:
        yield f"After each prompt, the model generated up to {counted(made.max_new_tokens, 'token')} {_decoding(made)}."
        yield f"The metric was, for each text, {made.scorer}."
    if task.chat:
        yield "Chat messages were put through the model's chat template."
    if file := result.graph.get("file"):
        top = f", keeping its {result.graph['top']} edges of largest absolute score" if "top" in result.graph else ""
        yield f"The graph was read from {file}{top}."
    yield from older_formats.directions(result)


def _decoding(made: GenerationRecord) -> str:
    if not made.temperature:
        return "greedily"
    limits = f", top-k {made.top_k}" * bool(made.top_k) + f", top-p {made.top_p:g}" * (made.top_p < 1)
    return f"at temperature {made.temperature:g}{limits}, with the same random numbers in every run on that prompt"


def _requirement(check: CheckRecord) -> str:
    above, below = limits_of(check)
    if above is not None and below is not None:
        return f"between {above:g} and {below:g}"
    return f"above {above:g}" if above is not None else f"below {below:g}" if below is not None else ""


def _planned(result: Result) -> list[CheckRecord]:
    """The checks that share alpha. The record also has lines for what could not be planned."""
    return [check for check in result.checks if check.controls or check.threshold is not None]


def _effect(result: Result) -> str:
    if result.task.has_corrupt:
        return (
            "An effect is the mean change in the metric over the mean gap between the clean run and the baseline (the "
            "corrupt run, unless the experiment sets another, such as the empty circuit)."
        )
    sentence = "There were no corrupt prompts, so an effect is the mean change in the metric, in its own units"
    if not (shares := [f"“{check.claim}”" for check in of_own_gap(_planned(result))]):
        return f"{sentence}."
    return (
        f"{sentence}; for {listed(shares)}, it is divided by the mean gap between the clean run and the experiment's "
        "own baseline, such as the empty circuit."
    )


def _plan(result: Result) -> Iterator[str]:
    groups: dict[tuple[str, str], list[CheckRecord]] = {}
    for check in _planned(result):
        groups.setdefault((check.claim, check.experiment), []).append(check)
    if groups:
        yield f"A plan of {counted(sum(map(len, groups.values())), 'check')} was fixed before measuring."
        yield _effect(result)
    for (claim, experiment), checks in groups.items():
        options = result.settings.experiments.get(experiment, {})
        unused = None if result.task.has_corrupt else "corrupt"
        chosen = ", ".join(f"{name}: {v}" for name, v in options.items() if isinstance(v, str) and v != unused)
        limits = Counter(filter(None, (_requirement(check) for check in checks if check.share_of != PROMPTS)))
        fluent = listed(
            f"a rise in wrecked texts {_requirement(c)} of the prompts" for c in checks if c.share_of == PROMPTS
        )
        ranges = listed(limit + f" in {counted(n, 'check')}" * (limits.total() > 1) for limit, n in limits.items())
        controls = listed(check.controls.name for check in checks if check.controls)
        effect = "a mean absolute effect" if all(check.absolute for check in checks) else "an effect"
        needs = filter(
            None, [ranges and f"{effect} {ranges}", fluent, controls and f"a win over its controls ({controls})"]
        )
        how = f"{spoken(experiment)} ({chosen})" if chosen else spoken(experiment)
        yield f"The claim “{claim}”, by {how}, required {', and '.join(needs)}."


def _statistics(result: Result) -> Iterator[str]:
    settings, planned = result.settings, _planned(result)
    needs = ["to score above the corrupt ones"] * result.task.has_corrupt
    if settings.require_correct and not settings.generation and any(prompt.foil for prompt in result.task.prompts):
        needs.append("to favour the answer over the foil more often than not")
    if result.gap.outcome != Outcome.PASS:
        yield f"The clean prompts were not shown {listed(needs) or 'to be enough for a test'}, so no check was decided."
        return
    if needs:
        yield f"The clean prompts were first shown {listed(needs)}."
    shared = f" ({settings.alpha * settings.family:.3g} divided among {settings.family} hypotheses)"
    yield (
        f"A check passes by rejecting that its claim is false at alpha = {settings.alpha:.3g}"
        f"{shared * (settings.family > 1)}, and fails by rejecting that it is true at alpha/{max(len(planned), 1)}; "
        "the hypothesis survives if all pass, and is falsified if any fails."
    )
    yield from _procedure(result).thresholds(result)


def _rounding(result: Result) -> Iterator[str]:
    if (rounding := result.gap.rounding) is not None:
        yield (
            f"Rounding moved the metric by {rounding:.2g} on an average calibration row, and no check was decided by "
            "a margin within that."
        )


def _findings(result: Result) -> Iterator[str]:
    if any(map(cut_short, result.checks)):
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
