"""Activation patching (interchange interventions): do these nodes carry a real share of the effect, or none?"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

import hypotest as ht
from hypotest_plugins.controls import controls_of, source_for
from hypotest_plugins.saturation import Score
from hypotest_plugins.signs import limits
from hypotest_plugins.suggestions import CANDIDATES, estimates, largest, listed, outsiders, shares, sign_of
from hypotest_plugins.vacuous import unless_vacuous

Measure = Callable[[ht.Lab, Sequence[Sequence[ht.Site]]], np.ndarray]
NEEDED = 0.3  # the drop from which to suggest the claim `necessary`


@dataclass(frozen=True)
class ActivationPatching(ht.Experiment):
    """Denoising must recover over `contributes` of the gap; patches must move a prompt by under `irrelevant`."""

    name = "activation_patching"
    claims = ("contributes", "irrelevant")
    needs_corrupt = True
    rank = 1

    contributes: float = 0.1
    irrelevant: float = 0.05

    def default_claims(self, circuit: ht.Circuit) -> list[str]:
        return ["contributes"] if circuit.parts else []

    def checks(self, hypothesis: ht.Hypothesis) -> Iterator[ht.Check]:
        circuit = hypothesis.circuit
        if not circuit.parts:
            return
        signed = circuit.merged(by_sign=True)
        vacuous = unless_vacuous(*(group.sites for group in signed.nodes))
        for group in signed.nodes:
            yield ht.Check(
                "contributes",
                group.name,
                denoised,
                group.sites,
                **limits(group.sign, self.contributes),
                notes=unless_vacuous(group.sites),
                mend=partial(self._carriers, group=group, mlps=not circuit.mlps_given),
                runs=lambda _, sites: {"denoised": ht.Patch(sites, source="clean")},
                on="corrupt",
                about=[node for node in circuit.parts if node.sign == group.sign],
                covers=["sign"],
            )
        negatives = " minus that of the negative ones" * (len(signed.nodes) > 1)
        side = "the" if signed.nodes[0].sign > 0 else "minus the"
        score = Score(
            signed_effect, signed, f"{side} effect of denoising the {signed.nodes[0].name}{negatives}", vacuous
        )
        yield ht.Check(
            "contributes",
            "all nodes",
            score,
            signed,
            controls=controls_of(signed, hypothesis.architecture),
            notes=score.notes,
            about=circuit.parts,
        )
        for direction, measure in (("denoising", denoised), ("noising", noised)):
            yield ht.Check(
                "irrelevant",
                f"all nodes, {direction}",
                measure,
                circuit.sites(),
                below=self.irrelevant,
                absolute=True,
                mend=partial(self._culprits, measure=measure, sites=circuit.sites()),
                about=circuit.parts,
            )

    def _carriers(self, lab: ht.Lab, group: ht.Node, mlps: bool) -> list[str]:
        """Suggest the opposite sign; or else the claim `necessary`, and other components that carry the effect."""
        (own,) = shares(lab, denoised(lab, [group.sites]))
        if group.sign * own < -self.contributes:
            return [f"Denoising the {group.name} recovers {own:+.2f} of the gap, which calls for {sign_of(own)}."]
        candidates = largest(estimates(lab, outsiders(lab, group.sites, mlps)), group.sign)
        found = largest(_alone(lab, denoised, list(candidates)), group.sign)
        lines = [f"Denoised alone, these carry the effect: {listed(found)}."] if found else []
        if group.sign > 0 and (drop := shares(lab, noised(lab, [group.sites]))[0]) > NEEDED:
            lines.insert(0, f"Noising the {group.name} costs {drop:.2f} of the gap, so try the claim 'necessary'.")
        return lines

    def _culprits(self, lab: ht.Lab, measure: Measure, sites: Sequence[ht.Site]) -> list[str]:
        """Those of several sites that make a difference on their own."""
        if len(sites) == 1 or (len(sites) > CANDIDATES and isinstance(lab.metric, ht.Generated)):
            return []
        if len(sites) > CANDIDATES:
            guesses = np.abs(lab.attribute(sites, steps=1).mean(axis=1))
            sites = [sites[index] for index in np.argsort(-guesses, kind="stable")[:CANDIDATES]]
        effects = measure(lab, [[site] for site in sites])
        sizes = zip(sites, shares(lab, effects), shares(lab, np.abs(effects)), strict=True)
        found = {site: effect for site, effect, size in sizes if size > self.irrelevant}
        return [f"These make a difference, each on its own (with its mean effect): {listed(found)}."] if found else []


def _alone(lab: ht.Lab, measure: Measure, sites: Sequence[ht.Site]) -> dict[ht.Site, float]:
    return dict(zip(sites, shares(lab, measure(lab, [[site] for site in sites])), strict=True)) if sites else {}


def denoised(lab: ht.Lab, groups: Sequence[Sequence[ht.Site]]) -> np.ndarray:
    return lab.run_many([ht.Patch(sites, source="clean") for sites in groups], on="corrupt") - lab.run(on="corrupt")


def noised(lab: ht.Lab, groups: Sequence[Sequence[ht.Site]]) -> np.ndarray:
    return lab.run() - lab.run_many([ht.Patch(sites, source="corrupt") for sites in groups])


def signed_effect(lab: ht.Lab, circuits: Sequence[ht.Circuit], strength: float) -> np.ndarray:
    """The positive nodes' effect minus the negative nodes'. Patched together, they would hide each other."""
    total = np.zeros((len(circuits), len(lab)))
    for group in circuits[0].nodes:
        patches = [ht.Patch(c[group.name].sites, source_for(c, "clean"), strength) for c in circuits]
        total += group.sign * (lab.run_many(patches, on="corrupt") - lab.run(on="corrupt"))
    return total


@ht.hookimpl
def hypotest_experiments() -> list[ht.Experiment]:
    return [ActivationPatching()]
