"""The error for bad input, and helpers that word it."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral


class InputError(ValueError):
    """Something that the user wrote is wrong. The message names the cause and the place."""


def unknown(kind: str, given: object, choices: Iterable[str]) -> InputError:
    """The error for a name that is not one of `choices`, with the nearest one."""
    names = list(choices)
    folded = {name.casefold(): name for name in names}
    nearest = difflib.get_close_matches(str(given).casefold(), folded, n=1, cutoff=0.5)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    return InputError(f"unknown {kind} {given!r}.{hint} The choices are: {', '.join(names) or 'none'}.")


def choose(kind: str, given: object, choices: Iterable[str]) -> None:
    """Raise unless `given` is one of `choices`."""
    names = list(choices)
    if given not in names:
        raise unknown(kind, given, names)


def check_count(name: str, count: object, least: int = 0) -> None:
    if not isinstance(count, Integral) or int(count) < least:
        raise InputError(f"{name} is a whole number, {least} or more, not {count!r}.")


@contextmanager
def located(place: str) -> Iterator[None]:
    """Put `place` in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        error.args = (f"{place}: {error}",)
        raise
