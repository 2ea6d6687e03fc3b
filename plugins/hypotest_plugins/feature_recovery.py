"""`sufficient` and `minimal` for features: what they recover with everything else at their sites ablated."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

import hypotest as ht
from hypotest_plugins.feature_effects import Candidates
from hypotest_plugins.feature_groups import Group, Member
from hypotest_plugins.feature_nodes import is_error
from hypotest_plugins.feature_notes import SITES, Judge
from hypotest_plugins.signs import limits

NEARLY_ALL = 0.9  # of the features that the ablation changes
SHARE_OF = "what the features' sites carry"


@dataclass(frozen=True, eq=False)
class FeatureRecovery:
    """The empty circuit has all features and error terms at the group's sites ablated. `group` is without clamps."""

    group: Group
    judge: Judge

    @property
    def everything(self) -> set[Member]:
        return self.group.of(self.group.nodes)

    def _isolated(self, lab: ht.Lab, members: Collection[Member]) -> np.ndarray:
        return lab.remember((self, frozenset(members)), lambda: lab.run(self.group.isolated(lab, None, members)))

    def gap(self, lab: ht.Lab) -> np.ndarray:
        return lab.run() - self._isolated(lab, ())

    def runs(self, lab: ht.Lab, candidate: Any) -> dict[str, Any]:
        return {"isolated": self.group.isolated(lab, candidate, self.everything)}

    def recovered(self, lab: ht.Lab, candidates: Candidates) -> np.ndarray:
        return lab.run_many([self.runs(lab, candidate).values() for candidate in candidates]) - self._isolated(lab, ())

    def _without(self, lab: ht.Lab, place: int | None, node: ht.Node) -> dict[str, Any]:
        """A candidate is the place of one member in its node, or None for them all."""
        members = self.group.members[node.name]
        kept = self.everything - set(members if place is None else [members[place]])
        return {"isolated without it": self.group.isolated(lab, None, kept)}

    def lost_without(self, lab: ht.Lab, places: Sequence[int | None], node: ht.Node) -> np.ndarray:
        runs = [self._without(lab, place, node).values() for place in places]
        return self._isolated(lab, self.everything) - lab.run_many(runs)

    def _small_gap(self, lab: ht.Lab) -> ht.Notes:
        notes, least, share = self.judge.brief(lab), self.judge.options.least_share, self.judge.shares(lab)[SITES]
        doubt = f"the features' sites carry {share:.2f} of the gap, which is under {least:g}, so it would say little"
        return replace(notes, withhold=notes.withhold or (doubt if share < least else None))

    def notes(self, lab: ht.Lab) -> ht.Notes:
        notes, least, gap = self._small_gap(lab), self.judge.options.least_share, lab.gaps().mean()
        matchings, doubt = self.group.matchings(lab), None
        changed = sum(len(matching.changed) for matching in matchings)
        if sum(len({*matching.changed} & {*matching.features}) for matching in matchings) >= NEARLY_ALL * changed > 0:
            doubt = "the test is vacuous: the graph holds nearly every feature that the ablation changes"
        facts = dict(self.judge.shares(lab))
        if (errors := {member for member in self.everything if member[1] is None}) and gap > 0:
            added = float((self._isolated(lab, self.everything) - self._isolated(lab, errors)).mean() / gap)
            facts["share of the gap that the features add to the error nodes"] = added
            if added < least:
                doubt = f"the features add {added:.2f} of the gap to the error nodes, which is under {least:g}"
        return replace(notes, facts=facts, withhold=notes.withhold or doubt)

    def _member_notes(self, lab: ht.Lab, node: ht.Node, place: int | None) -> ht.Notes:
        named = place is not None and "count" in node.attributes
        return replace(self._small_gap(lab), facts={"feature": self._name(node, place or 0)} if named else {})

    def _name(self, node: ht.Node, place: int) -> str:
        site, feature = self.group.members[node.name][place]
        return str(site) if feature is None else f"feature {feature}" + f" of {site}" * (len(node.sites) > 1)

    def _subjects(self, node: ht.Node) -> dict[int | None, str]:
        """With a `count`, the function that chooses the node's features is not called for the plan."""
        count = node.attributes.get("count")
        if node.attributes.get("redundant") or (size := count or len(self.group.members[node.name])) == 1:
            return {None: node.name}
        names = (f"member {place + 1}" if count else self._name(node, place) for place in range(size))
        return {place: f"{name} in {node.name}" for place, name in enumerate(names)}

    def checks(self, claims: Sequence[str]) -> Iterator[ht.Check]:
        group, options = self.group, self.judge.options
        how = "resampled" if group.source == "corrupt" else "zeroed"
        but = " but for the error nodes" * any(map(is_error, group.nodes))
        scope = (
            f"Features are isolated at their own sites, where all others and the error terms{but} are {how}; the rest "
            "of the model stays intact."
        )
        check = partial(ht.Check, gap=self.gap, share_of=SHARE_OF, scope=scope)
        yield check(
            "sufficient",
            "all features",
            self.recovered,
            above=options.band[0],
            below=options.band[1],
            controls=group.controls,
            recovery=True,
            notes=lambda lab: replace(own := self.notes(lab), withhold=own.withhold or group.shortage(lab)),
            about=group.nodes,
        )
        for node in group.nodes if "minimal" in claims else ():
            grouped = f"The redundant group {node.name} is tested as one." if node.attributes.get("redundant") else None
            for place, subject in self._subjects(node).items():
                yield check(
                    "minimal",
                    subject,
                    partial(self.lost_without, node=node),
                    place,
                    **limits(node.sign, options.minimal),
                    notes=partial(self._member_notes, node=node, place=place),
                    about=[node],
                    covers=["sign"],
                    scope=grouped or scope,
                )
