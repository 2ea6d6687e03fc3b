"""Hypotheses whose effect is within 3% of its threshold, on one side or the other, with a wide spread over prompts."""

from dataclasses import replace

import hypotest as ht
from hypotest.testing.calibration.cases import Case, nodes_only, writers

# The claim, its default threshold, and the side of it on which the claim is true.
LIMITS = (
    ("contributes", 0.1, 1),
    ("necessary", 0.3, 1),
    ("wired", 0.05, 1),
    ("minimal", 0.02, 1),
    ("irrelevant", 0.05, -1),
    ("sufficient", 0.7, 1),
    ("sufficient", 1.3, -1),
    ("edges_sufficient", 0.7, 1),
    ("scrubbed", 0.7, 1),
)


def just_short(case: Case) -> ht.Hypothesis:
    return _near(case, -1)


def just_past(case: Case) -> ht.Hypothesis:
    return _near(case, 1)


def _near(case: Case, truth: int) -> ht.Hypothesis:
    """The first mover's share is the effect under test. Others take the rest, without outranking it too often."""
    claim, threshold, side = LIMITS[case.block % len(LIMITS)]
    share = threshold * (1 + truth * side * case.shared.uniform(0.001, 0.03))
    others = 0 if share > 1 else 3 if claim == "necessary" else 1
    wiring = replace(case.wiring(backup=False, spread=0.9), movers=(share, *[(1 - share) / (others or 1)] * others))
    graph, first = wiring.graph(), wiring.heads["movers"][:1]
    if claim in ("contributes", "necessary", "wired", "irrelevant"):
        graph = writers(first)
    elif claim != "minimal":
        graph.nodes["movers"]["components"] = first
        graph.remove_nodes_from(["negative"])
    return case.hypothesis(wiring, nodes_only(graph) if claim in ("minimal", "sufficient") else graph, [claim])
