"""Reads a NetworkX graph as a Circuit, and refuses what cannot be meant."""

import math
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import networkx as nx

from hypotest.core.circuit import Circuit, Direction, Edge, Node
from hypotest.core.errors import InputError, choose, located
from hypotest.core.sites import Site, in_order, parse_ports, parse_site, parse_sites

NODE_ATTRIBUTES = ("components", "at", "sign", "redundant", "depends_on", "direction", "sae", "features", "clamp")
EDGE_ATTRIBUTES = ("into", "sign")
GRAPH_ATTRIBUTES = ("mlps", "name", "layers", "heads", "width", "parallel", "file", "top")
NOTES = ("label", "note", "score", "weight")  # allowed anywhere, and without effect


def circuit_of(graph: nx.DiGraph | Circuit) -> Circuit:
    """Check all that can be checked without a model or a task."""
    if isinstance(graph, Circuit):
        return graph
    if not isinstance(graph, nx.DiGraph):
        raise InputError(f"the graph must be a networkx DiGraph or MultiDiGraph, not {type(graph).__name__}.")
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [str(edge[0]) for edge in nx.find_cycle(graph)]
        raise InputError(f"the graph has a cycle: {' -> '.join([*cycle, cycle[0]])}.")
    nodes = {}
    for name in graph:
        with located(f"node {name!r}"):
            nodes[name] = _node(name, graph.nodes[name], list(graph))
    _refuse_opposite_signs(list(nodes.values()))
    edges = []
    for sender, receiver, attributes in graph.edges(data=True):
        with located(f"edge {sender} -> {receiver}"):
            edges.append(_edge(nodes[sender], nodes[receiver], attributes))
    for key in graph.graph:
        if key not in ("node_default", "edge_default"):  # NetworkX adds them to what it reads from GraphML
            choose("graph attribute", key, GRAPH_ATTRIBUTES + NOTES)
    choose("value for the graph's attribute mlps", graph.graph.get("mlps", "ablated"), ["ablated"])
    return _in_order(graph, nodes, set(edges))


def _in_order(graph: nx.DiGraph, nodes: Mapping[Any, Node], edges: set[Edge]) -> Circuit:
    """Nodes and edges by depth, then by name, whatever the order in which they were added."""
    names = nx.lexicographical_topological_sort(graph, lambda name: (nodes[name].sites[0].order, str(name)))
    listed = tuple(nodes[name] for name in names)
    place = {node.name: index for index, node in enumerate(listed)}
    ordered = sorted(edges, key=lambda edge: (place[edge.sender], place[edge.receiver], edge.into, edge.sign))
    return Circuit(listed, tuple(ordered), direct="mlps" in graph.graph)


def _node(name: Any, attributes: Mapping[str, Any], names: list[Any]) -> Node:
    for key in attributes:
        choose("node attribute", key, NODE_ATTRIBUTES + NOTES)
    depends_on, features = attributes.get("depends_on"), attributes.get("features", ())
    node = Node(
        name=str(name),
        sites=in_order(_placed(_components(name, attributes, names), attributes.get("at"))),
        sign=_sign(attributes.get("sign", "+")),
        redundant=attributes.get("redundant", False),
        depends_on=None if depends_on is None else _listed(depends_on),
        direction=attributes.get("direction"),
        sae=attributes.get("sae"),
        features=features if callable(features) else _listed(features),
        clamp=attributes.get("clamp", 0.0),
    )
    if not isinstance(node.redundant, bool):
        raise InputError(f"redundant is True or False, not {node.redundant!r}.")
    if len({site.kind for site in node.sites}) > 1 and any(s.kind in ("input", "logits") for s in node.sites):
        raise InputError("input and logits cannot share a node with other components.")
    if any(site.kind == "logits" and site.at not in (None, "END") for site in node.sites):
        raise InputError("the logits are read at END, and take no other position.")
    if node.direction is not None:
        _check_direction(node)
    if attributes.keys() & {"sae", "features", "clamp"}:
        _check_features(node)
    return node


def _components(name: Any, attributes: Mapping[str, Any], names: list[Any]) -> tuple[Site, ...]:
    if "components" in attributes:
        if sites := parse_sites(attributes["components"]):
            return sites
        raise InputError("components is empty.")
    try:
        return (parse_site(name),)
    except InputError as error:
        others = ", ".join(repr(other) for other in names[:12] if other != name)
        raise InputError(
            f"{error} A group needs components=[...]; an edge may have misspelt one of the other nodes ({others})."
        ) from None


def _placed(sites: tuple[Site, ...], at: Any) -> tuple[Site, ...]:
    if at is None:
        return sites
    placed = [site.placed(position) for site in sites for position in _listed(at) if site.at is None]
    for site in sites:
        if site.at is not None and site not in [site.placed(position) for position in _listed(at)]:
            raise InputError(f"{site} has its own position, and the node has at={at!r}. Keep one of them.")
    if not _listed(at):
        raise InputError("at is empty. Leave it out to mean every position.")
    return (*placed, *(site for site in sites if site.at is not None))


def _check_direction(node: Node) -> None:
    if not isinstance(node.direction, Direction):
        raise InputError("direction must be an ht.Direction, such as ht.Direction() or ht.Direction(vector=v).")
    if len(node.sites) != 1 or node.sites[0].kind != "resid" or node.sae is not None:
        raise InputError("a direction goes on a node of one resid site, such as resid10@END, without an SAE.")


def _check_features(node: Node) -> None:
    if node.sae is None or not node.features:
        raise InputError("an SAE feature node needs both sae= and features=[...].")
    if not callable(node.features) and not all(isinstance(f, Integral) and int(f) >= 0 for f in node.features):
        raise InputError(f"features are indices from 0, not {list(node.features)}.")
    if not isinstance(node.clamp, Real) or not math.isfinite(node.clamp):
        raise InputError(f"clamp is a finite number, not {node.clamp!r}.")
    if len(node.sites) != 1 or node.sites[0].kind not in ("resid", "mlp", "attention"):
        raise InputError("SAE features go on a node of one site: a resid, an MLP or an attention output such as a9.")


def _refuse_opposite_signs(nodes: list[Node]) -> None:
    owners: dict[Site, Node] = {}
    for node in nodes:
        for site in node.sites if node.role == "part" else ():
            if (other := owners.setdefault(site, node)).sign != node.sign:
                raise InputError(f"{site} is in {other.name!r} and in {node.name!r}, with opposite signs.")


def _edge(sender: Node, receiver: Node, attributes: Mapping[str, Any]) -> Edge:
    for key in attributes:
        choose("edge attribute", key, EDGE_ATTRIBUTES + NOTES)
    into = parse_ports(attributes.get("into", "qkv"))
    if into != "qkv" and not any(site.kind in ("head", "attention") for site in receiver.sites):
        raise InputError(f"into={into!r} needs a receiver with attention heads.")
    sign = _sign(attributes["sign"]) if "sign" in attributes else min(sender.sign, receiver.sign)
    return Edge(sender.name, receiver.name, into, sign)


def _sign(sign: Any) -> int:
    if isinstance(sign, bool) or sign not in ("+", "-", 1, -1):
        raise InputError(f"sign is '+' or '-', not {sign!r}.")
    return -1 if sign in ("-", -1) else 1


def _listed(value: Any) -> tuple[Any, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    listed = value if isinstance(value, list | tuple | range | set | frozenset) else [value]
    if not all(isinstance(item, str | Real) for item in listed):
        raise InputError(f"expected a name, a number or a flat list of them, not {value!r}.")
    return tuple(sorted(set(listed), key=lambda item: (isinstance(item, str), item)))
