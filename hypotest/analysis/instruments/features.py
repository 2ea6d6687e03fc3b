"""An attribution graph, as a ranking of its nodes."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from hypotest.analysis import attribution_graphs
from hypotest.analysis.instruments.readout import Readout
from hypotest.core.errors import InputError
from hypotest.core.wording import counted
from hypotest.data.circuits.units import Unit
from hypotest.lab.lab import Lab


def attribute_features(
    lab: Lab,
    transcoder: Any,
    *,
    row: int | None = None,
    layers: int | Iterable[int] | None = None,
    at: str | None = None,
    max_features: int | None = None,
    node_threshold: float = 0.8,
    edge_threshold: float = 0.98,
    insist: bool = False,
    graph: str | PathLike[str] | None = None,
) -> Readout:
    """Build `ht.attribution_graph`, prune it, and rank its features and errors. `graph` is a file for its JSON."""
    attribution_graphs.graph.check_thresholds(node_threshold, edge_threshold)
    if graph is not None and Path(graph).suffix.lower() != ".json":
        raise InputError(f"a graph's file ends in .json, and {graph} does not.")
    whole = attribution_graphs.attribution_graph(
        lab, transcoder, row=row, layers=layers, at=at, max_features=max_features, insist=insist
    )
    pruned = whole.pruned(node_threshold, edge_threshold)
    kept, rows = {node.name for node in pruned.nodes}, whole.viewer.get("rows")
    shown = [number for number, node in enumerate(whole.nodes) if node.name in kept and node.kind != "logit"]
    names = [_name(whole.nodes[number], whole.viewer["positions"]) for number in shown]
    output = int(whole.outputs.argmax())
    columns = {
        "activation": np.array([whole.nodes[number].activation for number in shown], dtype=float),
        "to output": whole.weights[output, shown].cpu().double().numpy(),
    }
    edges, features = int(pruned.changes.count_nonzero()), int(pruned.marks("feature").sum())
    notes = [
        f"Of {whole.active:,} active features, {int(whole.marks('feature').sum()):,} were traced. The pruned graph has "
        f"{features:,}, and {counted(edges, 'edge')}.",
        f"Replacement score {whole.replacement_score:.2f}, completeness score {whole.completeness_score:.2f}.",
        f"'to output' is the weight of the direct edge into: {whole.nodes[output].label}.",
    ]
    if rows and lab.task.has_corrupt:
        columns["its change"] = whole.changes[output, shown].cpu().double().numpy()
        notes.append("Weights are means over the clean prompts. Influence goes by their change from the corrupt ones.")
    if graph is not None:
        pruned.save(graph)
        notes.append(f"Graph: {graph}")
    title = f"Attribution graph ({counted(rows, 'prompt') if rows else repr(whole.viewer['prompt'])})"
    values = whole.influence[shown].cpu().double().numpy()
    return Readout(title, "influence", {"node": names}, np.array(names), values, columns=columns, notes=notes)


def _name(node: Unit, positions: list[str]) -> str:
    return node.site(positions) + {"feature": f" feature {node.number}", "error": " error"}.get(node.kind, "")
