"""Suggestions after a failed check. One gradient pass picks candidates, and every number given is from an exact run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import hypotest as ht

CANDIDATES = 6  # how many are verified
WORTH_SAYING = 0.02  # as a share of the gap
CLEAR = 0.1  # the least effect that bisection follows


def shares(lab: ht.Lab, effects: np.ndarray) -> list[float]:
    """Each run's mean effect, as a share of the gap."""
    return (effects.mean(axis=1) / lab.gaps().mean()).tolist()


def listed(effects: Mapping[ht.Site, float]) -> str:
    return ", ".join(f"{site} ({effect:+z.2f})" for site, effect in effects.items())


def largest(effects: Mapping[ht.Site, float], side: int) -> dict[ht.Site, float]:
    """The few that go furthest to one side, if far enough to matter."""
    ranked = sorted(effects, key=lambda site: -side * effects[site])[:CANDIDATES]
    return {site: effects[site] for site in ranked if side * effects[site] >= WORTH_SAYING}


def outsiders(lab: ht.Lab, sites: Sequence[ht.Site], mlps: bool) -> list[ht.Site]:
    """All other components, at the sites' positions and the task's."""
    own = [site.at for site in sites]
    positions = (
        [None]
        if None in own
        else dict.fromkeys([*own, "END", *(lab.task.positions or ["DIFF"] * lab.task.has_corrupt)])
    )
    components = [c for c in lab.architecture.all_heads() + lab.architecture.all_mlps() * mlps if c not in sites]
    return [site for at in positions for component in components if (site := component.placed(at)) not in sites]


def estimates(lab: ht.Lab, pool: Sequence[ht.Site], **run: Any) -> dict[ht.Site, float]:
    """The first-order effect of giving each component its clean value, at its best position. Text has none."""
    if isinstance(lab.metric, ht.Generated):
        return {}
    effects = ht.instruments.first_order(lab, dict.fromkeys(site.at for site in pool), **run)
    best = {site.component: site for site in sorted(pool, key=lambda site: abs(effects[site]))}
    return {site: effects[site] for site in best.values()}


def bisected(pool: Sequence[ht.Site], score: Callable[[Sequence[ht.Site]], float]) -> list[ht.Site]:
    """One site that scores clearly, if halving finds it. Gradients miss those behind saturated attention."""
    while pool:
        halves = (half for half in (pool[: len(pool) // 2], pool[len(pool) // 2 :]) if half and score(half) >= CLEAR)
        if len(pool := next(halves, [])) == 1:
            break
    return list(pool)


def missing(lab: ht.Lab, recovery: ht.Recovery, sites: Sequence[ht.Site]) -> list[str]:
    """For `sufficient`: the components that bring recovery closest to 1, from below or from above."""
    now = recovery.of(lab, sites)
    side = 1 if now < 1 else -1
    pool = outsiders(lab, sites, not recovery.keep_mlps)
    candidates = list(largest(estimates(lab, pool, on="clean", edits=recovery.isolate(sites)), side)) or bisected(
        pool, lambda half: side * (recovery.of(lab, [*sites, *half]) - now)
    )
    if not candidates:
        return []
    gains = {site: recovery.of(lab, [*sites, site]) - now for site in candidates}
    together = recovery.of(lab, [*sites, *candidates])
    chosen: dict[ht.Site, float] = {}
    for site, gain in largest(gains, side).items():
        expected = now + sum(chosen.values())
        if abs(expected + gain - 1) < abs(expected - 1):
            chosen[site] = gain
    reached = recovery.of(lab, [*sites, *chosen])
    if abs(together - 1) < abs(reached - 1) - WORTH_SAYING * (len(gains) - len(chosen)):
        chosen, reached = gains, together  # some work only with the others
    if abs(reached - 1) > abs(now - 1) - WORTH_SAYING:
        return []
    sign = ' with sign="-"' * (side < 0)
    return [f"Adding {listed(chosen)}{sign} takes recovery from {now:z.2f} to {reached:z.2f}."]


def padding(
    lab: ht.Lab,
    recovery: ht.Recovery,
    groups: Mapping[tuple[ht.Site, ...], int],
    own: tuple[ht.Site, ...],
    least: float,
) -> list[str]:
    """For `minimal`: the opposite sign for the group `own`, or else the groups that add too little to recovery."""
    sites = list(dict.fromkeys(site for group in groups for site in group))

    def without(*dropped: tuple[ht.Site, ...]) -> float:
        return recovery.of(lab, [site for site in sites if not any(site in group for group in dropped)])

    now = without()
    if groups[own] * (worth := now - without(own)) < -least:
        return [f"{_names(own)}: worth {worth:+.2f} in the isolated circuit, which calls for {sign_of(worth)}."]
    idle = [group for group in groups if abs(now - without(group)) <= least]
    if own not in idle:
        return []
    names, left = _names([site for group in idle for site in group]), without(*idle)
    if abs(left - now) <= least * len(idle):
        return [f"Padding: {names}. Dropping it takes recovery from {now:z.2f} to {left:z.2f}."]
    return [
        f"None of {names} moves recovery alone, but without them all it goes from {now:z.2f} to {left:z.2f}. "
        "Some may back each other up: put those in one node with redundant=True."
    ]


def backups(lab: ht.Lab, recovery: ht.Recovery, sites: Sequence[ht.Site]) -> list[str]:
    """For `necessary`: backups, which compensate for the knock-out (self-repair), or which do the same job."""
    knocked, pool = ht.Patch(sites, source=recovery.source), outsiders(lab, sites, not recovery.keep_mlps)

    def drops(groups: Sequence[Sequence[ht.Site]], source: str, *edits: ht.Patch) -> np.ndarray:
        runs = [[*edits, ht.Patch(group, source=source)] for group in groups]
        return np.array(shares(lab, lab.run() - lab.run_many(runs)))

    def deepening(among: Sequence[ht.Site], source: str) -> dict[ht.Site, float]:
        gains = drops([[site] for site in among], source, knocked) - now
        return largest(dict(zip(among, gains, strict=True)), 1)

    def overlap(group: Sequence[ht.Site]) -> float:
        return drops([group], recovery.source, knocked)[0] - now - abs(drops([group], recovery.source)[0])

    (now,), lines = drops([sites], recovery.source), []
    if repairs := deepening(list(largest(estimates(lab, pool, on="clean", edits=knocked), -1)), "clean"):
        (held,) = drops([list(repairs)], "clean", knocked)
        lines.append(
            f"The knock-out is repaired by {listed(repairs)}: with those held at their clean values, the drop is "
            f"{held:z.2f} instead of {now:z.2f}."
        )
        extra = deepening(list(repairs), recovery.source)
    else:
        places = {(site.layer, site.at) for site in sites}
        extra = deepening(
            bisected([site for site in pool if (site.layer, site.at) in places], overlap), recovery.source
        )
    if extra and (drop := drops([list(extra)], recovery.source, knocked)[0]) > now + WORTH_SAYING:
        lines.append(f"Knocking out {listed(extra)} as well takes the drop from {now:z.2f} to {drop:.2f}.")
    return lines


def sign_of(effect: float) -> str:
    return f'sign="{"-" if effect < 0 else "+"}"'


def _names(sites: Sequence[ht.Site]) -> str:
    return ", ".join(map(str, sites))
