"""The state of one pass: the live tokens of several runs, packed together, and their residual stream."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from hypotest.backends.chunk import Chunk
from hypotest.backends.program import INPUT, Activations, At, Mask, Point


@dataclass
class Tokens:
    """Some tokens of a batch, packed in the order (row, run, column)."""

    mask: Mask  # [rows, runs, tokens]
    slots: Tensor  # each one's place in the batch's stream
    origins: Tensor  # each one's place in the base run, flattened

    def __len__(self) -> int:
        return len(self.slots)

    @cached_property
    def _rank(self) -> np.ndarray:
        return (np.cumsum(self.mask) - 1).reshape(self.mask.shape)

    def among(self, others: "Tokens") -> Tensor:
        """Where these tokens lie in `others`, which holds them all."""
        return torch.from_numpy(others._rank[self.mask]).to(self.slots.device)

    def find(self, run: int, where: Mask) -> tuple[Tensor, At]:
        """The places of one run's tokens that are in `where`, and their rows and columns."""
        rows, columns = np.nonzero(self.mask[:, run] & where)
        found = torch.from_numpy(np.stack([self._rank[rows, run, columns], rows, columns])).to(self.slots.device)
        return found[0], (found[1], found[2])

    def of(self, base: Tensor) -> Tensor:
        """These tokens' values in a base tensor [rows, tokens, ...]."""
        return base.flatten(0, 1).index_select(0, self.origins)


class Batch:
    """The stream is kept as its difference from the base run's, so that a token costs nothing where it is unchanged."""

    def __init__(self, chunk: Chunk, base: Activations, live: dict[Point, Mask]) -> None:
        self.chunk, self.base = chunk, base
        start = base[INPUT]
        self.device = start.device
        ever = np.logical_or.reduce(list(live.values()))
        slots = np.cumsum(ever).reshape(ever.shape) - 1
        origins = np.broadcast_to(np.arange(chunk.real.size).reshape(len(ever), 1, -1), ever.shape)
        distinct: dict[bytes, Tokens] = {}
        self.tokens: dict[Point, Tokens] = {}
        for point, mask in live.items():
            if (key := mask.tobytes()) not in distinct and mask.any():
                places = torch.from_numpy(np.stack([slots[mask], origins[mask]])).to(self.device)
                distinct[key] = Tokens(mask, places[0], places[1])
            if key in distinct:
                self.tokens[point] = distinct[key]
        self._change = start.new_zeros(int(ever.sum()), start.shape[-1])

    def stream(self, depth: int, tokens: Tokens) -> Tensor:
        change = self._change if len(tokens) == len(self._change) else self._change.index_select(0, tokens.slots)
        return tokens.of(self.base[Point("stream", depth)]).add_(change)

    def set_stream(self, depth: int, tokens: Tokens, stream: Tensor) -> None:
        self._change.index_copy_(0, tokens.slots, stream - tokens.of(self.base[Point("stream", depth)]))

    def base_output(self, depth: int, tokens: Tokens) -> Tensor:
        """What the sublayer that follows `depth` added in the base run."""
        return tokens.of(self.base[Point("stream", depth + 1)]).sub_(tokens.of(self.base[Point("stream", depth)]))

    def add_output(self, depth: int, tokens: Tokens, output: Tensor) -> None:
        difference = output - self.base_output(depth, tokens)
        if len(tokens) == len(self._change):
            self._change += difference
        else:
            self._change.index_add_(0, tokens.slots, difference)
