"""Without corrupt prompts or answers, what needs them is refused, and the rest says what its numbers mean."""

import re

import networkx as nx
import numpy as np
import pytest

import hypotest as ht
import tiny
from hypotest.core.record_files import record_of
from hypotest.report import tables
from hypotest.report.page import page_html
from hypotest.report.terminal import plain_text
from hypotest.runner.session import Session
from hypotest.testing import wired
from hypotest_plugins.ablation import Ablation

WIRING = wired.Wiring()
MOVERS = WIRING.heads["movers"]


def without(task, *columns):
    return [{name: value for name, value in row.items() if name.partition(":")[0] not in columns} for row in task]


def claim(heads, claims=("necessary",), lacking=("corrupt",), method="zero", at="END", **options):
    graph = nx.DiGraph()
    graph.add_node("heads", components=heads, at=at)
    task = ht.Task(without(wired.task().take(120), *lacking))
    model = WIRING.hypothesis()
    options |= {"model": model.model, "tokenizer": model.tokenizer, "experiments": [Ablation(method=method)]}
    return ht.Hypothesis("They matter.", task=task, graph=graph, claims=claims, **options)


@pytest.mark.parametrize(
    "use",
    [
        lambda lab: lab.run(on="corrupt"),
        lambda lab: lab.run(ht.Patch("a1.h1")),
        lambda lab: lab.run(ht.Patch("a1.h1", ht.RandomChange())),
        lambda lab: lab.run(ht.Patch("a1.h1", ht.Rows(range(6), on="corrupt"))),
        lambda lab: lab.run(ht.Patch("a1.h1@DIFF", "zero")),
        lambda lab: lab.run(ht.Patch("a1.h1@DIFF+1", "zero")),
        lambda lab: lab.run(ht.Isolate(["a1.h1"])),
        lambda lab: lab.run(ht.PatchPath("a0.h1", "logits")),
        lambda lab: lab.read("m1", on="corrupt"),
        lambda lab: lab.attribute("m1", on="clean", source="corrupt"),
        lambda lab: lab.attribute_edges(on="clean", source="corrupt"),
        ht.instruments.patch_heads,
    ],
)
def test_the_lab_refuses_whatever_reads_a_corrupt_prompt(use):
    with pytest.raises(ht.InputError, match=r"needs a corrupt prompt.*only 'clean', .*--column corrupt=NAME"):
        use(tiny.lab(rows=without(tiny.task(), "corrupt")))


def test_clean_runs_are_as_with_corrupt_prompts_and_the_gap_is_one():
    paired, alone, edit = tiny.lab(), tiny.lab(rows=without(tiny.task(), "corrupt")), ht.Patch("a1.h1", "zero")
    tiny.assert_close(alone.run(edit), paired.run(edit))
    assert alone.gaps().tolist() == [1] * 6


def test_means_are_over_the_clean_prompts():
    lab = tiny.lab(rows=[{"clean": f"w1 w{n} w3", "answer": "w4", "foil": "w5"} for n in range(4)])
    tiny.assert_close(lab.run(ht.Patch("m1@END", "mean")), lab.run(ht.Patch("m1@END", lab.read("m1@END").mean(0))))


@pytest.mark.parametrize(
    ("site", "cuts"),
    [("resid1", True), ("resid1@END", False), ("module:transformer.ln_f", True), ("module:transformer.h.1.mlp", False)],
)
def test_a_site_that_cuts_every_path_is_known_without_corrupt_prompts(site, cuts):
    assert tiny.lab(rows=without(tiny.task(), "corrupt")).cuts_every_path(site) == cuts


def test_without_answers_only_metrics_that_read_none_run():
    rows, edit = without(tiny.task(), "answer", "foil"), ht.Patch("a1.h1")
    for metric in (None, "log_probability"):
        with pytest.raises(ht.InputError, match=r"needs an answer.*--column answer=NAME.*negative_kl"):
            tiny.lab(rows=rows, metric=metric).run()
    lab = tiny.lab(rows=rows, metric="negative_kl")
    tiny.assert_close(lab.run(edit), tiny.lab(metric="negative_kl").run(edit))
    assert np.isfinite(lab.run(metric=lambda prediction: prediction.logits[..., 3])).all()
    for metric in (lambda prediction: prediction.answers.exp().sum(-1), lambda prediction: prediction.logit_difference):
        with pytest.raises(ht.InputError, match="needs an answer"):
            lab.run(metric=metric)


