"""Activation patching: do these nodes carry a real share of the effect, or none?"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

import hypotest as ht
from hypotest_plugins.mending import CANDIDATES, estimates, largest, listed, outsiders, shares, sign_of
from hypotest_plugins.saturation import explained, unsaturated
from hypotest_plugins.vacuous import unless_vacuous

Measure = Callable[[ht.Lab, Sequence[Sequence[ht.Site]]], np.ndarray]


@dataclass(frozen=True)
class ActivationPatching(ht.Experiment):
    """Denoising must recover over `contributes` of the gap; either direction must move it by under `irrelevant`."""

    name = "activation_patching"
    claims = ("contributes", "irrelevant")

    contributes: float = 0.1
    irrelevant: float = 0.05

    def checks(self, hypothesis: ht.Hypothesis) -> Iterator[ht.Check]:
        circuit = hypothesis.circuit
        if not circuit.parts:
            return
        signed = circuit.merged(by_sign=True)
        for group in signed.nodes:
            yield ht.Check(
                "contributes",
                group.name,
                denoised,
                group.sites,
                above=self.contributes if group.sign > 0 else None,
                below=-self.contributes if group.sign < 0 else None,
                notes=unless_vacuous(group.sites),
                mend=partial(self._carriers, group=group, mlps=not circuit.mlps_given),
                about=[node for node in circuit.parts if node.sign == group.sign],
            )
        yield ht.Check(
            "contributes",
            "all nodes",
            signed_effect,
            signed,
            controls=ht.matched_controls(signed, hypothesis.architecture),
            notes=explained(unless_vacuous(*(group.sites for group in signed.nodes))),
            about=circuit.parts,
        )
        for direction, measure in (("denoising", denoised), ("noising", noised)):
            yield ht.Check(
                "irrelevant",
                f"all nodes, {direction}",
                measure,
                circuit.sites(),
                above=-self.irrelevant,
                below=self.irrelevant,
                mend=partial(self._culprits, measure=measure, sites=circuit.sites()),
                about=circuit.parts,
            )

    def _carriers(self, lab: ht.Lab, group: ht.Node, mlps: bool) -> list[str]:
        """The sign that the group really has, or else the components that do carry such an effect."""
        (own,) = shares(lab, denoised(lab, [group.sites]))
        if group.sign * own < -self.contributes:
            return [f"Denoising the {group.name} recovers {own:+.2f} of the gap, which calls for {sign_of(own)}."]
        candidates = largest(estimates(lab, outsiders(lab, group.sites, mlps)), group.sign)
        found = largest(_alone(lab, denoised, list(candidates)), group.sign)
        return [f"Denoised alone, these carry the effect: {listed(found)}."] * bool(found)

    def _culprits(self, lab: ht.Lab, measure: Measure, sites: Sequence[ht.Site]) -> list[str]:
        """Those of several sites that make a difference on their own."""
        if len(sites) == 1:
            return []
        if len(sites) > CANDIDATES:
            guesses = ht.instruments.first_order(lab, dict.fromkeys(site.at for site in sites), steps=1)
            sites = sorted(sites, key=lambda site: -abs(guesses.get(site, np.inf)))[:CANDIDATES]
        found = {site: effect for site, effect in _alone(lab, measure, sites).items() if abs(effect) > self.irrelevant}
        return [f"These make a difference, each on its own: {listed(found)}."] * bool(found)


def _alone(lab: ht.Lab, measure: Measure, sites: Sequence[ht.Site]) -> dict[ht.Site, float]:
    return dict(zip(sites, shares(lab, measure(lab, [[site] for site in sites])), strict=True)) if sites else {}


def denoised(lab: ht.Lab, groups: Sequence[Sequence[ht.Site]]) -> np.ndarray:
    return lab.run_many([ht.Patch(sites, source="clean") for sites in groups], on="corrupt") - lab.run(on="corrupt")


def noised(lab: ht.Lab, groups: Sequence[Sequence[ht.Site]]) -> np.ndarray:
    return lab.run() - lab.run_many([ht.Patch(sites, source="corrupt") for sites in groups])


def signed_effect(lab: ht.Lab, circuits: Sequence[ht.Circuit]) -> np.ndarray:
    """The positive nodes' effect minus the negative nodes'. Patched together, they would hide each other."""
    total = np.zeros((len(circuits), len(lab)))
    for group in circuits[0].nodes:
        groups = [circuit[group.name].sites for circuit in circuits]
        total += unsaturated(lab, groups, denoised) if group.sign > 0 else -denoised(lab, groups)
    return total


@ht.hookimpl
def hypotest_experiments() -> list[ht.Experiment]:
    return [ActivationPatching()]
