"""Runs programs in batches under a memory budget, and keeps base runs for reuse."""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hypotest.backends.chunk import Chunk
from hypotest.backends.guards import SharedWeights, check_hooks, check_modes, check_projections
from hypotest.backends.packed.batch import Batch
from hypotest.backends.packed.liveness import live_tokens
from hypotest.backends.packed.network import Network, private_copy
from hypotest.backends.packed.tracer import Tracer
from hypotest.backends.packed.verify import reference_logits, verify
from hypotest.backends.program import LOGITS, Activations, Mask, Op, Point, Program
from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError
from hypotest.models.family import Family

GIGABYTE = 2**30
# Shares of the memory budget: cached base runs, one base run, and one batch's working tensors.
CACHE_SHARE, CHUNK_SHARE, BATCH_SHARE = 0.65, 0.14, 0.25
CPU_BATCH_TOKENS = 1536  # beyond this, a CPU's working set leaves its cache and products slow down


class Engine:
    def __init__(self, model: Any, family: Family, architecture: Architecture, device: str) -> None:
        self.architecture = architecture
        check_projections(model, family)
        copied = private_copy(model, device)
        self._weights = SharedWeights(copied)
        expected = reference_logits(copied, architecture)
        self.network = Network(copied, family, architecture)
        self._tracer = Tracer(self.network)
        self._cache: OrderedDict[Hashable, Activations] = OrderedDict()
        inner = architecture.heads * architecture.head_width
        self._token_bytes = 4 * architecture.layers * (2 * architecture.width + 3 * inner)
        self.set_memory(None)
        verify(self, expected)
        check_hooks(model)

    def set_memory(self, gigabytes: float | None) -> None:
        """The budget for activations. The default holds about 5,800 tokens' worth, and is from 1 to 4 GB."""
        default = min(max(5800 * self._token_bytes, GIGABYTE), 4 * GIGABYTE)
        self.memory = default if gigabytes is None else gigabytes * GIGABYTE

    @property
    def chunk_tokens(self) -> int:
        """How many tokens, padding included, one chunk may hold."""
        return int(CHUNK_SHARE * self.memory / self._token_bytes)

    @property
    def batch_tokens(self) -> int:
        fitting = int(BATCH_SHARE * self.memory / (4 * 32 * self.architecture.width))
        return max(1, min(fitting, CPU_BATCH_TOKENS) if self.network.device.type == "cpu" else fitting)

    def tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, device=self.network.device)

    def cached(self, key: Hashable, make: Callable[[], Activations]) -> Activations:
        if key not in self._cache:
            self._cache[key] = make()
        self._cache.move_to_end(key)
        while len(self._cache) > 1 and sum(run.size for run in self._cache.values()) > CACHE_SHARE * self.memory:
            self._cache.popitem(last=False)
        return self._cache[key]

    def forget(self) -> None:
        """Drop the cached base runs."""
        self._cache.clear()

    def activations(self, chunk: Chunk, column: str) -> Activations:
        """The unedited run on one column of prompts, cached."""
        return self.cached(chunk.key(column), lambda: self.forward(chunk, column))

    @torch.no_grad()
    def forward(self, chunk: Chunk, column: str) -> Activations:
        """A corrupt run is the clean one with some inputs replaced."""
        base = self.blank(chunk) if column == "clean" else self.activations(chunk, "clean")
        where = chunk.real if column == "clean" else chunk.ids(column) != chunk.ids("clean")
        embedded = self.embedded(chunk, column)
        return self.record(chunk, Program(base, [Op(Point("stream"), where, lambda _, at: embedded[at], where)]))

    def embedded(self, chunk: Chunk, column: str) -> Tensor:
        """The stream that enters the first block."""
        known = len(self.network.token_embeddings)
        if (last := max(ids.max() for ids in (chunk.ids(column), chunk.answers.ids, chunk.foils.ids))) >= known:
            raise InputError(f"the tokenizer gives the token {last}, and the model knows only 0 to {known - 1}.")
        return self.network.embed(self.tensor(chunk.ids(column)), self.tensor(chunk.positions))

    def blank(self, chunk: Chunk) -> Activations:
        """A base run of zeros."""
        architecture = self.architecture
        stream = self.network.unembed.bias.new_zeros(*chunk.real.shape, architecture.width)
        heads = stream.new_zeros(*chunk.real.shape, architecture.heads, architecture.head_width)
        tensors = {Point("stream", depth): stream for depth in range(2 * architecture.layers + 1)}
        kinds = ("keys", "values", "heads")
        return Activations(tensors | {Point(kind, i): heads for kind in kinds for i in range(architecture.layers)})

    @torch.no_grad()
    def record(self, chunk: Chunk, program: Program) -> Activations:
        """Run a program, and keep all of it as a base for others."""
        readings = {point: program.read(point, chunk.real) for point in program.base.tensors}
        self.run(chunk, [program])
        program.ops.clear()
        return Activations({point: readings.pop(point).dense() for point in list(readings)})

    def run(self, chunk: Chunk, programs: Sequence[Program]) -> None:
        """Run programs for what their ops read."""
        at_logits = any(op.point == LOGITS for program in programs for op in program.ops)
        for runs, batch in self._batches(chunk, programs, chunk.scored if at_logits else None):
            self._tracer.run(batch, [programs[run] for run in runs])

    def final_streams(self, chunk: Chunk, programs: Sequence[Program]) -> Iterator[tuple[list[int], Tensor]]:
        """For each batch, its programs' indices and their normed final streams [runs, rows, scored tokens, width]."""
        counts = chunk.scored.sum(axis=1)
        for runs, batch in self._batches(chunk, programs, chunk.scored):
            packed = self._tracer.run(batch, [programs[run] for run in runs])
            assert packed is not None
            starts = (np.cumsum(counts) - counts) * len(runs) + np.arange(len(runs))[:, None] * counts
            places = starts[..., None] + np.minimum(np.arange(counts.max()), counts[:, None] - 1)
            yield runs, packed[self.tensor(places)]

    def _batches(
        self, chunk: Chunk, programs: Sequence[Program], scored: Mask | None
    ) -> Iterator[tuple[list[int], Batch]]:
        check_modes(self.network.device)
        self._weights.check()
        by_base: dict[int, list[int]] = defaultdict(list)
        for index, program in enumerate(programs):
            by_base[id(program.base)].append(index)
        for indices in by_base.values():
            group = [programs[index] for index in indices]
            live = live_tokens(group, self.architecture, chunk.real, scored)
            if not live:
                continue
            tokens = np.logical_or.reduce(list(live.values())).sum(axis=(0, 2))
            scratch = np.array([program.scratch for program in group])
            for runs in _packed(tokens / self.batch_tokens + scratch / (BATCH_SHARE * self.memory)):
                yield indices[runs], Batch(chunk, group[0].base, {point: live[point][:, runs] for point in live})


def _packed(shares: np.ndarray) -> Iterator[slice]:
    """Consecutive runs whose shares of a batch add up to at most one, or a single run."""
    start, total = 0, 0.0
    for index, share in enumerate(shares):
        if index > start and total + share > 1:
            yield slice(start, index)
            start, total = index, 0.0
        total += share
    yield slice(start, len(shares))
