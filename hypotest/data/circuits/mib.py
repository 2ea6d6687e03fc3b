"""The circuit files of EAP-IG and the Mechanistic Interpretability Benchmark (MIB): JSON and `.pt`."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import networkx as nx

from hypotest.core.architecture import Architecture
from hypotest.core.circuit import Circuit
from hypotest.core.errors import InputError, choose, located
from hypotest.core.graph import circuit_of
from hypotest.core.sites import Site, parse_ports
from hypotest.data.circuits.edges import Wire, graph_of, parse_end, parse_wire, score_of

# Each graph attribute, and its name in a file's `cfg`.
DIMENSIONS = {"layers": "n_layers", "heads": "n_heads", "width": "d_model", "parallel": "parallel_attn_mlp"}


def from_json(data: Mapping[str, Any], top: int | None) -> nx.DiGraph:
    """The circuit is its edges. The marks on nodes add nothing: EAP-IG derives them from the edges too."""
    wires = []
    for name, fields in data["edges"].items():
        if not isinstance(fields, dict):
            raise InputError(f'edge {name!r} must be like {{"score": 0.1, "in_graph": true}}, not {fields!r:.80}.')
        for field in fields.keys() - {"score", "in_graph"}:
            with located(f"edge {name!r}"):
                choose("field", field, ("score", "in_graph"))
        wires.append(parse_wire(name, fields.get("score"), fields.get("in_graph")))
    graph = graph_of(wires, top, **_dimensions(data))
    if isinstance(nodes := data.get("nodes"), dict):
        _refuse_neurons({name: node.get("neurons") for name, node in nodes.items() if isinstance(node, dict)}, graph)
    _refuse_top_level_neurons(data, [], graph)
    return graph


def from_tensors(data: Mapping[str, Any], top: int | None) -> nx.DiGraph:
    """The tensors are [senders, receivers], so about half of their entries go backward, and are not edges."""
    dimensions = _dimensions(data)
    architecture = _architecture(dimensions)
    senders, receivers = (_ends(data, key) for key in ("src_nodes", "dst_nodes"))
    scores, marks = (_matrix(data, key, len(senders), len(receivers)) for key in ("edges_scores", "edges_in_graph"))
    wires = [
        Wire(sender, receiver, into, score_of(score), bool(kept))
        for (sender, _), sender_scores, sender_marks in zip(senders, scores, marks, strict=True)
        for (receiver, into), score, kept in zip(receivers, sender_scores, sender_marks, strict=True)
        if (score or kept) and architecture.precedes(sender, receiver)
    ]
    graph = graph_of(wires, top, **dimensions)
    _refuse_top_level_neurons(data, [str(site) for site, _ in senders], graph)
    return graph


def to_json(graph: nx.DiGraph) -> str:
    """The graph as a file that lists every node of the model, and the circuit's edges. Groups are spelt out."""
    dimensions = {"parallel": False, **{key: graph.graph[key] for key in DIMENSIONS if key in graph.graph}}
    if missing := [f"{key}=" for key in DIMENSIONS if key not in dimensions]:
        raise InputError(f"MIB JSON holds the model's dimensions, and the graph lacks some. Pass {', '.join(missing)}.")
    cfg = {DIMENSIONS[key]: value for key, value in dimensions.items()}
    architecture = _architecture(_dimensions({"cfg": cfg}))
    circuit = circuit_of(graph).fitted(architecture)
    if beyond := _beyond_format(graph, circuit):
        raise InputError(f"MIB JSON cannot hold {beyond[0]}. Write a .graphml file to keep it.")
    if circuit.mlps_given and graph.graph.get("mlps") != "ablated":
        raise InputError(
            "this graph takes the MLPs as given, and MIB JSON would mean that they are ablated. Name the MLPs, or "
            'set graph.graph["mlps"] = "ablated", or write a .graphml file.'
        )
    edges: dict[str, Any] = {}
    used: set[Site] = set()
    for start, end, attributes in graph.edges(data=True):
        fields = {"score": score_of(attributes.get("score")) or 0.0, "in_graph": True}  # EAP-IG needs both.
        for sender in circuit[str(start)].sites:
            for receiver in (site for site in circuit[str(end)].sites if architecture.precedes(sender, site)):
                ports = [f"<{port}>" for port in parse_ports(attributes.get("into", "qkv"))]
                edges |= {
                    f"{sender}->{receiver}{port}": fields for port in (ports if receiver.kind == "head" else [""])
                }
                used |= {sender, receiver}
    if loose := [site for site in circuit.sites() if site not in used]:
        raise InputError(f"a circuit in MIB JSON is its edges, and {loose[0]} is on none. Write a .graphml file.")
    sites = [Site("input"), *architecture.all_heads(), *architecture.all_mlps(), Site("logits")]
    nodes = {str(site): {"in_graph": site in used} for site in sorted(sites, key=architecture.writes)}
    return json.dumps({"cfg": cfg, "nodes": nodes, "edges": edges})


