"""Splits a task's rows, so that what is chosen on some is never tested on them."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from hypotest.core.errors import InputError
from hypotest.data.exploration import FEWEST_ROWS, cluster_of, is_exploration, text_key
from hypotest.data.rows import Row
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.lab.lab import Lab

CALIBRATION_ROWS = 32
ROWS_PER_MEAN = 8
RESERVE_ROWS = {"means": 256, "donors": 1024}  # the most that are set aside, unless a shape needs more


@dataclass(frozen=True)
class Split:
    """Row numbers, then counts of distinct rows. The reserve holds the calibration rows, and more for means or donors.

    `found_on` rows are left out for the hypothesis's sake, and `read` ones only because an instrument read them.
    `unmatched` counts the prompts in `found_on` that no row has. With `too_few`, nothing is held out and nothing may be
    decided. Calibration rows are `borrowed` from the test where there are no others.
    """

    calibration: np.ndarray
    reserve: np.ndarray
    test: np.ndarray
    distinct: int
    exploration: int
    found_on: int
    read: int
    unmatched: int
    too_few: bool = False
    borrowed: bool = False


def rows_wanted(hypothesis: Hypothesis, uses: Collection[str]) -> int:
    """From a generator, about enough to leave the test all the rows that it may use."""
    if not hypothesis.task.generated:
        return len(hypothesis.task)
    tested, reserve = hypothesis.most_prompts, max((RESERVE_ROWS[use] for use in uses), default=0)
    return max(math.ceil(1.4 * tested), tested + reserve) + 4 * CALIBRATION_ROWS + len(hypothesis.held_out)


def split_rows(lab: Lab, hypothesis: Hypothesis, uses: Collection[str], read_keys: Collection[str]) -> Split:
    """`read_keys` names the prompts that instruments have read. The test rows are a shuffled, fair sample."""
    rows = _Rows(lab)
    held_out = {rows.text(prompt) for prompt in hypothesis.held_out}
    exploration = rows.like(is_exploration)
    found = rows.like(lambda row: rows.text(row["clean"]) in held_out)
    read = rows.like(lambda row: text_key(row["clean"]) in read_keys) - exploration - found
    unmatched = {rows.text(prompt) for prompt in hypothesis.found_on} - {rows.text(row["clean"]) for row in lab.task}
    counts = len(rows.shuffled), len(exploration), len(found), len(read), len(unmatched)

    seen = rows.in_order(exploration) + rows.in_order((found | read) - exploration)
    if len(found) == len(rows.shuffled):
        raise InputError(
            "every row of the task is in found_on or among a direction's texts, so none is left to test on. Add fresh "
            "prompts."
        )
    if borrowed := not seen:
        seen = rows.in_order(rows.like(lambda row: row is lab.task.rows[rows.shuffled[0]]))
    untested = seen + rows.in_order(rows.mirrors(seen) - set(seen))
    order = np.array(untested + rows.in_order(set(rows.shuffled) - set(untested)))
    if len(order) < FEWEST_ROWS or len(untested) == len(order):
        return Split(order, order, np.array(rows.in_order(set(rows.shuffled) - found)), *counts, too_few=True)

    reserve = calibration = min(CALIBRATION_ROWS, len(seen))
    if "donors" in uses:
        reserve = max(reserve, min(max(len(order) // 2, len(untested)), RESERVE_ROWS["donors"]))
    if "means" in uses:
        reserve = max(reserve, min(len(untested), RESERVE_ROWS["means"]), _enough_for_means(lab, order))
    return Split(order[:calibration], order[:reserve], order[max(reserve, len(untested)) :], *counts, borrowed=borrowed)


class _Rows:
    """A task's distinct rows. Prompts are compared by their tokens."""

    def __init__(self, lab: Lab) -> None:
        self._lab, self._first = lab, dict[tuple, int]()
        self._pairs = [(row.prompts["clean"], row.prompts["corrupt"]) for row in lab.prompts.encoded]
        for row, pair in enumerate(self._pairs):
            self._first.setdefault(pair, row)
        self.shuffled: list[int] = lab.random("split").permutation(list(self._first.values())).tolist()

    def text(self, prompt: str) -> str:
        return self._lab.prompts.body(prompt).strip()

    def in_order(self, rows: Collection[int]) -> list[int]:
        return [row for row in self.shuffled if row in rows]

    def like(self, chosen: Callable[[Row], bool]) -> set[int]:
        """The chosen rows, and all that share a clean prompt or a cluster with one."""
        task = self._lab.task.rows
        numbers = [number for number, row in enumerate(task) if chosen(row)]
        prompts, clusters = {self._pairs[n][0] for n in numbers}, {cluster_of(task[n]) for n in numbers} - {None}
        return {n for n in self.shuffled if self._pairs[n][0] in prompts or cluster_of(task[n]) in clusters}

    def mirrors(self, rows: Collection[int]) -> set[int]:
        """The rows that hold these rows' two prompts the other way round."""
        return {self._first[mirror] for row in rows if (mirror := self._pairs[row][::-1]) in self._first}


def _enough_for_means(lab: Lab, order: np.ndarray) -> int:
    """The shortest prefix that holds enough rows of every shape."""
    places: dict[object, list[int]] = defaultdict(list)
    for place, shape in enumerate(lab.select(order).shapes()):
        places[shape].append(place)
    rarest = min(places.values(), key=len)
    if len(rarest) >= ROWS_PER_MEAN and (end := max(p[ROWS_PER_MEAN - 1] for p in places.values()) + 1) < len(order):
        return end
    raise InputError(
        f"mean ablation needs {ROWS_PER_MEAN} untested rows of each shape (length and named positions), and rows "
        f"left over to test on. The shape of {lab.task.place(order[rarest[0]])} has {len(rarest)} in all. Add rows, "
        "or resample instead: Ablation(method='resample')."
    )
