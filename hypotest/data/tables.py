"""Finds the header and the rows in a grid of cells, as people type them and spreadsheets save them."""

from collections.abc import Iterable, Sequence
from typing import Any

from hypotest.core.errors import InputError, located
from hypotest.data.cells import with_lists
from hypotest.data.columns import BUILT_IN, Columns, Row, column_name, row_of
from hypotest.data.rows import Unchecked
from hypotest.data.sentences import GOOD

HEADER_LINES = 50  # how far down the header may be
Cells = Sequence[Any]


def header_rank(cells: Cells, columns: Columns) -> int:
    """How much a line is like the header, which is the first of the highest rank. Lines above it are titles."""
    named = {column for cell in cells for column in columns.of(cell)}
    if named.isdisjoint(("clean", GOOD)):
        return min(len(list(filter(column_name, cells))), 2)
    return 3 + (len(named.intersection(BUILT_IN)) > 1) + ("corrupt" in named)


def table_rows(place: str, header: Cells, body: Iterable[tuple[str, Cells]], columns: Columns, cure: str) -> Unchecked:
    """`place` is the header's, and `cure` is the advice for a row with too many cells."""
    with located(place):
        columns.check(header)
        filled = columns.filled(header)
    width = max((index + 1 for index, name in enumerate(header) if column_name(name)), default=0)

    def read(cells: Cells) -> Row:
        if {"clean", "corrupt"} <= {column for cell in cells for column in columns.of(cell)}:
            raise InputError("this is a second header, with other columns than the first. Keep one table in a file.")
        if any(map(column_name, cells[width:])):
            raise InputError(f"the row has {len(cells)} cells, and the header has {width}. {cure}")
        return with_lists(row_of(filled, cells))

    def is_data(cells: Cells) -> bool:
        """Not an empty row, a rule, or the header again, as in files that were joined."""
        names = _names(cells)
        return any(name.strip("-:") for name in names) and names != _names(header)

    return Unchecked([(where, cells) for where, cells in body if is_data(cells)], read)


def _names(cells: Cells) -> list[str]:
    return list(filter(None, map(column_name, cells)))
