"""Path patching: rerun with the senders patched and other heads frozen, and pass the change to the receivers only."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from hypotest.backends.program import LOGITS, PORTS, Activations, At, Mask, Op, Point, Program, Reading, onwards
from hypotest.core.edits import PatchPath, Transfer
from hypotest.core.errors import InputError
from hypotest.core.sites import Site, crosses_positions
from hypotest.lab.prompt_batch import PromptBatch
from hypotest.lab.sources import replacement, replacements, source_values
from hypotest.lab.transfers import transfer_ops


def ports_of(batch: PromptBatch, receiver: Site, into: str) -> Iterator[tuple[Point, str | None]]:
    """The points at which a receiver reads the stream, each with the position that it reads, or None for all."""
    if receiver.kind == "head":
        yield from ((Point(port, receiver.layer), receiver.at if port == "q" else None) for port in into)
    elif receiver.kind == "mlp":
        yield Point("mlp_input", receiver.layer), receiver.at
    elif receiver.kind in ("neuron", "neurons"):
        yield Point("neurons", receiver.layer), receiver.at
    elif receiver.kind == "logits":
        yield LOGITS, None
    elif receiver.kind != "input":
        yield Point("stream", batch.architecture.reads(receiver)), receiver.at


@dataclass(frozen=True, eq=False)
class _Feed:
    """One path's stream, for the tokens `where`."""

    stream: Reading
    where: Mask
    changes: Mask


def path_programs(batch: PromptBatch, paths: Sequence[PatchPath], base: Activations) -> tuple[list[Program], list[Op]]:
    """The frozen runs, and the ops that feed the receivers once those have run. Paths into one port add up."""
    frozen_runs = []
    feeds: dict[tuple[Point, int | None], list[_Feed]] = defaultdict(list)
    for path in paths:
        frozen, changed = _frozen_run(batch, path, base)
        frozen_runs.append(frozen)
        positions: dict[tuple[Point, int, int | None], set[str | None]] = defaultdict(set)
        for receiver in batch.architecture.expand(path.receivers):
            for point, position in ports_of(batch, receiver, path.into):
                positions[point, batch.architecture.reads(receiver), receiver.unit].add(position)
        made: dict[tuple[int, bool, frozenset], _Feed] = {}
        for (point, depth, unit), read in positions.items():
            if (key := (depth, point == LOGITS, frozenset(read))) not in made:
                where = np.logical_or.reduce([batch.where(position) for position in read])
                needed = where & changed & (batch.chunk.scored if point == LOGITS else True)
                made[key] = _Feed(frozen.read(Point("stream", depth), needed), where, where & changed)
            feeds[point, unit].append(made[key])
    alike: dict[tuple[Point, tuple[_Feed, ...]], list[Any]] = defaultdict(list)
    for (point, unit), listed in feeds.items():
        alike[point, tuple(listed)].append(unit)
    return frozen_runs, [_feeding(batch, point, listed, units) for (point, listed), units in alike.items()]


def _sending(batch: PromptBatch, path: PatchPath, base: Activations) -> list[Op]:
    """The ops that change the senders. A frozen MLP's output is the unedited run's, so a Transfer to it reads that."""
    listed = path.source if isinstance(path.source, list | tuple) else [path.source]
    if not all(isinstance(edit, Transfer) for edit in listed):
        return replacements(batch, path.senders, path.source, base)
    if any(isinstance(edit.source, tuple) for edit in listed):
        raise InputError("a Transfer that is a path's source has a named source itself, or none.")
    held = [not path.through_mlps and all(site.kind == "mlp" for site in edit.writes) for edit in listed]
    return [op for edit, hold in zip(listed, held, strict=True) for op in transfer_ops(batch, edit, held=hold)]


def _frozen_run(batch: PromptBatch, path: PatchPath, base: Activations) -> tuple[Program, Mask]:
    """The run with the senders patched, and the tokens at which its stream may differ from the base run's."""
    ops = _sending(batch, path, base)
    changed = np.logical_or.reduce([batch.chunk.real & False, *(op.changes for op in ops if op.changes is not None)])
    if crosses_positions(path.senders, path.receivers) and not path.through_heads:
        return Program(base, ops), onwards(changed) & batch.chunk.real
    heads = () if path.through_heads else ("heads",)
    changed = onwards(changed) & batch.chunk.real if path.through_heads else changed
    if path.through_mlps:
        return Program(base, ops, frozen=heads), changed
    program = Program(base, ops, frozen=(*heads, "mlp"))
    for point in {op.point for op in ops if op.point.kind == "neurons"}:  # their MLP runs, with its other neurons held
        program.free[Point("mlp", point.index)] = changed
        program.ops.insert(0, replacement(point, changed, source_values(batch, batch.on, point), slice(None), None))
    return program, changed


def _feeding(batch: PromptBatch, point: Point, feeds: tuple[_Feed, ...], units: list[Any]) -> Op:
    """`units` lists the receiving heads or neurons. None is the whole point."""

    def feed(values: Tensor, at: At) -> Tensor:
        if len(feeds) == 1:
            stream = feeds[0].stream.select(at)
        else:
            base = feeds[0].stream.base[feeds[0].stream.point][at]
            masks = (batch.engine.tensor(feed.where)[at][:, None] for feed in feeds)
            stream = sum(((f.stream.select(at) - base) * mask for f, mask in zip(feeds, masks, strict=True)), base)
        if point.kind == "neurons":
            fed = slice(None) if None in units else units
            values[:, fed] = batch.engine.parts.blocks[point.index].neurons(stream)[:, fed]
            return values
        return stream[None] if point.kind in PORTS else stream

    where = np.logical_or.reduce([feed.where for feed in feeds])
    return Op(point, where, feed, np.logical_or.reduce([feed.changes for feed in feeds]), heads=tuple(units))
