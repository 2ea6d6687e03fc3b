"""Turns each run's edits into a program for the engine."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from hypotest.backends.program import At, Op, Program
from hypotest.core.edits import Add, Apply, Edit, Isolate, Patch, PatchPath
from hypotest.core.errors import InputError
from hypotest.lab.isolation import isolated_edges, isolated_nodes
from hypotest.lab.paths import path_programs
from hypotest.lab.prompt_batch import PromptBatch, point_of
from hypotest.lab.sources import replacements


@torch.no_grad()
def programs_of(batch: PromptBatch, runs: Sequence[Sequence[Edit]]) -> list[Program]:
    """At one site, an Isolate applies first, then paths, then the other edits in their order."""
    programs, carriers = [], []
    for edits in runs:
        program = _start(batch, edits)
        if paths := [edit for edit in edits if isinstance(edit, PatchPath)]:
            needed, ops = path_programs(batch, paths, batch.activations(batch.on))
            carriers += needed
            for op in ops:
                op.changes = op.changes if program.base is batch.activations(batch.on) else op.where
            program.ops += ops
        for edit in edits:
            if isinstance(edit, Patch):
                ops = replacements(batch, edit.sites, edit.source, program.base)
                program.ops += ops if edit.strength == 1 else [_part_of(op, edit.strength) for op in ops]
            elif isinstance(edit, Add | Apply):
                program.ops.append(_pointwise(batch, edit))
        programs.append(program)
    batch.engine.run(batch.chunk, carriers)
    return programs


def _start(batch: PromptBatch, edits: Sequence[Edit]) -> Program:
    isolations = [edit for edit in edits if isinstance(edit, Isolate)]
    if not isolations:
        return Program(batch.activations(batch.on))
    if len(isolations) > 1:
        raise InputError("a run takes one Isolate. Put all the sites to keep in it.")
    if isolations[0].level == "nodes":
        return isolated_nodes(batch, isolations[0])
    if len(edits) > 1:
        raise InputError("Isolate(level='edges') sets the input of every component, so it takes no other edits.")
    return isolated_edges(batch, isolations[0])


def _part_of(op: Op, strength: float) -> Op:
    def blended(values: Tensor, at: At) -> Tensor:
        source = op.function(values.clone(), at)
        assert source is not None
        return values + strength * (source - values)

    return replace(op, function=blended)


def _pointwise(batch: PromptBatch, edit: Add | Apply) -> Op:
    site = edit.site
    batch.architecture.check(site)
    where = batch.where(site.at)
    if isinstance(edit, Add):
        vectors = batch.spread(edit.vector, site)
    elif edit.skip_first:
        where = where & (batch.chunk.positions > 0)

    def changed(values: Tensor, at: At) -> Tensor:
        if isinstance(edit, Add):
            return values + vectors[at]
        new = edit.function(values)
        if not isinstance(new, Tensor) or new.shape != values.shape:
            got = list(new.shape) if isinstance(new, Tensor) else type(new).__name__
            raise InputError(f"Apply at {site}: the function got a tensor {list(values.shape)} and returned {got}.")
        return new.to(values)

    def change_head(values: Tensor, at: At) -> Tensor:
        values[:, site.head] = changed(values[:, site.head].clone(), at)
        return values

    return Op(point_of(site), where, change_head if site.kind == "head" else changed, where)
