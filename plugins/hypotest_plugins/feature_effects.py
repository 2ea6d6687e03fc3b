"""`contributes` and `necessary` for features: what the metric does when they are clamped, denoised or knocked out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import hypotest as ht
from hypotest_plugins.feature_groups import Group, StandIns
from hypotest_plugins.feature_notes import Judge
from hypotest_plugins.saturation import Score
from hypotest_plugins.signs import limits

Candidates = Sequence[StandIns | None]


@dataclass(frozen=True, eq=False)
class Contribution:
    """Resampled features are denoised. Clamped or zeroed ones are set on the clean prompts."""

    judge: Judge

    @property
    def group(self) -> Group:
        return self.judge.group

    @property
    def clamp(self) -> float | None:
        return self.group.nodes[0].attributes.get("clamp", 0.0 if self.group.source == "zero" else None)

    @property
    def on(self) -> str:
        return "corrupt" if self.clamp is None else "clean"

    def runs(self, lab: ht.Lab, candidate: StandIns | None, sign: int, strength: float = 1.0) -> dict[str, Any]:
        label, source = ("denoised", "clean") if self.clamp is None else ("clamped", None)
        members = self.group.of([node for node in self.group.nodes if node.sign == sign])
        return {label: self.group.ablated(lab, candidate, members, source, strength)}

    def _raises(self, lab: ht.Lab, candidate: StandIns | None = None) -> list[bool]:
        """For each site, whether the clamp turns its features up."""
        matchings = self.group.matchings(lab) if self.clamp else []
        groups = candidate.features if candidate else [matching.features for matching in matchings]
        return [matching.raises(features) for matching, features in zip(matchings, groups, strict=False)]

    def effects(self, lab: ht.Lab, candidates: Candidates, sign: int, strength: float = 1.0) -> np.ndarray:
        """What the metric gains when the features are denoised or turned up, or loses when they are turned down."""
        runs = [self.runs(lab, candidate, sign, strength).values() for candidate in candidates]
        gains = lab.run_many(runs, on=self.on) - lab.run(on=self.on)
        return gains * np.array([[1 if self.clamp is None or any(self._raises(lab, c)) else -1] for c in candidates])

    def signed(self, lab: ht.Lab, candidates: Any, strength: float = 1.0) -> Any:
        signs = sorted({node.sign for node in self.group.nodes})
        return sum(sign * self.effects(lab, candidates, sign, strength) for sign in signs)

    def notes(self, lab: ht.Lab) -> ht.Notes:
        notes, matchings = self.judge.full(lab), self.group.matchings(lab)
        if not matchings:
            return notes
        firing = max(matching.share_of_prompts for matching in matchings)
        listed = (f"{m.sae.site}: " * (len(matchings) > 1) + ", ".join(map(str, m.features)) for m in matchings)
        facts = {"features": "; ".join(listed), **notes.facts, "share of prompts on which they fire": firing}
        if self.clamp is not None:
            facts["clamp"] = f"{'up' if any(self._raises(lab)) else 'down'} to {self.clamp:g}"
        doubt = self.judge.riding(lab, self.judge.options.contributes, "clean" if self.clamp is None else None)
        if self.clamp == 0 and firing < self.judge.options.firing:
            doubt = f"the features fire on {firing:.0%} of the prompts, too rarely to test by zeroing"
        elif len({matching.raises((feature,)) for matching in matchings for feature in matching.features}) > 1:
            doubt = f"a clamp to {self.clamp:g} turns some of the features up and others down, so it has no sign"
        return replace(notes, facts=facts, withhold=notes.withhold or doubt)

    def _check(self, subject: str, sign: int, scope: str) -> ht.Check:
        return ht.Check(
            "contributes",
            subject,
            partial(self.effects, sign=sign),
            **limits(sign, self.judge.options.contributes),
            notes=self.notes,
            runs=partial(self.runs, sign=sign),
            on=self.on,
            about=[node for node in self.group.nodes if node.sign == sign],
            covers=["sign"],
            dose=self.clamp,
            scope=scope,
        )

    def checks_alone(self) -> Iterator[ht.Check]:
        (node,) = self.group.nodes
        sites, kind = ", ".join(map(str, node.sites)), "SAE" if "sae" in node.attributes else "transcoder"
        how = (
            f"denoised at {sites}"
            if self.clamp is None
            else f"clamped to {self.clamp:g} at {sites} on the clean prompts"
        )
        yield (
            check := self._check(node.name, node.sign, f"The node {node.name!r} is {how}, keeping the {kind}'s error.")
        )
        score = "minus the effect" if node.sign < 0 else None
        yield replace(
            check,
            measure=self.signed,
            above=None,
            below=None,
            controls=self.group.controls,
            notes=lambda lab: self.judge.of_controls(lab, self.notes(lab), score),
        )

    def checks_together(self, scope: str) -> Iterator[ht.Check]:
        names = {1: "positive features", -1: "negative features"}
        signs = [sign for sign in names if any(node.sign == sign for node in self.group.nodes)]
        yield from (self._check(names[sign], sign, scope) for sign in signs)
        what = f"{'the' if signs[0] > 0 else 'minus the'} effect of the {names[signs[0]]}"
        what += " minus that of the negative ones" * (len(signs) > 1)
        yield _against_controls("contributes", self.judge, self.signed, what, self.notes)


def _against_controls(claim: str, judge: Judge, measure: Any, what: str, own_notes: Any) -> ht.Check:
    own: Any = None
    score = Score(measure, own, what, lambda lab: judge.of_controls(lab, own_notes(lab)))

    def notes(lab: ht.Lab) -> ht.Notes:
        return replace(found := score.notes(lab), facts={**found.facts, **score.other_notes(lab).facts})

    return ht.Check(claim, "all features", score, controls=judge.group.controls, notes=notes, about=judge.group.nodes)


def necessary_checks(judge: Judge, scope: str) -> Iterator[ht.Check]:
    group = judge.group

    def runs(lab: ht.Lab, candidate: StandIns | None, strength: float = 1.0) -> dict[str, Any]:
        return {"knocked out": group.ablated(lab, candidate, group.of(group.nodes), strength=strength)}

    def drops(lab: ht.Lab, candidates: Candidates, strength: float = 1.0) -> np.ndarray:
        return lab.run() - lab.run_many([runs(lab, candidate, strength).values() for candidate in candidates])

    def notes(lab: ht.Lab) -> ht.Notes:
        doubt = judge.raised(lab, list(group.nodes)) or judge.riding(lab, judge.options.contributes)
        return replace(own := judge.brief(lab), withhold=own.withhold or doubt)

    above = judge.options.necessary
    yield ht.Check(
        "necessary", "all features", drops, above=above, notes=notes, runs=runs, about=group.nodes, scope=scope
    )
    yield _against_controls("necessary", judge, drops, "the drop when they are knocked out", notes)
