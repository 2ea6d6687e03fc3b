"""The check that the task has an effect to explain. It can withhold a verdict, and never falsifies."""

import numpy as np

from hypotest.evidence.evidence import Evidence
from hypotest.evidence.units import Unit
from hypotest.record.schema import GapRecord, Outcome
from hypotest.verdict.betting import prompts_to_reject, rejects


def check_gap(evidence: Evidence) -> GapRecord:
    plan = evidence.plan
    (calibration,) = evidence.get([Unit("scale")], "calibrating")
    scale = float(np.mean(calibration["clean"]) - np.mean(calibration["corrupt"]))
    runs: dict[str, list[float]] = {"clean": [], "corrupt": [], "correct": []}
    for batch in range(plan.batches):
        for name, values in evidence.get([Unit("gap", step=batch)], "the gap")[0].items():
            runs[name] += values
        gaps = np.subtract(runs["clean"], runs["corrupt"])
        if not np.isfinite([scale, *gaps]).all():
            return GapRecord(outcome=Outcome.INCONCLUSIVE, reason="The metric is not a finite number on every prompt.")
        hopeless = plan.split.too_few or scale <= 0 or rejects(-gaps / scale, plan.hypothesis.alpha)
        if passed := not hopeless and rejects(gaps / scale, plan.hypothesis.alpha) and gaps.mean() > 0:
            break
        if hopeless:
            break
    record = GapRecord(
        outcome=Outcome.PASS if passed else Outcome.INCONCLUSIVE,
        calibration=scale,
        clean=runs["clean"],
        corrupt=runs["corrupt"],
        accuracy=float(np.mean(runs["correct"])),
    )
    if plan.split.too_few:
        count = plan.split.distinct
        record.reason = (
            f"The task has only {count} distinct pair{'s' * (count > 1)} of prompts, so the measurements hold for "
            "these prompts only. A verdict takes about 50 pairs for a strong effect, and some hundreds for a weak one."
        )
    elif not passed:
        needed = None if hopeless else prompts_to_reject(gaps / scale, plan.hypothesis.alpha)
        record.reason = (
            f"The model is not shown to do this task: on {len(gaps)} test prompts its accuracy is "
            f"{record.accuracy:.0%}, and it scores {np.mean(record.clean):.3g} on clean ones against "
            f"{np.mean(record.corrupt):.3g} on corrupt ones."
            + (f" About {needed} test prompts would settle that." if needed else "")
        )
    return record
