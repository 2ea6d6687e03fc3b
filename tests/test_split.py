"""Which rows are tested: never one that was explored, however the task, the seed or the settings change."""

import json
from pathlib import Path

import networkx as nx
import pytest

import hypotest as ht
from hypotest.data.exploration import is_exploration, text_key
from hypotest.report.methods import methods_of
from hypotest.runner.session import Session
from hypotest.testing import wired
from test_plugins_tutorial import cli

WIRING = wired.Wiring()
pytestmark = pytest.mark.usefixtures("empty_folder")


def heads(*components):
    graph = nx.DiGraph()
    graph.add_node("heads", components=components, at="END")
    return graph


def hypothesis(graph=None, **options):
    return WIRING.hypothesis(graph or heads(*WIRING.heads["movers"]), **options)


def prompts_of(plan, rows):
    return {plan.lab.task.rows[row]["clean"] for row in rows}


def split_of(**options):
    plan = Session().plan("h", hypothesis(**options))
    return prompts_of(plan, plan.split.calibration), prompts_of(plan, plan.split.test)


def write_pairs(count):
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, wired.task(count))))
    return ht.Task.from_file("pairs.jsonl")


def test_a_role_never_changes():
    assert text_key(" A  b ") == text_key("A b") == "a760b0e1e5180903"
    assert sum(is_exploration({"clean": f"Prompt {number}"}) for number in range(4000)) == pytest.approx(1000, rel=0.06)


def test_calibration_rows_are_never_tested_under_any_size_seed_or_limit():
    settings = [(150, 0, 1024), (300, 1, 1024), (40, 2, 1024), (None, 3, 64), (None, 4, 256)]
    splits = [split_of(task=wired.task(n), seed=seed, max_prompts=most) for n, seed, most in settings]
    calibration, tested = (set().union(*side) for side in zip(*splits, strict=True))
    explored = {row["clean"] for n in (None, 300) for row in wired.task(n).exploration()}
    assert len(calibration) > 64 and len(explored) >= 120 and len(tested) > 256
    assert tested.isdisjoint(calibration | explored)


def test_a_cluster_is_on_one_side_and_counts_once():
    rows = [{**row, "cluster": row["clean"].split()[0] + row["place"]} for row in wired.task(400)]
    result = ht.run(hypothesis(task=ht.Task(rows)))
    tested = {prompt.cluster for prompt in result.task.prompts}
    assert tested.isdisjoint(row["cluster"] for row in ht.Task(rows).exploration())
    assert result.checks[0].independent == len(tested) < 128
    assert f"with {len(tested)} clusters" in str(result) and "can miss rare prompts" in result.scope


def test_the_rows_behind_a_suggestion_stay_untested_when_clusters_are_added():
    task = wired.task(200)
    result = ht.run(hypothesis(WIRING.decoy(), task=task))
    assert result.checks[0].suggestions
    clustered = ht.Task([{**row, "cluster": number} for number, row in enumerate(task)])
    assert split_of(task=clustered)[1].isdisjoint(task.rows[row]["clean"] for row in result.task.calibration_rows)


def test_the_mirror_image_of_an_exploration_row_is_not_tested():
    rows = wired.task(80).rows
    task = ht.Task([*rows, *({**row, "clean": row["corrupt"], "corrupt": row["clean"]} for row in rows)])
    plan = Session().plan("h", hypothesis(task=task))
    explored = {frozenset((row["clean"], row["corrupt"])) for row in task.exploration()}
    assert explored.isdisjoint(frozenset((task.rows[n]["clean"], task.rows[n]["corrupt"])) for n in plan.split.test)


def test_a_task_without_exploration_rows_gets_a_verdict_and_no_suggestion():
    task = ht.Task([row for row in wired.task(200) if not is_exploration(row)])
    result = ht.run(hypothesis(WIRING.decoy(), task=task))
    assert result.verdict == "falsified" and not any(check.suggestions for check in result.checks)
    assert set(result.task.calibration_rows).isdisjoint(prompt.row for prompt in result.task.prompts)
    with pytest.raises(ht.InputError, match="no exploration rows"):
        task.exploration()


