"""The logit lens, and reading and fitting a tuned lens."""

import copy
import hashlib
import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch

import hypotest as ht
import tiny
from hypotest.analysis import instruments
from plain import MODULES

families = tiny.each(tiny.VARIED)


@pytest.fixture
def translators(tmp_path):
    """A lens in `tmp_path`, saved as the tuned-lens library saves one."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        modules = torch.nn.ModuleList(torch.nn.Linear(tiny.WIDTH, tiny.WIDTH) for _ in range(tiny.LAYERS))
    torch.save(modules.state_dict(), tmp_path / "params.pt")
    config = {"base_model_name_or_path": None, "d_model": tiny.WIDTH, "num_hidden_layers": tiny.LAYERS, "bias": True}
    (tmp_path / "config.json").write_text(json.dumps(config))
    return modules.double()


@families
@torch.no_grad()
def test_lenses_decode_the_stream_entering_each_block(family, translators, tmp_path):
    lab = tiny.lab(family, memory=2e-4)
    plain, expected = tiny.oracle(family, lab), []
    for row in lab.task:
        final, seen = plain.forward(plain.prompt(row, "clean"))
        stream = seen["resid", 1][-1]
        normed = plain.model.get_submodule(MODULES[family][1])(torch.stack([stream, stream + translators[1](stream)]))
        logits = plain.model.get_output_embeddings()(normed)
        if cap := getattr(plain.model.config, "final_logit_softcapping", None):
            logits = cap * (logits / cap).tanh()
        logits = logits.log_softmax(-1)
        divergence = torch.nn.functional.kl_div(logits, final[-1].softmax(-1), reduction="none").sum(-1)
        expected.append([logits[:, plain.ids(row["answer"])[0]] - logits[:, plain.ids(row["foil"])[0]], divergence])
    lenses = instruments.logit_lens(lab), instruments.tuned_lens(lab, tmp_path)
    ours = [[lens["resid1"] for lens in lenses], [lens.columns["KL from final"][1] for lens in lenses]]
    np.testing.assert_allclose(ours, np.mean(expected, axis=0), atol=1e-4)


def test_the_last_layer_is_the_model_itself_for_whole_answers(translators, tmp_path):
    lab = tiny.lab(long_answers=True)
    assert instruments.tuned_lens(lab, tmp_path, on="corrupt").values[-1] == pytest.approx(lab.run(on="corrupt").mean())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("config.json", '{"d_model": 768, "num_hidden_layers": 12}', "which has 3 layers of width 32"),
        ("config.json", '{"d_model": 32, "num_hidden_layers": 3, "base_model_name_or_path": "a/b"}', "for a/b, not"),
        ("config.json", "{", "config.json: the JSON"),
        ("params.pt", "not a torch file", "params.pt is damaged"),
        ("params.pt", {"0.weight": Path("an object")}, "objects other than tensors"),
        ("params.pt", {"0.weight": torch.zeros(32, 32)}, r"0.bias must be a tensor \[32\]"),
        ("params.pt", None, "cannot read .*params.pt"),
    ],
)
def test_a_bad_lens_is_refused(translators, tmp_path, name, content, message):
    (path := tmp_path / name).unlink()
    if content is not None:
        path.write_text(content) if isinstance(content, str) else torch.save(content, path)
    with pytest.raises(ht.InputError, match=message):
        instruments.tuned_lens(tiny.lab(), tmp_path)


@families
def test_a_fitted_lens_beats_the_logit_lens_on_other_text(family, tmp_path):
    lab, text, folder = tiny.lab(family, rows=30), tmp_path / "text.txt", tmp_path / "lens"
    text.write_text(" ".join(random.Random(0).choices(tiny.WORDS, k=4000)))
    fit = instruments.fit_tuned_lens(lab, text, folder, steps=20)
    assert (fit.values < 0.9 * fit.columns["logit lens"]).all()
    tuned, plain = instruments.tuned_lens(lab, folder), instruments.logit_lens(lab)
    assert tuned.columns["KL from final"][0] < plain.columns["KL from final"][0]
    modules = torch.nn.ModuleList(torch.nn.Linear(tiny.WIDTH, tiny.WIDTH) for _ in range(tiny.LAYERS))
    modules.load_state_dict(torch.load(folder / "params.pt", weights_only=True))
    with pytest.raises(ht.InputError, match="already holds"):
        instruments.fit_tuned_lens(lab, text, folder)


def test_a_short_text_is_refused(tmp_path):
    (tmp_path / "text.txt").write_text("w1 w2")
    with pytest.raises(ht.InputError, match="has 2 tokens"):
        instruments.fit_tuned_lens(tiny.lab(), tmp_path / "text.txt", tmp_path / "lens")


def set_config(folder, **settings):
    (path := folder / "config.json").write_text(json.dumps(json.loads(path.read_text()) | settings))


def printed_hash(weight):
    return hashlib.sha256(np.array2string(weight.detach().numpy(), precision=1).encode()).hexdigest()


@pytest.mark.parametrize("key", ["unembed_hash", "unemebd_hash"])
def test_a_lens_for_other_weights_is_refused(translators, tmp_path, key):
    lab, weight = tiny.lab(), tiny.model("gpt2").lm_head.weight
    expected = instruments.tuned_lens(lab, tmp_path).values
    for own in (weight, weight.bfloat16().float(), weight.half()):
        set_config(tmp_path, **{key: printed_hash(own)})
        with np.printoptions(threshold=10**6, suppress=True):
            np.testing.assert_array_equal(instruments.tuned_lens(lab, tmp_path).values, expected)
    set_config(tmp_path, **{key: printed_hash(weight.flip(0))})
    with pytest.raises(ht.InputError, match=f"other weights .* set {key} to null"):
        instruments.tuned_lens(lab, tmp_path)


def test_a_fitted_lens_knows_its_weights_and_its_models_other_names(tmp_path):
    (text := tmp_path / "text.txt").write_text(" ".join(tiny.WORDS * 5))
    model = copy.deepcopy(tiny.model("gpt2"))
    instruments.fit_tuned_lens(tiny.lab(), text, tmp_path, steps=1)
    assert json.loads((tmp_path / "config.json").read_text())["unembed_hash"] == printed_hash(model.lm_head.weight)
    set_config(tmp_path, base_model_name_or_path="gpt2-small")
    model.name_or_path = "openai-community/gpt2"
    instruments.tuned_lens(ht.Lab(model, tiny.task(), tokenizer=tiny.TOKENIZER), tmp_path)
