"""Turns the names and cells of a table into a task's columns and values."""

import math
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from hypotest.core.errors import InputError, choose, unknown
from hypotest.data.answers import ID_COLUMNS
from hypotest.data.prompts import plain
from hypotest.data.sentences import SENTENCES

Row = dict[str, Any]
BUILT_IN = ("clean", "corrupt", *ID_COLUMNS, *ID_COLUMNS.values(), *SENTENCES)
_NEVER_EMPTY = ("clean", "corrupt", "answer", "answer_id")
_SPELLINGS = {
    **{column: column for column in ("clean", "corrupt", "answer", "foil")},
    "corrupted": "corrupt",
    "answers": "answer",
    "wrong_answers": "foil",
}


def is_prompt_column(column: str) -> bool:
    return column in ("clean", "corrupt") or column.startswith("corrupt:")


def column_name(header: object) -> str:
    """The built-in columns in any letter case. Positions, corruptions and variables keep the case of their names."""
    text = "" if header is None else str(header).strip()
    first, colon, name = text.partition(":")
    if colon and _SPELLINGS.get(first.strip().lower()) == "corrupt":
        return f"corrupt:{name.strip()}"
    return _SPELLINGS.get(text.lower(), text)


class Columns:
    """Which of a table's own columns is which of the task's. `chosen` maps the task's to the table's, or to None."""

    def __init__(self, chosen: Mapping[str, str | None] | None = None) -> None:
        if not isinstance(chosen or {}, Mapping):
            raise InputError(f'columns maps the task\'s names to yours, as in {{"clean": "sentence"}}, not {chosen!r}.')
        self.chosen = {column_name(column): header for column, header in (chosen or {}).items()}
        for column in self.chosen:
            if not column.startswith(("@", "corrupt:")):
                choose("column of a task", column, [*BUILT_IN, "cluster", "template", "@NAME", "corrupt:NAME"])
        # A table's own answers give way to chosen ones in either form, and its own prompts to chosen sentences.
        rivals = [*ID_COLUMNS.items(), *((sentence, "clean") for sentence in SENTENCES)]
        self._displaced = {*self.chosen, *(other for one, other in rivals if one in self.chosen)}
        self._displaced |= {text for text, as_ids in ID_COLUMNS.items() if as_ids in self.chosen}

    def of(self, header: object) -> list[str]:
        """The task's columns that one of the table's fills. It also stays a variable under its own name."""
        own, typed = column_name(header), str(header).strip()
        chosen = [column for column, name in self.chosen.items() if name is not None and str(name).strip() == typed]
        given_up = own in self._displaced or (chosen and (own in BUILT_IN or is_prompt_column(own)))
        return chosen if given_up or not own else [*chosen, own]

    def check(self, headers: Iterable[object]) -> None:
        """Raise unless the table has every chosen column."""
        names = [name for header in headers if header is not None and (name := str(header).strip())]
        for column, header in self.chosen.items():
            if header is not None and str(header).strip() not in names:
                raise unknown(f"column to read as {column}:", header, dict.fromkeys(names))

    def filled(self, headers: Iterable[object]) -> list[list[str]]:
        """`of` each header. No column may be filled twice."""
        filled = list(map(self.of, headers))
        counts = Counter(column for columns in filled for column in columns)
        if repeated := [column for column, count in counts.items() if count > 1]:
            raise InputError(f"two columns both mean {repeated[0]!r}. Rename or remove one.")
        return filled

    def row(self, cells: Mapping[Any, Any]) -> Row:
        return row_of(self.filled(cells), cells.values())


def row_of(filled: Iterable[list[str]], cells: Iterable[Any]) -> Row:
    """A row from the cells and the columns that each fills, without empty optional cells."""
    pairs = ((column, plain(cell)) for columns, cell in zip(filled, cells, strict=False) for column in columns)
    return {column: value for column, value in pairs if column in _NEVER_EMPTY or not is_empty(value)}


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip(" ")
    return value is None or value == [] or (isinstance(value, float) and math.isnan(value))


def no_column(column: str, row: Mapping[str, Any]) -> str:
    """The end of an error: which columns there are, and how to name one of them."""
    present = textwrap.shorten(", ".join(map(repr, row)), 400, placeholder=" and more")
    texts = [name for name, value in row.items() if isinstance(value, str | list)]
    guess = max(texts, key=lambda name: len(str(row[name]))) if texts and column == "clean" else "NAME"
    as_ids = f" For token ids, it is --column {ID_COLUMNS[column]}=NAME." if column in ID_COLUMNS else ""
    return (
        f"there is no {column!r} column, only {present or 'an empty row'}. Name yours, as in --column "
        f"{shlex.quote(f'{column}={guess}')} (in Python, columns={{{column!r}: {guess!r}}}).{as_ids}"
    )
