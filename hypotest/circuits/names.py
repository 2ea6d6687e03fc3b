"""Lists of edge names, as auto-circuit prints them: `Resid Start->A0.0.Q`, `A0.0->MLP 0`, `A9.9->Resid End`."""

from collections.abc import Mapping
from typing import Any

import networkx as nx

from hypotest.circuits.edges import graph_of, parse_wire
from hypotest.errors import located


def from_lines(text: str, top: int | None) -> nx.DiGraph:
    """One name a line. Empty lines and those that start with # are skipped."""
    wires = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith("#"):
            with located(f"line {number}"):
                wires.append(parse_wire(line))
    return graph_of(wires, top)


def from_list(names: list[Any], top: int | None) -> nx.DiGraph:
    return graph_of([parse_wire(name) for name in names], top)


def from_mapping(values: Mapping[str, Any], top: int | None) -> nx.DiGraph:
    """Each name has a score, or true or false for whether it is kept."""
    wires = [
        parse_wire(name, kept=value) if isinstance(value, bool) else parse_wire(name, value, kept=False)
        for name, value in values.items()
    ]
    return graph_of(wires, top)
