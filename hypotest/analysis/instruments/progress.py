"""Progress bars for long readings. They show only where a caller asks, so they never clash with the caller's own."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.progress import Progress

from hypotest.core.terminal import progress_bars

T = TypeVar("T")
_bars: ContextVar[Progress | None] = ContextVar("bars", default=None)


@contextmanager
def show_progress() -> Iterator[None]:
    """Instruments called inside show their progress on standard error."""
    with progress_bars() as bars:
        token = _bars.set(bars)
        try:
            yield
        finally:
            _bars.reset(token)


def tracked(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    bars = _bars.get()
    return items if bars is None else bars.track(items, total, description=description)
