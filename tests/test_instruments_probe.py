"""The probe fitter, and probes by layer."""

import random

import pytest
import torch

import hypotest as ht
import tiny


@pytest.mark.parametrize("examples", [12, 200])
def test_a_probe_is_ridge_regression_on_each_label_set(examples):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(examples, 20, generator=generator) + 5
    labels = torch.rand(3, examples, generator=generator) > 0.5
    probe = ht.instruments.fit_probe(x, labels, penalty=0.5)
    residuals = probe.scores(x) - (2.0 * labels - 1)
    ridge = 0.5 * examples * x.var(0, correction=0).mean()
    assert (residuals @ x + ridge * probe.weight).abs().max() < 1e-2
    assert residuals.sum(-1).abs().max() < 1e-3
    torch.testing.assert_close(ht.instruments.fit_probe(x, labels[1], penalty=0.5).weight, probe.weight[1])


@pytest.mark.parametrize(("labels", "message"), [([0, 1], "labels"), ([0, 1, 2], "0 and 1")])
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(ht.InputError, match=message):
        ht.instruments.fit_probe(torch.eye(3), labels)


def marked_lab(family="gpt2", count=45):
    """The word at A is one of three in the clean prompts, and a fourth in the corrupt ones."""
    rng, rows = random.Random(0), []
    for index in range(count):
        word, (first, last) = f"w{index % 3}", rng.sample(tiny.WORDS, 2)
        prompts = {"clean": f"{first} {word} {last}", "corrupt": f"{first} w9 {last}", "answer": "w5", "foil": "w6"}
        rows.append({**prompts, "@A": 1, "word": word, "coin": rng.choice("ht"), "number": str(index)})
    return ht.Lab(tiny.model(family), ht.Task(rows), tokenizer=tiny.TOKENIZER)


@tiny.each(tiny.BASIC)
def test_probes_find_what_is_there_and_nothing_else(family):
    lab = marked_lab(family)
    word = ht.instruments.probe_layers(lab, "word", at="A")
    assert word.values[0] == 1
    assert word.columns["shuffled"] == pytest.approx(1 / 3, abs=0.1)
    assert ht.instruments.probe_layers(lab, at="A").values[0] == 1
    assert ht.instruments.probe_layers(lab, at=0).values == pytest.approx(0.5, abs=0.02)
    assert ht.instruments.probe_layers(lab, "coin").values.max() < 0.8


def test_a_repeated_prompt_is_never_both_fitted_and_tested():
    """Ten arbitrary corrupt prompts, each used six times, could be learnt by heart."""
    prompts = [f"{word} {other}" for word in tiny.WORDS[:10] for other in tiny.WORDS[:7]]
    random.Random(0).shuffle(prompts)
    rows = [{"clean": c, "corrupt": prompts[i % 10], "answer": "w5", "foil": "w6"} for i, c in enumerate(prompts[10:])]
    readout = ht.instruments.probe_layers(ht.Lab(tiny.model(), ht.Task(rows), tokenizer=tiny.TOKENIZER))
    assert "on 70 prompts" in readout.notes[0]
    assert readout.values.max() <= 60 / 70 + 0.03


@pytest.mark.parametrize(
    ("count", "label", "message"),
    [(45, "number", "45 distinct values"), (45, "wrod", "'word'"), (4, None, "10 distinct")],
)
def test_a_probe_that_cannot_be_judged_is_refused(count, label, message):
    with pytest.raises(ht.InputError, match=message):
        ht.instruments.probe_layers(marked_lab(count=count), label)
