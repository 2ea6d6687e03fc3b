"""Feature and error nodes that are tested together: their dictionaries, their edits and their matched controls."""

from __future__ import annotations

import math
import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

import hypotest as ht
from hypotest_plugins.feature_nodes import dictionary_of, features_of, is_error

Member = tuple[ht.Site, int | None]  # a feature, or with None the site's error term


@dataclass(frozen=True)
class StandIns:
    """A control: for each of the group's sites and clamps, the features that stand in for its own.

    A group with no features has nothing to match, and is changed in a random direction, by the `seed`.
    """

    features: tuple[tuple[int, ...], ...] = ()
    seed: int | None = None


@dataclass(frozen=True, eq=False)
class Group:
    """`source` is "corrupt" or "zero", for the nodes without a clamp. A candidate is None, or a control."""

    nodes: Sequence[ht.Node]
    source: str
    centre: bool | None
    insist: bool
    clamps: bool = field(default=True, kw_only=True)  # whether the nodes' own clamps apply

    @cached_property
    def sites(self) -> dict[ht.Site, ht.Node]:
        """Each site, by depth, with a node that names its dictionary."""
        found: dict[ht.Site, ht.Node] = {}
        for node in self.nodes:
            for site in node.sites:
                if _identity(other := found.setdefault(site, node)) != _identity(node):
                    raise ht.InputError(f"{other.name!r} and {node.name!r} give {site} two dictionaries. Use one.")
        return dict(sorted(found.items(), key=lambda item: item[0].order))

    @property
    def has_features(self) -> bool:
        return not all(map(is_error, self.nodes))

    @cached_property
    def members(self) -> dict[str, list[Member]]:
        """By the nodes' names."""
        return {
            node.name: [(site, f) for site, features in features_of(node).items() for f in features or [None]]
            for node in self.nodes
        }

    @cached_property
    def _features(self) -> dict[tuple[ht.Site, float | None], tuple[int, ...]]:
        """By site and clamp."""
        clamps: dict[Member, float | None] = {}
        for node in self.nodes:
            clamp = node.attributes.get("clamp") if self.clamps else None
            for site, feature in self.members[node.name]:
                if clamps.setdefault((site, feature), clamp) != clamp:
                    raise ht.InputError(f"feature {feature} of {site} is in two nodes, with different clamps.")
        found: dict[tuple[ht.Site, float | None], list[int]] = {}
        for (site, feature), clamp in clamps.items():
            if feature is not None:
                found.setdefault((site, clamp), []).append(feature)
        return {key: tuple(sorted(features)) for key, features in found.items()}

    def dictionary(self, lab: ht.Lab, site: ht.Site) -> Any:
        node, lab = self.sites[site], lab.calibration

        def attach() -> Any:
            if "sae" in node.attributes:
                return ht.sae.attach(lab, dictionary_of(node), site, self.centre, insist=self.insist)
            loaded = lab.remember(
                _identity(node), lambda: ht.sae.load_transcoders(dictionary_of(node), lab.model.device)
            )
            return ht.sae.attach_transcoder(lab, loaded, site, insist=self.insist)

        return lab.remember((_identity(node), site, self.centre), attach)

    def matchings(self, lab: ht.Lab) -> list[ht.sae.Matching]:
        def match() -> list[ht.sae.Matching]:
            default = 0.0 if self.source == "zero" else self.source
            return [
                ht.sae.Matching(self.dictionary(lab, site), features, default if clamp is None else clamp)
                for (site, clamp), features in self._features.items()
            ]

        return lab.calibration.remember((self, "matchings"), match)

    @property
    def controls(self) -> ht.Controls:
        if not self.has_features:
            return ht.Controls("random changes of the same norm", lambda _, rng: StandIns((), int(rng.integers(2**32))))
        return ht.Controls("matched features", self._draw, self._pool)

    def _draw(self, lab: ht.Lab, rng: np.random.Generator) -> StandIns:
        return StandIns(tuple(matching.draw(rng) for matching in self.matchings(lab)))

    def _pool(self, lab: ht.Lab) -> list[StandIns] | None:
        first, *others = self.matchings(lab)
        return None if others or (pool := first.pool()) is None else [StandIns((features,)) for features in pool]

    def shortage(self, lab: ht.Lab) -> str | None:
        """Why the controls are too few, if they are."""
        matchings = self.matchings(lab)
        few = math.prod(matching.choices for matching in matchings) < ht.Controls.SMALLEST_POOL
        return matchings[0].shortage if matchings and few else None

    def of(self, nodes: Sequence[ht.Node]) -> set[Member]:
        return {member for node in nodes for member in self.members[node.name]}

    def _settings(self, lab: ht.Lab, candidate: StandIns | None, members: Collection[Member]) -> Iterator[Any]:
        """For each site and clamp: what sets the candidate's features for these members."""
        for number, ((site, clamp), own) in enumerate(self._features.items()):
            if not (places := [place for place, feature in enumerate(own) if (site, feature) in members]):
                continue
            if candidate:
                whole = self.matchings(lab)[number].setting(candidate.features[number], lab)
            else:
                whole = ht.sae.Setting(self.dictionary(lab, site), own, strength=np.ones(len(own)), along=own)
            features, along = ([listed[place] for place in places] for listed in (whole.features, whole.along))
            yield ht.sae.Setting(whole.dictionary, features, clamp, strength=whole.strength[places], along=along)

    def ablated(
        self,
        lab: ht.Lab,
        candidate: StandIns | None,
        members: Collection[Member],
        source: Any = None,
        strength: float = 1.0,
        frozen: bool = False,
    ) -> list[ht.Transfer]:
        """These members, set to their clamps or the group's source; or, clamped or not, to another `source`."""
        self._check_apart(lab)
        settings = [
            replace(setting, to=None if source else setting.to, strength=strength * setting.strength)
            for setting in self._settings(lab, candidate, members)
        ]
        errors = (site for site in self.sites if (site, None) in members)
        settings += [ht.sae.Setting(self.dictionary(lab, site), error=strength) for site in errors]
        return ht.sae.set_features(
            settings, source or self.source, seed=candidate.seed if candidate else None, frozen=frozen
        )

    def isolated(self, lab: ht.Lab, candidate: StandIns | None, members: Collection[Member]) -> list[ht.Transfer]:
        """Everything at the group's sites is ablated, but for these members."""
        self._check_apart(lab)
        settings = [
            replace(kept, to=None, strength=1 - kept.strength) for kept in self._settings(lab, candidate, members)
        ]
        settings += [ht.sae.Setting(self.dictionary(lab, s), error=float((s, None) not in members)) for s in self.sites]
        return ht.sae.set_features(settings, self.source, others=True)

    def _check_apart(self, lab: ht.Lab) -> None:
        """A token at two of the positions would be edited twice."""

        def check() -> None:
            for one, other in combinations(self.sites, 2):
                if one.component == other.component and (lab.mask(one.at) & lab.mask(other.at)).any():
                    raise ht.InputError(f"the features at {one} and at {other} share a token. Give it one name.")

        lab.remember((self, "apart"), check)


def _identity(node: ht.Node) -> tuple[bool, object]:
    """Equal for nodes that name the same dictionary."""
    dictionary = dictionary_of(node)
    plain = isinstance(dictionary, str) or type(dictionary).__module__.startswith("pathlib")
    return "sae" in node.attributes, os.fspath(dictionary) if plain else id(dictionary)
