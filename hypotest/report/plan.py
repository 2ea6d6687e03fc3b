"""A plan in the terminal."""

import math
from collections.abc import Sequence
from itertools import chain

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from hypotest.core.terminal import Section, table, text
from hypotest.core.wording import independent
from hypotest.lab.alignment import aligned, differing
from hypotest.lab.prompts import Prompts
from hypotest.runner.plan.plan import Plan
from hypotest.runner.scope import scope_of
from hypotest.stats.ratio import BEYOND_WORST, LEAST_IMAGINED
from hypotest.stats.thresholds import Threshold

LISTED_ANSWERS = 5


def plan_view(plan: Plan) -> RenderableType:
    split = plan.split
    tested = f"up to {plan.prompts} to test{independent(plan.design(plan.prompts).units, plan.prompts)}"
    rows = f"Rows: {split.distinct} distinct, {split.exploration} for exploration, {tested}."
    body: list[RenderableType] = [text(plan.hypothesis.statement, "italic"), _model(plan), _tokens(plan)]
    body += [_alignment(plan, row) for row in plan.lab.prompts.unequal(plan.lab.rows.tolist())[:1]]
    body += [text(rows), *_size(plan)]
    body += [_checks(plan), text(f"Scope: {scope_of(plan)}", "dim"), *(text(e, "red") for e in plan.crashes.values())]
    return Section(text(plan.name, "bold"), body)


def _model(plan: Plan) -> Text:
    model = plan.lab.model
    name = f"{model.name}@{model.requested_revision}" if model.requested_revision else model.name
    return text(f"Model: {name} in {model.dtype}, on the {model.backend} back end ({model.backend_reason}).")


def _joined(prompts: Prompts, ids: Sequence[int]) -> str:
    return "|".join(repr(token)[1:-1] for token in prompts.decode(ids))


def _token(prompts: Prompts, row: int, on: str, index: int) -> str:
    """With its index, as a position column counts it."""
    encoded = prompts.encoded[row]
    ids = [*encoded.prompts[on], *chain(*encoded.branches)]
    return f"{index - encoded.bos} '{_joined(prompts, [ids[index]])}'"


def _positions(plan: Plan, row: int, on: str) -> Text:
    prompts = plan.lab.prompts
    used = [site.at for node in plan.hypothesis.circuit.nodes for site in node.sites if site.at]
    described = (
        f"{name} = {', '.join(_token(prompts, row, on, index) for index in prompts.indices(row, name, on))}"
        for name in dict.fromkeys([*plan.lab.task.positions, *["DIFF"] * plan.lab.task.has_corrupt, "END", *used])
    )
    return text("; ".join(described))


def _tokens(plan: Plan) -> Table:
    prompts, rows = plan.lab.prompts, table("", plan.lab.task.place(0))
    encoded = prompts.encoded[0]
    for column in prompts.columns[:2]:
        rows.add_row(column, text(_joined(prompts, encoded.prompts[column])))
    for column, answers in (("answer", encoded.answers), ("foil", encoded.foils)):
        more = f" and {len(answers) - LISTED_ANSWERS} more" * (len(answers) > LISTED_ANSWERS)
        if listed := ", ".join(f"'{_joined(prompts, ids)}'" for ids in answers[:LISTED_ANSWERS]):
            rows.add_row(column, text(listed + more))
    rows.add_row("positions", _positions(plan, 0, "clean"))
    return rows


def _alignment(plan: Plan, row: int) -> Table:
    """Each prompt, its positions, and the counterparts of the tokens that differ."""
    prompts, rows = plan.lab.prompts, table("", f"{plan.lab.task.place(row)}, whose prompts differ in length")
    encoded = prompts.encoded[row]
    for on, source in (("clean", "corrupt"), ("corrupt", "clean")):
        found = aligned(encoded, on, source)
        pairs = (
            f"{_token(prompts, row, on, index)} from {_token(prompts, row, source, found[index])}"
            for index in differing(encoded, on, source)
        )
        rows.add_row(on, text(_joined(prompts, encoded.prompts[on])))
        rows.add_row("  positions", _positions(plan, row, on))
        rows.add_row("  patched", text(f"{'; '.join(pairs)}; the others from the same token"))
    return rows


def _size(plan: Plan) -> list[Text]:
    """Warnings that the task has too few prompts to decide some check, even if every prompt agrees."""
    if plan.split.too_few:
        return [text("The task is too small for any verdict: a run shows measurements, and is INCONCLUSIVE.", "yellow")]
    needs, units = [(_fewest(plan, 0.2, 0.1, 1), "pass a clear effect")], plan.design(plan.prompts).units
    for _, check in plan.checks:
        if check.above is not None and check.below is not None:
            needs.append((_fewest(plan, (check.below - check.above) / 2, check.below, 1), f"pass {check.claim!r}"))
        elif margin := abs(check.above or check.below or 0):
            what = f"{'pass' if (check.above or 0) < 0 or (check.below or 0) > 0 else 'fail'} {check.claim!r}"
            needs.append((_fewest(plan, margin, margin, len(plan.checks)), f"{what} where there is no effect"))
    return [
        text(f"The task is too small for its plan: it takes about {count} independent prompts to {what}.", "yellow")
        for count, what in dict.fromkeys(needs)
        if count > units
    ]


def _fewest(plan: Plan, margin: float, threshold: float, checks: int) -> int:
    """The sample size that decides an effect `margin` from its threshold, if the largest gap is twice the mean."""
    imagined = 2 * max(BEYOND_WORST * margin, abs(threshold), LEAST_IMAGINED)
    return math.ceil(math.log(2 * checks / plan.hypothesis.alpha) / math.log1p(margin / imagined))


def _checks(plan: Plan) -> Table:
    rows = table("experiment", "claim", "subject", "must be")
    for experiment, check in plan.checks:
        needs = [str(Threshold(check.above, check.below, plan.hypothesis.alpha, 1))] if check.has_threshold else []
        for controls in check.all_controls:
            needs.append(f"no control, as {controls.missing}" if controls.missing else f"better than {controls.name}")
        rows.add_row(*map(text, (experiment, check.claim, check.subject, "; ".join(needs))))
    return rows
