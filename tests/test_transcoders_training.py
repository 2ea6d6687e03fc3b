"""Training transcoders, their fidelity and candidate features, against plain hooks."""

import json
import os
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from typer.testing import CliRunner

import hypotest as ht
import tiny
from hypotest.analysis.sae.transcoder_training import TranscoderRecipe
from hypotest.cli import app
from hypotest.core.record_files import home
from test_transcoders import LAYERS, SIZE, cross_layer, hooked, noise, weights

SMALL = {"features": 64, "steps": 200, "sparsity": 8}


def plain_logits(lab, layer, edit):
    """[prompts, vocabulary], where `edit(later layer, output, activations by layer)` changes MLPs from `layer` on."""
    plain, found = tiny.oracle("gpt2", lab), []
    for row in lab.task:
        activations = {}

        def read(values, seen, at, activations=activations):
            own = weights(at)
            activations[at] = torch.threshold(values.float() @ own["W_enc"].T + own["b_enc"], 0.5, 0)

        def write(values, seen, at, activations=activations):
            values[1:] = edit(at, values.float(), activations)[1:]

        hooks = {("mid", at): [lambda v, s, at=at, read=read: read(v, s, at)] for at in range(LAYERS)}
        hooks |= {("mlp", at): [lambda v, s, at=at, write=write: write(v, s, at)] for at in range(layer, LAYERS)}
        found.append(plain.forward(plain.prompt(row, "clean"), hooks)[0][-1])
    return torch.stack(found), [(plain.ids(row["answer"])[0], plain.ids(row["foil"])[0]) for row in lab.task]


def decoder(layer):
    return weights(layer, outputs=[LAYERS - layer])["W_dec"]


def test_a_cross_layer_splice_and_its_fidelity_match_plain_hooks(tmp_path):
    lab = tiny.lab(rows=8)

    def rebuilt(activations):
        return activations[0] @ decoder(0)[:, 1] + activations[1] @ decoder(1)[:, 0] + weights(1)["b_dec"]

    def score(new):
        logits, ids = plain_logits(lab, 1, lambda at, values, found: new(values, found) if at == 1 else values)
        return np.mean([float(row.log_softmax(0)[answer]) for row, (answer, _) in zip(logits, ids, strict=True)])

    clean, spliced, zeroed = map(score, (lambda v, _: v, lambda _, found: rebuilt(found), lambda v, _: 0 * v))
    attached = ht.sae.attach_transcoder(lab, cross_layer(tmp_path), "m1")
    assert lab.run(ht.sae.splice(attached), metric="log_probability").mean() == pytest.approx(spliced, abs=1e-3)
    expected = (spliced - zeroed) / (clean - zeroed) if clean > zeroed else np.nan
    assert ht.sae.fidelity(attached, lab).loss_recovered == pytest.approx(expected, rel=1e-2, nan_ok=True)


def test_candidates_of_a_cross_layer_transcoder_have_the_effects_of_plain_hooks(tmp_path):
    lab = tiny.lab(rows=8)
    lab = lab.select(lab.rows[lab.gaps() > 0])
    found = ht.sae.candidates(ht.sae.attach_transcoder(lab, cross_layer(tmp_path), "m1"), top=SIZE)

    def written(at, activations):
        return sum(activations[layer] @ decoder(layer)[:, at - layer] for layer in range(at + 1))

    errors = []  # of the last MLP in each row, which is held
    plain_logits(lab, 2, lambda at, values, activations: errors.append(values - written(at, activations)) or values)
    for one in found[:2]:

        def zeroed(at, values, activations, feature=one.feature, held=iter(errors)):  # noqa: B008
            values = values if at == 1 else next(held) + written(at, activations)
            return values - activations[1][:, feature, None] * decoder(1)[feature, at - 1]

        logits, ids = plain_logits(lab, 1, zeroed)
        scores = np.array([float(row[answer] - row[foil]) for row, (answer, foil) in zip(logits, ids, strict=True)])
        assert one.effect == pytest.approx((lab.run() - scores[lab.rows]).mean() / lab.gaps().mean(), abs=1e-3)
    assert abs(found[0].effect) > 0.01
    assert ht.sae.candidates(ht.sae.attach_transcoder(lab, tmp_path, "m1"), top=3)[0].feature == found[0].feature


@pytest.mark.parametrize(
    ("family", "skip"), [pytest.param("gpt_neox", False, marks=pytest.mark.slow), ("gemma2", True)]
)
def test_the_saved_files_alone_give_the_mlps_output_and_the_reported_fidelity(family, skip):
    pytest.importorskip("sae_lens")
    lab = tiny.lab(family, rows=20)
    trained = ht.sae.TrainedTranscoders(tiny.model(family), lab.task, 1, tiny.TOKENIZER, at="END", skip=skip, **SMALL)
    saved, seen = load_file(Path(trained, "layer_1.safetensors")), hooked(family, lab)
    before = seen["input"] @ saved["W_enc"].T + saved["b_enc"]
    activations = before * (before > saved["activation_function.threshold"])
    output = activations @ saved["W_dec"] + saved["b_dec"] + (seen["input"] @ saved["W_skip"].T if skip else 0)
    explained = float(1 - (output - seen["output"]).square().mean() / seen["output"].var(0, correction=0).mean())
    found = ht.sae.fidelity(ht.sae.attach_transcoder(lab, trained, "m1@END"), lab)
    assert (found.explained_variance, found.l0) == (pytest.approx(explained, abs=1e-3), pytest.approx(8, abs=1.5))
    assert explained > 0.8


