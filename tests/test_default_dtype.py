"""torch.set_default_dtype(torch.float64) changes no number."""

import copy
import os

import numpy as np
import pytest
import torch

import hypotest as ht
import tiny
from hypotest.analysis import instruments
from hypotest.testing.tiny import tiny_hypothesis


def in_both(measure):
    """`measure(folder's name)` under each default."""
    single = measure("single")
    torch.set_default_dtype(torch.float64)
    try:
        return single, measure("double")
    finally:
        torch.set_default_dtype(torch.float32)


@tiny.each(tiny.VARIED)
def test_instruments_on_a_folder(family, tmp_path):
    (text := tmp_path / "text.txt").write_text(" ".join(tiny.WORDS * 5))
    for name in ("single", "double"):
        copy.deepcopy(tiny.model(family)).save_pretrained(tmp_path / name)

    def measure(name):
        lab = ht.Lab(tmp_path / name, tiny.task(12), tokenizer=tiny.TOKENIZER)
        lens = tmp_path / f"{name} lens"
        readouts = [
            instruments.patch_heads(lab),
            instruments.patch_paths(lab),
            instruments.attribute_nodes(lab, steps=2, verify=1),
            instruments.attribute_edges(lab, steps=2, verify=1),
            instruments.attribute_logits(lab),
            instruments.fit_tuned_lens(lab, text, lens, steps=3),
            instruments.tuned_lens(lab, lens),
            instruments.lens_tokens(lab),
            instruments.probe_layers(lab),
            instruments.attention_pattern(lab, "a1.h1"),
            instruments.induction_scores(lab, length=5),
            instruments.copying_scores(lab),
        ]
        if not lab.weights("a1").qk_normed:
            readouts += [instruments.qk_circuit(lab, "a1.h1"), instruments.composition_scores(lab, "a1.h1")]
        edits = [ht.Add("resid1", torch.ones(tiny.WIDTH)), ht.Apply("m1", lambda x: x + torch.ones(tiny.WIDTH))]
        return [*(readout.values for readout in readouts), lab.run(edits), lab.gradients("m0").numpy()]

    rounding = 1e-4 * (family == "gptj")  # transformers makes its table of positions in the default type
    for single, double in zip(*in_both(measure), strict=True):
        np.testing.assert_allclose(single, double, rtol=rounding, atol=rounding)


def test_a_verdict():
    hypothesis = tiny_hypothesis(claims=["contributes", "necessary", "sufficient", "wired"], max_prompts=32)
    single, double = in_both(lambda _: ht.run(hypothesis, save=False, thorough=True))
    assert (double.errors, double.checks) == ([], single.checks)


@pytest.mark.parametrize("architecture", ["topk", "standard", "gated", "jumprelu"])
def test_training_an_sae_and_finding_features(architecture, tmp_path, monkeypatch):
    pytest.importorskip("sae_lens")
    hypothesis = tiny_hypothesis()

    def measure(name):
        monkeypatch.setenv("HYPOTEST_DIR", os.fspath(tmp_path / name))
        lab = ht.Lab(hypothesis.model, hypothesis.task.take(10), tokenizer=tiny.TOKENIZER)
        (fit,) = ht.sae.train(lab, "resid2", architecture=architecture, features=48, steps=5)
        return fit.fidelity, ht.sae.candidates(ht.sae.attach(lab, fit.folder, "resid2"), top=2)

    single, double = in_both(measure)
    assert double == single


def test_an_sae_of_the_users_own():
    tiny.model("gpt2")

    def measure(_):
        sae, lab = torch.nn.Module(), tiny.lab()
        sae.encode, sae.decode = (torch.nn.Linear(tiny.WIDTH, tiny.WIDTH, bias=False) for _ in range(2))
        for weight in sae.parameters():
            torch.nn.init.eye_(weight)
        return lab.run(ht.sae.attach(lab, sae, "resid2@END").clamp(3, 2.0))

    np.testing.assert_allclose(*in_both(measure), atol=1e-5)
