"""Edges that start or end at a direction: path patching, with the change confined to that direction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import hypotest as ht
from hypotest_plugins.directions import Directions, methods_of
from hypotest_plugins.shapes import WHOLE, roles_of


def has_direction(circuit: ht.Circuit, edge: ht.Edge) -> bool:
    return "direction" in (roles := roles_of(circuit, edge)) and roles <= WHOLE | {"direction"}


@dataclass(frozen=True)
class DirectionEdge:
    """A sending direction is dosed from -1 to 1, and any other sender goes from its corrupt value to its clean one.

    A receiving direction passes on only the part of the arriving change that lies along it. A candidate is None, or a
    vector to stand in for the first of the edge's directions.
    """

    circuit: ht.Circuit
    edge: ht.Edge
    on: str

    @property
    def ends(self) -> list[Directions | None]:
        nodes = (self.circuit[name] for name in (self.edge.sender, self.edge.receiver))
        return [Directions.of(node) if node.role == "direction" else None for node in nodes]

    @property
    def first(self) -> Directions:
        return next(filter(None, self.ends))

    def notes(self, lab: ht.Lab) -> ht.Notes:
        ends = [end.notes(lab) for end in self.ends if end]
        withhold = next((notes.withhold for notes in ends if notes.withhold), None)
        cannot_fail = next((notes.cannot_fail for notes in ends if notes.cannot_fail), None)
        nodes = (self.circuit[name] for name in (self.edge.sender, self.edge.receiver))
        methods = [methods_of(lab, node) for node in nodes if node.role == "direction"]
        return ht.Notes(withhold=withhold, cannot_fail=cannot_fail, methods=methods)

    def effects(self, lab: ht.Lab, vectors: Sequence[np.ndarray | None]) -> np.ndarray:
        sender, receiver = self.ends
        on, runs = self.on if sender else "clean", []
        for vector in (self.first.own(lab) if vector is None else vector for vector in vectors):
            sources = [sender.dosed(lab, vector, dose, on) for dose in (1, -1)] if sender else ["clean", "corrupt"]
            along = receiver.own(lab) if sender and receiver else vector
            runs += [self._arriving(lab, source, along, on) for source in sources]
        high, low = lab.run_many(runs, on=on).reshape(len(vectors), 2, -1).transpose(1, 0, 2)
        return (high - low) / (2 if sender else 1)

    def _arriving(self, lab: ht.Lab, source: Any, along: np.ndarray, on: str) -> ht.PatchPath | ht.Add:
        sender, receiver = self.circuit[self.edge.sender], self.circuit[self.edge.receiver]
        path = ht.PatchPath(sender.sites, receiver.sites, self.edge.into, self.circuit.mlps_given, source)
        if receiver.role != "direction":
            return path
        change = lab.read(site := receiver.sites[0], on, edits=path) - lab.read(site, on)
        unit = change.new_tensor(along / (np.linalg.norm(along) or 1))
        return ht.Add(site, (change @ unit)[..., None] * unit)
