"""What the engine runs: a cached base run, and operations that make a new run differ from it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Mask = NDArray[np.bool_]  # [rows, tokens], or [rows, runs, tokens] for many programs
At = tuple[Tensor, Tensor]  # the row and the column of each token in a packed tensor


class Point(NamedTuple):
    """A tensor in the forward pass. `index` is a depth for the stream, and a layer for the rest.

    stream, attention, mlp: the residual stream and the sublayers' outputs [width]
    queries, keys, values, heads: inside attention [heads, head width]; queries are scaled
    q, k, v, mlp_input, logits: the stream as one reader sees it, before its norm [width]
    """

    kind: str
    index: int = 0  # type: ignore[assignment]


LOGITS = Point("logits")


@dataclass(eq=False)
class Activations:
    """One whole run: for each stored point, a tensor [rows, tokens, ...]."""

    tensors: dict[Point, Tensor]

    def __getitem__(self, point: Point) -> Tensor:
        if point == LOGITS:
            point = max(stored for stored in self.tensors if stored.kind == "stream")
        if point.kind in ("attention", "mlp"):
            depth = 2 * point.index + (point.kind == "mlp")
            return self.tensors[Point("stream", depth + 1)] - self.tensors[Point("stream", depth)]
        return self.tensors[point]

    @property
    def size(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())


@dataclass
class Op:
    """`function(values, at)` gives new values for those tokens of `where` that the engine recomputes.

    `changes` marks the tokens at which it can alter the base run's value; `reads` asks for all of `where` to be
    brought up to date. At q, k and v the function returns a stream for each of `heads`, or one for them all:
    [heads or 1, tokens, width].
    """

    point: Point
    where: Mask
    function: Callable[[Tensor, At], Tensor | None]
    changes: Mask | None = None
    reads: bool = False
    heads: tuple[int, ...] = ()


@dataclass
class Program:
    """One run. Ops at one point apply in order.

    A sublayer whose kind ("heads" or "mlp") is in `frozen` keeps its base output, except at the tokens in `free`.
    `stale` marks tokens at which a free sublayer's base output is not what it would compute. `scratch` is the memory
    that the ops hold while the program runs, in bytes.
    """

    base: Activations
    ops: list[Op] = field(default_factory=list)
    frozen: tuple[str, ...] = ()
    free: dict[Point, Mask] = field(default_factory=dict)
    stale: Mask | None = None
    scratch: int = 0

    def read(self, point: Point, where: Mask) -> "Reading":
        reading = Reading(self.base, point)
        self.ops.append(Op(point, where, reading.take, reads=True))
        return reading


@dataclass
class Reading:
    """The values at one point, for the tokens that were recomputed. All others have the base run's."""

    base: Activations
    point: Point
    at: At | None = None
    values: Tensor | None = None

    def take(self, values: Tensor, at: At) -> None:
        self.values, self.at = values.detach(), at

    def dense(self) -> Tensor:
        """[rows, tokens, ...]."""
        base = self.base[self.point]
        if self.at is None or self.values is None:
            return base
        return base.clone(memory_format=torch.contiguous_format).index_put_(self.at, self.values)

    def select(self, at: At) -> Tensor:
        """The values of some tokens, packed."""
        if self.at is None or self.values is None:
            return self.base[self.point][at]
        return self.values.clone() if all(map(torch.equal, at, self.at)) else self.dense()[at]


def onwards(mask: Mask) -> Mask:
    """The marked tokens and all after them."""
    return np.logical_or.accumulate(mask, axis=-1)


def up_to(mask: Mask) -> Mask:
    """The marked tokens and all before them."""
    return onwards(mask[..., ::-1])[..., ::-1]
