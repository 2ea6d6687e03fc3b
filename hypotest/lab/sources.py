"""Where patched values come from, and the ops that put them in place."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from hypotest.backends.chunk import Chunk
from hypotest.backends.program import Activations, At, Mask, Op, Point
from hypotest.core.edits import RandomChange, Rows, Source
from hypotest.core.errors import InputError, choose
from hypotest.core.sites import Site, parse_site
from hypotest.lab.prompt_batch import PromptBatch, point_of


def named_source(batch: PromptBatch, name: str) -> Activations:
    """The values of every site under "clean", "corrupt", "corrupt:NAME", "mean" or "zero"."""
    if name in batch.prompts.columns:
        return batch.activations(name)
    choose("source", name, [*batch.prompts.columns, "mean", "zero"])
    return batch.remember(name, lambda: _means(batch) if name == "mean" else batch.engine.blank(batch.chunk))


def source_key(batch: PromptBatch, name: str) -> tuple[object, ...]:
    """What a named source's values depend on."""
    if name == "mean":
        return batch.prompts, batch.lab.reserve.rows.tobytes(), batch.rows
    return (name,) if name == "zero" else batch.chunk.key(name)


def replacements(batch: PromptBatch, sites: Iterable[Site], source: Source, base: Activations) -> list[Op]:
    """Ops that give the sites the source's values, in a run that starts from `base`."""
    if not isinstance(source, str | Rows | RandomChange):
        return _given(batch, list(sites), source)
    groups: dict[tuple[Point, str | None], list[int]] = defaultdict(list)
    for site in batch.architecture.expand(sites):
        groups[point_of(site), site.at].append(site.head)
    ops = []
    for (point, position), heads in groups.items():
        where = changes = batch.where(position)
        if isinstance(source, Rows):
            values = _donated(batch, source, point, position)
        else:
            values, differs = _compared(batch, source if isinstance(source, str) else source.like, point, base)
            if isinstance(source, RandomChange):
                rng = batch.lab.random("random change", source.seed, point, position)
                values = _moved_at_random(base[point], values, rng)
            changes = where & (differs[..., heads].any(axis=-1) if point.kind == "heads" else differs)
        ops.append(replacement(point, where, values, heads, changes))
    return ops


def replacement(point: Point, where: Mask, dense: Tensor, heads: list[int], changes: Mask | None) -> Op:
    """An op that copies from `dense` [rows, tokens, ...]; at a layer's heads, only for `heads`."""

    def copy_heads(values: Tensor, at: At) -> Tensor:
        values[:, heads] = dense[at][:, heads]
        return values

    return Op(point, where, copy_heads if point.kind == "heads" else lambda _, at: dense[at], changes)


def _compared(batch: PromptBatch, source: str, point: Point, base: Activations) -> tuple[Tensor, Mask]:
    def compare() -> tuple[Tensor, Mask]:
        values = named_source(batch, source)[point]
        return values, (values != base[point]).any(dim=-1).cpu().numpy()

    return batch.remember((source, point, base), compare)


def _moved_at_random(values: Tensor, target: Tensor, rng: np.random.Generator) -> Tensor:
    """Each token's value, and each head's, moved as far as `target` is from it."""
    direction = values.new_tensor(rng.standard_normal(values.shape[2:]))
    return values + (target - values).norm(dim=-1, keepdim=True) * direction / direction.norm(dim=-1, keepdim=True)


def _given(batch: PromptBatch, sites: list[Site], source: Source) -> list[Op]:
    if not isinstance(source, Mapping):
        if len(sites) != 1:
            raise InputError("one tensor is the source for one site. For several, pass a dict of site to tensor.")
        source = {sites[0]: source}
    tensors = {parse_site(site): values for site, values in source.items()}
    ops = []
    for site in sites:
        batch.architecture.check(site)
        if site not in tensors:
            raise InputError(f"the source has no values for {site}.")
        dense, where = batch.spread(tensors[site], site), batch.where(site.at)
        if site.kind == "head":
            dense = dense[:, :, None].expand(-1, -1, batch.architecture.heads, -1)
        ops.append(replacement(point_of(site), where, dense, [site.head], where))
    return ops


def _donated(batch: PromptBatch, source: Rows, point: Point, position: str | None) -> Tensor:
    def donor_batch() -> PromptBatch:
        if len(source.donors) != batch.total:
            raise InputError(f"Rows needs one donor for each of the {batch.total} prompts, not {len(source.donors)}.")
        return PromptBatch(batch.lab, batch.lab.select(source.donors).rows, batch.part, source.on)

    donors = batch.remember(source, donor_batch)
    dense = donors.activations(source.on)[point]
    if batch.prompts.single(position):
        return donors.at_position(dense, position)[:, None].expand(*batch.chunk.real.shape, *dense.shape[2:])
    for index, (row, donor) in enumerate(zip(batch.rows, donors.rows, strict=True)):
        ours, theirs = (np.flatnonzero(side.where(position)[index]) for side in (batch, donors))
        if batch.chunk.rows[index].extent != donors.chunk.rows[index].extent or not np.array_equal(ours, theirs):
            place = batch.prompts.task.place
            raise InputError(
                f"{place(row)} and its donor, {place(donor)}, do not line up token by token. Give the site a named "
                "position, or choose donors of the same shape."
            )
    return dense


def _means(batch: PromptBatch) -> Activations:
    def gather() -> Activations:
        shapes = [_shape_mean(batch, row.shape) for row in batch.chunk.rows]
        tensors = {}
        for point, first in shapes[0].tensors.items():
            dense = tensors[point] = first.new_zeros(*batch.chunk.real.shape, *first.shape[1:])
            for index, mean in enumerate(shapes):
                dense[index, : len(mean[point])] = mean[point]
        return Activations(tensors)

    return batch.engine.cached(("means", *source_key(batch, "mean")), gather)


def _shape_mean(batch: PromptBatch, shape: tuple[object, ...]) -> Activations:
    """The mean [tokens, ...] over the reserve's corrupt prompts of one shape."""
    engine, encoded, reserve = batch.engine, batch.prompts.encoded, batch.lab.reserve.rows

    def average() -> Activations:
        alike = [encoded[row] for row in reserve if encoded[row].shape == shape]
        if not alike:
            raise InputError("no row set aside for means has this prompt's shape. The check must say uses='means'.")
        rows = [replace(row, prompts={"clean": row.prompts["corrupt"]}) for row in alike]
        step = max(1, engine.chunk_tokens // sum(rows[0].extent))
        totals: dict[Point, Tensor] = defaultdict(lambda: torch.zeros((), device=engine.network.device))
        for start in range(0, len(rows), step):
            for point, tensor in engine.forward(Chunk(rows[start : start + step]), "clean").tensors.items():
                if point.kind in ("stream", "heads"):
                    totals[point] = totals[point] + tensor.sum(dim=0) / len(rows)
        return Activations(dict(totals))

    return engine.cached(("mean", batch.prompts, reserve.tobytes(), shape), average)
