"""Places a circuit's boxes in rows by layer, and routes its arrows. Graphviz gets sizes alone, never users' text."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import pygraphviz

from hypotest.core.record import NodeRecord

Point = tuple[float, float]
Pair = tuple[str, str]
INCH = 72


@dataclass(frozen=True)
class Route:
    """Cubic curves through `points`, then an arrowhead up to `tip`. `label` is the middle of the room for its text."""

    points: list[Point]
    tip: Point | None = None
    label: Point | None = None


@dataclass(frozen=True)
class Layout:
    """In pixels from the top left. The first row is at the bottom."""

    width: float
    height: float
    centres: dict[str, Point]
    routes: dict[Pair, Route]


def rows_of(nodes: list[NodeRecord], pairs: Iterable[Pair]) -> list[list[NodeRecord]]:
    """Rows by layer and, within one, residual stream, heads, MLP. A node is moved up to be above all its senders."""
    senders, rows = defaultdict(list), defaultdict(list)
    for sender, receiver in pairs:
        senders[receiver].append(sender)
    depths: dict[str, tuple[int, int, int]] = {}
    for node in nodes:
        stage = min("ram".find(site[:1]) for site in node.sites)
        after = [(layer, kind, step + 1) for layer, kind, step in (depths[name] for name in senders[node.name])]
        depths[node.name] = max([(node.layers[0], stage, 0), *after])
        rows[depths[node.name]].append(node)
    return [sorted(rows[depth], key=lambda n: list(map(int, re.findall(r"\d+", n.sites[0])))) for depth in sorted(rows)]


def routed(rows: list[list[NodeRecord]], sizes: dict[str, Point], labels: dict[Pair, float]) -> Layout:
    """Graphviz's layout, in which arrows go round boxes. `labels` holds the width of each edge's text."""
    graph = pygraphviz.AGraph(directed=True, strict=False, rankdir="BT", ranksep=0.36, nodesep=0.2)
    ids = {name: f"n{index}" for index, name in enumerate(sizes)}
    for name, (width, height) in sizes.items():
        graph.add_node(ids[name], label="", shape="box", fixedsize="true", width=width / INCH, height=height / INCH)
    for row in rows:
        graph.add_subgraph([ids[node.name] for node in row], rank="same")
    for (sender, receiver), width in labels.items():
        room = f'<<table border="0" fixedsize="true" width="{width + 12:.0f}" height="16"><tr><td></td></tr></table>>'
        graph.add_edge(ids[sender], ids[receiver], label=room, arrowsize=0.8)
    for lower, upper in pairwise(rows):
        if not any((a.name, b.name) in labels for a in lower for b in upper):
            graph.add_edge(ids[lower[0].name], ids[upper[0].name], style="invis")
    graph.layout("dot")
    _, _, width, height = map(float, graph.graph_attr["bb"].split(","))

    def point(written: str) -> Point:
        x, y = written.split(",")[-2:]
        return float(x), height - float(y)

    routes = {}
    for sender, receiver in labels:
        edge = graph.get_edge(ids[sender], ids[receiver]).attr
        tip, *points = map(point, edge["pos"].split())
        routes[sender, receiver] = Route(points, tip, point(edge["lp"]))
    return Layout(width, height, {name: point(graph.get_node(ids[name]).attr["pos"]) for name in ids}, routes)


def packed(rows: list[list[NodeRecord]], sizes: dict[str, Point], pairs: Iterable[Pair]) -> Layout:
    """For a circuit too dense to route: centred rows, and arcs that pass behind the boxes."""
    across, up = (max(size[axis] for size in sizes.values()) + room for axis, room in ((0, 8), (1, 14)))
    width, height = across * max(6, *map(len, rows)), up * len(rows)
    centres = {
        node.name: (width / 2 + across * (column - (len(row) - 1) / 2), height - up * (index + 0.5))
        for index, row in enumerate(rows)
        for column, node in enumerate(row)
    }
    routes = {}
    for sender, receiver in pairs:
        (x0, y0), (x1, y1) = centres[sender], centres[receiver]
        side = -1 if x0 + x1 < width - 1 or (x0 == x1 and round((y0 - y1) / up) % 4 == 0) else 1
        bow, third = side * 0.4 * (y0 - y1 - up), (y0 - y1) / 3
        bends = [(min(max(x + bow, 0), width), y) for x, y in ((x0, y0 - third), (x1, y1 + third))]
        routes[sender, receiver] = Route([(x0, y0), *bends, (x1, y1)])
    return Layout(width, height, centres, routes)
