"""The circuit by layer, with each node and edge marked by its outcome."""

import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator

from markupsafe import Markup

from hypotest.core.record import EdgeRecord, NodeRecord, Result
from hypotest.drawing import svg
from hypotest.drawing.chart import turned
from hypotest.drawing.svg import label, path, tag, through
from hypotest.report.formatting import attributes_of
from hypotest.report.layout import Pair, Point, Route, packed, routed, rows_of
from hypotest.report.looks import LOOKS
from hypotest.report.outcomes import Part, Standing, standings_of

MOST_ROUTED = 60  # nodes, or edges; a larger circuit is packed into rows of small boxes
GUTTER, PAD, LINE, NARROWEST = 52, 14, 14, 300
CORNERS = {"features": 13, "error": 0}
OUTSIDE_BLOCKS = r"input|logits|module:(?!.*\.\d+\b)"


def circuit_figure(result: Result) -> Markup:
    edges: dict[Pair, list[EdgeRecord]] = defaultdict(list)
    for edge in result.edges:
        edges[edge.sender, edge.receiver].append(edge)
    standings, rows = standings_of(result.checks), rows_of(result.nodes, edges)
    dense = max(len(edges), len(result.nodes)) > MOST_ROUTED
    lines = {node.name: _lines(node, dense) for node in result.nodes}
    sizes = {name: _size(own, dense) for name, own in lines.items()}
    notes = {pair: _note(parallel, standings[pair]) for pair, parallel in edges.items()}
    if dense:
        layout = packed(rows, sizes, edges)
    else:
        layout = routed(rows, sizes, {pair: svg.width_of(note, 12) for pair, note in notes.items()})
    width, height = GUTTER + max(layout.width, NARROWEST) + PAD, layout.height + 2 * PAD

    parts = []
    for pair in sorted(edges, key=lambda pair: standings[pair].status == "fail"):
        title = tag("title", f"{pair[0]} -> {pair[1]} ({', '.join(e.into for e in edges[pair])}): {standings[pair]}")
        negative = all(edge.sign < 0 for edge in edges[pair])
        parts.append(tag("g", title, *_arrow(layout.routes[pair], standings[pair], notes[pair], negative)))
    for node in result.nodes:
        parts.append(_box(node, lines[node.name], layout.centres[node.name], sizes[node.name], standings[node.name]))
    shift = f"translate({GUTTER + max(0, NARROWEST - layout.width) / 2:.1f} {PAD})"
    guides = [part for row in rows for part in _guide(row, layout.centres[row[0].name][1] + PAD, width)]
    ends = {node.name for node in result.nodes if node.role in ("input", "logits")}
    shown = {standing for part, standing in standings.items() if part not in ends}
    remarks = _remarks(result, standings, dense)
    drawn = *guides, tag("g", *parts, transform=shift), *_key(shown, remarks, height + 10)
    return svg.picture(f"The circuit of {result.name}, by layer", width, height + 24 + 16 * len(remarks), *drawn)


def _lines(node: NodeRecord, dense: bool) -> list[str]:
    """The lines of a node's box: its name, then its sites and attributes."""
    name = svg.shortened(node.name, 90 if dense else 190) + (" (-)" if node.sign < 0 else "")
    components, positions = zip(*(site.partition("@")[::2] for site in node.sites), strict=True)
    shared = positions[0] if len(set(positions)) == 1 else ""
    sites = " ".join(components if shared else node.sites)
    position = f"at {shared}" if shared and "@" not in node.name else ""
    about = [
        "" if node.name in (sites, *node.sites) else sites,
        position,
        *attributes_of(node),
    ]
    wrapped = (textwrap.wrap(svg.shortened(words, 1000), 24, max_lines=4, placeholder=" …") for words in about)
    return [name] if dense else [name, *(line for lines in wrapped for line in lines)]


def _shape(node: NodeRecord) -> str:
    return "error" if node.role == "features" and node.attributes.get("error") else node.role


def _size(lines: list[str], dense: bool) -> Point:
    widest = max([svg.width_of(lines[0], 12), *map(svg.width_of, lines[1:])])
    return (widest + 8, 20) if dense else (widest + 16, LINE * len(lines) + 12)


def _note(parallel: list[EdgeRecord], standing: Standing) -> str:
    """An edge's label: its outcome's mark, and the inputs (q, k, v) that it enters."""
    highest = max(edge.sign for edge in parallel)
    ports = ", ".join(f"{edge.into} (-)" if edge.sign < highest else edge.into for edge in parallel)
    return f"{'' if standing.joint else LOOKS[standing.status].mark} {'' if ports == 'qkv' else ports}".strip()


