"""Matched controls: the same graph on random components of the same kind, layer, position and port."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations, groupby, product, repeat
from math import comb
from typing import TYPE_CHECKING

import numpy as np

from hypotest.core.architecture import Architecture
from hypotest.core.circuit import Circuit
from hypotest.core.edits import Patch
from hypotest.core.sites import Site
from hypotest.experiments.checks import Controls

if TYPE_CHECKING:
    from hypotest.lab.lab import Lab

BAND = 4  # layers that are pooled where one layer offers too few controls
BIN, SPARE = 64, 4  # a bin holds at least this many neurons, and this many for each that the graph names
LARGEST_LISTING = 2000


def matched_controls(circuit: Circuit, architecture: Architecture) -> Controls:
    """Controls may overlap the candidate. If they could not, any guess that holds one real head would beat them."""
    controls = _controls(circuit, architecture, {})
    if architecture.neurons < 2 * BIN or all(site.kind != "neuron" for site in circuit.sites()):
        return controls

    def binned(lab: Lab) -> Controls:
        return lab.calibration.remember(circuit, lambda: _controls(circuit, architecture, _bins(lab, circuit)))

    return Controls(
        "layer-matched components, with neurons that differ as much",
        lambda lab, rng: binned(lab).draw(lab, rng),
        lambda lab: (pool := binned(lab).pool) and pool(lab),
    )


def _bins(lab: Lab, circuit: Circuit) -> dict[int, np.ndarray]:
    """For each layer with named neurons: every neuron's bin, by how far clean is from corrupt, or else from zero."""
    lab, bins, named = lab.calibration, {}, [site for site in circuit.sites() if site.kind == "neuron"]
    source = "corrupt" if lab.task.has_corrupt else "zero"
    for layer, group in groupby(named, lambda site: site.layer):
        own = list(group)
        sites = [Site("neurons", layer, at=at) for at in dict.fromkeys(site.at for site in own)]
        pairs = zip(lab.read(sites), lab.read(sites, edits=Patch(sites, source)), strict=True)
        sizes = sum((clean - corrupt).square().flatten(0, -2).sum(0).cpu().numpy() for clean, corrupt in pairs)
        ranks = np.argsort(np.argsort(-sizes, kind="stable"))
        size = max(BIN, SPARE * len({site.neuron for site in own}))
        bins[layer] = np.minimum(ranks // size, max(len(ranks) // size - 1, 0))
    return bins


def _controls(circuit: Circuit, architecture: Architecture, bins: Mapping[int, np.ndarray]) -> Controls:
    for layers, name in ((1, "layer-matched components"), (BAND, f"components matched within {BAND} layers")):
        matching = _Matching(circuit, architecture, layers, bins)
        if matching.count > (LARGEST_LISTING if matching.rewires else Controls.LARGEST_POOL):
            missing = None if matching.drawable() else "too few matched choices keep every edge going forward"
            return Controls(name, lambda _, rng, matching=matching: matching.draw(rng), missing=missing)  # type: ignore[misc]
        if len(pool := matching.listed()) >= Controls.SMALLEST_POOL:
            break
    own = [set(node.sites) for node in circuit.nodes]
    others = [other for other in pool if [set(node.sites) for node in other.nodes] != own]
    return Controls(
        name,
        lambda _, rng: pool[rng.integers(len(pool))],
        (lambda _: others) if len(pool) <= Controls.LARGEST_POOL else None,
        f"there are only {len(others)} other matched choices" if len(pool) < Controls.SMALLEST_POOL else None,
    )


class _Matching:
    """Stratified sampling. A stratum is one kind of component in one band of `layers` layers, and in one bin.

    Within it, components that are in the same nodes at the same positions form a group, whose order does not matter.
    """

    def __init__(
        self, circuit: Circuit, architecture: Architecture, layers: int, bins: Mapping[int, np.ndarray]
    ) -> None:
        self.circuit, self.architecture = circuit, architecture
        self.rewires = layers > 1 and bool(circuit.edges)  # whether a choice may turn an edge backwards
        roles: dict[Site, list[tuple[str, str | None]]] = defaultdict(list)
        for node in circuit.parts:
            for site in node.sites:
                roles[site.component].append((node.name, site.at))

        def stratum_of(site: Site) -> tuple[object, ...]:
            own_bin = bins[site.layer][site.neuron] if site.kind == "neuron" and site.layer in bins else None
            return site.kind, site.path, site.layer // layers, own_bin

        groups: dict[tuple, dict[frozenset, list[Site]]] = defaultdict(lambda: defaultdict(list))
        for component, role in roles.items():
            groups[stratum_of(component)][frozenset(role)].append(component)
        choices: dict[tuple, list[Site]] = defaultdict(list)
        kinds = {(site.kind, site.path): site for site in roles}.values()
        for site in dict.fromkeys([*chain(*map(architecture.all_like, kinds)), *roles]):
            choices[stratum_of(site)].append(site)
        self.strata = [(choices[stratum], list(by_role.values())) for stratum, by_role in groups.items()]
        self.components = [site for _, listed in self.strata for group in listed for site in group]

    @property
    def count(self) -> int:
        count = 1
        for choices, groups in self.strata:
            left = len(choices)
            for group in groups:
                count, left = count * comb(left, len(group)), left - len(group)
        return count

    def _circuit(self, chosen: Sequence[Site]) -> Circuit | None:
        """None if an edge would no longer go forward."""
        new = dict(zip(self.components, chosen, strict=True))
        circuit = self.circuit.map_parts(lambda sites: (replace(new[site.component], at=site.at) for site in sites))
        broken = self.rewires and not all(any(circuit.pairs(edge, self.architecture)) for edge in circuit.edges)
        return None if broken else circuit

    def _attempt(self, rng: np.random.Generator) -> Circuit | None:
        picks = ((choices, rng.permutation(len(choices))[: sum(map(len, groups))]) for choices, groups in self.strata)
        return self._circuit([choices[index] for choices, indices in picks for index in indices])

    def draw(self, rng: np.random.Generator) -> Circuit:
        return next(circuit for _ in repeat(None) if (circuit := self._attempt(rng)))

    def drawable(self) -> bool:
        """Whether rejection sampling finds enough valid circuits. A chain of MLPs has many orders, one valid."""
        if not self.rewires:
            return True
        rng, found = np.random.default_rng(0), set()
        for _ in range(LARGEST_LISTING):
            if circuit := self._attempt(rng):
                found.add(tuple(frozenset(node.sites) for node in circuit.nodes))
            if len(found) > Controls.LARGEST_POOL:
                return True
        return False

    def listed(self) -> list[Circuit]:
        ways = product(*(_assignments(choices, list(map(len, groups))) for choices, groups in self.strata))
        return [circuit for way in ways if (circuit := self._circuit(list(chain(*way))))]


def _assignments(choices: list[Site], sizes: list[int]) -> Iterator[tuple[Site, ...]]:
    if not sizes:
        yield ()
        return
    for first in combinations(choices, sizes[0]):
        for rest in _assignments([site for site in choices if site not in first], sizes[1:]):
            yield first + rest
