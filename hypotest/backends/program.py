"""What a back end runs: a cached base run, and operations that make a new run differ from it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hypotest.core.sites import KINDS, Site

Mask = NDArray[np.bool_]  # [rows, tokens], or [rows, runs, tokens] for many programs
At = tuple[Tensor, Tensor]  # the row and the column of each token in a packed tensor


class Point(NamedTuple):
    """A tensor in the forward pass. `index` is a depth for the stream, and a layer for the rest.

    stream: the residual stream [width]
    a kind of site that is not part of another, such as heads or neurons: its values
    module: the output of the module at `path`
    mask: what is added to the attention scores [heads, tokens]
    q, k, v, mlp_input, logits: the stream as one reader sees it, before its norm [width]
    """

    kind: str
    index: int = 0  # type: ignore[assignment]
    path: str = ""


INPUT, LOGITS = Point("stream"), Point("logits")
PORTS = {"q": "queries", "k": "keys", "v": "values"}


def point_of(site: Site) -> Point:
    if site.kind in ("input", "resid", "mid"):
        return Point("stream", 2 * site.layer + (site.kind == "mid"))
    if site.path:
        return Point("module", path=site.path)
    return LOGITS if site.kind == "logits" else Point(KINDS[site.kind].part_of or site.kind, site.layer)


@dataclass(eq=False)
class Activations:
    """One run on the tokens `ids` [rows, tokens]: for each stored point, a tensor [rows, tokens, ...].

    It holds either the stream at every depth, or the stream at each block and the sublayers' outputs.
    """

    tensors: dict[Point, Tensor]
    ids: np.ndarray

    def __contains__(self, point: Point) -> bool:
        return point in self.tensors or (
            INPUT in self.tensors and point.kind in ("stream", "attention", "mlp", "logits")
        )

    def __getitem__(self, point: Point) -> Tensor:
        if point in self.tensors:
            return self.tensors[point]
        if point == LOGITS:
            return self.tensors[max(stored for stored in self.tensors if stored.kind == "stream")]
        if point.kind == "stream":
            return self.tensors[Point("stream", point.index - 1)] + self.tensors[Point("attention", point.index // 2)]
        depth = 2 * point.index + {"attention": 0, "mlp": 1}[point.kind]
        return self.tensors[Point("stream", depth + 1)] - self.tensors[Point("stream", depth)]

    @property
    def size(self) -> int:
        return sum(tensor.nbytes for tensor in self.tensors.values())


@dataclass
class Op:
    """`function(values, at)` gives new values for those tokens of `where` that the back end computes.

    `changes` marks the tokens at which it can alter the base run's value; `reads` asks for all of `where` to be
    brought up to date. At q, k and v the function returns a stream for each of `heads`, or one for them all:
    [heads or 1, tokens, width]. An op that is `last` follows all others at its point.
    """

    point: Point
    where: Mask
    function: Callable[[Tensor, At], Tensor | None]
    changes: Mask | None = None
    reads: bool = False
    heads: tuple[int, ...] = ()
    last: bool = False


@dataclass
class Program:
    """One run. Ops at one point apply in order.

    A sublayer whose kind ("heads" or "mlp") is in `frozen` keeps its base output, except at the tokens in `free`.
    `stale` marks tokens at which a free sublayer's base output is not what it would compute. `scratch` is the memory
    that the ops hold while the program runs, in bytes. Each function in `code` is called with the traced model.
    """

    base: Activations
    ops: list[Op] = field(default_factory=list)
    frozen: tuple[str, ...] = ()
    free: dict[Point, Mask] = field(default_factory=dict)
    stale: Mask | None = None
    scratch: int = 0
    code: list[Callable[[Any], object]] = field(default_factory=list)

    def read(self, point: Point, where: Mask) -> "Reading":
        reading = Reading(self.base, point)
        self.ops.append(Op(point, where, reading.take, None if point in self.base else where, reads=True))
        return reading

    def thawed(self, real: Mask, layers: range) -> "Program":
        """The same run with nothing frozen: in these layers, ops that give the base outputs go before all others."""

        def restoring(point: Point) -> Op:
            return Op(point, real & ~self.free.get(point, np.False_), lambda _, at: self.base[point][at])

        ops = [restoring(Point(kind, layer)) for layer in layers for kind in self.frozen]
        return replace(self, ops=ops + self.ops, frozen=())


@dataclass
class Reading:
    """The values at one point, for the tokens that were computed. Others have the base run's, if it has any."""

    base: Activations
    point: Point
    at: At | None = None
    values: Tensor | None = None

    def take(self, values: Tensor, at: At) -> None:
        self.values, self.at = values.detach(), at

    def dense(self) -> Tensor:
        """[rows, tokens, ...]."""
        if self.at is None or self.values is None:
            return self.base[self.point]
        if self.point in self.base:
            dense = self.base[self.point].clone(memory_format=torch.contiguous_format)
        else:
            dense = self.values.new_zeros(*self.base.ids.shape, *self.values.shape[1:])
        return dense.index_put_(self.at, self.values)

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
