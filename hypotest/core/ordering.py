"""Sets come out in another order in each process, which must change no draw and no record."""

from collections.abc import Iterable
from typing import TypeVar

T = TypeVar("T")


def in_fixed_order(values: Iterable[T]) -> list[T]:
    """A set sorted by its items' text, and anything else in its own order."""
    if isinstance(values, set | frozenset):
        return sorted(values, key=lambda value: (str(value), repr(value)))
    return list(values)
