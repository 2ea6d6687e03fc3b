"""What would mend a failed check. One gradient pass picks candidates, and every number given is from an exact run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import hypotest as ht

if TYPE_CHECKING:
    from hypotest_plugins.ablation import Ablator

CANDIDATES = 6  # how many are verified
WORTH_SAYING = 0.02  # as a share of the gap
Measure = Callable[[ht.Lab, Sequence[Any]], np.ndarray]


def shares(lab: ht.Lab, effects: np.ndarray, gaps: np.ndarray | None = None) -> list[float]:
    """Each run's mean effect, as a share of the gap."""
    return (effects.mean(axis=1) / (lab.run() - lab.run(on="corrupt") if gaps is None else gaps).mean()).tolist()


def listed(effects: Mapping[ht.Site, float]) -> str:
    return ", ".join(f"{site} ({effect:+.2f})" for site, effect in effects.items())


def largest(effects: Mapping[ht.Site, float], side: int) -> dict[ht.Site, float]:
    """The few that go furthest to one side, if far enough to matter."""
    ranked = sorted(effects, key=lambda site: -side * effects[site])[:CANDIDATES]
    return {site: effects[site] for site in ranked if side * effects[site] >= WORTH_SAYING}


def estimates(lab: ht.Lab, sites: Sequence[ht.Site], mlps: bool, **run: Any) -> dict[ht.Site, float]:
    """The first-order effect of giving its clean value to each component outside `sites`, at its best position."""
    own = [site.at for site in sites]
    positions = [None] if None in own else dict.fromkeys([*own, "END", *(lab.task.positions or ["DIFF"])])
    effects = ht.instruments.first_order(lab, positions, **run)
    best: dict[ht.Site, ht.Site] = {}
    for site in sorted(effects, key=lambda site: -abs(effects[site])):
        if site not in sites and site.component not in sites and (mlps or site.kind == "head"):
            best.setdefault(site.component, site)
    return {site: effects[site] for site in best.values()}


def missing(lab: ht.Lab, ablate: Ablator, sites: Sequence[ht.Site]) -> list[str]:
    """For `sufficient`: the components that bring recovery closest to 1, from below or from above."""
    (now,) = ablate.recoveries(lab, [sites])
    side = 1 if now < 1 else -1
    candidates = largest(estimates(lab, sites, not ablate.keep_mlps, on="clean", edits=ablate.isolate(sites)), side)
    if not candidates:
        return []
    *each, together = ablate.recoveries(lab, [*([*sites, site] for site in candidates), [*sites, *candidates]])
    gains = {site: recovery - now for site, recovery in zip(candidates, each, strict=True)}
    chosen: dict[ht.Site, float] = {}
    for site, gain in largest(gains, side).items():
        expected = now + sum(chosen.values())
        if abs(expected + gain - 1) < abs(expected - 1):
            chosen[site] = gain
    (reached,) = ablate.recoveries(lab, [[*sites, *chosen]])
    if abs(together - 1) < abs(reached - 1) - WORTH_SAYING * (len(gains) - len(chosen)):
        chosen, reached = gains, together  # some work only with the others
    if abs(reached - 1) > abs(now - 1) - WORTH_SAYING:
        return []
    sign = ' with sign="-"' * (side < 0)
    return [f"Adding {listed(chosen)}{sign} takes recovery from {now:.2f} to {reached:.2f}."]


def padding(
    lab: ht.Lab, ablate: Ablator, groups: Mapping[tuple[ht.Site, ...], int], own: tuple[ht.Site, ...], least: float
) -> list[str]:
    """For `minimal`: the sign that one of the signed groups really has, or all those that are worth too little."""
    sites = list(dict.fromkeys(site for group in groups for site in group))

    def without(*dropped: tuple[ht.Site, ...]) -> float:
        return ablate.recoveries(lab, [[site for site in sites if not any(site in group for group in dropped)]])[0]

    now = without()
    if groups[own] * (worth := now - without(own)) < -least:
        return [f"{_names(own)}: worth {worth:+.2f} in the isolated circuit, which calls for {sign_of(worth)}."]
    idle = [group for group in groups if abs(now - without(group)) <= least]
    if own not in idle:
        return []
    names, left = _names([site for group in idle for site in group]), without(*idle)
    if abs(left - now) <= least * len(idle):
        return [f"Padding: {names}. Recovery is {now:.2f} with them and {left:.2f} without."]
    return [
        f"None of {names} moves recovery alone, but without them all it goes from {now:.2f} to {left:.2f}. "
        "Some may back each other up: put those in one node with redundant=True."
    ]