def test_a_sweep_reads_exploration_rows_and_anything_more_is_left_out_of_later_verdicts():
    task, sweep = write_pairs(120), ["sweep", "mlps", "--prompts", "pairs.jsonl", "--model", WIRING.save("model")]
    before = split_of(task=task)[1]
    done = cli(*sweep)
    assert f"On {len(task.exploration())} distinct pairs" in done.stdout and "test row" not in done.stderr
    assert split_of(task=task)[1] == before

    done, read = cli(*sweep, "--all-rows", "--limit", "40"), {row["clean"] for row in task.rows[:40]}
    assert "later verdicts from this folder will leave out" in done.stderr
    assert split_of(task=task)[1] == before - read != before
    assert f"an instrument has read them: {len(before & read)} pairs" in ht.run(hypothesis(task=task)).scope


def test_a_file_too_small_for_a_verdict_is_read_whole_and_stays_out_when_it_grows():
    read = {row["clean"] for row in write_pairs(7)}
    done = cli("sweep", "mlps", "--prompts", "pairs.jsonl", "--model", WIRING.save("model"))
    assert "On 7 distinct pairs" in done.stdout
    assert read.isdisjoint(split_of(task=write_pairs(100))[1])


def test_a_file_that_was_read_whole_gets_no_verdict():
    task = write_pairs(60)
    cli("sweep", "mlps", "--prompts", "pairs.jsonl", "--model", WIRING.save("model"), "--all-rows")
    result = ht.run(hypothesis(task=task))
    assert result.verdict == "inconclusive" and "were read by an instrument" in result.reason


def test_one_row_that_is_looked_at_is_left_out():
    task = write_pairs(60)
    row = next(number for number, row in enumerate(task) if not is_exploration(row))
    options = ["--prompts", "pairs.jsonl", "--model", WIRING.save("model"), "--head", "a0.h0", "--row", str(row)]
    before = split_of(task=task)[1]
    assert cli("sweep", "pattern", *options).exit_code == 0
    assert before - split_of(task=task)[1] == {task.rows[row]["clean"]}


def test_a_verdict_counts_the_other_graphs_that_were_tested_on_its_rows():
    first, second, third = (hypothesis(heads(head), task=wired.task(60)) for head in WIRING.heads["junk"][:3])

    def counts(**hypotheses):
        (session := Session()).run(hypotheses)
        return [result.task.other_graphs for result in session.results]

    assert counts(first=first, second=second) == counts(first=first, second=second) == [0, 1]
    assert counts(renamed=first) == [1]
    assert counts(elsewhere=hypothesis(task=wired.task(20, seed=5))) == [0]
    assert counts(third=third, first=first) == counts(third=third, first=first) == [2, 2]
    result = ht.run(third)
    for words in (str(result), methods_of(result, {})):
        assert "2 other graphs were already tested on these rows" in " ".join(words.split())


def test_a_fixed_number_of_prompts():
    result = ht.run(hypothesis(prompts=200))
    assert (result.verdict, result.checks[0].prompts, len(result.gap.clean)) == ("survived", 200, 200)
    assert "fixed in advance at 200" in methods_of(result, {}) and "--test-prompts" not in str(result)
    with pytest.raises(ht.InputError, match=r"200 test prompts were asked for, and the task has \d\d:"):
        ht.run(hypothesis(task=wired.task(100)), prompts=200)


def test_found_on_prompts_that_match_no_row_are_counted():
    task = wired.task(100)
    result = ht.run(hypothesis(task=task, found_on=[task.rows[0]["clean"], "so red cat", "so red dog"]))
    assert "Of the 3 prompts in found_on, 2 matched no row" in result.scope
    assert "found on 3 prompts" in methods_of(result, {})
