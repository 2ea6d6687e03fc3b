"""Path patching: does each edge carry effect, and do the edges do the job alone?"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import hypotest as ht
from hypotest_plugins.controls import controls_of, for_each, source_for
from hypotest_plugins.shapes import WHOLE, roles_of
from hypotest_plugins.signs import limits
from hypotest_plugins.suggestions import shares, sign_of
from hypotest_plugins.vacuous import edge_notes, unless_unrivalled, whole_wiring


@dataclass(frozen=True)
class PathPatching(ht.Experiment):
    """Noising each edge must cost over `wired` of the gap; the edges alone must recover a share within `band`."""

    name = "path_patching"
    claims = ("wired", "edges_sufficient")
    needs_corrupt = True
    rank = 3

    wired: float = 0.05
    band: tuple[float, float] = (0.7, 1.3)

    def default_claims(self, circuit: ht.Circuit) -> list[str]:
        """Other experiments test the edges of directions, subspaces and features."""
        known = WHOLE | {"direction", "subspace"}
        return ["wired"] if any(roles_of(circuit, edge) <= known for edge in circuit.edges) else []

    def checks(self, hypothesis: ht.Hypothesis) -> Iterator[ht.Check]:
        circuit = hypothesis.circuit
        if set(self.claims).isdisjoint(hypothesis.claims):
            return
        for edge in circuit.edges:
            if (others := roles_of(circuit, edge) - WHOLE) and "edges_sufficient" in hypothesis.claims:
                raise ht.InputError(f"edge {edge}: the claim 'edges_sufficient' cannot follow a {min(others)}.")
            if circuit.crosses_positions(edge) and "edges_sufficient" in hypothesis.claims:
                raise ht.InputError(f"edge {edge}: for 'edges_sufficient', name the heads between the two positions.")
        circuit = replace(circuit, edges=tuple(edge for edge in circuit.edges if roles_of(circuit, edge) <= WHOLE))
        if not circuit.edges:
            return
        controls = controls_of(circuit, hypothesis.architecture)
        vacuous = whole_wiring(circuit, hypothesis.architecture) or unless_unrivalled(circuit, hypothesis.architecture)
        if "wired" in hypothesis.claims:
            yield from self._edges(circuit)
            weakest = partial(weakest_edge, own=circuit, effect=edge_effect, dead=self.wired / 10)
            notes = ht.Notes({"score": "the weakest edge's effect, with its sign"}, withhold=vacuous)
            yield ht.Check(
                "wired",
                "the weakest edge",
                weakest,
                circuit,
                controls=controls,
                notes=lambda _: notes,
                about=circuit.edges,
            )
        if "edges_sufficient" in hypothesis.claims:
            if not circuit.complete:
                raise ht.InputError("the claim 'edges_sufficient' needs a path of edges from input to logits.")
            ht.Isolate(circuit, level="edges")  # refuses a graph that cannot be isolated
            yield ht.Check(
                "edges_sufficient",
                "all edges",
                recovered,
                circuit,
                above=self.band[0],
                below=self.band[1],
                controls=controls,
                recovery=True,
                notes=lambda _: ht.Notes(withhold=vacuous),
                about=circuit.edges,
            )

    def _edges(self, circuit: ht.Circuit) -> Iterator[ht.Check]:
        parallel = Counter(map(str, circuit.edges))
        for edge in circuit.edges:
            yield ht.Check(
                "wired",
                f"{edge} ({edge.into})" if parallel[str(edge)] > 1 else str(edge),
                partial(edge_effect, edge=edge),
                circuit,
                **limits(edge.sign, self.wired),
                notes=partial(edge_notes, circuit=circuit, edge=edge),
                mend=partial(self._rewired, circuit=circuit, edge=edge),
                about=[edge],
                covers=["sign"],
            )

    def _rewired(self, lab: ht.Lab, circuit: ht.Circuit, edge: ht.Edge) -> list[str]:
        """The sign that the edge really has, or else the single ports through which it carries an effect."""

        def carried(into: str) -> float:
            return shares(lab, edge_effect(lab, [circuit], replace(edge, into=into)))[0]

        if edge.sign * (own := carried(edge.into)) < -self.wired:
            return [f"{edge} carries {own:+.2f}, which calls for {sign_of(own)}."]
        ports = "qkv" if any(site.kind == "head" for site in circuit[edge.receiver].sites) else ""
        return [
            f'{edge} carries {effect:+.2f} with into="{port}"'
            + f" and {sign_of(effect)}" * (edge.sign * effect < 0)
            + "."
            for port in ports
            if port != edge.into and abs(effect := carried(port)) > self.wired
        ]


def edge_effect(lab: ht.Lab, circuits: Sequence[ht.Circuit], edge: ht.Edge) -> np.ndarray:
    """The drop when this edge of each circuit is noised. Two checks need it, so it is remembered."""

    def path(circuit: ht.Circuit) -> ht.PatchPath:
        senders, receivers = circuit[edge.sender].sites, circuit[edge.receiver].sites
        return ht.PatchPath(senders, receivers, edge.into, circuit.mlps_given, source_for(circuit, "corrupt"))

    paths = [path(circuit) for circuit in circuits]
    return lab.remember(repr(paths), lambda: lab.run() - lab.run_many(paths))


def weakest_edge(
    lab: ht.Lab, circuits: Sequence[Any], own: ht.Circuit, effect: Callable[..., np.ndarray], dead: float
) -> np.ndarray:
    """For each circuit, the signed effects of the edge whose mean is lowest, or of the first whose share is `dead`.

    Late edges cost least, and come first. Stopping there can only raise a control's score.
    """
    weakest, going = np.full((len(circuits), len(lab)), np.inf), np.arange(len(circuits))
    order, gap = [node.name for node in own.nodes], lab.gaps().mean()
    for edge in sorted(own.edges, key=lambda edge: -order.index(edge.sender)):
        effects = edge.sign * effect(lab, [circuits[index] for index in going.tolist()], edge)
        weaker = ~(effects.mean(axis=1) >= weakest[going].mean(axis=1))
        weakest[going[weaker]] = effects[weaker]
        if not len(going := going[weakest[going].mean(axis=1) > dead * gap]):
            break
    return weakest


def recovered(lab: ht.Lab, circuits: Sequence[ht.Circuit]) -> np.ndarray:
    """For a random-change control, every edge is corrupt and the graph's nodes are moved at random."""

    def intact(graphs: list[ht.Circuit]) -> np.ndarray:
        scores = lab.run_many([ht.Isolate(graph, level="edges") for graph in [ht.Circuit(()), *graphs]])
        return scores[1:] - scores[0]

    return np.array(for_each(circuits, intact, lambda patch: lab.run(patch, on="corrupt") - lab.run(on="corrupt")))


@ht.hookimpl
def hypotest_experiments() -> list[ht.Experiment]:
    return [PathPatching()]
