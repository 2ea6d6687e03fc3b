"""A position for each token of each prompt, so that a graph over a task can average the tokens that correspond."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from hypotest.lab.lab import Lab


def token_positions(lab: Lab, first: Sequence[str], named: bool) -> tuple[list[str], dict[int, list[int]]]:
    """The positions in order, and for each row the number of each token's position.

    A token takes the first that fits it of: the positions `first`, END, and the task's names if `named`. Any other
    has its index or, if the prompts do not line up, its distance from the last name before it.
    """
    names = [*first, "END", *(name for name in lab.task.positions if named and lab.prompts.single(name))]
    tokens = {name: lab.positions(name).tolist() for name in reversed(dict.fromkeys(names))}
    lined_up = len(set(lab.shapes())) == 1
    rows, seen = {}, defaultdict(list)
    for number, row in enumerate(lab.rows.tolist()):
        encoded, own = lab.prompts.encoded[row], {found[number]: name for name, found in tokens.items()}
        rows[row] = [_position(token, own, encoded.bos, lined_up) for token in range(encoded.length)]
        for token, position in enumerate(rows[row]):
            seen[position].append(token)
    order = sorted(seen, key=lambda position: (position == "END", np.mean(seen[position])))
    return order, {row: [order.index(position) for position in own] for row, own in rows.items()}


def _position(token: int, named: dict[int, str], bos: bool, lined_up: bool) -> str:
    if token in named:
        return named[token]
    before = [other for other, name in named.items() if other < token and name.isidentifier()]
    if before and not lined_up:
        return f"{named[max(before)]}+{token - max(before)}"
    return "BOS" if bos and not token else str(token - bos)
