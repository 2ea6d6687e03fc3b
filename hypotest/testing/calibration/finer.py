"""True and false hypotheses about attention, neurons, subspaces, directions and rivals.

The docstring of a false kind says why the model's construction makes it false.
"""

from dataclasses import replace
from typing import Any

import networkx as nx

import hypotest as ht
from hypotest.core.registry import Registry
from hypotest.experiments.checks import experiments_of
from hypotest.testing.calibration.cases import Case, writers

NEURON_CLAIMS = ["contributes", "necessary", "wired"]


def _node(*components: str, **attributes: Any) -> nx.DiGraph:
    graph = nx.DiGraph()
    graph.add_node("node", components=components, **attributes)
    return graph


def true_attention(case: Case) -> ht.Hypothesis:
    """The movers attend to the item, or the only cue head to the cue."""
    wiring = case.wiring(backup=False)
    heads, to = ("cue", "CUE") if case.index % 2 else ("movers", "ITEM")
    return case.hypothesis(wiring, _node(*wiring.heads[heads], at="END", attends=to), ["attends"])


def wrong_attention(case: Case) -> ht.Hypothesis:
    """The movers give the key and the cue no weight; junk heads do attend to the item, and never read the animal."""
    wiring, rng = case.wiring(), case.rng
    junk = rng.sample(wiring.heads["junk"], rng.randint(1, 6))
    heads, to = (junk, "ITEM") if case.index % 2 else (wiring.heads["movers"], rng.choice(["KEY", "CUE"]))
    return case.hypothesis(wiring, _node(*heads, at="END", attends=to), ["attends"])


def true_neurons(case: Case) -> ht.Hypothesis:
    relay = case.relay()
    return case.on_relay(relay, writers(relay.neurons["relay"]), NEURON_CLAIMS)


def idle_neurons(case: Case) -> ht.Hypothesis:
    """Neurons that tell clean from corrupt as well as the relay does, and write nothing; or junk."""
    relay, rng = case.relay(), case.rng
    neurons = rng.sample(relay.neurons["idle" if case.index % 2 else "junk"], rng.randint(1, 12))
    return case.on_relay(relay, writers(neurons), NEURON_CLAIMS)


def one_of_equal_neurons(case: Case) -> ht.Hypothesis:
    """One of eight equal neurons. They are a 32nd of their layer, but an eighth of those that differ as much."""
    relay = replace(case.relay(), shares=(1 / 8,) * 8)
    return case.on_relay(relay, writers([case.rng.choice(relay.neurons["relay"])]), ["contributes"])


def true_subspace(case: Case) -> ht.Hypothesis:
    """Fitted where the warmth is carried: at the word, at END or in the neurons. Or its own axis, given."""
    relay = case.relay()
    site = ("resid0@WORD", "resid1@END", "m1.neurons@END", None)[case.index % 4]
    graph = _node(site, subspace=ht.Subspace()) if site else _node("resid1@END", basis=relay.axis("warmth"))
    return case.on_relay(relay, graph)


def unread_subspace(case: Case) -> ht.Hypothesis:
    """The warmth is still at WORD once it has been copied, where nothing reads it; and junk does not carry it."""
    relay = case.relay()
    fitted, given = _node("resid1@WORD", subspace=ht.Subspace()), _node("resid1@END", basis=relay.axis("junk"))
    return case.on_relay(relay, given if case.index % 2 else fitted)


def dormant_path(case: Case) -> ht.Hypothesis:
    """A fit in MLP 2 swaps the answer on every row, through a neuron that the model never uses."""
    return case.on_relay(case.relay(), _node("m2.neurons@END", subspace=ht.Subspace()))


def needed_direction(case: Case) -> ht.Hypothesis:
    """The warmth at END: fitted at one layer or at two, or given."""
    relay = case.relay()
    direction = ht.Direction(vector=relay.axis("warmth") if case.index % 3 == 2 else None)
    layers = ("resid1", "resid2")[: 1 + case.index % 2]
    return case.on_relay(relay, _node(*layers, at="END", direction=direction), ["necessary"])


