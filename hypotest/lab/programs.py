"""What each edit means: one run's edits as a program, which either back end can run."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hypotest.backends.program import Activations, At, Mask, Op, Point, Program, Reading, point_of
from hypotest.core.edits import Add, Apply, Edit, Isolate, Knockout, Patch, PatchPath, Trace, Transfer
from hypotest.core.errors import InputError
from hypotest.core.sites import parse_position
from hypotest.lab.isolation import isolated_edges, isolated_nodes
from hypotest.lab.paths import path_programs
from hypotest.lab.prompt_batch import PromptBatch
from hypotest.lab.sources import on_site, replacements
from hypotest.lab.transfers import tokens_of, transfer_ops


@torch.no_grad()
def programs_of(batch: PromptBatch, runs: Sequence[Sequence[Edit]]) -> list[Program]:
    """At one site, an Isolate applies first, then paths, then the other edits in their order."""
    programs, frozen_runs = [], []
    sources = _edited_sources(batch, [edit for edits in runs for edit in edits if isinstance(edit, Transfer)])
    for edits in runs:
        program = _start(batch, edits)
        if paths := [edit for edit in edits if isinstance(edit, PatchPath)]:
            batch.architecture.check_family("PatchPath")
            needed, ops = path_programs(batch, paths, batch.activations(batch.on))
            frozen_runs += needed
            for op in ops:
                op.changes = op.changes if program.base is batch.activations(batch.on) else op.where
            program.ops += ops
        for edit in edits:
            if isinstance(edit, Patch):
                program.ops += _patch(batch, edit, program.base)
            elif isinstance(edit, Add | Apply):
                program.ops.append(_pointwise(batch, edit))
            elif isinstance(edit, Transfer):
                program.ops += transfer_ops(batch, edit, sources.get(edit, ()))
            elif isinstance(edit, Trace):
                program.code.append(partial(_traced, edit.function, Positions(batch)))
        program.ops += _knockouts(batch, [edit for edit in edits if isinstance(edit, Knockout)])
        programs.append(program)
    batch.engine.run(batch.chunk, frozen_runs)
    return programs


def _edited_sources(batch: PromptBatch, transfers: Sequence[Transfer]) -> dict[Transfer, list[Reading]]:
    """For each Transfer whose source is another run, that run's values at the sites that it reads."""
    sourced = {edit: edit.source for edit in transfers if isinstance(edit.source, tuple)}
    if not (wheres := {edit: where for edit in sourced if (where := tokens_of(batch, edit)).any()}):
        return {}
    runs = list(dict.fromkeys(sourced[edit] for edit in wheres))
    programs = dict(zip(runs, programs_of(batch, runs), strict=True))
    readings = {e: [programs[sourced[e]].read(point_of(s), where) for s in e.reads] for e, where in wheres.items()}
    batch.engine.run(batch.chunk, list(programs.values()))
    return readings


def _start(batch: PromptBatch, edits: Sequence[Edit]) -> Program:
    isolations = [edit for edit in edits if isinstance(edit, Isolate)]
    if not isolations:
        return Program(batch.activations(batch.on))
    batch.architecture.check_family("Isolate")
    if len(isolations) > 1:
        raise InputError("a run takes one Isolate. Put all the sites to keep in it.")
    if isolations[0].level == "nodes":
        return isolated_nodes(batch, isolations[0])
    if len(edits) > 1:
        raise InputError("Isolate(level='edges') sets the input of every component, so it takes no other edits.")
    return isolated_edges(batch, isolations[0])


def _patch(batch: PromptBatch, edit: Patch, base: Activations) -> list[Op]:
    ops = replacements(batch, edit.sites, edit.source, base, by_head=edit.basis is None)
    if edit.strength == 1 and edit.basis is None:
        return ops
    span = None if edit.basis is None else _orthonormal(batch, edit)

    def in_part(op: Op, values: Tensor, at: At) -> Tensor:
        source = op.function(values.clone(), at)
        assert source is not None
        change = source - values
        return values + edit.strength * (change if span is None else change @ span.T @ span)

    return [replace(op, function=partial(in_part, op)) for op in ops]


