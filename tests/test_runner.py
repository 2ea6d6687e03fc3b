"""What must never survive, and what a session promises, on the hand-wired model."""

import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pytest

import hypotest as ht
from hypotest.runner.session import Session
from hypotest.testing import wired
from hypotest_plugins import Ablation

WIRING = wired.Wiring()
MOVERS = nx.DiGraph()
MOVERS.add_node("movers", components=WIRING.heads["movers"], at="END")


def hypothesis(claims=("contributes",), graph=MOVERS, **options):
    return WIRING.hypothesis(graph, claims, **{"max_prompts": 128, **options})


def run(*arguments, **options):
    return ht.run(*arguments, save=False, **options)


def whole_gap(lab, candidates):
    return np.array([lab.run() - lab.run(on="corrupt") for _ in candidates])


@dataclass
class Planned(ht.Experiment):
    name = "planned"
    plan: Any

    def checks(self, hypothesis):
        return self.plan()


def planning(*checks):
    return [Planned(lambda: checks)]


def test_a_true_hypothesis_survives_and_a_decoy_is_falsified():
    own = planning(ht.Check("mine", "it", whole_gap, above=0.5))
    assert run(hypothesis(["contributes", "mine"], experiments=own)).verdict == "survived"
    assert run(hypothesis(graph=WIRING.decoy())).verdict == "falsified"


def test_a_claim_that_nothing_tests_is_refused():
    with pytest.raises(ht.InputError, match="no installed experiment can test the claim 'wired'"):
        run(hypothesis(["wired"]))
    with pytest.raises(ht.InputError, match="Did you mean 'necessary'"):
        run(hypothesis(["neccessary"]))


@pytest.mark.parametrize("claims", [["mine"], ["contributes", "mine"]])
def test_a_claim_whose_only_test_is_left_out_never_survives(claims):
    controls = ht.Controls("others", lambda lab, rng: None, missing="there are none")
    result = run(hypothesis(claims, experiments=planning(ht.Check("mine", "it", whole_gap, controls=controls))))
    assert result.verdict == "inconclusive"
    assert "'mine'" in result.reason


@pytest.mark.parametrize("plan", [lambda: 1 / 0, lambda: ["not a check"], lambda: sys.exit(0)])
def test_a_crash_in_planning_leaves_the_verdict_open(plan):
    result = run(hypothesis(experiments=[Planned(plan)]))
    assert result.verdict == "inconclusive"
    assert {(check.experiment, check.outcome) for check in result.checks} == {
        ("activation_patching", "pass"),
        ("planned", "inconclusive"),
    }
    assert "Traceback" in str(result)


def test_a_crash_halfway_spoils_nothing_else():
    def scribble(values):
        values.zero_()
        raise RuntimeError("halfway")

    def crashing(lab, candidates):
        lab.run()[:] = 0
        for site in ("resid1", "resid1@END", WIRING.heads["movers"][0]):
            lab.read(site).zero_()
            lab.read(site, on="corrupt").zero_()
        return lab.run_many([ht.Apply("resid1", scribble)])

    checks = [ht.Check("mine", "first", whole_gap, above=0.5), ht.Check("mine", "second", crashing, above=0.5)]
    alone = run(hypothesis())
    result = run(hypothesis(["mine", "contributes"], experiments=planning(*checks)))
    assert result.verdict == "inconclusive"
    assert [check.outcome for check in result.checks if check.claim == "mine"] == ["inconclusive"] * 2
    assert "RuntimeError: halfway" in str(result)
    others = [(check.outcome, check.effects, check.gaps) for check in result.checks if check.claim != "mine"]
    assert others == [(check.outcome, check.effects, check.gaps) for check in alone.checks]


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("spoilt", ["candidate", "control"])
def test_values_that_are_not_finite_never_pass(bad, spoilt):
    def measure(lab, candidates):
        values = whole_gap(lab, candidates) * np.array([[candidate == "candidate"] for candidate in candidates])
        values[[candidate == spoilt for candidate in candidates], -1] = bad if spoilt == "candidate" else -bad
        return values

    check = ht.Check("mine", "it", measure, "candidate", above=0.5, controls=ht.Controls("c", lambda *_: "control"))
    result = run(hypothesis(["mine"], experiments=planning(check)))
    assert result.verdict == "inconclusive"
    assert "finite" in result.reason
    assert ht.Result.model_validate_json(result.model_dump_json()) == result


def test_a_metric_that_is_nan_never_survives():
    result = run(hypothesis(metric=lambda prediction: prediction.logit_difference * np.nan))
    assert (result.verdict, "finite" in result.reason) == ("inconclusive", True)


def test_measurements_of_the_wrong_shape_are_a_crash():
    check = ht.Check("mine", "it", lambda lab, candidates: np.ones(len(lab)), above=0.01)
    assert "must return an array of shape" in run(hypothesis(["mine"], experiments=planning(check))).errors[0]


@pytest.mark.parametrize("copies", [1, 100])
def test_one_pair_is_measured_and_gets_no_verdict(copies):
    result = run(hypothesis(task=ht.Task(wired.task(1).rows * copies)))
    assert (result.verdict, result.task.rows) == ("inconclusive", 1)
    assert "these prompts only" in result.reason
    assert result.checks[0].estimate > 0.5
    assert {check.outcome for check in result.checks} == {"inconclusive"}


