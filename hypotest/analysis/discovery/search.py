"""From a task to a hypothesis: attribution, then pruning under exact checks."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from hypotest.analysis.attribution_graphs.building import Layers, Positions
from hypotest.analysis.discovery.features import FEATURES, NODES, feature_graph
from hypotest.analysis.discovery.graphs import edge_graph, node_graph
from hypotest.analysis.discovery.objective import Objective, Worths
from hypotest.analysis.discovery.positions import starting_sites
from hypotest.analysis.discovery.pruning import Pruning
from hypotest.analysis.discovery.rows import FEWEST_TO_SEARCH, search_rows
from hypotest.analysis.discovery.wiring import wire
from hypotest.core.circuit import Edge
from hypotest.core.errors import InputError, check_count
from hypotest.core.sites import Site
from hypotest.core.wording import counted
from hypotest.data.prompts import Prompt
from hypotest.data.task import Task
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.lab.lab import Lab

ROWS, TOLERANCE, WIDEST_TOLERANCE = 64, 0.04, 0.3
GENERATED_ROWS = 1600  # as many as a verdict may draw, so that positions are checked in all of them
MANY_SITES = 200  # above this, a round drops half of the sites, and below it a quarter


@dataclass(frozen=True)
class Discovery:
    """A circuit that is yet to be tested. `recovery` and `worths` are exact, on the rows that found it.

    `fresh` counts the task's pairs that are left to test on; it is None for a generator. With edges, `recovery` is
    that of the edges alone, and `effects` has what each carries. For features, the graph's `score`s are estimates,
    and `recovery` is not measured.
    """

    hypothesis: Hypothesis
    recovery: float
    worths: Worths
    found_on: list[Prompt]
    fresh: int | None
    effects: dict[Edge, float] = field(default_factory=dict)


def discover(
    model: Any,
    task: Task,
    *,
    rows: int = ROWS,
    tolerance: float = TOLERANCE,
    mlps: bool = False,
    edges: bool = False,
    progress: Callable[[str], None] = lambda _: None,
    **options: Any,
) -> Discovery:
    """Find a small set of heads, each at its positions, that does the task with all other heads resampled.

    The search uses at most `rows` rows, on which recovery stays within `tolerance` of 1. `mlps` searches the MLPs too,
    which are otherwise given. `edges` goes on to join the sites by edges, from the input to the logits. `progress` gets
    a line for each round. Other options are those of `ht.Lab`.
    """
    if not isinstance(tolerance, Real) or not 0 < tolerance < WIDEST_TOLERANCE:
        raise InputError(f"tolerance is a share of the gap between 0 and {WIDEST_TOLERANCE}, not {tolerance!r}.")
    lab, found_on, fresh = _to_search(model, task, rows, options)
    progress(f"Searching on {len(lab)} rows")
    recovery, worths = _pruned(measure := Objective(lab, mlps), tolerance, progress)
    graph, effects, claims, joined = node_graph(worths, mlps), dict[Edge, float](), ["sufficient"], ""
    if edges:
        wiring = wire(measure.lab, worths, mlps, progress)
        if len(kept := wiring.circuit.sites()) < len(worths):
            worths = measure.worths(kept)
        (graph, effects), recovery = edge_graph(wiring), wiring.recovery
        claims, joined = ["wired", "edges_sufficient"], f" along {counted(len(effects), 'edge')}"
    hypothesis = Hypothesis(
        f"The task {task.name} is done by {size_of(list(worths))}{joined}, with all others taken from the corrupt "
        "prompt.",
        **{"model": model, "task": task, "graph": graph, "claims": claims, "found_on": found_on, **_settings(options)},
    )
    return Discovery(hypothesis, recovery, worths, found_on, fresh, effects)


def discover_features(
    model: Any,
    task: Task,
    transcoder: Any,
    *,
    rows: int = ROWS,
    layers: Layers = None,
    at: Positions = None,
    nodes: int = NODES,
    features: int = FEATURES,
    insist: bool = False,
    **options: Any,
) -> Discovery:
    """`feature_graph` on at most `rows` rows, as a hypothesis. Other options are those of `ht.Lab`."""
    lab, found_on, fresh = _to_search(model, task, rows, options)
    graph = feature_graph(lab, transcoder, layers=layers, at=at, nodes=nodes, features=features, insist=insist)
    groups = [own for _, own in graph.nodes(data="features") if own]
    joined = f", along {counted(len(graph.edges), 'edge')}" * bool(graph.edges)
    claims = ["contributes", *["wired"] * bool(graph.edges)]
    hypothesis = Hypothesis(
        f"The task {task.name} runs through {counted(sum(map(len, groups)), 'transcoder feature')} in "
        f"{counted(len(groups), 'group')}{joined}.",
        **{"model": model, "task": task, "graph": graph, "claims": claims, "found_on": found_on, **_settings(options)},
    )
    return Discovery(hypothesis, math.nan, {}, found_on, fresh)


def _to_search(model: Any, task: Task, rows: int, options: dict[str, Any]) -> tuple[Lab, list[Prompt], int | None]:
    """A lab of the rows to search on, their clean prompts, and how many pairs stay fresh."""
    check_count("rows", rows, FEWEST_TO_SEARCH)
    generated = isinstance(task, Task) and task.generated
    lab = Lab(model, task.take(GENERATED_ROWS + 4 * rows) if generated else task, **options)
    lab.architecture.check_family("discovery")
    lab.task.require("corrupt", "discovery")
    chosen, fresh = search_rows(lab, rows)
    return lab.select(chosen), [lab.task.rows[row]["clean"] for row in chosen], None if generated else fresh


def _settings(options: dict[str, Any]) -> dict[str, Any]:
    """The lab's options that a hypothesis has too."""
    return {name: options[name] for name in ("metric", "tokenizer", "revision", "dtype", "backend") if name in options}


def _pruned(measure: Objective, tolerance: float, progress: Callable[[str], None]) -> tuple[float, Worths]:
    """Two passes: the first keeps sites that matter in the whole model or in the circuit, the second the latter."""
    sites = starting_sites(measure, tolerance)
    attributions = measure.estimates(sites, isolated=False)
    pruning = Pruning(measure, sites, tolerance, floors=attributions)
    pruning.step(attributions, 0.5)
    worths = measure.estimates(pruning.sites)
    for _ in range(2):
        while pruning.step(worths, 0.5 if len(pruning.sites) > MANY_SITES else 0.25):
            if len(pruning.sites) < len(worths):
                progress(f"{size_of(pruning.sites)} at {len(pruning.sites)} sites: recovery {pruning.recovery:.2f}")
                worths = measure.estimates(pruning.sites)
        pruning.floors.clear()
    progress(f"Leaving out each of {len(pruning.sites)} sites in turn")
    return pruning.recovery, measure.worths(pruning.sites)


def size_of(sites: list[Site]) -> str:
    """Such as "12 heads and 1 MLP". A component counts once, at however many positions."""
    kinds = [component.kind for component in {site.component for site in sites}]
    counts = {"head": kinds.count("head"), "MLP": kinds.count("mlp")}
    return " and ".join(f"{count} {word}{'s' * (count > 1)}" for word, count in counts.items() if count)
