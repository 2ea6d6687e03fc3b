"""The claims about attention, neurons, subspaces, directions and rivals: what they measure, and what they refuse."""

import copy

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch

import hypotest as ht
import hypotest_plugins as built_in
import tiny
from hypotest.testing import check_experiment, relay, tiny_hypothesis, wired
from hypotest.testing.calibration.cases import writers
from hypotest_plugins.attention_knockout import Cut, _other_tokens
from hypotest_plugins.directions import Directions
from hypotest_plugins.subspaces import Random, Subspaces
from test_plugins_contract import one_node

RELAY, WIRING = relay.Relay(seed=3), wired.Wiring(movers=(0.6, 0.4))
WARMTH = RELAY.axis("warmth")
TWO_ROWS = ht.Direction(vector=[0 * WARMTH, WARMTH])


def on_relay(graph, claims=None, **options):
    options = {"model": RELAY.model, "tokenizer": relay.TOKENIZER, "task": relay.task(), **options}
    return ht.Hypothesis("It does.", graph=graph, claims=claims, **options)


def relay_lab(rows=64):
    return ht.Lab(RELAY.model, relay.task().take(rows), tokenizer=relay.TOKENIZER, device=tiny.DEVICE)


def judged(hypothesis):
    return ht.run(hypothesis, save=False, device=tiny.DEVICE)


def test_the_relay_model_has_the_effects_that_it_is_built_to_have():
    """With plain hooks, over every pair of a hot word and a cold one."""
    pairs = [[f"<s> so {word} barn ?" for word in words] for words in (relay.HOT, relay.COLD)]
    clean, corrupt = (relay.TOKENIZER(texts, return_tensors="pt")["input_ids"] for texts in pairs)
    yes, no = relay.TOKENIZER.convert_tokens_to_ids(["yes.", "no."])

    def run(ids, layer=1, hook=lambda *_: None):
        with RELAY.model.transformer.h[layer].mlp.c_proj.register_forward_pre_hook(hook):
            logits = RELAY.model(ids).logits[:, -1]
        return float((logits[:, yes] - logits[:, no]).mean())

    def drop(layer, neurons):
        seen = []
        run(corrupt, layer, lambda _, inputs: seen.append(inputs[0]))
        patched = run(clean, layer, lambda _, inputs: inputs[0].__setitem__((..., neurons), seen[0][..., neurons]))
        return (run(clean) - patched) / (2 * relay.GAP)

    numbers = {kind: [ht.Site.parse(name).neuron for name in names] for kind, names in RELAY.neurons.items()}
    assert run(clean) - run(corrupt) == pytest.approx(2 * relay.GAP, abs=1e-3)
    assert [drop(1, [neuron]) for neuron in numbers["relay"]] == pytest.approx(RELAY.shares, abs=1e-3)
    assert [drop(1, numbers["idle"] + numbers["junk"]), drop(2, slice(None))] == pytest.approx([0, 0], abs=1e-3)


@pytest.mark.parametrize(
    ("experiment", "graph"),
    [
        (built_in.AttentionKnockout(), one_node("heads", components=["a1.h2", "a2.h0"], at="END", attends=["A", "B"])),
        (built_in.Interchange(), one_node(subspace=ht.Subspace(rank=2, steps=2))),
        (built_in.Interchange(), one_node("m1.neurons@DIFF", basis=np.eye(128)[:3])),
        (built_in.Steering(), one_node("two", components=["resid1", "resid2"], direction=ht.Direction())),
        (built_in.Ablation(), one_node("neurons", components=["m1.n3", "m1.n7", "a0"])),
        (built_in.PathPatching(), nx.DiGraph([("a0.h1", "m1.n3"), ("m1.n3", "m2.n1"), ("m2.n1", "logits")])),
    ],
    ids=["attends", "fitted", "given", "two layers", "neurons", "neuron edges"],
)
def test_each_keeps_the_contract(experiment, graph):
    claims = ["wired"] if graph.edges else [claim for claim in experiment.claims if claim != "wired"]
    check_experiment(experiment, tiny_hypothesis(graph, claims), device=tiny.DEVICE)


def test_a_node_that_says_where_it_attends_is_tested_on_that_by_default_or_named_as_untested():
    graph = one_node("movers", components=WIRING.heads["movers"], at="END", attends="KEY")
    result = ht.run(WIRING.hypothesis(graph, claims=None, prompts=32), thorough=True)
    (check,) = (check for check in result.checks if check.claim == "attends" and not check.controls)
    assert result.verdict == "falsified" and check.suggestions[0].startswith("Cutting their attention to ITEM costs +")
    assert judged(WIRING.hypothesis(graph, ["contributes"])).untested == ["the attends of movers"]


