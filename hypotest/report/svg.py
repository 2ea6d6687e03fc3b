"""The parts that figures are drawn from. Any text that is not Markup is escaped."""

import math
import unicodedata
from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from hypotest.core.terminal import text

INK, MUTED, RULE, FAINT = "#1d2430", "#5d6675", "#dde1e7", "#a3abb8"
PASSING = "#e3f3ea"


class Look(NamedTuple):
    """The mark and the dashes tell outcomes apart without their colours."""

    colour: str
    tint: str
    mark: str
    dashes: str | None


LOOKS = {
    "pass": Look("#17754a", PASSING, "✓", None),
    "fail": Look("#bf2f26", "#fce9e7", "✗", "7 4"),
    "open": Look("#9a6200", "#fdf2d9", "?", "2 3"),
    "untested": Look(MUTED, "#f1f3f6", "", None),
}


def look_of(status: str) -> Look:
    return LOOKS.get(status, LOOKS["untested" if status == "skipped" else "open"])


def visible(content: object) -> str:
    """Text with its control characters spelt out, as in the terminal."""
    return text(content).plain


def tag(name: str, *children: str, **attributes: Any) -> Markup:
    """An element. `_` in an attribute's name is `-`, and an attribute that is None is left out."""
    pairs = "".join(
        f' {key.replace("_", "-")}="{f"{value:.5g}" if isinstance(value, float) else escape(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    inner = "".join(child if isinstance(child, Markup) else escape(visible(child)) for child in children)
    return Markup(f"<{name}{pairs}>{inner}</{name}>" if inner else f"<{name}{pairs}/>")


def picture(title: str, width: float, height: float, *parts: str) -> Markup:
    """A figure that stands alone as a file, and inline in a page: it has no ids, classes or style sheet."""
    size = {"width": math.ceil(width), "height": math.ceil(height)}
    return tag(
        "svg",
        tag("title", title),
        *parts,
        xmlns="http://www.w3.org/2000/svg",
        viewBox="0 0 {width} {height}".format(**size),
        role="img",
        font_family="Helvetica, Arial, sans-serif",
        font_size=11,
        **size,
    )


def label(content: str, x: float, y: float, anchor: str = "middle", fill: str = MUTED, **style: Any) -> Markup:
    """Text whose middle is at height `y`."""
    return tag("text", content, x=x, y=y + 4, text_anchor=anchor, fill=fill, **style)


def path(steps: str, stroke: str, width: float = 1, **style: Any) -> Markup:
    return tag("path", d=steps, stroke=stroke, stroke_width=width, **{"fill": "none", **style})


def through(points: Iterable[tuple[float, float]], join: str = "L") -> str:
    """The steps of a path through points: straight lines or, with "C", cubic curves."""
    first, *rest = [f"{x:.1f} {y:.1f}" for x, y in points] or [""]
    return f"M{first}{join}{' '.join(rest)}" if rest else ""


def width_of(content: str, size: float = 11) -> float:
    """About how wide text is. The viewer's fonts are unknown, so this errs on the wide side."""
    return size * sum(map(_ems, content))


def _ems(character: str) -> float:
    if character in "MW@…" or unicodedata.east_asian_width(character) in "WF":
        return 1
    return 0.85 if character in "mw%" else 0.72 if character.isupper() else 0.36 if character in " .,:ijlt" else 0.6


def shortened(content: str, pixels: float) -> str:
    """One line of about this width at most."""
    line = " ".join(visible(content).split())
    if width_of(line) <= pixels:
        return line
    return line[: bisect(list(accumulate(map(width_of, line))), pixels - width_of("…"))] + "…"


@dataclass(frozen=True)
class Axis:
    """Maps values from `low` to `high` onto pixels from `start` to `end`. Values beyond land on the ends."""

    low: float
    high: float
    start: float
    end: float

    @classmethod
    def around(cls, values: Iterable[float], start: float, end: float) -> "Axis":
        listed = list(values) or [0]
        low, high = min(listed), max(listed)
        room = 0.06 * (high - low) if high - low > 1e-9 * max(1, abs(high)) else max(0.5, 0.1 * abs(high))
        return cls(low - room, high + room, start, end)

    def __call__(self, value: float) -> float:
        share = (min(max(value, self.low), self.high) - self.low) / (self.high - self.low)
        return self.start + share * (self.end - self.start)

    def ticks(self) -> list[tuple[float, str]]:
        """The pixel and the text of up to seven round values."""
        least = (self.high - self.low) / 6.5
        step = next(s for factor in (1, 2, 5, 10) if (s := factor * 10 ** math.floor(math.log10(least))) >= least)
        values = [n * step for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        return [(self(value), f"{value:z.6g}") for value in values]
