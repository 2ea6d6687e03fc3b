"""Ops inside attention. The model's own function still makes the scores, with its windows and soft caps."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from hypotest.backends.blocks import Block
from hypotest.backends.intercept import Attend
from hypotest.backends.program import PORTS, Point
from hypotest.backends.trace.stack import Stack

INSIDE_ATTENTION = {*PORTS, *PORTS.values(), "mask", "patterns"}


def edited_attention(
    stack: Stack, block: Block, streams: Mapping[int, Tensor], own: Attend, *tensors: Any, **_: Any
) -> tuple[Tensor, Tensor]:
    """Attention's tensors are [sequences, heads, length, ...]. Ops count keys by their columns in the chunk."""
    *qkv, mask = tensors

    def flat(tensor: Tensor) -> Tensor:
        return tensor.transpose(1, 2).flatten(0, 1).float()

    def stacked(tensor: Tensor) -> Tensor:
        return tensor.unflatten(0, stack.shape).transpose(1, 2).to(tensors[2].dtype)

    qkv = stack.ops.apply_to_ports(block, list(map(flat, qkv)), streams[2 * block.index], stack.find)
    queries, keys, values = map(stacked, qkv)
    columns = stack.repeated(stack.sequences.columns)[:, None, None].expand(-1, *queries.shape[1:3], -1)
    shape = *queries.shape[:3], stack.chunk.real.shape[1]
    if (point := Point("mask", block.index)) in stack.ops:
        mask = mask + stacked(stack.edit(point, flat(queries.new_zeros(shape)))).gather(3, columns)
    heads, weights = own(queries, keys, values, mask)
    if (point := Point("patterns", block.index)) in stack.ops:
        real = stack.repeated(stack.sequences.real)[:, None, None]
        patterns = flat(weights.new_zeros(shape).scatter_add(3, columns, weights * real))
        if (edited := stack.edit(point, patterns)) is not patterns:
            weights = torch.tril(stacked(edited).gather(3, columns))  # no edit lets a token see the answer after it
            heads = weights @ values
    return heads, weights