def test_other_tokens_are_as_many_as_those_named_and_can_be_seen():
    lab, drawn = tiny.lab(rows=30), []
    for seed in range(20):
        drawn.append(mask := _other_tokens(lab, Cut((ht.Site.parse("a1.h1@B"),), seed), ["A"]))
        assert (mask.sum(axis=1) == 1).all()
    before_b = np.arange(mask.shape[1]) <= lab.positions("B")[:, None]
    assert (np.any(drawn, axis=0) == (before_b & ~lab.mask("A") & ~lab.mask("BOS"))).all()


def test_control_neurons_differ_between_the_prompts_as_much_as_those_named():
    lab, neurons, rng = relay_lab(), RELAY.neurons, np.random.default_rng(0)
    circuit = ht.Circuit.of_sites(ht.Site.parse(f"{name}@END") for name in (*neurons["relay"], neurons["junk"][0]))
    controls, readers = ht.matched_controls(circuit, lab.architecture), {*neurons["relay"], *neurons["idle"]}
    drawn = [{str(site.component) for site in controls.draw(lab, rng).sites()} for _ in range(100)]
    assert all(len(names) == 4 and len(names & readers) == 3 for names in drawn) and len(set().union(*drawn)) > 90


@pytest.mark.parametrize("backend", ["packed", "trace"])
def test_a_fit_finds_the_axis_that_is_read_and_does_not_depend_on_the_others_in_its_batch(backend):
    lab = ht.Lab(RELAY.model, relay.task().take(32), tokenizer=relay.TOKENIZER, backend=backend, device=tiny.DEVICE)
    subspace, other = ht.Subspace(), ht.Subspace.arbitrary_targets(lab, 0)
    (alone,), together = subspace.fit(lab, "resid1@END"), subspace.fit(lab, "resid1@END", [other, None])
    tiny.assert_close(together[1], alone, atol=1e-2)
    assert abs(alone[0].cpu().numpy() @ WARMTH) > 0.8 and (lab.run(ht.Patch("resid1@END", basis=alone)) < 0).all()
    assert len(set(other)) == 1 and other[0] not in relay.TOKENIZER.convert_tokens_to_ids(["yes.", "no."])


@pytest.mark.slow
def test_a_fit_of_rank_five_swaps_among_six_animals_and_one_of_rank_one_cannot():
    rows = [{**row, "foil": row["corrupt"].split()[-4]} for row in wired.task(400).rows]
    verdicts = [
        judged(WIRING.hypothesis(one_node("resid2@END", subspace=ht.Subspace(rank)), None, task=ht.Task(rows))).verdict
        for rank in (5, 1)
    ]
    assert verdicts == ["survived", "falsified"]


def test_interchange_accuracy_is_that_of_plain_hooks_on_the_rows_that_are_right():
    basis = torch.randn(20, tiny.WIDTH, generator=torch.Generator().manual_seed(0))
    result = judged(hypothesis := tiny_hypothesis(one_node("resid1", basis=basis), prompts=32))
    task = hypothesis.task.select(prompt.row for prompt in result.task.prompts[:32])
    plain = tiny.oracle("gpt2", ht.Lab(hypothesis.model, task, tokenizer=tiny.TOKENIZER))
    right, swapped = plain.run() > 0, plain.run([ht.Patch("resid1", basis=basis)]) < 0
    assert 0 < right.sum() < 32 and (right & swapped).any()
    assert result.checks[0].estimate == pytest.approx(float(swapped[right].float().mean()))


def test_a_random_subspace_moves_each_prompt_as_far():
    subspaces = Subspaces(ht.Site.parse("resid1@END"), ht.Subspace(basis=WARMTH))
    own, other = subspaces.interchanges(relay_lab(), [None, Random(0)])
    tiny.assert_close(other.norm(dim=-1), own.norm(dim=-1))
    assert torch.cosine_similarity(own, other).abs().max() < 0.7


def test_a_dormant_path_is_accurate_and_fails_for_that_reason_alone():
    result = judged(on_relay(one_node("m2.neurons@END", subspace=ht.Subspace())))
    accuracy, *shares = (check for check in result.checks if not check.controls)
    assert accuracy.estimate > 0.95 and accuracy.facts["interchange accuracy of the whole site"] == 0
    assert result.verdict == "falsified" and any("dormant path" in " ".join(check.suggestions) for check in shares)


def test_a_subspace_of_the_final_stream_is_vacuous_and_so_is_an_edge_into_it_from_another_position():
    assert "vacuous" in judged(on_relay(one_node("resid3@END", subspace=ht.Subspace(steps=2)))).reason
    assert "vacuous" in judged(on_relay(nx.DiGraph([("resid0@WORD", "resid3@END")]), ["wired"])).reason


