"""One hypothesis on several models, such as checkpoints in training: a panel for each check, with the models across."""

import os
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from markupsafe import Markup

from hypotest.core.outcomes import Outcome, Verdict
from hypotest.core.record import CheckRecord, Result
from hypotest.drawing import svg
from hypotest.drawing.chart import Axis, dots, frame, legend_line
from hypotest.drawing.svg import label, path, tag, through
from hypotest.report.effects import axis_for, dot_of
from hypotest.report.formatting import interval_heading, limits_of, spoken
from hypotest.report.looks import PASSING, look_of

COLUMNS, LEFT, WIDTH, TOP, BOTTOM = 3, 76, 280, 46, 196  # of panels, and of a panel's plotting area, in pixels
LONGEST_NAME, LINE_CHARACTERS = 120, 52
VERDICTS = {Verdict.FALSIFIED: "fail", Verdict.INCONCLUSIVE: "open", Verdict.SURVIVED: "pass"}
KEY = (
    "Green passes, red fails, hollow is undecided, and shading is the passing side. A bar is the {interval},",
    "which a check that stopped early lacks. A model that is not shown to do the task has no effects.",
)


class Panel(NamedTuple):
    title: str
    subject: str
    quantity: str
    y: Axis
    marks: list[Markup]
    behind: Sequence[Markup] = ()


def series_of(results: Iterable[Result]) -> dict[str, list[Result]]:
    """For each hypothesis that was run on several models, its results in the models' order."""
    series = defaultdict(list)
    for result in results:
        if result.across:
            series[result.across.hypothesis].append(result)
    return dict(series)


def across_figure(results: Sequence[Result]) -> Markup:
    shared, names = _without_prefix([result.across.model for result in results if result.across])
    x = Axis.of_names([_ending(name) for name in names], LEFT, LEFT + max(WIDTH, 20 * len(names)))
    x_label = f"model: {_ending(shared)}…" if shared else "model"
    quantity = "share of its own gap" if any(result.gap.corrupt for result in results) else "effect"
    panels = [_verdicts(results, x), _gaps(results, x), *(_effects(own, x, quantity) for own in _checks(results))]
    width, height, parts = x.end + 28, BOTTOM + x.depth + 8, []
    for number, panel in enumerate(panels):
        row, column = divmod(number, COLUMNS)
        drawn = *_heading(panel), *panel.behind, *frame(x, panel.y, x_label, panel.quantity), *panel.marks
        parts.append(tag("g", *drawn, transform=f"translate({column * width:.0f} {row * height:.0f})"))
    below = -(-len(panels) // COLUMNS) * height
    key = (line.format(interval=interval_heading(results[0])) for line in KEY)
    parts += [label(line, 4, below + 4 + 15 * index, "start") for index, line in enumerate(key)]
    return svg.picture("Verdicts and effects across models", min(COLUMNS, len(panels)) * width, below + 32, *parts)


def _without_prefix(names: list[str]) -> tuple[str, list[str]]:
    """The owner, folder or model that all the names start with, and the rest of each."""
    shared = re.sub(r"[^/@]*\Z", "", os.path.commonprefix([name[:-1] for name in names]))  # noqa: RUF071
    return shared, [name.removeprefix(shared) for name in names]


def _ending(name: str) -> str:
    """Long names are cut at the start, since checkpoints differ at the end."""
    return svg.shortened(svg.visible(name)[::-1], LONGEST_NAME, 10)[::-1]


def _heading(panel: Panel) -> Iterator[Markup]:
    lines = textwrap.wrap(svg.visible(panel.subject), LINE_CHARACTERS, max_lines=2, placeholder="…")
    yield label(svg.shortened(panel.title, WIDTH), LEFT, 10, "start", svg.INK, font_weight="bold")
    yield from (label(line, LEFT, 24 + 12 * index, "start", font_size=10) for index, line in enumerate(lines))


def _verdicts(results: Sequence[Result], x: Axis) -> Panel:
    y = Axis.of_names(list(VERDICTS), BOTTOM, TOP)
    points = {index: (x(index), y(list(VERDICTS).index(result.verdict))) for index, result in enumerate(results)}
    marks = [dots([points[n]], look_of(VERDICTS[result.verdict]).colour, 10) for n, result in enumerate(results)]
    return Panel("The verdict", "from every check, and its controls", "", y, [_line(points, svg.FAINT), *marks])


def _gaps(results: Sequence[Result], x: Axis) -> Panel:
    means = {
        side: {index: fmean(values) for index, result in enumerate(results) if (values := getattr(result.gap, side))}
        for side in ("clean", "corrupt")
    }
    y, marks = Axis.around([0, *means["clean"].values(), *means["corrupt"].values()], BOTTOM, TOP), []
    for side, colour, left in (("clean", svg.BLUE, LEFT), ("corrupt", svg.ORANGE, LEFT + 80)):
        if points := {index: (x(index), y(mean)) for index, mean in means[side].items()}:
            marks += [_line(points, colour), dots(points.values(), colour, 7), *legend_line(side, left, 26, colour, 2)]
    return Panel("The gap", "", f"mean {spoken(results[0].settings.metric)}", y, marks)


def _checks(results: Sequence[Result]) -> list[dict[int, CheckRecord]]:
    """For each check against a threshold, its record on each model that has a gap, by the model's place."""
    found: dict[tuple[object, ...], dict[int, CheckRecord]] = defaultdict(dict)
    for index, result in enumerate(results):
        seen = Counter[tuple[object, ...]]()
        for check in result.checks if result.gap.outcome == Outcome.PASS else ():
            seen[key := (check.experiment, check.claim, check.subject, check.passes, check.threshold)] += 1
            if not check.controls and check.estimate is not None:
                found[*key, seen[key]][index] = check
    return list(found.values())


def _effects(checks: Mapping[int, CheckRecord], x: Axis, quantity: str) -> Panel:
    y, first = axis_for(list(checks.values()), BOTTOM, TOP), next(iter(checks.values()))
    above, below = limits_of(first)
    low, high = BOTTOM if above is None else y(above), TOP if below is None else y(below)
    shade = tag("rect", x=x.start, y=high, width=x.end - x.start, height=low - high, fill=PASSING)
    limits = "".join(f"M{x.start:g} {y(limit):.1f}H{x.end:g}" for limit in (above, below) if limit is not None)
    points = {index: (x(index), y(check.estimate or 0)) for index, check in checks.items()}
    marks = [path(limits, svg.INK, stroke_dasharray="3 2"), _line(points, svg.FAINT)]
    for index, check in checks.items():
        marks += [*_interval(check, x(index), y), dot_of(check, *points[index])]
    return Panel(f"{first.claim}, by {spoken(first.experiment)}", first.subject, quantity, y, marks, [shade])


def _interval(check: CheckRecord, x: float, y: Axis) -> list[Markup]:
    """An end that is unbounded, or off the axis, has no cap."""
    if check.interval is None:
        return []
    low, high = (y(edge if end is None else end) for end, edge in zip(check.interval, (y.low, y.high), strict=True))
    caps = "".join(f"M{x - 8:.1f} {end:.1f}h16" for end in (low, high) if TOP < end < BOTTOM)
    return [path(f"M{x:.1f} {low:.1f}V{high:.1f}{caps}", look_of(check.outcome).colour, 1.5)]


def _line(points: Mapping[int, tuple[float, float]], colour: str) -> Markup:
    """It joins neighbouring models, and breaks at one that has no point."""
    runs = groupby(enumerate(points), lambda entry: entry[1] - entry[0])
    return path("".join(through(points[index] for _, index in run) for _, run in runs), colour, 1.5)
