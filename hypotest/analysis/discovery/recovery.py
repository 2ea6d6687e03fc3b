"""What the claim `sufficient` measures under resampling, exactly and to first order."""

from collections.abc import Sequence

import numpy as np

from hypotest.analysis.instruments.effects import Gap, mean_interval
from hypotest.analysis.instruments.nodes import first_order
from hypotest.core.edits import Isolate
from hypotest.core.errors import InputError
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab

Worths = dict[Site, float]  # the recovery that a circuit loses without each site
STEPS = 2  # of integrated gradients


class Recovery:
    """Shares of the distance from the empty circuit to the whole model. With `mlps`, MLPs are ablated like heads."""

    def __init__(self, lab: Lab, mlps: bool) -> None:
        self.lab, self.mlps, task = lab, mlps, Gap(lab)
        self.components = lab.architecture.all_heads() + lab.architecture.all_mlps() * mlps
        if not _positive(task.each):
            raise InputError(f"{lab.task.name}: the model is not shown to do this task. {task.note()}")
        empty = lab.run(self._isolate(()))
        if not _positive(task.clean - empty):
            cure = "" if mlps else " The MLPs may do it alone: search them too, with --mlps or mlps=True."
            raise InputError(f"{lab.task.name}: the empty circuit does the task as well as the whole model.{cure}")
        self._empty, self._gap = empty.mean(), (task.clean - empty).mean()
        self._scale = float(task.mean / self._gap)

    def _isolate(self, sites: Sequence[Site]) -> Isolate:
        return Isolate(sites, keep_mlps=not self.mlps)

    def placed(self, positions: Sequence[str | None]) -> list[Site]:
        """Every component at each position."""
        return [component.placed(position) for position in positions for component in self.components]

    def of(self, sites: Sequence[Site]) -> float:
        return self._of_each([sites])[0]

    def _of_each(self, circuits: Sequence[Sequence[Site]]) -> list[float]:
        return ((self.lab.run_many(map(self._isolate, circuits)).mean(axis=1) - self._empty) / self._gap).tolist()

    def worths(self, sites: Sequence[Site]) -> Worths:
        """Exact, at one run a site."""
        whole, *without = self._of_each([sites, *([other for other in sites if other != site] for site in sites)])
        return {site: whole - rest for site, rest in zip(sites, without, strict=True)}

    def estimates(self, sites: Sequence[Site], isolated: bool = True) -> Worths:
        """From one gradient inside the isolated circuit, or else from integrated gradients in the whole model."""
        edits, steps = (self._isolate(sites), 0) if isolated else (None, STEPS)
        positions = list(dict.fromkeys(site.at for site in sites))
        effects = first_order(self.lab, positions, on="clean", source="corrupt", edits=edits, steps=steps)
        return {site: -effects[site] * self._scale for site in sites}


def _positive(values: np.ndarray) -> bool:
    interval = mean_interval(values)
    return interval is not None and bool(interval[0] > 0)
