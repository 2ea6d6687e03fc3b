"""What node and edge attribution share: the way through the chunks, and the exact check of the top candidates."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from hypotest.analysis.instruments.effects import Gap, Patching, baselines
from hypotest.analysis.instruments.progress import tracked
from hypotest.analysis.instruments.readout import Readout
from hypotest.core.edits import Edits
from hypotest.lab.lab import Lab

T = TypeVar("T")


def attributed(lab: Lab, chunks: Iterable[Lab], function: Callable[[Lab], T]) -> tuple[list[T], Gap]:
    """The function of each chunk, and the gap, which is measured while each chunk's runs are still cached."""
    measured = [(function(chunk), baselines(chunk)) for chunk in tracked(list(chunks), "Gradients")]
    return [value for value, _ in measured], Gap(lab, [values for _, values in measured])


def method(patching: Patching, steps: int) -> str:
    return f"integrated gradients in {steps} steps, {patching.name}" if steps else patching.name


def verified(readout: Readout, gap: Gap, patching: Patching, count: int, edit_of: Callable[[int], Edits]) -> Readout:
    """Patch the `count` largest cells exactly, and add the result to the readout. `edit_of` takes a flat index."""
    readout.notes.append(gap.note())
    chosen = readout.largest(count)
    if not len(chosen):
        readout.notes.append("These are first-order estimates, and none was checked by exact patching.")
        return readout
    exact = np.full(readout.values.shape, np.nan)
    exact.flat[chosen], _ = gap.shares([edit_of(index) for index in chosen], patching)
    errors = readout.values - exact
    readout.columns |= {"exact": exact, "error": errors}
    readout.beside = "exact"
    worst, flipped = np.nanargmax(np.abs(errors)), (readout.values * exact < 0).sum()
    readout.notes.append(
        f"Exact patching of the top {len(chosen)}: the estimates are off by {np.nanmean(np.abs(errors)):.3f} on "
        f"average and by {abs(errors.flat[worst]):.3f} at most ({readout.names.flat[worst]}); wrong signs: {flipped}."
    )
    return readout
