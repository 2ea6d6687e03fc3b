"""Attribution patching of neurons, a whole layer of them at a time."""

import json
from collections.abc import Iterable
from functools import partial

import numpy as np

from hypotest.analysis.instruments.effects import SHARE, Gap, Patching, patching_of
from hypotest.analysis.instruments.gradients import attributed, method, verified
from hypotest.analysis.instruments.layout import Position, by_layer
from hypotest.analysis.instruments.readout import TOP, Readout
from hypotest.core.edits import Edits, Patch
from hypotest.core.errors import InputError, check_count
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab


def attribute_neurons(
    lab: Lab,
    at: Position | None = None,
    *,
    layers: int | Iterable[int] | None = None,
    direction: str = "denoise",
    steps: int = 0,
    verify: int = TOP,
) -> Readout:
    """Estimate the effect of patching each neuron of the `layers`, and patch the `verify` largest exactly.

    The last notes give those neurons as nodes of a graph, one for each sign.
    """
    lab, patching = lab.distinct(), patching_of(direction)
    check_count("verify", verify)
    check_count("steps", steps)
    if lab.metric.name == "negative_kl" and patching.on == "clean" and not steps:
        raise InputError("negative_kl peaks on the clean prompts, so its gradient there is 0. Denoise, or give steps.")
    lab.check(sites := [Site("neurons", layer).placed(at) for layer in _layers(lab, layers)])
    totals, gap = attributed(lab, lab.chunks(), partial(_first_order, sites=sites, patching=patching, steps=steps))
    values = patching.sign * np.sum(totals, axis=0) / len(lab) / gap.mean
    neurons = [Site("neuron", s.layer, at=s.at, neuron=n) for s in sites for n in range(lab.architecture.neurons)]
    names, title = list(map(str, neurons)), f"Attribution to neurons ({method(patching, steps)}{by_layer(sites).where})"
    readout = Readout(title, SHARE, {"neuron": names}, np.array(names), values)
    verified(readout, gap, patching, verify, lambda index: Patch(neurons[index], patching.source))
    for sign in (1, -1):
        if chosen := [neurons[i] for i in readout.largest(verify) if sign * readout.columns["exact"][i] > 0]:
            readout.notes += _as_node(chosen, sign, gap, patching)
    return readout


def _layers(lab: Lab, layers: int | Iterable[int] | None) -> list[int]:
    if layers is None:
        return list(range(lab.architecture.layers))
    if not (listed := list(layers) if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]):
        raise InputError("layers is empty. Name some, such as 10, or leave it out.")
    for layer in listed:
        check_count("a layer", layer)
    return sorted(set(map(int, listed)))


def _first_order(lab: Lab, sites: list[Site], patching: Patching, steps: int) -> np.ndarray:
    """[neurons of all the layers], summed over prompts and tokens."""
    own, patched = lab.read_many([(sites, None), (sites, Patch(sites, patching.source))], patching.on)
    between: list[Edits] = [Patch("input", patching.source, (step + 0.5) / steps) for step in range(steps)]
    total = np.zeros((len(sites), lab.architecture.neurons))
    for edit in between or [None]:
        for layer, gradient in enumerate(lab.gradients(sites, patching.on, edits=edit)):
            total[layer] += (gradient * (patched[layer] - own[layer])).flatten(0, -2).sum(0).cpu().numpy()
    return total.ravel() / max(steps, 1)


def _as_node(neurons: list[Site], sign: int, gap: Gap, patching: Patching) -> list[str]:
    """What the neurons do together, and the line of a hypothesis file that names them."""
    (share,), _ = gap.shares([Patch(neurons, patching.source)], patching)
    side, at = "for" if sign > 0 else "against", neurons[0].at
    attributes = {"components": [str(neuron.component) for neuron in neurons], "at": at, "sign": "-" * (sign < 0)}
    written = ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in attributes.items() if value)
    return [
        f"Patched together, those {side} the answer have an effect of {share:z.3f}. As a node:",
        f'graph.add_node("neurons_{side}", {written})',
    ]
