"""Lists of edge names, as auto-circuit prints them: `Resid Start->A0.0.Q`, `A0.0->MLP 0`, `A9.9->Resid End`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import networkx as nx

from hypotest.core.errors import InputError, located
from hypotest.data.circuits.edges import Wire, graph_of, parse_wire


def from_lines(text: str, top: int | None) -> nx.DiGraph:
    """One name a line. Empty lines and those that start with # are skipped."""
    wires = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith("#"):
            with located(f"line {number}"):
                wires.append(parse_wire(line))
    return graph_of(_once_each(wires), top)


def from_list(names: list[Any], top: int | None) -> nx.DiGraph:
    return graph_of(_once_each([parse_wire(name) for name in names]), top)


def from_mapping(values: Mapping[str, Any], top: int | None) -> nx.DiGraph:
    """Each name has a score, or true or false for whether it is kept."""
    wires = [
        parse_wire(name, kept=value) if isinstance(value, bool) else parse_wire(name, value, kept=False)
        for name, value in values.items()
    ]
    return graph_of(wires, top)


def _once_each(wires: list[Wire]) -> list[Wire]:
    """auto-circuit gives the edges at different positions one name."""
    for wire, count in Counter(wires).most_common(1):
        if count > 1:
            raise InputError(
                f"an edge from {wire.sender} to {wire.receiver} is listed {count} times, as in a circuit with an edge "
                "for each position. Names do not say which positions. List it once to keep it at all of them."
            )
    return wires
