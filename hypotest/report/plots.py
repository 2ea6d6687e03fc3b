"""A check's scatter plot of prompts, and its curve (such as steering's dose-response curve)."""

from itertools import cycle

from markupsafe import Markup

from hypotest.core.record import Curve
from hypotest.drawing import svg
from hypotest.drawing.chart import Axis, dots, frame, legend_line
from hypotest.drawing.svg import BLUE, path, tag, through
from hypotest.report.formatting import spoken
from hypotest.report.looks import PASSING
from hypotest.report.spread import Spread

WIDTH, HEIGHT = 360, 250
LEFT, RIGHT, TOP, BOTTOM = 54, WIDTH - 10, 10, HEIGHT - 40
BACKGROUNDS = [("#7b8494", None), (svg.ORANGE, "4 3"), ("#8a5cb8", "1 3")]
MOST_LINES = 100  # control curves of each kind


def spread_figure(spread: Spread, metric: str) -> Markup:
    """A dot for each prompt. A threshold is a share of the gap, so it is a line through the origin."""
    x = Axis.around([0, *(point.x for point in spread.points)], LEFT, RIGHT)
    limits = [limit for limit in (spread.above, spread.below) if limit is not None]
    heights = [limit * end for limit in limits for end in (x.low, x.high)]
    y = Axis.around([0, *heights, *(point.y for point in spread.points)], BOTTOM, TOP)

    def border(limit: float | None, otherwise: float, start: float = x.low) -> list[tuple[float, float]]:
        return [(x(end), otherwise if limit is None else y(limit * end)) for end in (start, x.high)]

    start = 0 if len(limits) == 2 else x.low
    region = through([*border(spread.above, BOTTOM, start), *border(spread.below, TOP, start)[::-1]])
    worst, many = spread.worst(), len(spread.points) > 200
    return svg.picture(
        f"Each prompt's {spread.y_label} against its {spread.x_label}",
        WIDTH,
        HEIGHT,
        *([path(region, "none", fill=PASSING)] if limits else []),
        *frame(x, y, f"{spread.x_label} ({spoken(metric)})", f"{spread.y_label} ({spoken(metric)})"),
        *(path(through(border(limit, 0)), svg.INK, stroke_dasharray="3 2") for limit in limits),
        dots(((x(point.x), y(point.y)) for point in spread.points), BLUE, 3 if many else 5, 0.7),
        *(
            tag("circle", tag("title", f"row {p.prompt.row}"), cx=x(p.x), cy=y(p.y), r=5, fill="none", stroke=svg.INK)
            for p in worst
        ),
    )


def curve_figure(curve: Curve) -> Markup:
    behind = {name: lines for name, lines in curve.background.items() if lines}
    x = Axis.around(curve.x, LEFT, RIGHT)
    values = [value for lines in behind.values() for line in lines[:MOST_LINES] for value in line]
    y = Axis.around([*curve.y, *values], BOTTOM, TOP)

    def points(line: list[float]) -> list[tuple[float, float]]:
        return [(x(across), y(up)) for across, up in zip(curve.x, line, strict=False)]

    parts = list(frame(x, y, curve.x_label, curve.y_label))
    keys: list[tuple[str, str, float, str | None]] = [("the hypothesis", BLUE, 2.5, None)]
    for (name, lines), (colour, dashes) in zip(behind.items(), cycle(BACKGROUNDS)):
        steps = "".join(through(points(line)) for line in lines[:MOST_LINES])
        parts.append(path(steps, colour, stroke_opacity=0.45, stroke_dasharray=dashes))
        count = f"{MOST_LINES} of {len(lines)}" if len(lines) > MOST_LINES else len(lines)
        keys.append((f"{svg.shortened(name, 220)} ({count})", colour, 1.2, dashes))
    parts += [path(through(points(curve.y)), BLUE, 2.5), dots(points(curve.y), BLUE, 7)]
    keys = keys if behind else []
    for index, (name, colour, width, dashes) in enumerate(keys):
        parts += legend_line(name, LEFT, HEIGHT + 10 + 16 * index, colour, width, dashes)
    return svg.picture(f"{curve.y_label} against {curve.x_label}", WIDTH, HEIGHT + 4 + 16 * len(keys), *parts)
