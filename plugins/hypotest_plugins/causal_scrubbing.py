"""Causal scrubbing (Chan et al. 2022): does the job survive every resampling that the graph allows?"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

import hypotest as ht
from hypotest_plugins.controls import controls_of, for_each
from hypotest_plugins.donors import Donors, Draws
from hypotest_plugins.shapes import WHOLE, isolable, roles_of
from hypotest_plugins.vacuous import unless_unrivalled, whole_wiring

if TYPE_CHECKING:
    from torch import Tensor

    Values = dict[ht.Site, Tensor]

MOST_PATHS = 1000
MOST_LACKING = 0.2


@dataclass(frozen=True)
class CausalScrubbing(ht.Experiment):
    """The scrubbed model must recover a share within `band` of the way from permuted labels to the clean run."""

    name = "causal_scrubbing"
    claims = ("scrubbed",)
    needs_corrupt = True
    node_attributes = (ht.Attribute("depends_on", lambda value, _: ht.Attribute.listed(value)),)
    rank = 4

    band: tuple[float, float] = (0.7, 1.3)

    def default_claims(self, circuit: ht.Circuit) -> list[str]:
        whole = not circuit.with_role("direction") and all(roles_of(circuit, edge) <= WHOLE for edge in circuit.edges)
        return ["scrubbed"] if circuit.complete and isolable(circuit) and whole else []

    def checks(self, hypothesis: ht.Hypothesis) -> Iterator[ht.Check]:
        circuit = hypothesis.circuit
        _check_columns(circuit, hypothesis.task)
        if "scrubbed" not in hypothesis.claims:
            return
        _check_graph(circuit)
        scrubber, paths = Scrubber(circuit), _paths(circuit)
        yield ht.Check(
            "scrubbed",
            "the graph",
            scrubber.recovered,
            circuit,
            above=self.band[0],
            below=self.band[1],
            controls=controls_of(circuit, hypothesis.architecture),
            gap=scrubber.gap,
            notes=scrubber.notes,
            recovery=True,
            about=[*(n for n in circuit.nodes if paths[n.name]), *(e for e in circuit.edges if paths[e.receiver])],
            covers=["depends_on"],
            uses="donors",
            scope="Only the first generated token is scrubbed." if hypothesis.generates else None,
        )


def _paths(circuit: ht.Circuit) -> Counter[str]:
    """How many paths lead from each node to the logits."""
    paths = Counter(node.name for node in circuit.with_role("logits"))
    order = {node.name: index for index, node in enumerate(circuit.nodes)}
    for edge in sorted(circuit.edges, key=lambda edge: -order[edge.receiver]):
        paths[edge.sender] += paths[edge.receiver]
    return paths


def _check_columns(circuit: ht.Circuit, task: ht.Task) -> None:
    for node in circuit.nodes:
        for column in node.attributes.get("depends_on", ()):
            ht.Attribute.choose(node, "column in depends_on", column, task.variables)


def _check_graph(circuit: ht.Circuit) -> None:
    if not circuit.complete or len(circuit.with_role("logits")) != 1:
        raise ht.InputError("the claim 'scrubbed' needs a path of edges from input to one logits node.")
    if (count := _paths(circuit).total() - 1) > MOST_PATHS:
        raise ht.InputError(
            f"the graph has {count:,} paths to the logits, and causal scrubbing takes up to {MOST_PATHS:,}. Put "
            "components into groups, or claim 'edges_sufficient' in place of 'scrubbed'."
        )
    for edge in circuit.edges:
        if not roles_of(circuit, edge) <= WHOLE:
            raise ht.InputError(
                f"edge {edge}: causal scrubbing cannot follow a direction or an SAE feature, only whole components."
            )
    for one, other in combinations(circuit.edges, 2):
        if one.receiver == other.receiver and set(one.into) & set(other.into):
            for a, b in ((a, b) for a in circuit[one.sender].sites for b in circuit[other.sender].sites):
                if a.component == b.component and (a.at == b.at or None in (a.at, b.at)):
                    raise ht.InputError(f"edges {one} and {other} both carry {a}, which can take only one donor.")


@dataclass(frozen=True)
class Scrubber:
    """The measurements. Each patches in a resampled final residual stream, and scores the prompt's own answer."""

    circuit: ht.Circuit

    def donors(self, lab: ht.Lab) -> Donors:
        return lab.remember(self, lambda: Donors(lab, self.circuit))

    def permuted(self, lab: ht.Lab) -> np.ndarray:
        """The model's output on a random prompt: what scrubbing leaves of a graph with no edges."""
        return lab.run(ht.Patch(_final(lab), ht.Rows(self.donors(lab).draws.random.tolist())))

    def gap(self, lab: ht.Lab) -> np.ndarray:
        return lab.run() - self.permuted(lab)

    def recovered(self, lab: ht.Lab, circuits: Sequence[ht.Circuit]) -> np.ndarray:
        draws = self.donors(lab).draws
        streams = for_each(
            circuits,
            intact=lambda graphs: [next(iter(values.values())) for values in _scrubbed(lab, graphs, draws)],
            perturbed=lambda patch: lab.read(_final(lab), rows=draws.random, edits=patch),
            like="corrupt",
        )
        return lab.run_many([ht.Patch(_final(lab), stream) for stream in streams]) - self.permuted(lab)

    def notes(self, lab: ht.Lab) -> ht.Notes:
        donors, withhold = self.donors(lab), unless_unrivalled(self.circuit, lab.architecture)
        kind, share = max(donors.lacking.items(), key=lambda item: item[1])
        if all("depends_on" not in node.attributes for node in self.circuit.nodes):
            withhold = whole_wiring(self.circuit, lab.architecture) or withhold
        if share > MOST_LACKING:
            withhold = f"{share:.0%} of the {kind} found no other prompt to take; add rows that agree with each other"
        if not lab.single_token_answers and not isinstance(lab.metric, ht.Generated):
            withhold = "causal scrubbing follows the graph to one next token, and some answers have several"
        facts: dict[str, float | str] = {"paths": _paths(self.circuit).total() - 1, "share without a donor": share}
        if donors.same_shape:
            facts["donors"] = "of the prompt's own shape, as some node covers several tokens"
        return ht.Notes(facts, withhold=withhold)


