"""Applies several programs' ops to the tensors of one pass. Both back ends do it this way."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from hypotest.backends.blocks import Block
from hypotest.backends.program import PORTS, At, Mask, Op, Point, Program

# For a run and a mask: where those of its tokens lie in the pass's tensors, and their rows and columns.
Find = Callable[[int, Mask], tuple[Tensor, At]]


class Ops:
    """Tensors have the tokens of all runs on their first axis. `positions` [rows, tokens] is the chunk's."""

    def __init__(self, programs: Sequence[Program], positions: Tensor) -> None:
        self.positions = positions
        self.by_point: dict[Point, list[tuple[int, Op]]] = defaultdict(list)
        for run, program in enumerate(programs):
            for op in sorted(program.ops, key=lambda op: op.last):
                self.by_point[op.point].append((run, op))

    def __contains__(self, point: Point) -> bool:
        return point in self.by_point

    def apply(self, point: Point, values: Tensor, find: Find) -> Tensor:
        """`values` itself if the ops only read, and otherwise an edited copy."""
        edited = values
        for run, op in self.by_point.get(point, ()):
            places, at = find(run, op.where)
            if len(places) and (new := op.function(edited.index_select(0, places), at)) is not None:
                edited = (values.clone() if edited is values else edited).index_copy_(0, places, new)
        return edited

    def apply_to_ports(self, block: Block, qkv: Sequence[Tensor], stream: Any, find: Find) -> list[Tensor]:
        """Queries, keys and values [tokens, heads, head width], after the ops on their inputs and then on them.

        Only the former read the `stream`.
        """
        return [
            self.apply(Point(kind, block.index), self._fed(block, port, tensor, stream, find), find)
            for tensor, (port, kind) in zip(qkv, PORTS.items(), strict=True)
        ]

    def _fed(self, block: Block, port: str, tensor: Tensor, stream: Tensor, find: Find) -> Tensor:
        """With some heads' values made again from another stream."""
        if (point := Point(port, block.index)) not in self:
            return tensor
        tensor = tensor.clone()
        for run, op in self.by_point[point]:
            places, at = find(run, op.where)
            if len(places) and (streams := op.function(stream.index_select(0, places), at)) is not None:
                new = block.project(port, list(op.heads), block.attention_norm(streams), self.positions[at])
                tensor[places[:, None], torch.tensor(op.heads, device=tensor.device)] = new.transpose(0, 1)
        return tensor
