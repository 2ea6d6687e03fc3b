"""Reads a circuit file as a graph, and writes a graph as a circuit file."""

from collections.abc import Iterable
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import networkx as nx

from hypotest.core.errors import InputError, choose, located
from hypotest.core.graph import as_written, circuit_of
from hypotest.core.record_files import write_atomically
from hypotest.data.circuits import graphs, mib, supernodes, viewer, viewer_writing

if TYPE_CHECKING:
    from hypotest.core.registry import Registry


def read_circuit(
    path: str | PathLike[str],
    top: int | None = None,
    plugins: "Registry | Iterable[Any]" = (),
    *,
    transcoder: Any = None,
    pinned: bool = False,
    groups: bool = True,
) -> nx.DiGraph:
    """The graph in a file of EAP-IG, MIB, ACDC, auto-circuit, circuit-tracer, NetworkX or a plugin.

    `top` keeps that many edges, those of largest absolute score, whichever the file marks as kept. The graph's
    attributes `file` and `top` say where it came from.

    In an attribution graph, features are those of `transcoder`, and supernodes are `groups`. `pinned` keeps only the
    pinned nodes and supernodes, and `top` the most influential features.
    """
    from hypotest.core.registry import registry_of

    if top is not None and (isinstance(top, bool) or not isinstance(top, Integral) or top < 1):
        raise InputError(f"top is a number of edges, from 1, not {top!r}.")
    graph = (registry := registry_of(plugins)).read_circuit(Path(path), top)
    with located(str(path)):
        if graph is None:
            raise InputError(
                "it is in no known circuit format. The formats are EAP-IG and MIB (.json, .pt), ACDC's save_subgraph "
                "(.pth), auto-circuit's edge names (.json, .txt), circuit-tracer's and Neuronpedia's graphs (.json), "
                "GraphML (.graphml) and node-link JSON (.json)."
            )
        if isinstance(graph, viewer.Contents):
            graph = supernodes.graph_from(graph, top, transcoder, pinned, groups)
        elif transcoder is not None or pinned:
            raise InputError("transcoder= (--transcoder) and pinned= go with an attribution graph, and this is none.")
        else:
            circuit_of(graph, registry)
    _forget_origin(graph)
    graph.graph["file"] = Path(path).name
    if top is not None:
        graph.graph["top"] = int(top)
    return graph


def write_circuit(
    graph: nx.DiGraph,
    path: str | PathLike[str],
    *,
    layers: int | None = None,
    heads: int | None = None,
    width: int | None = None,
    parallel: bool | None = None,
) -> None:
    """Write MIB JSON (`.json`) or GraphML (`.graphml`). What the format cannot hold is an error.

    A graph of transcoder features goes into `.json` in the format of circuit-tracer's viewer, which needs `layers`.
    MIB JSON needs the model's `layers`, `heads` and `width`, and `parallel=True` if a block's MLP runs beside its
    heads. Each defaults to the graph attribute of its name, which a graph read from such a file has.
    """
    suffix = Path(path).suffix.lower()
    given = {"layers": layers, "heads": heads, "width": width, "parallel": parallel}
    with located(f"cannot write {path}"):
        choose("extension", suffix, (".json", ".graphml"))
        if not isinstance(graph, nx.DiGraph):
            raise InputError(f"write_circuit takes a networkx DiGraph or MultiDiGraph, not {type(graph).__name__}.")
        graph = graph.copy()
        _forget_origin(graph)
        graph.graph |= {key: value for key, value in given.items() if value is not None}
        as_written(graph)
        if suffix == ".json" and viewer_writing.has_features(graph):
            content: str | bytes = viewer_writing.to_json(graph, Path(path).stem)
        else:
            content = mib.to_json(graph) if suffix == ".json" else graphs.to_graphml(graph)
    write_atomically(Path(path), content)


def _forget_origin(graph: nx.DiGraph) -> None:
    """`file` and `top` describe one reading, and are no part of the circuit."""
    for key in ("file", "top"):
        graph.graph.pop(key, None)
