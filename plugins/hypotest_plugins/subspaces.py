"""A node's subspace, and the controls that stand in for it: random subspaces, and fits to arbitrary targets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import hypotest as ht
from hypotest_plugins.vacuous import AT_AN_END, FINAL_STREAM

if TYPE_CHECKING:
    from torch import Tensor

FITS = 32  # control fits in one batch: as many as it takes to pass
FIT_ROWS = 128


class Random(NamedTuple):
    seed: int


class Arbitrary(NamedTuple):
    number: int


Candidate = Random | Arbitrary | None  # None is the node's own subspace


@dataclass(frozen=True)
class Subspaces:
    site: ht.Site
    subspace: ht.Subspace

    @classmethod
    def of(cls, node: ht.Node) -> Subspaces:
        return cls(node.sites[0], node.attributes.get("subspace") or node.attributes["basis"])

    @property
    def uses(self) -> str | None:
        return "fits" if self.subspace.basis is None else None

    def own(self, lab: ht.Lab) -> np.ndarray:
        """Orthonormal rows [rank, width]."""
        return self._fits(lab, 0)[None] if self.subspace.basis is None else self.subspace.basis

    def _fits(self, lab: ht.Lab, batch: int) -> dict[Candidate, np.ndarray]:
        """The first batch holds the node's own subspace too."""

        def fit() -> dict[Candidate, np.ndarray]:
            candidates: list[Candidate] = [None] if batch == 0 else []
            candidates += map(Arbitrary, range(batch * FITS, (batch + 1) * FITS))
            targets = [self.targets(lab, candidate) for candidate in candidates]
            return dict(zip(candidates, self.subspace.fit(rows, self.site, targets).cpu().numpy(), strict=True))

        rows = lab.select(lab.reserve.rows[:FIT_ROWS])
        return rows.remember((self, batch), fit)

    def targets(self, lab: ht.Lab, candidate: Candidate) -> np.ndarray | None:
        if not isinstance(candidate, Arbitrary):
            return None
        return lab.calibration.remember(("targets", candidate), lambda: ht.Subspace.arbitrary_targets(lab, *candidate))

    def within(self, lab: ht.Lab, change: Tensor, candidate: Candidate) -> Tensor:
        """The part of a change that lies in the subspace. A random one's is made as long as the node's own."""

        def projected(basis: np.ndarray) -> Tensor:
            if basis.shape[1] != change.shape[-1]:
                raise ht.InputError(f"{self.site} has {change.shape[-1]} dimensions, and its basis {basis.shape[1]}.")
            return change @ change.new_tensor(basis.T) @ change.new_tensor(basis)

        if isinstance(candidate, Arbitrary):
            return projected(self._fits(lab, candidate.number // FITS)[candidate])
        own = projected(self.own(lab))
        if candidate is None:
            return own
        drawn = np.random.default_rng(candidate.seed).standard_normal((change.shape[-1], self.subspace.rank))
        other = projected(np.linalg.qr(drawn).Q.T)
        return other * own.norm(dim=-1, keepdim=True) / other.norm(dim=-1, keepdim=True).clamp(min=1e-20)

    def interchanges(self, lab: ht.Lab, candidates: Sequence[Candidate]) -> list[Tensor]:
        """What each one's patch from the corrupt prompts adds to the site."""
        change = lab.read(self.site, edits=ht.Patch(self.site)) - lab.read(self.site)
        return [self.within(lab, change, candidate) for candidate in candidates]

    def sent(self, lab: ht.Lab, candidate: Any, on: str) -> tuple[Any, Any]:
        """Along an edge: the site's own values, and those with the subspace interchanged."""
        return "clean", lab.read(self.site) + self.interchanges(lab, [candidate])[0]

    @property
    def random_controls(self) -> ht.Controls:
        return ht.Controls("random subspaces moved as far", lambda _, rng: Random(int(rng.integers(2**32))))

    def controls(self) -> list[ht.Controls]:
        fits = ht.Controls(
            "the same fit to arbitrary targets",
            lambda _, rng: Arbitrary(int(rng.integers(FITS))),
            nth=lambda _, number: Arbitrary(number),
        )
        return [self.random_controls, fits] if self.subspace.basis is None else [self.random_controls]

    def notes(self, lab: ht.Lab) -> ht.Notes:
        site, layers = self.site, lab.architecture.layers
        if site.kind == "resid" and site.layer == layers:
            return ht.Notes(withhold=FINAL_STREAM)
        at_an_end = site.layer == 0 or (site.layer == layers - 1 and site.kind != "resid")
        return ht.Notes(withhold=AT_AN_END if at_an_end and lab.cuts_every_path(site) else None)

    def methods(self, lab: ht.Lab, name: str) -> str:
        subspace = self.subspace
        how = "given as a basis"
        if subspace.basis is None:
            rows = len(lab.reserve.rows[:FIT_ROWS])
            how = f"fitted by distributed alignment search, in {subspace.steps} steps on {rows} untested rows"
        return f"The subspace “{name}”, of rank {subspace.rank}, was {how}."
