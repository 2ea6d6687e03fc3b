"""The kinds of hypothesis about graphs of transcoder features. Each docstring says why it is false, or true."""

from dataclasses import replace

import networkx as nx

import hypotest as ht
from hypotest.testing.calibration.cases import Case
from hypotest.testing.cascade import CAUSES, SITES

# The claim and its default threshold.
LIMITS = (("contributes", 0.1), ("necessary", 0.3), ("wired", 0.05), ("minimal", 0.02), ("sufficient", 0.7))


def wrong_feature_edge(case: Case) -> ht.Hypothesis:
    """The true graph and one mistake, in turn.

    An edge to another cause's feature; one that skips the late feature; one to a feature that reads the sender and is
    never read; one from a feature that fires with the true sender; one into the empty error; and a reversed sign.
    """
    toy, (one, other) = case.cascade(), case.rng.sample(range(CAUSES), 2)
    graph, mistake = toy.graph(error=False), case.index % 6
    if mistake in (2, 3):
        layer = "late" if mistake == 2 else "early"
        toy.add(graph, "idle", layer, [toy.features(layer, "idle")[one]])
    elif mistake == 4:
        graph.add_node("error", components=[SITES["late"]], transcoder=toy.transcoders, error=True)
    early, late = f"early {one}", f"late {one}"
    edges = [(early, f"late {other}"), (early, "logits"), (early, "idle"), ("idle", late), (early, "error")]
    graph.add_edge(*[*edges, (early, late)][mistake], sign="-" if mistake == 5 else "+")
    return case.on_cascade(toy, graph, ["wired"])


def padded_features(case: Case) -> ht.Hypothesis:
    """The true graph, and 1 to 3 idle or background features: in a node of their own, or inside a true one."""
    toy, rng = case.cascade(), case.rng
    graph, layer = toy.graph(), rng.choice(list(SITES))
    junk = rng.sample(toy.features(layer, rng.choice(["idle", "background"])), rng.randint(1, 3))
    if case.index % 2:
        graph.nodes[f"{layer} {rng.randrange(CAUSES)}"]["features"] += junk
    else:
        toy.add(graph, "padding", layer, junk)
    return case.on_cascade(toy, graph)


def missing_feature(case: Case) -> ht.Hypothesis:
    """Without the early or the late feature of the largest cause, whose share is at least a third, or both."""
    toy = case.cascade()
    graph = toy.graph()
    graph.remove_nodes_from([["early 0"], ["late 0"], ["early 0", "late 0"]][case.index % 3])
    return case.on_cascade(toy, graph, ["sufficient"])


def hidden_in_the_error(case: Case) -> ht.Hypothesis:
    """All the true features and no error node, where the error carries from 0.35 to 0.8 of the effect."""
    toy = case.cascade(hidden=case.shared.uniform(0.35, 0.8))
    return case.on_cascade(toy, toy.graph())


def features_just_short(case: Case) -> ht.Hypothesis:
    """One cause's features or edges, or the graph without its error node, within 3% of the threshold and under it."""
    claim, threshold = LIMITS[case.block % len(LIMITS)]
    share, toy = threshold * (1 - case.shared.uniform(0.001, 0.03)), case.cascade()
    if claim == "sufficient":
        toy = replace(toy, hidden=1 - share)
    else:
        toy = replace(toy, shares=(share, *[(1 - share) / (CAUSES - 1)] * (CAUSES - 1)))
    return case.on_cascade(toy, toy.graph(causes=range(CAUSES if claim in ("minimal", "sufficient") else 1)), [claim])


def true_transcoder_features(case: Case) -> ht.Hypothesis:
    """In turn: one feature contributes; a layer's three make all the default claims; so do all six as one node."""
    toy, graph, layer = case.cascade(), nx.DiGraph(), case.rng.choice(list(SITES))
    if case.index % 3 == 0:
        toy.add(graph, "cause", layer, [case.rng.choice(toy.features(layer))])
        return case.on_cascade(toy, graph, ["contributes"])
    features = {SITES[name]: toy.features(name) for name in ([layer] if case.index % 3 == 1 else SITES)}
    graph.add_node("causes", components=list(features), transcoder=toy.transcoders, features=features)
    return case.on_cascade(toy, graph)


def true_feature_graph(case: Case) -> ht.Hypothesis:
    """Six features and six edges, with the default claims. In half, an error node carries 0.25 to 0.45 as well."""
    toy = case.cascade(hidden=case.block % 2 * case.shared.uniform(0.25, 0.45))
    return case.on_cascade(toy, toy.graph(error=bool(toy.hidden)))
