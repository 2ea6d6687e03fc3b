"""The trace back end: it batches programs, and runs each batch in one nnsight trace."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from hypotest.backends.batching import Budget, Output, by_base
from hypotest.backends.blocks import Parts
from hypotest.backends.chunk import Chunk, Encoded
from hypotest.backends.guards import check_module
from hypotest.backends.intercept import intercepted
from hypotest.backends.program import Activations, Point, Program
from hypotest.backends.trace.attention import edited_attention
from hypotest.backends.trace.stack import Stack
from hypotest.backends.trace.visits import Visits, first_layer
from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError
from hypotest.models.copies import private_copy


class Traced:
    """`parts` is None for a model of no known family."""

    def __init__(self, model: Any, parts: Parts | None, architecture: Architecture) -> None:
        import nnsight  # it patches torch and builtins, so not before it is needed

        self.model, self.parts, self.architecture = private_copy(model), parts, architecture
        if parts:
            self.model.config._attn_implementation = "eager"
        self.blocks = parts.family.blocks if parts else _find_blocks(self.model, architecture.layers)
        self.envoy = nnsight.NNsight(self.model)
        self.stored = [Point("stream", 2 * layer) for layer in range(architecture.layers + 1)]
        for layer in range(architecture.layers if parts else 0):
            self.stored += [Point(kind, layer) for kind in ("heads", "attention", "mlp")]
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._lock = threading.RLock()  # one model cannot be traced from several threads

    def module_shape(self, path: str) -> tuple[int, ...]:
        """Of one token's output."""
        if path not in self._shapes:
            chunk = Chunk([Encoded({"clean": (0,) * min(5, self.architecture.context)})] * 3)
            program = Program(Activations({}, chunk.ids("clean")))
            with self._lock:
                check_module(self.model, path, torch.as_tensor(program.base.ids, device=self.model.device))
            reading = program.read(Point("module", path=path), chunk.real)
            self._trace(Stack(chunk, [program], self.model.device), scored=False)
            self._shapes[path] = reading.dense().shape[2:]
        return self._shapes[path]

    def run(self, chunk: Chunk, programs: Sequence[Program], budget: Budget, scored: bool) -> Iterator[Output]:
        """Runs that start at the same depth go together. A user's code sees a batch of its own run alone."""
        for path in {op.point.path for program in programs for op in program.ops} - {""}:
            self.module_shape(path)
        for indices in by_base(programs):
            indices.sort(key=lambda index: first_layer(programs[index], self.architecture))
            group = [programs[index] for index in indices]
            tokens = np.array([np.inf if program.code else chunk.sequences.real.size for program in group])
            for runs in budget.split(tokens, group):
                visits = self._trace(Stack(chunk, group[runs], self.model.device), scored)
                if scored:
                    yield Output(indices[runs], visits.result, visits.to_logits)

    def _trace(self, stack: Stack, scored: bool) -> Visits:
        visits = Visits(self.envoy, self.blocks, self.parts, self.architecture, stack, scored)
        with self._lock, ExitStack() as interceptions:
            for block in visits.entered:
                attention = self.model.get_submodule(f"{self.blocks}.{block.index}.{block.family.attention}")
                function = partial(edited_attention, stack, block, visits.streams)
                interceptions.enter_context(intercepted(attention, block.family, function))
            code = [partial(function, self.envoy) for program in stack.programs for function in program.code]
            _interleave(self.envoy, stack.inputs, [*code, *visits.listed])
        return visits


def _interleave(envoy: Any, inputs: dict[str, Any], visits: list[Callable[[], object]]) -> None:
    """Each visit waits for its own module, so they need not be in the model's order. One that returns STOP ends it."""
    with envoy.trace() as tracer:
        with tracer.invoke(**inputs):
            pass
        for visit in visits:
            with tracer.invoke():
                if visit() is Visits.STOP:
                    tracer.stop()


def _find_blocks(model: Any, layers: int) -> str:
    """The path of the largest list that has one module for each layer."""
    lists = {path: m for path, m in model.named_modules() if isinstance(m, nn.ModuleList) and len(m) == layers}
    if not lists:
        raise InputError(f"cannot find the model's residual stream, as it has no list of {layers} blocks.")
    return max(lists, key=lambda path: sum(weight.numel() for weight in lists[path].parameters()))
