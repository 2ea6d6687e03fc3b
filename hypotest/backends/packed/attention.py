"""Attention for packed tokens: each sees its own run's new keys and values, and the base run's for the rest.

The model's attention modules make the queries, keys and values, and hand them here through transformers'
AttentionInterface.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AttentionInterface

from hypotest.backends.program import Mask

IMPLEMENTATION = "hypotest"
GROUP_TOKENS = 32  # runs on one row share its base keys in groups of about this many tokens


@dataclass
class Layout:
    """Packed tokens, laid out as groups of runs on the same row."""

    rows: Tensor  # [groups]
    tokens: Tensor | None  # [groups * size]: the packed token in each place; None if they are in place already
    places: Tensor  # [packed tokens]: the inverse
    base_columns: int
    mask: Tensor  # [groups, 1, size, base columns + size]


def layout_of(live: Mask, sees: Mask, device: torch.device) -> Layout:
    """Lay out the tokens `live` [rows, runs, tokens]. `sees` [rows, tokens, tokens] is the causal mask."""
    row, run, column = np.nonzero(live)
    counts = live.sum(axis=2)
    rank = np.cumsum(counts > 0, axis=1) - 1
    label = row * live.shape[1] + rank[row, run] // max(1, GROUP_TOKENS // counts.max())
    _, starts, group, sizes = np.unique(label, return_index=True, return_inverse=True, return_counts=True)
    offsets = np.arange(sizes.max())
    filled = offsets < sizes[:, None]
    tokens = starts[:, None] + offsets * filled  # an empty place repeats its group's first token

    rows, runs, columns = row[starts][:, None], run[tokens], column[tokens]
    visible = sees[rows, columns]
    base = visible & ~live[rows, runs]
    base_columns = int(np.flatnonzero(base.any(axis=(0, 1))).max(initial=-1)) + 1
    own = np.take_along_axis(visible, columns[:, None], axis=2) & (runs[:, :, None] == runs[:, None]) & filled[:, None]
    mask = np.where(np.concatenate([base[..., :base_columns], own], axis=2), np.float32(0), np.float32("-inf"))

    def tensor(array: np.ndarray) -> Tensor:
        return torch.from_numpy(array).to(device)

    places = group * len(offsets) + np.arange(len(row)) - starts[group]
    order = None if filled.all() else tensor(tokens.ravel())
    return Layout(tensor(rows[:, 0]), order, tensor(places), base_columns, tensor(mask[:, None]))


class Attend(nn.Module):
    """Queries, keys and values [packed tokens, heads, head width] to head outputs of that shape."""

    def forward(
        self, queries: Tensor, keys: Tensor, values: Tensor, layout: Layout, base_keys: Tensor, base_values: Tensor
    ) -> Tensor:
        def grouped(packed: Tensor, base: Tensor | None = None) -> Tensor:
            if layout.tokens is not None:
                packed = packed.index_select(0, layout.tokens)
            packed = packed.unflatten(0, (len(layout.rows), -1))
            if base is not None and layout.base_columns:
                packed = torch.cat([base[:, : layout.base_columns].index_select(0, layout.rows), packed], dim=1)
            return packed.transpose(1, 2)

        heads = functional.scaled_dot_product_attention(
            grouped(queries), grouped(keys, base_keys), grouped(values, base_values), layout.mask, scale=1.0
        )
        heads = heads.transpose(1, 2).flatten(0, 1)
        return heads if layout.tokens is None else heads.index_select(0, layout.places)


def _interface(
    module: Any, query: Tensor, key: Tensor, value: Tensor, mask: None, *, scaling: float, attend: Any, **_: Any
) -> tuple[Tensor, None]:
    """From transformers' [1, heads, tokens, head width], with grouped keys and values spelt out for each head."""
    queries, keys, values = (tensor[0].transpose(0, 1) for tensor in (query, key, value))
    if (sharing := queries.shape[1] // keys.shape[1]) > 1:
        keys, values = keys.repeat_interleave(sharing, dim=1), values.repeat_interleave(sharing, dim=1)
    return attend(queries * scaling, keys, values)[None], None


AttentionInterface.register(IMPLEMENTATION, _interface)
