"""What one row of a task must look like."""

import re
import textwrap
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from hypotest.core.errors import InputError
from hypotest.data.positions import checked_position

Row = dict[str, Any]
REQUIRED_COLUMNS = ("clean", "corrupt", "answer")
_SAVED_LIST = re.compile(r"""\[(["'].*["']|\s*\d+([\s,]+\d+)+)\]""", re.DOTALL)


def prompt_columns(row: Mapping[str, Any]) -> list[str]:
    return [column for column in row if column in ("clean", "corrupt") or column.startswith("corrupt:")]


def alternatives(answer: str | list[str] | None) -> list[str]:
    """An answer or foil as a list."""
    return [answer] if isinstance(answer, str) else answer or []


def word_of(answer: str) -> str:
    """An answer without the one space that may be typed before it. More spaces are indentation, and all stay."""
    return answer if answer.startswith("  ") else answer.removeprefix(" ")


def checked_row(given: Mapping[str, Any]) -> Row:
    """A copy of the row in its normal form."""
    if not isinstance(given, Mapping):
        raise InputError(f"a row is a dict with clean, corrupt, answer and foil, not {given!r}.")
    row = {str(column): value for column, value in given.items()}
    for column in REQUIRED_COLUMNS:
        if column not in row:
            present = textwrap.shorten(", ".join(map(repr, row)), 300, placeholder=" and more")
            raise InputError(f"there is no {column!r} column, only {present or 'an empty row'}.")
    for column in prompt_columns(row):
        if not isinstance(row[column], str) or not row[column].strip():
            raise InputError(f"{column} must be a prompt, not {row[column]!r}.")
        if column != "clean" and row[column].removesuffix(" ") == row["clean"].removesuffix(" "):
            raise InputError(f"clean and {column} are the same prompt, {row[column]!r}, so there is nothing to patch.")
    for column in row.keys() & {"answer", "foil"}:
        row[column] = _answer(column, row[column])
    answers, foils = ({word_of(text) for text in alternatives(row.get(column))} for column in ("answer", "foil"))
    if answers & foils:
        raise InputError(f"{min(answers & foils)!r} is both the answer and the foil.")
    for column in row:
        if column.startswith("@"):
            row[column] = checked_position(column, row[column])
    return row


def _answer(column: str, value: Any) -> str | list[str]:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, str) and _SAVED_LIST.fullmatch(value):
        raise InputError(
            f"{column} is the text {value!r:.80}, which looks like a list that has been through a CSV file. Give a "
            "real list, or put the text in a list of its own if it is the answer."
        )
    listed = list(value) if isinstance(value, list | tuple) else [value]
    texts = [str(item) if isinstance(item, Integral) and not isinstance(item, bool) else item for item in listed]
    if not texts or not all(isinstance(text, str) and text.strip(" ") for text in texts):
        raise InputError(f"{column} must be a text or a list of texts, not {value!r}.")
    return texts if isinstance(value, list | tuple) else texts[0]
