"""Isolated circuits. Each starts from a shared run in which everything is ablated, so only its own parts are live."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hypotest.backends.program import INPUT, LOGITS, PORTS, Activations, At, Mask, Op, Point, Program, point_of
from hypotest.core.architecture import Architecture
from hypotest.core.circuit import Circuit
from hypotest.core.edits import Isolate
from hypotest.core.sites import Site
from hypotest.lab.paths import ports_of
from hypotest.lab.prompt_batch import PromptBatch
from hypotest.lab.sources import moving, replacements, source_key, source_values


def _ablated(batch: PromptBatch, source: str, *, mlps: bool, embedding: bool = False) -> Activations:
    """The run with all heads replaced, and the MLPs and the embedding if so asked."""
    architecture, engine = batch.architecture, batch.engine

    def record() -> Activations:
        base = engine.blank(batch.chunk) if embedding else batch.activations(batch.on)
        sites = [*architecture.all_heads(), *architecture.all_mlps() * mlps, *[Site("input")] * embedding]
        ops = replacements(batch, sites, source, base)
        for op in ops if embedding else ():
            op.changes = op.where
        return engine.record(batch.chunk, Program(base, ops, frozen=("heads", "mlp") if mlps else ("heads",)))

    def key() -> tuple[object, ...]:
        return "ablated", mlps, embedding, batch.chunk.key(batch.on), source_key(batch, source)

    return batch.remember(("ablated", source, mlps, embedding), lambda: batch.cached(key, record))


def _kept(batch: PromptBatch, sites: Iterator[Site] | tuple[Site, ...]) -> dict[Point, Mask]:
    """For each sublayer, a mask [rows, tokens, heads] of the sites in it. An MLP counts as head 0."""
    kept: dict[Point, Mask] = defaultdict(lambda: np.zeros((*batch.chunk.real.shape, batch.architecture.heads), bool))
    for site in sites:
        kept[point_of(site)][..., site.head] |= batch.where(site.at)
    return kept


def isolated_nodes(batch: PromptBatch, edit: Isolate) -> Program:
    base = _ablated(batch, edit.source, mlps=not edit.keep_mlps)
    program = Program(base, frozen=("heads",) if edit.keep_mlps else ("heads", "mlp"), stale=moving(batch, edit.source))
    sites = batch.architecture.expand(edit.circuit.sites())
    for point, kept in _kept(batch, tuple(map(_sublayer, sites))).items():
        where = program.free[point] = np.asarray(kept.any(axis=-1))
        if point.kind == "heads":
            program.ops.append(_keeping(point, where, batch.engine.tensor(kept)[..., None], base[point]))
    for layer in () if edit.keep_mlps else sorted({site.layer for site in sites if site.kind == "neuron"}):
        ablated = source_values(batch, edit.source, point := Point("neurons", layer))
        kept = np.zeros(ablated.shape, bool)
        for site in (site for site in sites if _sublayer(site).component == Site("mlp", layer)):
            kept[batch.where(site.at), site.part] = True
        program.ops.append(_keeping(point, program.free[Point("mlp", layer)], batch.engine.tensor(kept), ablated))
    return program


def _sublayer(site: Site) -> Site:
    """A neuron's MLP, and any other site itself."""
    return Site("mlp", site.layer, at=site.at) if site.kind in ("neuron", "neurons") else site


def _keeping(point: Point, where: Mask, kept: Tensor, ablated: Tensor) -> Op:
    return Op(point, where, lambda values, at: values.where(kept[at], ablated[at]))


def _links(circuit: Circuit, architecture: Architecture, through_mlps: bool) -> dict[tuple[Site, Site, str], None]:
    """Each (sender, receiver, ports). A given MLP is on each edge that passes it, at the sender's position."""
    links: dict[tuple[Site, Site, str], None] = {}
    circuit = circuit.map_parts(architecture.expand)
    for edge in circuit.edges:
        for sender, receiver in circuit.pairs(edge, architecture):
            chain = [sender]
            for mlp in architecture.all_mlps(sender.at) if through_mlps else ():
                if architecture.precedes(sender, mlp) and architecture.precedes(mlp, receiver):
                    links.update(dict.fromkeys((earlier, mlp, "qkv") for earlier in chain))
                    chain.append(mlp)
            links.update(dict.fromkeys((earlier, receiver, edge.into) for earlier in chain))
    return links