def _orthonormal(batch: PromptBatch, edit: Patch) -> Tensor:
    """Orthonormal rows with the span of the basis's."""
    basis = torch.atleast_2d(torch.as_tensor(edit.basis, dtype=torch.float32).detach().cpu().double())
    for site in edit.sites:
        if site.kind == "neuron":
            raise InputError(f"a basis is for a site that holds a vector, such as resid8 or m7.neurons, not {site}.")
        if basis.shape[1:] != (width := batch.shape(site)[-1:]) or not len(basis) or not basis.isfinite().all():
            raise InputError(f"a basis for {site} is finite numbers [vectors, {width[0]}], not {list(basis.shape)}.")
    if not basis.any():
        raise InputError("the basis is all zeros, so it spans nothing.")
    _, sizes, rows = torch.linalg.svd(basis / basis.norm(dim=1, keepdim=True).clamp(min=1e-30), full_matrices=False)
    return batch.engine.tensor(rows[sizes > 1e-5 * sizes[0]].float())


def _pointwise(batch: PromptBatch, edit: Add | Apply) -> Op:
    batch.lab.check([site := edit.site])
    where = batch.where(site.at)
    if isinstance(edit, Add):
        vectors = batch.spread(edit.vector, site)
        return on_site(site, where, lambda values, at: values + vectors[at])

    def applied(values: Tensor, _: At) -> Tensor:
        new = edit.function(values)
        if not isinstance(new, Tensor) or new.shape != values.shape:
            got = list(new.shape) if isinstance(new, Tensor) else type(new).__name__
            raise InputError(f"Apply at {site}: the function got a tensor {list(values.shape)} and returned {got}.")
        return new.to(values)

    return on_site(site, where & (batch.chunk.positions > 0) if edit.skip_first else where, applied)


def _knockouts(batch: PromptBatch, edits: Sequence[Knockout]) -> list[Op]:
    """One op for each layer, since whether a token has anything left to attend to depends on them all."""
    layers: dict[int, list[tuple[int, Mask, Mask]]] = defaultdict(list)
    for edit in edits:
        keys = _keys(batch, edit.to)
        for site in batch.architecture.expand(edit.sites):
            layers[site.layer].append((site.head, batch.where(site.at), keys))

    def masked(layer: int, scores: Tensor, at: At) -> Tensor:
        rows, columns = (index.cpu().numpy() for index in at)
        blocked = np.zeros(scores.shape, bool)
        for head, queries, keys in layers[layer]:
            blocked[:, head] |= queries[rows, columns][:, None] & keys[rows]
        visible = batch.chunk.sees_within(batch.architecture.window(layer))[rows, columns][:, None]
        blocked &= (visible & ~blocked).any(axis=-1, keepdims=True)
        return scores.masked_fill(batch.engine.tensor(blocked), -torch.inf)

    wheres = {layer: np.logical_or.reduce([queries for _, queries, _ in layers[layer]]) for layer in layers}
    return [Op(Point("mask", layer), where, partial(masked, layer), where) for layer, where in wheres.items()]


def _keys(batch: PromptBatch, to: tuple[str, ...] | np.ndarray) -> Mask:
    if isinstance(to, tuple):
        return np.logical_or.reduce([batch.keys_at(position) for position in to])
    real = (batch.prompt or batch).chunk.real
    tokens = real.shape[1]
    if to.ndim != 2 or len(to) != batch.total or to.shape[1] < tokens:
        raise InputError(f"a Knockout's mask is [{batch.total}, tokens], as lab.mask gives, not {list(to.shape)}.")
    return np.pad(to[batch.part, :tokens] & real, ((0, 0), (0, batch.chunk.width - tokens)))


class Positions:
    """What a Trace's function is given. A prompt has one sequence, or more if its answers have several tokens."""

    def __init__(self, batch: PromptBatch) -> None:
        self._batch, self._sequences = batch, batch.chunk.sequences
        self.rows: np.ndarray = np.array(batch.rows)[self._sequences.rows]

    def __getitem__(self, position: str | int | None) -> Tensor:
        """A mask [sequences, tokens]. None is every token but the padding."""
        where = self._batch.where(None if position is None else parse_position(position))
        return self._batch.engine.tensor(self._sequences.of(where))


def _traced(function: Callable[[Any, Positions], Any], positions: Positions, model: Any) -> None:
    function(model, positions)
