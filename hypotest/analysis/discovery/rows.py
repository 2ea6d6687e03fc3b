"""Which rows the search may use. It leaves the others fresh for the test."""

from collections import Counter

from hypotest.analysis.rows import DistinctRows
from hypotest.core.errors import InputError
from hypotest.data.exploration import is_exploration
from hypotest.lab.lab import Lab

FEWEST_TO_SEARCH, FEWEST_TO_TEST = 16, 32


def search_rows(lab: Lab, most: int) -> tuple[list[int], int]:
    """Random exploration rows with distinct clean prompts, and how many distinct pairs stay fresh for the test.

    Where there are too few, test rows make up the number. A verdict tests no pair whose clean prompt was searched on.
    """
    rows, explorable = DistinctRows(lab), [is_exploration(row) for row in lab.task]
    cleans = [clean for clean, _ in rows.pairs]
    fresh = Counter(cleans[row] for row in rows.first.values() if not explorable[row])
    chosen: dict[object, int] = {}
    for row in sorted(lab.random("discover").permutation(len(cleans)).tolist(), key=lambda row: not explorable[row]):
        if len(chosen) < (most if explorable[row] else FEWEST_TO_SEARCH):
            chosen.setdefault(cleans[row], row)
            fresh.pop(cleans[row], None)
    if len(chosen) < FEWEST_TO_SEARCH or fresh.total() < FEWEST_TO_TEST:
        raise InputError(
            f"{lab.task.name} has too few prompts (distinct pairs: {len(rows.first)}; distinct clean prompts: "
            f"{len(set(cleans))}). Discovery needs {FEWEST_TO_SEARCH} clean prompts to search "
            f"on, and {FEWEST_TO_TEST} other pairs to test on. Add rows, or look at these with `hypotest sweep`."
        )
    return sorted(chosen.values(), key=lambda row: (len(cleans[row]), row)), fresh.total()
