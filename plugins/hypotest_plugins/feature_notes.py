"""What is said beside a check of features: the dictionary's quality, the error terms' share, and reasons for doubt."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

import hypotest as ht
from hypotest_plugins.feature_groups import Group

if TYPE_CHECKING:
    from hypotest_plugins.sae_clamping import SAEClamping

ERRORS, SITES = "share of the gap through the error terms", "share of the gap through the whole sites"


@dataclass(frozen=True, eq=False)
class Judge:
    """The notes for a group. `whose` names it in a sentence."""

    group: Group
    options: SAEClamping
    whose: str = "its sites"

    def shares(self, lab: ht.Lab) -> dict[str, float]:
        """What is lost when the error terms at the group's sites are ablated, and when all of those sites is."""

        def measure() -> dict[str, float]:
            errors = self.group.ablated(lab, None, [(site, None) for site in self.group.sites])
            drops, gap = lab.run() - lab.run_many([errors, self.group.isolated(lab, None, ())]), lab.gaps().mean()
            return dict(zip((ERRORS, SITES), (drops.mean(axis=1) / (gap if gap > 0 else np.nan)).tolist(), strict=True))

        return lab.remember((self, "shares"), measure)

    def _remark(self, lab: ht.Lab) -> str | None:
        if not np.isfinite(shares := list(self.shares(lab).values())).all():
            return None
        errors, sites = (f"{round(share, 2) + 0:.2f}" for share in shares)
        unit = "of the gap" if lab.task.has_corrupt else "in the metric's units"
        skips = any(
            getattr(getattr(self.group.dictionary(lab, s), "transcoder", None), "skip", None) is not None
            for s in self.group.sites
        )
        terms = "error terms" + " and skip connections" * (skips and self.group.source != "zero")
        return f"The {terms} at {self.whose} carry about {errors} {unit}, and the whole sites {sites}."

    def quality(self, lab: ht.Lab, site: ht.Site) -> dict[str, Any]:
        """Of the SAE at a site. A transcoder is judged by its error's share alone."""

        def measure() -> dict[str, Any]:
            sae = self.group.dictionary(lab, site)
            misuse = {"used although the dictionary": "; it ".join(sae.mismatches)} if sae.mismatches else {}
            if "sae" not in self.group.sites[site].attributes:
                return {"transcoder": sae.name, **misuse}
            fidelity = ht.sae.fidelity(sae.at(None), lab)
            facts = {"SAE": sae.name, "centred": sae.centred, "explained variance": fidelity.explained_variance}
            if site.at is not None:
                facts[f"explained variance at {site.at}"] = ht.sae.explained_variance(sae, lab)
            misuse = {name.replace("dictionary", "SAE"): why for name, why in misuse.items()}
            return facts | {"L0": fidelity.l0, "loss recovered": fidelity.loss_recovered} | misuse

        return lab.remember((self, "quality", site), measure)

    def _poor(self, lab: ht.Lab) -> str | None:
        for site in self.group.sites:
            variances = [value for name, value in self.quality(lab, site).items() if name.startswith("explained")]
            if variances and not (best := np.fmax.reduce(variances)) >= (least := self.options.explained_variance):
                return (
                    f"the SAE explains {best:.2f} of the variance at {site} on these prompts, which is under {least:g}"
                )
        return None

    def brief(self, lab: ht.Lab) -> ht.Notes:
        return ht.Notes(withhold=self._poor(lab), remark=self._remark(lab))

    def full(self, lab: ht.Lab) -> ht.Notes:
        several, facts = len(self.group.sites) > 1, dict[str, Any]()
        for site in self.group.sites:
            for name, value in self.quality(lab, site).items():
                facts[f"{name} ({site})" if several and name not in ("SAE", "transcoder") else name] = value
        return replace(self.brief(lab), facts=facts | self.shares(lab))

    def raised(self, lab: ht.Lab, nodes: list[ht.Node]) -> str | None:
        """The reason to withhold a claim that needs these nodes taken away, if a clamp does more."""
        members = self.group.of(nodes)
        if (least := min(node.attributes.get("clamp", 0) for node in nodes)) < 0:
            return f"a clamp to {least:g} steers the model, which is more than taking features away"
        for matching in self.group.matchings(lab) if any("clamp" in node.attributes for node in nodes) else ():
            if any((matching.sae.site, f) in members and matching.raises((f,)) for f in matching.features):
                return f"a clamp to {matching.value:g} turns features up, which does not take them away"
        return None

    def riding(self, lab: ht.Lab, least: float, source: str | None = None) -> str | None:
        """The reason to withhold a claim on features and error nodes together, if the features add too little."""
        errors = {member for member in self.group.of(self.group.nodes) if member[1] is None}
        if not errors or not self.group.has_features:
            return None
        on = "corrupt" if source else "clean"
        alone, both = (
            self.group.ablated(lab, None, some, source) for some in (errors, self.group.of(self.group.nodes))
        )
        added = abs(np.diff(lab.run_many([alone, both], on=on).mean(axis=1))[0] / lab.gaps().mean())
        return (
            f"the features add {added:.2f} to the error nodes' effect, which is under {least:g}"
            if added < least
            else None
        )

    def of_controls(self, lab: ht.Lab, own: ht.Notes, score: str | None = None) -> ht.Notes:
        """`own` is the notes of the claim's check against its threshold."""
        facts: dict[str, Any] = {"score": score} if score else {}
        if matchings := self.group.matchings(lab):
            rates = np.concatenate([m.rates[np.concatenate(m.matches)] for m in matchings])
            facts["perturbation norm"] = float(np.linalg.norm([matching.norm for matching in matchings]))
            facts["firing rate"] = np.concatenate([m.rates[list(m.features)] for m in matchings]).mean()
            facts["controls' firing rates"] = f"{rates.min():.2f} to {rates.max():.2f}"
        return ht.Notes(facts, withhold=own.withhold or self.group.shortage(lab))
