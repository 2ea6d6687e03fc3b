"""A readout in the terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from hypotest.instruments.readout import Readout


def visible(text: str) -> str:
    """The text with control characters spelt out."""
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def table_of(readout: Readout, top: int) -> Group:
    cells = readout.cells(top)
    headers = ["", readout.quantity, *["95% interval"] * (readout.interval is not None), *readout.columns]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False)
    for index, header in enumerate(headers):
        table.add_column(Text(visible(header)), justify="right" if index else "left", overflow="fold")
    for cell in cells:
        table.add_row(*(Text(_written(entry)) for entry in cell.values()))
    measured = np.isfinite(readout.values).sum()
    notes = [f"The {len(cells)} largest of {measured:,}."] * int(len(cells) < measured) + readout.notes
    return Group(Text(visible(readout.title), "bold"), table, *(Text(visible(note), "dim") for note in notes))


def _written(entry: Any) -> str:
    if isinstance(entry, list):
        return " to ".join(map(_written, entry))
    if isinstance(entry, float):
        return f"{entry:z.3f}"
    return "" if entry is None else visible(str(entry))
