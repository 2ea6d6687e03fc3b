"""The key under which the history knows a graph. If it changed, a graph run again would count as a second graph."""

import hashlib
from contextlib import suppress
from typing import Any

from hypotest.core.circuit import Circuit, Node
from hypotest.core.digests import Opaque, digest

# Part of the file format: every node's text has these slots, blank or not. Other attributes follow them by name.
SLOTS: dict[str, list[object]] = {
    "redundant": [False],
    "depends_on": [None],
    "direction": [None, None],
    "features": [()],
    "clamp": [0.0],
}
LEFT_OUT = ("sae", "transcoder", "count")


def graph_key(circuit: Circuit) -> str:
    """A digest of what the graph states, whatever its nodes are called. Its attributes must have been read."""
    nodes = {node.name: hashlib.sha256(_text(node).encode()).hexdigest() for node in circuit.nodes}
    edges = sorted((nodes[edge.sender], nodes[edge.receiver], edge.into, edge.sign) for edge in circuit.edges)
    return hashlib.sha256(repr((sorted(nodes.values()), edges, circuit.mlps_given)).encode()).hexdigest()[:32]


def _text(node: Node) -> str:
    parts: list[object] = [node.sites, node.sign]
    others = {name: value for name, value in node.attributes.items() if name not in LEFT_OUT}
    for name, blank in SLOTS.items():
        value = others.pop(name, None)
        parts += blank if value is None else getattr(value, "key", [_named(value)])
    return ascii((*parts, *((name, _hashed(_named(value))) for name, value in sorted(others.items()))))


def _named(value: Any) -> Any:
    return getattr(value, "__qualname__", "") if callable(value) else value


def _hashed(value: Any) -> str:
    with suppress(Opaque):
        return digest(value).key
    return type(value).__name__
