"""Decides which tokens each sublayer must recompute: those that an op can change and that something then needs."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from hypotest.backends.program import LOGITS, Mask, Point, Program, onwards, up_to
from hypotest.core.architecture import Architecture

_INSIDE_ATTENTION = ("queries", "keys", "values")


class _Marks:
    """The programs' masks, stacked as [rows, runs, tokens]."""

    def __init__(self, programs: Sequence[Program], shape: tuple[int, int, int]) -> None:
        self.nothing: Mask = np.zeros(shape, bool)
        self.changes: dict[Point, Mask] = defaultdict(self.nothing.copy)
        self.reads: dict[Point, Mask] = defaultdict(self.nothing.copy)
        self.unfrozen: dict[Point, Mask] = defaultdict(self.nothing.copy)
        self.stale = self.nothing.copy()
        self.frozen = {kind: np.array([kind in p.frozen for p in programs])[:, None] for kind in ("heads", "mlp")}
        self.edited = {op.point for program in programs for op in program.ops}
        for run, program in enumerate(programs):
            for op in program.ops:
                if op.changes is not None:
                    self.changes[op.point][:, run] |= op.changes
                if op.reads:
                    self.reads[op.point][:, run] |= op.where
            for point, mask in program.free.items():
                self.unfrozen[point][:, run] = mask
            if program.stale is not None:
                self.stale[:, run] = program.stale

    def union(self, start: Mask, marks: dict[Point, Mask], index: int, *kinds: str) -> Mask:
        for kind in kinds:
            if (point := Point(kind, index)) in marks:
                start = start | marks[point]
        return start

    def recomputed(self, point: Point, inputs_differ: Mask) -> Mask:
        frozen = self.frozen[point.kind]
        if not frozen.any():
            return inputs_differ
        return np.where(frozen, self.unfrozen.get(point, self.nothing) & (inputs_differ | self.stale), inputs_differ)


def live_tokens(
    programs: Sequence[Program], architecture: Architecture, real: Mask, scored: Mask | None
) -> dict[Point, Mask]:
    """For each point that has any, the tokens [rows, runs, tokens] to work on.

    "keys" holds the tokens that enter attention, and "queries" those of them whose result is kept; "mlp_input" those
    that enter the MLP; "heads" and "mlp" those whose output may differ; "stream" those on which stream ops act.
    """
    marks = _Marks(programs, (len(real), len(programs), real.shape[1]))
    live = _changed(marks, architecture, real[:, None])
    _keep_needed(live, marks, architecture, marks.nothing if scored is None else marks.nothing | scored[:, None])
    return {point: mask for point, mask in live.items() if mask.any()}


def _changed(marks: _Marks, architecture: Architecture, real: Mask) -> dict[Point, Mask]:
    live: dict[Point, Mask] = {}
    changes, dirty = marks.changes, marks.nothing
    for layer in range(architecture.layers):
        before = live[Point("stream", 2 * layer)] = marks.union(dirty, changes, 2 * layer, "stream")
        keys = live[Point("keys", layer)] = marks.union(before, changes, layer, "k", "v", "keys", "values")
        attending = marks.union(onwards(keys) & real, changes, layer, "q", "queries", "mask")
        queries = live[Point("queries", layer)] = marks.recomputed(Point("heads", layer), attending)
        heads = live[Point("heads", layer)] = marks.union(queries, changes, layer, "heads", "attention")
        middle = live[Point("stream", 2 * layer + 1)] = marks.union(before | heads, changes, 2 * layer + 1, "stream")
        fed = marks.union(before if architecture.parallel else middle, changes, layer, "mlp_input", "neurons")
        inputs = live[Point("mlp_input", layer)] = marks.recomputed(Point("mlp", layer), fed)
        outputs = live[Point("mlp", layer)] = marks.union(inputs, changes, layer, "mlp")
        dirty = middle | outputs
    depth = 2 * architecture.layers
    live[Point("stream", depth)] = marks.union(dirty, changes, depth, "stream")
    return live


def _keep_needed(live: dict[Point, Mask], marks: _Marks, architecture: Architecture, scored: Mask) -> None:
    def keep(kind: str, index: int, needed: Mask) -> Mask:
        mask = live[Point(kind, index)] = live[Point(kind, index)] & needed
        return mask

    def stream(depth: int, needed: Mask) -> Mask:
        needed = marks.union(needed, marks.reads, depth, "stream")
        keep("stream", depth, needed if Point("stream", depth) in marks.edited else marks.nothing)
        return needed

    live[LOGITS] = scored
    needed = stream(2 * architecture.layers, scored)
    for layer in reversed(range(architecture.layers)):
        outputs = keep("mlp", layer, marks.union(needed, marks.reads, layer, "mlp", "neurons"))
        inputs = keep("mlp_input", layer, outputs)
        needed = stream(2 * layer + 1, needed if architecture.parallel else needed | inputs)
        heads = keep("heads", layer, marks.union(needed, marks.reads, layer, "heads", "attention", "queries"))
        queries = keep("queries", layer, heads)
        keys = keep("keys", layer, marks.union(up_to(queries), marks.reads, layer, *_INSIDE_ATTENTION))
        live[Point("keys", layer)] = keys | queries
        needed = stream(2 * layer, needed | inputs | keys | queries)
