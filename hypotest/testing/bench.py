"""Plans and measures one experiment on a few prompts, as often as the rules need."""

import traceback
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from hypotest.backends.guards import WeightsChanged
from hypotest.core.registry import Registry
from hypotest.experiments.checks import Check, Controls, Experiment
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.lab.lab import Lab
from hypotest.models.family import families_of
from hypotest.models.source import open_model
from hypotest.runner.evidence.units import Unit, Values, measure
from hypotest.runner.plan.declarations import declared
from hypotest.runner.plan.fit import fitted
from hypotest.runner.plan.plan import Plan, make_plan

PROMPTS, CONTROLS = 6, 3
TOLERANCE = 1e-4  # of the metric's size
CALLS = {"effects": "measure` or `gap", "notes": "notes", "controls": "controls", "mend": "mend"}


class ContractError(AssertionError):
    """An experiment breaks the rule named `rule`. The message says where, and what to change."""

    def __init__(self, rule: str, message: str) -> None:
        super().__init__(f"[{rule}] {message}")
        self.rule = rule


class Bench:
    def __init__(self, experiment: Experiment, hypothesis: Hypothesis, registry: Registry, device: str | None) -> None:
        self.experiment, self._registry = experiment, registry
        self.model = open_model(
            hypothesis.model, families_of(registry), hypothesis.tokenizer, device, **hypothesis.model_options
        )
        others = [other for other in hypothesis.experiments if other.name != experiment.name]
        experiments = [*others, experiment]
        self.hypothesis = hypothesis.replace(
            model=self.model, experiments=experiments, max_prompts=PROMPTS, prompts=None
        )
        self.lab = Lab(self.model, hypothesis.task.take(PROMPTS), metric=hypothesis.metric, plugins=registry)
        self.tolerance = TOLERANCE * float(np.abs(self.unedited()).mean())

    def drop_unplanned_claims(self) -> None:
        """A graph may suit only some of the experiment's claims. A crash here is reported when it plans for real."""
        with suppress(Exception):
            seen = fitted(declared(self.hypothesis, self._registry), self.model.architecture)
            planned = {check.claim for check in self.experiment.checks(seen)}
            claims = [claim for claim in self.hypothesis.claims if claim in planned]
            self.hypothesis = self.hypothesis.replace(claims=claims or self.hypothesis.claims)

    def unedited(self) -> list[list[float]]:
        return [self.lab.run(on=side).tolist() for side in ("clean", "corrupt")]

    def plan(self) -> Plan:
        """A new plan of the experiment's checks alone, whose lab remembers nothing."""
        name = self.experiment.name
        plan = make_plan(name, self.hypothesis, self._registry)
        if name in plan.crashes:
            raise ContractError("plan", f"checks(hypothesis) raised:\n{plan.crashes[name]}")
        return replace(plan, checks=[planned for planned in plan.checks if planned[0] == name])

    def same(self, first: Any, second: Any) -> bool:
        """Whether two pieces of JSON data are equal, but for rounding."""
        if isinstance(first, dict) and isinstance(second, dict):
            return first.keys() == second.keys() and all(self.same(first[key], second[key]) for key in first)
        if isinstance(first, list) and isinstance(second, list):
            return len(first) == len(second) and all(map(self.same, first, second))
        if isinstance(first, float) and isinstance(second, float):
            return bool(np.isclose(first, second, TOLERANCE, self.tolerance, equal_nan=True))
        return first == second


def name_of(check: Check) -> str:
    return f"the check {check.claim!r} of {check.subject}"


def call_of(plan: Plan, unit: Unit) -> str:
    return f"`{CALLS[unit.kind]}` of {name_of(plan.checks[unit.check][1])}"


def units_of(plan: Plan) -> list[Unit]:
    """One of each kind of call that a verdict can make to each check."""
    units = []
    for index, (_, check) in enumerate(plan.checks):
        kinds = {"notes": check.notes, "effects": True, "mend": check.mend}
        units += [Unit(kind, index) for kind, present in kinds.items() if present]
        units += [Unit("controls", index, 0, i) for i, kind in enumerate(check.all_controls) if not kind.missing]
    return units


def measured(plan: Plan, units: Iterable[Unit]) -> dict[Unit, Values]:
    try:
        return {unit: measure(plan, unit) for unit in units}
    except WeightsChanged as error:
        raise ContractError("state", "the experiment changed the model's weights. Intervene through edits.") from error


def drawn(controls: Controls, lab: Lab, count: int = CONTROLS) -> list[Any]:
    """The first controls that a verdict would meet."""
    pool, rng = controls.pool(lab) if controls.pool else None, lab.random("contract")
    return [controls.draw(lab, rng) for _ in range(count)] if pool is None else list(pool[:count])


def candidates_of(check: Check, lab: Lab) -> list[Any]:
    """The check's candidate, then a few of each kind of control."""
    return [check.candidate, *(one for kind in check.all_controls if not kind.missing for one in drawn(kind, lab))]


def effects_of(check: Check, lab: Lab, candidates: Sequence[Any]) -> np.ndarray:
    shape = len(candidates), len(lab)
    try:
        effects = np.array(check.measure(lab, candidates), dtype=float)
    except Exception:
        raise ContractError("calls", f"`measure` of {name_of(check)} raised:\n{traceback.format_exc()}") from None
    if effects.shape != shape:
        raise ContractError(
            "calls", f"`measure` of {name_of(check)} must return [candidates, prompts]: {shape}, not {effects.shape}."
        )
    return effects
