"""How each outcome is drawn."""

from typing import NamedTuple

from hypotest.drawing.svg import MUTED

PASSING = "#e3f3ea"  # the shading on the passing side of a threshold


class Look(NamedTuple):
    """The mark and the dashes tell outcomes apart for a reader who cannot see their colours."""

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
