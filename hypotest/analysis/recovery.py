"""Recovery, or faithfulness: how much of the model's behaviour remains with all but a circuit ablated."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from hypotest.core.edits import Edits, Isolate
from hypotest.core.sites import Site
from hypotest.lab.lab import Lab


@dataclass(frozen=True)
class Recovery:
    """The empty circuit recovers 0, and the whole model 1. `source` gives the ablated values, as for `ht.Isolate`."""

    source: str = "corrupt"
    keep_mlps: bool = True

    def isolate(self, sites: Sequence[Site]) -> Isolate:
        return Isolate(sites, source=self.source, keep_mlps=self.keep_mlps)

    def _isolated(self, lab: Lab, sites: Sequence[Site]) -> np.ndarray:
        return lab.remember((self, tuple(sites)), lambda: lab.run(self.isolate(sites)))

    def gap(self, lab: Lab) -> np.ndarray:
        """[prompts]: the metric of the whole model minus that of the empty circuit."""
        return lab.run() - self._isolated(lab, ())

    def effects(self, lab: Lab, runs: Iterable[Edits]) -> np.ndarray:
        """[runs, prompts]: the metric under each run's edits minus that of the empty circuit."""
        return lab.run_many(runs) - self._isolated(lab, ())

    def of(self, lab: Lab, sites: Sequence[Site]) -> float:
        """The mean effect of the isolated sites, over the mean gap."""
        return float((self._isolated(lab, sites) - self._isolated(lab, ())).mean() / self.gap(lab).mean())

    def lost_without(self, lab: Lab, groups: Sequence[Sequence[Site]], sites: Sequence[Site]) -> np.ndarray:
        """[groups, prompts]: how far the metric of the isolated sites falls when each group is ablated too."""
        without = [self.isolate([site for site in sites if site not in group]) for group in groups]
        return self._isolated(lab, sites) - lab.run_many(without)
