"""Greedy pruning: attribution patching proposes sites to drop, and an exact run checks every drop."""

from collections import defaultdict

from hypotest.analysis.discovery.objective import Objective, Worths
from hypotest.core.sites import Site

STRONG = 0.05  # a site that is worth this much, with either sign, is never dropped
NEGLIGIBLE = 0.001  # a site that is worth less may use up the whole tolerance
SURPRISE = 0.05  # a drop whose estimate is off by this much hides something, and is split
BROKEN = 0.25  # a change in recovery that weak sites do not add up to
SITES_PER_COMPONENT = 4  # a further position counts for this much less than a further component


class Pruning:
    """A circuit that only shrinks. Drops aim within half of `tolerance` of full recovery, and never leave it.

    `floors` holds a least importance for some sites, as a gradient misses those whose effect is saturated.
    """

    def __init__(self, measure: Objective, sites: list[Site], tolerance: float, floors: Worths) -> None:
        self.measure, self.sites, self.tolerance = measure, sites, tolerance
        self.recovery, self.floors = measure.of(sites), dict(floors)

    def step(self, worths: Worths, share: float) -> bool:
        """Try to drop about this share of the sites. False if none could go."""
        proposal = self._proposal(worths, max(1, round(share * len(self.sites))))
        self._drop(proposal, worths)
        return bool(proposal)

    def _weak(self, worths: Worths) -> list[Site]:
        """The sites that may go, the least important first."""
        sizes = {site: max(abs(worths[site]), abs(self.floors.get(site, 0))) for site in self.sites}
        totals: Worths = defaultdict(float)
        for site, size in sizes.items():
            totals[site.component] += size
        weak = (site for site, size in sizes.items() if size < STRONG)
        return sorted(weak, key=lambda site: min(SITES_PER_COMPONENT * sizes[site], totals[site.component]))

    def _proposal(self, worths: Worths, quota: int) -> list[Site]:
        """Up to `quota` weak sites, each the least important whose removal is estimated to keep recovery near 1."""
        weak, error, chosen = self._weak(worths), self.recovery - 1, list[Site]()

        def fits(worth: float) -> bool:
            allowed = self.tolerance if abs(worth) < NEGLIGIBLE else max(self.tolerance / 2, abs(error))
            return abs(error - worth) <= allowed

        while len(chosen) < quota:
            if (place := next((place for place, site in enumerate(weak) if fits(worths[site])), None)) is None:
                break
            chosen.append(weak.pop(place))
            error -= worths[chosen[-1]]
        return chosen

    def _drop(self, group: list[Site], worths: Worths) -> None:
        """Drop the group if an exact run bears the estimates out, and otherwise try its halves."""
        if not group:
            return
        rest = self._without(group)
        recovery = self.measure.of(rest)
        if abs(recovery - 1) <= self.tolerance and self._as_estimated(group, self.recovery - recovery, worths):
            self.sites, self.recovery = rest, recovery
        elif len(group) == 1:
            self.floors[group[0]] = STRONG
        else:
            self._drop(group[: len(group) // 2], worths)
            self._drop(group[len(group) // 2 :], worths)

    def _as_estimated(self, group: list[Site], lost: float, worths: Worths) -> bool:
        """Whether dropping the group lost about what was estimated.

        Ablating a head's query and the key that it reads can cancel, so the group's sites at END are also tried alone.
        """
        if len(group) == 1:
            return abs(lost) < STRONG
        if abs(lost - sum(worths[site] for site in group)) >= SURPRISE:
            return False
        last = [site for site in group if site.at == "END"]
        return len(last) in (0, len(group)) or abs(self.recovery - self.measure.of(self._without(last))) < BROKEN

    def _without(self, group: list[Site]) -> list[Site]:
        dropped = set(group)
        return [site for site in self.sites if site not in dropped]
