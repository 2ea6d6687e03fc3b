"""A hypothesis's graph in the checked, immutable form that experiments work with."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import networkx as nx

from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError, located
from hypotest.core.sites import KINDS, Site, crosses_positions, in_order


@dataclass(frozen=True)
class Node:
    """A named group of sites. `sign` is -1 where it works against the answer.

    `attributes` holds those that plugins declare. One of them may give the node a `claimed_as` role, such as a
    direction at its site, in place of its whole components.
    """

    name: str
    sites: tuple[Site, ...]
    sign: int = 1
    attributes: Mapping[str, Any] = field(default_factory=dict, hash=False)
    claimed_as: str | None = None

    @property
    def role(self) -> str:
        """A role that an attribute gives; or else "input", "logits", or "part" for components claimed as a whole."""
        if self.claimed_as:
            return self.claimed_as
        return self.sites[0].kind if self.sites[0].kind in ("input", "logits") else "part"


@dataclass(frozen=True)
class Edge:
    """An edge between two nodes, by name. `into` lists the ports of the receiver's heads that it enters."""

    sender: str
    receiver: str
    into: str = "qkv"
    sign: int = 1

    def __str__(self) -> str:
        return f"{self.sender} -> {self.receiver}"


@dataclass(frozen=True)
class Circuit:
    """Nodes in topological order, and the edges between them. `direct` ablates the MLPs even if none is named."""

    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...] = ()
    direct: bool = False

    @classmethod
    def of_sites(cls, sites: Iterable[Site]) -> "Circuit":
        listed = tuple(sites)
        return cls((Node("all nodes", listed),) if listed else ())

    @cached_property
    def _by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    def __getitem__(self, name: str) -> Node:
        return self._by_name[name]

    def with_role(self, role: str) -> tuple[Node, ...]:
        return tuple(node for node in self.nodes if node.role == role)

    @property
    def parts(self) -> tuple[Node, ...]:
        """The nodes that are claimed as whole components: not input, logits, or those with a plugin's role."""
        return self.with_role("part")

    def sites(self, sign: int | None = None) -> tuple[Site, ...]:
        """The sites of all parts, or of those with one sign."""
        return in_order(site for node in self.parts if sign in (None, node.sign) for site in node.sites)

    @property
    def mlps_given(self) -> bool:
        """A graph that names no MLP or neuron takes them as given: they stay intact, and edges pass through them."""
        return not self.direct and all(KINDS[site.kind].sublayer != "mlp" for site in self.sites())

    @property
    def complete(self) -> bool:
        """Whether a path runs from input to logits."""
        graph = nx.DiGraph((edge.sender, edge.receiver) for edge in self.edges)
        starts, ends = ([node.name for node in self.with_role(role)] for role in ("input", "logits"))
        return any(nx.has_path(graph, start, end) for start in starts for end in ends if {start, end} <= set(graph))

    def merged(self, by_sign: bool = False) -> "Circuit":
        """The parts as one node (or one for each sign), for claims to which the grouping makes no difference."""
        if not by_sign:
            return replace(Circuit.of_sites(self.sites()), direct=self.direct)
        names = {1: "positive nodes", -1: "negative nodes"}
        nodes = (Node(name, self.sites(sign), sign) for sign, name in names.items() if self.sites(sign))
        return Circuit(tuple(nodes), direct=self.direct)

    def map_parts(self, function: Callable[[tuple[Site, ...]], Iterable[Site]]) -> "Circuit":
        """The same wiring, with each part's sites replaced."""
        nodes = (replace(n, sites=tuple(function(n.sites))) if n.role == "part" else n for n in self.nodes)
        return replace(self, nodes=tuple(nodes))

    def pairs(self, edge: Edge, architecture: Architecture) -> Iterator[tuple[Site, Site]]:
        """The edge's (sender, receiver) pairs that go forward in depth."""
        receivers = self[edge.receiver].sites
        return ((s, r) for s in self[edge.sender].sites for r in receivers if architecture.precedes(s, r))

    def crosses_positions(self, edge: Edge) -> bool:
        """Whether the edge joins the stream at one position to the stream at another, through any heads between."""
        return crosses_positions(self[edge.sender].sites, self[edge.receiver].sites)

    def fitted(self, architecture: Architecture) -> "Circuit":
        """Check the circuit against a model, and spell out whole attention layers as their heads."""
        for node in self.nodes:
            with located(f"node {node.name!r}"):
                architecture.expand(node.sites)
        circuit = self.map_parts(lambda sites: in_order(architecture.expand(sites)))
        for edge in self.edges:
            if not any(circuit.pairs(edge, architecture)):
                note = " In this model a block's MLP runs beside its heads." if architecture.parallel else ""
                raise InputError(f"edge {edge}: no sender comes before a receiver in depth.{note}")
        return circuit
