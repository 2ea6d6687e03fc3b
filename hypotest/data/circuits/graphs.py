"""NetworkX's own formats, GraphML and node-link JSON, which hold a hypothesis's graph as it is."""

import io
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import networkx as nx

from hypotest.core.attributes import NOTES
from hypotest.core.errors import InputError, located
from hypotest.data.circuits.edges import score_of, strongest

# What NetworkX and graph editors add to a file.
_DRAWING = ("id", "x", "y", "size", "r", "g", "b", "color", "shape_type")


def from_graphml(path: Path, top: int | None) -> nx.DiGraph:
    try:
        graph = nx.read_graphml(path)
    except (ParseError, nx.NetworkXError, LookupError, ValueError) as error:
        raise InputError(f"it is not valid GraphML ({error}).") from error
    node_default, edge_default = graph.graph.pop("node_default", {}), graph.graph.pop("edge_default", {})
    for *_, data in graph.edges(data=True):
        data |= edge_default | data
    for name, data in graph.nodes.items():
        data |= node_default | data
        with located(f"node {name!r}"):
            data |= {key: _decoded(key, data[key]) for key in data if key not in NOTES}
    return _trimmed(graph, top)


def from_node_link(data: Mapping[str, Any], top: int | None) -> nx.DiGraph:
    """Before version 3.6, NetworkX calls the edges "links"."""
    if not all(isinstance(node, dict) and "id" in node for node in data["nodes"]):
        raise InputError('in node-link JSON, each node is like {"id": "a9.h9"}.')
    key = "links" if "links" in data else "edges"
    try:
        graph = nx.node_link_graph(data, directed=True, edges=key)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f'node-link JSON needs "edges" like [{{"source": "a9.h9", "target": "logits"}}] ({error!r}).'
        ) from error
    if graph.number_of_edges() < len(data[key]):
        raise InputError('two edges join the same nodes, so one would be lost. Set "multigraph": true, without keys.')
    return _trimmed(graph, top)


def to_graphml(graph: nx.DiGraph) -> bytes:
    plain = graph.copy()
    for owner, data in _attributes(plain):
        for key, value in list(data.items()):
            value = value.tolist() if hasattr(value, "tolist") else value
            if value is None:
                del data[key]
            elif key not in NOTES and isinstance(value, list | tuple | set | range):
                data[key] = json.dumps(list(value), default=_plain_item)
            elif isinstance(value, Path):
                data[key] = str(value)
            elif isinstance(value, str | int | float):
                data[key] = value
            else:
                raise InputError(f"GraphML holds text and numbers, and {key} of {owner} is a {type(value).__name__}.")
    file = io.BytesIO()
    nx.write_graphml_xml(plain, file)
    return file.getvalue()


def _plain_item(item: Any) -> Any:
    """A NumPy number as a number, and a Site as its name."""
    return item.item() if hasattr(item, "item") else str(item)


def _attributes(graph: nx.DiGraph) -> Iterator[tuple[str, dict[str, Any]]]:
    """Every attribute dict, with words for its owner."""
    yield "the graph", graph.graph
    yield from ((f"node {name!r}", data) for name, data in graph.nodes.items())
    yield from ((f"edge {sender} -> {receiver}", data) for sender, receiver, data in graph.edges(data=True))


def _decoded(key: str, value: Any) -> Any:
    """GraphML has no lists, so an attribute holds one as JSON text."""
    if not isinstance(value, str) or not value.lstrip().startswith("["):
        return value
    try:
        return json.loads(value)
    except ValueError as error:
        raise InputError(f'{key} must be one value or a JSON list such as ["a", "b"], not {value!r}.') from error


def _trimmed(graph: nx.Graph, top: int | None) -> nx.DiGraph:
    """The graph without drawing attributes, and with only the `top` edges and their nodes."""
    if not graph.is_directed():
        raise InputError("the graph is undirected, and a circuit's edges have a direction. Save it as a DiGraph.")
    if not graph:
        raise InputError("the graph has no nodes.")
    for _, data in _attributes(graph):
        for key in _DRAWING:
            data.pop(key, None)
    if top is None:
        return graph
    scores = {edge: score_of(data.get("score")) for edge, data in graph.edges.items()}
    graph.remove_edges_from(scores.keys() - strongest(scores, top))
    graph.remove_nodes_from(list(nx.isolates(graph)))
    return graph
