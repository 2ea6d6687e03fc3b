"""The control test. Its null is "at least a tenth of the controls do as well as the candidate"."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from hypotest.core.outcomes import Outcome
from hypotest.stats.bootstrap import Design

NULL_SHARE = 0.1
SHUFFLED_SHARE = 0.05  # a meaningless candidate is one more shuffle, and is in the top tenth a tenth of the time
SPENDING = (0.7, 0.2, 0.09)  # the shares of alpha spent on passing with 0, 1 and 2 losses
SMALLEST_POOL = 20
TIE = 1e-5


@cache
def boundaries(alpha: float, null: float = NULL_SHARE) -> tuple[int, ...]:
    """For k = 0, 1, 2: the number of controls at which k losses pass. At alpha 0.05 they are 32, 56 and 78."""
    found: list[int] = []
    for losses, share in enumerate(SPENDING):
        count = found[-1] if found else 0
        chances = _undecided(found, count, null)
        while chances[losses] > share * alpha or count in found:
            count += 1
            chances = _undecided(found, count, null)
        found.append(count)
    return tuple(found)


def _undecided(passing: Sequence[int], count: int, null: float) -> list[float]:
    """Under the null, the chance of each number of losses in `count` controls, without having passed before."""
    chances = [1.0] + [0.0] * (len(SPENDING) - 1)
    for drawn in range(1, count + 1):
        chances = [(1 - null) * same + null * fewer for same, fewer in zip(chances, [0, *chances], strict=False)]
        if drawn in passing:
            chances[passing.index(drawn)] = 0
    return chances


class Comparison(NamedTuple):
    """For each control: whether it is shown to do as well, not shown to do worse, or only level on these prompts."""

    lost: np.ndarray
    unbeaten: np.ndarray
    tied: np.ndarray


def compare(
    leads: np.ndarray, design: Design, seed: int, level: float, checks: int, pool: int | None, least: float
) -> Comparison:
    """`leads` [controls, prompts] is the candidate's score minus each control's.

    Means alone would rank equals by luck. The levels are low enough that errors seldom add up to the share of controls
    that decides. A control that would be lost to, but for an imagined prompt with a lead of `least`, is `tied`.
    """
    to_beat = level / max(2, int(NULL_SHARE * (pool or 0)))
    to_lose = level / 2 * NULL_SHARE / checks
    means = design.resample(leads - TIE, seed, to_lose)
    lost = (-means).chance(least) <= to_lose
    return Comparison(lost, means.chance() > to_beat, ((-means).chance() <= to_lose) & ~lost)


def decide_sampled(
    lost: Sequence[bool], alpha: float, checks: int, unbeaten: Sequence[bool] | None = None, shuffled: bool = False
) -> tuple[Outcome | None, int]:
    """The outcome, or None if more controls are needed, and how many controls it took.

    Failing counts the controls that are `lost` to. Passing counts the `unbeaten`, which by default are the same.
    """
    limits, losses, doubts = boundaries(alpha, SHUFFLED_SHARE if shuffled else NULL_SHARE), 0, 0
    for count, (loss, doubt) in enumerate(zip(lost, unbeaten or lost, strict=True), 1):
        losses, doubts = losses + loss, doubts + doubt
        if doubts < len(limits) and count == limits[doubts]:
            return Outcome.PASS, count
        if losses * math.log(5) + (count - losses) * math.log(5 / 9) >= math.log(checks / alpha):
            return Outcome.FAIL, count
        if count >= (limits if doubts < len(limits) else boundaries(alpha))[-1]:
            return Outcome.INCONCLUSIVE, count
    return None, len(lost)


def decide_exhaustive(
    lost: Sequence[bool], others: int, unbeaten: Sequence[bool] | None = None, shuffled: bool = False
) -> Outcome | None:
    """With a whole pool no controls are sampled. The candidate is one of the pool, and ties with itself."""
    if others + 1 < SMALLEST_POOL:
        return Outcome.INCONCLUSIVE
    if (1 + sum(lost)) / (1 + others) >= NULL_SHARE:
        return Outcome.FAIL
    if len(lost) < others:
        return None
    share = (1 + sum(unbeaten or lost)) / (1 + others)
    return Outcome.PASS if (share <= SHUFFLED_SHARE if shuffled else share < NULL_SHARE) else Outcome.INCONCLUSIVE
