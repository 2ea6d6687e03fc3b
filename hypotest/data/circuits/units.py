"""The nodes of an attribution graph, one feature or token each, and how they become a hypothesis's graph."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import networkx as nx

from hypotest.core.attributes import Attribute
from hypotest.core.circuit import Node
from hypotest.core.errors import InputError
from hypotest.core.sites import Site, parse_site

Link = tuple[int, int, float]  # a sender's number, a receiver's, and the weight


class Unit(NamedTuple):
    """`kind` is "feature", "error", "mlp" (one without a transcoder), "token" or "logit".

    `place` numbers its position, from the BOS. `number` is a feature's index or a token's id. A logit's `layer` is the
    number of layers, and its `activation` its probability. `influence` is the share that it and all larger nodes have.
    """

    kind: str
    layer: int
    place: int
    number: int = -1
    label: str = ""
    activation: float | None = None
    influence: float | None = None

    @property
    def name(self) -> str:
        """circuit-tracer's id."""
        layer = {"token": "E", "logit": self.layer + 1}.get(self.kind, self.layer)
        return f"{layer}_{self.number}_{self.place}"

    def site(self, positions: Sequence[str]) -> str:
        if self.kind == "logit":
            return "logits"
        return f"{'input' if self.kind == 'token' else f'm{self.layer}'}@{positions[self.place]}"


def attributes_of(units: Sequence[Unit], positions: Sequence[str], transcoder: Any) -> dict[str, Any]:
    """Of the node that holds these units, which are of one kind."""
    first, by_site = units[0], dict[str, list[int]]()
    for unit in units:
        by_site.setdefault(unit.site(positions), []).append(unit.number)
    attributes: dict[str, Any] = {"components": list(by_site)}
    if first.kind == "feature":
        attributes["features"] = by_site if len(by_site) > 1 else by_site[first.site(positions)]
    if first.kind == "error":
        attributes["error"] = True
    if first.kind in ("feature", "error"):
        attributes["transcoder"] = transcoder
    attributes["label"] = "; ".join(dict.fromkeys(unit.label for unit in units if unit.label)) or None
    if len(units) == 1:
        attributes |= {"weight": first.activation, "score": first.influence}
    return {key: value for key, value in attributes.items() if value is not None}


def graph_of(
    units: Sequence[Unit], links: Iterable[Link], layers: int | None, viewer: dict[str, Any], transcoder: Any
) -> nx.DiGraph:
    """A node for each unit, in order. The attribute `viewer` holds `positions`, and what else a viewer needs."""
    graph, names = nx.DiGraph(viewer=viewer), [unit.name for unit in units]
    if layers is not None:
        graph.graph["layers"] = layers
    for name, unit in zip(names, units, strict=True):
        graph.add_node(name, **attributes_of([unit], viewer["positions"], transcoder))
    graph.add_weighted_edges_from((names[sender], names[receiver], weight) for sender, receiver, weight in links)
    return graph


def features_by_site(node: Node) -> dict[Site, tuple[int, ...]]:
    """From a node as it was written. One without features has none at each site."""
    features = node.attributes.get("features", ())
    features = features() if callable(features) else features
    if not isinstance(features, Mapping):
        return dict.fromkeys(node.sites, Attribute.listed(features))
    given = {parse_site(site): Attribute.listed(own) for site, own in features.items()}
    if missing := [site for site in node.sites if site not in given and site.component not in given]:
        raise InputError(f"features lists none for {missing[0]}.")
    return {site: given.get(site, given.get(site.component, ())) for site in node.sites}
