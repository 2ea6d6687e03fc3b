"""The three things done with one batch: score its runs, read their activations, and take gradients."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from hypotest.backends.batching import Output
from hypotest.backends.program import At, Mask, Op, Point, Program, onwards, point_of
from hypotest.core.edits import Edit
from hypotest.core.errors import InputError
from hypotest.core.sites import Site
from hypotest.lab.metrics import Metric
from hypotest.lab.prediction import Prediction
from hypotest.lab.programs import programs_of
from hypotest.lab.prompt_batch import PromptBatch

WINDOW_ROWS = 2048  # runs are planned together, this many rows' worth at a time
SAVED_BYTES = 64  # what a backward pass holds, for each token, layer and dimension of the stream
SCORED_TOKENS = 256  # how many tokens a metric sees at once, since it may unembed them all


def _windows(batch: PromptBatch, runs: Sequence[Sequence[Edit]]) -> Iterator[tuple[int, list[Program]]]:
    size = max(1, WINDOW_ROWS // len(batch.rows))
    for start in range(0, len(runs), size):
        yield start, programs_of(batch, runs[start : start + size])


def _measured(batch: PromptBatch, output: Output, metric: Metric, first: int = 0) -> Tensor:
    """The metric [runs, rows]. `first` is the number, in the whole call, of the first program."""
    size = max(1, SCORED_TOKENS // output.values.shape[1:3].numel())
    parts = zip(output.values.split(size), (first + torch.tensor(output.runs)).split(size), strict=True)
    return torch.cat(
        [_checked(metric, Prediction(batch, p, output.are_logits, runs), p.shape[:2]) for p, runs in parts]
    )


def _checked(metric: Metric, prediction: Prediction, shape: torch.Size) -> Tensor:
    values = metric.function(prediction)
    if not isinstance(values, Tensor) or values.shape != shape:
        raise InputError(f"the metric {metric.name} must return a tensor [runs, prompts], here {list(shape)}.")
    return values


@torch.no_grad()
def scores(batch: PromptBatch, runs: Sequence[Sequence[Edit]], metric: Metric) -> np.ndarray:
    """[runs, rows]."""
    values = np.empty((len(runs), len(batch.rows)))
    for start, programs in _windows(batch, runs):
        for output in batch.engine.outputs(batch.chunk, programs):
            values[start + np.array(output.runs)] = _measured(batch, output, metric, start).cpu().numpy()
    return values


def site_values(batch: PromptBatch, site: Site, dense: Tensor) -> Tensor:
    """One site's part of a point's tensor [rows, tokens, ...]."""
    return batch.at_position(dense[:, :, site.part], site.at)


def masks_of(batch: PromptBatch, sites: Sequence[Site]) -> dict[Point, Mask]:
    masks: dict[Point, Mask] = {}
    for site in sites:
        masks[point_of(site)] = batch.where(site.at) | masks.get(point_of(site), False)
    return masks


@torch.no_grad()
def readings(batch: PromptBatch, runs: Sequence[Sequence[Edit]], sites: Sequence[Sequence[Site]]) -> list[list[Tensor]]:
    """For each run, the values at its own sites."""
    if not any(runs) and all(site.kind == "input" for own in sites for site in own):
        embedded = batch.engine.embedded(batch.chunk, batch.on)
        return [[site_values(batch, site, embedded) for site in own] for own in sites]
    values = []
    for start, programs in _windows(batch, runs):
        wanted = list(zip(programs, sites[start:], strict=False))
        taken = [{point: p.read(point, mask) for point, mask in masks_of(batch, own).items()} for p, own in wanted]
        batch.engine.run(batch.chunk, programs)
        for (_, own), points in zip(wanted, taken, strict=True):
            dense = {point: reading.dense() for point, reading in points.items()}
            values.append([site_values(batch, site, dense[point_of(site)]) for site in own])
    return values


def gradients(
    batch: PromptBatch, runs: Sequence[Sequence[Edit]], sites: Sequence[Sequence[Site]], metric: Metric
) -> list[list[Tensor]]:
    """For each run, the gradient of each row's metric at its own sites."""
    programs, masks = programs_of(batch, runs), [masks_of(batch, own) for own in sites]
    for program, own, wheres in zip(programs, sites, masks, strict=True):
        layers = batch.architecture.layers - min((site.layer for site in own), default=0)
        tokens = int((onwards(np.logical_or.reduce([batch.chunk.scored, *wheres.values()])) & batch.chunk.real).sum())
        program.scratch += SAVED_BYTES * layers * tokens * batch.architecture.width
    found = program_gradients(batch, programs, masks, metric)
    return [[site_values(batch, s, dense[point_of(s)]) for s in own] for own, dense in zip(sites, found, strict=True)]


@torch.enable_grad()
def program_gradients(
    batch: PromptBatch, programs: Sequence[Program], masks: Sequence[Mapping[Point, Mask]], metric: Metric
) -> list[dict[Point, Tensor]]:
    """For each program and each of its points, the gradient [rows, tokens, ...]. It holds at the masked tokens only."""
    probes: list[dict[Point, tuple[Tensor, At]]] = [{} for _ in programs]

    def probed(run: int, point: Point, values: Tensor, at: At) -> Tensor:
        probes[run][point] = (probe := torch.zeros_like(values, requires_grad=True)), at
        return values + probe

    for run, program in enumerate(programs):
        program.ops += [Op(point, where, partial(probed, run, point), where) for point, where in masks[run].items()]
    for output in batch.engine.outputs(batch.chunk, programs):
        if (total := _measured(batch, output, metric).sum()).requires_grad:
            total.backward(inputs=[probe for run in output.runs for probe, _ in probes[run].values()])

    def dense(run: int, point: Point) -> Tensor:
        probe, at = probes[run].pop(point, (None, ()))
        zeros = batch.engine.zeros(batch.chunk, point)
        return zeros if probe is None or probe.grad is None else zeros.index_put_(at, probe.grad, accumulate=True)

    return [{point: dense(run, point) for point in points} for run, points in enumerate(masks)]
