"""Gives each program to a back end under a memory budget, and keeps base runs for reuse."""

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary, proxy

import numpy as np
import torch
from torch import Tensor

from hypotest.backends.batching import Backend, Budget, Output
from hypotest.backends.blocks import Parts
from hypotest.backends.chunk import Chunk
from hypotest.backends.guards import SharedWeights, check_hooks, check_modes
from hypotest.backends.packed.backend import Packed, obstacle
from hypotest.backends.past import Past, Step, cached_points
from hypotest.backends.program import INPUT, LOGITS, Activations, Op, Point, Program
from hypotest.backends.trace.backend import Traced
from hypotest.backends.verify import Reference
from hypotest.core.errors import InputError
from hypotest.core.sites import KINDS
from hypotest.models.source import ModelSource

GIGABYTE = 2**30
# Shares of the memory budget: cached base runs, one base run, and one batch's working tensors.
CACHE_SHARE, CHUNK_SHARE, BATCH_SHARE = 0.65, 0.14, 0.25
CPU_BATCH_TOKENS = 1536  # beyond this, a CPU's working set leaves its cache and products slow down

_engines: WeakKeyDictionary[ModelSource, "Engine"] = WeakKeyDictionary()


def engine_of(source: ModelSource) -> "Engine":
    """The first call loads the weights."""
    if source not in _engines:
        _engines[source] = Engine(source)
    return _engines[source]


