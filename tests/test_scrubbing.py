"""Causal scrubbing against a plain recursion over single prompts, on the same draws."""

import random
from collections import defaultdict
from itertools import combinations

import networkx as nx
import numpy as np
import pytest

import hypotest as ht
import tiny
from hypotest.core.graph import circuit_of
from hypotest_plugins.causal_scrubbing import Scrubber
from hypotest_plugins.donors import Donors


def task(rows=40, **options):
    listed = tiny.task(rows, **options).rows
    return ht.Task([{**row, "parity": index % 2, "serial": index} for index, row in enumerate(listed)])


def hypothesis(graph, family="gpt2", rows=40, **options):
    model = {
        "model": tiny.model(family),
        "tokenizer": tiny.TOKENIZER,
        "metric": "negative_kl",
        "require_correct": False,
    }
    return ht.Hypothesis("It scrubs.", task=task(rows, **options), graph=graph, claims="scrubbed", **model)


def random_graph(rng):
    positions = rng.choice([["A", "B"], [None, "A", "DIFF"]])
    graph = nx.DiGraph()
    graph.add_node("input", at=rng.choice(positions))
    graph.add_node("early", components=["a0.h1", "a1.h0", *["m0"] * rng.randint(0, 1)], at=rng.choice(positions))
    graph.add_node("middle", components=["a1.h2"], at="END")
    graph.add_node("late", components=["a1.h3", "a2.h1", "a2.h2"], at="END")
    for node in graph:
        graph.nodes[node].update(rng.choice([{}, {"depends_on": ["parity"]}, {"depends_on": []}]))
    graph.add_edges_from([("input", "early"), ("late", "logits"), ("early", "logits")])
    for edge in [("input", "middle"), ("input", "late"), ("early", "middle"), ("early", "late"), ("middle", "late")]:
        graph.add_edge(*edge, into=rng.choice(["q", "kv", "v", "qkv"]))
    return graph


def scrubbed(plain, circuit, draws, place):
    """A node's values, by site: one forward pass for each port of each site, and no memo."""
    node, row = circuit[draws.node], plain.rows[draws.random[place]]
    ids = plain.prompt(row, "clean")
    sent = {e: scrubbed(plain, circuit, parent, place) for e, parent in draws.parents.items()}
    values = {}
    for site in node.sites:
        hooks = defaultdict(list)
        for key, stream, where in plain.inputs(row, site, "qkv") if sent else ():
            carrier = defaultdict(list)
            plain.copy(carrier, row, plain.everything(not circuit.mlps_given), plain.source(row, "clean"))
            for edge in (edge for edge in sent if site.kind != "head" or key[0] in edge.into):
                for sender, value in sent[edge].items():
                    (slot, part), at = plain.slot(sender), plain.where(row, sender.at)
                    carrier[slot].append(lambda x, _, at=at, part=part, v=value: x.__setitem__((at, part), v))
            carried = plain.forward(ids, carrier)[1][stream]
            hooks[key].append(lambda x, _, w=where, c=carried: x.__setitem__(w, c[w]))
        logits, seen = plain.forward(ids, hooks)
        slot, part = plain.slot(site)
        values[site] = logits[-1] if site.kind == "logits" else seen[slot][plain.where(row, site.at), part]
    return values


@pytest.mark.parametrize("seed", range(6))
def test_values_equal_a_plain_recursion(seed):
    family = tiny.FAMILIES[seed % 3]
    circuit = circuit_of(random_graph(random.Random(seed)))
    lab = ht.Lab(tiny.model(family), task(), tokenizer=tiny.TOKENIZER).select([3, 4])
    scrubber, plain = Scrubber(circuit), tiny.oracle(family, lab)
    draws = scrubber.donors(lab).draws
    for number, other, found, permuted in zip(
        lab.rows, draws.random, scrubber.recovered(lab, [circuit])[0], scrubber.permuted(lab), strict=True
    ):
        answer, foil = (plain.ids(plain.rows[number][column])[0] for column in ("answer", "foil"))
        (logits,) = scrubbed(plain, circuit, draws, lab.rows.tolist().index(number)).values()
        baseline = plain.forward(plain.prompt(plain.rows[other], "clean"))[0][-1]
        assert permuted == pytest.approx(float(baseline[answer] - baseline[foil]), abs=1e-4)
        assert found + permuted == pytest.approx(float(logits[answer] - logits[foil]), abs=1e-4)


