"""A session: one set of options, under which hypotheses are planned and run. Every interface goes through it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from rich.progress import Progress

from hypotest.core.errors import InputError
from hypotest.core.outputs import check_writable
from hypotest.core.record import CheckRecord, GapRecord, Record, Result, Variation
from hypotest.core.record_files import home, new_record_path, record_of, save_record
from hypotest.core.registry import Registry, registry_of
from hypotest.data.exploration import is_exploration
from hypotest.data.history import note_read, note_tested, other_graphs
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.report.terminal import progress_bars, text
from hypotest.runner.evidence.evidence import Evidence, Executor, in_process
from hypotest.runner.evidence.store import Store
from hypotest.runner.plan.plan import Plan, make_plan
from hypotest.runner.result import result_of
from hypotest.runner.variations import variations
from hypotest.runner.verdict.scheduler import Trial, verdict_of
from hypotest.runner.workers import Workers, ray_workers


@dataclass
class Session:
    """`seed`, `model`, `prompts` and `require_correct` override the hypotheses' own, and `family` divides their alpha.

    With `save`, measurements and the record are written under `.hypotest`, and stored measurements are reused unless
    `fresh`. `thorough` goes on with all checks after one has failed. With `ray`, `run` uses up to `workers` workers.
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
    ray: str | None = None
    workers: int | None = None
    prompts: int | None = None
    require_correct: bool | None = None
    executor: Executor = in_process
    progress: Progress = field(default_factory=progress_bars)

    def __post_init__(self) -> None:
        if not isinstance(self.family, Integral) or isinstance(self.family, bool) or self.family < 1:
            raise InputError(f"family is the number of hypotheses that share alpha, not {self.family!r}.")
        if self.workers is not None and (self.ray is None or self.workers < 1):
            raise InputError("--workers is a number from 1, and goes with --ray.")
        self.registry: Registry = registry_of(self.plugins)
        self.results: list[Result] = []
        self.missing: list[str] = []
        self.notes: list[str] = []  # on the store, which has no part in the record
        self._stores: list[Store] = []
        self.path: Path = new_record_path()

    def plan(self, name: str, hypothesis: Hypothesis) -> Plan:
        if not isinstance(hypothesis, Hypothesis):
            raise InputError(f"expected an ht.Hypothesis, not {type(hypothesis).__name__}.")
        changes: dict[str, Any] = {"alpha": hypothesis.alpha / self.family}
        for setting in ("seed", "prompts", "require_correct"):
            if (value := getattr(self, setting)) is not None:
                changes[setting] = value
        if self.model is not None:
            changes |= {"model": self.model, "tokenizer": None}
        return self._plan(name, hypothesis.replace(**changes))

    def run(self, hypotheses: dict[str, Hypothesis], show: Callable[[Result], None] = lambda _: None) -> None:
        """Plan all, so that bad input stops the run at once; then judge, keep and show each in order."""
        if self.save:
            check_writable(self.path)
        plans = [self.plan(name, hypothesis) for name, hypothesis in hypotheses.items()]
        self._save(missing=hypotheses)
        with ExitStack() as stack:
            results: Iterator[Result] = (self.judge(plans.pop(0)) for _ in hypotheses)
            if self.ray is not None:
                workers = stack.enter_context(ray_workers(self.ray, self.device, self.workers))
                results = workers.map(partial(self.judge, workers=workers), plans)
            later = dict(hypotheses)
            for name in hypotheses:
                with self.progress:
                    result = next(results)
                self.keep(result, later.pop(name), later)
                show(result)
        self.finish()

    def finish(self) -> None:
        """The run is over, so what was stored only to resume it must never be used again."""
        while self._stores:
            self._stores.pop().drop_provisional()

    def judge(self, plan: Plan, workers: Workers | None = None) -> Result:
        device = workers.device if workers else plan.lab.model.device
        trial = partial(self._trial, executor=workers or self.executor, device=device)
        result = result_of(plan, *trial(plan), self.family, device)
        if self.vary:
            result.variations = [self._variation(plan.name, *change, trial) for change in variations(plan)]
        return result

    def keep(self, result: Result, hypothesis: Hypothesis, later: Mapping[str, Hypothesis]) -> None:
        """Add a result to the history and the record, which names the `later` hypotheses as missing until they come."""
        prompts, graph = [prompt.clean for prompt in result.task.prompts], hypothesis.graph_key
        before = other_graphs(prompts, result.name, graph, {(name, h.graph_key) for name, h in later.items()})
        result.task.other_graphs = len(before)
        self.results.append(result)
        if self.save:
            note_tested(prompts, result.name, graph, before)
        if self.save and any(check.suggestions for check in result.checks):
            rows = hypothesis.task.take(max(result.task.calibration_rows) + 1).select(result.task.calibration_rows)
            note_read(row["clean"] for row in rows if is_exploration(row))
        self._save(missing=later)

    def _save(self, missing: Iterable[str]) -> None:
        self.missing = list(missing)
        if self.save:
            save_record(self.record, self.path)

    @property
    def record(self) -> Record:
        return record_of(self.results, self.missing)

    def _plan(self, name: str, hypothesis: Hypothesis) -> Plan:
        return make_plan(name, hypothesis, self.registry, self.device if self.ray is None else "cpu", self.memory)

    def _trial(self, plan: Plan, executor: Executor, device: str) -> tuple[GapRecord, list[CheckRecord], int]:
        """The gap, the checks, and how many test prompts they took."""
        store = Store(home() / "store", plan, self.fresh, device) if self.save else None
        for note in store.unstored if store else ():
            self._note(f"{plan.name}: {note}.", "yellow")
        evidence = Evidence(plan, store, executor, self.progress)
        gap, checks = Trial(evidence, self.thorough).run()
        if store:
            self._stores.append(store)
        if store and store.reused:
            reused = f"{store.reused} of {evidence.units} batches of measurements"
            self._note(f"{plan.name}: {reused} came from the store.", "dim")
        return gap, checks, evidence.prompts

    def _note(self, line: str, style: str) -> None:
        self.notes.append(line)
        self.progress.console.print(text(line, style), soft_wrap=True)

    def _variation(self, name: str, kind: str, value: str, hypothesis: Hypothesis, trial: Callable) -> Variation:
        name = f"{name} ({kind} {value})"
        try:
            gap, checks, _ = trial(self._plan(name, hypothesis))
        except InputError as error:
            cause = str(error).removeprefix(f"{hypothesis.place}, {name}").lstrip(":, ")
            return Variation(kind=kind, value=value, verdict=None, reason=f"Not run: {cause}")
        verdict, reason = verdict_of(gap, checks)
        return Variation(kind=kind, value=value, verdict=verdict, reason=reason, checks=checks)


def run(hypothesis: Hypothesis, name: str = "hypothesis", **options: Any) -> Result:
    """Try to falsify one hypothesis.

    Options: seed, model, device, memory, plugins, thorough, vary, fresh, ray and workers, as on the command line;
    `prompts`, a fixed number of them to test on; `family`, the number of hypotheses that share alpha; and
    `save=False`, to write nothing.
    """
    session = Session(**options)
    session.run({name: hypothesis})
    return session.results[0]
