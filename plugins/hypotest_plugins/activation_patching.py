"""Activation patching: do these nodes carry a real share of the effect, or none?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

import hypotest as ht
from hypotest_plugins import mending
from hypotest_plugins.saturation import explained, unsaturated
from hypotest_plugins.vacuous import unless_vacuous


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
                mend=partial(
                    mending.carriers, measure=denoised, group=group, mlps=not circuit.mlps_given, least=self.contributes
                ),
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
                mend=partial(mending.culprits, measure=measure, sites=circuit.sites(), least=self.irrelevant),
                about=circuit.parts,
            )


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
