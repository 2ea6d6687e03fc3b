"""The threshold test: against its definition, against exact sums, and on samples whose truth is known."""

from collections import Counter
from itertools import permutations
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

import hypotest as ht
from hypotest.core.record import Outcome
from hypotest.runner.verdict import sequential
from hypotest.stats.bootstrap import Design
from hypotest.stats.ratio import Ratio
from hypotest.stats.thresholds import Look, Threshold, looks_at
from hypotest.testing.calibration import synthetic
from hypotest.testing.calibration.replay import Replay

ALPHA, BATCH = 0.05, 32
PASS, FAIL, OPEN = Outcome.PASS, Outcome.FAIL, Outcome.INCONCLUSIVE


def ratio_of(effects, gaps, design=None):
    means = (design or Design.independent(len(gaps))).resample([effects, gaps], 0, 1e-4)
    return Ratio(means[0], means[1])


@pytest.mark.parametrize("seed", range(4))
def test_the_chance_is_that_of_a_plain_bootstrap_with_one_more_prompt(seed):
    rng = np.random.default_rng(seed)
    gaps = rng.gamma(4, size=rng.integers(10, 80))
    effects, threshold = gaps * rng.normal(0.35, 0.3, len(gaps)), rng.uniform(0.05, 0.3)
    margins = effects - threshold * gaps
    imagined = max(1.5 * np.abs(margins).max(), max(threshold, 0.1) * gaps.max())
    sums = rng.exponential(size=(100_000, len(gaps) + 1)) @ np.append(margins, -imagined)
    assert ratio_of(effects, gaps).chance(threshold, 1) == pytest.approx((sums <= 0).mean(), rel=0.1, abs=3e-4)


@pytest.mark.parametrize(("wins", "rows"), [(6, 6), (22, 32), (80, 128)])
def test_on_wins_and_losses_it_is_the_exact_binomial_test(wins, rows):
    chance = Design.independent(rows).resample(np.where(np.arange(rows) < wins, 1, -1), 0, 1e-4).chance()
    exact = stats.binom.sf(wins - 1, rows, 0.5)
    assert chance == pytest.approx(exact, abs=3 * (exact / 20_000) ** 0.5)  # three standard errors of its draws


@pytest.mark.parametrize("seed", range(20))
def test_an_interval_holds_its_estimate_and_agrees_with_the_outcome(seed):
    rng = np.random.default_rng(seed)
    gaps = rng.lognormal(0, rng.uniform(0.1, 1.5), rng.choice([12, 40, 128]))
    ratio = ratio_of(gaps * (rng.uniform(-0.5, 1.5) + 0.2 * rng.standard_t(2, len(gaps))), gaps)
    for above, below in [(0.1, None), (None, -0.1), (0.7, 1.3)]:
        threshold = Threshold(above, below, ALPHA, 3)
        low, high = (
            side * np.inf if end is None else end for side, end in zip((-1, 1), threshold.interval(ratio), strict=True)
        )
        least, most, outcome = above or -np.inf, below or np.inf, threshold.decide(ratio, Look(len(gaps)))
        assert low < ratio.estimate < high
        assert (outcome == PASS) == (least <= low and high <= most)
        assert outcome != FAIL or high <= least or low >= most


def test_the_interval_is_about_the_plain_ratio_of_means_however_large_a_few_effects_are():
    effects = np.where(np.arange(128) % 16, 0.1, 3.0)
    low, high = Threshold(0.1, None, ALPHA, 1).interval(ratio_of(effects, np.ones(128)))
    assert 0.1 < low < effects.mean() < high


@pytest.mark.parametrize("rows", [50, 256])
@pytest.mark.parametrize("name", ["normal", "log-normal", "10% of prompts reverse the gap", *synthetic.DEPENDENT])
def test_size_and_coverage_at_the_threshold(name, rows):
    rng, alone, samples = np.random.default_rng(0), name in synthetic.NOISES, 300
    effects, gaps = (synthetic.independent if alone else synthetic.dependent)(name, rng, (samples, rows))
    design = Design.independent if alone else lambda first: synthetic.design_of(name, rows, first)
    rates = Replay(effects, gaps, design, 0).at_truth(synthetic.TRUTH)
    most = stats.binom.ppf(0.99, samples, ALPHA) / samples
    assert max(rates["passed"], rates["failed"], 1 - rates["covered"]) <= most


