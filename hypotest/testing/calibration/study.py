"""Runs one case, and judges it twice: by hypotest's verdict, and by the usual practice."""

from pathlib import Path
from typing import TypedDict

import numpy as np

from hypotest.core.record import Result
from hypotest.runner.plan.plan import Plan
from hypotest.runner.session import Session
from hypotest.runner.verdict.control_comparison import scores_of
from hypotest.testing.calibration.cases import Case
from hypotest.testing.calibration.kinds import Kind

MEMORY = 3  # GB, which keeps all of GPT-2's unedited runs on the shared IOI prompts


class Judged(TypedDict):
    index: int
    verdict: str
    usual: bool
    reason: str


def judge(kind: Kind, index: int, folder: Path, draw: int = 0) -> Judged:
    """`folder` is for the models. A crash stops the study, as it would otherwise count as a cautious verdict."""
    session = Session(save=False, memory=MEMORY)
    plan = session.plan(f"{kind.name} {index}", kind.make(Case(kind.name, index, folder, draw)))
    result = session.judge(plan)
    if result.errors:
        raise RuntimeError(f"{plan.name} crashed:\n{result.errors[0]}")
    return Judged(index=index, verdict=result.verdict.value, usual=usual_practice(plan, result), reason=result.reason)


def usual_practice(plan: Plan, result: Result) -> bool:
    """On the same checks and measurements: is each estimate past its threshold, and above one random control?"""
    bounds = [(check.above, check.below) for _, check in plan.checks if check.has_threshold]
    estimates = [check.estimate for check in result.checks if check.controls is None]
    for (above, below), estimate in zip(bounds, estimates, strict=True):
        if estimate is None or (above is not None and estimate <= above) or (below is not None and estimate >= below):
            return False
    lab, rng = plan.batch(0), plan.lab.random("usual practice", plan.hypothesis.circuit.sites())
    for _, check in plan.checks:
        for controls in (controls for controls in check.all_controls if not controls.missing):
            gaps = check.gap(lab) if check.gap else lab.gaps()
            effects = check.measure(lab, [check.candidate, controls.draw(lab, rng)])
            own, other = np.mean(scores_of(check, effects, gaps), axis=1)
            if own <= other:
                return False
    return True
