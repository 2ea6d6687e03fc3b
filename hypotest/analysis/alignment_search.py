"""Distributed alignment search: gradient ascent on subspaces, so that interchanging each gives a wanted answer."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hypotest.core.edits import Add, Patch
from hypotest.core.errors import InputError
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab
from hypotest.lab.metrics import Metric
from hypotest.lab.prediction import Prediction

Targets = np.ndarray | None  # a token id for each row of the task, or None for each row's foil

BATCH = 16
RATE, MOMENTUM = 0.5, 0.7
LEAST_AIM = 2.0  # a fit aims at the margin that the model has for its own answers, or at this many nats
PLAUSIBLE = 32  # an arbitrary target is among this many of the likeliest tokens


def search(lab: Lab, site: str | Site, rank: int, targets: Sequence[Targets], steps: int) -> Tensor:
    """[targets, rank, width]. No fit depends on the others. Steps are scaled by the steepest slope so far."""
    rng = lab.random("alignment search", site)
    rows = rng.permutation(lab.rows)[: BATCH * steps]
    batches = [lab.select(part) for part in np.array_split(rows, -(-len(rows) // BATCH))]
    changes = [batch.read(site, edits=Patch(site)) - batch.read(site) for batch in batches]
    if rank >= (width := changes[0].shape[-1]):
        raise InputError(f"{site} has {width} dimensions, so a subspace's rank must be less, not {rank}.")
    bases = _orthonormal(changes[0].new_tensor(rng.standard_normal((rank, width)))).repeat(len(targets), 1, 1)
    aim = max(np.mean([-batch.run(metric=margin_of(batch, [None])).mean() for batch in batches]), LEAST_AIM)
    velocity, steepest = torch.zeros_like(bases), bases.new_full((len(bases), 1, 1), 1e-20)
    for step in range(steps):
        ascent = _ascent(batches[step % len(batches)], site, changes[step % len(batches)], bases, targets, aim)
        ascent -= ascent @ bases.mT @ bases
        steepest = steepest.maximum(ascent.norm(dim=(1, 2), keepdim=True))
        velocity = velocity.lerp(ascent / steepest, 1 - MOMENTUM)
        bases = _orthonormal(bases + RATE * (1 - step / steps) * rank**0.5 * velocity)
    return bases


def _ascent(
    lab: Lab, site: str | Site, change: Tensor, bases: Tensor, targets: Sequence[Targets], aim: float
) -> Tensor:
    """The gradient, in each basis, of the log-likelihood that the interchange gives its target.

    A second term turns it back beyond the margin `aim`, or a fit would exaggerate its effect through unused dimensions.
    """
    margin, flat = margin_of(lab, targets), change.flatten(0, -2)

    def likelihood(prediction: Prediction) -> Tensor:
        margins = margin.function(prediction)
        return functional.logsigmoid(margins) + functional.logsigmoid(2 * aim - margins)

    runs = [(site, Add(site, moved.view(change.shape))) for moved in flat @ bases.mT @ bases]
    slopes = torch.stack([slope.flatten(0, -2) for (slope,) in lab.gradients_many(runs, metric=likelihood)])
    return (flat @ bases.mT).mT @ slopes + (slopes @ bases.mT).mT @ flat


def _orthonormal(rows: Tensor) -> Tensor:
    """Gram-Schmidt, which keeps each row's sign."""
    q, r = torch.linalg.qr(rows.mT)
    return (q * r.diagonal(dim1=-2, dim2=-1).sign()[..., None, :]).mT


def margin_of(lab: Lab, targets: Sequence[Targets]) -> Metric:
    """For one run on each target: the log-odds of a foil against the answer, or of a token against them both."""
    rows = [lab.prompts.encoded[row] for row in lab.rows]
    if not all(row.foils for row in rows):
        raise InputError("an interchange needs a foil in every row: the answer that it should lead to.")
    single = all(len(row.answers) == len(row.foils) == 1 for row in rows)
    own = np.array([(row.foils[0][0], row.answers[0][0]) for row in rows])
    tokens = torch.tensor(np.array([np.c_[own[:, 0] if t is None else t[lab.rows], own] for t in targets]))
    to_foil = torch.tensor([target is None for target in targets])

    def margin(p: Prediction) -> Tensor:
        foil = -p.logit_difference if single else p.foils.logsumexp(-1) - p.answers.logsumexp(-1)
        logits = p.logits_of(tokens[p.runs][:, p.prompts])
        return foil.where(to_foil[p.runs, None].to(foil.device), logits[..., 0] - logits[..., 1:].logsumexp(-1))

    return Metric("margin", margin)


def arbitrary_targets(lab: Lab, seed: int) -> np.ndarray:
    """Rows that share a foil share a target, which is no answer or foil of theirs (after Arora et al. 2024)."""
    rows, rng = lab.prompts.encoded, lab.random("arbitrary targets", seed)
    taken: dict[object, set[int]] = defaultdict(set)
    for row in rows:
        taken[row.foils] |= {ids[0] for ids in row.answers + row.foils}
    likeliest = lab.calibration.remember("likeliest tokens", lambda: _likeliest(lab.calibration))

    def draw(used: set[int]) -> int:
        free = [token for token in likeliest[: PLAUSIBLE + len(used)] if token not in used]
        return rng.choice(free[:PLAUSIBLE] or likeliest)

    chosen = {foils: draw(used) for foils, used in taken.items()}
    return np.array([chosen[row.foils] for row in rows])


def _likeliest(lab: Lab) -> list[int]:
    """All tokens, by their mean log-probability after the clean prompts."""
    totals = []

    def gather(prediction: Prediction) -> Tensor:
        totals.append(prediction.logits[0].log_softmax(-1).sum(0))
        return prediction.logits[..., 0]

    lab.run(metric=gather)
    return torch.stack(totals).sum(0).argsort(descending=True, stable=True).tolist()
