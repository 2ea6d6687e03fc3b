"""The hooks that plugins implement. The built-in experiments, metrics, readers and families use them too."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    import networkx as nx

    from hypotest.lab.metrics import Metric
    from hypotest.models.family import Family
    from hypotest.plan.checks import Experiment

hookspec = pluggy.HookspecMarker("hypotest")
hookimpl = pluggy.HookimplMarker("hypotest")


@hookspec
def hypotest_experiments() -> Iterable[Experiment] | None:
    """Return experiments, each with its default options."""


@hookspec
def hypotest_metrics() -> Iterable[Metric] | None:
    """Return metrics, which hypotheses can then name."""


@hookspec
def hypotest_families() -> Iterable[Family] | None:
    """Return adapters for model families."""


@hookspec(firstresult=True)
def hypotest_read_circuit(path: Path, top: int | None) -> nx.DiGraph | None:
    """Return the graph in a circuit file, or None if the file is not in this plugin's format."""
