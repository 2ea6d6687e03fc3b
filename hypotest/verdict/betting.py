"""The betting test that a mean is above zero. It holds at any stopping time, and when failures are rare but large."""

import math
from dataclasses import dataclass

import numpy as np

STAKES = np.array([0.05, 0.1, 0.2, 0.35, 0.5, 0.7, 0.85, 0.99])
FARTHEST = 1024  # an interval's end beyond this many gaps counts as open


def log_growth(values: np.ndarray) -> np.ndarray:
    """For each stake, the log of the wealth after betting on each value in turn, clipped to -1 to 1."""
    return np.log1p(STAKES[:, None] * np.clip(values, -1, 1)).sum(axis=1)


def rejects(values: np.ndarray, level: float) -> bool:
    """Whether "the clipped values' mean is at most zero" is rejected, with an error rate of at most `level`."""
    return bool(np.logaddexp.reduce(log_growth(values)) - math.log(len(STAKES)) >= -math.log(level))


def prompts_to_reject(values: np.ndarray, level: float) -> int | None:
    """About how many values like these it would take; None if they show no way forward."""
    growth = log_growth(values).max() / len(values)
    if growth <= 0:
        return None
    return max(len(values) + 1, int(float(f"{math.log(len(STAKES) / 2 / level) / growth:.2g}")))


@dataclass(frozen=True)
class Ratio:
    """The ratio of two means, tested through effect - threshold * gap. `scale` must not come from these prompts."""

    effects: np.ndarray
    gaps: np.ndarray
    scale: float

    @property
    def estimate(self) -> float | None:
        return float(self.effects.mean() / self.gaps.mean()) if self.gaps.mean() > 0 else None

    def margins(self, threshold: float, side: int) -> np.ndarray:
        """How far each prompt is above the threshold (side 1) or below it (side -1), in gaps."""
        return side * (self.effects - threshold * self.gaps) / self.scale

    def bound(self, side: int, level: float, threshold: float) -> float | None:
        """The farthest threshold that the ratio is shown to be on this side of: the test, inverted.

        The search starts from `threshold`, so the bound always agrees with the test there.
        """

        def shown(value: float) -> bool:
            return rejects(self.margins(value, side), level)

        near, start, step = threshold, shown(threshold), 1 / 8
        while shown(far := threshold + step * side * (1 if start else -1)) == start:
            near, step = far, 2 * step
            if step > FARTHEST:
                return None
        while abs(far - near) > 1e-4:
            middle = (near + far) / 2
            near, far = (middle, far) if shown(middle) == start else (near, middle)
        return (near + far) / 2
