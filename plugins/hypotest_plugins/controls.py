"""The controls for a graph: the same graph on matched components or, where those are too few, random changes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import hypotest as ht

T = TypeVar("T")


@dataclass(frozen=True)
class Perturbed(ht.Circuit):
    """The graph itself, with each change that an experiment makes to it replaced by a random one of the same norm."""

    seed: int = 0


def controls_of(circuit: ht.Circuit, architecture: ht.Architecture) -> ht.Controls:
    if not (matched := ht.matched_controls(circuit, architecture)).missing:
        return matched
    return ht.Controls(
        "random changes of the same norm",
        lambda _, rng: Perturbed(circuit.nodes, circuit.edges, circuit.direct, int(rng.integers(2**32))),
    )


def source_for(circuit: ht.Circuit, source: str) -> Any:
    return ht.RandomChange(source, circuit.seed) if isinstance(circuit, Perturbed) else source


def for_each(
    circuits: Sequence[ht.Circuit],
    intact: Callable[[list[ht.Circuit]], Iterable[T]],
    perturbed: Callable[[ht.Patch], T],
    like: str = "clean",
) -> list[T]:
    """One value for each circuit, in an experiment that keeps the circuit and ablates the rest.

    `intact` gives those of all ordinary circuits at once. A random-change control keeps nothing: `perturbed` gets the
    patch that moves its nodes in a random direction, as far as a patch from `like` would move them.
    """
    kept = iter(intact([circuit for circuit in circuits if not isinstance(circuit, Perturbed)]))
    return [perturbed(_random_patch(c, like)) if isinstance(c, Perturbed) else next(kept) for c in circuits]


def _random_patch(circuit: Perturbed, like: str) -> ht.Patch:
    sites = circuit.sites() or [site for node in circuit.with_role("input") for site in node.sites]
    return ht.Patch(sites, source_for(circuit, like))
