"""A check's numbers as text, the same in every view."""

from hypotest.record.schema import CheckRecord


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
