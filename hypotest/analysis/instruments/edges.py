"""Attribution patching of every edge: the sender's change times the gradient at the receiver's input."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hypotest.analysis.instruments import layout
from hypotest.analysis.instruments.effects import SHARE, Gap, baselines, distinct, patching_of
from hypotest.analysis.instruments.gradients import (
    INPUT,
    check_count,
    gradient_runs,
    method,
    moved,
    tracked_batches,
    verified,
)
from hypotest.analysis.instruments.norm import Norm
from hypotest.analysis.instruments.readout import TOP, Readout
from hypotest.backends.engine import BATCH_SHARE
from hypotest.backends.packed.linear import product
from hypotest.backends.packed.network import Layer
from hypotest.backends.program import LOGITS, At, Point, Reading, onwards
from hypotest.core.edits import PatchPath
from hypotest.core.sites import Site
from hypotest.lab import passes
from hypotest.lab.lab import Lab
from hypotest.lab.prompt_batch import PromptBatch

PORTS = {"q": "queries", "k": "keys", "v": "values"}
BLOCK_TOKENS = 64  # tokens contracted at once: enough for fast products, and few enough to stay in a CPU's cache


def attribute_edges(lab: Lab, *, direction: str = "denoise", steps: int = 0, verify: int = TOP) -> Readout:
    """Estimate the effect of patching each direct edge at all positions, and patch the `verify` largest exactly.

    Edges run from the input, heads and MLPs to heads' queries, keys and values, MLPs and the logits.
    """
    lab, patching, architecture = distinct(lab), patching_of(direction), lab.architecture
    check_count("verify", verify)
    senders, receivers = [Site("input"), *layout.by_head(lab, mlps=True).sites], _receivers(lab)
    totals, measured = np.zeros((len(receivers), len(senders))), []
    for batch in tracked_batches(lab, patching.on):
        _add_effects(totals, batch, patching.source, steps)
        measured.append(baselines(batch))
    gap = Gap(lab, measured)

    reads = np.array([architecture.reads(receiver) for receiver, _ in receivers])
    ends, starts = np.nonzero(reads[:, None] >= np.array([architecture.writes(sender) for sender in senders]))
    tails, tips = list(map(str, senders)), [f"{site}<{port}>" if port else str(site) for site, port in receivers]
    names = [f"{tails[start]} -> {tips[end]}" for start, end in zip(starts, ends, strict=True)]
    values = patching.sign * totals[ends, starts] / max(steps, 1) / len(lab) / gap.mean

    def edit_of(index: int) -> PatchPath:
        receiver, port = receivers[ends[index]]
        return PatchPath(senders[starts[index]], receiver, port or "qkv", through_mlps=False, source=patching.source)

    title = f"Attribution to edges ({method(patching, steps)})"
    return verified(Readout(title, SHARE, {"edge": names}, np.array(names), values), gap, patching, verify, edit_of)


def _receivers(lab: Lab) -> list[tuple[Site, str]]:
    """Each with its port. A layer has its heads' queries, their keys, their values, and then its MLP."""
    receivers = []
    for layer in range(lab.architecture.layers):
        receivers += [(Site("head", layer, head), port) for port in PORTS for head in range(lab.architecture.heads)]
        receivers.append((Site("mlp", layer), ""))
    return [*receivers, (Site("logits"), "")]


