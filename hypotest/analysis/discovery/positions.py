"""Where to look: a few positions that barely overlap, and at which the whole model still does the task."""

import numpy as np

from hypotest.analysis.discovery.objective import Objective
from hypotest.core.errors import InputError
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab

BEFORE_END = 3  # how many tokens before END are tried


def starting_sites(recovery: Objective, tolerance: float) -> list[Site]:
    """Every component at each candidate position or, if those miss part of the task, at all tokens as one."""
    sites = recovery.placed(candidate_positions(recovery.lab))
    return sites if abs(recovery.of(sites) - 1) <= tolerance else recovery.placed([None])


def candidate_positions(lab: Lab) -> list[str]:
    """Names come before offsets. Each must mostly mean new tokens, at or after the first difference."""
    anchors = [*lab.task.positions, "DIFF"]
    offsets = [f"{name}+1" for name in anchors] + [f"END-{count + 1}" for count in range(BEFORE_END)]
    free, chosen = lab.mask("DIFF").cumsum(axis=1) > 0, {}
    for position in ["END", *anchors, *offsets]:
        if _in_every_row(lab, position):
            where = lab.mask(position)
            if 2 * (where & free).sum() >= where.sum():
                free, chosen[position] = free & ~where, np.nonzero(where)[1].mean()
    return sorted(chosen, key=chosen.__getitem__)


def _in_every_row(lab: Lab, position: str) -> bool:
    """Of the whole task, as the test needs the position too."""
    try:
        return all(
            lab.prompts.indices(row, position, on) for row in range(len(lab.task)) for on in ("clean", "corrupt")
        )
    except InputError:
        return False
