"""The ratio of means, effect over gap (clean minus corrupt): its test against a threshold, and its interval."""

from dataclasses import dataclass, replace

import numpy as np

from hypotest.stats.bootstrap import Means

# The bootstrap's pseudo-observation is at least this far from the threshold: a share of the largest gap, and a multiple
# of the farthest prompt's distance. With a multiple of 1, heavy-tailed effects falsely pass about 7% of the time.
LEAST_IMAGINED, BEYOND_WORST = 0.1, 1.5
FARTHEST = 1024  # an interval's end beyond this many gaps counts as unbounded
MOST_GROWTH = 4096  # the largest multiple of the sample size that is ever suggested


@dataclass(frozen=True)
class Ratio:
    """Effects and gaps under the same bootstrap weights. A `side` is 1 for above a threshold, and -1 for below it."""

    effects: Means
    gaps: Means

    @property
    def estimate(self) -> float | None:
        gap = self.gaps.values.mean()
        return float(self.effects.values.mean() / gap) if gap > 0 else None

    def chance(self, threshold: float, side: int, least: float = LEAST_IMAGINED) -> float:
        """The p-value for the ratio being on this side, from each prompt's effect - threshold * gap.

        `least` is the pseudo-observation's least size, as a share of the largest gap.
        """
        effects, gaps = self.effects, self.gaps
        margins = replace(
            gaps, values=effects.values - threshold * gaps.values, drawn=effects.drawn - threshold * gaps.drawn
        )
        imagined = max(
            BEYOND_WORST * np.abs(margins.values).max(), max(abs(threshold), least) * np.abs(gaps.values).max()
        )
        return float((margins if side > 0 else -margins).chance(imagined))

    def bound(self, side: int, level: float, start: float) -> float | None:
        """A one-sided confidence bound (the lower for side 1), by inverting the test. None if it is unbounded.

        The search begins at `start`, so the bound always agrees with the test there.
        """

        def shown(value: float) -> bool:
            return self.chance(value, side) <= level

        near, first, step = start, shown(start), 1 / 8
        while shown(far := start + step * side * (1 if first else -1)) == first:
            near, step = far, 2 * step
            if step > FARTHEST:
                return None
        inside, outside = (near, far) if first else (far, near)
        while abs(outside - inside) > 1e-5:
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if shown(middle) else (inside, middle)
        return inside

    def prompts_to_show(self, threshold: float, side: int, level: float) -> int | None:
        """About how many prompts like these would make the test significant; None if no practical number would."""
        times = 1.0
        while (times := times * 2**0.25) < MOST_GROWTH:
            if Ratio(self.effects.grown(times), self.gaps.grown(times)).chance(threshold, side) <= level:
                return int(float(f"{times * len(self.gaps.values):.2g}"))
        return None