@pytest.mark.parametrize("every", [1, 2])
def test_a_task_with_no_gap_gets_no_verdict(every):
    rows = wired.task(160).rows
    rows[::every] = [{**row, "clean": row["corrupt"], "corrupt": row["clean"]} for row in rows[::every]]
    result = run(hypothesis(task=ht.Task(rows)))
    assert result.verdict == "inconclusive"
    assert "accuracy" in result.reason
    assert {check.outcome for check in result.checks} == {"inconclusive"}


@pytest.mark.parametrize("size", [None, 200])
@pytest.mark.parametrize("uses", [None, "means", "donors"])
def test_rows_that_chose_something_are_never_tested(size, uses):
    task = wired.task(size)
    found = {row["clean"] for row in task.rows[:40]}
    experiments = planning(ht.Check("mine", "it", whole_gap, above=0.5, uses=uses))
    for seed, found_on in enumerate([range(40), task.rows[:40], [f"{prompt} " for prompt in found]]):
        plan = Session(seed).plan("h", hypothesis(["mine"], task=task, found_on=found_on, experiments=experiments))
        tested = [row for batch in range(plan.batches) for row in plan.batch(batch).rows]
        assert len(tested) > 32
        assert found.isdisjoint(plan.lab.task.rows[row]["clean"] for row in tested)
        assert set(tested).isdisjoint([*plan.lab.calibration.rows, *plan.lab.reserve.rows])


def test_found_on_covers_another_spelling_of_the_same_tokens():
    rows = wired.task(50).rows
    respelt = {**rows[0], "clean": rows[0]["clean"].replace(" ", "  ")}
    plan = Session().plan("h", hypothesis(task=ht.Task([*rows, respelt]), found_on=[respelt]))
    assert plan.split.found_on >= 1
    assert 0 not in plan.split.test
    with pytest.raises(ht.InputError, match="every row of the task is in found_on"):
        run(hypothesis(task=ht.Task(rows), found_on=rows))


def test_vary_shows_where_a_verdict_flips():
    """Changing only the place changes nothing for the model, so that corruption leaves no gap."""
    rows = wired.task(120).rows
    for row in rows:
        other = next(place for place in wired.PLACES if place != row["place"])
        row["corrupt:place"] = row["clean"].replace(row["place"], other)
    claimed = hypothesis(["necessary"], task=ht.Task(rows))
    result = run(claimed, vary=True)
    found = {(variation.kind, variation.value): variation for variation in result.variations}
    kinds = [("ablation", "mean"), ("ablation", "zero"), ("corruption", "place"), ("seed", "1"), ("seed", "2")]
    assert list(found) == kinds
    assert (result.verdict, found["corruption", "place"].verdict) == ("survived", "inconclusive")
    assert "inconclusive (flips)" in str(result)
    assert found["seed", "2"].checks == run(claimed, seed=2).checks
    assert found["ablation", "zero"].checks == run(claimed.replace(experiments=[Ablation(method="zero")])).checks


def test_a_variation_that_cannot_run_says_why():
    result = run(hypothesis(["necessary"], task=wired.task(16)), name="odd): name", vary=True)
    assert result.variations[0].verdict is None
    assert result.variations[0].reason.startswith("Not run: mean ablation needs")


def test_a_family_shares_alpha():
    shared, strict, alone = run(hypothesis(), family=10), run(hypothesis(alpha=0.005)), run(hypothesis())
    assert shared.checks == strict.checks
    assert shared.checks[0].interval[0] < alone.checks[0].interval[0]
    assert "alpha 0.005 (0.05 shared by 10 hypotheses)" in shared.scope
    with pytest.raises(ht.InputError, match="number of hypotheses"):
        run(hypothesis(), family=True)


def test_without_save_nothing_is_written(tmp_path):
    run(hypothesis())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("change", [{"graph": WIRING.decoy()}, {"found_on": range(8)}, {"alfa": 0.01}])
def test_a_change_that_would_be_ignored_is_refused(change):
    with pytest.raises(ht.InputError, match=next(iter(change))):
        hypothesis().replace(**change)


@pytest.mark.parametrize("found_on", [__file__, Path(__file__), [True, False], ["clean", "corrupt", "answer"]])
def test_found_on_that_is_not_rows_is_refused(found_on):
    with pytest.raises(ht.InputError, match="found_on"):
        hypothesis(found_on=found_on)


def test_a_lone_row_and_a_directions_texts_are_never_tested():
    task, graph = wired.task(100), nx.DiGraph()
    clean, corrupt = ([row[column] for row in task.take(50)] for column in ("clean", "corrupt"))
    graph.add_node("resid1@END", direction=ht.Direction(clean, corrupt))
    split = Session().plan("steering", hypothesis(graph=graph, task=task, found_on=task.rows[50])).split
    assert split.test.min() > 50


def test_the_record_counts_the_prompts_of_a_second_look_at_controls():
    def measure(lab, candidates):
        noise = np.where(np.arange(len(lab)) % 2, 1, -1)
        return np.array([np.ones(len(lab)) if c is None else 0.9 + 0.5 * noise for c in candidates])

    controls = ht.Controls("others", lambda lab, rng: 0, lambda lab: range(23))
    result = run(hypothesis(["mine"], experiments=planning(ht.Check("mine", "it", measure, controls=controls))))
    assert "128 prompts" in result.checks[0].facts["close controls"]
    assert (result.checks[0].prompts, len(result.task.prompts)) == (32, 128)
