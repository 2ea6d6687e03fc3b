"""Units of measurement. Each depends on the plan and on its own numbers alone, never on what ran before it."""

import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hypotest.core.errors import InputError, located
from hypotest.core.record_files import json_data
from hypotest.experiments.checks import Check
from hypotest.lab.generated import Generated
from hypotest.lab.lab import Lab
from hypotest.lab.metrics import Metric, correct
from hypotest.runner.plan.plan import Plan

CONTROLS_PER_UNIT = 8
Values = dict[str, Any]  # plain JSON data; {"crash": traceback} if the experiment raised


class Unit(NamedTuple):
    """`check` and `control` are indices into the plan; `step` counts batches of prompts, or of controls.

    Controls are measured on the prompts of `batch`: all of their step, or `only` those at some places in it.
    """

    kind: str
    check: int = -1
    step: int = 0
    control: int = 0
    batch: int = 0
    only: tuple[int, ...] = ()


def measure(plan: Plan, unit: Unit) -> Values:
    if unit.check < 0:
        with located(f"{plan.hypothesis.place}, {plan.name}"):
            if unit.kind == "rounding":
                return {"rounding": plan.lab.calibration.rounding().tolist()}
            return _gap(plan.batch(unit.step))
    experiment, check = plan.checks[unit.check]
    try:
        with located(f"{plan.hypothesis.place}, {plan.name}, {experiment}"):
            return _KINDS[unit.kind](plan, check, unit)
    except (Exception, SystemExit) as error:
        if isinstance(error, InputError) and unit.kind != "mend":
            raise
        return {"crash": traceback.format_exc()}


def _gap(lab: Lab) -> Values:
    values: Values = {"clean": [], "corrupt": [], "correct": []}
    for part in lab.chunks():
        values["clean"] += part.run().tolist()
        if lab.task.has_corrupt:
            values["corrupt"] += part.run(on="corrupt").tolist()
        if lab.task.has_answer and not isinstance(lab.metric, Generated):
            values["correct"] += part.run(metric=Metric("correct", correct)).tolist()
    return values


def _shaped(values: Any, shape: tuple[int, ...], what: str) -> list[Any]:
    array = np.asarray(values, dtype=float)
    if array.shape != shape:
        raise TypeError(f"{what} must return an array of shape {shape}, not {array.shape}")
    return array.tolist()


def _measured(check: Check, lab: Lab, candidates: list[Any]) -> list[list[float]]:
    effects = _shaped(check.measure(lab, candidates), (len(candidates), len(lab)), "measure(lab, candidates)")
    return np.abs(effects).tolist() if check.absolute else effects


def _gaps(check: Check, lab: Lab) -> list[float]:
    return _shaped(check.gap(lab) if check.gap else lab.gaps(), (len(lab),), "gap(lab)")


def _effects(plan: Plan, check: Check, unit: Unit) -> Values:
    lab = plan.batch(unit.step)
    return {"effects": _measured(check, lab, [check.candidate])[0], "gaps": _gaps(check, lab)}


def _fact(value: Any) -> float | str | None:
    value = value.item() if hasattr(value, "item") else value
    return value if isinstance(value, float | int | None) else str(value)


def _notes(plan: Plan, check: Check, unit: Unit) -> Values:
    notes = check.notes_on(plan.batch(0))
    facts = {str(name): _fact(value) for name, value in notes.facts.items()}
    withhold, cannot_fail = (str(reason) if reason else None for reason in (notes.withhold, notes.cannot_fail))
    remark = str(notes.remark) if notes.remark else None
    curve = notes.curve and notes.curve.model_dump()
    methods = [notes.methods] if isinstance(notes.methods, str) else list(map(str, notes.methods))
    shown = {"facts": facts, "curve": curve, "samples": json_data(notes.samples), "data": json_data(notes.data)}
    return shown | {"withhold": withhold, "cannot_fail": cannot_fail, "methods": methods, "remark": remark}


def _controls(plan: Plan, check: Check, unit: Unit) -> Values:
    lab, controls = plan.batch(0), check.all_controls[unit.control]
    pool = controls.pool(lab) if controls.pool else None
    if pool is None and controls.nth:
        candidates = [controls.nth(lab, unit.step * CONTROLS_PER_UNIT + n) for n in range(CONTROLS_PER_UNIT)]
    elif pool is None:
        rng = lab.random(plan.checks[unit.check][0], check.claim, check.subject, controls.name, unit.step)
        candidates = [controls.draw(lab, rng) for _ in range(CONTROLS_PER_UNIT)]
    else:
        candidates = list(pool[unit.step * CONTROLS_PER_UNIT :][:CONTROLS_PER_UNIT])
    candidates = [candidates[place] for place in unit.only] or candidates
    effects = _measured(check, plan.batch(unit.batch), candidates) if candidates else []
    return {"effects": effects, "pool": None if pool is None else len(pool)}


def _mend(plan: Plan, check: Check, unit: Unit) -> Values:
    assert check.mend is not None
    return {"suggestions": [str(line) for line in check.mend(plan.lab.calibration)]}


_KINDS: dict[str, Callable[[Plan, Check, Unit], Values]] = {
    "effects": _effects,
    "notes": _notes,
    "controls": _controls,
    "mend": _mend,
}
