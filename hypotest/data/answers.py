"""What an answer or a foil may be: a text, token ids, or a list of alternatives."""

import json
import re
from contextlib import suppress
from typing import Any

from hypotest.core.errors import InputError, located
from hypotest.data.lists import listed_answers
from hypotest.data.prompts import TokenIds, is_whole, plain

Answer = str | TokenIds
ID_COLUMNS = {"answer": "answer_id", "foil": "foil_id"}
_SAVED_LIST = re.compile(r"""\[(["'].*["']|\s*\d+([\s,]+\d+)+)\]""", re.DOTALL)


def alternatives(answer: Any) -> list[Any]:
    """An answer or foil as a list."""
    return [answer] if isinstance(answer, Answer) else answer or []


def word_of(answer: str) -> str:
    """An answer without the one space that may be typed before it. More spaces are indentation, and all stay."""
    return answer if answer.startswith("  ") else answer.removeprefix(" ")


def checked_answer(column: str, given: Any) -> Answer | list[Answer]:
    """A whole number is its text."""
    value = plain(given)
    if isinstance(value, str) and _SAVED_LIST.fullmatch(value):
        raise InputError(
            f"{column} is the text {value!r:.80}, which looks like a list that has been through a CSV file. Give a "
            "real list, or put the text in a list of its own if it is the answer."
        )
    items = [str(item) if is_whole(item) else item for item in (value if isinstance(value, list) else [value])]
    if not items or not all(isinstance(item, Answer) and str(item).strip(" ") for item in items):
        raise InputError(f"{column} must be a text or a list of texts, not {value!r}.")
    return items if isinstance(value, list) else items[0]


def checked_ids(column: str, given: Any) -> TokenIds | list[TokenIds]:
    """One token's id, or a list of alternatives, each an id or the list of ids of an answer of several tokens."""
    with located(column):
        value = _parsed(given) if isinstance(given, str) else plain(given)
    listed = value if isinstance(value, list) else [value]
    sequences = [item if isinstance(item, list) else [item] for item in listed]
    if not sequences or not all(ids and all(map(_is_id, ids)) for ids in sequences):
        raise InputError(f"{column} must be a token id or a list of them, not {given!r:.80}.")
    answers = [TokenIds(tuple(int(float(number)) for number in ids)) for ids in sequences]
    return answers if isinstance(value, list) else answers[0]


def _parsed(cell: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    return listed_answers(cell) or cell


def _is_id(value: Any) -> bool:
    """A spreadsheet may have saved 7 as 7.0."""
    return bool(re.fullmatch(r"\d{1,9}(\.0+)?", str(value)))
