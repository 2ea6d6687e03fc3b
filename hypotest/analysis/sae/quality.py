"""A dictionary's reconstruction quality: explained variance, L0 and loss recovered."""

import math
from dataclasses import dataclass

import torch

from hypotest.analysis.sae.coders import PIECE
from hypotest.analysis.sae.dictionary import Dictionary
from hypotest.analysis.sae.reconstruction import error, splice
from hypotest.analysis.sae.tokens import tokens_at
from hypotest.core.edits import Apply
from hypotest.lab.lab import Lab


@dataclass(frozen=True)
class Fidelity:
    """`l0` is the mean number of active features. A ratio whose denominator is about zero is NaN."""

    explained_variance: float
    l0: float
    loss_recovered: float


def explained_variance(sae: Dictionary, lab: Lab) -> float:
    """One minus the squared error over the squared distance from the mean vector, at the site's tokens."""
    values = tokens_at(lab, sae.site).values
    missed = float(error(sae, lab).values.square().sum())
    variance = float((values - values.mean(0)).square().sum())
    return 1 - missed / variance if variance > 1e-9 * float(values.square().sum()) else math.nan


def fidelity(sae: Dictionary, lab: Lab) -> Fidelity:
    """Loss recovered is 1 if splicing in the reconstruction adds no loss, and 0 if it adds as much as zero ablation.

    The loss is minus the answer's log-probability or, in a lab whose metric is negative_kl, the KL divergence.
    """
    values = tokens_at(lab, sae.reads).values
    active = sum(int(sae.encode(piece).count_nonzero()) for piece in values.split(PIECE))
    metric = "negative_kl" if lab.metric.name == "negative_kl" else "log_probability"
    runs = [None, splice(sae), Apply(sae.site, torch.zeros_like, skip_first=sae.site.at is None)]
    clean, spliced, zeroed = lab.run_many(runs, metric=metric).mean(axis=1).tolist()
    recovered = (spliced - zeroed) / (clean - zeroed) if clean - zeroed > 1e-4 else math.nan
    return Fidelity(explained_variance(sae, lab), active / len(values), recovered)
