"""The hooks that plugins implement. The built-in experiments, metrics, readers and families use them too."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    import networkx as nx

hookspec = pluggy.HookspecMarker("hypotest")
hookimpl = pluggy.HookimplMarker("hypotest")


@hookspec
def hypotest_experiments() -> Iterable[Any] | None:
    """Return `ht.Experiment` objects, each with its default options."""


@hookspec
def hypotest_metrics() -> Iterable[Any] | None:
    """Return `ht.Metric` objects, which hypotheses can then name."""


@hookspec
def hypotest_families() -> Iterable[Any] | None:
    """Return `ht.Family` objects, one for each kind of model."""


@hookspec(firstresult=True)
def hypotest_read_circuit(path: Path, top: int | None) -> nx.DiGraph | None:
    """Return the graph in a circuit file, or None if the file is not in this plugin's format."""
