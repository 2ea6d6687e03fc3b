"""SAE feature clamping: does the answer move when these features are turned down, or up?"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import hypotest as ht
from hypotest_plugins import feature_nodes


@dataclass(frozen=True)
class SAEClamping(ht.Experiment):
    """The clamp must move the metric by over `contributes` of the gap, and by more than matched features' clamps do.

    There is no outcome if the SAE explains under `explained_variance`, or if features that are set to zero fire on
    under `firing` of the prompts. `centre` says whether to subtract each token's mean; by default both are tried.
    `insist` accepts an SAE that was trained on another model or on other kinds of prompts.
    """

    name = "sae_clamping"
    claims = ("contributes",)
    node_attributes = feature_nodes.ATTRIBUTES
    rank = 1

    contributes: float = 0.1
    explained_variance: float = 0.7
    firing: float = 0.1
    centre: bool | None = None
    insist: bool = False

    def __post_init__(self) -> None:
        if not (self.contributes >= 0 and self.explained_variance <= 1 and 0 < self.firing <= 1):
            raise ht.InputError("SAEClamping's contributes, explained_variance and firing are shares, such as 0.1.")
        if not isinstance(self.centre, bool | None):
            raise ht.InputError(f"SAEClamping's centre is True, False or None, not {self.centre!r}.")
        if not isinstance(self.insist, bool):
            raise ht.InputError(f"SAEClamping's insist is True or False, not {self.insist!r}.")

    def default_claims(self, circuit: ht.Circuit) -> list[str]:
        return ["contributes"] if circuit.with_role("features") else []

    def checks(self, hypothesis: ht.Hypothesis) -> Iterator[ht.Check]:
        for node in hypothesis.circuit.with_role("features"):
            clamper = Clamper(self, node)
            try:
                ht.sae.validate(clamper.sae, node.sites[0], hypothesis.architecture, node.attributes["features"])
                if not self.insist:
                    ht.sae.check_use(clamper.sae, node.sites[0], hypothesis)
            except ht.InputError as error:
                raise ht.InputError(f"node {node.name!r}: {error}") from error
            shared: dict[str, Any] = {
                "about": [node],
                "covers": ["sign"],
                "dose": clamper.clamp,
                "inputs": ht.sae.Contents(clamper.sae, node.sites[0], clamper.features),
                "scope": f"The node {node.name!r} is clamped to {clamper.clamp:g} at {node.sites[0]} on the clean "
                "prompts, keeping the SAE's error.",
            }
            above, below = (self.contributes, None) if node.sign > 0 else (None, -self.contributes)
            yield ht.Check(
                "contributes",
                node.name,
                clamper.effects,
                above=above,
                below=below,
                notes=clamper.notes,
                runs=clamper.runs,
                **shared,
            )
            controls = ht.Controls(
                "matched features",
                lambda lab, rng, clamper=clamper: clamper.matching(lab).draw(rng),  # type: ignore[misc]
                lambda lab, clamper=clamper: clamper.matching(lab).pool(),  # type: ignore[misc]
            )
            yield ht.Check(
                "contributes", node.name, clamper.signed, controls=controls, notes=clamper.control_notes, **shared
            )


@dataclass(frozen=True, eq=False)
class Clamper:
    """The measurements for one node. A candidate is a tuple of features, or None for the node's own."""

    options: SAEClamping
    node: ht.Node

    @property
    def sae(self) -> Any:
        return self.node.attributes["sae"]

    @property
    def clamp(self) -> float:
        return self.node.attributes.get("clamp", 0.0)

    def features(self) -> Any:
        return feature_nodes.chosen(self.node.attributes["features"])

    def matching(self, lab: ht.Lab) -> ht.sae.Matching:
        def make() -> ht.sae.Matching:
            centre, insist = self.options.centre, self.options.insist
            sae = ht.sae.attach(lab.calibration, self.sae, self.node.sites[0], centre, insist=insist)
            return ht.sae.Matching(sae, self.features(), self.clamp)

        return lab.calibration.remember(self, make)

    def effects(self, lab: ht.Lab, candidates: Sequence[tuple[int, ...] | None]) -> np.ndarray:
        """What the metric loses when the features are turned down, or gains when they are turned up."""
        matching = self.matching(lab)
        groups = [candidate or matching.features for candidate in candidates]
        gains = lab.run_many([matching.clamp(group) for group in groups]) - lab.run()
        return gains * np.array([[1 if matching.raises(group) else -1] for group in groups])

    def runs(self, lab: ht.Lab, candidate: tuple[int, ...] | None) -> dict[str, Any]:
        matching = self.matching(lab)
        return {"clamped": matching.clamp(candidate or matching.features)}

    def signed(self, lab: ht.Lab, candidates: Sequence[tuple[int, ...] | None]) -> np.ndarray:
        return self.node.sign * self.effects(lab, candidates)

    def notes(self, lab: ht.Lab) -> ht.Notes:
        return lab.remember((self, "notes"), lambda: self._notes(lab))

    def _notes(self, lab: ht.Lab) -> ht.Notes:
        matching = self.matching(lab)
        sae, fidelity = matching.sae, ht.sae.fidelity(matching.sae.at(None), lab)
        variances = {"explained variance": fidelity.explained_variance}
        if sae.site.at is not None:
            variances[f"explained variance at {sae.site.at}"] = ht.sae.explained_variance(sae, lab)
        facts: dict[str, Any] = {
            "SAE": sae.name,
            "features": ", ".join(map(str, matching.features)),
            "clamp": f"{'up' if matching.raises(matching.features) else 'down'} to {self.clamp:g}",
            "centred": sae.centred,
            **variances,
            "L0": fidelity.l0,
            "loss recovered": fidelity.loss_recovered,
            "share of prompts on which they fire": matching.share_of_prompts,
        }
        if sae.mismatches:
            facts["used although the SAE"] = "; it ".join(sae.mismatches)
        return ht.Notes(facts, withhold=self._doubt(matching, float(np.fmax.reduce(list(variances.values())))))

    def _doubt(self, matching: ht.sae.Matching, explained: float) -> str | None:
        if not explained >= (least := self.options.explained_variance):
            return f"the SAE explains {explained:.2f} of the variance on these prompts, which is under {least:g}"
        if self.clamp == 0 and matching.share_of_prompts < self.options.firing:
            return f"the features fire on {matching.share_of_prompts:.0%} of the prompts, too rarely to test by zeroing"
        if len({matching.raises((feature,)) for feature in matching.features}) > 1:
            return f"a clamp to {self.clamp:g} turns some of the features up and others down, so it has no sign"
        return None

    def control_notes(self, lab: ht.Lab) -> ht.Notes:
        matching = self.matching(lab)
        rates = matching.rates[[match for matches in matching.matches for match in matches]]
        facts: dict[str, Any] = {
            "perturbation norm": matching.norm,
            "firing rate": matching.rates[list(matching.features)].mean(),
            "controls' firing rates": f"{rates.min():.2f} to {rates.max():.2f}",
        }
        if self.node.sign < 0:
            facts["score"] = "minus the effect"
        return ht.Notes(facts, withhold=self.notes(lab).withhold or matching.shortage)


@ht.hookimpl
def hypotest_experiments() -> list[ht.Experiment]:
    return [SAEClamping()]
