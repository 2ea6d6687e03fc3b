"""Claims that are easy to get wrong, each with its right verdict: on the hand-wired model, and on trained ones."""

import random
import re
from collections import defaultdict

import networkx as nx
import numpy as np
import pytest
import torch

import hypotest as ht
import tiny
from hypotest.report.methods import methods_of
from hypotest.report.tables import markdown_table
from hypotest.runner.collect import collect, examples
from hypotest.tasks.words import MEN, OBJECTS, PLACES, WOMEN
from hypotest.testing import wired
from test_report import record

GPT2, PYTHIA = "openai-community/gpt2", "EleutherAI/pythia-70m"
WIRING = wired.Wiring()


def group(*components, **attributes):
    graph = nx.DiGraph()
    graph.add_node("group", components=components, **attributes)
    return graph


def on_wired(graph, claims=None, **options):
    return ht.run(WIRING.hypothesis(graph, claims, **options), save=False)


def on_trained(model, task, graph, claims=None, **options):
    return ht.run(ht.Hypothesis("A claim.", model=model, task=task, graph=graph, claims=claims, **options), save=False)


def controls_of(result):
    return [(check.controls.name, check.outcome) for check in result.checks if check.controls]


def both_ways():
    """Cat against dog, and dog against cat."""
    rows = wired.task(1400, one_way=True).rows
    for row in rows[::2]:
        row |= {"clean": row["corrupt"], "corrupt": row["clean"], "answer": "dog", "foil": "cat"}
    return ht.Task(rows)


@tiny.each(tiny.BASIC)
def test_a_patch_of_part_strength_equals_plain_hooks(family):
    lab, sites = tiny.lab(family), [ht.Site("head", 0, 1, "A"), ht.Site("mlp", 1), ht.Site("resid", 2, at="END")]
    plain, expected = tiny.oracle(family, lab), []
    for row in plain.rows:
        source, hooks = plain.source(row, "corrupt"), {}
        for site in sites:
            (key, part), where = plain.slot(site), plain.where(row, site.at)

            def blend(x, _, at=(where, part), target=source[key]):
                x[at] += 0.25 * (target[at] - x[at])

            hooks[key] = [blend]
        logits = plain.forward(plain.prompt(row, "clean"), defaultdict(list, hooks))[0][-1]
        expected.append(logits[plain.ids(row["answer"])[0]] - logits[plain.ids(row["foil"])[0]])
    np.testing.assert_allclose(lab.run(ht.Patch(sites, strength=0.25)), torch.stack(expected), atol=1e-4)


@pytest.mark.parametrize("site", ["a1.h2@END", "m0", "resid2@B"])
def test_a_random_change_is_as_long_as_the_real_one_and_goes_elsewhere(site):
    lab = tiny.lab()
    sources = ("corrupt", ht.RandomChange("corrupt", 1), ht.RandomChange("corrupt", 2))
    real, one, other = (lab.read(site, edits=ht.Patch(site, source)) - lab.read(site) for source in sources)
    torch.testing.assert_close(one.norm(dim=-1), real.norm(dim=-1), atol=1e-4, rtol=1e-4)
    assert not torch.allclose(one, real, atol=0.01) and not torch.allclose(one, other, atol=0.01)


def test_the_stream_faces_random_changes_of_the_same_norm():
    result = on_wired(group("resid1", at="ITEM"), ["necessary"])
    assert (result.verdict, controls_of(result)) == ("survived", [("random changes of the same norm", "pass")])
    assert "no control" not in result.scope


@pytest.mark.parametrize("claim", ["contributes", "necessary", "sufficient", "wired", "edges_sufficient", "scrubbed"])
def test_every_claim_about_a_lone_mlp_faces_a_control(claim):
    graph = nx.DiGraph([("input", "m0"), ("m0", "logits")])
    result = ht.run(ht.testing.tiny_hypothesis(graph, [claim], max_prompts=32), save=False, thorough=True)
    (check,) = (check for check in result.checks if check.controls)
    assert check.controls.name == "random changes of the same norm" and not result.errors
    assert len(set(check.controls.scores)) == len(check.controls.scores) > 1


