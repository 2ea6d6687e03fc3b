"""A readout in the terminal: a grid, a list of cells, or both."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import RenderableType
from rich.table import Table

from hypotest.core.terminal import Section, table, text

if TYPE_CHECKING:
    from hypotest.analysis.instruments.readout import Readout

GRID_COLUMNS, ROW_LEADERS = 7, 3


def table_of(readout: Readout, top: int) -> Section:
    body = _grid(readout) if readout.as_grid else []
    if not readout.as_grid or readout.interval is not None:
        body += _listing(readout, top)
    return Section(text(readout.title, "bold"), [*body, *(text(note, "dim") for note in readout.notes)])


def _listing(readout: Readout, top: int) -> list[RenderableType]:
    cells, measured = readout.cells(top), np.isfinite(readout.values).sum()
    headers = ["", readout.quantity, *["95% interval"] * (readout.interval is not None), *readout.columns]
    listing = _table(headers, [list(cell.values()) for cell in cells])
    return [listing, text(f"The {len(cells)} largest of {measured:,}.", "dim")] if len(cells) < measured else [listing]


def _grid(readout: Readout) -> list[RenderableType]:
    """A grid that is too wide is cut to its last columns if it holds tokens, and otherwise to each row's largest."""
    (side, rows), (across, labels) = readout.axes.items()
    words, wide = readout.words, len(labels) > GRID_COLUMNS
    if wide and words is None:
        headers, lines = [across, readout.quantity] * ROW_LEADERS, [_leaders(row, labels) for row in readout.values]
        note = f"The {ROW_LEADERS} largest for each {side}."
    else:
        headers = labels[-GRID_COLUMNS:]
        lines = (readout.values if words is None else words)[:, -GRID_COLUMNS:].tolist()
        note = f"Cells: {readout.quantity if words is None else 'tokens'}, by {side} (down) and {across} (across)."
        note += f" These are the last {GRID_COLUMNS} of {len(labels)}." * wide
    grid = _table([side, *headers], [[name, *line] for name, line in zip(rows, lines, strict=True)])
    return [grid, text(note, "dim")]


def _leaders(values: np.ndarray, labels: list[str]) -> list[Any]:
    order = np.argsort(-np.abs(values), kind="stable")[: min(ROW_LEADERS, np.isfinite(values).sum())]
    return [entry for index in order for entry in (labels[index], values.item(index))]


def _table(headers: list[str], lines: list[list[Any]]) -> Table:
    made = table()
    for index, header in enumerate(headers):
        made.add_column(text(header), justify="right" if index else "left", overflow="fold")
    for line in lines:
        made.add_row(*(text(_written(entry)) for entry in line))
    return made


def _written(entry: Any) -> str:
    if isinstance(entry, list):
        return " to ".join(map(_written, entry))
    if isinstance(entry, float):
        return f"{entry:z.3f}" if np.isfinite(entry) else ""
    return "" if entry is None else str(entry)
