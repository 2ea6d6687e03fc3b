"""Builds an attribution graph, for one prompt or over a task."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from hypotest.analysis import sae
from hypotest.analysis.attribution_graphs import influence, outputs
from hypotest.analysis.attribution_graphs.graph import AttributionGraph
from hypotest.analysis.attribution_graphs.replacement import Replacement, Run
from hypotest.analysis.instruments.progress import tracked
from hypotest.core.attributes import Attribute
from hypotest.core.errors import InputError, check_count
from hypotest.core.sites import Site, parse_position
from hypotest.data.circuits.units import Unit
from hypotest.lab.lab import Lab

# For one prompt and over a task: the most features by default, and how many are added between two rankings.
FEATURES, ROUND = {False: 7500, True: 128}, {False: 2048, True: 32}
MOST_WEIGHTS = 2**29
BATCH_NUMBERS = 2**21  # in the gradients of the readers that go through the model together

Layers = int | Iterable[int] | None
Positions = str | int | Iterable[str | int] | None


@torch.no_grad()
def attribution_graph(
    lab: Lab,
    transcoder: Any,
    *,
    row: int | None = None,
    layers: Layers = None,
    at: Positions = None,
    max_features: int | None = None,
    insist: bool = False,
) -> AttributionGraph:
    """The graph of one `row`'s likeliest next tokens, or of the metric over all the lab's rows. It is not yet pruned.

    A lab of one prompt without an answer needs no `row`. `layers` and `at` say where features count; elsewhere an MLP
    is all error. The `max_features` of greatest influence become nodes: by default 7,500, or over a task 128.
    """
    over_task = row is None and (len(lab) > 1 or lab.task.has_answer)
    check_count("max_features", most := FEATURES[over_task] if max_features is None else max_features, 1)
    lab = lab.distinct() if row is None else lab.select([row]).followed_by(None)
    model = replacement(lab, transcoder, layers, at, over_task, insist)
    ends = outputs.metric(model) if over_task else outputs.likeliest_tokens(model)
    chosen, rows = _explored(model, ends, min(most, len(model.features)))
    order = chosen.argsort()
    senders = torch.cat([chosen[order], torch.arange(model.first_error, model.size, device=chosen.device)])
    count, size = len(ends.nodes), len(senders) + len(ends.nodes)
    matrices = rows.new_zeros(model.sides, size, size)
    matrices[:, : len(chosen), :-count] = rows[:, count + order[:, None], senders]
    matrices[:, -count:, :-count] = rows[:, :count, senders]
    nodes = [*_units(model, chosen[order]), *ends.nodes]
    viewer = _described(model)
    return AttributionGraph(nodes, matrices[0], matrices[-1], model.layers, viewer, transcoder, len(model.features))


def replacement(lab: Lab, transcoder: Any, layers: Layers, at: Positions, over_task: bool, insist: bool) -> Replacement:
    """All that can be refused without the model's weights is refused first."""
    lab.architecture.check_family("an attribution graph")
    if over_task:
        outputs.check_metric(lab)
    positions = [] if at is None else [one for item in Attribute.listed(at) for one in parse_position(item).split(",")]
    for position in positions:
        lab.positions(position)
    for layer in (wanted := () if layers is None else Attribute.listed(layers)):
        check_count("a layer", layer)
    if (at is not None and not positions) or (layers is not None and not wanted):
        raise InputError("layers and at cannot be empty. Leave one out to mean all.")
    loaded = sae.load_transcoders(transcoder, lab.model.device)
    if (
        (trained := (loaded.config or {}).get("at"))
        and not insist
        and not {*(positions or [""])} <= {*trained.split(",")}
    ):
        raise InputError(f"the transcoders were trained at {trained} alone. Pass at={trained!r} (--at), or insist.")
    attached = {
        layer: sae.attach_transcoder(lab, loaded, Site("mlp", layer), insist=insist)
        for layer in wanted or sorted(loaded.layers)
    }
    return Replacement(lab, attached, positions, over_task)