def unneeded_direction(case: Case) -> ht.Hypothesis:
    """The warmth after the relay has read it, or at WORD after it has been copied."""
    relay = case.relay()
    late, copied = ht.Direction(vector=relay.axis("warmth")), ht.Direction()
    site, direction = ("resid2@END", late) if case.index % 2 else ("resid1@WORD", copied)
    return _at_own_layer(case.on_relay(relay, _node(site, direction=direction), ["necessary"]))


def _at_own_layer(hypothesis: ht.Hypothesis) -> ht.Hypothesis:
    steering: Any = experiments_of(Registry())["steering"]
    return hypothesis.replace(experiments=[replace(steering, project="own")])


def meaningless_removal(case: Case) -> ht.Hypothesis:
    """A direction fitted on a random split of the texts. It may be the true one by luck, and counts as false."""
    cats, dogs = case.texts()
    texts = case.rng.sample(cats + dogs, 2 * len(cats))
    hypothesis = case.steering(case.wiring(), ht.Direction(positive=texts[::2], negative=texts[1::2]))
    return hypothesis.replace(claims=["necessary"])


def _edge(case: Case, sender: str, receiver: str) -> ht.Hypothesis:
    """Each end is the whole stream, a direction or a subspace, so nine cases go through every mix."""
    graph, ends = nx.DiGraph([(sender, receiver)]), [{}, {"direction": ht.Direction()}, {"subspace": ht.Subspace()}]
    graph.nodes[sender].update(ends[case.index % 3])
    graph.nodes[receiver].update(ends[case.index // 3 % 3])
    return case.on_relay(case.relay(), graph, ["wired"])


def true_stream_edge(case: Case) -> ht.Hypothesis:
    return _edge(case, "resid0@WORD", "resid1@END")


def late_stream_edge(case: Case) -> ht.Hypothesis:
    """No head after the first layer carries anything from WORD to END."""
    return _edge(case, "resid1@WORD", "resid2@END")


def _rivals(case: Case, shares: tuple[float, ...], own: int, rival: int) -> ht.Hypothesis:
    wiring = replace(case.wiring(spread=0.6), movers=shares)
    claims = [["contributes"], ["necessary"], ["wired"]][case.index % 3]
    first, second = (case.hypothesis(wiring, writers([wiring.heads["movers"][n]]), claims) for n in (own, rival))
    return first.replace(beats=second)


def better_than_rival(case: Case) -> ht.Hypothesis:
    share = case.shared.uniform(0.6, 0.68)
    return _rivals(case, (share, 1 - share), 0, 1)


def no_better_than_rival(case: Case) -> ht.Hypothesis:
    """Its other claim is true, and the rival's mover has the same share, or up to a tenth more."""
    share = 0.5 + case.block % 2 * case.shared.uniform(0, 0.025)
    return _rivals(case, (share, 1 - share), 1, 0)


def finer_just_short(case: Case) -> ht.Hypothesis:
    """Up to 3% under its threshold: one mover's attention, one neuron, or the removal of a direction."""
    short = 1 - case.shared.uniform(0.001, 0.03)
    if case.block % 3 == 0:
        wiring = replace(case.wiring(backup=False, spread=0.9), movers=(0.1 * short, 1 - 0.1 * short))
        return case.hypothesis(wiring, _node(wiring.heads["movers"][0], at="END", attends="ITEM"), ["attends"])
    if case.block % 3 == 1:
        relay = replace(case.relay(), shares=(0.1 * short, 1 - 0.1 * short))
        return case.on_relay(relay, writers(relay.neurons["relay"][:1]), ["contributes"])
    # Removing a vector at this angle to the warmth takes away its squared cosine, of half the gap.
    relay, cosine = replace(case.relay(), noise=0.0), (0.4 * short) ** 0.5
    vector = cosine * relay.axis("warmth") + (1 - cosine**2) ** 0.5 * relay.axis("word")
    return _at_own_layer(
        case.on_relay(relay, _node("resid1@END", direction=ht.Direction(vector=vector)), ["necessary"])
    )
