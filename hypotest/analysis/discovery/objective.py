"""What the search keeps near 1: a circuit's recovery, with each site's part in it, exactly and to first order."""

from collections.abc import Sequence

import numpy as np

from hypotest.analysis.instruments.effects import Gap, mean_interval
from hypotest.analysis.instruments.nodes import first_order
from hypotest.analysis.recovery import Recovery
from hypotest.core.errors import InputError
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab

Worths = dict[Site, float]  # the recovery that a circuit loses without each site
STEPS = 2  # of integrated gradients


class Objective:
    """Recovery under resampling, on the lab's rows. With `mlps`, MLPs are ablated like heads."""

    def __init__(self, lab: Lab, mlps: bool) -> None:
        self.lab, self._recovery, task = lab, Recovery(keep_mlps=not mlps), Gap(lab)
        self.components = lab.architecture.all_heads() + lab.architecture.all_mlps() * mlps
        if not _positive(task.each):
            raise InputError(f"{lab.task.name}: the model is not shown to do this task. {task.note()}")
        if not _positive(gap := self._recovery.gap(lab)):
            cure = "" if mlps else " The MLPs may do it alone: search them too, with --mlps or mlps=True."
            raise InputError(f"{lab.task.name}: the empty circuit does the task as well as the whole model.{cure}")
        self._gap, self._scale = gap.mean(), float(task.mean / gap.mean())

    def placed(self, positions: Sequence[str | None]) -> list[Site]:
        """Every component at each position."""
        return [component.placed(position) for position in positions for component in self.components]

    def of(self, sites: Sequence[Site]) -> float:
        return self._recovery.of(self.lab, sites)

    def worths(self, sites: Sequence[Site]) -> Worths:
        """Exact, at one run a site."""
        lost = self._recovery.lost_without(self.lab, [[site] for site in sites], sites).mean(axis=1) / self._gap
        return dict(zip(sites, lost.tolist(), strict=True))

    def estimates(self, sites: Sequence[Site], isolated: bool = True) -> Worths:
        """From one gradient inside the isolated circuit, or else from integrated gradients in the whole model."""
        edits, steps = (self._recovery.isolate(sites), 0) if isolated else (None, STEPS)
        positions = list(dict.fromkeys(site.at for site in sites))
        effects = first_order(self.lab, positions, on="clean", source="corrupt", edits=edits, steps=steps)
        return {site: -effects[site] * self._scale for site in sites}


def _positive(values: np.ndarray) -> bool:
    interval = mean_interval(values)
    return interval is not None and bool(interval[0] > 0)
