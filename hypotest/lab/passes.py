"""The three things done with one batch: score its runs, read their activations, and take gradients."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from hypotest.backends.batching import Output
from hypotest.backends.program import Mask, Op, Point, Program, point_of
from hypotest.core.edits import Edit
from hypotest.core.errors import InputError
from hypotest.core.sites import Site
from hypotest.lab.metrics import Metric
from hypotest.lab.prediction import Prediction
from hypotest.lab.programs import programs_of
from hypotest.lab.prompt_batch import PromptBatch

WINDOW_ROWS = 2048  # runs are planned together, this many rows' worth at a time
SCORED_TOKENS = 256  # how many tokens a metric sees at once, since it may unembed them all


def _windows(batch: PromptBatch, runs: Sequence[Sequence[Edit]]) -> Iterator[tuple[int, list[Program]]]:
    size = max(1, WINDOW_ROWS // len(batch.rows))
    for start in range(0, len(runs), size):
        yield start, programs_of(batch, runs[start : start + size])


def _measured(batch: PromptBatch, output: Output, metric: Metric) -> Tensor:
    """The metric [runs, rows]."""
    parts = output.values.split(max(1, SCORED_TOKENS // output.values.shape[1:3].numel()))
    return torch.cat([_checked(metric, Prediction(batch, part, output.are_logits), part.shape[:2]) for part in parts])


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
            values[start + np.array(output.runs)] = _measured(batch, output, metric).cpu().numpy()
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
    batch: PromptBatch, edits: Sequence[Edit], masks: Mapping[Point, Mask], metric: Metric
) -> dict[Point, Tensor]:
    """For each point, the gradient [rows, tokens, ...] of each row's metric. It holds at the masked tokens only."""
    return program_gradients(batch, programs_of(batch, [edits])[0], masks, metric)


@torch.enable_grad()
def program_gradients(
    batch: PromptBatch, program: Program, masks: Mapping[Point, Mask], metric: Metric
) -> dict[Point, Tensor]:
    """The same for a program, which may have readings of its own."""
    probes = {point: batch.engine.zeros(batch.chunk, point).requires_grad_() for point in masks}
    for point, where in masks.items():
        probe = probes[point]
        program.ops.append(Op(point, where, lambda values, at, probe=probe: values + probe[at], where))  # type: ignore[misc]
    (output,) = batch.engine.outputs(batch.chunk, [program])
    total = _measured(batch, output, metric).sum()
    if not total.requires_grad:
        return {point: probe.detach() for point, probe in probes.items()}
    return dict(zip(probes, torch.autograd.grad(total, list(probes.values()), materialize_grads=True), strict=True))
