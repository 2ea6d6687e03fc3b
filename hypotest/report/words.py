"""A check's numbers as text, the same in every view."""

from collections.abc import Iterable

from hypotest.record.schema import CheckRecord, Outcome


def number(value: float) -> str:
    """Three decimals near zero, where thresholds are small, and two elsewhere."""
    return f"{value:z.3f}" if abs(value) < 0.1 else f"{value:.2f}"


def effect_of(check: CheckRecord) -> str:
    return "" if check.estimate is None else number(check.estimate)


def interval_of(check: CheckRecord) -> str:
    if check.interval is None:
        return ""
    low, high = check.interval
    return f"[{'-inf' if low is None else number(low)}, {'inf' if high is None else number(high)}]"


def requirement_of(check: CheckRecord) -> str:
    """The threshold, or how the controls did."""
    if controls := check.controls:
        if not controls.scores:
            return "> controls"
        return (
            f"> controls: {controls.losses} of {len(controls.scores)} did as well, best {number(max(controls.scores))}"
        )
    if isinstance(check.threshold, tuple):
        return f"{check.threshold[0]:g} to {check.threshold[1]:g}"
    return "" if check.threshold is None else f"{'>' if check.passes == 'above' else '<'} {check.threshold:g}"


def status_of(check: CheckRecord) -> str:
    """The outcome, with an inconclusive one told apart as open, withheld, skipped or crashed."""
    if check.outcome != Outcome.INCONCLUSIVE:
        return check.outcome.value
    if check.error:
        return "crashed"
    if check.reason.startswith("skipped"):
        return "skipped"
    return "open" if check.interval or (check.controls and check.controls.scores) else "withheld"


def limits_of(check: CheckRecord) -> tuple[float | None, float | None]:
    """What the effect must be above, and what it must be below."""
    if isinstance(check.threshold, tuple):
        return check.threshold
    return (None, check.threshold) if check.passes == "below" else (check.threshold, None)


def value_of(value: object) -> str:
    """A fact, or a measurement in the metric's units."""
    return f"{value:z.3g}" if isinstance(value, float) else "none" if value is None else str(value)


def spoken(name: str) -> str:
    """The name of an experiment or a metric, as words."""
    return " ".join(word.upper() if word in ("sae", "kl") else word for word in name.split("_"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: Iterable[str], word: str = "and") -> str:
    """As in "a, b and c", without repeats."""
    *most, last = list(dict.fromkeys(items)) or [""]
    return f"{', '.join(most)} {word} {last}" if most else last
