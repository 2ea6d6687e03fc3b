"""What a verdict covers, in words."""

from hypotest.core.circuit import Edge, Node
from hypotest.core.outcomes import Outcome
from hypotest.core.record import CheckRecord, GapRecord
from hypotest.core.wording import counted, listed
from hypotest.lab.generated import Generated
from hypotest.lab.metrics import Metric
from hypotest.runner.plan.plan import Plan
from hypotest.runner.reasons import task_limits
from hypotest.stats.thresholds import FIRST_LOOK

LISTED_PARTS = 6
ENOUGH_INDEPENDENT = 120  # of the first look's 128, as a generator repeats a few prompts


def scope_of(plan: Plan, gap: GapRecord | None = None, family: int = 1) -> str:
    hypothesis, lab, circuit = plan.hypothesis, plan.lab, plan.hypothesis.circuit
    corruption = f", corruption {lab.task.corruption}" if lab.task.corruption else ""
    accuracy = f"; accuracy {gap.accuracy:.0%}" if gap and gap.accuracy is not None else ""
    shared = f" ({hypothesis.alpha * family:.3g} shared by {family} hypotheses)" if family > 1 else ""
    sentences = [
        f"Covers {', '.join(hypothesis.claims)} for {lab.model.name} on prompts like those of {lab.task.name}"
        f"{corruption} ({_metric(lab.metric)}{accuracy}), at alpha {hypothesis.alpha:.3g}{shared}."
    ]
    sentences += task_limits(lab.task, [check for _, check in plan.checks], hypothesis.generates)
    if not hypothesis.require_correct:
        sentences.append("The model was not required to prefer the answer to the foil.")
    if any(site.isolable for site in circuit.sites()) or (circuit.parts and circuit.edges):
        given = "MLPs are taken as given: they stay intact, and edges pass through them."
        sentences.append(given if circuit.mlps_given else "Edges are direct, and unnamed MLPs are off the circuit.")
    for _, check in plan.checks:
        sentences.append(check.scope or "")
        lacking = [controls for controls in check.all_controls if controls.missing]
        some = len(lacking) < len(check.all_controls)
        sentences += [
            f"The claim {check.claim!r} has no control{f' of {c.name}' * some}: {c.missing}." for c in lacking
        ]
    if hypothesis.generates and (early := [node.name for node in circuit.nodes if _in_prompt(node)]):
        sentences.append(f"Edits to {listed(early)} are made in the prompt, and not at the generated tokens.")
    sentences += [_unequal(plan), no_check_tests(untested(plan)), *_left_out(plan)]
    return " ".join(filter(None, dict.fromkeys(sentences)))


def _metric(metric: Metric) -> str:
    if not isinstance(metric, Generated):
        return metric.name
    how = "sampled" if metric.decoding.temperature else "greedy"
    return f"{metric.name}, on up to {counted(metric.decoding.max_new_tokens, f'{how} token')}"


def _unequal(plan: Plan) -> str:
    rows = plan.split.test[: plan.prompts].tolist()
    if not (count := len(plan.lab.prompts.unequal(rows))):
        return ""
    return (
        f"Clean and corrupt differ in length in {count} of the {counted(len(rows), 'row')} to test, where each token "
        "is patched from its counterpart."
    )


def _in_prompt(node: Node) -> bool:
    return node.role not in ("input", "logits") and not any(site.runs_on for site in node.sites)


def untested(plan: Plan) -> list[str]:
    """The nodes, edges and attributes of the graph that no check is about."""
    tested, circuit = set[tuple[object, str]](), plan.hypothesis.circuit
    for _, check in plan.checks:
        nodes, edges = plan.about(check)
        parts: list[str | Edge] = [*(node.name for node in nodes), *edges]
        tested |= {(part, attribute) for part in parts for attribute in ("", *check.covers)}
        tested |= {(end, "") for edge in edges for end in (edge.sender, edge.receiver)}
    found: list[str] = []
    everything: list[Node | Edge] = [*circuit.nodes, *circuit.edges]
    for part in everything:
        key, name = (part, f"the edge {part}") if isinstance(part, Edge) else (part.name, part.name)
        stated = ["sign"] if part.sign < 0 else []
        if isinstance(part, Node):
            stated += [word for word in part.attributes if plan.hypothesis.node_attributes[word].needs_check]
        if (key, "") in tested or getattr(part, "role", None) in ("input", "logits"):
            found += [f"the {word} of {name}" for word in stated if (key, word) not in tested]
        else:
            found.append(name)
    return list(dict.fromkeys(found))


def no_check_tests(parts: list[str]) -> str:
    named = (
        parts if len(parts) <= LISTED_PARTS else [*parts[: LISTED_PARTS - 1], f"{len(parts) - LISTED_PARTS + 1} more"]
    )
    return f"No check tests {listed(named, 'or')}." if parts else ""


def _left_out(plan: Plan) -> list[str]:
    split, sentences = plan.split, []
    if split.read and not split.too_few:
        sentences.append(f"Left out, as an instrument has read them: {counted(split.read, 'pair')}.")
    if split.unmatched and not plan.hypothesis.task.generated:
        given = counted(len(plan.hypothesis.found_on), "prompt")
        sentences.append(f"Of the {given} in found_on, {split.unmatched} matched no row of the task.")
    return sentences


def few_prompts(checks: list[CheckRecord]) -> str:
    """A caveat, if the verdict rests on few prompts: the most behind any failure, or the fewest behind any pass."""
    failed = [check for check in checks if check.outcome == Outcome.FAIL]
    deciding = [check for check in failed or checks if not check.controls] or failed or checks
    check = (max if failed else min)(deciding, key=lambda check: check.independent or 0)
    if check.prompts >= FIRST_LOOK and (check.independent or 0) >= ENOUGH_INDEPENDENT:
        return ""
    return (
        f"It rests on {counted(check.independent or 0, 'independent prompt')}, and under {FIRST_LOOK} can miss rare "
        "prompts that behave very differently."
    )
