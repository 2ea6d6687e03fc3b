"""Ops inside attention. Except in decoding, the model's own function makes the scores, with its windows and caps."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hypotest.backends.blocks import Block
from hypotest.backends.intercept import Attend
from hypotest.backends.past import Step
from hypotest.backends.program import PORTS, Point
from hypotest.backends.trace.stack import Stack

INSIDE_ATTENTION = {*PORTS, *PORTS.values(), "mask", "patterns"}


def edited_attention(
    stack: Stack, block: Block, streams: Mapping[int, Tensor], own: Attend, *tensors: Any, **options: Any
) -> tuple[Tensor, Tensor | None]:
    """Attention's tensors are [sequences, heads, length, ...]. Ops count keys by their columns in the chunk."""
    *qkv, mask = tensors

    def flat(tensor: Tensor) -> Tensor:
        return tensor.transpose(1, 2).flatten(0, 1).float()

    def stacked(tensor: Tensor) -> Tensor:
        return tensor.unflatten(0, stack.shape).transpose(1, 2).to(tensors[2].dtype)

    qkv = stack.ops.apply_to_ports(block, list(map(flat, qkv)), streams.get(2 * block.index), stack.find)
    if isinstance(chunk := stack.chunk, Step):
        rows, point = np.tile(stack.sequences.rows, len(stack.programs)), Point("mask", block.index)
        bias = stack.edit(point, qkv[0].new_zeros(*qkv[0].shape[:2], chunk.width)) if point in stack.ops else None
        return stacked(chunk.attend(block, rows, qkv, bias, options.get("softcap"))), None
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
