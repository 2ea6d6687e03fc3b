"""Decoding: the cached keys and values of many runs on the same prompts, and attention from one more token of each."""

from collections.abc import Collection, Mapping, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from hypotest.backends.blocks import Block
from hypotest.backends.chunk import Chunk, Encoded
from hypotest.backends.program import Mask, Point

CACHED = ("keys", "values")


def cached_points(layers: int) -> list[Point]:
    return [Point(kind, layer) for kind in CACHED for layer in range(layers)]


class Past:
    """Sequence `row * runs + run` is one run on one prompt, whose last token, at `ends[row]`, is decoded at step 0.

    All runs share the `unedited` keys and values [rows, tokens, heads, head width] of a prompt's start. Each holds its
    own for the `edited` tokens before the last, and for its steps. Heads that share keys and values hold them once,
    except in the layers `apart`, where an edit may set one head's.
    """

    def __init__(
        self,
        unedited: Mapping[Point, Tensor],
        ends: np.ndarray,
        runs: int,
        steps: int,
        edited: int = 0,
        apart: Collection[int] = (),
    ) -> None:
        self.ends, self.runs, self.edited, self.width = ends, runs, edited, int(ends.max()) + steps
        self._unedited, self._apart, self._slots = unedited, apart, edited + steps
        self.shared_columns = max(int(ends.max()) - edited, 0)
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    def sharing(self, block: Block) -> int:
        return 1 if block.index in self._apart else block.sharing

    def layer(self, block: Block) -> tuple[Tensor, Tensor]:
        """What is shared [2, rows, groups, columns, head width], and the rest [2, sequences, groups, slots, ...]."""
        if block.index not in self._layers:
            whole = (self._unedited[Point(kind, block.index)] for kind in CACHED)
            shared = torch.stack([x[:, : self.shared_columns, :: self.sharing(block)].transpose(1, 2) for x in whole])
            own = shared.new_zeros(2, len(self.ends) * self.runs, shared.shape[2], self._slots, shared.shape[4])
            self._layers[block.index] = shared, own
        return self._layers[block.index]

    def keep(self, block: Block, sequences: Tensor, slots: Tensor | int, keys: Tensor, values: Tensor) -> None:
        """Some tokens' keys and values [tokens, heads, head width]. Step 0 has the slot `edited`."""
        for own, new in zip(self.layer(block)[1], (keys, values), strict=True):
            own[sequences, :, slots] = new[:, :: self.sharing(block)]


class Step(Chunk):
    """One token for each of some sequences of a past, each as a row. A pass that `keeps` adds them to the past."""

    def __init__(
        self, past: Past, sequences: np.ndarray, ids: np.ndarray, step: int, on: str = "clean", keeps: bool = True
    ) -> None:
        super().__init__([Encoded({on: (token,)}) for token in ids.tolist()], on)
        self.past, self._sequences, self._step, self._keeps = past, sequences, step, keeps
        self.positions, self.width = past.ends[sequences // past.runs, None] + step, past.width
        self._layouts: dict[bytes, _Layout] = {}

    def sees_within(self, window: int | None) -> Mask:
        back = self.positions[:, :, None] - np.arange(self.width)
        return (back >= 0) & (back < (window or self.width))

    def attend(
        self, block: Block, rows: np.ndarray, qkv: Sequence[Tensor], bias: Tensor | None, cap: float | None
    ) -> Tensor:
        """Head outputs from the queries, keys and values [tokens, heads, head width] of tokens in these rows.

        `bias` [tokens, heads, width] is added to the scores, and `cap` is their soft cap.
        """
        if (key := rows.tobytes()) not in self._layouts:
            self._layouts[key] = _Layout(self.past, self._sequences[rows], self._step, qkv[0].device)
        layout, slot = self._layouts[key], self.past.edited + self._step
        shared, own = self.past.layer(block)
        own = own[:, layout.chosen, :, :slot]
        queries, keys, values = (tensor.unflatten(1, (shared.shape[2], -1)) for tensor in qkv)
        parts = [layout.times(queries, shared[0].mT), queries @ own[0].mT, (queries * keys).sum(-1, keepdim=True)]
        scores = torch.cat(parts, dim=-1) * block.scale
        scores = (cap * torch.tanh(scores / cap) if cap else scores) + layout.mask(
            block.architecture.window(block.index)
        )
        if bias is not None:
            scores += bias.take_along_dim(layout.columns[:, None], dim=2).view_as(scores)
        on_shared, on_own, on_itself = scores.softmax(-1).split([part.shape[-1] for part in parts], dim=-1)
        heads = layout.times(on_shared, shared[1]) + on_own @ own[1] + on_itself * values
        if self._keeps:
            self.past.keep(block, layout.sequences, slot, qkv[1], qkv[2])
        return heads.flatten(1, 2)


class _Layout:
    """Where some tokens' keys lie: in their prompt's shared columns, then in their own slots, and last themselves."""

    def __init__(self, past: Past, sequences: np.ndarray, step: int, device: torch.device) -> None:
        def tensor(array: np.ndarray) -> Tensor:
            return torch.as_tensor(array, device=device)

        rows = sequences // past.runs
        first_own = past.ends[rows, None] - past.edited
        shared, own = np.arange(past.shared_columns), first_own + np.arange(past.edited + step + 1)
        columns = np.hstack([np.where(shared < first_own, shared, -1), own])
        ranks = np.cumsum(rows[:, None] == np.arange(len(past.ends)), axis=0)[np.arange(len(rows)), rows] - 1
        self._grid, self._rows, self._ranks = (len(past.ends), ranks.max() + 1), tensor(rows), tensor(ranks)
        self.sequences, self.columns = tensor(sequences), tensor(np.maximum(columns, 0))
        whole = np.array_equal(sequences, np.arange(len(past.ends) * past.runs))
        self.chosen = slice(None) if whole else self.sequences

        @cache
        def mask(window: int | None) -> Tensor:
            seen = (columns >= 0) & (columns[:, -1:] - columns < (window or past.width))
            return tensor(np.where(seen, np.float32(0), np.float32("-inf"))[:, None, None])

        self.mask = mask

    def times(self, tokens: Tensor, shared: Tensor) -> Tensor:
        """[tokens, groups, heads in each, a] by each token's row of [rows, groups, a, b], which is read just once."""
        (rows, ranks), (groups, heads, size) = self._grid, tokens.shape[1:]
        grid = tokens.new_zeros(rows, groups, ranks, heads, size)
        grid[self._rows, :, self._ranks] = tokens
        return (grid.flatten(2, 3) @ shared).unflatten(2, (ranks, heads))[self._rows, :, self._ranks]
