"""Linear probes on the residual stream, layer by layer, against probes of shuffled labels."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import torch
from torch import Tensor

from hypotest.analysis.instruments import layout
from hypotest.analysis.instruments.probe import fit_probe
from hypotest.analysis.instruments.readout import Readout
from hypotest.core.errors import InputError, choose
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab

FOLDS, SHUFFLES = 5, 20


def probe_layers(lab: Lab, label: str | None = None, at: layout.Position = "END") -> Readout:
    """Held-out accuracy of a probe on the stream that enters each block.

    It tells clean prompts from corrupt ones or, given `label`, predicts that column of the task on the clean prompts.
    """
    grid = layout.by_layer([Site("resid", layer).placed(at) for layer in range(lab.architecture.layers + 1)])
    if not lab.prompts.single(grid.sites[0].at):
        raise InputError(
            f"a probe reads one token of each prompt, but {at} is several in some. Choose another position."
        )
    columns = ("clean", "corrupt") if label is None else ("clean",)
    lab = lab.distinct()
    if len(lab) < 2 * FOLDS:
        raise InputError(
            f"{lab.task.name}: a probe takes {2 * FOLDS} distinct rows at least, and there are {len(lab)}."
        )
    rng, kept = lab.random("probe"), _first_uses(lab, columns)
    classes = np.repeat([0, 1], len(lab))[kept] if label is None else _classes(lab, label, kept)
    folds = np.tile(_folds(lab, rng), len(columns))[kept]
    sets = torch.from_numpy(np.stack([classes, *(rng.permutation(classes) for _ in range(SHUFFLES))]))
    streams = zip(*(lab.read(grid.sites, on=column) for column in columns), strict=True)
    accuracy = np.array([_accuracy(torch.cat(parts).cpu()[kept], sets, folds) for parts in streams])
    baseline = {"shuffled": accuracy[:, 1:].mean(1), "best shuffle": accuracy[:, 1:].max(1)}
    notes = [
        f"Ridge probes of {classes.max() + 1} classes on {len(classes)} prompts, in {FOLDS} folds. The baseline is "
        f"{SHUFFLES} shuffles of the labels. What a probe can read, the model need not use."
    ]
    title = f"Probes for {label or 'clean against corrupt'} at {grid.sites[0].at}"
    values = accuracy[:, 0]
    return grid.readout(title, "accuracy", values, columns=baseline, beside="shuffled", ranked=False, notes=notes)


def _first_uses(lab: Lab, columns: Sequence[str]) -> list[int]:
    """Among the columns' prompts, end to end, those that are new to their column. A repeat would be learnt by heart."""
    first: dict[object, int] = {}
    for index, (column, row) in enumerate(product(columns, lab.rows)):
        first.setdefault((column, lab.prompts.encoded[row].prompts[column]), index)
    return list(first.values())


def _classes(lab: Lab, label: str, kept: list[int]) -> np.ndarray:
    choose("column", label, lab.task.variables)
    names, classes = np.unique([str(lab.task.rows[row][label]) for row in lab.rows[kept]], return_inverse=True)
    if not 1 < len(names) <= len(classes) / 2:
        raise InputError(
            f"the column {label} has {len(names)} distinct values in {len(classes)} rows. A probe takes two classes or "
            "more, and at least twice as many rows as classes."
        )
    return classes


def _folds(lab: Lab, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold. Rows with the same clean prompt share one, as do the two prompts of a row."""
    groups: dict[object, int] = {}
    members = [groups.setdefault(lab.prompts.encoded[row].prompts["clean"], len(groups)) for row in lab.rows]
    if len(groups) < FOLDS:
        raise InputError(f"{lab.task.name}: a probe takes {FOLDS} distinct clean prompts, and there are {len(groups)}.")
    return rng.permutation(len(groups))[members] % FOLDS


def _accuracy(x: Tensor, sets: Tensor, folds: np.ndarray) -> np.ndarray:
    """For each set of classes [sets, examples]. Each class is fitted against the rest, and the highest score wins."""
    labels, right = sets[:, None] == sets.unique()[:, None], torch.zeros(len(sets))
    for fold in range(FOLDS):
        held = torch.from_numpy(folds == fold)
        right += (fit_probe(x[~held], labels[..., ~held]).scores(x[held]).argmax(1) == sets[:, held]).sum(1)
    return right.double().numpy() / len(x)