@pytest.mark.parametrize(
    "options", [{"claims": ["irrelevant"]}, {"claims": ["contributes"]}, {"method": "resample"}, {"at": "DIFF"}]
)
def test_a_claim_that_needs_corrupt_prompts_is_refused_at_planning(options):
    with pytest.raises(ht.InputError, match="needs a corrupt prompt"):
        Session().plan("claim", claim(MOVERS, **options))


def test_a_verdict_is_in_the_metrics_units_in_every_view():
    hypothesis = claim(MOVERS)
    result = ht.run(hypothesis)
    lab = ht.Lab(hypothesis.model, hypothesis.task, tokenizer=hypothesis.tokenizer)
    lab = lab.select(prompt.row for prompt in result.task.prompts)
    drop = (lab.run() - lab.run(ht.Patch([f"{head}@END" for head in MOVERS], "zero"))).mean()
    assert (result.verdict, result.checks[0].estimate) == ("survived", pytest.approx(drop, rel=1e-4))
    assert (result.gap.corrupt, result.task.prompts[0].corrupt, result.task.has_corrupt) == ([], None, False)
    record = record_of([result])
    for view in (plain_text(result), tables.markdown_table(record), tables.csv_table(record), page_html(record)):
        view = " ".join(view.replace("&#39;", "'").split())
        assert "in the metric's units" in view
        assert not re.findall(r".{30}(?:of the gap| pairs?\b|above the corrupt|The gap).{30}", view)


def test_a_false_claim_fails_and_recovery_stays_a_share():
    result = ht.run(claim(WIRING.heads["junk"][-2:], ["necessary", "sufficient"]))
    assert (result.verdict, result.errors) == ("falsified", [])
    assert {check.claim: check.in_metric_units for check in result.checks} == {"necessary": True, "sufficient": False}
    assert "those of 'sufficient' are shares" in result.scope


def test_the_model_must_still_prefer_the_answer():
    hypothesis = claim(MOVERS)
    result = ht.run(hypothesis.replace(task=ht.Task(hypothesis.task, columns={"answer": "foil", "foil": "answer"})))
    assert result.verdict == "inconclusive"
    assert "its accuracy against the foil is 0%" in result.reason


@pytest.mark.parametrize("lacking", [("answer", "foil"), ("answer", "foil", "corrupt")])
def test_a_verdict_without_answers(lacking):
    result = ht.run(claim(MOVERS, lacking=lacking, metric="negative_kl"))
    assert (result.verdict, result.gap.accuracy, result.task.prompts[0].answer) == ("survived", None, [])
    assert "The task has no answers." in page_html(record_of([result]))


def test_attention_and_a_given_direction_are_tested_in_the_metrics_units():
    task, graph = ht.Task(without(wired.task(400, one_way=True), "corrupt")), nx.DiGraph()
    lab = ht.Lab(WIRING.model, wired.task(32, one_way=True), tokenizer=wired.TOKENIZER)
    vector = (lab.read("resid2@END") - lab.read("resid2@END", "corrupt")).mean(0)
    graph.add_node("movers", components=MOVERS, at="END", attends="ITEM")
    attending = ht.run(WIRING.hypothesis(graph, ["attends"], task=task))
    assert (attending.verdict, attending.checks[0].estimate) == ("survived", pytest.approx(6, rel=0.4))
    graph = nx.DiGraph()
    graph.add_node("resid2@END", direction=ht.Direction(vector=vector))
    steering = ht.run(WIRING.hypothesis(graph, ["contributes", "necessary"], task=task))
    assert (steering.verdict, steering.checks[0].estimate) == ("survived", pytest.approx(lab.gaps().mean(), rel=0.01))
    for attribute in ({"direction": ht.Direction()}, {"subspace": ht.Subspace()}):
        graph = nx.DiGraph()
        graph.add_node("resid2@END", **attribute)
        with pytest.raises(ht.InputError, match="needs a corrupt prompt"):
            Session().plan("claim", WIRING.hypothesis(graph, None, task=task))


def test_saying_that_there_are_no_foils_chooses_the_metric():
    assert ht.Task(tiny.task(), columns={"foil": None}).metric == "log_probability"
    assert ht.Task(without(tiny.task(), "foil")).metric is None
