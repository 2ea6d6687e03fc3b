"""An attribution graph's file as a hypothesis: the part of it to test, and the claims."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from hypotest.core.errors import InputError
from hypotest.core.wording import counted

if TYPE_CHECKING:
    import networkx as nx

TOP = 20


def part_to_test(path: Path, whole: nx.DiGraph, transcoder: str | None, top: int | None) -> tuple[str, nx.DiGraph]:
    """A statement, and its graph: the features of the supernodes, or else the pinned or the most influential ones.

    Each supernode keeps its heaviest positive edge, to a later one or to the logits.
    """
    from hypotest.data.circuits.files import read_circuit

    if transcoder is None:
        viewer = whole.graph["viewer"]
        raise InputError(
            f"{path} is a graph of features, so it needs their transcoders: add --transcoder NAME. The file names "
            f"{viewer.get('transcoder', viewer['scan'])}."
        )
    viewer, features = whole.graph["viewer"], {name for name, own in whole.nodes(data="features") if own}
    chosen = features & {*viewer["pinned"], *(name for ids in viewer["supernodes"].values() for name in ids)}
    if not features:
        raise InputError(f"{path} has no features to test.")
    if top is None and chosen:
        graph = read_circuit(path, transcoder=transcoder, pinned=True)
        which = f"{counted(len(chosen), 'feature')} in the supernodes and pinned nodes"
    else:
        graph = read_circuit(path, top := top or min(TOP, len(features)), transcoder=transcoder, groups=False)
        which = f"{counted(top, 'most influential feature')}"
    nodes = [name for name, own in graph.nodes(data="features") if own]
    logits = [name for name, components in graph.nodes(data="components") if components == ["logits"]]
    output = sorted(logits, key=lambda name: -graph.nodes[name].get("weight", 0))[:1]
    part = graph.subgraph([*nodes, *output]).copy()
    outgoing = (list(part.out_edges(name, data="weight")) for name in nodes if name in viewer["supernodes"])
    heaviest = [edge for edges in outgoing if edges and (edge := max(edges, key=lambda edge: edge[2]))[2] > 0]
    part.clear_edges()
    part.add_weighted_edges_from(heaviest)
    part.remove_nodes_from([name for name in output if not part.degree(name)])
    part.graph["viewer"] = {key: value for key, value in graph.graph["viewer"].items() if key != "links"}
    along = ", and each supernode acts along its heaviest positive edge" * bool(heaviest)
    return f"The task needs the {which} of {path.name}{along}.", part
