"""Suggestions for failed checks, on a model whose circuit is known by construction."""

import re

import networkx as nx
import pytest

import hypotest as ht
import tiny
from hypotest.testing import wired
from hypotest_plugins import Ablation, suggestions

PLAIN, BACKED_UP = wired.Wiring(), wired.Wiring(backup=True)


def suggested(wiring, graph, claim, **options):
    result = ht.run(wiring.hypothesis(graph, claims=[claim], **options), save=False)
    assert result.verdict == "falsified" and not any(check.error for check in result.checks)
    return " ".join(dict.fromkeys(line for check in result.checks for line in check.suggestions))


def heads_in(line):
    return set(re.findall(r"a\d+\.h\d+", line))


def numbers_in(line):
    return [float(number) for number in re.findall(r"[-+]?\d+\.\d\d\b", line)]


@pytest.mark.parametrize("node", ["reader", "movers", "cue", "labeller"])
def test_a_partial_circuit_is_told_what_it_lacks(node):
    graph = PLAIN.graph()
    graph.remove_node(node)
    line = suggested(PLAIN, graph, "sufficient")
    assert heads_in(line) == set(PLAIN.heads[node])
    assert numbers_in(line)[-1] == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("method", ["resample", "mean"])
def test_too_much_recovery_points_to_the_negative_head(method):
    wiring = wired.Wiring(movers=(1, 0.6))
    graph = wiring.graph()
    graph.remove_node("negative")
    line = suggested(wiring, graph, "sufficient", experiments=[Ablation(method=method)])
    assert heads_in(line) == set(wiring.heads["negative"]) and 'sign="-"' in line
    assert numbers_in(line) == pytest.approx([-0.6, 1.6, 1], abs=0.12)


def test_padding_is_listed():
    graph = PLAIN.graph()
    graph.add_node("junk", components=PLAIN.heads["junk"][-2:], at="END")
    line = suggested(PLAIN, graph, "minimal")
    assert line.startswith("Padding") and heads_in(line) == set(PLAIN.heads["junk"][-2:])


def test_heads_that_back_each_other_up_are_not_called_padding():
    graph = BACKED_UP.graph()
    graph.nodes["cue"]["redundant"] = False
    line = suggested(BACKED_UP, graph, "minimal")
    assert "Padding" not in line and "redundant=True" in line and heads_in(line) == set(BACKED_UP.heads["cue"])


def test_a_failed_knock_out_names_the_backup():
    first, second = BACKED_UP.heads["cue"]
    line = suggested(BACKED_UP, nx.DiGraph({f"{first}@END": {}}), "necessary")
    assert heads_in(line) == {second} and numbers_in(line) == pytest.approx([1, 0, 1], abs=0.05)


def test_nothing_is_said_where_nothing_makes_up_for_the_knock_out():
    assert suggested(PLAIN, PLAIN.decoy(), "necessary") == ""


@pytest.mark.parametrize("claim", ["contributes", "minimal", "wired"])
def test_a_wrong_sign_is_named(claim):
    graph = PLAIN.graph()
    graph.nodes["negative"]["sign"] = "+"
    if claim != "minimal":
        graph = graph.subgraph(["negative", "logits"]).copy()
    line = suggested(PLAIN, graph, claim)
    assert 'sign="-"' in line and numbers_in(line) == pytest.approx([-0.25], abs=0.06)


def test_a_wrong_port_is_told_the_right_one():
    graph = PLAIN.graph().subgraph(["cue", "movers"]).copy()
    graph.edges["cue", "movers"]["into"] = "v"
    assert re.findall(r'into="(\w+)"', suggested(PLAIN, graph, "wired")) == ["q"]


def test_wrong_heads_are_told_which_carry_the_effect():
    assert heads_in(suggested(PLAIN, PLAIN.decoy(), "contributes")) == {*PLAIN.heads["movers"], *PLAIN.heads["reader"]}


def test_the_relevant_head_is_picked_out_of_many():
    graph = nx.DiGraph()
    graph.add_node("idle", components=[*PLAIN.heads["junk"][-9:], PLAIN.heads["movers"][0]], at="END")
    assert heads_in(suggested(PLAIN, graph, "irrelevant")) == {PLAIN.heads["movers"][0]}


@tiny.each(tiny.BASIC)
def test_the_numbers_are_those_of_the_mended_circuit(family):
    lab = tiny.lab(family, rows=24)
    lab = lab.select(lab.rows[lab.run() > lab.run(on="corrupt")])
    start = [ht.Site("head", 2, head, "END") for head in range(2)]
    (line,) = suggestions.missing(lab, ht.Recovery(), start)
    added = re.findall(r"a\d+\.h\d+@\w+", line)
    clean, empty, before, after = lab.run_many([[], *map(ht.Isolate, ([], start, [*start, *added]))]).mean(axis=1)
    expected = [(value - empty) / (clean - empty) for value in (before, after)]
    assert numbers_in(line)[-2:] == pytest.approx(expected, abs=0.006)
    assert abs(expected[1] - 1) < abs(expected[0] - 1)


@pytest.mark.parametrize("claim", ["contributes", "necessary", "sufficient", "wired"])
def test_suggestions_name_no_junk_under_a_metric_that_peaks_on_the_clean_run(claim):
    line = suggested(PLAIN, PLAIN.decoy(), claim, metric="negative_kl")
    assert heads_in(line).isdisjoint(PLAIN.heads["junk"][:-2])
