"""Training, its cache, candidate features and `hypotest sae`, on the hand-wired model."""

import json
import os
import random
import runpy
import socket
from pathlib import Path

import networkx as nx
import pytest
import torch
from typer.testing import CliRunner

import hypotest as ht
import tiny
from hypotest.analysis.sae import training
from hypotest.cli import app
from hypotest.core.record_files import home
from hypotest.models.source import ModelSource
from hypotest.runner.session import Session
from hypotest.testing import wired
from test_sae_clamping import OPPOSITE, SITE, TASK, WIRING, basis, lab

pytest.importorskip("sae_lens")
SMALL = {"features": 64, "steps": 80}


@pytest.fixture
def offline(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("it used the network"))


@pytest.mark.parametrize(
    ("architecture", "sparsities"),
    [("topk", [2, 24]), ("standard", [8, 0.1]), ("gated", [8, 0.1]), ("jumprelu", [50, 0.1])],
)
def test_less_sparsity_gives_more_fidelity(architecture, sparsities, offline):
    sparse, dense = ht.sae.train(lab(), "resid2", sparsities, architecture=architecture, **SMALL)
    assert sparse.fidelity.l0 < dense.fidelity.l0
    assert sparse.fidelity.explained_variance < dense.fidelity.explained_variance > 0.85
    assert ht.sae.load(dense.folder).cfg.architecture() == architecture


@pytest.mark.parametrize("site", ["a1.z", "a1.h2", "m1.neurons", "resid1.mid"])
def test_training_inside_a_block(site):
    (fit,) = ht.sae.train(tiny.lab(rows=60), site, [24], **SMALL)
    assert fit.fidelity.explained_variance > 0.5
    with pytest.raises(ht.InputError, match=f"which is the site {site}, not resid1"):
        ht.sae.attach(tiny.lab(), fit.folder, "resid1")


def test_training_is_cached_by_all_that_it_depends_on(monkeypatch):
    def folder(task=TASK.take(8), site="resid2", model=WIRING.model, **changes):  # noqa: B008
        settings = {"features": 32, "steps": 2} | changes
        return os.fspath(ht.sae.Trained(model, task, site, wired.TOKENIZER, **settings))

    state, first = torch.get_rng_state(), folder()
    assert torch.equal(state, torch.get_rng_state())
    others = [folder(seed=1), folder(sparsity=4), folder(TASK.take(9)), folder(site="resid1")]
    assert len({first, *others, folder(model=wired.Wiring(seed=1).model)}) == 6
    monkeypatch.setattr(training, "fit", lambda *_: pytest.fail("it trained again"))
    assert folder() == first


def test_candidates_find_the_planted_feature_and_where_it_fires():
    best, *others = ht.sae.candidates(ht.sae.attach(lab(), basis(), "resid2"), top=4, examples=2)
    assert (best.feature, best.clean, best.effect) == (0, 1, pytest.approx(1, abs=0.1))
    assert len(others) == 3
    assert all(abs(other.effect) < 0.1 and other.feature < 2 * OPPOSITE for other in others)
    assert [(example.token, example.after) for example in best.examples] == [("?", "")] * 2
    assert best.examples[0].activation == pytest.approx(float(basis().encode(lab().read(SITE))[:, 0].max()), rel=1e-4)


def test_a_hypothesis_trains_and_chooses_only_when_it_runs():
    sae = ht.sae.Trained(WIRING.model, lab().task, "resid2", wired.TOKENIZER, sparsity=8, **SMALL)
    graph = nx.DiGraph()

    def best():
        return [ht.sae.candidates(ht.sae.attach(lab(), sae, SITE))[0].feature]

    graph.add_node("cat", components=[SITE], sae=sae, features=best)
    hypothesis = WIRING.hypothesis(graph, task=TASK, found_on=lab().task)
    Session().plan("h", hypothesis)
    assert not (home() / "saes").exists()
    result = ht.run(hypothesis)
    assert (result.nodes[0].features, result.checks[0].outcome) == (best(), "pass")


def test_the_bundled_hypotheses_are_planned_without_weights(monkeypatch):
    monkeypatch.setattr(ModelSource, "loaded", property(lambda _: pytest.fail("the weights were loaded")))
    found = runpy.run_path(str(Path(__file__).parents[1] / "hypotheses" / "sae_feature.py"))
    plan = Session().plan("h", found["pronoun_features"])
    tested = {plan.lab.task.rows[row]["clean"] for row in plan.split.test}
    assert [name for name, _ in plan.checks] == ["sae_clamping"] * 2
    assert tested.isdisjoint(row["clean"] for row in found["seen"])


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    WIRING.save("model")
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, TASK.take(40))))
    words = random.Random(0).choices(["red", "cat", "barn", "RED", "?", "so", "dog", "blue"], k=600)
    Path("words.txt").write_text(" ".join(words))
    return lambda line: CliRunner().invoke(app, ["sae", *line.split(), "--model", "model"])


def test_train_then_list_features(cli, offline):
    trained = cli("train resid2 --prompts pairs.jsonl --sparsity 4,16 --features 64 --steps 60 --out saes --json")
    curve = json.loads(trained.stdout)["saes"]
    assert [(point["folder"], round(point["l0"])) for point in curve] == [("saes/4", 4), ("saes/16", 16)]
    listed = cli("features resid2@END --sae saes/16 --prompts pairs.jsonl --top 3")
    assert (listed.exit_code, "[?]" in listed.stdout, "test row" in listed.stderr) == (0, True, False)
    found = json.loads(cli("features resid2@END --sae saes/16 --prompts pairs.jsonl --top 3 --json").stdout)
    assert found["rows"] == len(TASK.take(40).exploration())
    found = found["features"]
    assert len(found) == 3
    assert found[0]["effect"] > 0.1


def test_train_on_a_text_file(cli):
    result = cli("train resid1 --text words.txt --features 64 --steps 80 --out sae --json")
    (point,) = json.loads(result.stdout)["saes"]
    assert point["explained_variance"] > 0.85
    assert Path("sae/cfg.json").is_file()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train resid1", "give one of --prompts"),
        ("train resid1 --text words.txt --out model", "model already exists"),
        ("train resid1 --text missing.txt", "cannot read missing.txt"),
        ("train resid1 --text words.txt --tokens 3", "fewer than one passage"),
        ("train resid1 --prompts pairs.jsonl --limit 3", "at least 5 prompts"),
        ("train resid1 --text words.txt --sparsity 0.5", "sparsity is k, a whole number"),
        ("train resid1 --text words.txt --sparsity few", "takes numbers"),
        ("train resid1 --text words.txt --architecture top-k", "Did you mean 'topk'"),
        ("train a1.h2.q --text words.txt", "not a1.h2.q"),
        ("train resid9 --text words.txt", "nearest site is resid3"),
        ("features resid1 --sae model --prompts pairs.jsonl", "not a folder that SAELens saved"),
    ],
)
def test_bad_input_exits_4(cli, line, message):
    result = cli(line)
    assert (result.exit_code, message in result.stderr) == (4, True), result.stderr
