"""Where patched values come from, and the ops that put them in place."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hypotest.backends.chunk import Chunk
from hypotest.backends.past import Step
from hypotest.backends.program import Activations, At, Mask, Op, Point, Program, onwards, point_of
from hypotest.core.edits import Noise, RandomChange, Rows, Source
from hypotest.core.errors import InputError, choose
from hypotest.core.sites import KINDS, Site, parse_site
from hypotest.lab.prompt_batch import PromptBatch

NOISE_ROWS = 32


def _check_source(batch: PromptBatch, name: str) -> None:
    batch.prompts.check_has(name)
    choose("source", name, [*batch.prompts.columns, "mean", "zero"])


def source_values(batch: PromptBatch, name: str, point: Point) -> Tensor:
    """A point's values [rows, tokens, ...] under "clean", "corrupt", "corrupt:NAME", "mean" or "zero".

    Each token has its counterpart's.
    """
    _check_source(batch, name)
    engine, chunk = batch.engine, batch.chunk
    if name == "zero":
        return batch.remember((name, engine.shape(chunk, point)), lambda: engine.zeros(chunk, point))
    if name == "mean" and batch.prompt:
        return batch.carried(source_values(batch.prompt, name, point), point)
    column = batch.prompts.baseline if name == "mean" else name
    if not batch.lines_up(column):
        theirs = partial(source_values, batch.beside(column), name, point)
        return batch.remember(("gathered", name, point), lambda: batch.gathered(theirs(), column, point))
    points = _recorded_with(batch, point)
    if name == "mean":
        return batch.remember((name, points), lambda: _means(batch, points))[point]
    if point in (run := batch.activations(name)):
        return run[point]

    def record() -> Activations:
        return batch.cached(lambda: (chunk.key(name), points), lambda: engine.record(chunk, Program(run), points))

    return batch.remember((name, points), record)[point]


def _recorded_with(batch: PromptBatch, point: Point) -> tuple[Point, ...]:
    """What is recorded in the same pass: nothing more than a base run holds, or else this point in every layer."""
    if point.kind in ("stream", "heads", "attention", "mlp", "logits"):
        return ()
    if point.path or "tokens" in KINDS[point.kind].axes:
        return (point,)
    return tuple(Point(point.kind, layer) for layer in range(batch.architecture.layers))


def moving(batch: PromptBatch, source: str) -> Mask:
    """The tokens at which a named source may differ from the run."""
    chunk = batch.chunk
    if source not in batch.prompts.columns or isinstance(chunk, Step):
        return chunk.real

    def compare() -> Mask:
        if batch.lines_up(source):
            return chunk.ids(source) != chunk.ids(batch.on)
        found = batch.counterparts(source)
        theirs = np.take_along_axis(batch.beside(source).chunk.ids(source), found, axis=1)
        return (theirs != chunk.ids(batch.on)) | (found != np.arange(found.shape[1]))

    return batch.remember(("moving", source), lambda: onwards(compare()) & chunk.real)


def source_key(batch: PromptBatch, name: str) -> tuple[object, ...]:
    """What a named source's values depend on."""
    if name == "mean":
        return batch.prompts, batch.lab.reserve.rows.tobytes(), batch.rows
    if name == "zero":
        return (name,)
    _check_source(batch, name)
    key = batch.beside(name).chunk.key(name)
    return key if batch.lines_up(name) else (*key, batch.counterparts(name).tobytes())


def replacements(
    batch: PromptBatch, sites: Iterable[Site], source: Source, base: Activations, by_head: bool = True
) -> list[Op]:
    """Ops that give the sites the source's values, in a run that starts from `base`.

    A whole attention layer is patched `by_head`, or else where it is added to the stream.
    """
    batch.lab.check(sites := list(sites))
    if isinstance(source, str):
        _check_source(batch, source)
    if not isinstance(source, str | Rows | RandomChange | Noise):
        return _given(batch, sites, source)
    groups: dict[tuple[Point, str | None], list[int | None]] = defaultdict(list)
    for site in batch.architecture.expand(sites) if by_head else sites:
        groups[point_of(site), site.at].append(site.unit)
    ops = []
    for (point, position), listed in groups.items():
        if not (where := batch.where(position)).any():
            continue
        changes = where
        units = slice(None) if None in listed else listed
        if isinstance(source, Rows):
            values = _donated(batch, source, point, position)
        elif isinstance(source, Noise):
            values = _noised(batch, source, point, position)
        else:
            name = source if isinstance(source, str) else source.like
            values, changes = source_values(batch, name, point), where & _differing(batch, name, point, units, base)
            if isinstance(source, RandomChange):
                own = base[point] if point in base else source_values(batch, batch.on, point)
                rng = batch.lab.random("random change", source.seed, _label(point), position)
                direction = own.new_tensor(_random_direction(batch, point, rng))
                values, changes = _moved(own, values, units, direction), changes if point in base else where
        ops.append(replacement(point, where, values, units, changes))
    return ops


