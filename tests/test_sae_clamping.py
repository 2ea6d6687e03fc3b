"""Verdicts on a hand-wired model, with a dictionary whose first feature is the answer's direction by construction."""

from functools import cache

import networkx as nx
import numpy as np
import pytest
import torch

import hypotest as ht
from hypotest.testing import wired
from hypotest_plugins import SAEClamping

SITE = "resid2@END"
WIRING, TASK = wired.Wiring(), wired.task(one_way=True)
OPPOSITE = WIRING.model.config.hidden_size


class Basis:
    """One feature for each row of `directions`, which reads along it from `origin`."""

    def __init__(self, directions, origin, thresholds):
        self.directions, self.origin, self.thresholds = directions, origin, thresholds

    def encode(self, values):
        along = (values - self.origin) @ self.directions.T
        return along * (along > self.thresholds)

    def decode(self, activations):
        return activations @ self.directions + self.origin


@cache
def lab():
    return ht.Lab(WIRING.model, TASK.take(64), tokenizer=wired.TOKENIZER)


def basis():
    """Orthonormal directions, their opposites and silent copies. Feature 0 points from corrupt to clean."""
    clean, corrupt = (lab().read(SITE, on=on).mean(0) for on in ("clean", "corrupt"))
    columns = torch.randn(len(clean), len(clean), generator=torch.Generator().manual_seed(0))
    columns[:, 0] = clean - corrupt
    rows = torch.linalg.qr(columns).Q.T
    rows = rows * (rows[0] @ (clean - corrupt)).sign()
    thresholds = torch.tensor([0.0, 0.0, torch.inf]).repeat_interleave(len(rows))
    return Basis(torch.cat([rows, -rows, rows.flip(0)])[:-1], corrupt, thresholds[:-1])


def run(sae, features, *experiments, task=TASK, site=SITE, **attributes):
    graph = nx.DiGraph()
    graph.add_node("cat", components=[site], sae=sae, features=features, **attributes)
    return ht.run(WIRING.hypothesis(graph, task=task, experiments=experiments))


def test_the_true_feature_survives_with_its_facts():
    result = run(basis(), [0], clamp=0)
    threshold, control = result.checks
    assert result.verdict == "survived"
    assert threshold.estimate == pytest.approx(1, abs=0.1)
    assert threshold.facts["explained variance"] == pytest.approx(1, abs=1e-4)
    assert threshold.facts["loss recovered"] == pytest.approx(1, abs=1e-3)
    assert threshold.facts["L0"] == pytest.approx(lab().architecture.width, abs=1)
    assert (threshold.facts["centred"], threshold.facts["clamp"]) == (False, "down to 0")
    assert (len(control.controls.scores), control.controls.losses) == (39, 0)


def test_an_unrelated_feature_that_fires_is_falsified():
    sae = basis()
    rates = (sae.encode(lab().read(SITE)) > 0).float().mean(0)
    result = run(sae, [1 + int(rates[1:].argmax())])
    assert result.verdict == "falsified"
    assert abs(result.checks[0].estimate) < 0.05


@pytest.mark.parametrize(
    ("against", "turned_up", "sign", "verdict"),
    [
        (False, False, "-", "falsified"),
        (False, True, "+", "survived"),
        (True, True, "-", "survived"),
        (True, True, "+", "falsified"),
    ],
)
def test_the_sign_is_the_features_own_whichever_way_they_are_clamped(against, turned_up, sign, verdict):
    sae = basis()
    usual = float(sae.encode(lab().read(SITE))[:, 0].mean())
    feature, value = (OPPOSITE, usual) if against else (0, 2 * usual)
    result = run(sae, [feature], clamp=value * turned_up, sign=sign)
    assert result.verdict == verdict
    assert result.checks[0].facts["clamp"].startswith("up" if turned_up else "down")


def test_a_group_is_tested_against_sampled_groups():
    result = run(basis(), [0, 1, 2])
    assert result.verdict == "survived"
    assert not result.checks[1].controls.exhaustive


def test_zeroing_a_silent_feature_is_inconclusive():
    result = run(basis(), [OPPOSITE], SAEClamping(method="zero"))
    assert result.verdict == "inconclusive"
    assert "fire on 0% of the prompts" in result.reason


def test_a_poor_sae_is_inconclusive_however_large_the_effect():
    sae = basis()
    sae.directions, sae.thresholds = sae.directions[:30], 0.0
    result = run(sae, [0])
    assert (result.verdict, result.checks[0].estimate > 0.8) == ("inconclusive", True)
    assert "of the variance" in result.reason


def test_silent_features_are_no_controls():
    sae = basis()
    sae.thresholds = torch.full([len(sae.directions)], torch.inf).index_fill(0, torch.arange(6), 0)
    result = run(sae, [0], SAEClamping(explained_variance=-np.inf))
    assert [check.outcome for check in result.checks] == ["pass", "inconclusive"]
    assert "other features fire about as often as feature 0" in result.reason


def test_a_clamp_that_goes_both_ways_is_inconclusive():
    sae = basis()
    usual = float(sae.encode(lab().read(SITE))[:, 0].mean())
    result = run(sae, [0, OPPOSITE], clamp=usual / 2)
    assert result.verdict == "inconclusive"
    assert "some of the features up and others down" in result.reason


@pytest.mark.parametrize("features", [[0], [0, 5, 9]])
@pytest.mark.parametrize("value", [0.0, 3.0])
def test_controls_fire_as_often_and_move_the_site_as_far(features, value):
    sae, values = basis(), lab().read(SITE)
    matching = ht.sae.Matching(ht.sae.attach(lab(), sae, SITE), features, value)
    rates = (sae.encode(values) > 0).float().mean(0).clamp(min=1 / len(values))
    for feature, matches in zip(features, matching.matches, strict=True):
        assert (rates[matches] / rates[feature]).log().abs().max() <= np.log(3) + 1e-6
    rng = np.random.default_rng(0)
    groups = [tuple(features), *(matching.draw(rng) for _ in range(5)), tuple(features[::-1])]

    origin = sae.decode(torch.zeros(len(rates)))

    def shift(feature):
        return (value - sae.encode(values)[:, [feature]]) * (sae.decode(torch.eye(len(rates))[feature]) - origin)

    for group in groups:
        scales = (
            1 if b in features else shift(a).norm(dim=-1).mean() / shift(b).norm(dim=-1).mean()
            for a, b in zip(features, group, strict=True)
        )
        expected = sum(scale * shift(member) for scale, member in zip(scales, group, strict=True))
        torch.testing.assert_close(
            lab().read(SITE, edits=matching.clamp(group)) - values, expected, atol=1e-3, rtol=1e-3
        )
    assert {len(set(group)) for group in groups} == {len(features)}


def test_changed_weights_are_measured_again():
    sae = basis()
    first = run(sae, [0]).checks[0].estimate
    sae.directions[0] *= 0.5**0.5
    assert run(sae, [0]).checks[0].estimate == pytest.approx(first / 2, abs=0.1)


def test_a_single_pair_is_measured_and_inconclusive():
    result = run(basis(), [0], task=TASK.take(1))
    assert (result.verdict, result.checks[0].estimate > 0.5) == ("inconclusive", True)


def test_a_feature_out_of_range_is_an_input_error():
    with pytest.raises(ht.InputError, match="the SAE has no feature 9999: its features are 0 to"):
        run(basis(), [9999])
