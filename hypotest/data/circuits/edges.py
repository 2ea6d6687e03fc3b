"""The edges that a circuit file lists: their names, which of them to keep, and the graph that they make."""

import heapq
import math
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import networkx as nx

from hypotest.core.errors import InputError
from hypotest.core.sites import Site, parse_site

Key = TypeVar("Key")

_STREAM_ENDS = {"resid start": "input", "resid end": "logits"}


class Wire(NamedTuple):
    """One edge of a file. `into` is "" unless the receiver has heads, and `kept` is None where the file is silent."""

    sender: Site
    receiver: Site
    into: str = ""
    score: float | None = None
    kept: bool | None = None


@lru_cache(maxsize=16384)
def parse_end(name: str) -> tuple[Site, str]:
    """A sender or receiver as EAP-IG (`a9.h9<q>`) or auto-circuit (`A9.9.Q`) spells it, and its ports."""
    text, port = name.strip(), ""
    if match := re.fullmatch(r"(.+)(?:<([qkv])>|\.([qkv]))", text, re.IGNORECASE):
        text, port = match[1], (match[2] or match[3]).lower()
    site = parse_site(_STREAM_ENDS.get(text.lower(), text))
    if site.kind in ("head", "attention"):
        return site, port or "qkv"
    if port:
        raise InputError(f"{name!r} names the port {port}, and only heads have ports.")
    return site, ""


def parse_wire(name: Any, score: Any = None, kept: Any = None) -> Wire:
    """The edge called `sender->receiver`."""
    ends = name.split("->") if isinstance(name, str) else []
    if len(ends) != 2:
        raise InputError(f"{name!r:.80} is not an edge's name, such as 'm0->a9.h9<q>' or 'MLP 0->A9.9.Q'.")
    try:
        (sender, out_of), (receiver, into) = parse_end(ends[0]), parse_end(ends[1])
        if sender.kind == "logits" or receiver.kind == "input" or len(out_of) == 1:
            raise InputError("the sender comes first, and no edge leaves the logits or a port, or enters the input.")
        if kept not in (None, True, False):
            raise InputError(f"in_graph is true or false, not {kept!r}.")
        return Wire(sender, receiver, into, score_of(score), kept)
    except InputError as error:  # Cheaper than `located`, for files of a million edges.
        raise InputError(f"edge {name!r}: {error}") from None


def score_of(value: Any) -> float | None:
    """A score as a number. Files hold 0 or NaN for the edges that were never scored, and both give None."""
    if not isinstance(value, int | float | None):
        raise InputError(f"a score is a number, not {value!r:.80}.")
    return float(value) if value and not math.isnan(value) else None


def strongest(scores: Mapping[Key, float | None], top: int) -> set[Key]:
    """The `top` keys of largest absolute score. Of equals, the earlier one wins."""
    sizes = {key: abs(score) for key, score in scores.items() if score is not None}
    if not sizes:
        raise InputError("its edges have no scores, so there is no top to take. Leave out top= (--top).")
    if top > len(sizes):
        raise InputError(f"top={top} asks for more than the {len(sizes)} edges that have a score.")
    return set(heapq.nlargest(top, sizes, key=sizes.__getitem__))


def chosen(wires: Sequence[Wire], top: int | None) -> list[Wire]:
    """The `top` edges by score; else those that the file marks as kept; else all of a plain list."""
    if top is not None:
        return [wires[index] for index in sorted(strongest(dict(enumerate(wire.score for wire in wires)), top))]
    if kept := [wire for wire in wires if wire.kept]:
        return kept
    if any(wire.score is not None for wire in wires):
        raise InputError(
            "it has scores, but marks no edge as kept. Pass top=N (--top N) to keep the N of largest absolute score."
        )
    if not wires or any(wire.kept is not None for wire in wires):
        raise InputError("it keeps no edge, and scores none.")
    return list(wires)


def _listed_size(wires: Sequence[Wire]) -> dict[str, int]:
    """A file that marks or scores an edge from every head to the logits lists a whole model, and so gives its size."""
    heads = {w.sender for w in wires if w.receiver.kind == "logits" and w.sender.kind == "head" and w.kept is not None}
    if not heads:
        return {}
    sites = {site for wire in wires for site in (wire.sender, wire.receiver)}
    size = {"layers": 1 + max(site.layer for site in sites), "heads": 1 + max(site.head for site in sites)}
    return size if min(size.values()) > 1 and len(heads) == size["layers"] * size["heads"] else {}


def graph_of(wires: Sequence[Wire], top: int | None, **attributes: Any) -> nx.DiGraph:
    """The chosen edges as a graph. The ports between one pair are one edge, unless their scores differ."""
    ports: dict[tuple[Site, Site, float | None], set[str]] = {}
    for wire in chosen(wires, top):
        ports.setdefault((wire.sender, wire.receiver, wire.score), set()).update(wire.into)
    parallel_edges = len({key[:2] for key in ports}) < len(ports)
    graph = (nx.MultiDiGraph if parallel_edges else nx.DiGraph)(mlps="ablated", **_listed_size(wires) | attributes)
    for (sender, receiver, score), letters in ports.items():
        data = {"into": "".join(sorted(letters, key="qkv".index)), "score": score}
        graph.add_edge(str(sender), str(receiver), **{key: value for key, value in data.items() if value})
    return graph