def backups(lab: ht.Lab, ablate: Ablator, sites: Sequence[ht.Site]) -> list[str]:
    """For `necessary`: the components whose own change makes up for the knock-out."""
    knocked = ht.Patch(sites, source=ablate.source)
    if not (candidates := largest(estimates(lab, sites, not ablate.keep_mlps, on="clean", edits=knocked), -1)):
        return []

    def further(groups: Sequence[Sequence[ht.Site]], source: str) -> list[float]:
        return shares(lab, lab.run() - lab.run_many([[knocked, ht.Patch(group, source=source)] for group in groups]))

    def deepening(among: Sequence[ht.Site], source: str) -> tuple[dict[ht.Site, float], float]:
        drops = further([[site] for site in among], source)
        gains = largest({site: drop - now for site, drop in zip(among, drops, strict=True)}, 1)
        return gains, further([list(gains)], source)[0]

    (now,) = further([[]], "clean")
    repairs, held = deepening(list(candidates), "clean")
    if not repairs:
        return []
    lines = [
        f"The knock-out is repaired by {listed(repairs)}: held at their clean values, the drop is {held:.2f}, not {now:.2f}."
    ]
    extra, drop = deepening(list(repairs), ablate.source)
    return lines + [f"Knocking out {listed(extra)} as well makes the drop {drop:.2f}."] * bool(extra)


def carriers(lab: ht.Lab, measure: Measure, group: ht.Node, mlps: bool, least: float) -> list[str]:
    """For `contributes`: the sign that the group really has, or the components that do carry such an effect."""
    (own,) = shares(lab, measure(lab, [group.sites]))
    if group.sign * own < -least:
        return [
            f"Denoising the {group.name} moves the metric by {own:+.2f} of the gap, which calls for {sign_of(own)}."
        ]
    found = largest(_alone(lab, measure, list(largest(estimates(lab, group.sites, mlps), group.sign))), group.sign)
    return [f"Denoised alone, these carry the effect: {listed(found)}."] * bool(found)


def culprits(lab: ht.Lab, measure: Measure, sites: Sequence[ht.Site], least: float) -> list[str]:
    """For `irrelevant`: the sites that make a difference on their own."""
    if len(sites) == 1:
        return []
    effects = ht.instruments.first_order(lab, dict.fromkeys(site.at for site in sites))
    ranked = sorted(sites, key=lambda site: -abs(effects.get(site, np.inf)))[:CANDIDATES]
    found = {site: effect for site, effect in _alone(lab, measure, ranked).items() if abs(effect) > least}
    return [f"These make a difference, each on its own: {listed(found)}."] * bool(found)


def rewired(lab: ht.Lab, measure: Measure, edge: ht.Edge, ports: str, least: float) -> list[str]:
    """For `wired`: the sign that the edge really has, or the single ports through which it carries an effect."""
    ways = list(dict.fromkeys([edge.into, *ports]))
    effects = dict(zip(ways, shares(lab, measure(lab, ways)), strict=True))
    if edge.sign * (own := effects.pop(edge.into)) < -least:
        return [f"{edge} carries {own:+.2f}, which calls for {sign_of(own)}."]
    return [
        f'{edge} carries {effect:+.2f} with into="{port}"{f" and {sign_of(effect)}" * (edge.sign * effect < 0)}.'
        for port, effect in effects.items()
        if abs(effect) > least
    ]


def sign_of(effect: float) -> str:
    return f'sign="{"-" if effect < 0 else "+"}"'


def _alone(lab: ht.Lab, measure: Measure, sites: Sequence[ht.Site]) -> dict[ht.Site, float]:
    return dict(zip(sites, shares(lab, measure(lab, [[site] for site in sites])), strict=True)) if sites else {}


def _names(sites: Sequence[ht.Site]) -> str:
    return ", ".join(map(str, sites))
