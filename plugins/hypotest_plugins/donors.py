"""The random side of causal scrubbing: which rows each node is computed on. It needs no model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import hypotest as ht


@dataclass(frozen=True)
class Draws:
    """One node, computed once for each of `rows`.

    `random` holds the row that supplies all its undeclared parents, and `donors` each declared edge's row.
    """

    rows: np.ndarray
    random: np.ndarray
    donors: dict[ht.Edge, np.ndarray]


class Donors:
    """The draws for a lab's prompts, by node, from the logits down. Controls have the same graph, and share them.

    `lacking` is, for each kind of draw, the share that found no other prompt and fell back on the row itself.
    """

    def __init__(self, lab: ht.Lab, circuit: ht.Circuit) -> None:
        self._task, self._reserve, self._random = lab.task.rows, lab.reserve.rows.tolist(), lab.random
        known = lab.select([*self._reserve, *lab.rows.tolist()])
        sites = [site for node in circuit.nodes if node.role != "logits" for site in node.sites]
        self._layouts = dict(zip(known.rows.tolist(), known.layouts(sites), strict=True))
        self.same_shape = any(self._layouts.values())
        self.lacking: dict[str, float] = {}
        self.draws: dict[str, Draws] = {}
        wanted: dict[str, list[int]] = defaultdict(list)
        for node in reversed(circuit.nodes):
            rows = lab.rows if node.role == "logits" else np.unique(wanted[node.name])
            if not len(rows):
                continue
            donors = {}
            for edge in (edge for edge in circuit.edges if edge.receiver == node.name):
                columns, kind = circuit[edge.sender].depends_on, f"donors of {edge.sender}"
                donors[edge] = rows if columns is None else self._draw(rows, columns, kind, f"{edge} {edge.into}")
                wanted[edge.sender] += donors[edge].tolist()
            random = rows if node.role == "input" else self._draw(rows, (), "random rows", node.name)
            self.draws[node.name] = Draws(rows, random, donors)

    def _draw(self, rows: np.ndarray, columns: Sequence[str], kind: str, label: str) -> np.ndarray:
        """For each row, another prompt of the reserve that lines up with it and agrees with it on the columns.

        A draw depends on the label and the row alone, so that a prompt's value never depends on its batch.
        """

        def key(row: int) -> tuple[object, ...]:
            return self._layouts[row], *(repr(self._task[row][column]) for column in columns)

        pools: dict[tuple[object, ...], list[int]] = defaultdict(list)
        for row in self._reserve:
            pools[key(row)].append(row)
        drawn = rows.copy()
        for index, row in enumerate(rows.tolist()):
            prompt = self._task[row]["clean"]
            if others := [other for other in pools[key(row)] if self._task[other]["clean"] != prompt]:
                drawn[index] = others[self._random(kind, label, row).integers(len(others))]
        self.lacking[kind] = max(self.lacking.get(kind, 0), float(np.mean(drawn == rows)))
        return drawn
