"""What the study measures beside error rates: the width of intervals, and power."""

import numpy as np

from hypotest.analysis.instruments.effects import ratio_interval
from hypotest.core.record import Outcome
from hypotest.stats.thresholds import Threshold
from hypotest.testing.calibration.replay import ALPHA, Replay


def intervals(replay: Replay, truth: float, samples: int) -> dict[str, float]:
    """For the first samples: the share of intervals that hold their estimate, and their width over Fieller's."""
    threshold, holding, widths = Threshold(truth, None, ALPHA, checks=1), [], []
    for ratio in filter(None, (replay.ending(sample, threshold).ratio for sample in range(samples))):
        low, high = threshold.interval(ratio)
        holding.append((low is None or low <= ratio.estimate) and (high is None or ratio.estimate <= high))
        fieller = ratio_interval(ratio.effects.values, ratio.gaps.values)
        if None not in (low, high, fieller) and fieller[1] > fieller[0]:
            widths.append((high - low) / (fieller[1] - fieller[0]))
    return {"holding": float(np.mean(holding or [1])), "width": float(np.median(widths or [np.nan]))}


def passing(replay: Replay, threshold: float, samples: int) -> float:
    """The share of samples that are shown to be beyond a threshold, away from zero."""
    claim = Threshold(*((threshold, None) if threshold > 0 else (None, threshold)), ALPHA, checks=1)
    return float(np.mean([replay.ending(sample, claim).outcome == Outcome.PASS for sample in range(samples)]))
