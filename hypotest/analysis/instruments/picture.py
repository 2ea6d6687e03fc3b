"""A readout as an SVG picture: a heat map for two axes, bars for a ranking, and otherwise a curve."""

from __future__ import annotations

import textwrap
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from markupsafe import Markup

from hypotest.drawing import svg
from hypotest.drawing.chart import MOST_NAMES, TICK_FONT, Axis, dots, frame, legend_line, turned
from hypotest.drawing.heat import heat_image
from hypotest.drawing.svg import BLUE, INK, ORANGE, label, path, tag, through

if TYPE_CHECKING:
    from hypotest.analysis.instruments.readout import Readout

MOST_BARS, TITLE_CHARACTERS = 60, 70
WIDTH, HEIGHT = 400, 240  # of a plotting area, in pixels, unless its labels need more
LINE, MARGIN, WORD_CELL = 18, 10, 68


class Panel(NamedTuple):
    """Elements that are drawn from the top left corner, and the room that they take."""

    parts: list[Markup]
    width: float
    height: float


def picture_of(readout: Readout, top: int) -> Markup:
    top = min(top, MOST_BARS)
    if readout.values.ndim == 2:
        panels = [_heat_map(readout), _bars(readout, top)] if readout.beside else [_heat_map(readout)]
    else:
        panels = [_bars(readout, top) if readout.ranked else _curve(readout)]
    lines = textwrap.wrap(svg.visible(readout.title), TITLE_CHARACTERS)
    parts, x, y = [], float(MARGIN), LINE * (len(lines) + 1)
    for panel in panels:
        parts.append(tag("g", *panel.parts, transform=f"translate({x:.0f} {y})"))
        x += panel.width + MARGIN
    width = max([x, *(svg.width_of(line, 13) for line in lines)])
    parts += [label(line, width / 2, LINE * row, fill=INK, font_size=13) for row, line in enumerate(lines, 1)]
    height = y + max(panel.height for panel in panels)
    return svg.picture(readout.title, width, height, tag("rect", width=width, height=height, fill="white"), *parts)


def _beside(y: Axis, x: Axis) -> Axis:
    """The x axis, moved right to make room for the y axis's ticks and for its own first slanted name."""
    left = round(max(y.widest_tick + 28, 0.65 * x.widest_tick if x.slanted else 0))
    return replace(x, start=left, end=left + x.end)


def _heat_map(readout: Readout) -> Panel:
    ((y_label, rows), (x_label, columns)), values = readout.axes.items(), readout.values
    words = readout.words if max(values.shape) <= MOST_NAMES else None
    down, across = min(len(rows), MOST_NAMES), min(len(columns), MOST_NAMES)
    y = Axis.of_names(rows, 0, max(100, 12 * down, min(22 * down, 560)))
    x = _beside(y, Axis.of_names(columns, 0, max(WIDTH, across * (16 if words is None else WORD_CELL))))
    limit = float(np.abs(values[np.isfinite(values)]).max(initial=0)) or 1.0
    lowest = -limit if (values < 0).any() else 0.0
    parts = [heat_image(values / limit, x.start, 0, x.end - x.start, y.end), *frame(x, y, x_label, y_label)]
    for (row, column), word in np.ndenumerate(words) if words is not None else ():
        colour = "white" if abs(values[row, column]) > 0.5 * limit else INK
        parts.append(label(svg.shortened(word, WORD_CELL, size=9), x(column), y(row), fill=colour, font_size=9))
    scale = Axis(lowest, limit, y.end, 0)
    right = x.end + 44 + scale.widest_tick
    parts.append(heat_image(np.linspace([1], [lowest / limit], 128), x.end + 14, 0, 14, y.end))
    parts += [label(tick, x.end + 32, at, "start", font_size=TICK_FONT) for at, tick in scale.ticks()]
    parts.append(label(readout.quantity, 0, 0, fill=INK, transform=turned(right, y.end / 2, -90)))
    return Panel(parts, right + MARGIN, y.end + x.depth)


def _bars(readout: Readout, top: int) -> Panel:
    order = readout.largest(top)
    values = readout.values.flat[order]
    ends = [end.flat[order] for end in readout.interval or ()]
    others = readout.columns[readout.beside].flat[order] if readout.beside else np.zeros(0)
    y = Axis.of_names(readout.names.flat[order].tolist() or [""], 0, LINE * max(len(order), 2))
    x = _beside(y, Axis.around(np.concatenate([[0], values, *ends, others]), 0, WIDTH))
    parts = list(frame(x, y, readout.quantity, ""))
    for row, value in enumerate(values):
        left, right = sorted((x(0), x(value)))
        parts.append(tag("rect", x=left, y=y(row) - 7, width=right - left, height=14, fill=BLUE))
    for row, interval in enumerate(zip(*ends, strict=True)):
        parts.append(path(through((x(end), y(row)) for end in interval if not np.isnan(end)), INK))
    parts.append(path(f"M{x(0):.1f} 0V{y.end}", svg.MUTED))
    height = y.end + x.depth
    if readout.beside:
        parts.append(dots(((x(value), y(row)) for row, value in enumerate(others) if np.isfinite(value)), ORANGE, 8))
        parts += legend_line("estimate", x.start, height + 6, BLUE, 10)
        parts.append(dots([(x.start + 110, height + 6)], ORANGE, 8))
        parts.append(label(readout.beside, x.start + 120, height + 6, "start"))
    return Panel(parts, x.end + MARGIN, height + (LINE if readout.beside else 0))


def _curve(readout: Readout) -> Panel:
    ((x_label, names),) = readout.axes.items()
    others = readout.columns[readout.beside] if readout.beside else np.zeros(0)
    y = Axis.around(np.concatenate([readout.values, *(readout.interval or ()), others]), HEIGHT, 0)
    x = _beside(y, Axis.of_names(names, 0, max(WIDTH, 16 * min(len(names), MOST_NAMES))))

    def points(values: np.ndarray) -> list[tuple[float, float]]:
        return [(x(index), y(value)) for index, value in enumerate(values) if np.isfinite(value)]

    parts, height = list(frame(x, y, x_label, readout.quantity)), HEIGHT + x.depth
    if readout.interval is not None:
        low, high = map(points, readout.interval)
        parts.append(path(through(low + high[::-1]), "none", fill=BLUE, fill_opacity=0.2))
    parts += [path(through(points(readout.values)), BLUE, 2), dots(points(readout.values), BLUE, 7)]
    if readout.beside:
        parts += [path(through(points(others)), ORANGE, 1.5, stroke_dasharray="4 3"), dots(points(others), ORANGE, 6)]
        parts += legend_line(readout.beside, x.start, height + 6, ORANGE, 1.5, "4 3")
    return Panel(parts, x.end + MARGIN, height + (LINE if readout.beside else 0))
