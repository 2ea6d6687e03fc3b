"""Reads the cells of a table that holds text alone, where a list of answers, ids or messages was saved as text."""

import re
from typing import Any

from hypotest.core.errors import InputError, located
from hypotest.data.columns import Row, is_prompt_column
from hypotest.data.lists import listed_answers, listed_messages

# Token ids, tokens or chat messages, as Python, NumPy or torch prints them.
_PRINTED_LIST = r"""\[(\[?\s*\d[\d\s,.]*\]?|["'].*["']|\s*\{\s*["'].*\}\s*)\]"""
_NOT_TEXT = re.compile(rf"{_PRINTED_LIST}|(tensor|array)\({_PRINTED_LIST}(,\s*\w+=.*)?\)", re.DOTALL)


def with_lists(row: Row) -> Row:
    return {column: _value(column, cell) if isinstance(cell, str) else cell for column, cell in row.items()}


def _value(column: str, cell: str) -> Any:
    with located(column):
        if column in ("answer", "foil"):
            return cell if (answers := listed_answers(cell)) is None else answers
        return _listed_prompt(cell.strip()) if is_prompt_column(column) and _NOT_TEXT.fullmatch(cell.strip()) else cell


def _listed_prompt(cell: str) -> list[Any]:
    if messages := listed_messages(cell):
        return messages
    if re.match(r"(\w+\()?\[\s*\d", cell) and (ids := listed_answers(cell)) and all(map(str.isdecimal, ids)):
        return list(map(int, ids))
    raise InputError(
        f"{cell!r:.60} is a list, but not one of token ids or of chat messages. If this is the prompt's text, save "
        "the rows as JSON Lines."
    )
