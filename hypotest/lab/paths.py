"""Path patching: rerun with the senders patched and other heads frozen, and pass the change to the receivers only."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from hypotest.backends.program import LOGITS, PORTS, Activations, At, Mask, Op, Point, Program, Reading
from hypotest.core.edits import PatchPath
from hypotest.core.sites import Site
from hypotest.lab.prompt_batch import PromptBatch
from hypotest.lab.sources import replacements


def ports_of(batch: PromptBatch, receiver: Site, into: str) -> Iterator[tuple[Point, str | None]]:
    """The points at which a receiver reads the stream, each with the position that it reads, or None for all."""
    if receiver.kind == "head":
        yield from ((Point(port, receiver.layer), receiver.at if port == "q" else None) for port in into)
    elif receiver.kind == "mlp":
        yield Point("mlp_input", receiver.layer), receiver.at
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
    feeds: dict[tuple[Point, int], list[_Feed]] = defaultdict(list)
    nothing = np.zeros_like(batch.chunk.real)
    for path in paths:
        ops = replacements(batch, path.senders, path.source, base)
        changed = np.logical_or.reduce([nothing, *(op.changes for op in ops if op.changes is not None)])
        frozen = Program(base, ops, frozen=("heads",) if path.through_mlps else ("heads", "mlp"))
        frozen_runs.append(frozen)
        positions: dict[tuple[Point, int, int], set[str | None]] = defaultdict(set)
        for receiver in batch.architecture.expand(path.receivers):
            for point, position in ports_of(batch, receiver, path.into):
                positions[point, batch.architecture.reads(receiver), receiver.head].add(position)
        made: dict[tuple[int, bool, frozenset], _Feed] = {}
        for (point, depth, head), read in positions.items():
            if (key := (depth, point == LOGITS, frozenset(read))) not in made:
                where = np.logical_or.reduce([batch.where(position) for position in read])
                needed = where & changed & (batch.chunk.scored if point == LOGITS else True)
                made[key] = _Feed(frozen.read(Point("stream", depth), needed), where, where & changed)
            feeds[point, head].append(made[key])
    alike: dict[tuple[Point, tuple[_Feed, ...]], list[int]] = defaultdict(list)
    for (point, head), listed in feeds.items():
        alike[point, tuple(listed)].append(head)
    return frozen_runs, [_feeding(batch, point, listed, heads) for (point, listed), heads in alike.items()]


def _feeding(batch: PromptBatch, point: Point, feeds: tuple[_Feed, ...], heads: list[int]) -> Op:
    def feed(_: Tensor, at: At) -> Tensor:
        if len(feeds) == 1:
            stream = feeds[0].stream.select(at)
        else:
            base = feeds[0].stream.base[feeds[0].stream.point][at]
            masks = (batch.engine.tensor(feed.where)[at][:, None] for feed in feeds)
            stream = sum(((f.stream.select(at) - base) * mask for f, mask in zip(feeds, masks, strict=True)), base)
        return stream[None] if point.kind in PORTS else stream

    where = np.logical_or.reduce([feed.where for feed in feeds])
    return Op(point, where, feed, np.logical_or.reduce([feed.changes for feed in feeds]), heads=tuple(heads))
