"""Reads prompts from Parquet and xlsx. Both are compressed, so their limits hold for what they unpack to."""

import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hypotest.core.errors import InputError
from hypotest.data.columns import Columns
from hypotest.data.given_rows import dict_rows, numbered
from hypotest.data.rows import Unchecked
from hypotest.data.tables import HEADER_LINES, header_rank, table_rows

UNPACKED_MEGABYTES = 200
MOST_CELLS = 5_000_000
BATCH_ROWS = 256


def parquet_rows(file: Path, columns: Columns) -> Unchecked:
    from pyarrow import parquet

    rows: list[dict[str, Any]] = []
    with file.open("rb") as opened, _reading_as("Parquet", file):
        table, size = parquet.ParquetFile(opened), 0
        groups = map(table.metadata.row_group, range(table.num_row_groups))
        cells = table.metadata.num_rows * len(table.schema_arrow)
        _check_size(file, sum(group.total_byte_size for group in groups), cells)
        for batch in table.iter_batches(BATCH_ROWS):  # A repeated value is stored once, so the total can be larger.
            _check_size(file, size := size + batch.nbytes)
            rows += batch.to_pylist()
    columns.filled(table.schema_arrow.names)
    return dict_rows(numbered(rows, str(file)), str(file), columns)


def xlsx_rows(file: Path, columns: Columns) -> Unchecked:
    """The table is on the first sheet that has a header."""
    with _reading_as("xlsx", file):
        sheets = _sheets(file)
    lines = [(title, index, cells) for title, rows in sheets.items() for index, cells in enumerate(rows[:HEADER_LINES])]
    if not lines:
        raise InputError(f"{file} is empty.")
    title, start, header = max(lines, key=lambda line: header_rank(line[2], columns))
    placed = numbered(sheets[title], f"{file}, sheet {title!r}")
    return table_rows(placed[start][0], header, placed[start + 1 :], columns, "Give each column a name.")


def _sheets(file: Path) -> dict[str, list[list[Any]]]:
    """Each visible sheet's rows, with formulas as their saved values."""
    import openpyxl

    with zipfile.ZipFile(file) as archive:
        _check_size(file, sum(member.file_size for member in archive.infolist()))
    sheets: dict[str, list[list[Any]]] = {}
    cells = 0
    with (
        warnings.catch_warnings(action="ignore"),  # They are about styles and drawings.
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
            sheet.reset_dimensions()  # Some programs state a wrong size, which would cut the table short.
            for row in sheet.values:
                _check_size(file, cells=(cells := cells + max(len(row), 1)))
                sheets.setdefault(sheet.title, []).append(list(row))
    return sheets


def _check_size(file: Path, size: int = 0, cells: int = 0) -> None:
    if size > UNPACKED_MEGABYTES * 10**6 or cells > MOST_CELLS:
        raise InputError(
            f"{file} unpacks to more than the limit of {UNPACKED_MEGABYTES} MB or {MOST_CELLS:,} cells. Save fewer "
            "rows or columns."
        )


@contextmanager
def _reading_as(kind: str, file: Path) -> Iterator[None]:
    """The libraries raise errors of many types on a damaged file."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{file} cannot be read as {kind}: {str(error).rstrip('.')}.") from error