def test_heads_that_act_through_sharp_attention_are_compared_at_full_strength():
    (cue,), lab = WIRING.heads["cue"], ht.Lab(WIRING.model, wired.task(32), tokenizer=wired.TOKENIZER)
    quarter, full = (lab.run() - lab.run_many([ht.Patch(f"{cue}@END", strength=s) for s in (0.25, 1)])).mean(axis=1)
    assert abs(quarter) < 0.01 * full
    result = on_wired(group(cue, at="END"), ["necessary"])
    assert result.verdict == "survived" and "at full strength" in methods_of(result, {})


def test_a_controls_score_is_explained_and_is_not_shown_as_an_effect():
    result = on_wired(group(*WIRING.heads["movers"], at="END"), ["necessary"])
    effect, contest = result.checks
    assert contest.estimate == pytest.approx(effect.estimate / 4, rel=0.15)
    assert "for “necessary”, the drop when they are knocked out, at quarter strength" in methods_of(result, {})
    table = markdown_table(record(result))
    assert "| Effect | 95% interval |" in table and ") | pass |  |  | > controls" in table


def test_a_recovery_is_shown_with_its_error_for_a_prompt():
    graph = nx.create_empty_copy(WIRING.graph().subgraph([*wired.UPSTREAM, "movers"]))
    check = (result := on_wired(graph, ["sufficient"])).checks[0]
    error = np.abs(np.subtract(check.effects, check.gaps)).mean() / np.mean(check.gaps)
    assert check.absolute_error == pytest.approx(error) and error == pytest.approx(0.25, abs=0.03)
    assert f"all nodes (mean absolute error {error:.2f})" in str(result)


def test_a_failed_contribution_that_noising_shows_suggests_necessary():
    result = on_wired(group(*WIRING.heads["cue"], at="END"), ["contributes"])
    assert result.verdict == "falsified" and "try the claim 'necessary'" in result.checks[0].suggestions[0]


