"""What the search for edges measures: each path's effect, and the recovery of a graph's edges alone."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from hypotest.analysis.instruments.effects import Gap, patching_of
from hypotest.core.circuit import Circuit
from hypotest.core.edits import Isolate, PatchPath
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab

Path = tuple[tuple[Site, ...], tuple[Site, ...], str]  # senders, receivers and ports
NOISING = patching_of("noise")


class Effect(NamedTuple):
    """What noising a path costs. `least` is the smallest size that its 95% interval allows."""

    share: float
    least: float


class Paths:
    """Shares of the gap on the lab's rows, as the claims `wired` and `edges_sufficient` take them."""

    def __init__(self, lab: Lab, mlps: bool) -> None:
        self.lab, self.mlps, self._gap = lab, mlps, Gap(lab)
        self._effects: dict[Path, Effect] = {}

    def ports(self, senders: Sequence[Site], receivers: Sequence[Site]) -> list[str]:
        """The ways in which the senders could reach the receivers. Each side is of one kind, at one position."""
        if not any(self.lab.architecture.precedes(sender, receiver) for sender in senders for receiver in receivers):
            return []
        sent, (receiver, *_) = self.lab.mask(senders[0].at), receivers
        read = self.lab.mask("END" if receiver.kind == "logits" else receiver.at)
        meet, seen = (sent & read).any(), (read & (sent.cumsum(axis=1) > 0)).any()
        if receiver.kind == "head":
            return ["q"] * bool(meet) + ["k", "v"] * bool(seen)
        return ["qkv"] * bool(meet or (receiver.kind == "logits" and not self.lab.single_token_answers))

    def effects(self, paths: Iterable[Path]) -> list[Effect]:
        """Each path is measured once."""
        listed = list(paths)
        new = [path for path in listed if path not in self._effects]
        shares, interval = self._gap.shares([PatchPath(*path, through_mlps=not self.mlps) for path in new], NOISING)
        least = np.abs(shares) if interval is None else np.maximum(interval[0], -interval[1]).clip(0)
        self._effects.update(zip(new, map(Effect, shares.tolist(), least.tolist()), strict=True))
        return [self._effects[path] for path in listed]

    def recovery(self, circuit: Circuit) -> float:
        (lost,), _ = self._gap.shares([Isolate(circuit, level="edges")], NOISING)
        return 1 - float(lost)
