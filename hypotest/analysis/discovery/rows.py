"""Which rows the search may use. It leaves the others fresh for the test."""

from collections import Counter

from hypotest.core.errors import InputError
from hypotest.data.exploration import is_exploration
from hypotest.lab.lab import Lab

FEWEST_TO_SEARCH, FEWEST_TO_TEST = 16, 32


def search_rows(lab: Lab, most: int) -> tuple[list[int], int]:
    """Random exploration rows with distinct clean prompts, and how many distinct pairs stay fresh for the test.

    Where there are too few, test rows make up the number. A verdict tests no pair whose clean prompt was searched on.
    """
    prompts, explorable = [row.prompts for row in lab.prompts.encoded], [is_exploration(row) for row in lab.task]
    pairs = {(row["clean"], row["corrupt"]): free for row, free in zip(prompts, explorable, strict=True)}
    fresh = Counter(clean for (clean, _), free in pairs.items() if not free)
    chosen: dict[object, int] = {}
    for row in sorted(lab.random("discover").permutation(len(prompts)).tolist(), key=lambda row: not explorable[row]):
        if len(chosen) < (most if explorable[row] else FEWEST_TO_SEARCH):
            chosen.setdefault(prompts[row]["clean"], row)
            fresh.pop(prompts[row]["clean"], None)
    if len(chosen) < FEWEST_TO_SEARCH or fresh.total() < FEWEST_TO_TEST:
        raise InputError(
            f"{lab.task.name} has too few prompts (distinct pairs: {len(pairs)}; distinct clean prompts: "
            f"{len({row['clean'] for row in prompts})}). Discovery needs {FEWEST_TO_SEARCH} clean prompts to search "
            f"on, and {FEWEST_TO_TEST} other pairs to test on. Add rows, or look at these with `hypotest sweep`."
        )
    return sorted(chosen.values(), key=lambda row: (len(prompts[row]["clean"]), row)), fresh.total()
