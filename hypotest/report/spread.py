"""Per-prompt values behind a check's mean: the points to plot, the worst prompts, and the mean of each template."""

import heapq
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from hypotest.core.record import CheckRecord, Outcome, PromptRecord, Result
from hypotest.report.formatting import limits_of

WORST = 5
MOST_SPREADS = 100  # for one hypothesis


class Point(NamedTuple):
    prompt: PromptRecord
    x: float
    y: float


class Template(NamedTuple):
    """`share` is the ratio of the means, or None where the mean gap is not positive."""

    name: str
    prompts: int
    share: float | None


@dataclass(frozen=True)
class Spread:
    """A point for each prompt. One passes if `above` * x < y < `below` * x. With neither bound, higher is better."""

    points: list[Point]
    x_label: str
    y_label: str
    above: float | None = None
    below: float | None = None

    def margin(self, x: float, y: float) -> float:
        """How far a point is on the passing side of the nearer threshold, in the metric's units."""
        sides = ((self.above, 1), (self.below, -1))
        return min((side * (y - limit * x) for limit, side in sides if limit is not None), default=y)

    def worst(self) -> list[Point]:
        return heapq.nsmallest(WORST, self.points, key=lambda point: self.margin(point.x, point.y))

    def templates(self) -> list[Template]:
        """Worst first. Empty if all prompts have the same template, or each has its own."""
        groups: dict[str, list[Point]] = defaultdict(list)
        for point in self.points:
            groups[point.prompt.template or "none"].append(point)
        found = []
        for name, points in groups.items() if 1 < len(groups) < len(self.points) else ():
            gap, effect = sum(point.x for point in points), sum(point.y for point in points)
            found.append(Template(name, len(points), effect / gap if gap > 0 else None))
        return sorted(found, key=lambda t: (t.share is None, self.margin(1, t.share or 0)))


def _points(result: Result, x: list[float], y: list[float]) -> list[Point]:
    return [Point(*values) for values in zip(result.task.prompts, x, y, strict=False)]


def gap_spread(result: Result) -> Spread | None:
    points = _points(result, result.gap.corrupt, result.gap.clean)
    return Spread(points, "corrupt", "clean", above=1) if points else None


def check_spreads(result: Result) -> dict[int, Spread]:
    """By the check's number, from 1. At most MOST_SPREADS are kept: failed checks first, then undecided ones.

    A check against controls is left out where the same subject has a check against a threshold.
    """

    def name(check: CheckRecord) -> tuple[str, str, str]:
        against = f" against {check.controls.name}" if check.controls else ""
        return check.experiment, check.claim, check.subject.removesuffix(against)

    thresholds = {name(check) for check in result.checks if not check.controls}
    shown = [
        (number, check)
        for number, check in enumerate(result.checks, 1)
        if check.effects and not (check.controls and name(check) in thresholds)
    ]
    shown.sort(key=lambda entry: [Outcome.FAIL, Outcome.INCONCLUSIVE, Outcome.PASS].index(entry[1].outcome))
    gap = {False: "gap", True: "gap, taken as 1"}
    return {
        number: Spread(
            _points(result, check.gaps, check.effects), gap[check.in_metric_units], "effect", *limits_of(check)
        )
        for number, check in shown[:MOST_SPREADS]
    }
