"""What a position column, such as `@S2`, may hold."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from hypotest.core.errors import InputError
from hypotest.core.sites import BUILT_IN_POSITIONS, parse_position


@dataclass(frozen=True)
class Character:
    """A position given as a character of the clean prompt, so that it holds under any tokenizer."""

    index: int


def checked_position(column: str, value: Any) -> int | Character:
    name = column[1:]
    if not name.isidentifier():
        raise InputError(f"{column!r} is not a position's name. Use letters, digits and _, as in @S2.")
    if parse_position(name) in BUILT_IN_POSITIONS:
        raise InputError(f"the position {parse_position(name)} always exists, and cannot be set by column {column}.")
    return value if isinstance(value, Character) else token_index(column, value)


def token_index(column: str, value: Any) -> int:
    """A whole number from 0, as a spreadsheet may have saved it: 9, "9", 9.0 or "9E+00"."""
    with suppress(ValueError):
        if (number := float(str(value))).is_integer() and number >= 0:
            return int(number)
    raise InputError(f"{column} must be a token index from 0, not {value!r}.")
