"""What the search found, as the graph of a hypothesis."""

from collections import Counter
from dataclasses import replace

import networkx as nx

from hypotest.analysis.discovery.objective import Worths
from hypotest.analysis.discovery.wiring import Wiring
from hypotest.core.circuit import Edge, Node


def node_graph(worths: Worths, mlps: bool) -> nx.DiGraph:
    """A node for each position and sign, in the order of the tokens."""
    graph = nx.DiGraph(mlps="ablated") if mlps else nx.DiGraph()
    for position in dict.fromkeys(site.at for site in worths):
        for sign, side in ((1, "for"), (-1, "against")):
            here = tuple(site for site, worth in worths.items() if site.at == position and (worth < 0) == (sign < 0))
            if here:
                _add(graph, Node(f"{side} the answer{_where(position)}", here, sign))
    return graph


def edge_graph(wiring: Wiring) -> tuple[nx.DiGraph, dict[Edge, float]]:
    """A node for each group and an edge for each port; and the edges' effects, under the nodes' new names.

    Only edges have signs, since the claims on edges do not test a node's.
    """
    circuit, seen = wiring.circuit, Counter[str]()
    graph = nx.MultiDiGraph(mlps="ablated") if circuit.direct else nx.MultiDiGraph()
    names = {node.name: node.name for node in circuit.nodes}
    for node in circuit.parts:
        seen[name := _name(node)] += 1
        names[node.name] = name if seen[name] == 1 else f"{name} ({seen[name]})"
        _add(graph, Node(names[node.name], node.sites))
    order, effects = list(names), {}
    for edge in sorted(circuit.edges, key=lambda edge: (order.index(edge.receiver), order.index(edge.sender))):
        named = replace(edge, sender=names[edge.sender], receiver=names[edge.receiver])
        graph.add_edge(named.sender, named.receiver, **edge_attributes(edge))
        effects[named] = wiring.effects[edge]
    return graph, effects


def edge_attributes(edge: Edge) -> dict[str, str]:
    return ({} if edge.into == "qkv" else {"into": edge.into}) | ({"sign": "-"} if edge.sign < 0 else {})


def _name(node: Node) -> str:
    """Such as "a9.h9 at END" or "heads in layers 7-8 at END"."""
    first, last = node.sites[0], node.sites[-1]
    layers = f"layer {first.layer}" if first.layer == last.layer else f"layers {first.layer}-{last.layer}"
    what = first.component if first == last else f"{'heads' if first.kind == 'head' else 'MLPs'} in {layers}"
    return f"{what}{_where(first.at)}"


def _where(position: str | None) -> str:
    return f" at {position}" if position else ""


def _add(graph: nx.DiGraph, node: Node) -> None:
    attributes = ({"at": at} if (at := node.sites[0].at) else {}) | ({"sign": "-"} if node.sign < 0 else {})
    graph.add_node(node.name, components=[str(site.component) for site in node.sites], **attributes)
