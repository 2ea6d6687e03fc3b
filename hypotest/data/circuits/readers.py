"""The built-in circuit readers, as a plugin: tells the formats apart, by extension and then by content."""

import pickle
from pathlib import Path
from typing import Any

import networkx as nx

from hypotest.core.errors import InputError, located
from hypotest.core.hooks import hookimpl
from hypotest.core.input_files import json_values, read_text, reading
from hypotest.data.circuits import acdc, graphs, mib, names, viewer

MAX_MEGABYTES = 300  # MIB JSON with every edge of an 8B model has about 120.
PICKLED_GRAPH = "circuit-tracer's .pt graphs are not read. Give the JSON that its create_graph_files writes."


@hookimpl(trylast=True)
def hypotest_read_circuit(path: Path, top: int | None) -> nx.DiGraph | viewer.Contents | None:
    """An attribution graph stays as its contents, since `read_circuit` has more to say on how those are read."""
    with reading(path, MAX_MEGABYTES), located(str(path)):
        match path.suffix.lower():
            case ".json":
                values = [value for _, value in json_values(read_text(path))]
                return _from_data(values[0], top) if len(values) == 1 else None
            case ".pt" | ".pth":
                return _from_data(_torch_data(path), top)
            case ".graphml":
                return graphs.from_graphml(path, top)
            case ".txt":
                return names.from_lines(read_text(path), top)
    return None


def _from_data(data: Any, top: int | None) -> nx.DiGraph | viewer.Contents | None:
    match data:
        case {"metadata": _, "nodes": _} if "directed" not in data:
            return viewer.contents_of(data)
        case {"adjacency_matrix": _}:
            raise InputError(PICKLED_GRAPH)
        case {"edges": dict()}:
            return mib.from_json(data, top)
        case {"src_nodes": _}:
            return mib.from_tensors(data, top)
        case {"nodes": list()}:
            return graphs.from_node_link(data, top)
        case list([str(), *_]):
            return names.from_list(data, top)
        case dict() if any(isinstance(key, str) and "->" in key for key in data):
            return names.from_mapping(data, top)
        case dict() if data and all(isinstance(key, tuple) and len(key) == 4 for key in data):
            return acdc.from_subgraph(data, top)
    return None


def _torch_data(path: Path) -> Any:
    import torch

    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise InputError(
            "it is not a torch file of tensors and plain data, and hypotest never unpickles other objects, since they "
            f"can run code. Save it with to_json or to_pt (EAP-IG), or save_subgraph (ACDC). {PICKLED_GRAPH}"
        ) from error
    except Exception as error:  # torch raises whatever its parser meets in a damaged file.
        raise InputError(f"it is damaged, or torch.save did not write it ({error!r:.120}).") from error
