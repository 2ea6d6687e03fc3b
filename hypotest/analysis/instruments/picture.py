"""A readout as a picture: a heat map for two axes, bars for a ranking, and otherwise a curve."""

from __future__ import annotations

import io
import textwrap
import warnings
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from hypotest.core.errors import InputError
from hypotest.core.terminal import text

if TYPE_CHECKING:
    from hypotest.analysis.instruments.readout import Readout

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
BLUE, ORANGE = "#2166ac", "#e08214"
MOST_BARS, TITLE_WIDTH = 60, 80
MAKER_FIELDS = {"svg": "Creator", "pdf": "Creator", "png": "Software"}  # the metadata that marks a file as ours
MOST_LABELS = 160  # along one axis; beyond this, only some cells are labelled


def _visible(content: object) -> str:
    return text(content).plain


def figure_of(readout: Readout, top: int) -> Figure:
    figure, top = Figure(figsize=(7, 4.5), layout="constrained"), min(top, MOST_BARS)
    figure.suptitle(textwrap.fill(_visible(readout.title), TITLE_WIDTH), fontsize=11, **LITERAL)
    if readout.values.ndim == 1:
        if readout.ranked:
            figure.set_figheight(1.5 + 0.25 * len(readout.largest(top)))
            _bars(figure.subplots(), readout, top)
        else:
            _curve(figure.subplots(), readout)
        return figure
    words = readout.words
    rows, columns = np.minimum(readout.values.shape, MOST_LABELS)
    width = max(7, 2.5 + columns * (0.3 if words is None else 0.65))
    figure.set_size_inches(width + 5 * bool(readout.beside), max(2.2 + 0.13 * rows, min(2.2 + 0.28 * rows, 9)))
    if readout.beside:
        left, right = figure.subplots(1, 2, width_ratios=[width, 4])
        _bars(right, readout, top)
    else:
        left = figure.subplots()
    _heat_map(left, readout, words)
    return figure


def _label(axis: Axis, name: str, labels: list[str]) -> None:
    places = range(0, len(labels), -(-len(labels) // MOST_LABELS))
    turned = axis is axis.axes.xaxis and max(map(len, labels)) > 3
    turn: dict[str, Any] = {"rotation": 50, "ha": "right", "rotation_mode": "anchor"} if turned else {}
    axis.set_ticks(places, [_visible(labels[place]) for place in places], fontsize=8, **turn, **LITERAL)
    axis.set_label_text(name)


def _heat_map(axes: Axes, readout: Readout, words: np.ndarray | None) -> None:
    limit, signed = float(np.nanmax(np.abs(readout.values))) or 1.0, np.nanmin(readout.values) < 0
    colours = matplotlib.colormaps["RdBu" if signed else "Blues"].with_extremes(bad="0.85")
    image = axes.imshow(
        readout.values, colours, aspect="auto", interpolation="nearest", vmin=-limit * signed, vmax=limit
    )
    axes.figure.colorbar(image, ax=axes).set_label(_visible(readout.quantity), **LITERAL)
    for axis, (name, labels) in zip((axes.yaxis, axes.xaxis), readout.axes.items(), strict=True):
        _label(axis, name, labels)
    if words is not None and max(words.shape) <= MOST_LABELS:
        for (row, column), word in np.ndenumerate(words):
            colour = "white" if abs(readout.values[row, column]) > 0.6 * limit else "black"
            style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 7, "in_layout": False}
            axes.text(column, row, _visible(word)[:12], color=colour, **style, **LITERAL)


def _bars(axes: Axes, readout: Readout, top: int) -> None:
    order = readout.largest(top)
    places = np.arange(len(order))
    axes.barh(places, readout.values.flat[order], color=BLUE, label="estimate")
    if readout.interval is not None:
        low, high = readout.interval
        axes.hlines(places, low.flat[order], high.flat[order], color="black", linewidth=1)
    if readout.beside:
        axes.plot(readout.columns[readout.beside].flat[order], places, "D", color=ORANGE, label=readout.beside)
        axes.legend(frameon=False)
    _label(axes.yaxis, "", readout.names.flat[order].tolist())
    axes.axvline(0, color="0.3", linewidth=0.8)
    axes.set_xlabel(_visible(readout.quantity), **LITERAL)
    axes.invert_yaxis()


def _curve(axes: Axes, readout: Readout) -> None:
    ((name, labels),) = readout.axes.items()
    places = np.arange(len(labels))
    axes.plot(places, readout.values, "o-", color=BLUE)
    if readout.interval is not None:
        axes.fill_between(places, *readout.interval, color=BLUE, alpha=0.2, linewidth=0)
    if readout.beside:
        axes.plot(places, readout.columns[readout.beside], "D--", color=ORANGE, label=readout.beside)
        axes.legend(frameon=False)
    _label(axes.xaxis, name, labels)
    axes.set_ylabel(_visible(readout.quantity), **LITERAL)
    axes.grid(alpha=0.3)


def format_of(path: str | PathLike[str]) -> str:
    """The format that the file's name asks for."""
    if (ending := Path(path).suffix.lower())[1:] not in MAKER_FIELDS:
        raise InputError(f"{path}: a picture's name ends in .pdf, .svg or .png.")
    return ending[1:]


def rendered(figure: Figure, format: str) -> bytes:
    """An SVG keeps its text as text, so the viewer's fonts supply any script. A PDF embeds TrueType fonts."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(buffer, format=format, dpi=130, metadata={MAKER_FIELDS[format]: "hypotest"})
    return buffer.getvalue()
