"""SVG elements, and the measuring of text. Any text that is not Markup is escaped."""

import math
import unicodedata
from bisect import bisect
from collections.abc import Iterable
from itertools import accumulate
from typing import Any

from markupsafe import Markup, escape

from hypotest.core.terminal import text

INK, MUTED, RULE, FAINT = "#1d2430", "#5d6675", "#dde1e7", "#a3abb8"
BLUE, ORANGE = "#2b5fa8", "#c77d1e"
FONT = 11  # pixels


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
    """A whole SVG. It has no ids, classes or style sheet, so it works both as a file and inline in a page."""
    size = {"width": math.ceil(width), "height": math.ceil(height)}
    return tag(
        "svg",
        tag("title", title),
        *parts,
        xmlns="http://www.w3.org/2000/svg",
        viewBox="0 0 {width} {height}".format(**size),
        role="img",
        font_family="Helvetica, Arial, sans-serif",
        font_size=FONT,
        **size,
    )


def label(content: str, x: float, y: float, anchor: str = "middle", fill: str = MUTED, **style: Any) -> Markup:
    """Text whose middle is at height `y`."""
    return tag("text", content, x=x, y=y + 4, text_anchor=anchor, fill=fill, **style)


def path(steps: str, stroke: str, width: float = 1, **style: Any) -> Markup:
    return tag("path", d=steps, stroke=stroke, stroke_width=width, **{"fill": "none", **style})


def through(points: Iterable[tuple[float, float]], join: str = "L") -> str:
    """Path data (`d`) through the points: straight lines or, with "C", cubic Bézier curves."""
    first, *rest = [f"{x:.1f} {y:.1f}" for x, y in points] or [""]
    return f"M{first}{join}{' '.join(rest)}" if rest else ""


def width_of(content: str, size: float = FONT) -> float:
    """About how wide text is. The viewer's fonts are unknown, so this errs on the wide side."""
    return size * sum(map(_ems, content))


def _ems(character: str) -> float:
    if character in "MW@…" or unicodedata.east_asian_width(character) in "WF":
        return 1
    return 0.85 if character in "mw%" else 0.72 if character.isupper() else 0.36 if character in " .,:ijlt" else 0.6


def shortened(content: str, pixels: float, size: float = FONT) -> str:
    """The text on one line, cut with an ellipsis to about this width."""
    line = " ".join(visible(content).split())
    if width_of(line, size) <= pixels:
        return line
    return line[: bisect(list(accumulate(map(_ems, line))), pixels / size - _ems("…"))] + "…"
