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
from hypotest.core.record import Across, Record, Result, Variation
from hypotest.core.record_files import home, new_record_path, record_of, save_record
from hypotest.core.registry import Registry, registry_of
from hypotest.core.terminal import progress_bars, text
from hypotest.data.exploration import is_exploration
from hypotest.data.graph_key import graph_key
from hypotest.data.history import History
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.models.source import release_others
from hypotest.runner import reasons
from hypotest.runner.across import checked, labelled, on_model
from hypotest.runner.evidence.evidence import Evidence, Executor, in_process
from hypotest.runner.evidence.store import Store
from hypotest.runner.plan.declarations import declared
from hypotest.runner.plan.plan import Plan, make_plan
from hypotest.runner.result import result_of
from hypotest.runner.variations import variations
from hypotest.runner.verdict.scheduler import Findings, Scheduler, verdict_of
from hypotest.runner.workers import Workers, ray_workers


@dataclass
class Session:
    """`seed`, `model`, `revision`, `dtype`, `backend`, `prompts` and `require_correct` override the hypotheses' own.

    Another `model` drops their tokenizers and revisions. `family` divides their alpha.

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
    revision: str | None = None
    dtype: Any = None
    backend: str | None = None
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
        self._history: History = History()
        self._graph_keys: dict[Hypothesis, str] = {}
        self._labels: dict[Hypothesis, str] = {}  # of the models, in a run on several
        self.path: Path = new_record_path()

    def on_models(self, hypotheses: dict[str, Hypothesis], models: Iterable[Any]) -> dict[str, Hypothesis]:
        """Each hypothesis on each of the models, if there are any. On several, each is named `name[model]`.

        They come model by model, so that each model is loaded once.
        """
        given, runs = labelled(models), {}
        for label, model in given.items():
            for name, hypothesis in hypotheses.items():
                moved = runs[f"{name}[{label}]" if len(given) > 1 else name] = on_model(hypothesis, model)
                if len(given) > 1:
                    self._labels[moved] = label
        return runs or hypotheses

    def plan(self, name: str, hypothesis: Hypothesis) -> Plan:
        hypothesis = checked(hypothesis) if self.model is None else on_model(hypothesis, self.model)
        changes: dict[str, Any] = {"alpha": hypothesis.alpha / self.family}
        for setting in ("seed", "prompts", "require_correct", "revision", "dtype", "backend"):
            if (value := getattr(self, setting)) is not None:
                changes[setting] = value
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
        """Delete the measurements that were stored only so that this run could resume."""
        while self._stores:
            self._stores.pop().drop_provisional()

    def judge(self, plan: Plan, workers: Workers | None = None) -> Result:
        if self._labels:
            release_others(plan.lab.model)
        plan.check_file(activations=True)
        device = workers.device if workers else plan.lab.model.device
        test = partial(self._test, executor=workers or self.executor, device=device)
        result = result_of(plan, test(plan), self.family, device)
        if self.vary:
            result.variations = [self._variation(plan.name, *change, test) for change in variations(plan)]
        return result

    def keep(self, result: Result, hypothesis: Hypothesis, later: Mapping[str, Hypothesis]) -> None:
        """Add a result to the history and the record, which names the `later` hypotheses as missing until they come."""
        prompts, graph = [prompt.clean for prompt in result.task.prompts], self._graph_key(hypothesis)
        coming = {(name, self._graph_key(other)) for name, other in later.items()}
        before = self._history.other_graphs(prompts, result.name, graph, coming)
        result.task.other_graphs = len(before)
        if (label := self._labels.get(hypothesis)) is not None:
            result.across = Across(hypothesis=result.name.removesuffix(f"[{label}]"), model=label)
        self.results.append(result)
        if self.save:
            self._history.note_tested(prompts, result.name, graph, before)
        if self.save and any(check.suggestions for check in result.checks):
            rows = hypothesis.task.take(max(result.task.calibration_rows) + 1).select(result.task.calibration_rows)
            self._history.note_read([row["clean"] for row in rows if is_exploration(row)])
        self._save(missing=later)

    def _graph_key(self, hypothesis: Hypothesis) -> str:
        """Empty for a hypothesis that cannot be planned, which pytest reports when its turn comes."""
        if hypothesis not in self._graph_keys:
            try:
                self._graph_keys[hypothesis] = graph_key(declared(hypothesis, self.registry).circuit)
            except InputError:
                self._graph_keys[hypothesis] = ""
        return self._graph_keys[hypothesis]

    def _save(self, missing: Iterable[str]) -> None:
        self.missing = list(missing)
        if self.save:
            save_record(self.record, self.path)

    @property
    def record(self) -> Record:
        return record_of(self.results, self.missing)

    def _plan(self, name: str, hypothesis: Hypothesis) -> Plan:
        device = self.device if self.ray is None else "cpu"
        return make_plan(name, hypothesis, self.registry, device, self.memory, self._history.read)

    def _test(self, plan: Plan, executor: Executor, device: str) -> Findings:
        store = Store(home() / "store", plan, self.fresh, device) if self.save else None
        for note in store.unstored if store else ():
            self._note(f"{plan.name}: {note}.", "yellow")
        evidence = Evidence(plan, store, executor, self.progress)
        findings = Scheduler(evidence, self.thorough).run()
        if store:
            self._stores.append(store)
        if store and store.reused:
            reused = f"{store.reused} of {evidence.units} batches of measurements"
            self._note(f"{plan.name}: {reused} came from the store.", "dim")
        return findings

    def _note(self, line: str, style: str) -> None:
        self.notes.append(line)
        self.progress.console.print(text(line, style), soft_wrap=True)

    def _variation(
        self, name: str, kind: str, value: str, hypothesis: Hypothesis, test: Callable[[Plan], Findings]
    ) -> Variation:
        name = f"{name} ({kind} {value})"
        try:
            gap, checks, *_ = test(self._plan(name, hypothesis))
        except InputError as error:
            cause = str(error).removeprefix(f"{hypothesis.place}, {name}").lstrip(":, ")
            return Variation(kind=kind, value=value, verdict=None, reason=f"Not run: {cause}")
        verdict = verdict_of(gap, checks)
        reason = reasons.for_verdict(verdict, gap, checks)
        return Variation(kind=kind, value=value, verdict=verdict, reason=reason, checks=checks)