def test_crossed_prompts_that_are_counted_as_independent_pass_far_too_often():
    effects, gaps = synthetic.dependent("40 prompts, crossed", np.random.default_rng(0), (200, 1024))
    assert Replay(effects, gaps, Design.independent, 0).at_truth(synthetic.TRUTH)["passed"] > 0.2


@pytest.mark.parametrize(
    ("pairs", "clusters", "units"),
    [
        (list(permutations(range(40), 2)), None, 40),
        ([("a", "b"), ("b", "a"), ("c", "d")], None, 2),
        ([("a", n) for n in range(50)], None, 1),
        ([(n, "baseline") for n in range(50)], None, 50),
        ([(n, -n - 1) for n in range(6)], ["x", "x", "y", "y", None, None], 4),
    ],
)
def test_how_many_rows_are_independent(pairs, clusters, units):
    assert Design.of(pairs, clusters).units == units


def test_a_corrupt_prompt_that_every_row_shares_costs_nothing():
    effects, gaps = np.random.default_rng(0).normal(0.3, 0.3, 64), np.ones(64)
    shared, own = ratio_of(effects, gaps, Design.of([(n, -1) for n in range(64)])), ratio_of(effects, gaps)
    assert shared.bound(1, 0.025, 0.1) == pytest.approx(own.bound(1, 0.025, 0.1), abs=0.005)


def driven(steps, answer):
    try:
        unit = next(steps)
        while True:
            unit = steps.send(answer(unit))
    except StopIteration:
        return


def line_of(check, batches, control=None, fixed=False):
    plan = SimpleNamespace(
        checks=[("simulated", check)],
        batches=batches,
        looks=looks_at(batches * BATCH, fixed),
        design=Design.independent,
        hypothesis=SimpleNamespace(alpha=ALPHA, seed=0),
        lab=SimpleNamespace(task=SimpleNamespace(has_corrupt=True)),
        about=lambda _: ([], []),
    )
    return sequential.Test(plan, 0, control)


def against_threshold(effects, fixed=False, **bounds):
    def answer(unit):
        return {"effects": list(effects[unit.step * BATCH :][:BATCH]), "gaps": [1.0] * BATCH}

    line = line_of(ht.Check("claim", "subject", None, **bounds), len(effects) // BATCH, fixed=fixed)
    driven(line.against_threshold(1, None), answer)
    return line.record


def test_the_study_ends_each_sample_as_a_run_does():
    effects = np.random.default_rng(0).normal(np.linspace(-0.6, 0.2, 24)[:, None], 0.1, (24, 256))
    replay, threshold = Replay(effects, np.ones_like(effects), Design.independent, 0), Threshold(0.1, None, ALPHA, 1)
    outcomes = [against_threshold(sample, above=0.1).outcome for sample in effects]
    assert outcomes == [replay.ending(sample, threshold).outcome for sample in range(24)]
    assert {PASS, FAIL} <= set(outcomes)


@pytest.mark.parametrize(
    ("effect", "fixed", "outcome", "prompts"),
    [(1.0, False, PASS, 128), (0.0, False, FAIL, 128), (-1.0, False, FAIL, 32), (-1.0, True, FAIL, 256)],
)
def test_when_a_check_stops(effect, fixed, outcome, prompts):
    record = against_threshold(np.full(256, effect), fixed, above=0.1)
    assert (record.outcome, record.prompts) == (outcome, prompts)
    assert record.stopped_early == (record.interval is None) == (prompts == 32)


def test_a_true_effect_on_few_prompts_is_not_failed_at_the_early_look():
    effects = 2.0 * (np.random.default_rng(0).random((100, 128)) < 0.08)
    assert not effects[:, :BATCH].any(axis=1).all()
    assert Counter(against_threshold(sample, above=0.1).outcome for sample in effects)[FAIL] == 0


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_value_that_is_not_finite_never_passes(bad):
    assert against_threshold([1.0] * 63 + [bad], above=0.1).outcome == OPEN


@pytest.mark.parametrize(("effect", "outcome"), [(0.12, PASS), (0.08, FAIL)])
def test_the_number_of_prompts_said_to_be_needed_is_about_right(effect, outcome):
    effects = effect + np.resize([-0.2, 0.2], 2048)
    needed = against_threshold(effects[:64], above=0.1).prompts_needed
    fewer, more = (against_threshold(effects[: int(f * needed)], True, above=0.1) for f in (0.75, 1.25))
    assert (fewer.outcome, more.outcome) == (OPEN, outcome)
