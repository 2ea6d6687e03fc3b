"""A one-sided test that a mean is above zero, by the Bayesian bootstrap (random exponential weights on the rows).

A plain bootstrap is overconfident when the sample has missed a rare bad prompt. So one pseudo-observation, as large
as the largest value and of the unfavourable sign, is added to the sample. The docs call it the imagined prompt.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

FEWEST_DRAWS, MOST_DRAWS, BLOCK = 4096, 32768, 256
SMALLEST, ROUNDING = 1e-100, 1e-12  # guards against 0/0 when the values are all zero, or all equal
DRAWS_IN_TAIL = 2  # a test at level p uses at least this number over p bootstrap draws


@dataclass(frozen=True)
class Design:
    """How rows depend on each other, for a bootstrap with crossed clusters: dependent rows share a random weight.

    Each cluster, and each prompt that recurs, has one weight. `factors` [3, rows] holds the numbers of up to three
    weights for each row (0 for none), and the row's weight is their product. `units` is the number of independent
    observations: the clusters, and the distinct clean prompts outside any cluster.
    """

    factors: np.ndarray
    units: int

    @classmethod
    def of(cls, pairs: Sequence[tuple[Hashable, Hashable]], clusters: Sequence[Hashable] | None = None) -> Design:
        """From each row's clean and corrupt prompt, and its cluster or None.

        Prompts that occur in the very same rows, as those of a pair and its mirror image do, share one weight.
        """
        keys = [
            [("prompt", clean) if cluster is None else ("cluster", cluster), ("prompt", clean), ("prompt", corrupt)]
            for (clean, corrupt), cluster in zip(pairs, clusters or [None] * len(pairs), strict=True)
        ]
        members: dict[Hashable, set[int]] = defaultdict(set)
        for row, own in enumerate(keys):
            for key in own:
                members[key].add(row)
        groups = {key: frozenset(rows) for key, rows in members.items()}
        numbers: dict[frozenset[int], int] = {}
        factors = np.zeros((3, len(pairs)), int)
        for row, (unit, *prompts) in enumerate(keys):
            crossing = [groups[prompt] for prompt in prompts if not groups[prompt] <= groups[unit]]
            for place, group in enumerate(dict.fromkeys([groups[unit], *crossing])):
                factors[place, row] = numbers.setdefault(group, len(numbers) + 1)
        return cls(factors, len(set(factors[0].tolist())))

    @classmethod
    def independent(cls, rows: int) -> Design:
        return cls.of([(row, row) for row in range(rows)])

    def resample(self, values: ArrayLike, seed: int, level: float) -> Means:
        """Bootstrap the mean of `values` [..., rows], with enough draws for a test at significance `level`."""
        rng, values = np.random.default_rng(seed), np.asarray(values, float)
        draws, blocks = min(max(FEWEST_DRAWS, DRAWS_IN_TAIL / level), MOST_DRAWS), []
        for _ in range(math.ceil(draws / BLOCK)):
            drawn = rng.standard_exponential((1 + self.factors.max(), BLOCK))
            drawn[0] = 1
            weights = math.prod(drawn[factor] for factor in self.factors if factor.any())
            blocks.append(values @ weights / np.sum(weights, axis=0))
        dependent = self.units < values.shape[-1] or bool(self.factors[1:].any())
        return Means(values, np.concatenate(blocks, axis=-1), self.units, dependent)


@dataclass(frozen=True)
class Means:
    """A sample, `values` [..., rows], and the bootstrap distribution of its mean, `drawn` [..., draws].

    Rows are `dependent` if some share a weight.
    """

    values: np.ndarray
    drawn: np.ndarray
    units: float
    dependent: bool

    def __getitem__(self, index: int) -> Means:
        return replace(self, values=self.values[index], drawn=self.drawn[index])

    def __neg__(self) -> Means:
        return replace(self, values=-self.values, drawn=-self.drawn)

    def chance(self, least: float = 0.0) -> np.ndarray:
        """The bootstrap probability that the mean is at most zero, which serves as a one-sided p-value.

        The pseudo-observation is -max(largest absolute value, `least`). Its weight is Exp(1) and the rows' total
        weight is Gamma(`units`). Both are integrated out in closed form, so small p-values have little Monte Carlo
        noise. For dependent rows, `units` is capped at the effective sample size.
        """
        imagined = np.abs(self.values).max(axis=-1, keepdims=True, initial=max(least, SMALLEST))
        units = np.asarray(self.units)
        if self.dependent:
            spread, noise = (part.var(axis=-1, keepdims=True) for part in (self.values, self.drawn))
            units = np.minimum(units, (spread + units * ROUNDING * imagined**2) / (noise + ROUNDING * imagined**2))
        return np.exp(-units * np.log1p(np.maximum(self.drawn, 0) / imagined)).mean(axis=-1)

    def grown(self, times: float) -> Means:
        """The distribution to expect from a sample `times` as large, for estimating how many prompts are needed."""
        mean = self.values.mean(axis=-1, keepdims=True)
        return replace(self, drawn=mean + (self.drawn - mean) / math.sqrt(times), units=self.units * times)
