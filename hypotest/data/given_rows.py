"""Reads prompts that are already in memory: dicts, a Hugging Face Dataset or a pandas DataFrame."""

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import Any

from hypotest.core.errors import InputError, located
from hypotest.data.cells import with_lists
from hypotest.data.columns import Columns, Row, is_empty, row_of
from hypotest.data.prompts import plain
from hypotest.data.rows import Unchecked


def given_rows(rows: Any, name: str, places: Sequence[str], columns: Columns) -> Unchecked:
    """What `Task` was given. A plain list of dicts is taken as it is typed."""
    if isinstance(rows, str | PathLike | Mapping) or not isinstance(rows, Iterable):
        raise InputError(
            'Task takes a list of rows, each a dict, a DataFrame or one split of a Dataset, such as data["train"]. '
            "For a file, use Task.from_file(path)."
        )
    if hasattr(rows, "itertuples"):
        return _frame_rows(rows, name, places, columns)
    entries = numbered(rows, name, places)
    if columns.chosen or hasattr(rows, "column_names"):
        return dict_rows(entries, name, columns)
    return Unchecked(entries, lambda row: row)


def numbered(rows: Iterable[Any], name: str, places: Sequence[str] = ()) -> list[tuple[str, Any]]:
    return [(places[index] if places else f"{name}, row {index + 1}", row) for index, row in enumerate(rows)]


def dict_rows(entries: Sequence[tuple[str, Any]], name: str, columns: Columns) -> Unchecked:
    """Rows that have their own names and real lists, as in JSON, Parquet or a Dataset. Empty ones are left out."""
    with located(name):
        columns.check({key: None for _, entry in entries if isinstance(entry, Mapping) for key in entry})

    def read(entry: Any) -> Row:
        if not isinstance(entry, Mapping):
            raise InputError(f"a row is an object with clean, corrupt, answer and foil, not {entry!r:.80}.")
        row = columns.row(entry)
        if isinstance(row.get("clean"), dict):
            raise InputError('a table saved by column must be saved by row (in pandas, orient="records").')
        return row

    kept = [(place, row) for place, row in entries if not isinstance(row, Mapping) or _has_values(row.values())]
    return Unchecked(kept, read)


def _frame_rows(frame: Any, name: str, places: Sequence[str], columns: Columns) -> Unchecked:
    with located(name):
        columns.check(frame.columns)
        filled = columns.filled(frame.columns)
    # A missing cell turns a column of whole numbers into floats, which convert_dtypes undoes.
    cells = frame.convert_dtypes().astype(object).where(frame.notna().to_numpy(), None).to_numpy()
    kept = [(place, row) for place, row in numbered(cells, name, places) if _has_values(row)]
    return Unchecked(kept, lambda row: with_lists(row_of(filled, row)))


def _has_values(cells: Iterable[Any]) -> bool:
    return not all(is_empty(plain(cell)) for cell in cells)
