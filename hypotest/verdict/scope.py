"""What a verdict covers, in words."""

from hypotest.plan.plan import Plan
from hypotest.record.schema import GapRecord


def scope_of(plan: Plan, gap: GapRecord | None = None, family: int = 1) -> str:
    hypothesis, lab, circuit = plan.hypothesis, plan.lab, plan.hypothesis.circuit
    corruption = f", corruption {lab.task.corruption}" if lab.task.corruption else ""
    accuracy = f"; accuracy {gap.accuracy:.0%}" if gap and gap.accuracy is not None else ""
    shared = f" ({hypothesis.alpha * family:.3g} shared by {family} hypotheses)" if family > 1 else ""
    sentences = [
        f"Covers {', '.join(hypothesis.claims)} for {lab.model.name} on prompts like those of {lab.task.name}"
        f"{corruption} ({lab.metric.name}{accuracy}), at alpha {hypothesis.alpha:.3g}{shared}."
    ]
    if circuit.parts:
        given = "MLPs are taken as given: they stay intact, and edges pass through them."
        sentences.append(given if circuit.mlps_given else "Edges are direct, and unnamed MLPs are off the circuit.")
    tested = set()
    for _, check in plan.checks:
        nodes, edges = plan.about(check)
        tested |= {node.name for node in nodes} | {end for edge in edges for end in (edge.sender, edge.receiver)}
        sentences += [check.scope] if check.scope else []
        sentences += [
            f"The claim {check.claim!r} has no control: {c.missing}." for c in check.all_controls if c.missing
        ]
    if untested := [n.name for n in circuit.nodes if n.name not in tested and n.role not in ("input", "logits")]:
        sentences.append(f"No check tests {', '.join(untested)}.")
    return " ".join(dict.fromkeys(sentences))
