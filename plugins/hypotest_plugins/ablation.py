"""Ablation: are the nodes necessary, sufficient (faithful) and minimal?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import hypotest as ht
from hypotest_plugins import suggestions
from hypotest_plugins.controls import controls_of, for_each, source_for
from hypotest_plugins.saturation import Score
from hypotest_plugins.shapes import isolable
from hypotest_plugins.signs import limits
from hypotest_plugins.vacuous import unless_vacuous

SOURCES = {"resample": "corrupt", "mean": "mean", "zero": "zero"}


def _redundant(value: Any, _: ht.Node) -> bool:
    if not isinstance(value, bool):
        raise ht.InputError(f"redundant is True or False, not {value!r}.")
    return value


@dataclass(frozen=True)
class Beside(ht.Recovery):
    """The sites that are `held` stay in every circuit: those of the graph's features, which are isolated apart."""

    held: tuple[ht.Site, ...] = ()

    def isolate(self, sites: Sequence[ht.Site]) -> ht.Isolate:
        return super().isolate([*sites, *self.held])


@dataclass(frozen=True)
class Ablation(ht.Experiment):
    """`method` is "resample" (the corrupt prompt's values), "mean" or "zero". Thresholds are shares of the gap."""

    name = "ablation"
    claims = ("necessary", "sufficient", "minimal")
    node_attributes = (ht.Attribute("redundant", _redundant, needs_check=False),)
    rank = 2

    method: str = "resample"
    necessary: float = 0.3
    band: tuple[float, float] = (0.7, 1.3)
    minimal: float = 0.02

    def __post_init__(self) -> None:
        if self.method not in SOURCES:
            raise ht.InputError(f"Ablation's method is 'resample', 'mean' or 'zero', not {self.method!r}.")

    @property
    def needs_corrupt(self) -> bool:
        return self.method == "resample"

    def default_claims(self, circuit: ht.Circuit) -> Sequence[str]:
        if not circuit.parts:
            return []
        return ["necessary", "sufficient", "minimal"] if isolable(circuit) else ["necessary"]

    def variants(self) -> dict[str, ht.Experiment]:
        return {method: replace(self, method=method) for method in SOURCES if method != self.method}

    def checks(self, hypothesis: ht.Hypothesis) -> Iterator[ht.Check]:
        circuit = hypothesis.circuit
        if not circuit.parts:
            return
        held = tuple(site for node in circuit.with_role("features") for site in node.sites if site.isolable)
        recovery, merged = Beside(SOURCES[self.method], circuit.mlps_given, held), circuit.merged()
        drop = partial(knocked_out, source=recovery.source)
        if {"sufficient", "minimal"} & set(hypothesis.claims):
            ht.Isolate(merged)  # refuses a graph that cannot be isolated
        method = f"Ablation: {self.method}."
        check = partial(ht.Check, uses="means" if self.method == "mean" else None, scope=method)
        whole = partial(check, controls=controls_of(merged, hypothesis.architecture), about=circuit.parts)
        vacuous, unless_whole = unless_vacuous(merged.sites()), unless_vacuous(merged.sites(), patched=False)
        yield check(
            "necessary",
            "all nodes",
            drop,
            merged,
            above=self.necessary,
            notes=vacuous,
            mend=partial(suggestions.backups, recovery=recovery, sites=merged.sites()),
            runs=lambda _, graph: {"knocked out": _knock_out(graph, recovery.source)},
            about=circuit.parts,
        )
        score = Score(drop, merged, "the drop when they are knocked out", vacuous)
        yield whole("necessary", "all nodes", score, merged, notes=score.notes)
        yield whole(
            "sufficient",
            "all nodes",
            partial(recovered, recovery=recovery),
            merged,
            above=self.band[0],
            below=self.band[1],
            gap=recovery.gap,
            recovery=True,
            notes=unless_whole,
            mend=partial(suggestions.missing, recovery=recovery, sites=merged.sites()),
        )
        signs = {sites: node.sign for node in circuit.parts for sites in _members(node)}
        for node in circuit.parts:
            grouped = f"The redundant group {node.name} is tested as one." if node.attributes.get("redundant") else None
            for sites in _members(node):
                yield check(
                    "minimal",
                    node.name if len(sites) == len(node.sites) else f"{sites[0]} in {node.name}",
                    partial(recovery.lost_without, sites=merged.sites()),
                    sites,
                    **limits(node.sign, self.minimal),
                    gap=recovery.gap,
                    notes=unless_whole,
                    mend=partial(suggestions.padding, recovery=recovery, groups=signs, own=sites, least=self.minimal),
                    about=[node],
                    covers=["sign"],
                    scope=grouped or method,
                )


def _members(node: ht.Node) -> list[tuple[ht.Site, ...]]:
    """What `minimal` leaves out in turn: each site, or a redundant group as one."""
    return [node.sites] if node.attributes.get("redundant") else [(site,) for site in node.sites]


def knocked_out(lab: ht.Lab, circuits: Sequence[ht.Circuit], strength: float = 1.0, *, source: str) -> np.ndarray:
    return lab.run() - lab.run_many([_knock_out(circuit, source, strength) for circuit in circuits])


def _knock_out(circuit: ht.Circuit, source: str, strength: float = 1.0) -> ht.Patch:
    return ht.Patch(circuit.sites(), source_for(circuit, source), strength)


def recovered(lab: ht.Lab, circuits: Sequence[ht.Circuit], recovery: ht.Recovery) -> np.ndarray:
    runs: list[Any] = for_each(
        circuits,
        intact=lambda graphs: [recovery.isolate(graph.sites()) for graph in graphs],
        perturbed=lambda patch: [recovery.isolate(()), patch],
    )
    return recovery.effects(lab, runs)


@ht.hookimpl
def hypotest_experiments() -> list[ht.Experiment]:
    return [Ablation()]
