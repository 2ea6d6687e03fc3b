"""Attribution patching: the change that a patch would make, times the metric's gradient there."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hypotest.backends.engine import BATCH_SHARE
from hypotest.backends.linear import product
from hypotest.backends.program import INPUT, LOGITS, PORTS, At, Point, Program, Reading, point_of
from hypotest.core.architecture import Architecture
from hypotest.core.edits import Edit
from hypotest.core.errors import InputError, check_count
from hypotest.core.sites import Site
from hypotest.lab import passes
from hypotest.lab.metrics import Metric
from hypotest.lab.programs import programs_of
from hypotest.lab.prompt_batch import PromptBatch
from hypotest.lab.sources import moving, replacement, source_values

BLOCK_TOKENS = 64  # tokens contracted at once: enough for fast products, and few enough to stay in a CPU's cache


def _gradient_runs(
    batch: PromptBatch, source: str, steps: int, edits: Sequence[Edit], metric: Metric
) -> Iterator[Program]:
    """The runs whose gradients are averaged.

    With no steps, the run itself. Otherwise the input embedding moves to the source's in equal steps, and there is a
    run in the middle of each.
    """
    check_count("steps", steps)
    if steps and edits:
        raise InputError("integrated gradients move the input of an unedited run. Give steps or edits, not both.")
    if not steps:
        if metric.name == "negative_kl" and batch.on == "clean" and not edits:
            raise InputError(
                "negative_kl peaks on the clean prompts, so its gradient there is 0. Denoise, or give steps."
            )
        yield from programs_of(batch, [edits])
    base, where = batch.activations(batch.on), moving(batch, source)
    for step in range(steps):
        between = base[INPUT].lerp(source_values(batch, source, INPUT), (step + 0.5) / steps)
        yield Program(base, [replacement(INPUT, where, between, slice(None), where)])


def of_sites(
    batch: PromptBatch, sites: Sequence[Site], source: str, edits: Sequence[Edit], steps: int, metric: Metric
) -> np.ndarray:
    """[sites, rows]."""
    changing = batch.chunk.real if edits else moving(batch, source)
    masks = {point: where & changing for point, where in passes.masks_of(batch, sites).items()}
    by_unit = {point_of(site) for site in sites if site.unit is not None}
    targets, totals = {point: source_values(batch, source, point) for point in masks}, dict.fromkeys(masks, 0.0)
    for program in _gradient_runs(batch, source, steps, edits, metric):
        edited = {point: program.read(point, where) for point, where in masks.items() if edits}
        for point, gradient in passes.program_gradients(batch, [program], [masks], metric)[0].items():
            own = edited[point].dense() if edits else source_values(batch, batch.on, point)
            effects = (gradient * (targets[point] - own)).reshape(*gradient.shape[: 2 + (point in by_unit)], -1)
            totals[point] += effects.sum(-1).reshape(*gradient.shape[:2], -1).cpu().double().numpy()
    summed = {
        (point, at): np.einsum("rt,rtu->ur", batch.where(at), totals[point]) / max(steps, 1)
        for point, at in {(point_of(site), site.at) for site in sites}
    }
    by_site = ((summed[point_of(site), site.at], site.unit) for site in sites)
    return np.array([units.sum(0) if unit is None else units[unit] for units, unit in by_site]).reshape(
        -1, len(batch.rows)
    )


@dataclass(frozen=True)
class EdgeEffects:
    """`values` is [receivers, senders], and 0 except where `is_edge`. A head receives at a port: q, k or v."""

    senders: list[Site]
    receivers: list[tuple[Site, str]]
    is_edge: np.ndarray
    values: np.ndarray


def of_edges(
    batches: Iterable[PromptBatch], architecture: Architecture, source: str, steps: int, metric: Metric
) -> EdgeEffects:
    senders, receivers = [Site("input")], []
    for layer in range(architecture.layers):
        heads = [Site("head", layer, head) for head in range(architecture.heads)]
        senders += [*heads, Site("mlp", layer)]
        receivers += [*((head, port) for port in PORTS for head in heads), (Site("mlp", layer), "")]
    receivers.append((Site("logits"), ""))
    totals = np.zeros((len(receivers), len(senders)))
    for batch in batches:
        _add_edge_effects(totals, batch, source, steps, metric)
    reads = np.array([architecture.reads(receiver) for receiver, _ in receivers])
    is_edge = reads[:, None] >= np.array([architecture.writes(sender) for sender in senders])
    return EdgeEffects(senders, receivers, is_edge, np.where(is_edge, totals, 0) / max(steps, 1))


@torch.no_grad()
def _add_edge_effects(totals: np.ndarray, batch: PromptBatch, source: str, steps: int, metric: Metric) -> None:
    engine, architecture, layers = batch.engine, batch.architecture, range(batch.architecture.layers)
    where = moving(batch, source)
    points = [LOGITS, *(Point(kind, layer) for layer in layers for kind in (*PORTS.values(), "mlp_input"))]
    fitting = int(BATCH_SHARE * engine.memory / (4 * totals.shape[1] * architecture.width))
    blocks = engine.tensor(np.argwhere(where)).split(max(1, min(fitting, BLOCK_TOKENS)))
    contraction = _Contraction(batch, source, len(blocks[0]))
    for program in _gradient_runs(batch, source, steps, (), metric):
        readings = {point: program.read(point, where) for point in contraction.needed}
        (gradients,) = passes.program_gradients(batch, [program], [dict.fromkeys(points, where)], metric)
        for block in blocks if where.any() else ():
            totals += contraction.effects((block[:, 0], block[:, 1]), gradients, readings).cpu().numpy()


class _Contraction:
    """Sums the effects of all edges over a block of tokens, in one matrix product for each layer."""

    def __init__(self, batch: PromptBatch, source: str, tokens: int) -> None:
        architecture, self.blocks = batch.architecture, batch.engine.parts.blocks
        points = [INPUT, *(Point(kind, block.index) for block in self.blocks for kind in ("heads", "mlp"))]
        self.values = {p: (source_values(batch, batch.on, p), source_values(batch, source, p)) for p in points}
        self.positions, self.heads = batch.engine.tensor(batch.chunk.positions), list(range(architecture.heads))
        self.norms = [block.norm(block.attention_norm) for block in self.blocks]
        self.counts = (
            1 + len(self.blocks) * (len(self.heads) + 1),
            3 * len(self.heads) + 1,
        )  # senders; one layer's receivers
        self.width = architecture.width
        self.needed = [Point("stream", 2 * block.index) for block in self.blocks]  # from the run of the gradients
        self.needed += [Point("heads", block.index) for block in self.blocks if block.family.attention_post_norm]
        self.scratch = self.values[INPUT][0].new_empty(sum(self.counts) * tokens * self.width)

    def effects(self, at: At, gradients: Mapping[Point, Tensor], readings: Mapping[Point, Reading]) -> Tensor:
        """[receivers, senders]. Cells that are not edges get junk."""
        tensors = self.scratch[: sum(self.counts) * len(at[0]) * self.width].view(-1, len(at[0]), self.width)
        changes, inputs = tensors.split(self.counts)
        self._fill_changes(changes, at, readings)
        effects = changes.new_zeros(len(self.blocks) * len(inputs) + 1, len(changes))
        for index, (block, norm) in enumerate(zip(self.blocks, self.norms, strict=True)):
            stream = readings[Point("stream", 2 * index)].select(at)
            normed = block.attention_norm(stream)
            for (port, kind), heads in zip(PORTS.items(), inputs[:-1].split(len(self.heads)), strict=True):
                gradient = gradients[Point(kind, index)][at].transpose(0, 1)
                block.pull_back(port, gradient, normed, self.positions[at], out=heads)
            norm.pull_back(inputs[:-1], stream)
            inputs[-1] = gradients[Point("mlp_input", index)][at]
            earlier = changes[: (index + 1) * (len(self.heads) + 1)]
            rows = slice(index * len(inputs), (index + 1) * len(inputs))
            effects[rows, : len(earlier)] = product(inputs.flatten(1), earlier.flatten(1))
        effects[-1] = changes.flatten(1) @ gradients[LOGITS][at].flatten()
        return effects

    def _fill_changes(self, changes: Tensor, at: At, readings: Mapping[Point, Reading]) -> None:
        """What each sender would add to the stream if patched, to first order [senders, tokens, width], centred."""

        def change(point: Point) -> Tensor:
            return self.values[point][1][at] - self.values[point][0][at]

        changes[0] = self.norms[0].centred(change(INPUT))
        for block, norm, own in zip(self.blocks, self.norms, changes[1:].split(len(self.heads) + 1), strict=True):
            point, (weight, bias) = Point("heads", block.index), block.outputs
            torch.bmm(change(point).transpose(0, 1), norm.centred(weight), out=own[:-1])
            if block.family.attention_post_norm:
                output = readings[point].select(at).flatten(1) @ weight.flatten(0, 1) + bias
                own[:-1] = norm.centred(block.post_norm.push_forward(own[:-1], output))
            own[-1] = norm.centred(change(Point("mlp", block.index)))
