"""An attribution graph's file as a graph: which part of it is kept, and how its supernodes become groups."""

import warnings
from statistics import fmean
from typing import Any

import networkx as nx

from hypotest.core.errors import InputError
from hypotest.core.wording import counted
from hypotest.data.circuits.units import attributes_of, graph_of
from hypotest.data.circuits.viewer import Contents


def graph_from(contents: Contents, top: int | None, transcoder: Any, pinned: bool, groups: bool) -> nx.DiGraph:
    units, kept = contents.units, _kept(contents, top, pinned)
    members = _members(contents, kept)
    viewer = contents.viewer | {"pinned": [units[number].name for number in contents.pinned if number in kept]}
    viewer["supernodes"] = {name: [units[number].name for number in own] for name, own in members.items()}
    graph = graph_of(units, contents.links, contents.layers, viewer, transcoder)
    graph.remove_nodes_from(unit.name for number, unit in enumerate(units) if number not in kept)
    if groups and members:
        _group(graph, contents, members, transcoder)
    return graph


def _kept(contents: Contents, top: int | None, pinned: bool) -> set[int]:
    units, kept = contents.units, set(range(len(contents.units)))
    logits = {number for number in kept if units[number].kind == "logit"}
    if pinned and not (kept := {*contents.pinned, *(number for _, own in contents.supernodes for number in own)}):
        raise InputError("it pins no node, and has no supernode.")
    if top is not None:
        ranked = [
            (units[n].influence, n) for n in kept if units[n].kind == "feature" and units[n].influence is not None
        ]
        if top > len(ranked):
            raise InputError(f"top={top} asks for more than the {counted(len(ranked), 'feature')} with an influence.")
        kept = {number for _, number in sorted(ranked)[:top]}
    return kept if kept & logits else kept | logits


def _members(contents: Contents, kept: set[int]) -> dict[str, list[int]]:
    """A node has one kind, so a supernode of several kinds is split. A repeated label gets a number."""
    members, owners = dict[str, list[int]](), dict[int, str]()
    taken = {unit.name for unit in contents.units}
    for label, numbers in contents.supernodes:
        by_kind: dict[str, list[int]] = {}
        for number in filter(kept.__contains__, numbers):
            if number in owners:
                name = contents.units[number].name
                raise InputError(f"the node {name} is in two supernodes, {owners[number]!r} and {label!r}.")
            owners[number] = label
            by_kind.setdefault(contents.units[number].kind, []).append(number)
        for kind, own in by_kind.items():
            name = wanted = label if kind == "feature" or len(by_kind) == 1 else f"{label} ({kind}s)"
            copies = 1
            while name in members or name in taken:
                name = f"{wanted} ({(copies := copies + 1)})"
            members[name] = own
    return members


def _group(graph: nx.DiGraph, contents: Contents, members: dict[str, list[int]], transcoder: Any) -> None:
    """Merge each supernode's nodes, and sum their links, all of which stay in the `viewer` attribute too.

    Where that makes a cycle, the edges against the order of the nodes' mean layers are left out.
    """
    units, viewer = contents.units, graph.graph["viewer"]
    owner = {units[number].name: name for name, own in members.items() for number in own}
    viewer["links"] = [list(link) for link in graph.edges(data="weight") if link[0] in owner or link[1] in owner]
    viewer["members"] = {
        unit.name: [unit.label, unit.activation, unit.influence] for unit in units if unit.name in owner
    }
    graph.remove_nodes_from(owner)
    depth = {unit.name: float(unit.layer) for unit in units}
    for name, own in members.items():
        graph.add_node(name, **attributes_of([units[number] for number in own], viewer["positions"], transcoder))
        depth[name] = fmean(units[number].layer for number in own)
    for sender, receiver, weight in viewer["links"]:
        ends = owner.get(sender, sender), owner.get(receiver, receiver)
        if ends[0] != ends[1]:
            graph.add_edge(*ends, weight=graph.get_edge_data(*ends, {"weight": 0})["weight"] + weight)
    cycle = {name: number for number, names in enumerate(nx.strongly_connected_components(graph)) for name in names}
    back = [[s, r] for s, r in graph.edges if cycle[s] == cycle[r] and (depth[s], s) > (depth[r], r)]
    if back:
        graph.remove_edges_from(back)
        viewer["left_out"] = back
        warnings.warn(
            f"The supernodes make cycles, so the graph lacks {counted(len(back), 'edge')} from a later node to an "
            f"earlier one, such as {' -> '.join(back[0])}. graph.graph['viewer']['left_out'] lists them, and "
            "read_circuit(..., groups=False) keeps every link.",
            stacklevel=4,
        )
