"""Steering against plain hooks, and its controls against their definitions."""

import networkx as nx
import numpy as np
import pytest
import torch

import hypotest as ht
import tiny
from hypotest_plugins.directions import Directions
from hypotest_plugins.doses import Doser

SITE = ht.Site("resid", 2, at="END")
TEXTS = {"positive": ["w1 w2", "w3 w1 w4", "w1 w5"], "negative": ["w6 w7 w8", "w9 w7", "w7 w2 w2 w2"]}


def split_lab(family="gpt2", calibration=8):
    return tiny.lab(family, 12).split(np.arange(calibration), np.arange(calibration)).select(range(8, 12))


def hypothesis(site="resid2@END", **attributes):
    graph = nx.DiGraph()
    graph.add_node(site, **attributes)
    model = {"model": tiny.model(), "tokenizer": tiny.TOKENIZER, "metric": "negative_kl"}
    return ht.Hypothesis("It steers.", task=tiny.task(60), graph=graph, **model)


@tiny.each(tiny.VARIED)
def test_half_spread_equals_plain_hooks_with_a_direction_from_calibration_rows(family):
    lab = split_lab(family)
    plain = tiny.oracle(family, lab)
    differences = [
        plain.source(r, "clean")["resid", 2] - plain.source(r, "corrupt")["resid", 2] for r in plain.rows[:8]
    ]
    vector = torch.stack([difference[-1] for difference in differences]).mean(0)
    up, down = (plain.run([ht.Add(SITE, dose * vector)], on="corrupt")[8:] for dose in (1, -1))
    for sign in (1, -1):
        found = Doser(Directions((SITE,), ht.Direction()), sign, "corrupt", (-1, 0, 1)).effect(lab, [None])[0]
        np.testing.assert_allclose(found, sign * (up - down) / 2, atol=1e-4)


@pytest.mark.parametrize("at", ["A", None])
def test_texts_are_read_at_their_last_token_or_averaged_without_the_first(at):
    lab = split_lab()
    plain = tiny.oracle("gpt2", lab)

    def mean(texts):
        streams = [plain.source({"clean": text}, "clean")["resid", 2] for text in texts]
        return torch.stack([stream[-1] if at else stream[1:].mean(0) for stream in streams]).mean(0)

    found = Directions((SITE.placed(at),), ht.Direction(**TEXTS)).own(lab)
    np.testing.assert_allclose(found, mean(TEXTS["positive"]) - mean(TEXTS["negative"]), atol=1e-4)


def test_shuffles_swap_within_pairs_and_are_not_rescaled():
    lab = split_lab()
    shuffled, random = Directions((SITE,), ht.Direction()).controls()
    differences = (lab.calibration.read(SITE) - lab.calibration.read(SITE, on="corrupt")).numpy()
    signs = np.linalg.lstsq(differences.T / 8, shuffled.draw(lab, np.random.default_rng(0)))[0]
    np.testing.assert_allclose(np.abs(signs), 1, atol=1e-3)
    assert signs.min() < 0 < signs.max()
    norm = np.linalg.norm(random.draw(lab, np.random.default_rng(0)))
    assert norm == pytest.approx(np.linalg.norm(differences.mean(0)), rel=1e-4)


@pytest.mark.parametrize(("direction", "others"), [(ht.Direction(), 31), (ht.Direction(**TEXTS), 19)])
def test_few_labellings_are_listed_without_the_true_one(direction, others):
    lab, directions = split_lab(calibration=5), Directions((SITE,), direction)
    pool = directions.controls()[0].pool(lab)
    assert len(pool) == others and not any(np.allclose(vector, directions.own(lab)) for vector in pool)


def test_a_probe_direction_is_as_long_as_the_means_are_apart_along_it():
    lab = split_lab()
    means, probe = (Directions((SITE,), ht.Direction(method=method)).own(lab) for method in ("means", "probe"))
    assert probe @ means == pytest.approx(probe @ probe, rel=1e-3) and not np.allclose(probe, means)


def test_a_given_vector_has_one_control_and_the_scope_says_so():
    result = ht.run(hypothesis(direction=ht.Direction(vector=torch.zeros(tiny.WIDTH))), save=False)
    assert result.verdict != "survived" and "only the random-direction control" in result.scope
    assert [check.controls.name for check in result.checks if check.controls] == ["random directions of the same norm"]
    assert result.checks[0].facts["off-target KL (nats)"] == pytest.approx(0, abs=1e-6)
    assert result.checks[0].curve.y == pytest.approx([0] * 5, abs=1e-4)


def test_the_final_stream_is_vacuous():
    result = ht.run(hypothesis(f"resid{tiny.LAYERS}@END", direction=ht.Direction()), save=False)
    assert result.verdict != "survived" and "vacuous" in result.checks[0].reason


def test_a_vector_of_the_wrong_width_is_refused():
    with pytest.raises(ht.InputError, match=r"shape \[32\], not \[3\]"):
        ht.run(hypothesis(direction=ht.Direction(vector=[1, 2, 3])), save=False)
