"""Turns the names and cells of a prompt file into a task's columns and values."""

import math
from collections import Counter
from collections.abc import Iterable
from typing import Any

from hypotest.core.errors import InputError
from hypotest.data.rows import REQUIRED_COLUMNS, Row

_SPELLINGS = {
    **{column: column for column in (*REQUIRED_COLUMNS, "foil")},
    "corrupted": "corrupt",
    "answers": "answer",
    "wrong_answers": "foil",
}


def column_name(header: str) -> str:
    """The built-in columns in any letter case. Positions, corruptions and variables keep the case of their names."""
    text = header.strip()
    first, colon, name = text.partition(":")
    if colon and _SPELLINGS.get(first.strip().lower()) == "corrupt":
        return f"corrupt:{name.strip()}"
    return _SPELLINGS.get(text.lower(), text)


def column_names(headers: Iterable[str]) -> list[str]:
    columns = [column_name(header) for header in headers]
    if repeated := [column for column, count in Counter(columns).items() if column and count > 1]:
        raise InputError(f"two columns both mean {repeated[0]!r}. Rename or remove one.")
    return columns


def row_of(cells: Iterable[tuple[str, Any]]) -> Row:
    """A row from (column, value) pairs, without unnamed columns and empty optional cells."""
    return {column: value for column, value in cells if column in REQUIRED_COLUMNS or (column and not _empty(value))}


def _empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip(" ")
    return value is None or value == [] or (isinstance(value, float) and math.isnan(value))
