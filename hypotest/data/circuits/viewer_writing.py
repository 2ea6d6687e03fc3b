"""Writes a graph of features as the JSON that circuit-tracer's and Neuronpedia's viewers show."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import networkx as nx

from hypotest.core.circuit import Node
from hypotest.core.errors import InputError, located
from hypotest.core.graph import as_written
from hypotest.data.circuits.units import Unit, features_by_site
from hypotest.data.circuits.viewer import KINDS

TYPES = {kind: written for written, kind in KINDS.items()} | {"mlp": "mlp reconstruction error"}


def has_features(graph: nx.DiGraph) -> bool:
    return "viewer" in graph.graph or any("transcoder" in data for data in graph.nodes.values())


def to_json(graph: nx.DiGraph, slug: str) -> str:
    """A graph that came from no file or prompt has its positions' names in place of tokens."""
    nodes, viewer = as_written(graph).nodes, graph.graph.get("viewer", {})
    if "layers" not in graph.graph:
        raise InputError("the viewer's JSON holds the model's number of layers. Pass layers=.")
    used = dict.fromkeys(site.at for node in nodes for site in node.sites if site.at)
    positions = viewer.get("positions") or [*(at for at in used if at != "END"), "END"]
    notes = {str(name): data for name, data in graph.nodes.items()}
    units, members = {}, viewer.get("members", {})
    for node in nodes:
        with located(f"node {node.name!r}"):
            own_units = _units(node, notes[node.name], viewer, positions, graph.graph["layers"])
            units[node.name] = [Unit(*unit[:4], *members.get(unit.name, unit[4:])) for unit in own_units]
    every = {unit.name: unit for own in units.values() for unit in own}
    if len(every) < sum(map(len, units.values())):
        raise InputError("two nodes hold the same feature, error or token, and the viewer shows each once.")
    groups = {name: [unit.name for unit in own] for name, own in units.items() if own[0].name != name or own[1:]}
    groups = {name: ids for name, ids in viewer.get("supernodes", {}).items() if every.keys() >= {*ids}} | groups
    pinned = [name for name in viewer.get("pinned", ()) if name in every]
    target = max(
        (unit for unit in every.values() if unit.kind == "logit"), key=lambda u: u.activation or 0, default=None
    )
    own = {key: viewer[key] for key in ("model", "transcoder", "rows", "encoders") if key in viewer} | {
        "positions": positions
    }
    transcoders = (data["transcoder"] for data in notes.values() if "transcoder" in data)
    data = {
        "metadata": {
            "slug": slug,
            "scan": viewer.get("scan") or next((str(getattr(one, "name", one)) for one in transcoders), "custom"),
            "transcoder_list": [],
            "prompt_tokens": viewer.get("tokens", positions),
            "prompt": viewer.get("prompt", " ".join(positions)),
            **({"node_threshold": viewer["node_threshold"]} if viewer.get("node_threshold") else {}),
            "schema_version": 1,
            "hypotest": {**own, **({} if viewer else {"rows": 0})}
            | {"mlps": [name for name, unit in every.items() if unit.kind == "mlp"]},
        },
        "qParams": {
            "pinnedIds": list(dict.fromkeys([*pinned, *(name for ids in groups.values() for name in ids)])),
            "supernodes": [[name, *ids] for name, ids in groups.items()],
            **{"linkType": "both", "clickedId": "", "sg_pos": ""},
        },
        "nodes": [_entry(unit, unit is target) for unit in every.values()],
        "links": [{"source": s, "target": r, "weight": weight} for s, r, weight in _links(graph, units, viewer)],
    }
    return json.dumps(data)


def _units(
    node: Node, notes: Mapping[str, Any], viewer: Mapping[str, Any], positions: list[str], layers: int
) -> Iterator[Unit]:
    """A token's id is in the name of its node, or of its supernode's members, if the graph came from a prompt."""
    if stray := node.attributes.keys() - {"features", "transcoder", "error"}:
        raise InputError(f"the viewer's JSON cannot hold {min(stray)}.")
    by_site, names = features_by_site(node), viewer.get("supernodes", {}).get(node.name, [node.name])
    alone = len(by_site) == 1 and len(names) == 1 and all(len(features) < 2 for features in by_site.values())
    noted = (str(notes.get("label", "")), notes.get("weight"), notes.get("score")) if alone else ()
    ids = [(int(m[1]), int(m[2])) for name in names if (m := re.fullmatch(r"(?:E|\d+)_(-?\d+)_(\d+)", name))]
    for site, features in by_site.items():
        if site.kind == "logits":
            for token, _ in ids or [(0, 0)]:
                yield Unit("logit", layers, len(positions) - 1, token, *noted)
            continue
        if site.kind not in ("input", "mlp") or site.at not in positions or {*str(site.at)} & {*",:"}:
            raise InputError(f"the viewer shows MLPs and the input, each at one of its tokens, and not {site}.")
        place = positions.index(site.at)
        if site.kind == "input":
            yield Unit("token", -1, place, next((token for token, own in ids if own == place), 0), *noted)
        elif features:
            yield from (Unit("feature", site.layer, place, int(feature), *noted) for feature in features)
        else:
            yield Unit("error" if node.attributes.get("error") else "mlp", site.layer, place, -1, *noted)


def _links(
    graph: nx.DiGraph, units: dict[str, list[Unit]], viewer: Mapping[str, Any]
) -> Iterator[tuple[str, str, float]]:
    """Supernodes that were read from a file have their own links. Another edge is spread evenly over its pairs."""
    owner = {unit.name: name for name, own in units.items() for unit in own}
    edges = {(str(sender), str(receiver)) for sender, receiver in graph.edges()}
    hidden, known = {*map(tuple, viewer.get("left_out", ()))}, set()
    for sender, receiver, weight in viewer.get("links", ()):
        ends = owner.get(sender), owner.get(receiver)
        if None not in ends and (ends[0] == ends[1] or ends in edges or ends in hidden):
            known.add(ends)
            yield sender, receiver, weight
    for sender, receiver, weight in graph.edges(data="weight"):
        if (str(sender), str(receiver)) not in known:
            receivers = [unit for unit in units[str(receiver)] if unit.kind in ("feature", "logit")]
            pairs = [(s.name, r.name) for s in units[str(sender)] for r in receivers if s.layer < r.layer]
            if weight is None or not pairs:
                raise InputError(f"edge {sender} -> {receiver} needs a weight, and a later feature or the logits.")
            yield from ((*pair, float(weight) / len(pairs)) for pair in pairs)


def _entry(unit: Unit, is_target: bool) -> dict[str, Any]:
    layer, number, place = unit.name.split("_")
    paired = (unit.layer + unit.number) * (unit.layer + unit.number + 1) // 2 + unit.number  # Cantor's pairing
    is_logit, is_feature = unit.kind == "logit", unit.kind == "feature"
    return {
        "node_id": unit.name,
        "feature": {"feature": paired, "token": unit.place}.get(unit.kind, unit.number),
        "layer": layer,
        "ctx_idx": unit.place,
        "feature_type": TYPES[unit.kind],
        "token_prob": (unit.activation or 0.0) * is_logit,
        "is_target_logit": is_target,
        "run_idx": 0,
        "reverse_ctx_idx": 0,
        "jsNodeId": f"{'L' if is_logit else layer}_{number}-{0 if is_feature else place}",
        "clerp": unit.label,
        "influence": None if is_logit else unit.influence,
        "activation": unit.activation if is_feature else None,
    }
