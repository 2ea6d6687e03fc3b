"""The resampling in causal scrubbing: which rows each node is computed on, along each path. It needs no model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import hypotest as ht


@dataclass(frozen=True)
class Draws:
    """One node on one path to the logits, computed for one of `rows` on behalf of each prompt.

    `random` holds the row that supplies all its undeclared parents, and `parents` the draws behind each declared edge.
    """

    node: str
    rows: np.ndarray
    random: np.ndarray
    parents: dict[ht.Edge, Draws]


class Donors:
    """The draws for a lab's prompts, as a tree from the logits down. Controls have the same graph, and share them.

    As in Chan et al., two paths that meet at a node draw on their own, even for one row. `lacking` is, for each kind
    of draw, the share that found no other prompt and fell back on the row itself.
    """

    def __init__(self, lab: ht.Lab, circuit: ht.Circuit) -> None:
        self._lab, self._circuit, self._reserve = lab, circuit, lab.reserve.rows.tolist()
        known = lab.select([*self._reserve, *lab.rows.tolist()])
        sites = [site for node in circuit.nodes if node.role != "logits" for site in node.sites]
        self._layouts = dict(zip(known.rows.tolist(), known.layouts(sites), strict=True))
        self._pools: dict[Sequence[str], dict[tuple[object, ...], list[int]]] = {}
        self.same_shape = any(self._layouts.values())
        self.lacking: dict[str, float] = {}
        self.draws = self._tree(circuit.with_role("logits")[0], lab.rows, "")

    def _tree(self, node: ht.Node, rows: np.ndarray, path: str) -> Draws:
        parents = {}
        for edge in (edge for edge in self._circuit.edges if edge.receiver == node.name):
            sender, longer = self._circuit[edge.sender], f"{edge} {edge.into}; {path}"
            columns, kind = sender.attributes.get("depends_on"), f"donors of {edge.sender}"
            parents[edge] = self._tree(
                sender, rows if columns is None else self._draw(rows, columns, kind, longer), longer
            )
        random = rows if node.role == "input" else self._draw(rows, (), "random rows", path)
        return Draws(node.name, rows, random, parents)

    def _draw(self, rows: np.ndarray, columns: Sequence[str], kind: str, path: str) -> np.ndarray:
        """For each row, another prompt of the reserve that lines up with it and agrees with it on the columns.

        A draw depends on the path and the tested prompt alone, so that a prompt's value never depends on its batch.
        """
        task = self._lab.task.rows

        def key(row: int) -> tuple[object, ...]:
            return self._layouts[row], *(repr(task[row][column]) for column in columns)

        if columns not in self._pools:
            self._pools[columns] = defaultdict(list)
            for row in self._reserve:
                self._pools[columns][key(row)].append(row)
        drawn = rows.copy()
        for index, (row, tested) in enumerate(zip(rows.tolist(), self._lab.rows.tolist(), strict=True)):
            if others := [
                other for other in self._pools[columns][key(row)] if task[other]["clean"] != task[row]["clean"]
            ]:
                drawn[index] = others[self._lab.random(kind, path, tested).integers(len(others))]
        self.lacking[kind] = max(self.lacking.get(kind, 0), float(np.mean(drawn == rows)))
        return drawn