def _explored(model: Replacement, ends: outputs.Outputs, most: int) -> tuple[Tensor, Tensor]:
    """The chosen features, and the inputs [sides, outputs and those features, nodes] of each.

    Each round adds the features of greatest influence through the edges that are known so far.
    """
    count, device = len(ends.nodes), model.features.device
    if model.sides * (count + most) * model.size > MOST_WEIGHTS:
        raise InputError(
            f"{most:,} of {len(model.features):,} active features would take over 2 GB of weights. Lower max_features "
            "(--max-features), or use fewer layers or positions."
        )
    rows = ends.readers.new_zeros(model.sides, count + most, model.size)
    top = torch.full((count,), model.layers, device=device)
    for run, readers in zip(model.runs, ends.readers, strict=True):
        rows[:, :count] += model.inputs(run, len(run.places) - 1, top, readers).mT / len(model.runs)
    chances = rows.new_tensor([node.activation for node in ends.nodes])
    chosen = torch.zeros(0, dtype=torch.long, device=device)
    everything = most == len(model.features)
    step = max(most, 1) if everything else ROUND[model.over_task]
    for start in tracked(range(0, most, step), "Edges"):
        shares = influence.shares(rows[-1, : count + start])
        direct = chances @ shares[:count]
        ranks = (direct + influence.influence(shares[count:], direct, chosen))[: model.first_error]
        ranks[chosen] = -1
        new = ranks.topk(min(step, most - start)).indices.sort(descending=True).values
        encoders = model.encoders(new)
        for run in model.runs:
            _add_inputs(model, run, new, encoders, rows[:, count + start : count + start + len(new)])
        chosen = torch.cat([chosen, new])
    return chosen, rows


def _add_inputs(model: Replacement, run: Run, nodes: Tensor, encoders: Tensor, rows: Tensor) -> None:
    """Add one prompt's part of the mean to the `rows` of these features, which come in falling order."""
    layers, places, _ = model.features[nodes].T
    scales = torch.stack([frozen.mlp_scale for frozen in run.frozen])
    active = torch.isin(nodes, torch.cat(list(run.nodes.values())))
    for token, place in enumerate(run.places.tolist()):
        here = (places == place).nonzero()[:, 0]
        for some in here.split(max(1, BATCH_NUMBERS // ((token + 1) * encoders.shape[1]))) if len(here) else ():
            found = model.inputs(run, token, layers[some], encoders[some] / scales[layers[some], token])
            found[1:] *= active[some]
            rows.index_add_(1, some, found.mT, alpha=1 / len(model.runs))


def _units(model: Replacement, features: Tensor) -> list[Unit]:
    means = model.runs[0].final.new_zeros(len(model.features))
    for run in model.runs:
        for layer, active in run.active.items():
            means[run.nodes[layer]] += active.values[0] / len(model.runs)
    listed = zip(model.features[features].tolist(), means[features].tolist(), strict=True)
    units = [Unit("feature", layer, place, index, activation=mean) for (layer, place, index), mean in listed]
    for layer in range(model.layers):
        for place, position in enumerate(model.positions):
            replaced = layer in model.attached and (not model.at or position in model.at)
            units.append(Unit("error" if replaced else "mlp", layer, place))
    ids = model.lab.prompts.encoded[model.lab.rows[0]].prompts["clean"]
    return units + [
        Unit("token", -1, place, 0 if model.over_task else ids[place]) for place in range(len(model.positions))
    ]


def _described(model: Replacement) -> dict[str, Any]:
    """Over a task, the viewer shows the positions' names in place of tokens."""
    lab, name = model.lab, next(iter(model.attached.values())).name
    viewer: dict[str, Any] = {"scan": name, "model": lab.model.name, "transcoder": name, "positions": model.positions}
    viewer["encoders"] = {str(layer): own.transcoder.mark for layer, own in model.attached.items()}
    if model.over_task:
        return viewer | {"prompt": lab.task.name, "tokens": model.positions, "rows": len(lab)}
    ids = lab.prompts.encoded[lab.rows[0]].prompts["clean"]
    return viewer | {"prompt": lab.model.tokenizer.decode(list(ids)), "tokens": lab.tokens(int(lab.rows[0]))}