def _beyond_format(graph: nx.DiGraph, circuit: Circuit) -> list[str]:
    """What the graph says that the format has no place for."""
    sites = [site for node in circuit.nodes for site in node.sites]
    return [
        *(f"the position of {site}" for site in sites if site.at is not None),
        *(f"the site {site}" for site in circuit.sites() if site.kind not in ("head", "attention", "mlp")),
        *(f"{key}= on node {name!r}" for name, data in graph.nodes.items() for key in data if key != "components"),
        *(
            f"{key}= on edge {sender} -> {receiver}"
            for sender, receiver, data in graph.edges(data=True)
            for key in data
            if key not in ("into", "score")
        ),
    ]


def _dimensions(data: Mapping[str, Any]) -> dict[str, Any]:
    cfg = data.get("cfg") or {}
    if not isinstance(cfg, dict):
        raise InputError(f"cfg must be a mapping with n_layers and n_heads, not {cfg!r:.80}.")
    dimensions = {key: cfg[name] for key, name in DIMENSIONS.items() if cfg.get(name) is not None}
    for key, value in dimensions.items():
        if key == "parallel" and not isinstance(value, bool):
            raise InputError(f"{DIMENSIONS[key]} is true or false, not {value!r}.")
        if key != "parallel" and (type(value) is not int or value < 1):
            raise InputError(f"{DIMENSIONS[key]} is a whole number from 1, not {value!r}.")
    return dimensions


def _architecture(dimensions: Mapping[str, Any]) -> Architecture:
    """Enough of a model to say which sites it has, and their order."""
    if not {"layers", "heads"} <= dimensions.keys():
        raise InputError("its cfg must have n_layers and n_heads.")
    parallel = dimensions.get("parallel", False)
    return Architecture(dimensions["layers"], dimensions["heads"], width=0, head_width=0, context=0, parallel=parallel)


def _ends(data: Mapping[str, Any], key: str) -> list[tuple[Site, str]]:
    if not isinstance(data.get(key), list | tuple | dict):
        raise InputError(f"{key} must be a list of node names.")
    with located(key):
        return [parse_end(str(name)) for name in data[key]]


def _matrix(data: Mapping[str, Any], key: str, senders: int, receivers: int) -> Sequence[Sequence[Any]]:
    if data.get(key) is None:
        return [[None] * receivers] * senders
    if getattr(data[key], "shape", None) != (senders, receivers):
        raise InputError(f"{key} must be a tensor of {senders} src_nodes by {receivers} dst_nodes.")
    return data[key].tolist()


def _refuse_top_level_neurons(data: Mapping[str, Any], senders: list[str], graph: nx.DiGraph) -> None:
    """The masks are a mapping from a node's name, or a tensor with a row for each sender."""
    for key in ("neurons", "neurons_in_graph"):
        masks = _plain(data.get(key))
        if isinstance(masks, list) and len(masks) == len(senders):
            masks = dict(zip(senders, masks, strict=True))
        if not isinstance(masks, dict | None):
            raise InputError(f"it has a mask of neurons, {key}, and hypotest tests whole heads and MLPs.")
        _refuse_neurons(masks or {}, graph)


def _refuse_neurons(masks: Mapping[str, Any], graph: nx.DiGraph) -> None:
    """A mask must keep all of a node's neurons, or none if no edge leaves the node."""
    for name, given in masks.items():
        if (mask := _plain(given)) is None:
            continue
        whole = isinstance(mask, list) and len(mask) > 1 and mask == [True] * len(mask)
        empty = isinstance(mask, list) and mask == [False] * len(mask)
        if not whole and not (empty and not graph.succ.get(name)):
            raise InputError(f"it keeps only some neurons of {name}, and hypotest tests whole heads and MLPs.")


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
