"""A task's distinct pairs of prompts, compared by their tokens. The split and discovery both choose among these."""

from collections.abc import Callable, Collection, Iterable

from hypotest.data.exploration import cluster_of
from hypotest.data.rows import Row
from hypotest.lab.lab import Lab

Pair = tuple[tuple[int, ...], tuple[int, ...]]


def token_pairs(lab: Lab, rows: Iterable[int]) -> list[Pair]:
    """Each row's clean and corrupt tokens."""
    return [(ids["clean"], ids["corrupt"]) for ids in (lab.prompts.encoded[row].prompts for row in rows)]


class DistinctRows:
    """`first` gives the first row that has each pair, and `pairs` the pair of every row of the task."""

    def __init__(self, lab: Lab) -> None:
        self._task, self.pairs = lab.task.rows, token_pairs(lab, range(len(lab.task)))
        self.first: dict[Pair, int] = {}
        for row, pair in enumerate(self.pairs):
            self.first.setdefault(pair, row)

    def like(self, chosen: Callable[[Row], bool]) -> set[int]:
        """The chosen rows, and all that share a clean prompt or a cluster with one."""
        numbers = [number for number, row in enumerate(self._task) if chosen(row)]
        prompts, clusters = {self.pairs[n][0] for n in numbers}, {cluster_of(self._task[n]) for n in numbers} - {None}
        return {n for (clean, _), n in self.first.items() if clean in prompts or cluster_of(self._task[n]) in clusters}

    def mirrors(self, rows: Collection[int]) -> set[int]:
        """The rows that hold these rows' two prompts the other way round."""
        return {self.first[mirror] for row in rows if (mirror := self.pairs[row][::-1]) in self.first}