@dataclass
class _Change:
    """How far one sender's output is from the source's: `values[index[row, token]]`, where values[0] is zero."""

    index: Tensor
    values: Tensor


class _Edges:
    """The stream itself stays the source's. Each receiver reads it plus the changes of its own senders."""

    def __init__(self, batch: PromptBatch, edit: Isolate) -> None:
        self.batch, self.moving = batch, moving(batch, edit.source)
        is_run = edit.source in batch.prompts.columns and batch.lines_up(edit.source)
        self.base = (
            batch.activations(edit.source) if is_run else _ablated(batch, edit.source, mlps=True, embedding=True)
        )
        self.changes: dict[Site, _Change] = {}
        self.program = Program(self.base, frozen=("heads", "mlp"), stale=None if is_run else batch.chunk.real)
        # receiving point -> head -> sending component -> the (sender's, receiver's) positions of its edges
        inputs: dict[Point, dict[int, dict[Site, set]]] = defaultdict(lambda: defaultdict(lambda: defaultdict(set)))
        links = _links(edit.circuit, batch.architecture, edit.keep_mlps)
        for sender, receiver, into in links:
            for point, position in ports_of(batch, receiver, into):
                inputs[point][receiver.head][sender.component].add((sender.at, position))
        for point, heads in inputs.items():
            self._feed(point, heads)
        for point, kept in _kept(batch, tuple({sender: None for sender, _, _ in links})).items():
            self._record(point, kept & self.moving[..., None])
        where = np.nonzero(self.moving)
        at = batch.engine.tensor(where[0]), batch.engine.tensor(where[1])
        own, theirs = (source_values(batch, name, INPUT)[at] for name in (batch.on, edit.source))
        self._keep(Site("input"), own - theirs, at)

    def _keep(self, sender: Site, change: Tensor, at: At) -> None:
        index = (
            at[0].new_zeros(self.moving.shape).index_put_(at, torch.arange(1, len(change) + 1, device=change.device))
        )
        self.changes[sender] = _Change(index, torch.cat([change.new_zeros(1, change.shape[1]), change]))

    def _record(self, point: Point, kept: Mask) -> None:
        if point.kind == "stream":
            return
        heads = np.flatnonzero(kept.any(axis=(0, 1))).tolist()

        def record(values: Tensor, at: At) -> Tensor:
            base = self.base[point][at]
            if point.kind == "mlp":
                self._keep(Site("mlp", point.index), values - base, at)
                return base
            block = self.batch.engine.parts.blocks[point.index]
            for head, change in zip(heads, block.written(values, heads) - block.written(base, heads), strict=True):
                self._keep(Site("head", point.index, head), change, at)
            return base

        where = self.program.free[point] = np.asarray(kept.any(axis=-1))
        self.program.ops.append(Op(point, where, record, reads=True))
        self.program.scratch += 4 * len(heads) * int(where.sum()) * self.batch.architecture.width

    def _mask(self, positions: frozenset[tuple[str | None, str | None]]) -> Mask:
        where = self.batch.where
        return self.batch.remember(positions, lambda: np.logical_or.reduce([where(a) & where(b) for a, b in positions]))

    def _feed(self, point: Point, heads: dict[int, dict[Site, set]]) -> None:
        readers: dict[tuple[Site, frozenset], list[int]] = defaultdict(list)
        for number, senders in enumerate(heads.values()):
            for sender, positions in senders.items():
                readers[sender, frozenset(positions)].append(number)

        def feed(stream: Tensor, at: At) -> Tensor:
            streams = stream.repeat(len(heads), 1, 1)
            for (sender, positions), numbers in readers.items():
                if change := self.changes.get(sender):
                    index = change.index[at] * self.batch.engine.tensor(self._mask(positions))[at]
                    values = change.values.index_select(0, index)
                    for number in numbers:
                        streams[number] += values
            if point == LOGITS:
                self.changes.clear()
            return streams if point.kind in PORTS else streams[0]

        where = self.moving & np.logical_or.reduce([self._mask(p) for p in {positions for _, positions in readers}])
        self.program.ops.append(Op(point, where, feed, where, heads=tuple(heads)))


def isolated_edges(batch: PromptBatch, edit: Isolate) -> Program:
    return _Edges(batch, edit).program
