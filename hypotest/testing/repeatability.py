"""The rules that make a verdict the same when it is repeated, resumed or spread over workers."""

import random
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from hypotest.core.digests import Opaque, digest
from hypotest.runner.evidence.units import Unit, Values
from hypotest.runner.plan.plan import Plan
from hypotest.testing.bench import Bench, ContractError, call_of, measured, name_of, units_of

USE_LAB_RANDOM = "Take random numbers from lab.random(...) or from the rng given to draw, and keep nothing in globals."


def check_repeatability(bench: Bench) -> None:
    """Make every call three times: twice under different global seeds, then in reverse order."""
    before = _state(bench)
    with _global_seed(1):
        plan = _planned(bench)
        rows = digest(plan.lab.task.rows)
        first, draws = measured(plan, units_of(plan)), _global_draws()
    _check_calls(plan, first)
    changed = [what for what, value in _state(bench).items() if not bench.same(value, before[what])]
    if changed or rows != digest(plan.lab.task.rows):
        raise ContractError(
            "state",
            f"the experiment changed {(changed or ['the task'])[0]}, which later checks share. Intervene through "
            "edits, copy what you change, and keep results with lab.remember(key, make).",
        )
    with _global_seed(2):
        again = bench.plan()
        if _outline(again) != _outline(plan):
            raise ContractError("determinism", "checks(hypothesis) planned other checks or thresholds the second time.")
        second, other_draws = measured(again, first), _global_draws()
    if seeded := [name for name in draws if draws[name] == other_draws[name]]:
        raise ContractError("state", f"the experiment seeded the global generator of {seeded[0]}. {USE_LAB_RANDOM}")
    for unit in first:
        if not bench.same(first[unit], second[unit]):
            raise ContractError("determinism", f"{call_of(plan, unit)} differs between two runs. {USE_LAB_RANDOM}")
    for unit, values in measured(bench.plan(), reversed(first)).items():
        if not bench.same(first[unit], values):
            raise ContractError(
                "state",
                f"{call_of(plan, unit)} depends on the calls before it. Make any generator inside the call, give "
                "lab.remember a key that holds all that the value depends on, and never change what it returns.",
            )


def _planned(bench: Bench) -> Plan:
    plan, claims = bench.plan(), bench.experiment.claims
    if not plan.checks:
        raise ContractError(
            "plan",
            f"it plans no check for the claims {plan.hypothesis.claims} on this graph. Give check_experiment a graph "
            "or a hypothesis that the experiment applies to.",
        )
    for _, check in plan.checks:
        if check.claim not in claims:
            raise ContractError("plan", f"{name_of(check)} tests a claim that is not in `claims`. Add it there.")
    return plan


def _check_calls(plan: Plan, results: dict[Unit, Values]) -> None:
    for unit, values in results.items():
        if "crash" in values:
            raise ContractError("calls", f"{call_of(plan, unit)} failed:\n{values['crash']}")
        if not all(np.isfinite(values.get(key, [])).all() for key in ("effects", "gaps")):
            raise ContractError("calls", f"{call_of(plan, unit)} gave NaN or infinity, which can never be decided.")


def _outline(plan: Plan) -> list[tuple[Any, ...]]:
    return [(c.claim, c.subject, c.above, c.below, [kind.name for kind in c.all_controls]) for _, c in plan.checks]


def _state(bench: Bench) -> dict[str, Any]:
    cached, attributes = bench.unedited(), None
    bench.lab.engine.forget()
    with suppress(Opaque):
        attributes = digest(vars(bench.experiment)).key
    return {
        "its own attributes": attributes,
        "the hypothesis": digest([bench.hypothesis.claims, bench.hypothesis.task.rows]).key,
        "torch's global settings": [torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_num_threads()],
        "the working folder": Path.cwd(),
        "the model": [cached, bench.unedited()],
    }


@contextmanager
def _global_seed(seed: int) -> Iterator[None]:
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


def _global_draws() -> dict[str, float]:
    """After two runs from different seeds, these agree only if the runs set the seed themselves."""
    return {"random": random.random(), "numpy": np.random.random(), "torch": float(torch.rand(()))}
