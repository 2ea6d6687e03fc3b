"""The next token's logits under edits: from cached keys and values, or by running the whole text again.

Sequence `row * runs + run` is one run on one of a batch's prompts.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from hypotest.backends.batching import Output
from hypotest.backends.past import CACHED, Past, Step, cached_points
from hypotest.backends.program import INPUT, At, Op, Point, Program
from hypotest.core.edits import Add, Apply, Edit, Patch, PatchPath, Trace, Transfer
from hypotest.core.sites import crosses_positions
from hypotest.lab.continuation import Continued, Newest
from hypotest.lab.passes import windows
from hypotest.lab.programs import programs_of
from hypotest.lab.prompt_batch import PromptBatch
from hypotest.lab.sources import source_values

Runs = Sequence[Sequence[Edit]]


class Decoder(Protocol):
    def __call__(self, tokens: np.ndarray, going: np.ndarray) -> Output:
        """After `tokens` [sequences, generated so far]: the values [1, going, 1, ...] of the sequences `going`."""


def decoders(batch: PromptBatch, runs: Runs, steps: int) -> Iterator[tuple[list[int], Decoder]]:
    """For each group of runs that is decoded together, their indices and their decoder."""
    whole = Continued(batch, np.zeros((len(batch.rows), steps - 1), int))
    cached = [n for n, edits in enumerate(runs) if all(_in_steps(batch, e) for e in edits) and batch.engine.decodes]
    for number in sorted(set(range(len(runs))) - set(cached)):
        yield [number], partial(_rerun, batch, runs[number])
    for start, programs in windows(batch, [runs[number] for number in cached]):
        edited, apart = max(_edited_tokens(batch, program) for program in programs), _layers_apart(programs)
        size = max(1, batch.engine.sequences_at_once(edited + 2 * steps) // len(batch.rows))
        for group in np.array_split(np.arange(len(programs)), -(-len(programs) // size)):
            past = Past(_unedited(batch, batch.on), batch.chunk.ends, len(group), steps, edited, apart)
            _fill(past, batch, [programs[index] for index in group])
            numbers = [cached[start + index] for index in group]
            yield numbers, _Cached(whole, [runs[number] for number in numbers], past, steps)


def _in_steps(batch: PromptBatch, edit: Edit) -> bool:
    """Whether, from END on, the edit needs only the newest token and each source's keys and values."""
    if isinstance(edit, PatchPath):
        if edit.through_heads:
            return False
        sites = edit.receivers if crosses_positions(edit.senders, edit.receivers) else ()
    elif isinstance(edit, Transfer):
        sites = edit.writes if isinstance(edit.source, tuple) else ()
    else:
        listed = edit.sites if isinstance(edit, Patch) else (edit.site,) if isinstance(edit, Add | Apply) else ()
        sites = tuple(site for site in listed if site.kind in ("pattern", "patterns"))
    return not isinstance(edit, Trace) and not any((batch.where(site.at) & batch.chunk.scored).any() for site in sites)


