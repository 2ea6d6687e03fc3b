"""Numbers, counts and lists as they are written in a sentence."""

from collections.abc import Iterable


def number(value: float) -> str:
    """Three decimals near zero, where thresholds are small, and two elsewhere."""
    return f"{value:z.3f}" if abs(value) < 0.1 else f"{value:.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Iterable[str], word: str = "and") -> str:
    """As in "a, b and c", without repeats."""
    *most, last = list(dict.fromkeys(items)) or [""]
    return f"{', '.join(most)} {word} {last}" if most else last


def row_noun(has_corrupt: bool) -> str:
    return "pair" if has_corrupt else "prompt"


def independent(units: int | None, prompts: int) -> str:
    """To follow a number of prompts: how many of them are independent, if that is fewer."""
    return f" ({units} independent)" if units and units < prompts else ""
