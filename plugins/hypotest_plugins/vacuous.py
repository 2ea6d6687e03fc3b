"""The note for a patch that would succeed whatever the model does."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import hypotest as ht


def unless_vacuous(*groups: Sequence[ht.Site]) -> Callable[[ht.Lab], ht.Notes]:
    def notes(lab: ht.Lab) -> ht.Notes:
        vacuous = any(lab.cuts_every_path(sites) for sites in groups)
        return ht.Notes(
            withhold="the patch is vacuous: it cuts every path to the answer, in any model" if vacuous else None
        )

    return notes