def _rerun(batch: PromptBatch, edits: Sequence[Edit], tokens: np.ndarray, going: np.ndarray) -> Output:
    size, parts = max(1, batch.engine.chunk_tokens // (batch.chunk.width + tokens.shape[1])), []
    for start in range(0, len(tokens), size):
        some = tokens[start : start + size]
        part = slice(first := batch.part.start + start, first + len(some))
        whole = Continued(PromptBatch(batch.lab, batch.all_rows, part, batch.on), some)
        (output,) = whole.engine.outputs(whole.chunk, programs_of(whole, [edits]))
        parts.append(output.values[:, :, -1:].clone())
    return output._replace(values=torch.cat(parts, dim=1)[:, going])


def _unedited(batch: PromptBatch, column: str) -> dict[Point, Tensor]:
    return {point: source_values(batch, column, point) for point in cached_points(batch.architecture.layers)}


def _edited_tokens(batch: PromptBatch, program: Program) -> int:
    """The most tokens before END whose keys and values may not be the unedited run's."""
    chunk = batch.chunk
    changes = [chunk.real] if program.frozen else [op.changes for op in program.ops if op.changes is not None]
    return int((chunk.ends - np.logical_or.reduce([chunk.scored, *changes]).argmax(axis=1)).max())


def _layers_apart(programs: Sequence[Program]) -> set[int]:
    return {op.point.index for program in programs for op in program.ops if op.point.kind in ("k", "v", *CACHED)}


def _fill(past: Past, batch: PromptBatch, programs: Sequence[Program]) -> None:
    """Run the prompts under the edits, for the keys and values that the runs cannot share."""
    if not past.edited:
        return
    engine, blocks = batch.engine, batch.engine.parts.blocks
    slots = np.arange(batch.chunk.width) - (batch.chunk.ends[:, None] - past.edited)
    where = (slots >= 0) & (slots < past.edited)
    rows, columns, own = map(engine.tensor, (*np.nonzero(where), slots[where]))
    size = max(1, engine.chunk_tokens // len(rows))
    for start in range(0, len(programs), size):
        some = [replace(program, ops=list(program.ops)) for program in programs[start : start + size]]
        read = [[[p.read(Point(kind, block.index), where) for kind in CACHED] for block in blocks] for p in some]
        engine.run(batch.chunk, some)
        for run, layers in enumerate(read, start):
            for block, both in zip(blocks, layers, strict=True):
                past.keep(block, rows * past.runs + run, own, *(reading.select((rows, columns)) for reading in both))


class _Cached:
    """Each run's edits become a program on its newest tokens, and all run as one pass.

    An edit that reads an unedited run, such as the corrupt prompt's, has it decoded beside the edited one.
    """

    def __init__(self, whole: Continued, runs: Runs, past: Past, steps: int) -> None:
        assert whole.prompt
        self.whole, self.prompt, self.runs, self.past, self.engine = whole, whole.prompt, runs, past, whole.engine
        self._steps, self._unedited_pasts = steps, dict[str, Past]()

    def _unedited_past(self, column: str) -> Past:
        if column not in self._unedited_pasts:
            batch = self.prompt.beside(column)
            self._unedited_pasts[column] = Past(_unedited(batch, column), batch.chunk.ends, len(self.runs), self._steps)
        return self._unedited_pasts[column]

    def __call__(self, tokens: np.ndarray, going: np.ndarray) -> Output:
        count, step, on = len(self.runs), tokens.shape[1], self.prompt.on
        places = np.zeros(len(tokens), int)  # among those going; one that has ended borrows the first's values
        places[going] = np.arange(len(going))

        def chunk(past: Past, column: str, sequences: np.ndarray, keeps: bool = True) -> Step:
            if step:
                return Step(past, sequences, tokens[sequences, -1], step, column, keeps)
            prompts, rows = self.prompt.beside(column).chunk, sequences // count
            return Step(past, sequences, prompts.ids(column)[rows, prompts.ends[rows]], step, column, keeps)

        @cache
        def unedited(column: str) -> dict[Point, Tensor]:
            return self.engine.forward(chunk(self._unedited_past(column), column, going), column).tensors

        def newest(own: np.ndarray) -> Newest:
            index = self.engine.tensor(places[own])
            return Newest(
                self.whole,
                on,
                lambda column: chunk(self._unedited_past(column), column, own, keeps=False),
                lambda column: {point: tensor[index] for point, tensor in unedited(column).items()},
            )

        ops, rows = [], going // count
        row_of = self.engine.tensor(rows)
        for run, edits in enumerate(self.runs):
            if edits and (ours := going % count == run).any():
                for op in _ops(newest(np.arange(run, len(tokens), count)), edits):
                    if (where := op.where[rows] & ours[:, None]).any():
                        ops.append(replace(op, where=where, changes=where, function=partial(_in_rows, op, row_of)))
        together = chunk(self.past, on, going)
        (output,) = self.engine.outputs(together, [self.engine.from_tokens(together, ops)])
        return output


def _ops(batch: Newest, edits: Sequence[Edit]) -> list[Op]:
    """Ops that make the run from its tokens alone, with no base run behind it."""
    (program,) = programs_of(batch, [edits])
    if not program.frozen:
        return program.ops
    real, start = batch.chunk.real, program.base[INPUT]
    ops = [] if any(op.point.path for op in program.ops) else [Op(INPUT, real, lambda _, at: start[at])]
    return ops + program.thawed(real, range(batch.architecture.layers)).ops


def _in_rows(op: Op, row_of: Tensor, values: Tensor, at: At) -> Tensor | None:
    return op.function(values, (row_of[at[0]], torch.zeros_like(at[1])))
