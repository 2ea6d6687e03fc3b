"""A check's numbers as text, the same in every view."""

from hypotest.core.outcomes import Outcome, Undecided
from hypotest.core.record import PROMPTS, CheckRecord, NodeRecord, Record, Result
from hypotest.core.wording import counted, independent, listed, number
from hypotest.report import older_formats


def effect_of(check: CheckRecord) -> str:
    """Empty against controls, whose score is on a scale of its own."""
    return "" if check.controls else estimate_of(check)


def estimate_of(check: CheckRecord) -> str:
    return "" if check.estimate is None else _alike(check, check.estimate)


def _alike(check: CheckRecord, value: float) -> str:
    """An estimate and its interval's ends have the same decimals: three near zero, or where the interval is narrow."""
    ends = [end for end in check.interval or () if end is not None]
    fine = min(map(abs, [value, check.estimate or 0, *ends])) < 0.1 or (len(ends) == 2 and ends[1] - ends[0] < 0.05)
    return f"{value:z.3f}" if fine else f"{value:.2f}"


def interval_heading(result: Result) -> str:
    """The betting test's intervals have no single level."""
    return "interval" if result.settings.test == "betting" else f"{100 * (1 - result.settings.alpha):.6g}% interval"


def of_own_gap(checks: list[CheckRecord]) -> list[CheckRecord]:
    return [check for check in checks if check.claim and not check.in_metric_units and check.share_of != PROMPTS]


def units_of(checks: list[CheckRecord]) -> str:
    """To follow "Effects are"."""
    fluency = f"; fluency is a share of {PROMPTS}" * any(check.share_of == PROMPTS for check in checks)
    others = dict.fromkeys(check.share_of for check in checks if check.share_of not in ("the gap", PROMPTS))
    fluency += f"; some are shares of {listed(others, 'or')}" * bool(others)
    if not any(check.in_metric_units for check in checks):
        return f"shares of the gap{fluency}"
    shares = listed(check.claim for check in of_own_gap(checks))
    return "in the metric's units" + f" ({shares}: shares of the gap)" * bool(shares) + fluency


def prompts_of(check: CheckRecord) -> str:
    """With the number of distinct clean prompts or clusters, where that is less."""
    fewer = check.independent is not None and check.independent < check.prompts
    return f"{check.prompts} ({check.independent})" if fewer else str(check.prompts or "")


def subject_of(check: CheckRecord) -> str:
    if check.absolute_error is not None:
        return f"{check.subject} (mean absolute error {number(check.absolute_error)})"
    return check.subject + " (mean absolute effect)" * check.absolute


def interval_of(check: CheckRecord) -> str:
    if check.interval is None:
        return "stopped early" if check.stopped_early else ""
    low, high = check.interval
    return f"[{'-inf' if low is None else _alike(check, low)}, {'inf' if high is None else _alike(check, high)}]"


def requirement_of(check: CheckRecord) -> str:
    """The threshold, or how the controls did."""
    if controls := check.controls:
        if not controls.scores:
            return "> controls"
        scores = f"score {estimate_of(check)}, best {number(max(controls.scores))}"
        return f"> controls: {controls.losses} of {len(controls.scores)} did as well ({scores})"
    if isinstance(check.threshold, tuple):
        return f"{check.threshold[0]:g} to {check.threshold[1]:g}"
    return "" if check.threshold is None else f"{'>' if check.passes == 'above' else '<'} {check.threshold:g}"


def status_of(check: CheckRecord) -> Outcome | Undecided:
    """The outcome, with an inconclusive one told apart as open, withheld, skipped or crashed."""
    if check.outcome != Outcome.INCONCLUSIVE:
        return check.outcome
    return check.undecided or older_formats.undecided(check)


def cut_short(check: CheckRecord) -> bool:
    """Whether the check was stopped or skipped because another had failed."""
    return older_formats.cut_short(check) if check.cut_short is None else check.cut_short


def measured_on(check: CheckRecord) -> str:
    """Such as "128 prompts (27 independent)"."""
    return counted(check.prompts, "prompt") + independent(check.independent, check.prompts)


def attributes_of(node: NodeRecord) -> list[str]:
    """A label for each attribute that a plugin recorded: its name, then its value unless that is True or a mapping.

    A mapping of lists, such as features by site, gets a label for each.
    """
    labels = []
    for name, value in node.attributes.items():
        if isinstance(value, dict) and value and all(isinstance(own, list) for own in value.values()):
            labels += [f"{spoken(name)} {key}: {', '.join(map(value_of, own))}" for key, own in value.items()]
        elif value is True or isinstance(value, dict):
            labels.append(spoken(name))
        elif value is not None and value is not False and value != []:
            labels.append(f"{spoken(name)} {', '.join(map(value_of, value if isinstance(value, list) else [value]))}")
    return labels


def limits_of(check: CheckRecord) -> tuple[float | None, float | None]:
    """What the effect must be above, and what it must be below."""
    if isinstance(check.threshold, tuple):
        return check.threshold
    return (None, check.threshold) if check.passes == "below" else (check.threshold, None)


def tested_on(result: Result) -> str:
    """How many prompts were tested, and how many other graphs had been. Format 1 did not record this."""
    task = result.task
    if task.independent is None:
        return ""
    unit = "cluster" if any(prompt.cluster for prompt in task.prompts) else "distinct clean prompt"
    count = task.other_graphs or 0
    graphs = f"{counted(count, 'other graph')} {'were' if count > 1 else 'was'}" if count else "No other graph was"
    return (
        f"The checks used {counted(len(task.prompts), task.row_noun)}, with {counted(task.independent, unit)}. "
        f"{graphs} already tested on these rows."
    )


def early_stop(result: Result) -> str:
    """What to say if some check saw fewer prompts than it could have."""
    settings, checks = result.settings, [check for check in result.checks if not check.controls]
    available, paper = min(result.task.test_rows, settings.max_prompts), "--test-prompts N fixes the number of prompts"
    if any(check.stopped_early for check in checks):
        return f"A check that stopped early has no interval fit to cite. For a paper, {paper}."
    if (
        settings.test != "betting"
        and not settings.prompts
        and any(c.interval and c.prompts < available for c in checks)
    ):
        return f"Checks stopped at their first look, with prompts to spare. For narrower intervals, {paper}."
    return ""


def unfinished(record: Record) -> str:
    return f"The run did not finish: there is no result for {listed(record.missing, 'or')}." if record.missing else ""


def value_of(value: object) -> str:
    """A fact, or a measurement in the metric's units."""
    return f"{value:z.3g}" if isinstance(value, float) else "none" if value is None else str(value)


def spoken(name: str) -> str:
    """The name of an experiment or a metric, as words."""
    return " ".join(word.upper() if word in ("sae", "kl") else word for word in name.split("_"))
