"""An attribution graph: its nodes and weights, its scores, and its pruning."""

from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from os import PathLike
from typing import Any

import networkx as nx
import torch
from torch import Tensor

from hypotest.analysis.attribution_graphs import influence
from hypotest.core.errors import InputError
from hypotest.data.circuits.files import write_circuit
from hypotest.data.circuits.units import Unit, graph_of

NODE_THRESHOLD, EDGE_THRESHOLD = 0.8, 0.98


@dataclass(frozen=True, eq=False, repr=False)
class AttributionGraph:
    """`nodes` are the features, then the errors, the tokens and the outputs. Matrices are [receivers, senders].

    A weight is what the sender adds to the receiver's value before its activation function, on the clean prompts.
    `changes` is the same for the sender's clean less its corrupt value, on the prompts where the receiver is active.
    Influence, pruning and the scores go by `changes`, which for a single prompt is `weights`. `viewer` describes the
    prompt, the model and the transcoders.
    """

    nodes: list[Unit]
    weights: Tensor
    changes: Tensor
    layers: int
    viewer: dict[str, Any]
    transcoder: Any
    active: int

    def __repr__(self) -> str:
        return f"<AttributionGraph: {len(self.nodes):,} nodes, {int(self.changes.count_nonzero()):,} edges>"

    def marks(self, *kinds: str) -> Tensor:
        """[nodes]: true for those of these kinds, among "feature", "error", "mlp", "token" and "logit"."""
        return torch.tensor([node.kind in kinds for node in self.nodes], device=self.weights.device)

    @cached_property
    def outputs(self) -> Tensor:
        """[nodes]: each output's probability, or 1 for a metric."""
        return self.weights.new_tensor([node.activation if node.kind == "logit" else 0 for node in self.nodes])

    @cached_property
    def influence(self) -> Tensor:
        """[nodes]: the total strength of each node's paths to the outputs, when each node's inputs sum to 1."""
        return influence.influence(influence.shares(self.changes), self.outputs)

    @property
    def replacement_score(self) -> float:
        """The share of the influence that starts at tokens, and not at errors."""
        tokens, errors = (self.influence[self.marks(*kinds)].sum() for kinds in (["token"], ["error", "mlp"]))
        return float(tokens / (tokens + errors))

    @property
    def completeness_score(self) -> float:
        """The share of each node's input that is not from errors, averaged by the nodes' influence."""
        explained = 1 - influence.shares(self.changes)[:, self.marks("error", "mlp")].sum(1)
        return float(explained @ (total := self.influence + self.outputs) / total.sum())

    def pruned(
        self, node_threshold: float = NODE_THRESHOLD, edge_threshold: float = EDGE_THRESHOLD
    ) -> "AttributionGraph":
        """The nodes that make up this share of all influence, and likewise their edges. Tokens and outputs stay."""
        check_thresholds(node_threshold, edge_threshold)
        kinds = self.marks("feature"), self.marks("token", "logit")
        marked, edges = influence.pruned(self.changes, self.outputs, *kinds, node_threshold, edge_threshold)
        kept, shares = marked.nonzero()[:, 0], influence.cumulative(self.influence).tolist()
        weights, changes, edges = (matrix[kept[:, None], kept] for matrix in (self.weights, self.changes, edges))
        return replace(
            self,
            nodes=[
                self.nodes[node]._replace(influence=None if self.outputs[node] else shares[node])
                for node in kept.tolist()
            ],
            weights=weights * edges,
            changes=changes * edges,
            viewer=self.viewer | {"node_threshold": node_threshold},
        )

    def to_networkx(self) -> nx.DiGraph:
        """In the form that `ht.read_circuit` gives. Over a task, each edge's `score` is its change."""
        receivers, senders = self.changes.nonzero().T
        weights, changes = (matrix[receivers, senders].tolist() for matrix in (self.weights, self.changes))
        links = list(zip(senders.tolist(), receivers.tolist(), weights, strict=True))
        graph = graph_of(self.nodes, links, self.layers, self.viewer, self.transcoder)
        names = list(graph)
        for (sender, receiver, _), change in zip(links, changes, strict=True) if "rows" in self.viewer else ():
            graph.edges[names[sender], names[receiver]]["score"] = change
        return graph

    def save(self, path: str | PathLike[str]) -> None:
        """Write the JSON that circuit-tracer's and Neuronpedia's viewers show."""
        write_circuit(self.to_networkx(), path)


def check_thresholds(node_threshold: object, edge_threshold: object) -> None:
    for name, value in {"node_threshold": node_threshold, "edge_threshold": edge_threshold}.items():
        if not isinstance(value, Real) or not 0 <= float(value) <= 1:
            raise InputError(f"{name} is a share of the influence, from 0 to 1, not {value!r}.")