def _label(point: Point) -> str:
    """A seed's label. It is spelt out so that a seed keeps giving the same controls."""
    return point.path or f"Point(kind={point.kind!r}, index={point.index})"


def replacement(point: Point, where: Mask, dense: Tensor, units: Any, changes: Mask | None) -> Op:
    """An op that copies some heads or neurons, or a slice of all, from `dense` [rows, tokens, ...]."""

    def copy_units(values: Tensor, at: At) -> Tensor:
        values[:, units] = dense[at][:, units]
        return values

    return Op(point, where, (lambda _, at: dense[at]) if units == slice(None) else copy_units, changes)


def _differing(batch: PromptBatch, source: str, point: Point, units: Any, base: Activations) -> Mask:
    """The tokens at which the source's values may not be the base run's."""
    if isinstance(batch.chunk, Step):
        return batch.chunk.real
    if point not in base:
        return moving(batch, source) if base is batch.activations(batch.on) else batch.chunk.real

    def compare() -> Mask:
        return (source_values(batch, source, point) != base[point]).any(dim=-1).cpu().numpy()

    differs = batch.remember((source, point, base), compare)
    return np.asarray(differs[..., units].any(axis=-1)) if differs.ndim > 2 else differs


def _random_direction(batch: PromptBatch, point: Point, rng: np.random.Generator) -> np.ndarray:
    """One for all tokens. In a pattern it goes by the key's position, and is zero at keys that are not seen."""
    chunk, architecture = batch.chunk, batch.architecture
    if point.kind != "patterns":
        return rng.standard_normal(batch.engine.shape(chunk, point))
    by_key = rng.standard_normal((chunk.real.shape[1], architecture.heads))[chunk.positions].transpose(0, 2, 1)
    return by_key[:, None] * chunk.sees_within(architecture.window(point.index))[:, :, None]


def _moved(values: Tensor, target: Tensor, units: Any, direction: Tensor) -> Tensor:
    """Each token's value, and each head's, moved as far as `target` is from it. Neurons move among themselves."""
    along = values.new_zeros(values.shape[-1])
    along[units if direction.ndim == 1 else slice(None)] = 1
    distance = ((target - values) * along).norm(dim=-1, keepdim=True)
    return values + distance * functional.normalize(direction * along, dim=-1)


def _noised(batch: PromptBatch, noise: Noise, point: Point, position: str | None) -> Tensor:
    if point.kind == "patterns":
        raise InputError("Noise is for activations, not attention patterns. Noise the queries or the keys.")
    few = batch.lab.select(batch.lab.calibration.rows[:NOISE_ROWS])

    def deviation() -> float:
        parts = (PromptBatch(few, few.rows, slice(row, row + 4), "clean") for row in range(0, len(few), 4))
        values = [source_values(part, "clean", point)[batch.engine.tensor(part.where(position))] for part in parts]
        return float(torch.cat(values).std())

    def noised() -> Tensor:
        own = source_values(batch, batch.on, point)
        rngs = (batch.lab.random("noise", noise.seed, _label(point), row) for row in batch.rows)
        shape = batch.chunk.width, *own.shape[2:]
        drawn = own.new_tensor(batch.narrowed(np.stack([rng.standard_normal(shape, np.float32) for rng in rngs])))
        return own + noise.scale * few.remember(("deviation", point, position), deviation) * drawn

    return batch.remember((noise, point, position), noised)


