"""The check that the model does the task, so that there is an effect to explain. It can only withhold a verdict."""

import numpy as np

from hypotest.core.outcomes import Outcome
from hypotest.core.record import GapRecord
from hypotest.runner import reasons
from hypotest.runner.evidence.evidence import Evidence
from hypotest.runner.evidence.units import Unit
from hypotest.runner.plan.plan import BATCH
from hypotest.stats.thresholds import looks_at


def measured_gap(evidence: Evidence, prompts: int) -> GapRecord:
    """The metric and the accuracy on this many test prompts, before any decision."""
    batches = evidence.get([Unit("gap", step=batch) for batch in range(-(-prompts // BATCH))], "the gap")
    clean, corrupt, correct = ([v for batch in batches for v in batch[n]] for n in ("clean", "corrupt", "correct"))
    accuracy = float(np.mean(correct)) if correct else None
    return GapRecord(outcome=Outcome.INCONCLUSIVE, clean=clean, corrupt=corrupt, correct=correct, accuracy=accuracy)


def measured_rounding(evidence: Evidence) -> float | None:
    """How far a precision below float32 moves the metric on an average calibration row. It may not be finite."""
    if evidence.plan.lab.model.dtype == "float32":
        return None
    (values,) = evidence.get([Unit("rounding")], "rounding noise")
    return float(np.abs(values["rounding"]).mean())


def check_gap(evidence: Evidence) -> GapRecord:
    """Clean prompts must score above corrupt ones, and the answer must beat the foil on more than half of them.

    Each is asked only of a task that has what it compares.
    """
    plan, task = evidence.plan, evidence.plan.lab.task
    looks, shown = looks_at(plan.prompts), np.array([not task.has_corrupt, False])
    level = plan.hypothesis.alpha / len(looks)
    for look in looks:
        record = measured_gap(evidence, look.prompts)
        if not np.isfinite(record.clean + record.corrupt).all():
            return GapRecord(outcome=Outcome.INCONCLUSIVE, reason=reasons.METRIC_NOT_FINITE)
        if plan.split.too_few:
            return record.model_copy(update={"reason": reasons.too_few_rows(plan.split, task)})
        has_foil = np.array([bool(plan.lab.prompts.encoded[row].foils) for row in plan.split.test[: look.prompts]])
        has_foil &= bool(record.correct)  # generated text is not judged by the next token
        gaps = np.subtract(record.clean, record.corrupt) if task.has_corrupt else np.ones(len(record.clean))
        values = [gaps, (np.array(record.correct or 0) - 0.5) * has_foil]
        means = plan.design(look.prompts).resample(values, plan.hypothesis.seed, level)
        shown |= (means.chance() <= level) | [False, not (plan.hypothesis.require_correct and has_foil.any())]
        if shown.all():
            record.rounding = measured_rounding(evidence)
            if not np.isfinite(record.rounding or 0):
                return GapRecord(outcome=Outcome.INCONCLUSIVE, reason=reasons.METRIC_NOT_FINITE)
            return record.model_copy(update={"outcome": Outcome.PASS})
        if (~shown & ((-means).chance() <= level)).any():
            break
    record.reason = reasons.task_not_done(record, plan.design(len(record.clean)).units, positive=shown[0])
    return record
