"""Splits a task's rows, so that what is chosen on some is never tested on them."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from hypotest.errors import InputError
from hypotest.hypothesis.hypothesis import Hypothesis
from hypotest.lab.lab import Lab

CALIBRATION_ROWS = 32
FEWEST_ROWS = 8  # with fewer, no test can be decided, and all rows are measured without a split
ROWS_PER_MEAN = 8
SPARE_ROWS = {"means": 256, "donors": 1024}  # what a generator is asked for, beyond calibration and test rows


@dataclass(frozen=True)
class Split:
    """Row numbers. The reserve holds the calibration rows, and any more that supply means or donors."""

    calibration: np.ndarray
    reserve: np.ndarray
    test: np.ndarray
    distinct: int
    found_on: int

    @property
    def too_few(self) -> bool:
        """Whether the test rows are the calibration rows, so that nothing may be decided."""
        return self.test[0] in self.reserve


def rows_wanted(hypothesis: Hypothesis, uses: set[str]) -> int:
    if not hypothesis.task.generated:
        return len(hypothesis.task)
    return _core(hypothesis) + max((SPARE_ROWS[use] for use in uses), default=0)


def _core(hypothesis: Hypothesis) -> int:
    return CALIBRATION_ROWS + hypothesis.max_prompts + len(hypothesis.found_on)


def split_rows(lab: Lab, hypothesis: Hypothesis, uses: set[str]) -> Split:
    """The reserve is a prefix of one shuffled order, so the test rows stay a fair sample of the task."""
    first: dict[tuple, int] = {}
    texts, seen = {lab.prompts.body(prompt).strip() for prompt in hypothesis.found_on}, set()
    for row, encoded in enumerate(lab.prompts.encoded):
        first.setdefault((encoded.prompts["clean"], encoded.prompts["corrupt"]), row)
        if lab.prompts.body(lab.task.rows[row]["clean"]).strip() in texts:
            seen.add(encoded.prompts["clean"])
    found = [row for (clean, _), row in first.items() if clean in seen]
    fresh = sorted(set(first.values()) - set(found))
    spare = [row for row in fresh if hypothesis.task.generated and row >= _core(hypothesis)]
    shuffled = lab.random("split").permutation(fresh[: len(fresh) - len(spare)]).tolist()
    if not shuffled:
        raise InputError(
            "every row of the task is in found_on or among a direction's texts, so none is left to test on. Add fresh "
            "prompts."
        )

    calibration = min(CALIBRATION_ROWS, len(first) // 4)
    start = max(0, calibration - len(found))
    order = np.array(found + shuffled[:start] + spare + shuffled[start:])
    least = reserve = len(found) + start
    if "donors" in uses:
        reserve = max(least + len(spare), min(len(order) // 2, SPARE_ROWS["donors"]))
    if "means" in uses:
        reserve = max(reserve, _enough_for_means(lab, order))
    if len(first) < FEWEST_ROWS:
        return Split(order, order, np.array(shuffled), len(first), len(found))
    test = order[max(reserve, least + len(spare)) :]
    return Split(order[:calibration], order[:reserve], test, len(first), len(found))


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
