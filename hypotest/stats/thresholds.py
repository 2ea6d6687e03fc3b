"""A group-sequential test of whether an effect is above a threshold, below one, or between two."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from hypotest.core.outcomes import Outcome
from hypotest.stats.ratio import LEAST_IMAGINED, Ratio

EARLY_LOOK, FIRST_LOOK = 32, 128
EARLY_SHARE = 0.05  # of the level for failing


class Look(NamedTuple):
    """An interim analysis after this many prompts.

    It spends this `share` of the significance level for failing. An `early` look can only fail a check.
    """

    prompts: int
    share: float = 0.5
    early: bool = False


def looks_at(prompts: int, fixed: bool = False) -> list[Look]:
    """The schedule of looks for at most this many prompts. If the number is `fixed`, there is one look."""
    if fixed or prompts <= EARLY_LOOK:
        return [Look(prompts)]
    first = [Look(EARLY_LOOK, EARLY_SHARE, early=True), Look(min(prompts, FIRST_LOOK), 0.5 - EARLY_SHARE)]
    return [*first, Look(prompts)] if prompts > FIRST_LOOK else first


@dataclass(frozen=True)
class Threshold:
    """The bounds that an effect must lie within, and the significance levels for deciding it.

    Passing spends `alpha` over the looks. Failing spends alpha / `checks` (Bonferroni) over the looks and the bounds.
    """

    above: float | None
    below: float | None
    alpha: float
    checks: int

    @property
    def sides(self) -> list[tuple[float, int]]:
        return [(value, side) for value, side in ((self.above, 1), (self.below, -1)) if value is not None]

    @property
    def pass_level(self) -> float:
        return self.alpha / 2

    def fail_level(self, look: Look) -> float:
        return look.share * self.alpha / self.checks / len(self.sides)

    def __str__(self) -> str:
        if len(self.sides) == 2:
            return f"between {self.above:g} and {self.below:g}"
        return f"above {self.above:g}" if self.below is None else f"below {self.below:g}"

    @property
    def fields(self) -> dict[str, Any]:
        if len(self.sides) == 2:
            return {"threshold": (self.above, self.below), "passes": "inside"}
        return {"threshold": self.sides[0][0], "passes": "above" if self.below is None else "below"}

    def decide(self, ratio: Ratio, look: Look) -> Outcome:
        """An early look may have missed a rare, large effect, so its pseudo-observation is at least a whole gap."""
        if not look.early and all(ratio.chance(value, side) <= self.pass_level for value, side in self.sides):
            return Outcome.PASS
        least = 1.0 if look.early else LEAST_IMAGINED
        failed = any(ratio.chance(value, -side, least) <= self.fail_level(look) for value, side in self.sides)
        return Outcome.FAIL if failed else Outcome.INCONCLUSIVE

    def interval(self, ratio: Ratio) -> tuple[float | None, float | None]:
        """The two-sided 1 - alpha confidence interval. A check passes if and only if all of it is within the bounds."""
        low, high = self.sides[0][0], self.sides[-1][0]
        return ratio.bound(1, self.pass_level, low), ratio.bound(-1, self.pass_level, high)

    def prompts_needed(self, ratio: Ratio, look: Look) -> int | None:
        """About how many prompts would decide the check, in the direction that the estimate points to."""
        estimate = ratio.estimate or 0
        value, side = min(self.sides, key=lambda limit: limit[1] * (estimate - limit[0]))
        if side * (estimate - value) > 0:
            return ratio.prompts_to_show(value, side, self.pass_level)
        return ratio.prompts_to_show(value, -side, self.fail_level(look))