def test_each_site_gets_its_given_vector_in_full_and_has_its_own_part_removed():
    lab, vector = relay_lab(8), np.stack([WARMTH, RELAY.axis("junk")])
    directions = Directions(tuple(map(ht.Site.parse, ["resid1@END", "resid2@END"])), ht.Direction(vector=vector))
    added = [ht.Add("resid1@END", vector[0]), ht.Add("resid2@END", vector[1])]
    tiny.assert_close(lab.run(directions.added(lab, None, 1)), lab.run(added))
    tiny.assert_close(*lab.run_many([directions.removed(lab, each) for each in (None, -vector.flatten())]))
    assert (lab.run() - lab.run(directions.removed(lab, None))).mean() == pytest.approx(relay.GAP, rel=0.2)


def movers(*numbers, claims=("contributes",), **options):
    return WIRING.hypothesis(writers([WIRING.heads["movers"][number] for number in numbers]), claims, **options)


def test_the_lead_over_a_rival_is_the_difference_of_the_two_effects_on_the_same_rows():
    result, rival = judged(movers(0, beats=movers(1), prompts=64)), judged(movers(1, prompts=64))
    lead = result.checks[-1]
    assert (result.verdict, result.claims, lead.claim) == ("survived", ["contributes", "beats"], "beats")
    tiny.assert_close(lead.effects, np.subtract(result.checks[0].effects, rival.checks[0].effects))
    assert WIRING.heads["movers"][1] in " ".join(result.methods)
    assert judged(movers(1, beats=movers(0))).verdict == "falsified"
    assert judged(movers(0, beats=movers(0), max_prompts=64)).verdict == "inconclusive"


def test_in_a_band_the_recovery_nearer_one_wins_from_either_side():
    wiring = wired.Wiring(movers=(0.6, 0.4, 0.25))  # and a negative head of -0.25

    def circuit(*writing, **options):
        heads = [head for name in wired.UPSTREAM for head in wiring.heads[name]] + list(writing)
        return wiring.hypothesis(one_node("heads", components=heads), ["sufficient"], **options)

    *positive, negative = wiring.shares
    whole, over, under = (*positive, negative), positive, (*positive[:2], negative)
    for own, rival, outcome in [(whole, over, "pass"), (whole, under, "pass"), (over, whole, "fail")]:
        checks = judged(circuit(*own, beats=circuit(*rival), max_prompts=128)).checks
        assert min(check.outcome for check in checks if check.claim == "beats") == outcome


def test_a_part_does_not_beat_the_whole_by_way_of_its_negative_heads_or_its_weakest_edge():
    wiring = wired.Wiring()
    whole = wiring.hypothesis(claims=["contributes", "wired"], prompts=64)
    part = wiring.hypothesis(writers(wiring.heads["movers"][1:]), ["contributes", "wired"], prompts=64)
    result = judged(whole.replace(beats=part))
    assert (result.verdict, judged(part.replace(beats=whole)).verdict) == ("survived", "falsified")
    assert "no counterpart for some checks of 'contributes' and 'wired'" in result.scope


def test_a_longer_vector_is_no_better_and_variations_keep_the_rival():
    longer, rival = (on_relay(one_node("resid1@END", direction=ht.Direction(vector=k * WARMTH))) for k in (2, 1))
    with pytest.raises(ht.InputError, match="of the same size"):
        judged(longer.replace(beats=rival))
    result = ht.run(movers(0, beats=movers(1), prompts=32), vary=True)
    assert result.variations and all(variation.verdict for variation in result.variations)


def test_a_fit_that_swaps_answers_which_its_whole_site_never_does_fails():
    model, ids = copy.deepcopy(RELAY.model), relay.TOKENIZER.convert_tokens_to_ids(list(relay.COLD))
    model.transformer.wte.weight[ids] = torch.tensor(RELAY.axis("is word") + 0.3 * RELAY.axis("word"))  # just less hot
    result = judged(on_relay(one_node("m1.neurons@END", subspace=ht.Subspace()), model=model))
    assert result.verdict == "falsified" and "share of its accuracy" in result.reason


@pytest.mark.parametrize(
    ("graph", "claim"),
    [
        (nx.DiGraph([("resid2.mid@END", "resid3@END")]), "wired"),
        (nx.DiGraph([("resid2", "resid3")]), "wired"),
        (one_node("module:transformer.h.2@END", basis=WARMTH), "encodes"),
        (one_node("module:transformer.ln_f@END", basis=WARMTH), "encodes"),
        (one_node("resid0@DIFF", basis=RELAY.axis("word")), "encodes"),
        (one_node("resid0@DIFF", direction=ht.Direction()), "contributes"),
        (one_node("most", components=["a0", "a1"], attends="WORD"), "attends"),
    ],
)
def test_what_any_model_would_pass_is_vacuous(graph, claim):
    assert "vacuous" in judged(on_relay(graph, [claim], prompts=32)).reason