class Engine:
    def __init__(self, source: ModelSource) -> None:
        self._source, self._model = proxy(source), source.loaded
        self.architecture = architecture = source.architecture
        self.device: torch.device = self._model.device
        check_modes(self.device)
        check_hooks(self._model)
        self._cache: OrderedDict[Hashable, Activations] = OrderedDict()
        inner = architecture.heads * architecture.head_width
        self._token_bytes = 4 * architecture.layers * (2 * architecture.width + 3 * inner)
        self.set_memory(None)
        self._reference = Reference(self._model, architecture)
        self._weights = SharedWeights(self._model)
        self._parts = self._reference.parts(source.family, source.backend == "packed") if source.family else None
        self._packed = Packed(self.parts) if source.backend == "packed" else None
        if self._packed and (fault := self._reference.fault_of_packed(self._packed, self.parts, self._budget)):
            source.leave_packed(f"packed does not give the model's own logits ({fault})")
            self._packed, self.parts.packed = None, False
        self._main: Backend = self._packed or self._traced

    @cached_property
    def _traced(self) -> Traced:
        traced = Traced(self._model, self._parts, self.architecture)
        self._reference.check_traced(traced, self._parts, self._budget)
        return traced

    @property
    def parts(self) -> Parts:
        assert self._parts
        return self._parts

    def set_memory(self, gigabytes: float | None) -> None:
        """The budget for activations. The default holds about 5,800 tokens' worth, and is from 1 to 4 GB."""
        default = min(max(5800 * self._token_bytes, GIGABYTE), 4 * GIGABYTE)
        self.memory = default if gigabytes is None else gigabytes * GIGABYTE

    @property
    def chunk_tokens(self) -> int:
        """How many tokens, padding included, one chunk may hold."""
        return int(CHUNK_SHARE * self.memory / self._token_bytes)

    @property
    def _budget(self) -> Budget:
        fitting = int(BATCH_SHARE * self.memory / (4 * 32 * self.architecture.width))
        tokens = min(fitting, CPU_BATCH_TOKENS) if self.device.type == "cpu" else fitting
        return Budget(max(1, tokens), BATCH_SHARE * self.memory)

    def tensor(self, array: Any) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    def shape(self, chunk: Chunk, point: Point) -> tuple[int, ...]:
        """Of one token's value at the point."""
        if point.path:
            return self._traced.module_shape(point.path)
        sizes = {**vars(self.architecture), "tokens": chunk.real.shape[1]}
        return tuple(sizes[axis] for axis in KINDS.get(point.kind, KINDS["resid"]).axes)

    def zeros(self, chunk: Chunk, point: Point) -> Tensor:
        """[rows, tokens, ...]."""
        return torch.zeros(*chunk.real.shape, *self.shape(chunk, point), dtype=torch.float32, device=self.device)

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
        """For packed, a run on another column than the chunk's own is that one's with some inputs replaced."""
        if column == chunk.on:
            return self.record(chunk, self.from_tokens(chunk, []))
        ids = self._checked_ids(chunk, column)
        if not self._packed:
            return self.record(chunk, Program(Activations({}, ids)))
        base, embedded = self.activations(chunk, chunk.on), self.embedded(chunk, column)
        where = ids != base.ids
        run = self.record(chunk, Program(base, [Op(INPUT, where, lambda _, at: embedded[at], where)]))
        return Activations(run.tensors, ids)

    def from_tokens(self, chunk: Chunk, ops: list[Op]) -> Program:
        """A run of the chunk's own tokens under these ops, which has no base run to start from."""
        program = Program(Activations({}, self._checked_ids(chunk, chunk.on)), ops)
        if self._backend(program) is not self._packed:
            return program
        embedded = self.embedded(chunk, chunk.on)
        return Program(self.blank(chunk), [Op(INPUT, chunk.real, lambda _, at: embedded[at], chunk.real), *ops])

    @cached_property
    @torch.no_grad()
    def decodes(self) -> bool:
        """Whether a token that attends to cached keys and values gets the model's own logits."""
        if not self._parts:
            return False
        chunk = self._reference.chunk
        run = self.record(chunk, self.from_tokens(chunk, []), cached_points(self.architecture.layers))
        past = Past(run.tensors, chunk.ends, 1, 1)
        step = Step(past, np.arange(len(chunk.ends)), chunk.ids("clean")[:, -1], 0)
        return not self._reference.fault_of(self.outputs(step, [self.from_tokens(step, [])]), self.parts)

    def sequences_at_once(self, tokens: int) -> int:
        """How many can be decoded together, if each holds the keys and values of so many tokens."""
        cached = 8 * sum(self.architecture.heads // block.sharing for block in self.parts.blocks)
        each = tokens * cached * self.architecture.head_width + self._token_bytes
        return min(int(self._budget.scratch / each), self._budget.tokens)

    def embedded(self, chunk: Chunk, column: str) -> Tensor:
        """The stream that enters the first block."""
        if not self._packed:
            return self.activations(chunk, column)[INPUT]
        return self.parts.embed(self.tensor(self._checked_ids(chunk, column)), self.tensor(chunk.positions))

    def _checked_ids(self, chunk: Chunk, column: str) -> Any:
        known = self._model.get_input_embeddings().num_embeddings
        if (last := max(ids.max() for ids in (chunk.ids(column), chunk.answers.ids, chunk.foils.ids))) >= known:
            raise InputError(f"the tokenizer gives the token {last}, and the model knows only 0 to {known - 1}.")
        return chunk.ids(column)

    def blank(self, chunk: Chunk) -> Activations:
        """A base run of zeros."""
        zeros = {point.kind: point for point in self._main.stored}
        shared = {kind: self.zeros(chunk, point) for kind, point in zeros.items()}
        return Activations({point: shared[point.kind] for point in self._main.stored}, chunk.ids(chunk.on))

    @torch.no_grad()
    def record(self, chunk: Chunk, program: Program, points: Iterable[Point] = ()) -> Activations:
        """Run a program, and keep these points of it; by default, all that makes it a base for others."""
        readings = {point: program.read(point, chunk.real) for point in points or self._main.stored}
        self.run(chunk, [program])
        program.ops.clear()
        return Activations({point: readings.pop(point).dense() for point in list(readings)}, program.base.ids)

    def run(self, chunk: Chunk, programs: Sequence[Program]) -> None:
        """Run programs for what their ops read."""
        for _ in self.outputs(chunk, programs, any(op.point == LOGITS for p in programs for op in p.ops)):
            pass

    def outputs(self, chunk: Chunk, programs: Sequence[Program], scored: bool = True) -> Iterator[Output]:
        """Batch by batch, in any order."""
        check_modes(self.device)
        self._weights.check()
        groups: dict[Backend, list[int]] = {}
        for index, program in enumerate(programs):
            groups.setdefault(self._backend(program), []).append(index)
        for backend, indices in groups.items():
            for output in backend.run(chunk, [programs[index] for index in indices], self._budget, scored):
                yield output._replace(runs=[indices[run] for run in output.runs])

    def _backend(self, program: Program) -> Backend:
        if not self._packed or not (reason := obstacle(program)):
            return self._main
        if self._source.requested_backend == "packed":
            raise InputError(f"backend='packed' cannot run {reason}. Leave backend out, and trace will.")
        return self._traced
