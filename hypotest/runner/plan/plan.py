"""Makes the plan for one hypothesis. No weights are loaded."""

import traceback
from collections.abc import Collection
from dataclasses import dataclass, field

from hypotest.analysis.rows import token_pairs
from hypotest.core.circuit import Edge, Node
from hypotest.core.errors import InputError, located, unknown
from hypotest.core.registry import Registry
from hypotest.data.exploration import cluster_of
from hypotest.experiments.checks import Check, Experiment
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.lab.lab import Lab
from hypotest.lab.metrics import Metric, metrics_of
from hypotest.models.family import families_of
from hypotest.models.source import ModelSource, open_model
from hypotest.runner.plan import rivals
from hypotest.runner.plan.declarations import declared, experiments_for
from hypotest.runner.plan.fit import check_positions, fitted
from hypotest.runner.plan.fluency import with_fluency
from hypotest.runner.plan.split import Split, rows_wanted, split_rows
from hypotest.stats.bootstrap import Design
from hypotest.stats.thresholds import Look, looks_at

BATCH = 32
WITHOUT_CORRUPT = "Or test 'necessary', 'sufficient' or 'minimal' with experiments=[Ablation(method='mean')] or 'zero'."


@dataclass(frozen=True)
class Plan:
    """`checks` pairs each check with its experiment's name. `crashes` has the tracebacks from planning."""

    name: str
    hypothesis: Hypothesis
    lab: Lab
    split: Split
    experiments: dict[str, Experiment]
    checks: list[tuple[str, Check]]
    crashes: dict[str, str]
    metrics: dict[str, Metric]  # those that a check can ask its lab for by name
    _designs: dict[int, Design] = field(default_factory=dict, init=False, repr=False, compare=False)

    @property
    def prompts(self) -> int:
        """How many prompts may be tested."""
        return min(len(self.split.test), self.hypothesis.most_prompts)

    @property
    def looks(self) -> list[Look]:
        return looks_at(self.prompts, fixed=self.hypothesis.prompts is not None)

    @property
    def batches(self) -> int:
        return -(-self.prompts // BATCH)

    def batch(self, number: int) -> Lab:
        return self.lab.select(self.split.test[: self.prompts][number * BATCH :][:BATCH])

    def design(self, prompts: int) -> Design:
        """Which of the first so many test rows depend on each other."""
        if prompts not in self._designs:
            rows = self.split.test[:prompts].tolist()
            clusters = [cluster_of(self.lab.task.rows[row]) for row in rows]
            self._designs[prompts] = Design.of(token_pairs(self.lab, rows), clusters)
        return self._designs[prompts]

    def check_file(self, activations: bool) -> None:
        """An attribution graph from a file must be of this model and these transcoders. `activations` runs it."""
        if "viewer" in self.hypothesis.graph.graph:
            from hypotest.analysis.attribution_graphs import check_fits

            insist = any(getattr(experiment, "insist", False) for experiment in self.experiments.values())
            with located(f"{self.hypothesis.place}, {self.name}"):
                check_fits(self.hypothesis.graph, self.lab, insist=insist, activations=activations)

    def about(self, check: Check) -> tuple[list[Node], list[Edge]]:
        parts = check.about or [node for node in self.hypothesis.circuit.nodes if node.role not in ("input", "logits")]
        return [part for part in parts if isinstance(part, Node)], [part for part in parts if isinstance(part, Edge)]


def make_plan(
    name: str,
    hypothesis: Hypothesis,
    registry: Registry,
    device: str | None = None,
    memory: float | None = None,
    read: Collection[str] = (),
) -> Plan:
    """`read` holds the history's keys of the prompts that instruments have read, which are not tested."""
    with located(f"{hypothesis.place}, {name}"):
        if hypothesis.beats:  # its claim is added below
            hypothesis = hypothesis.replace(claims=[claim for claim in hypothesis.claims if claim != rivals.CLAIM])
        hypothesis = declared(hypothesis, registry)
        model = open_model(
            hypothesis.model, families_of(registry), hypothesis.tokenizer, device, **hypothesis.model_options
        )
        hypothesis = fitted(hypothesis, model.architecture)
        hypothesis = hypothesis.replace(beats=_rival(hypothesis, registry))
        experiments = experiments_for(hypothesis, registry)
        checks, crashes = _checks(hypothesis, experiments)
        for owner, check in checks:
            if experiments[owner].needs_corrupt:
                hypothesis.task.require("corrupt", f"the claim {check.claim!r}, by {owner},", WITHOUT_CORRUPT)
        if hypothesis.beats:
            with located("the rival"):
                theirs, their_crashes = _checks(hypothesis.beats, experiments)
            crashes |= their_crashes
            checks += () if crashes else rivals.rival_checks(list(checks), hypothesis.beats, theirs)
            hypothesis = hypothesis.replace(claims=[*hypothesis.claims, rivals.CLAIM])
        uses = {check.uses for _, check in checks if check.uses}
        lab, split = _rows(model, hypothesis, uses, registry, memory, read)
    used = {name: experiments[name] for name in [*(name for name, _ in checks), *crashes]}
    lab = lab.split(split.calibration, split.reserve)
    plan = Plan(name, hypothesis, lab, split, used, checks, crashes, metrics_of(registry))
    plan.check_file(activations=False)
    return plan


def _rival(hypothesis: Hypothesis, registry: Registry) -> Hypothesis | None:
    """The rival's graph and claims, under the hypothesis's own model, task and experiments."""
    if (rival := hypothesis.beats) is None:
        return None
    with located("the rival"):
        ours = {"task": hypothesis.task, "experiments": hypothesis.experiments, "metric": hypothesis.metric}
        rival = declared(rival.replace(**ours), registry)
        shared = [claim for claim in rival.claims if claim in hypothesis.claims]
        return fitted(rival.replace(claims=shared), hypothesis.architecture)


def _rows(
    model: ModelSource,
    hypothesis: Hypothesis,
    uses: set[str],
    registry: Registry,
    memory: float | None,
    read: Collection[str],
) -> tuple[Lab, Split]:
    """A generator is asked for more rows until enough are left to test on, or it has no more."""
    wanted = rows_wanted(hypothesis, uses)
    while True:
        task = hypothesis.task.take(wanted)
        lab = Lab(model, task, metric=hypothesis.metric, memory=memory, seed=hypothesis.seed, plugins=registry)
        for each in filter(None, (hypothesis, hypothesis.beats)):
            check_positions(each, lab)
        split = split_rows(lab, hypothesis, uses, read)
        if len(split.test) >= hypothesis.most_prompts or len(task) < wanted or not hypothesis.task.generated:
            break
        wanted *= 2
    if hypothesis.prompts is not None and hypothesis.prompts > len(split.test):
        raise InputError(
            f"{hypothesis.prompts} test prompts were asked for, and the task has {len(split.test)}: of its "
            f"{split.distinct} distinct rows, the others are held out."
        )
    return lab, split


def _checks(
    hypothesis: Hypothesis, experiments: dict[str, Experiment]
) -> tuple[list[tuple[str, Check]], dict[str, str]]:
    checks, crashes, known = [], {}, set[str]()
    for name, experiment in experiments.items():
        try:
            planned = list(experiment.checks(hypothesis) or ())
            if stray := [check for check in planned if not isinstance(check, Check)]:
                raise TypeError(f"checks() must give ht.Check objects, not {stray[0]!r}")
        except InputError:
            raise
        except (Exception, SystemExit):
            crashes[name] = traceback.format_exc()
            continue
        known |= {*experiment.claims, *(check.claim for check in planned)}
        checks += [(name, check) for check in planned if check.claim in hypothesis.claims]
    for claim in hypothesis.claims if not crashes else ():
        if claim not in known:
            raise unknown("claim", claim, sorted(known))
        if not any(check.claim == claim for _, check in checks):
            raise InputError(f"no installed experiment can test the claim {claim!r} on this graph's nodes and edges.")
    checks = list(with_fluency(checks)) if hypothesis.generates else checks
    return sorted(checks, key=lambda planned: hypothesis.claims.index(planned[1].claim)), crashes