def _final(lab: ht.Lab) -> ht.Site:
    return ht.Site("resid", lab.architecture.layers, at="END")


def _scrubbed(lab: ht.Lab, circuits: Sequence[ht.Circuit], draws: Draws) -> list[Values]:
    """For each circuit, the scrubbed values of one node on one path."""
    if not circuits:
        return []
    sent = {edge: _scrubbed(lab, circuits, parent) for edge, parent in draws.parents.items()}
    runs = [_runs(c, c[draws.node], {edge: sent[edge][index] for edge in sent}) for index, c in enumerate(circuits)]
    read = iter(lab.read_many([run for listed in runs for run in listed], rows=draws.random))
    return [{site: value for sites, _ in own for site, value in zip(sites, next(read), strict=True)} for own in runs]


def _runs(
    circuit: ht.Circuit, node: ht.Node, sent: dict[ht.Edge, Values]
) -> list[tuple[list[ht.Site], list[ht.PatchPath]]]:
    """The runs, on the node's random rows, that give its scrubbed values.

    Each sublayer has its own, so that the members of a group do not see each other.
    """
    sublayers: dict[tuple[str, int], list[ht.Site]] = defaultdict(list)
    for site in node.sites:
        sublayers[site.kind, site.layer].append(site)
    runs = []
    for (kind, _), sites in sublayers.items():
        ports: dict[tuple[ht.Edge, ...], str] = defaultdict(str)
        for port in "qkv":
            ports[tuple(edge for edge in sent if port in edge.into or kind != "head")] += port
        sources = {
            into: {s: value for edge in edges for s, value in sent[edge].items()} for edges, into in ports.items()
        }
        paths = [ht.PatchPath(list(s), sites, into, circuit.mlps_given, s) for into, s in sources.items() if s]
        runs.append((sites, paths))
    return runs


@ht.hookimpl
def hypotest_experiments() -> list[ht.Experiment]:
    return [CausalScrubbing()]
