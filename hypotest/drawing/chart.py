"""The parts of a chart: axes, the frame with its ticks and labels, dots and a legend."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from hypotest.drawing.svg import FAINT, INK, RULE, label, path, shortened, width_of

MOST_NAMES = 160  # along one axis; beyond this, only some are printed
LONGEST_NAME, TICK_FONT = 280, 10  # pixels
SLANT = 50  # degrees, for names that do not fit side by side


@dataclass(frozen=True)
class Axis:
    """Maps values from `low` to `high` onto pixels from `start` to `end`. Values beyond are clipped to the ends.

    An axis with `names` is categorical: the value of a name is its index.
    """

    low: float
    high: float
    start: float
    end: float
    names: Sequence[str] = ()

    @classmethod
    def around(cls, values: Iterable[float], start: float, end: float) -> "Axis":
        """A numeric axis that holds the finite values, with a margin."""
        finite = [value for value in values if math.isfinite(value)] or [0]
        low, high = min(finite), max(finite)
        room = 0.06 * (high - low) if high - low > 1e-9 * max(1, abs(high)) else max(0.5, 0.1 * abs(high))
        return cls(low - room, high + room, start, end)

    @classmethod
    def of_names(cls, names: Sequence[str], start: float, end: float) -> "Axis":
        return cls(-0.5, max(len(names), 1) - 0.5, start, end, names)

    def __call__(self, value: float) -> float:
        share = (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)
        return self.start + share * (self.end - self.start)

    def ticks(self) -> list[tuple[float, str]]:
        """The pixel and the text of each tick: the names, or up to seven round values."""
        if self.names:
            shown = range(0, len(self.names), math.ceil(len(self.names) / MOST_NAMES))
            return [(self(index), shortened(self.names[index], LONGEST_NAME)) for index in shown]
        least = (self.high - self.low) / 6.5
        step = next(s for factor in (1, 2, 5, 10) if (s := factor * 10 ** math.floor(math.log10(least))) >= least)
        values = [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        return [(self(value), f"{value:z.6g}") for value in values]

    @property
    def widest_tick(self) -> float:
        return max(width_of(words, TICK_FONT) for _, words in self.ticks())

    @property
    def slanted(self) -> bool:
        """As a horizontal axis: whether its names are too wide to print side by side."""
        return bool(self.names) and self.widest_tick + 3 > (self.end - self.start) / len(self.ticks())

    @property
    def depth(self) -> float:
        """As a horizontal axis: the pixels that its ticks and label take below it."""
        return 40 + (self.widest_tick * math.sin(math.radians(SLANT)) if self.slanted else 0)


def frame(x: Axis, y: Axis, x_label: str, y_label: str) -> Iterator[Markup]:
    """Axis lines, ticks and labels, and grid lines for numeric axes. The y label is at the picture's left edge."""
    left, right, (top, bottom) = x.start, x.end, sorted((y.start, y.end))
    grid = [f"M{at:.1f} {top:g}V{bottom:g}" for at, _ in x.ticks() if not x.names]
    grid += [f"M{left:g} {at:.1f}H{right:g}" for at, _ in y.ticks() if not y.names]
    yield path("".join(grid), RULE, 0.7)
    yield path(f"M{left:g} {top:g}V{bottom:g}H{right:g}", FAINT)
    slanted = x.slanted
    for at, words in x.ticks():
        if slanted:
            yield label(words, 0, 0, "end", font_size=TICK_FONT, transform=turned(at, bottom + 6, -SLANT))
        else:
            yield label(words, at, bottom + 11, font_size=TICK_FONT)
    yield from (label(words, left - 5, at, "end", font_size=TICK_FONT) for at, words in y.ticks())
    yield label(shortened(x_label, right - left + 14), (left + right) / 2, bottom + x.depth - 11, fill=INK)
    yield label(shortened(y_label, bottom - top + 20), 0, 0, fill=INK, transform=turned(9, (top + bottom) / 2, -90))


def turned(x: float, y: float, degrees: float) -> str:
    """The transform that puts an element's origin at (x, y), and turns it clockwise."""
    return f"translate({x:.1f} {y:.1f}) rotate({degrees:.0f})"


def dots(points: Iterable[tuple[float, float]], colour: str, size: float, opacity: float = 1) -> Markup:
    """One element for any number of dots, which keeps a page small: each is a very short line with round ends."""
    steps = "".join(f"M{x:.1f} {y:.1f}h.01" for x, y in points)
    return path(steps, colour, size, stroke_linecap="round", stroke_opacity=opacity)


def legend_line(name: str, x: float, y: float, colour: str, width: float, dashes: str | None = None) -> list[Markup]:
    return [path(f"M{x:g} {y:g}h22", colour, width, stroke_dasharray=dashes), label(name, x + 28, y, "start")]
