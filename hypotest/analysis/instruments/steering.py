"""Steering by layer and dose: where a direction works, and how much of it the text can take."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from hypotest.analysis.direction import Direction
from hypotest.analysis.instruments.effects import Gap, ratio_interval
from hypotest.analysis.instruments.progress import tracked
from hypotest.analysis.instruments.readout import Readout
from hypotest.analysis.steering_vector import SteeringVector
from hypotest.core.errors import InputError
from hypotest.core.sites import Site
from hypotest.lab.generated import Generated
from hypotest.lab.lab import Lab

SWEPT, SWEPT_ON_TEXT = (-2, -1, -0.5, 0.5, 1, 2), (-1, 0.5, 1, 2)
TEXT_LAYERS = 8  # how many are tried by default, as text is slow to make


def steer_layers(
    lab: Lab,
    along: Direction | None = None,
    *,
    layers: Sequence[int] | None = None,
    doses: Sequence[float] | None = None,
    at: str | None = None,
    on: str | None = None,
) -> Readout:
    """The change in the metric when the direction `along`, fitted anew at each layer, is added there at each dose.

    By default it is clean against corrupt, and is added on the corrupt prompts if there are any: at END or, for
    generated text, from END on. There a wrecked text gets no credit.
    """
    direction, metric = along or Direction(), lab.metric if isinstance(lab.metric, Generated) else None
    if direction.vector is None and not direction.positive:
        lab.task.require("corrupt", "a direction with no texts and no vector")
    doses = list((SWEPT_ON_TEXT if metric else SWEPT) if doses is None else doses)
    if not doses or not all(isinstance(dose, Real) and np.isfinite(dose) for dose in doses):
        raise InputError(f"doses are numbers such as 0.5, 1 and 2, not {doses!r}.")
    at, on = at or ("END:" if metric else "END"), on or lab.prompts.baseline
    sites = [Site("resid", layer).placed(at) for layer in _layers(lab, direction, layers, bool(metric))]
    lab.check(sites)
    gap, unsteered, changes, shown = Gap(lab), lab.run(on=on), [], list[Any]()
    for site in tracked(sites, "Steering"):
        runs = [SteeringVector((site,), direction).added(lab, None, dose) for dose in doses]
        if metric is None:
            changes.append(lab.run_many(runs, on) - unsteered)
            continue
        texts = lab.generate_many(runs, on)
        change, wrecked = metric.scores(lab, texts) - unsteered, metric.wrecked(lab, texts, on)
        changes.append(np.where(wrecked, 0, change))
        shown.append(
            (change.mean(axis=1) / gap.mean, wrecked.mean(axis=1), np.array([repr(r[0]) for r in texts], object))
        )
    names = ("with wrecked texts", "share wrecked", "first text")
    return Readout(
        f"Steering at {sites[0].at}, on the {on} prompts",
        gap.quantity if lab.task.has_corrupt else f"change in {lab.metric.name}",
        {"layer": [str(site.layer) for site in sites], "dose": [f"{dose:g}" for dose in doses]},
        np.array([[f"{site} x {dose:g}" for dose in doses] for site in sites]),
        np.mean(changes, axis=2) / gap.mean,
        ratio_interval(np.array(changes), gap.each),
        dict(zip(names, map(np.array, zip(*shown, strict=True)), strict=False)),
        as_grid=True,
        notes=[gap.note(), *["A wrecked text counts as no change."] * bool(metric)],
    )


def _layers(lab: Lab, direction: Direction, given: Sequence[int] | None, few: bool) -> list[int]:
    """By default those that the direction has, or all but the embedding and the final stream."""
    if given is not None:
        if not len(given) or not all(isinstance(layer, int | np.integer) and layer >= 0 for layer in given):
            raise InputError(f"layers are numbers from 0, not {given!r}.")
        return sorted(set(map(int, given)))
    layers = direction.layers or range(1, max(2, lab.architecture.layers))
    step = -(-len(layers) // TEXT_LAYERS) if few else 1
    return list(layers[step // 2 :: step])
