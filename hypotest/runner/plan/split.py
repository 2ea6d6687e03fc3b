"""Splits a task's rows, so that what is chosen on some is never tested on them."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from hypotest.analysis.rows import DistinctRows
from hypotest.core.errors import InputError
from hypotest.data.exploration import FEWEST_ROWS, is_exploration, text_key
from hypotest.data.prompts import Chat, Prompt, as_chat
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.lab.lab import Lab

CALIBRATION_ROWS = 32
ROWS_PER_MEAN = 8
RESERVE_ROWS = {"means": 256, "donors": 1024, "fits": 128}  # the most that are set aside, unless a shape needs more


@dataclass(frozen=True)
class Split:
    """Row numbers, then counts of distinct rows. The reserve holds the calibration rows, and any more that are used.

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
    rows = DistinctRows(lab)
    shuffled: list[int] = lab.random("split").permutation(list(rows.first.values())).tolist()

    def text(prompt: Prompt) -> str:
        return lab.prompts.body(prompt).strip()

    def in_order(chosen: Collection[int]) -> list[int]:
        return [row for row in shuffled if row in chosen]

    held_out = {text(form) for prompt in hypothesis.held_out for form in _forms(prompt)}
    exploration = rows.like(is_exploration)
    found = rows.like(lambda row: not held_out.isdisjoint(map(text, _forms(row["clean"]))))
    read = rows.like(lambda row: any(text_key(f) in read_keys for f in _forms(row["clean"]))) - exploration - found
    unmatched = {text(prompt) for prompt in hypothesis.found_on} - {text(row["clean"]) for row in lab.task}
    counts = len(shuffled), len(exploration), len(found), len(read), len(unmatched)

    seen = in_order(exploration) + in_order((found | read) - exploration)
    if len(found) == len(shuffled):
        raise InputError(
            "every row of the task is in found_on or among the texts that a node is fitted on, so none is left to test "
            "on. Add fresh prompts."
        )
    if borrowed := not seen:
        seen = in_order(rows.like(lambda row: row is lab.task.rows[shuffled[0]]))
    untested = seen + in_order(rows.mirrors(seen) - set(seen))
    order = np.array(untested + in_order(set(shuffled) - set(untested)))
    if len(order) < FEWEST_ROWS or len(untested) == len(order):
        return Split(order, order, np.array(in_order(set(shuffled) - found)), *counts, too_few=True)

    reserve = calibration = min(CALIBRATION_ROWS, len(seen))
    if "fits" in uses:
        reserve = max(reserve, min(len(seen), RESERVE_ROWS["fits"]))
    if "donors" in uses:
        reserve = max(reserve, min(max(len(order) // 2, len(untested)), RESERVE_ROWS["donors"]))
    if "means" in uses:
        reserve = max(reserve, min(len(untested), RESERVE_ROWS["means"]), _enough_for_means(lab, order))
    return Split(order[:calibration], order[:reserve], order[max(reserve, len(untested)) :], *counts, borrowed=borrowed)


def _forms(prompt: Prompt) -> list[Prompt]:
    """A chat is held out for its question too, under any system prompt."""
    question = prompt.question if isinstance(prompt, Chat) else None
    return [prompt, question, as_chat(question)] if question else [prompt]


def _enough_for_means(lab: Lab, order: np.ndarray) -> int:
    """How many rows of `order` mean ablation needs, so that every prompt shape has enough to average over."""
    places: dict[object, list[int]] = defaultdict(list)
    for place, shape in enumerate(lab.select(order).shapes(lab.prompts.baseline)):
        places[shape].append(place)
    rarest = min(places.values(), key=len)
    if len(rarest) >= ROWS_PER_MEAN and (end := max(p[ROWS_PER_MEAN - 1] for p in places.values()) + 1) < len(order):
        return end
    raise InputError(
        f"mean ablation needs {ROWS_PER_MEAN} untested rows of each shape (length and named positions), and rows "
        f"left over to test on. The shape of {lab.task.place(order[rarest[0]])} has {len(rarest)} in all. Add rows, "
        "or resample instead: Ablation(method='resample')."
    )
