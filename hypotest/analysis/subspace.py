"""A subspace of a site, as a hypothesis states it, and its fit by distributed alignment search (Geiger et al. 2024)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from hypotest.core.errors import InputError, check_count

if TYPE_CHECKING:
    from collections.abc import Sequence

    from torch import Tensor

    from hypotest.analysis.alignment_search import Targets
    from hypotest.core.sites import Site
    from hypotest.lab.lab import Lab


@dataclass(frozen=True, eq=False)
class Subspace:
    """A subspace of `rank` dimensions that is to be fitted, or the span of the rows of `basis` [vectors, width].

    A fit takes `steps` steps, each on 16 rows.
    """

    rank: int = 1
    basis: Any = None
    steps: int = 32

    def __post_init__(self) -> None:
        check_count("a Subspace's rank", self.rank, 1)
        check_count("a Subspace's steps", self.steps, 1)
        if self.basis is not None:
            basis = _orthonormal(self.basis)
            if self.rank not in (1, len(basis)):
                raise InputError(f"the Subspace's rank is {self.rank}, and its basis spans {len(basis)}. Keep one.")
            vars(self).update(basis=basis, rank=len(basis))

    def fit(self, lab: Lab, site: str | Site, targets: Sequence[Targets] = (None,)) -> Tensor:
        """Orthonormal bases [targets, rank, width], all fitted in one batch on the lab's rows.

        Each is the subspace whose patch from the corrupt prompt makes the clean one give its target. A target is None
        for the foil, or else a token id for each row of the task.
        """
        from hypotest.analysis.alignment_search import search

        return search(lab, site, self.rank, targets, self.steps)

    @staticmethod
    def margins(lab: Lab, runs: Sequence[Any], targets: Sequence[Targets]) -> np.ndarray:
        """[runs, prompts]: by how many nats each run prefers its own target."""
        from hypotest.analysis.alignment_search import margin_of

        return lab.run_many(runs, metric=margin_of(lab, targets))

    @staticmethod
    def arbitrary_targets(lab: Lab, seed: int) -> np.ndarray:
        """A control task: in place of each foil, another token that the model finds plausible."""
        from hypotest.analysis.alignment_search import arbitrary_targets

        return arbitrary_targets(lab, seed)


def _orthonormal(basis: Any) -> np.ndarray:
    from scipy.linalg import orth

    try:
        given = np.atleast_2d(np.asarray(basis.detach().cpu().float() if hasattr(basis, "detach") else basis, float))
    except (TypeError, ValueError):
        raise InputError(f"a basis holds numbers, not {basis!r:.60}.") from None
    if given.ndim != 2 or not np.isfinite(given).all() or not given.any():
        raise InputError("a basis is finite numbers [vectors, width], not all of them zero.")
    units = given / np.linalg.norm(given, axis=1, keepdims=True).clip(1e-30)
    return orth(units.T, 1e-5).T.astype(np.float32)
