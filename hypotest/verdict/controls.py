"""The control test. Its null is "at least a tenth of the controls do as well as the candidate"."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.special import stdtrit

from hypotest.record.schema import Outcome

NULL_SHARE = 0.1
SPENDING = (0.7, 0.2, 0.09)  # the shares of alpha spent on passing with 0, 1 and 2 losses
SMALLEST_POOL = 20  # in a pool that is measured whole, the candidate must be in the top twentieth
TIE = 1e-5
LOOKS = 2  # a close control is compared a second time, on more prompts


@cache
def boundaries(alpha: float) -> tuple[int, ...]:
    """For k = 0, 1, 2: the number of controls at which k losses pass. At alpha 0.05 they are 32, 56 and 78."""
    found: list[int] = []
    for losses, share in enumerate(SPENDING):
        count = found[-1] if found else 0
        chances = _undecided(found, count)
        while chances[losses] > share * alpha or count in found:
            count += 1
            chances = _undecided(found, count)
        found.append(count)
    return tuple(found)


def _undecided(passing: Sequence[int], count: int) -> list[float]:
    """Under the null, the chance of each number of losses in `count` controls, without having passed before."""
    chances = [1.0] + [0.0] * (len(SPENDING) - 1)
    for drawn in range(1, count + 1):
        chances = [
            (1 - NULL_SHARE) * same + NULL_SHARE * fewer for same, fewer in zip(chances, [0, *chances], strict=False)
        ]
        if drawn in passing:
            chances[passing.index(drawn)] = 0
    return chances


def compare(leads: np.ndarray, alpha: float, checks: int) -> tuple[np.ndarray, np.ndarray]:
    """Which controls are shown to do as well, and which are not shown to do worse, by a paired t-test on each.

    `leads` [controls, prompts] is the candidate's score minus each control's. Means alone would rank equals by luck.
    The levels are low enough that errors seldom add up to the share of controls that decides. Exact ties lose.
    """
    means, freedom, level = leads.mean(axis=1), max(leads.shape[1] - 1, 1), alpha / LOOKS / 2
    errors = leads.std(axis=1) / math.sqrt(freedom)
    lost = means - stdtrit(freedom, level * NULL_SHARE / checks) * errors <= TIE
    return lost, ~(means + stdtrit(freedom, level) * errors > TIE)


def decide_sampled(
    lost: Sequence[bool], alpha: float, checks: int, unbeaten: Sequence[bool] | None = None
) -> tuple[Outcome | None, int]:
    """The outcome, or None if more controls are needed, and how many controls it took.

    Failing counts the controls that are `lost` to. Passing counts the `unbeaten`, which by default are the same.
    """
    limits, losses, doubts = boundaries(alpha), 0, 0
    for count, (loss, doubt) in enumerate(zip(lost, unbeaten or lost, strict=True), 1):
        losses, doubts = losses + loss, doubts + doubt
        if doubts < len(limits) and count == limits[doubts]:
            return Outcome.PASS, count
        if losses * math.log(5) + (count - losses) * math.log(5 / 9) >= math.log(checks / alpha):
            return Outcome.FAIL, count
        if count == limits[-1]:
            return Outcome.INCONCLUSIVE, count
    return None, len(lost)


def decide_exhaustive(lost: Sequence[bool], others: int, unbeaten: Sequence[bool] | None = None) -> Outcome | None:
    """With a whole pool no controls are sampled. The candidate is one of the pool, and ties with itself."""
    if others + 1 < SMALLEST_POOL:
        return Outcome.INCONCLUSIVE
    if (1 + sum(lost)) / (1 + others) >= NULL_SHARE:
        return Outcome.FAIL
    if len(lost) < others:
        return None
    return Outcome.PASS if (1 + sum(unbeaten or lost)) * SMALLEST_POOL <= 1 + others else Outcome.INCONCLUSIVE
