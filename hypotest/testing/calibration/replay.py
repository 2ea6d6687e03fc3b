"""Runs the sequential threshold test on many samples at once, as a verdict would, and counts the outcomes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hypotest.core.record import Outcome
from hypotest.stats.bootstrap import Design
from hypotest.stats.ratio import Ratio
from hypotest.stats.thresholds import Threshold, looks_at

ALPHA = 0.05


class Ending(NamedTuple):
    """`ratio` is None where the test stopped early, and gives no interval."""

    outcome: Outcome
    ratio: Ratio | None


class Replay:
    """`effects` and `gaps` are [samples, rows]. `design(n)` describes the first n rows."""

    def __init__(self, effects: np.ndarray, gaps: np.ndarray, design: Callable[[int], Design], seed: int) -> None:
        self.samples, self.looks = len(effects), looks_at(effects.shape[1])
        self._means = [
            design(look.prompts).resample(np.concatenate([effects, gaps])[:, : look.prompts], seed, ALPHA / 20)
            for look in self.looks
        ]

    def ending(self, sample: int, threshold: Threshold) -> Ending:
        for look, means in zip(self.looks, self._means, strict=True):
            ratio = Ratio(means[sample], means[self.samples + sample])
            outcome = Outcome.INCONCLUSIVE if ratio.estimate is None else threshold.decide(ratio, look)
            if outcome != Outcome.INCONCLUSIVE:
                break
        return Ending(outcome, None if look.early or ratio.estimate is None else ratio)

    def at_truth(self, truth: float) -> dict[str, float]:
        """The shares of wrong outcomes, for the claim that the effect is above its own true value.

        The interval is the test inverted, so it misses the truth just when a side is shown there.
        """
        threshold = Threshold(truth, None, ALPHA, checks=1)
        endings = [self.ending(sample, threshold) for sample in range(self.samples)]
        ratios = [ending.ratio for ending in endings if ending.ratio]
        missed = [any(ratio.chance(truth, side) <= threshold.pass_level for side in (1, -1)) for ratio in ratios]
        outcomes = np.array([ending.outcome for ending in endings])
        shares = (outcomes == Outcome.PASS).mean(), (outcomes == Outcome.FAIL).mean(), 1 - np.mean(missed)
        return dict(zip(("passed", "failed", "covered"), map(float, shares), strict=True))
