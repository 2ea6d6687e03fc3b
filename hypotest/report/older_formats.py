"""What formats 1 and 2 had no field for, read back from their sentences and facts. Those texts can no longer change."""

from collections.abc import Iterator

from hypotest.core.outcomes import Undecided
from hypotest.core.record import CheckRecord, Result


def undecided(check: CheckRecord) -> Undecided:
    """Why an inconclusive check of format 1 is so."""
    if check.error:
        return Undecided.CRASHED
    if check.reason.startswith("skipped"):
        return Undecided.SKIPPED
    return Undecided.OPEN if check.interval or (check.controls and check.controls.scores) else Undecided.WITHHELD


def cut_short(check: CheckRecord) -> bool:
    return "as a check failed" in check.reason


def directions(result: Result) -> Iterator[str]:
    """Format 2's methods sentence for each steering direction."""
    for node in result.nodes if result.methods is None else ():
        if direction := node.attributes.get("direction"):
            texts = f"{len(direction['positive'])} positive and {len(direction['negative'])} negative texts"
            own = [check for check in result.checks if check.nodes == [node.name]]
            oriented = any("rows oriented the other way" in check.facts for check in own)
            rows = "the calibration rows' clean and corrupt prompts" + ", oriented by their answers" * oriented
            how = {"means": "the difference of means", "probe": "a linear probe's weights"}.get(direction["method"])
            fitted = f"{how}, fitted on {texts if direction['positive'] else rows}" if how else "given as a vector"
            yield f"The direction “{node.name}” was {fitted}."


def quarter_strength(result: Result, compared: list[CheckRecord]) -> Iterator[str]:
    """Format 2's methods sentence for controls that were compared under a weaker patch."""
    if result.methods is None and any("quarter strength" in str(check.facts.get("score")) for check in compared):
        yield "At quarter strength, each patched value goes only a quarter of the way to its replacement."
