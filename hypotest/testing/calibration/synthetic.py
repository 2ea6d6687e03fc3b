"""Designs that are built to be hard. In each, the true ratio of means is TRUTH by construction."""

from collections.abc import Callable
from functools import cache
from itertools import permutations

import numpy as np

from hypotest.stats.bootstrap import Design

TRUTH = 0.1
Noise = Callable[[np.random.Generator, tuple[int, ...]], np.ndarray]


def _failures(share: float) -> Noise:
    """This share of prompts reverses a whole gap, and the others make up for it."""
    return lambda rng, shape: np.where(rng.random(shape) < share, -1, (TRUTH + share) / (1 - share)) - TRUTH


NOISES: dict[str, Noise] = {
    "normal": lambda rng, shape: 0.2 * rng.standard_normal(shape),
    "Student's t, 3 degrees": lambda rng, shape: 0.2 * rng.standard_t(3, shape),
    "log-normal": lambda rng, shape: 0.1 * (np.exp(0.5) - rng.lognormal(size=shape)),
    "Pareto, index 2.5": lambda rng, shape: 0.1 * (1 / 1.5 - rng.pareto(2.5, shape)),
    "10% of prompts reverse the gap": _failures(0.1),
    "3% of prompts reverse the gap": _failures(0.03),
}


def independent(noise: str, rng: np.random.Generator, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Effects and gaps [samples, rows]."""
    gaps = rng.gamma(8, 1 / 8, shape)
    return gaps * (TRUTH + NOISES[noise](rng, shape)), gaps


@cache
def _layout(name: str, rows: int) -> tuple[np.ndarray, list[int] | None]:
    """Each row's clean and corrupt prompt [rows, 2], and its cluster."""
    rng, numbers = np.random.default_rng(rows), np.arange(rows)
    if name == "40 prompts, crossed":
        return rng.permutation(list(permutations(range(40), 2)))[:rows], None
    if name == "pairs and their mirror images":
        return np.stack([numbers, numbers ^ 1], axis=1), None
    if name == "20 corrupt prompts, shared":
        return np.stack([20 + numbers, rng.integers(20, size=rows)], axis=1), None
    if name == "half of the rows in one cluster":
        return np.stack([numbers, rows + numbers], axis=1), (numbers * (numbers % 2)).tolist()
    return np.stack([numbers, rows + numbers], axis=1), rng.integers(20, size=rows).tolist()


DEPENDENT = (
    "40 prompts, crossed",
    "pairs and their mirror images",
    "20 corrupt prompts, shared",
    "20 clusters",
    "half of the rows in one cluster",
)


def design_of(name: str, rows: int, first: int) -> Design:
    """For the `first` of the rows."""
    pairs, clusters = _layout(name, rows)
    return Design.of(list(map(tuple, pairs[:first].tolist())), clusters and clusters[:first])


def dependent(name: str, rng: np.random.Generator, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each prompt and each cluster adds its own skewed term to every row that has it."""
    pairs, clusters = _layout(name, shape[1])
    terms = 0.1 * (1 - rng.standard_exponential((2, shape[0], 2 * shape[1] + 40)))
    shared = terms[0][:, pairs].sum(axis=-1) + (2 * terms[1][:, clusters] if clusters else 0)
    gaps = rng.gamma(8, 1 / 8, shape)
    return gaps * (TRUTH + shared + 0.05 * rng.standard_normal(shape)), gaps
