"""The methods of records from format 2 on: a split by each prompt's text, and a Bayesian bootstrap."""

from collections.abc import Iterator

from hypotest.core.record import CLOSE_CONTROLS, Result
from hypotest.core.wording import counted, listed
from hypotest.report import older_formats
from hypotest.report.formatting import interval_heading, tested_on


def split(result: Result) -> Iterator[str]:
    task, noun = result.task, result.task.row_noun
    if task.found_on_prompts:
        yield f"The hypothesis was found on {counted(task.found_on_prompts, 'prompt')}, none of which was tested."
    if task.found_on_rows:
        yield f"No test used the task's {counted(task.found_on_rows, noun)} on which it was found or fitted."
    if task.too_few:
        yield f"There were too few {noun}s to hold any out, so the measurements describe these prompts only."
        return
    by = "cluster" if any(prompt.cluster for prompt in task.prompts) else "clean prompt"
    calibration = len(task.calibration_rows)
    reserve = f", and means or donors came from {task.reserve_rows:,} untested {noun}s" * (
        task.reserve_rows > calibration
    )
    yield (
        f"A fixed hash of each {by} set {counted(task.exploration_rows or 0, noun)} aside for exploration. Any fit "
        f"or choice during the run used {counted(calibration, f'untested {noun}')} (the calibration rows){reserve}. "
        f"That left {task.test_rows:,} for testing, in an order set by the seed {result.settings.seed}."
    )
    yield tested_on(result)


def thresholds(result: Result) -> Iterator[str]:
    settings, checks = result.settings, [check for check in result.checks if not check.controls]
    if not any(check.interval or check.stopped_early for check in checks):
        return
    yield (
        "Each threshold was tested on the plain ratio of means, by a Bayesian bootstrap over prompts, to which one "
        "imagined prompt was added on the unfavourable side, at least 1.5 times as far from the threshold as any seen."
    )
    if (result.task.independent or 0) < len(result.task.prompts):
        yield f"{result.task.row_noun.title()}s that shared a prompt or a cluster shared its random weight."
    most = settings.prompts or min(settings.max_prompts, result.task.test_rows)
    if settings.prompts:
        yield f"The number of test prompts was fixed in advance at {most:,}, and the test used half of each error rate."
    else:
        looks = f"at 128 prompts and, if still open, at {most:,}" if most > 128 else f"at {counted(most, 'prompt')}"
        early = "; a hopeless one could already fail at 32, under a stricter rule" * (most > 32)
        yield f"A check was judged {looks}, with half of each error rate for a look{early}."
    if any(check.interval for check in checks):
        yield f"Each two-sided {interval_heading(result)} inverts that test."
    if stopped := sum(check.stopped_early for check in checks):
        yield f"{counted(stopped, 'check')} stopped at 32 prompts, too early for an interval that is fit to cite."


def controls(result: Result) -> Iterator[str]:
    compared = [check for check in result.checks if check.controls and check.controls.scores]
    if not compared:
        return
    yield (
        f"Each control was compared with the hypothesis on the first {counted(compared[0].prompts, 'test prompt')}, by "
        "the same bootstrap on their paired scores; one that was too close to call counted against a pass, and not "
        "toward a failure."
    )
    scores = (f"for “{check.claim}”, {check.facts.get('score', 'the effect itself')}" for check in compared)
    yield f"The score was: {'; '.join(dict.fromkeys(scores))}."
    yield from older_formats.quarter_strength(result, compared)
    if retests := sum(CLOSE_CONTROLS in check.facts for check in compared):
        yield (
            f"In {counted(retests, 'check')}, ties or close calls that could change the outcome were compared "
            "again, on up to 128 and then 256 prompts."
        )
    kinds = [check.controls for check in compared if check.controls]
    for shuffled, share in ((False, "tenth"), (True, "twentieth")):
        if drawn := listed(kind.name for kind in kinds if kind.shuffled == shuffled and not kind.exhaustive):
            yield f"For {drawn}, controls were drawn until it was decided whether under a {share} of them do as well."
        if whole := listed(kind.name for kind in kinds if kind.shuffled == shuffled and kind.exhaustive):
            yield f"For {whole}, all controls were listed, and the hypothesis had to be in the top {share} of them."