def test_a_direction_is_oriented_on_rows_that_go_both_ways():
    one, two = (
        on_wired(group("resid2", at="END", direction=ht.Direction()), task=task)
        for task in (wired.task(200, one_way=True), both_ways())
    )
    assert (one.verdict, two.verdict) == ("survived", "survived")
    assert two.checks[0].estimate == pytest.approx(one.checks[0].estimate, abs=0.05)
    assert two.checks[0].facts["share that goes straight to the unembedding"] == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(
    ("texts", "change", "cause"),
    [
        (False, lambda row, n: row if n % 50 else wired.task().rows[n // 50], "the words do not fall on two sides"),
        (True, lambda row, n: row if n % 50 else wired.task().rows[n // 50], "the words do not fall on two sides"),
        (True, lambda row, n: row, "the direction names no side"),
        (False, lambda row, n: {**row, "foil": "fox"}, "no foil of their own"),
    ],
)
@pytest.mark.slow
def test_rows_that_cannot_be_oriented_falsify_no_direction(texts, change, cause):
    cats, dogs = ([row[side] for row in wired.task(8, seed=9, one_way=True)] for side in ("clean", "corrupt"))
    graph = group("resid2", at="END", direction=ht.Direction(cats, dogs) if texts else ht.Direction())
    result = on_wired(graph, task=ht.Task([change(row, n) for n, row in enumerate(both_ways())]))
    assert result.verdict == "inconclusive" and cause in result.reason
    assert "oriented by" not in methods_of(result, {})


def test_an_edge_into_a_direction_of_the_final_stream_is_vacuous():
    graph = nx.DiGraph([("resid2@END", "resid3@END")])
    nx.set_node_attributes(graph, ht.Direction(), "direction")
    result = on_wired(graph, ["wired"], task=wired.task(one_way=True))
    assert result.verdict == "inconclusive" and "vacuous" in result.reason


@pytest.mark.parametrize("claim", ["minimal", "wired", "edges_sufficient", "scrubbed"])
def test_every_head_in_one_group_is_vacuous(claim):
    graph = group("a0", "a1", "a2", redundant=True, depends_on=["animal", "colour"])
    graph.add_edges_from([("group", "logits")] if claim == "wired" else [("input", "group"), ("group", "logits")])
    result = on_wired(graph, [claim], max_prompts=32)
    assert result.verdict == "inconclusive" and any("every head" in check.reason for check in result.checks)


def test_the_unembedding_difference_at_the_final_stream_is_vacuous():
    cat, dog = WIRING.model.lm_head.weight[wired.TOKENIZER.convert_tokens_to_ids(["cat", "dog"])]
    graph = group("resid3", at="END", direction=ht.Direction(vector=(cat - dog) / 10))
    result = on_wired(graph, task=wired.task(one_way=True))
    assert result.checks[0].estimate > 0.2
    assert result.verdict == "inconclusive" and "vacuous" in result.reason


@pytest.mark.parametrize(("into", "verdict"), [("v", "survived"), ("k", "falsified")])
def test_an_edge_from_a_direction_is_tested_through_its_port(into, verdict):
    graph = group("resid1", at="ITEM", direction=ht.Direction())
    graph.add_node("movers", components=WIRING.heads["movers"], at="END")
    graph.add_edge("group", "movers", into=into)
    assert on_wired(graph, ["wired"], task=wired.task(one_way=True)).verdict == verdict


def test_an_edge_into_a_direction_passes_on_what_lies_along_it():
    graph = group("resid2", at="END", direction=ht.Direction())
    mover, share = next(iter(WIRING.shares.items()))
    graph.add_edge(f"{mover}@END", "group")
    task = wired.task(one_way=True)
    lab = ht.Lab(WIRING.model, task, tokenizer=wired.TOKENIZER)
    whole = (lab.run() - lab.run(ht.Patch(f"{mover}@END"))).mean() / lab.gaps().mean()
    result = on_wired(graph, ["wired"], task=task)
    assert result.verdict == "survived" and result.checks[0].estimate == pytest.approx(whole, abs=0.1 * share)


def test_what_the_claims_leave_out_is_named_beside_the_verdict():
    graph = WIRING.graph().subgraph(["movers", "negative", "logits"])
    result = on_wired(graph, ["necessary"])
    assert result.verdict == "survived"
    assert set(result.untested) == {
        *("the edge movers -> logits", "the edge negative -> logits", "the sign of negative"),
        *("the depends_on of movers", "the depends_on of negative"),
    }
    assert all(part in result.reason for part in result.untested)
    assert on_wired(WIRING.graph(), max_prompts=32).untested == []


@pytest.mark.slow
def test_the_order_of_sites_nodes_and_edges_changes_nothing():
    graph, rng, shuffled = WIRING.graph(), random.Random(0), nx.DiGraph()
    for name, attributes in rng.sample(list(graph.nodes.items()), len(graph)):
        components = {"components": attributes["components"][::-1]} if "components" in attributes else {}
        shuffled.add_node(name, **attributes | components)
    shuffled.add_edges_from(rng.sample(list(graph.edges(data=True)), len(graph.edges)))
    assert on_wired(shuffled, max_prompts=64) == on_wired(graph, max_prompts=64)


def test_a_gap_is_not_enough_where_the_answer_does_not_beat_the_foil():
    """The foil is the corrupt prompt's animal, and the answer one that neither prompt has."""
    rows = [{**row, "answer": row["foil"], "foil": row["corrupt"].split()[-4]} for row in wired.task(200)]
    claim = group(*WIRING.heads["movers"], at="END"), ["contributes"]
    result = on_wired(*claim, task=ht.Task(rows))
    assert result.verdict == "inconclusive" and "not shown to be above chance" in result.reason
    lifted = on_wired(*claim, task=ht.Task(rows), require_correct=False)
    assert lifted.verdict == "survived" and "not required to prefer the answer" in lifted.scope


@pytest.mark.slow
def test_heads_that_cancel_are_not_irrelevant():
    result = on_trained(GPT2, ht.tasks.ioi(), group("a10.h0", "a9.h7", "a11.h10", at="END"), ["irrelevant"], prompts=64)
    assert result.verdict == "falsified" and all(check.estimate > 0.1 for check in result.checks)
    lab = ht.Lab(GPT2, ht.tasks.ioi(32))
    assert abs((lab.run() - lab.run(ht.Patch(result.nodes[0].sites))).mean() / lab.gaps().mean()) < 0.05


@pytest.mark.slow
def test_the_third_name_mover_contributes():
    assert on_trained(GPT2, ht.tasks.ioi(), group("a10.h0", at="END"), ["contributes"]).verdict == "survived"


@pytest.mark.slow
def test_forty_athletes_are_not_a_thousand_pairs():
    result = ht.run(collect([f"{examples()['michael_jordan']}::athletes_sports"])["athletes_sports"], save=False)
    assert result.as_expected and result.task.rows > 1000
    assert all(check.outcome == "pass" for check in result.checks if not check.controls)
    assert result.task.independent == len({prompt.clean for prompt in result.task.prompts}) < 40


def pronouns():
    def draw(rng):
        names, answers = [rng.choice(WOMEN), rng.choice(MEN)], ["she", "he"]
        first, rest = rng.randrange(2), f"took the {rng.choice(OBJECTS)} to the {rng.choice(PLACES)},"
        prompts = {"clean": f"When {names[first]} {rest}", "corrupt": f"When {names[1 - first]} {rest}"}
        return {**prompts, "answer": answers[first], "foil": answers[1 - first]}

    return ht.Task.from_generator(draw)


@pytest.mark.parametrize(("sign", "verdict"), [("+", "survived"), ("-", "falsified")])
@pytest.mark.slow
def test_she_against_he_is_a_direction_and_an_edge_between_two_of_them_has_a_sign(sign, verdict):
    graph = nx.DiGraph([("resid4@END", "resid5@END", {"sign": sign})])
    nx.set_node_attributes(graph, ht.Direction(), "direction")
    result = on_trained(PYTHIA, pronouns(), graph)
    assert result.claims == ["contributes", "wired"] and result.verdict == verdict
    assert {check.claim for check in result.checks if check.outcome == "fail"} <= {"wired"}


@pytest.mark.parametrize("at", [None, "END"])
@pytest.mark.parametrize("claim", ["sufficient", "necessary"])
def test_every_head_of_a_model_is_vacuous(claim, at):
    graph = group(*(f"a{layer}" for layer in range(6)), at=at)
    result = on_trained(PYTHIA, ht.tasks.induction(), graph, [claim], max_prompts=32)
    assert result.verdict == "inconclusive" and "vacuous" in result.reason


@pytest.mark.parametrize("corruption", ["abc", "s2"])
def test_a_model_that_is_below_chance_gets_no_verdict(corruption):
    graph = group("a3.h1", "a4.h6", at="END")
    result = on_trained(PYTHIA, ht.tasks.ioi(corruption=corruption), graph, ["contributes"], max_prompts=128)
    assert result.gap.accuracy < 0.55 and result.verdict == "inconclusive" and "not shown to do" in result.reason


@pytest.fixture(scope="module")
def ranked_edges():
    lab = ht.Lab(GPT2, ht.tasks.ioi().exploration(8))
    return ht.instruments.attribute_edges(lab, steps=3, verify=0).top(800)


@pytest.mark.parametrize("top", [200, 500, 800])
@pytest.mark.slow
def test_the_nodes_of_an_edge_ranking_are_necessary_wherever_it_is_cut(ranked_edges, top):
    ends = {end for name in ranked_edges[:top] for end in re.findall(r"a\d+\.h\d+|m\d+", name)}
    result = on_trained(GPT2, ht.tasks.ioi(), group(*ends), ["necessary"], prompts=32)
    assert result.checks[0].estimate > 0.8 and result.verdict == "survived"
