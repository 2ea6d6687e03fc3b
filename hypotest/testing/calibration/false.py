"""The kinds of false hypothesis. Each docstring says why the model's construction makes it false."""

from dataclasses import replace

import networkx as nx

import hypotest as ht
from hypotest.testing import superposition, wired
from hypotest.testing.calibration.cases import Case, nodes_only, writers


def random_guess(case: Case) -> ht.Hypothesis:
    """From 2 to 12 heads, with some junk, said to be the circuit; or with no mover or reader, to contribute."""
    wiring, rng, graph = case.wiring(), case.rng, nx.DiGraph()
    heads, whole = [head for group in wiring.heads.values() for head in group], case.index % 2
    while True:
        guess = set(rng.sample(heads, rng.randint(2, 12)))
        found = {name for name, group in wiring.heads.items() if guess & set(group)}
        if "junk" in found and (whole or found.isdisjoint(["movers", "reader"])):
            graph.add_node("guess", components=sorted(guess))
            return case.hypothesis(wiring, graph, None if whole else ["contributes"])


def junk_node(case: Case) -> ht.Hypothesis:
    """The true circuit, and a node of junk heads. They are worth nothing to it, so it is not minimal."""
    wiring = case.wiring()
    graph = nodes_only(wiring.graph())
    graph.add_node("padding", components=case.rng.sample(wiring.heads["junk"], case.rng.randint(1, 3)), at="END")
    return case.hypothesis(wiring, graph)


def junk_in_group(case: Case) -> ht.Hypothesis:
    """The true circuit, with one junk head inside a group of its own layer."""
    wiring = case.wiring()
    graph = nodes_only(wiring.graph())
    node = case.rng.choice([node for node in graph.nodes.values() if not node.get("redundant")])
    layer = node["components"][0].partition(".")[0]
    junk = case.rng.choice([head for head in wiring.heads["junk"] if head.startswith(layer)])
    node["components"] = [*node["components"], junk]
    return case.hypothesis(wiring, graph)


def partial(case: Case) -> ht.Hypothesis:
    """Without an upstream node nothing is recovered; without a head whose share is over 0.3, too little or too much."""
    wiring = case.wiring()
    graph = nodes_only(wiring.graph())
    large = [head for head, share in wiring.shares.items() if abs(share) > 0.3]
    missing = case.rng.choice([case.rng.choice(list(wired.UPSTREAM)), *large])
    for name, node in list(graph.nodes.items()):
        node["components"] = [head for head in node["components"] if missing not in (name, head)]
        if not node["components"]:
            graph.remove_node(name)
    return case.hypothesis(wiring, graph)


def wrong_port(case: Case) -> ht.Hypothesis:
    """The true wiring, with one edge into a port whose weights do not read what it carries."""
    wiring = case.wiring(negative=False)
    graph = wiring.graph()
    mistakes = [("cue", "movers", "k"), ("cue", "movers", "v"), ("labeller", "movers", "v"), ("reader", "movers", "k")]
    mistakes += [("input@KEY", "labeller", "k"), ("input@ITEM", "reader", "q"), ("input@CUE", "cue", "k")]
    sender, receiver, port = case.rng.choice(mistakes)
    graph.edges[sender, receiver]["into"] = port
    return case.hypothesis(wiring, graph, ["wired"])


def wrong_sign(case: Case) -> ht.Hypothesis:
    """The true circuit, with the sign of one node or one edge reversed."""
    wiring = case.wiring(negative=True)
    graph = wiring.graph() if case.index % 2 else nodes_only(wiring.graph())
    name, part = case.rng.choice(list((graph.edges or graph.nodes).items()))
    part["sign"] = "+" if "negative" in name else "-"
    return case.hypothesis(wiring, graph, ["wired"] if graph.edges else None)


def wrong_depends_on(case: Case) -> ht.Hypothesis:
    """The true edges, with one node said to compute another column. Scrubbing keeps a quarter of the gap at most."""
    wiring = case.wiring()
    graph = wiring.graph()
    node = graph.nodes[case.rng.choice([*wired.UPSTREAM, "movers"])]
    node["depends_on"] = [case.rng.choice([c for c in ("colour", "animal", "place") if c not in node["depends_on"]])]
    return case.hypothesis(wiring, graph, ["scrubbed"])


def meaningless_labels(case: Case) -> ht.Hypothesis:
    """A direction fitted on a random split of the texts. It may steer by luck, and counts as false all the same."""
    cats, dogs = case.texts()
    texts = case.rng.sample(cats + dogs, 2 * len(cats))
    return case.steering(case.wiring(), ht.Direction(positive=texts[::2], negative=texts[1::2]))


def unused_direction(case: Case) -> ht.Hypothesis:
    """The animal can be decoded at ITEM after the movers have run, but nothing reads it there."""
    return case.steering(case.wiring(), ht.Direction(), "resid2@ITEM")


def unrelated_feature(case: Case) -> ht.Hypothesis:
    """A feature that fires with the main cause and is never read, or one whose effect is at most 0.02 of the gap."""
    return case.features([case.rng.choice(superposition.BACKGROUND) if case.index % 2 else superposition.COMPANION])


def one_of_equals(case: Case) -> ht.Hypothesis:
    """One of six equal movers. It is over the threshold, but 6 of its 48 matched heads do as well: over a tenth."""
    wiring = replace(case.wiring(), movers=(1 / 6,) * 6)
    return case.hypothesis(wiring, writers([case.rng.choice(wiring.heads["movers"])]), ["contributes"])
