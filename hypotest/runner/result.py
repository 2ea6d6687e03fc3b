"""Writes a plan and its outcomes down as a Result."""

from pydantic_core import to_jsonable_python

from hypotest.core import record as schema
from hypotest.core.circuit import Direction, Node
from hypotest.data.exploration import cluster_of
from hypotest.data.rows import alternatives
from hypotest.experiments.checks import options_of
from hypotest.runner.plan.plan import Plan
from hypotest.runner.verdict.scheduler import verdict_of
from hypotest.runner.verdict.scope import few_prompts, no_check_tests, scope_of, untested


def result_of(
    plan: Plan, gap: schema.GapRecord, checks: list[schema.CheckRecord], tested: int, family: int, device: str
) -> schema.Result:
    hypothesis, model = plan.hypothesis, plan.lab.model
    left_out = untested(plan)
    verdict, reason = verdict_of(gap, checks, no_check_tests(left_out))
    limit = "" if verdict == schema.Verdict.INCONCLUSIVE else few_prompts(checks)
    return schema.Result(
        name=plan.name,
        statement=hypothesis.statement,
        verdict=verdict,
        expected=hypothesis.expect,
        reason=reason,
        scope=f"{scope_of(plan, gap, family)} {limit}".strip(),
        claims=hypothesis.claims,
        checks=checks,
        gap=gap,
        nodes=[_node(node, model.architecture.layers) for node in hypothesis.circuit.nodes],
        edges=[schema.EdgeRecord(**vars(edge)) for edge in hypothesis.circuit.edges],
        graph=to_jsonable_python(dict(sorted(hypothesis.graph.graph.items())), fallback=lambda v: type(v).__name__),
        untested=left_out,
        model=schema.ModelRecord(
            name=model.name,
            revision=model.revision,
            weights=model.weights,
            layers=model.architecture.layers,
            heads=model.architecture.heads,
            device=device,
        ),
        task=_task(plan, tested),
        settings=schema.Settings(
            test="bootstrap",
            metric=plan.lab.metric.name,
            alpha=hypothesis.alpha,
            family=family,
            seed=hypothesis.seed,
            max_prompts=hypothesis.max_prompts,
            prompts=hypothesis.prompts,
            require_correct=hypothesis.require_correct,
            experiments={name: options_of(experiment) for name, experiment in plan.experiments.items()},
        ),
    )


def _node(node: Node, layers: int) -> schema.NodeRecord:
    depths = [{"input": -1, "logits": layers}.get(site.kind, site.layer) for site in node.sites]
    return schema.NodeRecord(
        name=node.name,
        role=node.role,
        sites=list(map(str, node.sites)),
        layers=(min(depths), max(depths)),
        sign=node.sign,
        redundant=node.redundant,
        depends_on=None if node.depends_on is None else list(node.depends_on),
        features=list(map(int, node.features() if callable(node.features) else node.features)),
        clamp=node.clamp if node.features else None,
        direction=_direction(node.direction) if node.direction else None,
    )


def _direction(direction: Direction) -> schema.DirectionRecord:
    if direction.given is not None:
        return schema.DirectionRecord(vector=direction.given.tolist())
    positive, negative = list(direction.positive), list(direction.negative)
    return schema.DirectionRecord(method=direction.method, positive=positive, negative=negative)


def _task(plan: Plan, tested: int) -> schema.TaskRecord:
    task, split = plan.lab.task, plan.split
    prompts = [
        schema.PromptRecord(
            row=index,
            clean=row["clean"],
            corrupt=row["corrupt"],
            answer=alternatives(row["answer"]),
            foil=alternatives(row.get("foil")),
            template=str(row["template"]) if "template" in row else None,
            cluster=cluster_of(row),
        )
        for index in split.test[:tested].tolist()
        for row in [task.rows[index]]
    ]
    return schema.TaskRecord(
        name=task.name,
        bos=task.bos,
        join=task.join,
        corruption=task.corruption,
        rows=split.distinct,
        calibration_rows=split.calibration.tolist(),
        reserve_rows=len(split.reserve),
        test_rows=len(split.test),
        found_on_rows=split.found_on,
        found_on_prompts=len(plan.hypothesis.found_on),
        exploration_rows=split.exploration,
        read_rows=split.read,
        too_few=split.too_few,
        independent=plan.design(tested).units,
        prompts=prompts,
    )