def _box(node: NodeRecord, lines: list[str], centre: Point, size: Point, standing: Standing) -> Markup:
    look, (x, y), (width, height) = LOOKS[standing.status], centre, size
    right, top, first = x + width / 2, y - height / 2, y - LINE * (len(lines) - 1) / 2
    style = {"fill": "white" if standing.joint else look.tint, "stroke": look.colour, "stroke_dasharray": look.dashes}
    parts = [
        tag("title", f"{node.name} ({', '.join(node.sites)}): {standing}"),
        tag(
            "rect",
            x=right - width,
            y=top,
            width=width,
            height=height,
            rx=CORNERS.get(_shape(node), 6),
            stroke_width=1.3 if look.mark else 0.6,
            **style,
        ),
        label(lines[0], x, first, fill=svg.INK, font_weight="bold", font_size=12),
        *(label(line, x, first + LINE * index) for index, line in enumerate(lines[1:], 1)),
    ]
    if look.mark and not standing.joint:
        parts.append(tag("circle", cx=right - 2, cy=top + 1, r=7, fill=look.colour))
        parts.append(label(look.mark, right - 2, top + 0.5, fill="white", font_weight="bold", font_size=10))
    return tag("g", *parts)


def _arrow(route: Route, standing: Standing, note: str, negative: bool) -> Iterator[Markup]:
    look, steps = LOOKS[standing.status], through(route.points, "C")
    if route.tip is None or route.label is None:
        yield path(steps, look.colour, 0.8, stroke_dasharray=look.dashes, stroke_opacity=0.3 if standing.joint else 0.7)
        return
    (x0, y0), (x1, y1) = route.points[-1], route.tip
    angle = math.degrees(math.atan2(y1 - y0, x1 - x0))
    yield path(steps, look.colour, 1.7 if look.mark else 0.8, stroke_dasharray=look.dashes)
    head = "M-9 0H-3M-3 -6V6" if negative else "M-8 -3L-1 0L-8 3Z"
    yield path(head, look.colour, 1.7, fill=look.colour, transform=turned(x1, y1, angle))
    yield label(note, *route.label, fill=look.colour, font_weight="bold", font_size=12)


def _guide(row: list[NodeRecord], y: float, width: float) -> Iterator[Markup]:
    in_blocks = [node for node in row if not all(re.match(OUTSIDE_BLOCKS, site) for site in node.sites)]
    if layers := [layer for node in in_blocks for layer in node.layers]:
        low, high = min(layers), max(layers)
        yield path(f"M{GUTTER - 4} {y:.1f}H{width:.0f}", svg.RULE, 0.7)
        yield label(f"L{low}-{high}" if high > low else f"L{low}", GUTTER - 9, y, "end")


def _key(standings: set[Standing], remarks: list[str], y: float) -> Iterator[Markup]:
    for index, status in enumerate(s for s in LOOKS if s in {standing.status for standing in standings}):
        look, x = LOOKS[status], 8 + 86 * index
        yield path(f"M{x} {y:.0f}h26", look.colour, 1.7 if look.mark else 0.8, stroke_dasharray=look.dashes)
        yield label(f"{look.mark} {status}", x + 31, y, "start", look.colour)
    yield from (label(remark, 8, y + 4 + 16 * line, "start") for line, remark in enumerate(remarks, 1))


def _remarks(result: Result, standings: dict[Part, Standing], dense: bool) -> list[str]:
    """The notes below the legend, for the marks that this circuit has."""
    joint = {type(part) for part, standing in standings.items() if standing.joint}
    needed = {
        "A white box was tested only together with other nodes.": str in joint,
        f"{'A pale edge' if dense else 'An edge with no mark'} was tested only with other edges.": tuple in joint,
        "A round box holds features.": "features" in map(_shape, result.nodes),
        "A square box is what their dictionary misses.": "error" in map(_shape, result.nodes),
        "A node with (-) works against the answer.": any(node.sign < 0 for node in result.nodes),
        "An edge with a flat head works against the answer.": not dense and any(e.sign < 0 for e in result.edges),
        "Edges run upward. Those between two nodes are drawn as one.": dense and bool(result.edges),
    }
    return [remark for remark, applies in needed.items() if applies]
