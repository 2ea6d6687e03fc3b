"""Reads prompts from JSON Lines, a JSON list, and auto-circuit's prompt files."""

from typing import Any

from hypotest.core.errors import located
from hypotest.core.input_files import json_values
from hypotest.data.answers import ID_COLUMNS
from hypotest.data.auto_circuit import shared_columns
from hypotest.data.columns import Columns, Row
from hypotest.data.given_rows import dict_rows, numbered
from hypotest.data.prompts import is_whole
from hypotest.data.rows import Unchecked


def json_rows(text: str, file: str, columns: Columns) -> tuple[Unchecked, bool]:
    """The rows, placed by their line in JSON Lines and else by a count from 1, and whether this is auto-circuit's."""
    with located(file):
        values = list(json_values(text))
    match values:
        case [(_, list(listed))]:
            return dict_rows(numbered(listed, file), file, columns), False
        case [(_, {"prompts": list(listed)} as document)]:
            with located(file):
                shared = shared_columns(document)
            rows = dict_rows([(f"{file}, prompt {n}", entry) for n, entry in enumerate(listed, 1)], file, columns)
            return Unchecked(rows.entries, lambda entry: _auto_circuit_row(rows.read(entry), shared)), True
    return dict_rows([(f"{file}, line {line}", entry) for line, entry in values], file, columns), False


def _auto_circuit_row(row: Row, shared: Row) -> Row:
    """In such a file, a number in a list of answers is a token id."""

    def name(column: str, value: Any) -> str:
        return ID_COLUMNS.get(column, column) if isinstance(value, list) and any(map(is_whole, value)) else column

    own = {name(column, value): value for column, value in row.items()}
    return own | {column: value for column, value in shared.items() if column not in own}