@torch.no_grad()
def _add_effects(totals: np.ndarray, batch: PromptBatch, source: str, steps: int) -> None:
    """Add to `totals` [receivers, senders] the sum over rows and steps. Cells that are not edges get junk."""
    engine, architecture, layers = batch.engine, batch.architecture, range(batch.architecture.layers)
    where = onwards(moved(batch, source)) & batch.chunk.real
    points = [LOGITS, *(Point(kind, layer) for layer in layers for kind in (*PORTS.values(), "mlp_input"))]
    fitting = int(BATCH_SHARE * engine.memory / (4 * totals.shape[1] * architecture.width))
    blocks = engine.tensor(np.argwhere(where)).split(max(1, min(fitting, BLOCK_TOKENS)))
    contraction = _Contraction(batch, source, len(blocks[0]))
    for program in gradient_runs(batch, source, steps):
        streams = [program.read(Point("stream", 2 * layer), where) for layer in layers]
        gradients = passes.program_gradients(batch, program, dict.fromkeys(points, where), batch.lab.metric)
        for block in blocks if where.any() else ():
            totals += contraction.effects((block[:, 0], block[:, 1]), gradients, streams).cpu().numpy()


class _Contraction:
    """Sums the effects of all edges over a block of tokens, in one matrix product for each layer."""

    def __init__(self, batch: PromptBatch, source: str, tokens: int) -> None:
        architecture, self.network = batch.architecture, batch.engine.network
        self.base, self.target = batch.activations(batch.on), batch.activations(source)
        self.positions, self.heads = batch.engine.tensor(batch.chunk.positions), architecture.heads
        self.layers = [self.network.layer(index) for index in range(architecture.layers)]
        self.norms = [Norm(layer.attention_norm, architecture.width) for layer in self.layers]
        self.counts = 1 + len(self.layers) * (self.heads + 1), 3 * self.heads + 1  # senders, and one layer's receivers
        self.width = architecture.width
        self.scratch = self.network.unembed.bias.new_empty(sum(self.counts) * tokens * self.width)

    def effects(self, at: At, gradients: Mapping[Point, Tensor], streams: list[Reading]) -> Tensor:
        """[receivers, senders]."""
        tensors = self.scratch[: sum(self.counts) * len(at[0]) * self.width].view(-1, len(at[0]), self.width)
        changes, inputs = tensors.split(self.counts)
        self._fill_changes(changes, at)
        effects = changes.new_zeros(len(self.layers) * len(inputs) + 1, len(changes))
        rotary = self.network.rotary(self.positions[at])
        for index, (layer, norm) in enumerate(zip(self.layers, self.norms, strict=True)):
            for (port, kind), heads in zip(PORTS.items(), inputs[:-1].split(self.heads), strict=True):
                projected = _unfinished(layer, port, gradients[Point(kind, index)][at].transpose(0, 1), rotary)
                torch.bmm(projected, layer.ports[port][0], out=heads)
            norm.pull_back(inputs[:-1], streams[index].dense()[at])
            inputs[-1] = gradients[Point("mlp_input", index)][at]
            earlier = changes[: (index + 1) * (self.heads + 1)]
            rows = slice(index * len(inputs), (index + 1) * len(inputs))
            effects[rows, : len(earlier)] = product(inputs.flatten(1), earlier.flatten(1))
        effects[-1] = changes.flatten(1) @ gradients[LOGITS][at].flatten()
        return effects

    def _fill_changes(self, changes: Tensor, at: At) -> None:
        """What each sender would add to the stream if patched [senders, tokens, width], centred."""

        def change(point: Point) -> Tensor:
            return self.target[point][at] - self.base[point][at]

        changes[0] = self.norms[0].centred(change(INPUT))
        for index, own in enumerate(changes[1:].split(self.heads + 1)):
            centred, outputs = self.norms[index].centred, self.layers[index].outputs
            torch.bmm(change(Point("heads", index)).transpose(0, 1), centred(outputs), out=own[:-1])
            own[-1] = centred(change(Point("stream", 2 * index + 2)) - change(Point("stream", 2 * index + 1)))


@torch.enable_grad()
def _unfinished(layer: Layer, port: str, gradient: Tensor, rotary: Any) -> Tensor:
    """A port's gradient [heads, tokens, head width], carried back past the rotary positions and the scale."""
    projected = torch.zeros_like(gradient, requires_grad=True)
    return torch.autograd.grad(layer.finish(port, projected, rotary), projected, gradient)[0]
