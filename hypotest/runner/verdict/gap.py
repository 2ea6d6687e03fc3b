"""The check that the model does the task, so that there is an effect to explain. It can only withhold a verdict."""

import numpy as np

from hypotest.core.record import GapRecord, Outcome
from hypotest.data.exploration import FEWEST_ROWS
from hypotest.runner.evidence.evidence import Evidence
from hypotest.runner.evidence.units import Unit
from hypotest.runner.plan.plan import BATCH, Plan
from hypotest.stats.thresholds import looks_at


def measured_gap(evidence: Evidence, prompts: int) -> GapRecord:
    """The unedited runs on this many test prompts, as yet without an outcome."""
    batches = evidence.get([Unit("gap", step=batch) for batch in range(-(-prompts // BATCH))], "the gap")
    clean, corrupt, correct = ([v for batch in batches for v in batch[n]] for n in ("clean", "corrupt", "correct"))
    accuracy = float(np.mean(correct))
    return GapRecord(outcome=Outcome.INCONCLUSIVE, clean=clean, corrupt=corrupt, correct=correct, accuracy=accuracy)


def check_gap(evidence: Evidence) -> GapRecord:
    """Clean prompts must score above corrupt ones, and the answer must beat the foil on more than half of them."""
    plan = evidence.plan
    looks, shown = looks_at(plan.prompts), np.zeros(2, bool)
    level = plan.hypothesis.alpha / len(looks)
    for look in looks:
        record = measured_gap(evidence, look.prompts)
        if not np.isfinite([record.clean, record.corrupt]).all():
            return GapRecord(outcome=Outcome.INCONCLUSIVE, reason="The metric is not a finite number on every prompt.")
        if plan.split.too_few:
            return record.model_copy(update={"reason": _too_few(plan)})
        contested = np.array([bool(plan.lab.prompts.encoded[row].foils) for row in plan.split.test[: look.prompts]])
        values = [np.subtract(record.clean, record.corrupt), (np.array(record.correct) - 0.5) * contested]
        means = plan.design(look.prompts).resample(values, plan.hypothesis.seed, level)
        shown |= (means.chance() <= level) | [False, not (plan.hypothesis.require_correct and contested.any())]
        if shown.all():
            return record.model_copy(update={"outcome": Outcome.PASS})
        if (~shown & ((-means).chance() <= level)).any():
            break
    units, counted = plan.design(len(record.clean)).units, f"{len(record.clean)} test prompts"
    counted += f" ({units} independent)" * (units < len(record.clean))
    if shown[0]:
        record.reason = (
            f"The model is not shown to do this task: on {counted} its accuracy against the foil is "
            f"{record.accuracy:.0%}, which is not shown to be above chance. To study a bias, pass "
            "require_correct=False (--no-require-correct)."
        )
    else:
        record.reason = (
            f"The model is not shown to do this task: on {counted} its accuracy is {record.accuracy:.0%}, and it "
            f"scores {np.mean(record.clean):.3g} on clean ones against {np.mean(record.corrupt):.3g} on corrupt ones."
        )
    return record


def _too_few(plan: Plan) -> str:
    if (count := plan.split.distinct) >= FEWEST_ROWS:
        return (
            f"None of the task's {count} distinct pairs is left to test on: {plan.split.exploration} are exploration "
            f"rows, and {plan.split.read} were read by an instrument from this folder. So the measurements hold for "
            "these prompts only. Add fresh clean prompts or clusters."
        )
    return (
        f"The task has only {count} distinct pair{'s' * (count > 1)} of prompts, so the measurements hold for "
        "these prompts only. A verdict takes about 50 pairs for a strong effect, and some hundreds for a weak one."
    )
