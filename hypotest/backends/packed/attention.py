"""Attention for packed tokens: each sees its own run's new keys and values, and the base run's for the rest."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hypotest.backends.program import Mask

GROUP_TOKENS = 32  # runs on one row share its base keys in groups of about this many tokens


@dataclass
class Groups:
    """Packed tokens, laid out as groups of runs on the same row."""

    rows: Tensor  # [groups]
    tokens: Tensor | None  # [groups * size]: the packed token in each place; None if they are in place already
    places: Tensor  # [packed tokens]: the inverse
    base_columns: int
    columns: np.ndarray  # [groups, size]: the column of the token in each place
    mask: Tensor  # [groups, 1, size, base columns + size]


def groups_of(live: Mask, sees: Mask, device: torch.device) -> Groups:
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
    return Groups(tensor(rows[:, 0]), order, tensor(places), base_columns, columns, tensor(mask[:, None]))


def attend(
    qkv: list[Tensor], base: tuple[Tensor, Tensor], groups: Groups, bias: Tensor | None, scale: float, cap: float | None
) -> Tensor:
    """Queries, keys and values [packed tokens, heads, head width] to head outputs of that shape.

    `base` holds the base run's keys and values. `bias` [packed tokens, heads, columns] is added to the scores, and
    `cap` is their soft cap.
    """

    def grouped(packed: Tensor, base: Tensor | None = None) -> Tensor:
        if groups.tokens is not None:
            packed = packed.index_select(0, groups.tokens)
        packed = packed.unflatten(0, (len(groups.rows), -1))
        if base is not None and groups.base_columns:
            packed = torch.cat([base[:, : groups.base_columns].index_select(0, groups.rows), packed], dim=1)
        return packed.transpose(1, 2)

    queries, keys, values, mask = grouped(qkv[0]), grouped(qkv[1], base[0]), grouped(qkv[2], base[1]), groups.mask
    if bias is not None:
        columns = np.hstack([np.tile(np.arange(groups.base_columns), (len(groups.columns), 1)), groups.columns])
        mask = mask + grouped(bias).take_along_dim(torch.from_numpy(columns).to(mask.device)[:, None, None], dim=3)
    if cap:
        heads = (cap * torch.tanh(queries @ keys.mT * (scale / cap)) + mask).softmax(-1) @ values
    else:
        heads = functional.scaled_dot_product_attention(queries, keys, values, mask, scale=scale)
    heads = heads.transpose(1, 2).flatten(0, 1)
    return heads if groups.tokens is None else heads.index_select(0, groups.places)
