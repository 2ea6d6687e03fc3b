"""Decides whether an effect is above a threshold, below one, or inside a band."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hypotest.record.schema import Outcome
from hypotest.verdict.betting import Ratio, prompts_to_reject, rejects


@dataclass(frozen=True)
class Threshold:
    """Passing is tested at `alpha`. Failing is tested at alpha / `checks`, which a band's two sides share."""

    above: float | None
    below: float | None
    alpha: float
    checks: int

    @property
    def sides(self) -> list[tuple[float, int]]:
        return [(value, side) for value, side in ((self.above, 1), (self.below, -1)) if value is not None]

    @property
    def fail_level(self) -> float:
        return self.alpha / self.checks / len(self.sides)

    def __str__(self) -> str:
        if len(self.sides) == 2:
            return f"between {self.above:g} and {self.below:g}"
        return f"above {self.above:g}" if self.below is None else f"below {self.below:g}"

    @property
    def fields(self) -> dict[str, Any]:
        if len(self.sides) == 2:
            return {"threshold": (self.above, self.below), "passes": "inside"}
        return {"threshold": self.sides[0][0], "passes": "above" if self.below is None else "below"}

    def decide(self, ratio: Ratio) -> tuple[Outcome, bool]:
        """The outcome, and whether it was withheld because the unclipped mean contradicts it."""
        margins = [ratio.margins(value, side) for value, side in self.sides]
        if all(rejects(values, self.alpha) for values in margins):
            agrees = all(values.mean() > 0 for values in margins)
            return (Outcome.PASS, False) if agrees else (Outcome.INCONCLUSIVE, True)
        if against := [values for values in margins if rejects(-values, self.fail_level)]:
            return (Outcome.FAIL, False) if against[0].mean() < 0 else (Outcome.INCONCLUSIVE, True)
        return Outcome.INCONCLUSIVE, False

    def interval(self, ratio: Ratio) -> tuple[float | None, float | None]:
        """Each end is at the level of the decision that it would make, so the interval agrees with the outcome."""
        (low, low_side), (high, high_side) = self.sides[0], self.sides[-1]
        if len(self.sides) == 1:
            levels = (self.alpha, self.fail_level)[::low_side]
            return ratio.bound(1, levels[0], low), ratio.bound(-1, levels[1], low)
        if rejects(ratio.margins(high, 1), self.alpha):
            return ratio.bound(1, self.fail_level, high), ratio.bound(high_side, self.alpha, high)
        if rejects(ratio.margins(low, -1), self.alpha):
            return ratio.bound(low_side, self.alpha, low), ratio.bound(-1, self.fail_level, low)
        return ratio.bound(low_side, self.alpha, low), ratio.bound(high_side, self.alpha, high)

    def clipped(self, ratio: Ratio) -> float:
        """The share of prompts that count for less than they measure."""
        return max(float((np.abs(ratio.margins(value, side)) > 1).mean()) for value, side in self.sides)

    def prompts_needed(self, ratio: Ratio) -> int | None:
        tightest = min((ratio.margins(value, side) for value, side in self.sides), key=np.mean)
        if tightest.mean() > 0:
            return prompts_to_reject(tightest, self.alpha)
        return prompts_to_reject(-tightest, self.fail_level)
