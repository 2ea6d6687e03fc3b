"""What every instrument returns: labelled numbers that show themselves as a table, a picture or JSON."""

from __future__ import annotations

import base64
import io
import json
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import Console, RenderableType

from hypotest.analysis.instruments.picture import picture_of
from hypotest.analysis.instruments.table import table_of
from hypotest.core.errors import InputError
from hypotest.core.record_files import write_atomically
from hypotest.drawing.files import format_of, rendered

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TOP = 15


@dataclass(repr=False, eq=False)
class Readout:
    """`values` has one or two axes, labelled by `axes`. Every other array has its shape. NaN means not measured.

    `names` has each cell's name. `columns` holds further numbers or text for each cell, and `beside` names the column
    that the picture plots next to the values, such as exact effects next to estimates. A `ranked` readout lists its
    largest values first; any other keeps its order. `as_grid` prints two axes as a grid, and not as a list of cells.
    """

    title: str
    quantity: str
    axes: dict[str, list[str]]
    names: np.ndarray
    values: np.ndarray
    interval: tuple[np.ndarray, np.ndarray] | None = None
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    beside: str | None = None
    ranked: bool = True
    as_grid: bool = False
    notes: list[str] = field(default_factory=list)

    def __getitem__(self, name: object) -> float:
        """The value of the cell with this name, such as "a9.h9@END"."""
        found = self.values[self.names == str(name)]
        if not found.size:
            raise InputError(f"{self.title}: there is no {str(name)!r}. The names are such as {self.top(1)[0]!r}.")
        return float(found[0])

    @property
    def words(self) -> np.ndarray | None:
        """The first column of text, if there is one."""
        return next((column for column in self.columns.values() if column.dtype.kind == "U"), None)

    def largest(self, count: int | None = TOP) -> np.ndarray:
        """The flat indices of the measured cells, by falling absolute value."""
        order = np.argsort(-np.abs(self.values), axis=None, kind="stable")
        return order[: np.isfinite(self.values).sum()][:count]

    def top(self, count: int | None = TOP) -> list[str]:
        """The names of the cells with the largest absolute values."""
        return self.names.flat[self.largest(count)].tolist()

    def cells(self, top: int | None = None) -> list[dict[str, Any]]:
        """Each measured cell's name, value, interval and columns. `top` shortens a ranked readout."""
        cells = []
        for index in self.largest(top) if self.ranked else np.flatnonzero(np.isfinite(self.values)):
            cell = {"name": self.names.item(index), "value": self.values.item(index)}
            if self.interval is not None:
                bounds = [_or_none(bound.item(index)) for bound in self.interval]
                cell["interval"] = None if None in bounds else bounds
            cells.append(cell | {name: _or_none(column.item(index)) for name, column in self.columns.items()})
        return cells

    def to_json(self, **provenance: Any) -> str:
        grid = np.where(np.isfinite(self.values), self.values.astype(object), None)  # type: ignore[call-overload]
        described = {"format": 1, **provenance, "title": self.title, "quantity": self.quantity, "notes": self.notes}
        return json.dumps(described | {"axes": self.axes, "values": grid.tolist(), "cells": self.cells()})

    def table(self, top: int = TOP) -> RenderableType:
        """For a rich console. `print(readout)` gives the same as plain text."""
        return table_of(self, top)

    def figure(self, top: int = TOP) -> Figure:
        """The picture as a Matplotlib figure of shapes and text, in pixel coordinates."""
        from hypotest.drawing.export import figure_of

        return figure_of(picture_of(self, top))

    def save(self, path: str | PathLike[str], top: int = TOP) -> None:
        """Write the picture, as SVG, PDF or PNG by the file's ending."""
        write_atomically(Path(path), rendered(picture_of(self, top), format_of(path)))

    def __rich__(self) -> RenderableType:
        return self.table()

    def __repr__(self) -> str:
        console = Console(file=(text := io.StringIO()), width=120, color_system=None, force_jupyter=False)
        console.print(self.table())
        return text.getvalue().rstrip()

    def _repr_png_(self) -> str:
        return base64.b64encode(rendered(picture_of(self, TOP), "png")).decode()


def _or_none(entry: Any) -> Any:
    return None if isinstance(entry, float) and not np.isfinite(entry) else entry