def _given(batch: PromptBatch, sites: list[Site], source: Source) -> list[Op]:
    if not isinstance(source, Mapping):
        if len(sites) != 1:
            raise InputError("one tensor is the source for one site. For several, pass a dict of site to tensor.")
        source = {sites[0]: source}
    tensors = {parse_site(site): values for site, values in source.items()}
    ops = []
    for site in sites:
        if site not in tensors:
            raise InputError(f"the source has no values for {site}.")
        dense = batch.spread(tensors[site], site)
        ops.append(on_site(site, batch.where(site.at), lambda _, at, dense=dense: dense[at]))  # type: ignore[misc]
    return ops


def on_site(site: Site, where: Mask, function: Callable[[Tensor, At], Tensor]) -> Op:
    """An op that replaces one site's own values."""

    def on_part(values: Tensor, at: At) -> Tensor:
        values[:, site.part] = function(values[:, site.part].clone(), at)
        return values

    return Op(point_of(site), where, function if site.unit is None else on_part, where)


def _donated(batch: PromptBatch, source: Rows, point: Point, position: str | None) -> Tensor:
    if batch.prompt:
        return batch.carried(_donated(batch.prompt, source, point, position), point)

    def donor_batch() -> PromptBatch:
        if len(source.donors) != batch.total:
            raise InputError(f"Rows needs one donor for each of the {batch.total} prompts, not {len(source.donors)}.")
        return PromptBatch(batch.lab, batch.lab.select(source.donors).rows, batch.part, batch.on)

    donors = batch.remember(source, donor_batch)
    own = donors.beside(source.on)
    if batch.prompts.single(position) and point.kind != "patterns":
        values = own.at_position(source_values(own, source.on, point), position)
        return values[:, None].expand(*batch.chunk.real.shape, *values.shape[1:])
    for index, (row, donor) in enumerate(zip(batch.rows, donors.rows, strict=True)):
        ours, theirs = (np.flatnonzero(side.where(position)[index]) for side in (batch, donors))
        extents = {side.chunk.rows[index].extent(batch.on) for side in (batch, donors)}
        if len(extents) > 1 or not np.array_equal(ours, theirs):
            place = batch.prompts.task.place
            raise InputError(
                f"{place(row)} and its donor, {place(donor)}, do not line up token by token. Choose donors of the same "
                "shape or, for any site but a pattern, give it a named position."
            )
    return source_values(donors, source.on, point)


def _means(batch: PromptBatch, points: tuple[Point, ...]) -> Activations:
    def gather() -> Activations:
        shapes = [_shape_mean(batch, row.shape("corrupt"), points) for row in batch.chunk.rows]
        tensors = {}
        for point in shapes[0].tensors:
            dense = tensors[point] = batch.engine.zeros(batch.chunk, point)
            for index, mean in enumerate(shapes):
                dense[index][tuple(map(slice, mean[point].shape))] = mean[point]
        return Activations(tensors, batch.chunk.ids("corrupt"))

    return batch.engine.cached(("means", points, *source_key(batch, "mean")), gather)


def _shape_mean(batch: PromptBatch, shape: tuple[object, ...], points: tuple[Point, ...]) -> Activations:
    """The mean [tokens, ...] over the reserve's corrupt prompts of one shape."""
    engine, encoded, reserve = batch.engine, batch.prompts.encoded, batch.lab.reserve.rows

    def average() -> Activations:
        alike = [encoded[row] for row in reserve if encoded[row].shape("corrupt") == shape]
        if not alike:
            raise InputError("no row set aside for means has this prompt's shape. The check must say uses='means'.")
        step = max(1, engine.chunk_tokens // sum(alike[0].extent("corrupt")))
        totals: dict[Point, Tensor] = defaultdict(lambda: torch.zeros((), device=engine.device))
        for start in range(0, len(alike), step):
            run = engine.forward(chunk := Chunk(alike[start : start + step], "corrupt"), "corrupt")
            for point, tensor in (engine.record(chunk, Program(run), points) if points else run).tensors.items():
                if _recorded_with(batch, point) == points:
                    totals[point] = totals[point] + tensor.sum(dim=0) / len(alike)
        return Activations(dict(totals), run.ids[0])

    return engine.cached(("mean", batch.prompts, reserve.tobytes(), shape, points), average)
