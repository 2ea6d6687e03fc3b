"""The control test's error rates, and the matched controls."""

from collections import Counter
from itertools import combinations

import networkx as nx
import numpy as np
import pytest
from scipy import stats

import hypotest as ht
from hypotest.core.architecture import Architecture
from hypotest.core.graph import circuit_of
from hypotest.runner.evidence.units import CONTROLS_PER_UNIT
from hypotest.stats.controls import boundaries, decide_exhaustive, decide_sampled
from test_statistics import ALPHA, BATCH, FAIL, OPEN, PASS, driven, line_of

GPT2 = Architecture(layers=12, heads=12, width=768, head_width=64, context=1024)


@pytest.mark.parametrize("alpha", [0.2, ALPHA, 0.01])
def test_the_exact_size_of_the_control_test(alpha):
    most, size = boundaries(alpha)[-1], 0.0
    for places in (places for losses in range(3) for places in combinations(range(most), losses)):
        outcome, count = decide_sampled([place in places for place in range(most)], alpha, 1)
        if outcome == PASS and all(place < count for place in places):
            size += 0.1 ** len(places) * 0.9 ** (count - len(places))
    assert 0.85 * alpha < size <= alpha
    assert alpha != ALPHA or (boundaries(alpha), round(size, 3)) == ((32, 56, 78), 0.048)


def test_controls_pass_at_their_boundaries_and_not_before():
    for losses, count in enumerate((32, 56, 78)):
        lost = [False] * 9 + [True] * losses + [False] * 80
        assert decide_sampled(lost, ALPHA, 1) == (PASS, count)
        assert decide_sampled(lost[: count - 1], ALPHA, 1) == (None, count - 1)
    assert decide_sampled([False] * 9 + [True] * 3 + [False] * 80, ALPHA, 1) == (OPEN, 78)


@pytest.mark.parametrize("checks", [1, 5])
def test_controls_fail_a_true_claim_seldom_and_a_false_one_nearly_always(checks):
    def failing(share):
        draws = np.random.default_rng(0).random((2000, 78)) < share
        return np.mean([decide_sampled(lost, ALPHA, checks)[0] == FAIL for lost in draws.tolist()])

    assert failing(0.1) <= ALPHA / checks
    assert failing(0.5) > 0.99


@pytest.mark.parametrize("size", [19, 20, 21, 40, 48, 66, 78])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_whole_pool_passes_its_top_tenth_or_for_shuffles_its_top_twentieth(size, shuffled):
    ranks = range(1, size + 1)
    outcomes = [decide_exhaustive([n < rank for n in range(1, size)], size - 1, shuffled=shuffled) for rank in ranks]
    expected = [FAIL if 10 * rank >= size else OPEN if shuffled and 20 * rank > size else PASS for rank in ranks]
    assert outcomes == (expected if size >= 20 else [OPEN] * size)
    assert decide_exhaustive([False] * (size - 2), size - 1) != PASS


def test_a_candidate_that_is_one_more_shuffle_uses_about_half_of_alpha():
    rng = np.random.default_rng(0)
    draws = rng.random((8000, 160)) < rng.random((8000, 1))
    rates = [np.mean([decide_sampled(d, ALPHA, 1, shuffled=s)[0] == PASS for d in draws.tolist()]) for s in (0, 1)]
    assert 0.04 < rates[0] < 0.055 and 0.015 < rates[1] < 0.03


def against_pool(own, pool, noise, seed, batches=8, **bounds):
    """The candidate and each control have a true effect, and their own noise on each prompt."""
    rng = np.random.default_rng(seed)

    def answer(unit):
        if unit.kind == "effects":
            return {"effects": rng.normal(own, noise, BATCH).tolist(), "gaps": [1.0] * BATCH}
        step = pool[unit.step * CONTROLS_PER_UNIT :][:CONTROLS_PER_UNIT]
        means = [step[place] for place in unit.only] or step
        return {"effects": [rng.normal(mean, noise, BATCH).tolist() for mean in means], "pool": len(pool)}

    line = line_of(ht.Check("claim", "subject", None, controls=ht.Controls("pool", None), **bounds), batches, 0)
    driven(line.against_controls(1), answer)
    return line.record


