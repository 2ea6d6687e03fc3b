"""Tests whether the hypothesis's own sites (the candidate) do better than its controls, such as random heads.

The null hypothesis is that at least a tenth of all controls do as well. Each control that does is a "loss".
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from hypotest.core.outcomes import Outcome
from hypotest.stats.bootstrap import Design

NULL_SHARE = 0.1
# Meaningless labels are exchangeable with shuffled ones, so they would reach the top tenth in 10% of runs.
SHUFFLED_SHARE = 0.05
SPENDING = (0.7, 0.2, 0.09)  # the shares of alpha spent on passing with 0, 1 and 2 losses
SMALLEST_POOL = 20
TIE = 1e-5


@cache
def boundaries(alpha: float, null: float = NULL_SHARE) -> tuple[int, ...]:
    """The stopping boundaries of a sequential binomial test: how many controls it takes to pass with 0, 1 or 2 losses.

    At alpha 0.05 they are 32, 56 and 78.
    """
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
    """A flag for each control.

    `lost`: it does significantly at least as well as the candidate. `unbeaten`: it is not significantly worse.
    `tied`: it does as well on these prompts, but they are too few to rule out an effect on rare prompts.
    """

    lost: np.ndarray
    unbeaten: np.ndarray
    tied: np.ndarray


def compare(
    leads: np.ndarray, design: Design, seed: int, level: float, checks: int, pool: int | None, least: float
) -> Comparison:
    """A paired bootstrap test of each control. `leads` [controls, prompts] is the candidate's score minus its score.

    Comparing means alone would rank equal components by luck. The levels are low enough that wrong comparisons seldom
    add up to a tenth of the controls. A loss must also hold against a pseudo-observation on which the candidate leads
    by `least`; one that does not is a tie.
    """
    to_beat = level / max(2, int(NULL_SHARE * (pool or 0)))
    to_lose = level / 2 * NULL_SHARE / checks
    means = design.resample(leads - TIE, seed, to_lose)
    lost = (-means).chance(least) <= to_lose
    return Comparison(lost, means.chance() > to_beat, ((-means).chance() <= to_lose) & ~lost)


def decide_sampled(
    lost: Sequence[bool], alpha: float, checks: int, unbeaten: Sequence[bool] | None = None, shuffled: bool = False
) -> tuple[Outcome | None, int]:
    """For controls drawn at random: the outcome (None if more are needed), and how many controls it took.

    The check passes at the `boundaries`, counting the `unbeaten` (by default, the `lost`). It fails by a sequential
    probability ratio test on the `lost`, of a loss rate of 1/2 against 1/10, at level `alpha` / `checks`.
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
    """For a pool small enough to measure whole: an exact rank test. The candidate counts as one of the pool."""
    if others + 1 < SMALLEST_POOL:
        return Outcome.INCONCLUSIVE
    if (1 + sum(lost)) / (1 + others) >= NULL_SHARE:
        return Outcome.FAIL
    if len(lost) < others:
        return None
    share = (1 + sum(unbeaten or lost)) / (1 + others)
    return Outcome.PASS if (share <= SHUFFLED_SHARE if shuffled else share < NULL_SHARE) else Outcome.INCONCLUSIVE