def test_a_cut_is_known_without_the_bos_and_despite_a_few_odd_rows():
    assert tiny.lab(rows=[{"clean": "w1 w2", "answer": "w3", "foil": "w4"}]).cuts_every_path("resid1@0:")
    rows = [{"clean": "w1 w2 w3", "corrupt": f"w1 w{n} w3", "answer": "w3", "foil": "w4"} for n in range(5, 9)]
    assert tiny.lab(rows=[*rows, {**rows[0], "corrupt": "w5 w2 w3"}]).cuts_every_path("input@1")


@pytest.mark.parametrize("ends", [("resid0", "resid1@END"), ("input", "resid1@END"), ("resid0@WORD", "resid1")])
def test_an_end_without_a_position_covers_every_token(ends):
    lab = relay_lab()
    assert (lab.run() - lab.run(ht.PatchPath(*ends))).mean() == pytest.approx(2 * relay.GAP, rel=0.15)


def test_a_table_in_found_on_and_a_directions_token_ids_are_held_out():
    frame = pd.DataFrame(relay.task().take(300).rows).rename(columns={"clean": "sentence"})
    task, graph = ht.Task(frame, columns={"clean": "sentence"}), one_node("a0.h0@END")
    assert on_relay(graph, task=task, found_on=frame[:100]).found_on == set(frame.sentence[:100])
    positive, negative = (relay.TOKENIZER(list(frame[side][:40]))["input_ids"] for side in ("sentence", "corrupt"))
    result = judged(on_relay(one_node("resid1@END", direction=ht.Direction(positive, negative)), task=task))
    assert result.verdict == "survived" and {row.clean for row in result.task.prompts}.isdisjoint(frame.sentence[:40])


def test_models_built_in_memory_keep_the_hypothesiss_tokenizer():
    hypothesis = on_relay(writers(RELAY.neurons["relay"]), ["contributes"], prompts=32)
    results = ht.run_across(hypothesis, {"own": RELAY.model, "other": relay.Relay(seed=4).model}, save=False)
    assert [result.verdict for result in results] == ["survived", "falsified"]


def test_another_rival_is_not_answered_from_the_store(tmp_path, monkeypatch):
    monkeypatch.setenv("HYPOTEST_DIR", str(tmp_path))
    leads = [ht.run(movers(0, beats=movers(*others), prompts=32)).checks[-1].estimate for others in ([1], [0, 1])]
    assert leads == pytest.approx([0.2, -0.4], abs=0.1)


def test_rows_that_the_rival_was_found_on_are_not_tested():
    found = wired.task().take(200)
    result = judged(movers(0, beats=movers(1, found_on=found), prompts=64))
    assert {prompt.clean for prompt in result.task.prompts}.isdisjoint(row["clean"] for row in found)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: on_relay(one_node("m1@END", attends="WORD")), "takes heads"),
        (lambda: on_relay(one_node("a0.h0@END", attends="WORDS"), ["contributes"]), "Did you mean 'WORD'"),
        (lambda: on_relay(one_node("two", components=["resid2", "resid1"], direction=TWO_ROWS)), "from the lowest up"),
        (lambda: on_relay(one_node("a0.h0@WORD", attends=["WORD", "END"]), ["attends"]), "come before END"),
        (lambda: on_relay(one_node("resid1@END", subspace=WARMTH)), "For vectors, use basis="),
        (lambda: on_relay(one_node("m1.n3", subspace=ht.Subspace())), "one site that holds a vector"),
        (lambda: on_relay(one_node("resid1@END", basis=np.ones(5))), "has 32 dimensions, and its basis 5"),
        (lambda: on_relay(one_node("resid1@END", basis=0 * WARMTH)), "not all of them zero"),
        (lambda: on_relay(one_node("resid1@END", subspace=ht.Subspace(32))), "rank must be less"),
        (lambda: on_relay(one_node("resid1@END", subspace=ht.Subspace(2, WARMTH))), "its basis spans 1"),
        (lambda: on_relay(nx.DiGraph([("input", "m1.n3"), ("m1.n3", "logits")]), ["edges_sufficient"]), "inside one"),
        (lambda: movers(0, beats=nx.DiGraph()), "beats is a rival ht.Hypothesis"),
        (lambda: movers(0, beats=movers(1, claims=["necessary"])), "share no claim"),
        (lambda: movers(0, beats=WIRING.hypothesis(writers(["a7.h0"]))), "the rival.*has no a7.h0"),
    ],
)
def test_bad_input_names_its_cause(make, message):
    with pytest.raises(ht.InputError, match=message):
        judged(make())


def test_any_of_a_list_of_verdicts_may_be_expected():
    results = [judged(movers(0, expect=["falsified", other], prompts=32)) for other in ("survived", "inconclusive")]
    assert [(result.verdict, result.expected) for result in results] == [
        ("survived", "survived"),
        ("survived", "falsified"),
    ]
