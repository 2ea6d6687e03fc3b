"""A readout in the terminal: a grid, a list of cells, or both."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import RenderableType
from rich.table import Table

from hypotest.report.terminal import Section, table, text

if TYPE_CHECKING:
    from hypotest.instruments.readout import Readout

GRID_COLUMNS = 7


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
    """Of too many columns, it keeps those with the largest values or, for words, the last."""
    (side, rows), (across, labels) = readout.axes.items()
    words = readout.words
    order = np.argsort(np.nanmax(np.abs(readout.values), axis=0)) if words is None else np.arange(len(labels))
    kept = np.sort(order[-GRID_COLUMNS:])
    entries = (readout.values if words is None else words)[:, kept].tolist()
    lines = [[name, *line] for name, line in zip(rows, entries, strict=True)]
    grid = _table([side, *(labels[column] for column in kept)], lines)
    note = f"Cells: {readout.quantity if words is None else 'tokens'}, by {side} (down) and {across} (across)."
    if len(kept) < len(labels):
        which = "with the largest values" if words is None else "that come last"
        note += f" Of {len(labels)} columns, these are the {len(kept)} {which}."
    return [grid, text(note, "dim")]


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