@pytest.mark.slow
def test_rounding_errors_in_the_data_leave_the_features_as_they_are():
    pytest.importorskip("sae_lens")
    from hypotest.analysis.sae.transcoder_fit import fit_transcoder

    inputs = noise(0, 2000, tiny.WIDTH)
    outputs, recipe = (inputs @ noise(1, tiny.WIDTH, tiny.WIDTH)).relu(), TranscoderRecipe(**SMALL)
    first, second = (
        fit_transcoder(recipe, inputs + size * noise(2, *inputs.shape), outputs, False) for size in (0, 1e-5)
    )
    torch.testing.assert_close(first.decoder, second.decoder, atol=1e-3, rtol=0)


def test_training_waits_until_needed_reads_once_and_is_cached_by_its_settings(monkeypatch):
    pytest.importorskip("sae_lens")
    lab, reads, read = tiny.lab(), [], ht.Lab.read
    monkeypatch.setattr(ht.Lab, "read", lambda self, sites, *more: reads.append(sites) or read(self, sites, *more))

    def trained(layers=None, **changes):
        settings = {"features": 32, "steps": 2} | changes
        return ht.sae.TrainedTranscoders(tiny.model("gpt2"), lab.task, layers, tiny.TOKENIZER, **settings)

    ht.sae.validate_transcoder(trained(), ht.Site("mlp", 2), lab.architecture, [31])
    for source, message in ((trained(), "has no feature 32"), (trained([0, 1]), "no transcoder for m2")):
        with pytest.raises(ht.InputError, match=message):
            ht.sae.validate_transcoder(source, ht.Site("mlp", 2), lab.architecture, [32])
    assert not (home() / "saes").exists()
    state, first = torch.get_rng_state(), os.fspath(trained())
    assert (list(ht.sae.load_transcoders(first).layers), len(reads)) == (list(range(LAYERS)), 2)
    assert torch.equal(state, torch.get_rng_state())
    assert (os.fspath(cloudpickle.loads(cloudpickle.dumps(trained(range(LAYERS))))), len(reads)) == (first, 2)
    assert len({first, *map(os.fspath, (trained(1), trained(seed=1), trained(skip=True), trained(at="END")))}) == 5


@pytest.fixture
def cli(tmp_path, monkeypatch):
    pytest.importorskip("sae_lens")
    monkeypatch.chdir(tmp_path)
    model = ht.testing.tiny_model("gpt2")
    model.save_pretrained("model"), tiny.TOKENIZER.save_pretrained("model")
    lab = tiny.lab(rows=60)
    rows = [row for row, gap in zip(lab.task, lab.gaps(), strict=True) if gap > 0]
    Path("pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return lambda line: CliRunner().invoke(app, ["sae", *line.split(), "--prompts", "pairs.jsonl", "--model", "model"])


@pytest.mark.slow
def test_train_then_list_features(cli):
    result = cli("train --transcoder --skip --all-rows --sparsity 4,16 --features 64 --steps 40 --out sets --json")
    lines = json.loads(result.stdout)["transcoders"]
    assert [(one["site"], one["folder"]) for one in lines] == [
        (f"m{n}", f"sets/{k}") for k in (4, 16) for n in range(3)
    ]
    assert lines[0]["explained_variance"] < lines[3]["explained_variance"]
    assert "m2@END" in cli("train m1-m2@END --transcoder --features 32 --steps 2").stdout
    assert len(json.loads(cli("features m1@END --transcoder sets/16 --top 3 --json").stdout)["features"]) == 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train resid1 --transcoder", "Write m8, m8,m9, m8-m11 or all, not 'resid1'"),
        ("train m2-m1 --transcoder", "not 'm2-m1'"),
        ("train m1-m3 --transcoder", "the model has no m3"),
        ("train m1@NOWHERE --transcoder", "NOWHERE"),
        ("train m1 --skip", "--skip is for --transcoder"),
        ("train m1 --transcoder --architecture gated", "--architecture is for SAEs"),
        ("train", "name the SAE's SITE"),
        ("features m1", "give either --sae"),
        ("features resid1 --transcoder model", "stands in for an MLP"),
        ("features m1 --transcoder model", "holds no transcoders"),
    ],
)
def test_bad_input_exits_4(cli, line, message):
    result = cli(line)
    assert (result.exit_code, message in result.stderr) == (4, True), result.stderr
