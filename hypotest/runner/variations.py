"""The changes that `--vary` tries, one at a time."""

from collections.abc import Iterator

from hypotest.experiments.hypothesis import Hypothesis
from hypotest.runner.plan.plan import Plan

FURTHER_SEEDS = 2


def variations(plan: Plan) -> Iterator[tuple[str, str, Hypothesis]]:
    """Each (what is changed, its new value, the changed hypothesis)."""
    hypothesis, task = plan.hypothesis, plan.hypothesis.task
    for name, experiment in plan.experiments.items():
        others = [other for other in hypothesis.experiments if other.name != name]
        for value, variant in experiment.variants().items():
            yield name, value, hypothesis.replace(experiments=[*others, variant])
    for name in task.corruptions:
        if any(row["corrupt"] != row[f"corrupt:{name}"] for row in task):
            yield "corruption", name, hypothesis.replace(task=task.with_corruption(name))
    for seed in range(hypothesis.seed + 1, hypothesis.seed + 1 + FURTHER_SEEDS):
        yield "seed", str(seed), hypothesis.replace(seed=seed)
