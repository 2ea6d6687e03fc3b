"""A forest plot of checks. Each row (strip) has an effect, interval and threshold, or a score and its controls'."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from markupsafe import Markup

from hypotest.core.record import CheckRecord
from hypotest.drawing import svg
from hypotest.drawing.chart import Axis
from hypotest.drawing.svg import label, path, tag
from hypotest.report.formatting import effect_of, estimate_of, interval_of, limits_of, spoken, status_of, units_of
from hypotest.report.looks import PASSING, look_of

WIDTH, HEIGHT, TICKS, MARGIN = 300, 34, 16, 10
BIN = 5
ROWS_PER_TICKS = 15


@dataclass(frozen=True)
class Strip:
    """One check's row. `number` counts from 1. Adjacent rows share an axis, whose ticks the `labelled` ones print."""

    number: int
    check: CheckRecord
    axis: Axis
    labelled: bool

    @property
    def height(self) -> int:
        return HEIGHT + TICKS * self.labelled

    def parts(self) -> list[Markup]:
        check, axis = self.check, self.axis
        if check.estimate is None:
            return []
        look, ticks = look_of(status_of(check)), axis.ticks()
        grid = [path("".join(f"M{x:.1f} 0V{HEIGHT}" for x, _ in ticks), svg.RULE)]
        if axis.low < 0 < axis.high:
            grid.append(path(f"M{axis(0):.1f} 0V{HEIGHT}", svg.FAINT))
        grid += [label(words, x, HEIGHT + 8, font_size=10) for x, words in ticks if self.labelled]
        dot = dot_of(check, axis(check.estimate), HEIGHT // 2)
        if check.controls:
            stem = path(f"M{axis(check.estimate):.1f} 2V{HEIGHT}", look.colour, 1.5)
            return [*grid, *_bars(check.controls.scores, check.estimate, axis), stem, dot]
        return [*_passing(check, axis), *grid, *_interval(check, axis, look.colour), dot]

    def figure(self) -> Markup:
        title = f"{self.check.subject}: {self.check.reason}"
        return svg.picture(title, WIDTH, self.height, *self.parts())


def dot_of(check: CheckRecord, x: float, y: float) -> Markup:
    """The estimate, which is hollow if the check is undecided."""
    colour = look_of(status_of(check)).colour
    fill = "white" if check.outcome == "inconclusive" else colour
    return tag("circle", cx=x, cy=y, r=4, fill=fill, stroke=colour, stroke_width=2)


def _passing(check: CheckRecord, axis: Axis) -> list[Markup]:
    above, below = limits_of(check)
    left, right = axis.start if above is None else axis(above), axis.end if below is None else axis(below)
    limits = "".join(f"M{axis(limit):.1f} 0V{HEIGHT}" for limit in (above, below) if limit is not None)
    shade = tag("rect", x=left, width=right - left, height=HEIGHT, fill=PASSING)
    return [shade, path(limits, svg.INK, stroke_dasharray="3 2")]


def _interval(check: CheckRecord, axis: Axis, colour: str) -> Iterator[Markup]:
    """The error bar. An end that is unbounded, or off the axis, is drawn as an arrow."""
    if check.interval is None:
        return
    middle, ends = HEIGHT // 2, []
    for value, edge, back in zip(check.interval, (axis.start, axis.end), (6, -6), strict=True):
        if value is None or not axis.low <= value <= axis.high:
            ends.append(edge if value is None else axis(value))
            yield path(f"M{ends[-1] + back:.1f} {middle - 4}l{-back} 4l{back} 4", colour, 1.5)
        else:
            ends.append(axis(value))
            yield path(f"M{ends[-1]:.1f} {middle - 4}v8", colour, 1.5)
    yield path(f"M{ends[0]:.1f} {middle}H{ends[1]:.1f}", colour, 2)


def _bars(scores: list[float], estimate: float, axis: Axis) -> Iterator[Markup]:
    """A histogram of the controls. A bin edge lies at the hypothesis's score, so no bar mixes higher and lower ones."""
    own = axis(estimate)
    bins = Counter((axis(score) - own) // BIN for score in scores)
    unit = min(6, (HEIGHT - 4) / max(bins.values(), default=1))
    for index, count in bins.items():
        height, fill = max(2, count * unit), svg.FAINT if index < 0 else svg.INK
        yield tag("rect", x=own + index * BIN + 0.5, y=HEIGHT - height, width=BIN - 1, height=height, fill=fill)


def axis_for(checks: list[CheckRecord], start: float = MARGIN, end: float = WIDTH - MARGIN) -> Axis:
    """An axis for these checks. A very wide interval is cut off, so that it does not squeeze the others."""
    values = [0.0]
    for check in checks:
        values += [value for value in (check.estimate, *limits_of(check)) if value is not None]
        values += check.controls.scores if check.controls else []
    low, high = min(values), max(values)
    reach = max(high - low, 0.5)
    bounds = [bound for check in checks for bound in check.interval or () if bound is not None]
    return Axis.around([*values, *(bound for bound in bounds if low - reach < bound < high + reach)], start, end)


def strips_of(checks: list[CheckRecord]) -> dict[tuple[str, str], list[Strip]]:
    """The strips under each (claim, experiment). Controls' scores have an axis of their own."""
    groups: dict[tuple[str, str], list[tuple[int, CheckRecord]]] = {}
    for number, check in enumerate(checks, 1):
        groups.setdefault((check.claim, check.experiment), []).append((number, check))
    return {key: list(_strips(group)) for key, group in groups.items()}


def _strips(group: list[tuple[int, CheckRecord]]) -> Iterator[Strip]:
    group = sorted(group, key=lambda entry: entry[1].controls is not None)
    for _, run in groupby(group, key=lambda entry: entry[0] if entry[1].controls else 0):
        sharing = dict(run)
        axis, drawn = axis_for(list(sharing.values())), [n for n, one in sharing.items() if one.estimate is not None]
        labelled = {*drawn[ROWS_PER_TICKS - 1 :: ROWS_PER_TICKS], *drawn[-1:]}
        yield from (Strip(number, check, axis, number in labelled) for number, check in sharing.items())


def effects_figure(checks: list[CheckRecord], interval: str) -> Markup:
    """All strips in one figure, with their names and numbers."""
    names = [svg.shortened(check.subject, 480) for check in checks]
    left = 84 + max([200, *map(svg.width_of, names)])
    parts, y = [], 0
    for (claim, experiment), strips in strips_of(checks).items():
        heading = svg.shortened(f"{claim or 'no claim'}, by {spoken(experiment)}", 480)
        parts.append(label(heading, 4, y + 14, "start", svg.INK, font_weight="bold", font_size=12))
        y += 24
        for strip in strips:
            check, status, middle = strip.check, status_of(strip.check), HEIGHT // 2
            look, numbers = look_of(status), f"{effect_of(check)} {interval_of(check)}"
            if check.controls and check.controls.scores:
                numbers = (
                    f"score {estimate_of(check)} ({check.controls.losses} of {len(check.controls.scores)} did as well)"
                )
            row = (
                label(f"{look.mark} {status}", 4, middle, "start", look.colour),
                label(names[strip.number - 1], 76, middle, "start", svg.INK),
                tag("g", *strip.parts(), transform=f"translate({left:.0f})"),
                label(numbers, left + WIDTH, middle, "start", svg.INK),
            )
            parts.append(tag("g", *row, transform=f"translate(0 {y})"))
            y += strip.height
    unit = f"effect {units_of(checks)}" if any(check.in_metric_units for check in checks) else "share of the gap"
    parts.append(label(f"{unit}, with its {interval} (shaded: passing; bars: controls)", left + WIDTH / 2, y + 12))
    return svg.picture("Effects against thresholds and controls", left + WIDTH + 200, y + 24, *parts)
