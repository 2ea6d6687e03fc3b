"""From a task and transcoders to a small graph of features: the part of its attribution graph that does the task."""

from collections.abc import Iterator
from typing import Any

import networkx as nx
import torch
from torch import Tensor

from hypotest.analysis.attribution_graphs import outputs
from hypotest.analysis.attribution_graphs.building import Layers, Positions, replacement
from hypotest.analysis.attribution_graphs.replacement import Replacement
from hypotest.analysis.discovery.positions import candidate_positions
from hypotest.analysis.instruments.effects import Gap, baselines
from hypotest.core.edits import Patch
from hypotest.core.errors import InputError, check_count
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab

NODES, FEATURES = 4, 128
LEAST_NODE, LEAST_EDGE = 0.1, 0.05  # estimated shares of the gap
COVERED = 0.95  # a node has as few features as make up this share of the effect of all that help at its site

Slopes = list[dict[int, Tensor]]  # for each prompt and layer: the metric's slope in each active feature


@torch.no_grad()
def feature_graph(
    lab: Lab,
    transcoder: Any,
    *,
    layers: Layers = None,
    at: Positions = None,
    nodes: int = NODES,
    features: int = FEATURES,
    insist: bool = False,
) -> nx.DiGraph:
    """A graph to test, of at most `nodes` groups, each of up to `features` features at one layer and position.

    It reads all the lab's rows, so those must be exploration rows or go in `found_on`. Each node's and edge's `score`
    estimates the share of the gap that resampling it costs. An edge's `weight` is the attribution graph's.
    """
    check_count("nodes", nodes, 1)
    check_count("features", features, 1)
    lab.task.require("corrupt", "discovery")
    lab = lab.distinct()
    if at is None:
        at = [position for position in candidate_positions(lab) if lab.prompts.single(position)]
    model = replacement(lab, transcoder, layers, at, True, insist)
    total = len(lab) * Gap(lab, [baselines(chunk) for chunk in lab.chunks()]).mean
    slopes, corrupt = list(_slopes(model)), _slopes(model, Patch("input"))
    effects = model.runs[0].final.new_zeros(len(model.features))
    for run, own, other in zip(model.runs, slopes, corrupt, strict=True):
        for layer, active in run.active.items():  # between both slopes, as a metric may level off at one end
            effects[run.nodes[layer]] += (own[layer] + other[layer]) / 2 * active.values[1] / total
    groups, graph = _groups(model, effects, nodes, features), nx.DiGraph(layers=model.layers)
    for group in groups:
        layer, place, _ = model.features[group[0]].tolist()
        graph.add_node(
            f"m{layer} at {model.positions[place]}",
            components=[f"m{layer}"],
            at=model.positions[place],
            transcoder=transcoder,
            features=model.features[group, 2].tolist(),
            score=_rounded(effects[group].sum()),
        )
    names, (weights, carried) = [*graph, "logits"], _edges(model, groups, slopes)
    for sender, shares in enumerate(carried / total):
        for receiver in (shares >= LEAST_EDGE).nonzero()[:, 0].tolist():
            weight = _rounded(weights[sender, receiver] / len(lab))
            graph.add_edge(names[sender], names[receiver], weight=weight, score=_rounded(shares[receiver]))
    return graph


def _slopes(model: Replacement, edit: Patch | None = None) -> Iterator[dict[int, Tensor]]:
    """In the real model, on the clean prompts."""
    sites = [Site("mlp", layer) for layer in range(min(model.attached), model.layers)]
    runs = iter(model.runs)
    for chunk in model.lab.chunks():
        with torch.enable_grad():
            found = {site.layer: each for site, each in zip(sites, chunk.gradients(sites, edits=edit), strict=True)}
        for number, run in zip(range(len(chunk)), runs, strict=False):
            yield {
                source: torch.stack(
                    [
                        model.products(run, source, layer, found[layer][number, None])[:, 0]
                        for layer in range(source, source + decoders.shape[1])
                    ]
                ).sum(0)
                for source, decoders in model.decoders.items()
            }


def _groups(model: Replacement, effects: Tensor, nodes: int, features: int) -> list[Tensor]:
    """The strongest groups' features, by layer and position. The very strongest is kept however weak it is."""
    groups = []
    for site in model.features[effects > 0, :2].unique(dim=0):
        own = ((model.features[:, :2] == site).all(1) & (effects > 0)).nonzero()[:, 0]
        sizes, order = effects[own].sort(descending=True, stable=True)
        needed = int((sizes.cumsum(0) < COVERED * sizes.sum()).sum()) + 1
        groups.append(own[order[: min(needed, features)]].sort().values)
    if not groups:
        raise InputError("no feature at these layers and positions changes with the corruption in a way that helps.")
    first, *others = sorted(groups, key=lambda group: -float(effects[group].sum()))[:nodes]
    return sorted([first, *(group for group in others if effects[group].sum() >= LEAST_NODE)], key=lambda g: int(g[0]))


def _edges(model: Replacement, groups: list[Tensor], slopes: Slopes) -> Tensor:
    """[2, senders, receivers and the logits], summed over prompts: the weights, and the effects on the metric.

    An edge's effect is its change in each receiving feature that is active, times the metric's slope in that feature.
    """
    ends, encoders = outputs.metric(model).readers, [model.encoders(group) for group in groups]
    sites = [model.features[group[0], :2].tolist() for group in groups]
    found, lowest = ends.new_zeros(2, len(groups), len(groups) + 1), sites[0][0]
    for run, own, end in zip(model.runs, slopes, ends, strict=True):
        places, receivers = run.places.tolist(), {len(groups): (model.layers, len(run.places) - 1, end.expand(2, -1))}
        for number, (layer, place) in enumerate(sites):
            if layer > lowest and place in places:
                slope = end.new_zeros(len(model.features)).index_put_((run.nodes[layer],), own[layer])[groups[number]]
                readers = torch.stack([torch.ones_like(slope), slope]) @ encoders[number]
                token = places.index(place)
                receivers[number] = layer, token, readers / run.frozen[layer].mlp_scale[token]
        for number, (layer, token, readers) in receivers.items():
            inputs = model.inputs(run, token, run.places.new_full((2,), layer), readers, lowest).diagonal(0, 0, 2)
            found[:, :, number] += torch.stack([inputs[group].sum(0) for group in groups], dim=1)
    return found


def _rounded(value: Tensor) -> float:
    return float(f"{float(value):.4g}")
