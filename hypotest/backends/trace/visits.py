"""The body of a trace: a visit to each module at which a batch's ops act."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hypotest.backends.blocks import Parts
from hypotest.backends.program import INPUT, LOGITS, Point, Program
from hypotest.backends.trace.attention import INSIDE_ATTENTION
from hypotest.backends.trace.stack import Stack
from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError
from hypotest.core.sites import KINDS


def _layer(point: Point, architecture: Architecture) -> int:
    if point == LOGITS:
        return architecture.layers
    return point.index // 2 if point.kind == "stream" else point.index


def first_layer(program: Program, architecture: Architecture) -> int:
    """The first block that must run, or -1 if the run cannot start from its base's stream."""
    points = [*(op.point for op in program.ops), *program.free]
    if program.code or INPUT not in program.base or not architecture.heads or any(point.path for point in points):
        return -1
    return min(_layer(point, architecture) for point in [*points, LOGITS])


class Visits:
    """Blocks before the first op are skipped, and the pass stops once nothing more is needed.

    `entered` lists the blocks that have ops inside attention, or a past to attend to.
    `streams` collects the stream by depth, flat.
    """

    STOP = object()
    result: Tensor

    def __init__(
        self, envoy: Any, blocks: str, parts: Parts | None, architecture: Architecture, stack: Stack, scored: bool
    ) -> None:
        self.envoy, self.blocks, self.parts = envoy, envoy.get(blocks), parts
        self.architecture, self.stack, layers = architecture, stack, architecture.layers
        self.streams: dict[int, Tensor] = {}
        self.start = min(first_layer(program, architecture) for program in stack.programs)
        self._opened = any(p.code for p in stack.programs) or any(point.path for point in stack.ops.by_point)
        self.to_logits = self._opened or (scored and (parts is None or parts.foreign is not None))
        last = max((_layer(point, architecture) for point in stack.ops.by_point), default=layers)
        self.end = layers if scored or self._opened else min(last + 1, layers)
        stack.freeze(range(max(self.start, 0), self.end))

        points = [point for point in stack.ops.by_point if point != LOGITS]
        inside = sorted({point.index for point in points if point.kind in INSIDE_ATTENTION})
        entered = range(self.end) if stack.decodes else inside
        self.entered = [parts.blocks[layer] for layer in entered] if parts else []
        fed = [point.index for point in points if point.kind == "mlp_input"]
        depths = {point.index for point in points if point.kind == "stream"} | {2 * self.end, 2 * max(self.start, 0)}
        depths |= {2 * layer for layer in inside} | {2 * layer + (not architecture.parallel) for layer in fed}
        depths |= {depth - depth % 2 for depth in depths}

        # Visits to one module take turns in this order.
        self.listed: list[Callable[[], object]] = [self._skip] if self.start > 0 else []
        self.listed += [partial(self._module, point) for point in points if point.path]
        self.listed += [partial(self._mlp_input, layer) for layer in fed]
        self.listed += [partial(self._site, p) for p in points if p.kind in KINDS and KINDS[p.kind].module]
        self.listed += [partial(self._middle if depth % 2 else self._stream, depth) for depth in sorted(depths)]
        if self.to_logits and scored:
            self.listed.append(self._logits)

    def _change(self, module: Any, side: str, function: Callable[[Tensor], Tensor], name: str) -> None:
        """Replace a module's input or output, or the first of several, by a function of its flat fp32 values."""
        whole = getattr(module, side)
        tensor = whole[0] if isinstance(whole, tuple | list) else whole
        sequences, length = self.stack.shape
        shape = tuple(tensor.shape) if isinstance(tensor, Tensor) else ()
        if len(shape) > 2 and shape[:2] in ((sequences, length), (1, length)):
            shape = (sequences, *shape[1:])
            flat = tensor.expand(shape).flatten(0, 1).float()
        elif len(shape) > 1 and shape[0] == sequences * length:
            flat = tensor.float()
        else:
            found = list(shape) if isinstance(tensor, Tensor) else type(tensor).__name__
            raise InputError(f"{name} gives {found}, not a value for each token: [{sequences}, {length}, ...].")
        if (edited := function(flat)) is not flat:
            edited = edited.reshape(shape).to(tensor.dtype)
            setattr(module, side, edited if whole is tensor else type(whole)([edited, *whole[1:]]))

    def _in_block(self, layer: int, role: str) -> Any:
        assert self.parts
        return self.blocks[layer].get(getattr(self.parts.family, role))

    def _skip(self) -> None:
        """Blocks that return a tuple are the ones that attend by a method of their own."""
        assert self.parts
        stream = self.stack.of(self.stack.base[Point("stream", 2 * self.start)]).to(self.parts.blocks[0].dtype)
        for layer in range(self.start):
            self.blocks[layer].skip((stream, None) if self.parts.family.attend else stream)

    def _module(self, point: Point) -> None:
        self._change(self.envoy.get(point.path), "output", partial(self.stack.edit, point), f"module:{point.path}")

    def _site(self, point: Point) -> None:
        kind = KINDS[point.kind]
        shape = [getattr(self.architecture, axis) for axis in kind.axes]

        def edit(flat: Tensor) -> Tensor:
            values = flat.reshape(len(flat), *shape)
            return flat if (edited := self.stack.edit(point, values)) is values else edited

        assert kind.module
        self._change(self._in_block(point.index, kind.module), kind.side, edit, kind.name)

    def _stream(self, depth: int) -> object:
        layer, last = depth // 2, depth == 2 * self.architecture.layers

        def edit(flat: Tensor) -> Tensor:
            if layer == self.start == 0:
                flat = self.stack.of(self.stack.base[INPUT]).flatten(0, 1)
            stream = self.stack.edit(Point("stream", depth), flat)
            self.streams[depth] = self.stack.edit(LOGITS, stream) if last else stream
            return self.streams[depth]

        self._change(self.blocks[layer - last], "output" if last else "input", edit, f"resid{layer}")
        if layer < self.end or self.to_logits:
            return None
        if last and self.parts:
            self.result = self.parts.final_norm(self.streams[depth][self.stack.scored])
        return self.STOP

    def _middle(self, depth: int) -> None:
        """No module takes the stream between attention and the MLP, so attention's output carries the change."""

        def edit(output: Tensor) -> Tensor:
            stream = self.streams[depth - 1] + output
            edited = self.streams[depth] = self.stack.edit(Point("stream", depth), stream)
            return output if edited is stream else edited - self.streams[depth - 1]

        self._change(self._in_block(depth // 2, "attention_end"), "output", edit, "attention")

    def _mlp_input(self, layer: int) -> None:
        point, stack = Point("mlp_input", layer), self.stack

        def edit(normed: Tensor) -> Tensor:
            assert self.parts
            stream = stack.edit(point, self.streams[2 * layer + (not self.architecture.parallel)])
            places = torch.cat([stack.find(run, op.where)[0] for run, op in stack.ops.by_point[point]]).unique()
            return normed.index_copy(0, places, self.parts.blocks[layer].mlp_norm(stream[places]))

        self._change(self._in_block(layer, "mlp"), "input", edit, "the MLP's input")

    def _logits(self) -> None:
        """Only the scored tokens are unembedded, unless an op or a user's code may be waiting for all of them."""
        scored, model = self.stack.scored, self.envoy._module
        head = next(path for path, module in model.named_modules() if module is model.get_output_embeddings())
        paths = [point.path for point in self.stack.ops.by_point if point.path]
        in_blocks = all(f"{self.envoy.path}.{path}".startswith(f"{self.blocks.path}.") for path in paths)
        if in_blocks and not any(program.code for program in self.stack.programs):
            unembedding = self.envoy.get(head)
            unembedding.input = unembedding.input.flatten(0, 1)[scored.flatten(0, 1)]
            self.result = self.envoy.output.logits.unflatten(0, scored.shape[:2]).float()
        else:
            self.result = self.envoy.output.logits.flatten(0, 1)[scored].float()
