"""Edges that start or end at a direction or a subspace: path patching, with the change confined to it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import hypotest as ht
from hypotest_plugins.directions import Directions
from hypotest_plugins.shapes import WHOLE, roles_of
from hypotest_plugins.signs import limits
from hypotest_plugins.subspaces import Subspaces
from hypotest_plugins.vacuous import edge_notes

End = Directions | Subspaces
ENDS: dict[str, type[End]] = {"direction": Directions, "subspace": Subspaces}


def edge_checks(hypothesis: ht.Hypothesis, role: str, threshold: float, on: str) -> Iterator[ht.Check]:
    """For each edge whose first direction or subspace has this role."""
    circuit = hypothesis.circuit
    for edge in circuit.edges if "wired" in hypothesis.claims else ():
        link = PartialEdge(circuit, edge, on)
        if not roles_of(circuit, edge) <= WHOLE | ENDS.keys() or [node.role for node in link.partial[:1]] != [role]:
            continue
        if link.nodes[0].role != "direction":
            hypothesis.task.require("corrupt", f"the edge {edge}")
        for node in link.partial:
            if len(node.sites) > 1:
                raise ht.InputError(f"edge {edge}: an edge joins a direction at one site, and {node.name} has several.")
            if hypothesis.generates and node.sites[0].runs_on:
                raise ht.InputError(
                    f"edge {edge}: on generated text, {node.name} needs a position in the prompt, such as END."
                )
        yield ht.Check(
            "wired",
            str(edge),
            link.effects,
            **limits(edge.sign, threshold),
            controls=_end(link.partial[0]).random_controls,
            notes=link.notes,
            about=[edge],
            covers=["sign"],
            uses="fits" if any(_end(node).uses for node in link.partial) else None,
        )


def _end(node: ht.Node) -> End:
    return ENDS[node.role].of(node)


@dataclass(frozen=True)
class PartialEdge:
    """A sending direction is dosed from -1 to 1, and any other sender goes from its corrupt value to its clean one.

    A receiver passes on only the part of the arriving change that lies in its direction or subspace. A candidate is
    None, or a control that stands in for the first of the two.
    """

    circuit: ht.Circuit
    edge: ht.Edge
    on: str

    @property
    def nodes(self) -> tuple[ht.Node, ht.Node]:
        return self.circuit[self.edge.sender], self.circuit[self.edge.receiver]

    @property
    def partial(self) -> list[ht.Node]:
        return [node for node in self.nodes if node.role in ENDS]

    def notes(self, lab: ht.Lab) -> ht.Notes:
        ends = [_end(node).notes(lab) for node in self.partial]
        ends += [edge_notes(lab, self.circuit, self.edge)]
        withhold = next((notes.withhold for notes in ends if notes.withhold), None)
        cannot_fail = next((notes.cannot_fail for notes in ends if notes.cannot_fail), None)
        methods = [_end(node).methods(lab, node.name) for node in self.partial]
        return ht.Notes(withhold=withhold, cannot_fail=cannot_fail, methods=methods)

    def effects(self, lab: ht.Lab, candidates: Sequence[Any]) -> np.ndarray:
        sender, runs = self.nodes[0], []
        on = self.on if sender.role == "direction" else "clean"
        for candidate in candidates:
            sources = _end(sender).sent(lab, candidate, on) if sender.role in ENDS else ("clean", "corrupt")
            runs += [self._arriving(lab, source, None if sender.role in ENDS else candidate, on) for source in sources]
        high, low = lab.run_many(runs, on=on).reshape(len(candidates), 2, -1).transpose(1, 0, 2)
        return (high - low) / (2 if sender.role == "direction" else 1)

    def _arriving(self, lab: ht.Lab, source: Any, candidate: Any, on: str) -> ht.PatchPath | ht.Add:
        sender, receiver = self.nodes
        path = ht.PatchPath(sender.sites, receiver.sites, self.edge.into, self.circuit.mlps_given, source)
        if receiver.role not in ENDS:
            return path
        change = lab.read(site := receiver.sites[0], on, edits=path) - lab.read(site, on)
        return ht.Add(site, _end(receiver).within(lab, change, candidate))
