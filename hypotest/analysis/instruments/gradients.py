"""What node and edge attribution share: the gradient passes, and the exact check of the top candidates."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from hypotest.analysis.instruments.effects import Gap, Patching
from hypotest.analysis.instruments.progress import tracked
from hypotest.analysis.instruments.readout import Readout
from hypotest.backends.program import Mask, Point, Program
from hypotest.core.edits import Edits, flattened
from hypotest.core.errors import InputError
from hypotest.lab.lab import Lab
from hypotest.lab.programs import programs_of
from hypotest.lab.prompt_batch import PromptBatch
from hypotest.lab.sources import named_source, replacement

INPUT = Point("stream")


def check_count(name: str, count: int, least: int = 0) -> None:
    if not isinstance(count, int | np.integer) or count < least:
        raise InputError(f"{name} is a whole number, {least} or more, not {count!r}.")


def moved(batch: PromptBatch, source: str) -> Mask:
    """The tokens whose input differs from the source's. Before the first of them, every change is zero."""
    start, end = batch.activations(batch.on)[INPUT], named_source(batch, source)[INPUT]
    return (start != end).any(-1).cpu().numpy() & batch.chunk.real


def tracked_batches(lab: Lab, on: str) -> Iterable[PromptBatch]:
    return tracked(lab.batches(on), "Gradients", total=sum(1 for _ in lab.chunks()))


def gradient_runs(batch: PromptBatch, source: str, steps: int, edits: Edits = None) -> Iterator[Program]:
    """The runs whose gradients are averaged.

    With no steps, the run itself. Otherwise the input embedding moves to the source's in equal steps, and there is a
    run in the middle of each.
    """
    check_count("steps", steps)
    listed = flattened(edits)
    if steps and listed:
        raise InputError("integrated gradients move the input of an unedited run. Give steps or edits, not both.")
    if not steps:
        if batch.lab.metric.name == "negative_kl" and batch.on == "clean" and not listed:
            raise InputError(
                "negative_kl peaks on the clean prompts, so its gradient there is 0. Denoise, or give steps."
            )
        yield from programs_of(batch, [listed])
    base, where = batch.activations(batch.on), moved(batch, source)
    for step in range(steps):
        between = base[INPUT].lerp(named_source(batch, source)[INPUT], (step + 0.5) / steps)
        yield Program(base, [replacement(INPUT, where, between, [], where)])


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
