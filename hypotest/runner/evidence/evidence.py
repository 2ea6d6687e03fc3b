"""Gets units of measurement: from the store where they are there, and otherwise by running them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from rich.progress import Progress

from hypotest.core.terminal import text
from hypotest.runner.evidence.store import Store
from hypotest.runner.evidence.units import Unit, Values, measure
from hypotest.runner.plan.plan import BATCH, Plan

Executor = Callable[[Plan, Sequence[Unit]], Iterable[tuple[Unit, Values]]]  # yields units as they end, in any order


def in_process(plan: Plan, units: Sequence[Unit]) -> Iterable[tuple[Unit, Values]]:
    return ((unit, measure(plan, unit)) for unit in units)


@dataclass
class Evidence:
    plan: Plan
    store: Store | None
    executor: Executor
    progress: Progress
    _known: dict[Unit, Values] = field(default_factory=dict)

    @property
    def prompts(self) -> int:
        """How many test prompts have been measured."""
        last = max((unit.step for unit in self._known if unit.kind in ("gap", "effects")), default=-1)
        return min((last + 1) * BATCH, self.plan.prompts)

    @property
    def units(self) -> int:
        return len(self._known)

    def get(self, units: Sequence[Unit], label: str) -> list[Values]:
        for unit in units:
            if unit not in self._known and self.store and (stored := self.store.get(unit)) is not None:
                self._known[unit] = stored
        if missing := [unit for unit in dict.fromkeys(units) if unit not in self._known]:
            bar = self.progress.add_task(text(f"{self.plan.name}: {label}").plain, total=len(missing))
            try:
                for unit, values in self.executor(self.plan, missing):
                    self._known[unit] = values
                    if self.store:
                        self.store.put(unit, values)
                    self.progress.advance(bar)
            finally:
                self.progress.remove_task(bar)
        return [self._known[unit] for unit in units]