@pytest.mark.parametrize(
    ("pool", "wrong"), [([0.5] * 2 + [0.0] * 21, PASS), ([0.499] * 23, FAIL)], ids=["equals", "just behind"]
)
@pytest.mark.slow
def test_noise_between_prompts_does_not_decide_a_contest(pool, wrong):
    assert np.mean([against_pool(0.5, pool, 0.2, seed).outcome == wrong for seed in range(300)]) <= ALPHA


@pytest.mark.slow
def test_one_of_five_equals_among_48_seldom_passes():
    pool = [0.5] * 4 + [0.0] * 43
    assert np.mean([against_pool(0.5, pool, 0.2, seed).outcome == PASS for seed in range(100)]) <= ALPHA


@pytest.mark.parametrize("pool", [None, 24])
def test_an_effect_that_the_first_batch_misses_still_beats_controls_that_do_nothing(pool):
    def answer(unit):
        if unit.kind == "effects":
            return {"effects": [2.0 * (unit.step > 0 and n < 3) for n in range(BATCH)], "gaps": [1.0] * BATCH}
        return {"effects": [[0.0] * BATCH] * (len(unit.only) or CONTROLS_PER_UNIT), "pool": pool}

    line = line_of(ht.Check("claim", "subject", None, controls=ht.Controls("idle", None)), 8, 0)
    driven(line.against_controls(1), answer)
    assert (line.record.outcome, line.record.estimate) == (PASS, 0)


def test_close_controls_are_settled_on_more_prompts():
    pool = [0.4, 0.0] * 11
    short, long = (against_pool(0.5, pool, 0.2, 0, batches) for batches in (1, 32))
    assert (short.outcome, long.outcome) == (OPEN, PASS)
    assert "too close to call on 32 prompts" in short.reason
    assert "256 prompts" in long.facts["close controls"]


@pytest.mark.parametrize(
    ("own", "control", "bounds", "outcome"),
    [
        (0.5, 0.5, {}, FAIL),
        (0.5, np.nan, {}, OPEN),
        (-0.5, 0.0, {"below": -0.1}, PASS),
        (-0.5, -0.6, {"below": -0.1}, FAIL),
        (0.9, 1.2, {"above": 0.7, "below": 1.3}, PASS),
        (1.2, 0.9, {"above": 0.7, "below": 1.3}, FAIL),
    ],
)
def test_a_score_follows_the_claim_and_ties_lose(own, control, bounds, outcome):
    assert against_pool(own, [control] * 24, 0.0, 0, **bounds).outcome == outcome


def controls_of(*edges, nodes=()):
    graph = nx.DiGraph(edges)
    graph.add_nodes_from(nodes)
    return ht.matched_controls(circuit_of(graph), GPT2)


def test_controls_match_layer_position_and_port_and_are_uniform_with_overlap():
    controls, rng = controls_of(("a5.h5@S2", "a9.h9@END", {"into": "k"}), nodes=["a9.h6@END"]), np.random.default_rng(0)
    drawn = [controls.draw(None, rng) for _ in range(600)]
    for circuit in drawn:
        assert sorted((site.layer, site.at) for site in circuit.sites()) == [(5, "S2"), (9, "END"), (9, "END")]
        assert [edge.into for edge in circuit.edges] == ["k"]
    counts = Counter(circuit["a9.h9@END"].sites[0].head for circuit in drawn)
    assert sorted(counts) == list(range(12))
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_a_lone_head_meets_every_other_head_of_its_band():
    pool = [str(circuit.sites()[0]) for circuit in controls_of(nodes=["a9.h9"]).pool(None)]
    assert sorted([*pool, "a9.h9"]) == sorted(f"a{layer}.h{head}" for layer in range(8, 12) for head in range(12))


def test_widened_controls_keep_their_edges_going_forward():
    controls, rng = controls_of(("m8", "a9.h9"), ("a9.h9", "m10")), np.random.default_rng(0)
    for circuit in (controls.draw(None, rng) for _ in range(50)):
        first, head, last = (node.sites[0].layer for node in circuit.nodes)
        assert 8 <= first < head <= last <= 11


@pytest.mark.parametrize("edges", [[("m0", "logits")], [(f"m{layer}", f"m{layer + 1}") for layer in range(11)]])
def test_a_graph_with_too_few_matches_has_no_matched_control(edges):
    assert controls_of(*edges).missing
