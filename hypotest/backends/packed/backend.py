"""The packed back end: which programs it can run, and how it batches them."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from hypotest.backends.batching import Budget, Output, by_base
from hypotest.backends.blocks import Parts
from hypotest.backends.chunk import Chunk
from hypotest.backends.ops import Ops
from hypotest.backends.packed.batch import Batch
from hypotest.backends.packed.liveness import live_tokens
from hypotest.backends.packed.network import Layer, Pass
from hypotest.backends.program import PORTS, Point, Program

POINTS = {"stream", *PORTS, *PORTS.values(), "mask", "heads", "attention", "mlp_input", "neurons", "mlp", "logits"}


def obstacle(program: Program) -> str | None:
    """What in the program packed cannot run."""
    if program.code:
        return "nnsight code"
    for op in program.ops:
        if op.point.kind not in POINTS:
            return "module: sites" if op.point.path else op.point.kind
        if program.frozen and op.reads and op.point not in program.base:
            return f"a reading of {op.point.kind} in an isolated circuit"
    return None


class Packed:
    def __init__(self, parts: Parts) -> None:
        self.parts, self.layers = parts, [Layer(block) for block in parts.blocks]
        self.stored = [Point("stream", depth) for depth in range(2 * len(self.layers) + 1)]
        self.stored += [Point(kind, block.index) for kind in ("keys", "values", "heads") for block in parts.blocks]

    def run(self, chunk: Chunk, programs: Sequence[Program], budget: Budget, scored: bool) -> Iterator[Output]:
        device = self.parts.model.device
        positions = torch.from_numpy(chunk.positions).to(device)
        for indices in by_base(programs):
            group = [programs[index] for index in indices]
            live = live_tokens(group, self.parts.architecture, chunk.real, chunk.scored if scored else None)
            if not live:
                continue
            for runs in budget.split(np.logical_or.reduce(list(live.values())).sum(axis=(0, 2)), group):
                batch = Batch(chunk, group[0].base, {point: live[point][:, runs] for point in live})
                streams = Pass(self.parts, batch, Ops(group[runs], positions)).run(self.layers)
                if streams is not None:
                    places = torch.from_numpy(_scored_places(chunk, len(group[runs]))).to(device)
                    yield Output(indices[runs], streams[places])


def _scored_places(chunk: Chunk, runs: int) -> np.ndarray:
    """[runs, rows, scored tokens]: where each lies among the scored tokens, which are packed row by row."""
    counts = chunk.scored.sum(axis=1)
    starts = (np.cumsum(counts) - counts) * runs + np.arange(runs)[:, None] * counts
    return starts[..., None] + chunk.scored_columns - chunk.ends[:, None]
