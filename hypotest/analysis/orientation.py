"""Which way each row goes along a direction: "she" against "he" one way, and "he" against "she" the other."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import networkx as nx
import numpy as np

from hypotest.analysis.direction import Direction
from hypotest.lab.generated import Generated

if TYPE_CHECKING:
    from hypotest.lab.lab import Lab


@dataclass(frozen=True)
class Orientation:
    """`signs` has 1 or -1 for each row of the task. `doubt` says why rows may cancel, if they could not be oriented."""

    signs: np.ndarray
    doubt: str | None = None

    @classmethod
    def of(cls, lab: Lab, direction: Direction) -> Orientation:
        task = lab.task
        unread = isinstance(lab.metric, Generated) and not (task.has_answer and lab.metric.reads_rows(lab.calibration))
        if direction.one_way or unread:
            return cls(np.ones(len(task)))
        sides = [(_words(row.get("answer", [])), _words(row.get("foil", []))) for row in task]
        as_given, distinct = np.ones(len(task)), set(sides)
        answers, foils = (frozenset[str]().union(*side) for side in zip(*distinct, strict=True))
        if answers.isdisjoint(foils):
            shared = len({others for _, others in distinct}) < len(distinct)
            cause = "they have different answers, and no foil of their own to say which way each goes"
            return cls(as_given, _cancel(cause) if shared else None)
        word = min(answers & foils)
        rivals = nx.Graph((answer, foil) for own, others in distinct for answer in own for foil in others)
        if not (nx.is_connected(rivals) and nx.is_bipartite(rivals) and all(others for _, others in distinct)):
            return cls(
                as_given, _cancel(f"{word!r} is both an answer and a foil, and the words do not fall on two sides")
            )
        if direction.vector is not None or len(direction.positive):
            return cls(as_given, _cancel(f"{word!r} is both an answer and a foil, and the direction names no side"))
        side = nx.bipartite.color(rivals)
        return cls(np.array([1.0 if side[min(own)] == side[word] else -1.0 for own, _ in sides]))


def _words(cell: object) -> frozenset[str]:
    return frozenset(str(word).strip(" ") for word in (cell if isinstance(cell, list) else [cell]))


def _cancel(cause: str) -> str:
    return (
        f"the rows may cancel, and cannot be oriented: {cause}. Test it on rows that all go one way or, if these do, "
        "pass one_way=True to the Direction"
    )
