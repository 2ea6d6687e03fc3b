"""Writes a plan and its outcomes down as a Result."""

from hypotest.core import record as schema
from hypotest.core.attributes import recorded
from hypotest.core.circuit import Node
from hypotest.core.outcomes import Verdict
from hypotest.core.record_files import json_data
from hypotest.data.answers import alternatives
from hypotest.data.exploration import cluster_of
from hypotest.data.prompts import Chat
from hypotest.experiments.checks import options_of
from hypotest.lab.generated import Generated
from hypotest.runner import reasons
from hypotest.runner.plan.plan import Plan
from hypotest.runner.scope import few_prompts, no_check_tests, scope_of, untested
from hypotest.runner.verdict.scheduler import Findings, verdict_of


def result_of(plan: Plan, findings: Findings, family: int, device: str) -> schema.Result:
    hypothesis, model, gap, checks = plan.hypothesis, plan.lab.model, findings.gap, findings.checks
    verdict, left_out = verdict_of(gap, checks), untested(plan)
    reason = reasons.for_verdict(verdict, gap, checks)
    if verdict == Verdict.SURVIVED and left_out:
        reason += f" {no_check_tests(left_out)}"
    reason = " ".join([reason, *dict.fromkeys(check.remark for check in checks if check.remark)])
    limit = "" if verdict == Verdict.INCONCLUSIVE else few_prompts(checks)
    return schema.Result(
        name=plan.name,
        statement=hypothesis.statement,
        verdict=verdict,
        expected=verdict if verdict in hypothesis.also_expected else hypothesis.expect,
        reason=reason,
        scope=f"{scope_of(plan, gap, family)} {limit}".strip(),
        claims=hypothesis.claims,
        checks=checks,
        gap=gap,
        nodes=[_node(node, plan) for node in hypothesis.circuit.nodes],
        edges=[schema.EdgeRecord(**vars(edge)) for edge in hypothesis.circuit.edges],
        graph=json_data(dict(sorted(hypothesis.graph.graph.items()))),
        untested=left_out,
        methods=findings.methods,
        model=schema.ModelRecord(
            name=model.name,
            revision=model.revision,
            weights=model.weights,
            layers=model.architecture.layers,
            heads=model.architecture.heads,
            device=device,
            requested_revision=model.requested_revision,
            dtype=model.dtype,
            backend=model.backend,
            backend_reason=model.backend_reason,
        ),
        task=_task(plan, findings.prompts),
        settings=schema.Settings(
            test="bootstrap",
            metric=plan.lab.metric.name,
            generation=_generation(plan.lab.metric),
            alpha=hypothesis.alpha,
            family=family,
            seed=hypothesis.seed,
            max_prompts=hypothesis.max_prompts,
            prompts=hypothesis.prompts,
            require_correct=hypothesis.require_correct,
            experiments={name: options_of(experiment) for name, experiment in plan.experiments.items()},
        ),
    )


def _generation(metric: object) -> schema.GenerationRecord | None:
    if not isinstance(metric, Generated):
        return None
    return schema.GenerationRecord(scorer=metric.scorer.description, **vars(metric.decoding))


def _node(node: Node, plan: Plan) -> schema.NodeRecord:
    depths = [{"input": -1, "logits": plan.lab.architecture.layers}.get(site.kind, site.layer) for site in node.sites]
    return schema.NodeRecord(
        name=node.name,
        role=node.role,
        sites=list(map(str, node.sites)),
        layers=(min(depths), max(depths)),
        sign=node.sign,
        **json_data(recorded(node, plan.hypothesis.node_attributes)),
    )


def _task(plan: Plan, tested: int) -> schema.TaskRecord:
    task, split = plan.lab.task, plan.split
    prompts = [
        schema.PromptRecord(
            row=index,
            clean=str(row["clean"]),
            corrupt=str(row["corrupt"]) if task.has_corrupt else None,
            answer=list(map(str, alternatives(row.get("answer")))),
            foil=list(map(str, alternatives(row.get("foil")))),
            template=str(row["template"]) if "template" in row else None,
            cluster=cluster_of(row),
        )
        for index in split.test[:tested].tolist()
        for row in [task.rows[index]]
    ]
    return schema.TaskRecord(
        name=task.name,
        bos=any(row.bos for row in plan.lab.prompts.encoded),
        join=task.join,
        corruption=task.corruption,
        has_corrupt=task.has_corrupt,
        has_answer=task.has_answer,
        chat=any(isinstance(row["clean"], Chat) for row in task),
        columns={column: None if own is None else str(own) for column, own in task.columns.items()} or None,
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