def chain(**attributes):
    graph = nx.DiGraph([("input", "a1.h0@END"), ("a1.h0@END", "logits")])
    graph.nodes["a1.h0@END"].update(attributes)
    return graph


def test_donors_agree_are_other_prompts_and_come_from_the_reserve():
    lab = ht.Lab(tiny.model(), task(120), tokenizer=tiny.TOKENIZER).split(np.arange(8), np.arange(100))
    lab = lab.select(range(100, 120))
    draws = Donors(lab, circuit_of(chain(depends_on=["parity"]))).draws
    (head,) = draws.parents.values()
    donors = head.rows
    assert (donors % 2 == lab.rows % 2).all() and donors.max() < 100 and len(set(donors)) > 10
    assert lab.select(donors).shapes() == lab.shapes() == lab.select(draws.random).shapes()
    assert [list(parent.rows) for parent in head.parents.values()] == [list(donors)]


def test_two_paths_that_reach_one_node_on_one_row_draw_on_their_own():
    graph = nx.DiGraph([("input", "a0.h0"), ("a0.h0", "a1.h0"), ("a1.h0", "logits"), ("a0.h0", "logits")])
    lab = ht.Lab(tiny.model(), task(120), tokenizer=tiny.TOKENIZER).select(range(32))
    direct, later = Donors(lab, circuit_of(graph)).draws.parents.values()
    (indirect,) = later.parents.values()
    assert direct.node == indirect.node and list(direct.rows) == list(indirect.rows)
    assert (direct.random != indirect.random).mean() > 0.8


def test_a_variable_that_no_other_row_shares_is_inconclusive():
    result = ht.run(hypothesis(chain(depends_on=["serial"]), rows=120), save=False)
    assert result.verdict == "inconclusive" and "100% of the donors of a1.h0@END" in result.reason


def test_answers_of_several_tokens_are_inconclusive():
    result = ht.run(hypothesis(chain(), rows=120, long_answers=True), save=False)
    assert result.verdict == "inconclusive" and "some answers have several" in result.reason


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([("a0.h0", "logits")], "needs a path"),
        ([("input", "a0"), ("a0", "logits"), ("a0.h1@END", "logits")], "only one donor"),
    ],
)
def test_graphs_that_cannot_be_scrubbed_are_refused(edges, message):
    with pytest.raises(ht.InputError, match=message):
        ht.run(hypothesis(nx.DiGraph(edges)), save=False)


def test_too_many_paths_are_refused_before_any_run():
    layers = [["input"], *([f"a{i}.h{h}" for h in range(12)] for i in range(3)), ["logits"]]
    graph = nx.DiGraph((a, b) for early, late in combinations(layers, 2) for a in early for b in late)
    with pytest.raises(ht.InputError, match="4,393 paths"):
        ht.run(ht.Hypothesis("Dense.", task=ht.tasks.ioi(), graph=graph, claims="scrubbed"), save=False)


@pytest.mark.parametrize("claim", ["scrubbed", "edges_sufficient"])
def test_the_whole_model_is_vacuous(claim):
    graph = nx.DiGraph(list(combinations(["input", "a0", "a1", "a2", "logits"], 2)))
    result = ht.run(hypothesis(graph, rows=120).replace(claims=[claim]), save=False)
    assert result.checks[0].estimate == pytest.approx(1, abs=1e-3)
    assert result.verdict == "inconclusive" and "whole model" in result.reason
