"""A session: one set of options, under which hypotheses are planned and run. Every interface goes through it."""

from dataclasses import dataclass, field
from typing import Any

from rich.progress import Progress

from hypotest.errors import InputError
from hypotest.evidence.evidence import Evidence, Executor, in_process
from hypotest.evidence.store import Store
from hypotest.hypothesis.hypothesis import Hypothesis
from hypotest.plan.plan import Plan, make_plan
from hypotest.record.files import home, new_record_path, record_of, save_record
from hypotest.record.schema import CheckRecord, GapRecord, Result, Variation
from hypotest.registry import registry_of
from hypotest.report.terminal import progress_bars
from hypotest.runner.result import result_of
from hypotest.runner.variations import variations
from hypotest.verdict.trial import Trial, verdict_of


@dataclass
class Session:
    """`seed` and `model` override the hypotheses' own, and `family` divides their alpha.

    With `save`, measurements and the record are written under `.hypotest`, and stored measurements are reused unless
    `fresh`. `thorough` goes on with all checks after one has failed.
    """

    seed: int | None = None
    model: Any = None
    device: str | None = None
    memory: float | None = None
    plugins: Any = ()
    family: int = 1
    thorough: bool = False
    vary: bool = False
    save: bool = True
    fresh: bool = False
    executor: Executor = in_process
    progress: Progress = field(default_factory=progress_bars)

    def __post_init__(self) -> None:
        if self.family < 1:
            raise InputError(f"family is the number of hypotheses that share alpha, not {self.family!r}.")
        self.registry = registry_of(self.plugins)
        self.results: list[Result] = []
        self.path = new_record_path()

    def plan(self, name: str, hypothesis: Hypothesis) -> Plan:
        if not isinstance(hypothesis, Hypothesis):
            raise InputError(f"expected an ht.Hypothesis, not {type(hypothesis).__name__}.")
        changes: dict[str, Any] = {"alpha": hypothesis.alpha / self.family}
        if self.seed is not None:
            changes["seed"] = self.seed
        if self.model is not None:
            changes |= {"model": self.model, "tokenizer": None}
        return make_plan(name, hypothesis.replace(**changes), self.registry, self.device, self.memory)

    def judge(self, plan: Plan) -> Result:
        result = result_of(plan, *self._trial(plan), self.family)
        if self.vary:
            result.variations = [self._variation(plan.name, *change) for change in variations(plan)]
        return result

    def keep(self, result: Result) -> None:
        """Add a result to the record. The file is rewritten each time, so an interrupted run leaves what it finished."""
        self.results.append(result)
        if self.save:
            save_record(record_of(self.results), self.path)

    def _trial(self, plan: Plan) -> tuple[GapRecord, list[CheckRecord]]:
        store = Store(home() / "store", plan, self.fresh) if self.save else None
        return Trial(Evidence(plan, store, self.executor, self.progress), self.thorough).run()

    def _variation(self, name: str, kind: str, value: str, hypothesis: Hypothesis) -> Variation:
        try:
            plan = make_plan(f"{name} ({kind} {value})", hypothesis, self.registry, self.device, self.memory)
            gap, checks = self._trial(plan)
        except InputError as error:
            return Variation(kind=kind, value=value, verdict=None, reason=f"Not run: {str(error).partition('): ')[2]}")
        verdict, reason = verdict_of(gap, checks)
        return Variation(kind=kind, value=value, verdict=verdict, reason=reason, checks=checks)


def run(hypothesis: Hypothesis, name: str = "hypothesis", **options: Any) -> Result:
    """Try to falsify one hypothesis.

    Options: seed, model, device, memory, plugins, family, thorough, vary, save and fresh, as on the command line.
    """
    session = Session(**options)
    plan = session.plan(name, hypothesis)
    with session.progress:
        result = session.judge(plan)
    session.keep(result)
    return result
