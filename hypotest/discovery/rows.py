"""Which rows the search may use. It leaves the others fresh for the test."""

from collections import Counter

from hypotest.errors import InputError
from hypotest.lab.lab import Lab

FEWEST_TO_SEARCH, FEWEST_TO_TEST = 16, 32


def search_rows(lab: Lab, most: int) -> tuple[list[int], int]:
    """Random rows with distinct clean prompts, and how many distinct pairs stay fresh: at least half.

    A verdict tests no pair whose clean prompt was searched on, whatever its corruption.
    """
    prompts = [row.prompts for row in lab.prompts.encoded]
    pairs = Counter(clean for clean, _ in {(row["clean"], row["corrupt"]) for row in prompts})
    fresh = total = pairs.total()
    chosen: list[int] = []
    for row in lab.random("discover").permutation(len(prompts)).tolist():
        spent = pairs.pop(prompts[row]["clean"], 0)
        if spent and len(chosen) < most and fresh - spent >= max(FEWEST_TO_TEST, total / 2):
            chosen.append(row)
            fresh -= spent
    if len(chosen) < FEWEST_TO_SEARCH:
        raise InputError(
            f"{lab.task.name} has too few prompts (distinct pairs: {total}; distinct clean prompts: "
            f"{len({row['clean'] for row in prompts})}). Discovery needs {FEWEST_TO_SEARCH} clean prompts to search "
            f"on, and {FEWEST_TO_TEST} other pairs to test on. Add rows, or look at these with `hypotest sweep`."
        )
    return sorted(chosen, key=lambda row: (len(prompts[row]["clean"]), row)), fresh
