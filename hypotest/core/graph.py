"""Reads a NetworkX graph as a Circuit, and refuses one that is malformed."""

import difflib
from collections.abc import Mapping
from functools import cache
from typing import Any

import networkx as nx
import numpy as np

from hypotest.core.attributes import BUILT_IN, NOTES, Attribute, declared_by, with_attributes
from hypotest.core.circuit import Circuit, Edge, Node
from hypotest.core.errors import InputError, choose, located, unknown
from hypotest.core.registry import Registry
from hypotest.core.sites import Site, in_order, parse_ports, parse_site, parse_sites

EDGE_ATTRIBUTES = ("into", "sign")
GRAPH_ATTRIBUTES = ("mlps", "name", "layers", "heads", "width", "parallel", "file", "top", "viewer")


def circuit_of(graph: nx.DiGraph | Circuit, registry: Registry | None = None) -> Circuit:
    """For a graph outside any hypothesis. Its nodes' attributes are read by these plugins, or the installed ones."""
    if isinstance(graph, Circuit):
        return graph
    circuit, experiments = as_written(graph), []
    if any(node.attributes for node in circuit.nodes):
        experiments = (registry or _installed()).provided("hypotest_experiments", object)
    return with_attributes(circuit, declared_by(experiment for _, experiment in experiments))


@cache
def _installed() -> Registry:
    return Registry()


def as_written(graph: nx.DiGraph) -> Circuit:
    """Check all that can be checked without plugins, a model or a task. Plugins' attributes are kept unread."""
    if not isinstance(graph, nx.DiGraph):
        raise InputError(f"the graph must be a networkx DiGraph or MultiDiGraph, not {type(graph).__name__}.")
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [str(edge[0]) for edge in nx.find_cycle(graph)]
        raise InputError(f"the graph has a cycle: {' -> '.join([*cycle, cycle[0]])}.")
    nodes = {}
    for name in graph:
        with located(f"node {name!r}"):
            nodes[name] = _node(name, graph.nodes[name], list(graph))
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
    others = {key: _snapshot(value) for key, value in attributes.items() if key not in BUILT_IN + NOTES}
    sites = in_order(_placed(_components(name, attributes, names), attributes.get("at")))
    node = Node(str(name), sites, _sign(attributes.get("sign", "+")), others)
    if len({site.kind for site in node.sites}) > 1 and any(s.kind in ("input", "logits") for s in node.sites):
        raise InputError("input and logits cannot share a node with other components.")
    if any(site.kind == "logits" and site.at not in (None, "END") for site in node.sites):
        raise InputError("the logits are read at END, and take no other position.")
    return node


def _snapshot(value: Any) -> Any:
    """So that a later change to the user's list does not change the hypothesis."""
    return value.copy() if isinstance(value, list | set | dict | np.ndarray) else value


def _components(name: Any, attributes: Mapping[str, Any], names: list[Any]) -> tuple[Site, ...]:
    if "components" in attributes:
        if sites := parse_sites(attributes["components"]):
            return sites
        raise InputError("components is empty.")
    try:
        return (parse_site(name),)
    except InputError as error:
        for misspelt in difflib.get_close_matches("components", map(str, attributes), n=1):
            raise unknown("node attribute", misspelt, BUILT_IN) from None
        others = ", ".join(repr(other) for other in names[:12] if other != name)
        raise InputError(
            f"{error} A group needs components=[...]; an edge may have misspelt one of the other nodes ({others})."
        ) from None


def _placed(sites: tuple[Site, ...], at: Any) -> tuple[Site, ...]:
    if at is None:
        return sites
    placed = [site.placed(position) for site in sites for position in Attribute.listed(at) if site.at is None]
    for site in sites:
        if site.at is not None and site not in [site.placed(position) for position in Attribute.listed(at)]:
            raise InputError(f"{site} has its own position, and the node has at={at!r}. Keep one of them.")
    if not Attribute.listed(at):
        raise InputError("at is empty. Leave it out to mean every position.")
    return (*placed, *(site for site in sites if site.at is not None))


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
