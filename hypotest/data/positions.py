"""What a position column, such as `@S2`, may hold."""

import ast
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from hypotest.core.errors import InputError, choose, located
from hypotest.core.sites import BUILT_IN_POSITIONS, parse_position
from hypotest.data.lists import listed_answers


@dataclass(frozen=True)
class Character:
    """A template's slot, given by its last character in the clean prompt so that it holds under any tokenizer.

    `start` is its first character, and `elsewhere` the same slot in each of the row's other prompts, by their text.
    """

    index: int
    start: int = field(repr=False, compare=False)
    elsewhere: dict[str, "Character"] = field(default_factory=dict, repr=False, compare=False)


Place = int | str | list[int | str] | Character  # a token index, a piece of the prompt, several of those, or a slot


def checked_position(column: str, value: Any) -> Place | dict[str, Place]:
    """A place in the clean prompt, or a dict with one for each of several prompts."""
    name = column[1:]
    if not name.isidentifier():
        raise InputError(f"{column!r} is not a position's name. Use letters, digits and _, as in @S2.")
    if parse_position(name) in BUILT_IN_POSITIONS:
        raise InputError(f"the position {parse_position(name)} always exists, and cannot be set by column {column}.")
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError, SyntaxError, TypeError):
            value = saved if isinstance(saved := ast.literal_eval(value.strip()), dict) else value
    if not isinstance(value, Mapping):
        return _place(column, value)
    places = {str(prompt): _place(column, place) for prompt, place in value.items() if place is not None}
    if "clean" not in places:
        raise InputError(f"{column} has no place in the clean prompt. Write it like {{'clean': 3, 'corrupt': 4}}.")
    return places


def _place(column: str, value: Any) -> Place:
    if isinstance(value, Character):
        return value
    if isinstance(value, str):
        with located(column):
            value = value if (listed := listed_answers(value)) is None else listed
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple | range) and len(value):
        return [_index_or_piece(column, item) for item in value]
    return _index_or_piece(column, value)


def _index_or_piece(column: str, value: Any) -> int | str:
    number = _number(value)
    if number is not None and number.is_integer():
        return int(number)
    if number is None and isinstance(value, str) and value.strip():
        return value
    raise InputError(f"{column} must be a token index, a piece of the prompt or a list of them, not {value!r}.")


def token_index(column: str, value: Any) -> int:
    """A whole number from 0."""
    if (number := _number(value)) is None or not number.is_integer() or number < 0:
        raise InputError(f"{column} must be a token index from 0, not {value!r}.")
    return int(number)


def _number(value: Any) -> float | None:
    """As a spreadsheet may have saved it: 9, "9", 9.0 or "9E+00"."""
    with suppress(ValueError):
        if math.isfinite(number := float(str(value))):
            return number
    return None


def places_of(row: Mapping[str, Any], name: str) -> dict[str, Place]:
    """A position's place in each of the row's prompts for which one is given."""
    given, corruptions = row[f"@{name}"], [column for column in row if column.partition(":")[0] == "corrupt"]
    if isinstance(given, Character):
        found = {column: given.elsewhere.get(str(row[column])) for column in corruptions}
        return {"clean": given, **{column: slot for column, slot in found.items() if slot}}
    if not isinstance(given, dict):
        return {"clean": given}
    for column in given:
        choose(f"prompt in @{name}:", column, ["clean", *corruptions])
    for column in corruptions:  # Task.with_corruption puts another prompt in the column "corrupt"
        if column != "corrupt" and row[column] == row.get("corrupt"):
            others = {prompt: place for prompt, place in given.items() if prompt != "corrupt"}
            return others | {"corrupt": given[column]} if column in given else others
    return given
