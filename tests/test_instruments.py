"""Sweeps, logit attribution and attention on each family, and what they find in GPT-2 small."""

import copy

import numpy as np
import pytest
import torch
from scipy import stats

import hypotest as ht
import tiny
from hypotest.analysis import instruments
from hypotest.analysis.instruments.effects import mean_interval, ratio_interval

families = tiny.each(tiny.VARIED)


@families
def test_sweeps_are_ratios_of_means_of_plain_patches(family):
    lab = tiny.lab(family, rows=3, memory=2e-4)
    plain = tiny.oracle(family, lab)
    clean, corrupt = plain.run().mean(), plain.run(on="corrupt").mean()
    for readout, name in [
        (instruments.patch_heads(lab, "A+1"), "a1.h2@A+1"),
        (instruments.patch_mlps(lab), "m1"),
        (instruments.patch_by_position(lab, ["a0", "m2"]), "a0.h3@DIFF"),
        (instruments.patch_stream(lab), "resid2@B"),
    ]:
        recovered = plain.run([ht.Patch(name, "clean")], "corrupt").mean() - corrupt
        assert readout[name] == pytest.approx(float(recovered / (clean - corrupt)), abs=1e-3)
    paths = instruments.patch_paths(lab, ["a1.h0", "a2.h1@END"], into="qv")
    for sender, receivers in [("a0.h2", ["a1.h0", "a2.h1@END"]), ("m1", "a2.h1@END")]:
        lost = clean - plain.run([ht.PatchPath(sender, receivers, "qv")]).mean()
        assert paths[sender] == pytest.approx(float(lost / (clean - corrupt)), abs=1e-3)
    assert np.isnan(paths.values[2]).all()
    assert len(paths.cells()) == 2 * (tiny.HEADS + 1)


def test_a_sweep_in_many_steps_gives_the_same_values(monkeypatch):
    whole = instruments.patch_heads(tiny.lab())
    monkeypatch.setattr("hypotest.analysis.instruments.effects.STEP_ROWS", 5)
    with instruments.show_progress():
        parts = instruments.patch_heads(tiny.lab(memory=2e-4))
    np.testing.assert_allclose(parts.values, whole.values, atol=1e-4)


def test_an_interval_holds_the_ratios_that_a_t_test_does_not_reject():
    rng = np.random.default_rng(0)
    gaps = rng.normal(2, 1, 12)
    changes = 0.3 * gaps + rng.normal(0, 0.5, (2, 12))
    for bounds in ratio_interval(changes, gaps):
        np.testing.assert_allclose(stats.ttest_1samp(changes - bounds[:, None] * gaps, 0, axis=1).pvalue, 0.05)
    np.testing.assert_allclose(mean_interval(gaps), stats.ttest_1samp(gaps, 0).confidence_interval())
    assert ratio_interval(changes, gaps - gaps.mean() + 0.01) is None


def test_copies_of_one_pair_are_one_pair():
    row = {"clean": "w1 w2 w3", "corrupt": "w1 w4 w3", "answer": "w5", "foil": "w6", "@A": 1}
    readout = instruments.patch_stream(ht.Lab(tiny.model(), ht.Task([row] * 20), tokenizer=tiny.TOKENIZER))
    assert readout.interval is None
    assert readout.notes[0].startswith("On one pair")
    assert readout.axes["position"] == ["BOS", "0 'w1'", "1 A", "2 'w3'"]
    np.testing.assert_allclose(readout.values[0], [0, 0, 1, 0], atol=1e-4)


@pytest.mark.parametrize("instrument", ["patch_heads", "attribute_nodes", "attribute_edges"])
def test_a_gap_that_may_be_zero_is_flagged(instrument):
    lab = tiny.lab()
    assert stats.ttest_rel(lab.run(), lab.run(on="corrupt")).pvalue > 0.05
    readout = getattr(instruments, instrument)(lab)
    assert readout.interval is None
    assert "cannot be told from zero" in readout.notes[0]


@pytest.mark.parametrize("instrument", ["patch_heads", "attribute_nodes", "attribute_edges"])
def test_a_zero_gap_is_refused(instrument):
    row = {"clean": "w1 w2", "corrupt": "w4 w2", "answer": "w5", "foil": "w6"}
    task = ht.Task([row, {**row, "answer": "w6", "foil": "w5"}])
    with pytest.raises(ht.InputError, match="no gap to take a share of"):
        getattr(instruments, instrument)(ht.Lab(tiny.model(), task, tokenizer=tiny.TOKENIZER))


@pytest.mark.parametrize(
    ("instrument", "options", "message"),
    [
        ("patch_heads", {"direction": "denoising"}, "Did you mean 'denoise'"),
        ("patch_heads", {"at": "C"}, "unknown position 'C'"),
        ("patch_stream", {"positions": []}, "positions is empty"),
        ("patch_by_position", {"sites": "a0.h0@END"}, "without positions"),
        ("patch_paths", {"receivers": "a0.h1"}, "no head or MLP comes before"),
        ("attribute_logits", {}, "row 2: an answer or foil has several tokens"),
        ("attention_pattern", {"head": "m0"}, "takes one head"),
        ("attention_pattern", {"head": "a0.h0", "row": 6}, "from 0 to 5"),
        ("induction_scores", {"length": 20}, "19 at most"),
        ("composition_scores", {"head": "a0.h0"}, "no head comes before"),
        ("ov_circuit", {"head": "a0.h4"}, "nearest site is a0.h3"),
    ],
)
def test_bad_input_names_its_cause(instrument, options, message):
    with pytest.raises(ht.InputError, match=message):
        getattr(instruments, instrument)(tiny.lab(long_answers=True), **options)


@families
def test_direct_attributions_sum_to_the_logit_difference(family):
    lab = tiny.lab(family, memory=2e-4)
    readout, plain = instruments.attribute_logits(lab, on="corrupt"), tiny.oracle(family, lab)
    plain.model.config.final_logit_softcapping = None
    assert readout.values.sum() == pytest.approx(float(plain.run(on="corrupt").mean()), abs=1e-4)
    assert (abs(readout["biases"]) < 1e-6) != any(name.endswith("bias") for name, _ in plain.model.named_parameters())
    assert ("before the model's soft cap" in readout.notes[0]) == (family == "gemma2")


@families
@torch.no_grad()
def test_attention_is_the_models_own(family):
    lab = tiny.lab(family, long_answers=True)
    ids = [torch.tensor([row.prompts["corrupt"]]) for row in lab.prompts.encoded]
    patterns = [torch.cat(tiny.new_model(family)(prompt, output_attentions=True).attentions) for prompt in ids]
    ours = instruments.attention_pattern(lab, "a2.h3", row=1, on="corrupt")
    np.testing.assert_allclose(np.nan_to_num(ours.values), patterns[1][2, 3], atol=1e-5)
    expected = np.mean([pattern[..., -1, row["@A"] + 1] for pattern, row in zip(patterns, lab.task, strict=True)], 0)
    np.testing.assert_allclose(instruments.attention_between(lab, "A", on="corrupt").values, expected, atol=1e-5)


@pytest.mark.parametrize("family", ["gpt_neox", "llama"])
def test_a_first_layer_head_writes_its_ov_circuit(family):
    """A prompt's first token attends to itself alone, and these families add no position to the stream."""
    lab = ht.Lab(
        tiny.model(family), ht.Task.from_texts(["w1", "w2"], bos=False), tokenizer=tiny.TOKENIZER, metric="negative_kl"
    )
    plain, model = tiny.oracle(family, lab), tiny.model(family)
    one, two = (plain.output(plain.forward(plain.ids(w))[1], ht.Site("head", 0, 3))[0].float() for w in ("w1", "w2"))
    norm = model.gpt_neox.final_layer_norm if family == "gpt_neox" else model.model.norm
    written = one - two - (one - two).mean() * (family == "gpt_neox")
    logits = model.get_output_embeddings()(written * norm.weight).detach()
    ours = instruments.ov_circuit(lab, "a0.h3", ["w1", "w2"]).values
    np.testing.assert_allclose(ours[0] - ours[1], (logits - logits.mean())[plain.ids("w1 w2")], atol=1e-4)


def test_normed_queries_and_keys_have_no_one_matrix():
    lab = tiny.lab("qwen3")
    for instrument in (instruments.qk_circuit, instruments.composition_scores):
        with pytest.raises(ht.InputError, match="norms its queries and keys"):
            instrument(lab, "a1.h2")
    assert np.isfinite(instruments.composition_scores(lab, "a1.h2", "v").values).all()


@tiny.each(tiny.BASIC)
@torch.no_grad()
def test_later_heads_see_tokens_through_the_first_mlp(family):
    """They score as they would if that MLP's output were part of an embedding that is not tied."""
    model = copy.deepcopy(tiny.model(family))
    block = next(module for module in model.modules() if hasattr(module, "mlp"))
    norm = block.ln_2 if family == "gpt2" else block.post_attention_layernorm
    embeddings = model.get_input_embeddings()
    embeddings.weight = torch.nn.Parameter(embeddings.weight + block.mlp(norm(embeddings.weight)))
    lab, folded = tiny.lab(family), ht.Lab(model, tiny.task(), tokenizer=tiny.TOKENIZER)
    for circuit in (instruments.qk_circuit, instruments.ov_circuit):
        np.testing.assert_allclose(circuit(lab, "a1.h2").values, circuit(folded, "a1.h2", bare=True).values, atol=1e-4)
    first, later = (instruments.copying_scores(each, bare=True).values for each in (lab, folded))
    np.testing.assert_allclose(instruments.copying_scores(lab).values, [first[0], *later[1:]], atol=1e-4)


@pytest.fixture(scope="module")
def sport():
    prompts = {"clean": "Michael Jordan plays the sport of", "corrupt": "Tom Brady plays the sport of"}
    return ht.Lab("openai-community/gpt2", ht.Task([{**prompts, "answer": "basketball", "foil": "football"}]))


def test_gpt2_has_its_known_heads(sport):
    assert set(instruments.induction_scores(sport).top(5)) == {"a5.h1", "a5.h5", "a6.h9", "a7.h2", "a7.h10"}
    assert instruments.previous_token_scores(sport).top(1) == ["a4.h11"]
    assert set(instruments.duplicate_token_scores(sport).top(3)) == {"a0.h1", "a0.h5", "a3.h0"}


def test_gpt2_moves_a_fact_from_the_name_to_the_end(sport):
    trace = instruments.patch_stream(sport, [1, "END"])
    assert "2.400 clean and -3.697 corrupt" in trace.notes[0]
    assert trace["resid4@1"] > 0.5 > trace["resid4@END"]
    assert trace["resid11@END"] > 0.5 > trace["resid11@1"]
    heads = instruments.patch_heads(sport)
    assert (heads["a9.h8"], heads["a10.h0"]) == pytest.approx((0.51, 0.40), abs=0.01)
    assert instruments.patch_mlps(sport)["m0"] == pytest.approx(0.79, abs=0.01)
    assert instruments.attribute_edges(sport, verify=0).values.shape == (32_491,)


@pytest.mark.slow
def test_gpt2s_name_movers_copy_names_and_its_negative_ones_suppress_them(sport):
    """On bare embeddings a9.h9 seems to copy nothing, and a11.h10 to copy."""
    names = [" Mary", " John", " Anna", " Tom", " Laura", " Paul", " Kate", " Eric"]
    for head, sign in (("a9.h9", 1), ("a9.h6", 1), ("a10.h7", -1), ("a11.h10", -1)):
        assert (sign * instruments.ov_circuit(sport, head, names).values).argmax(1).tolist() == list(range(8)), head
    assert instruments.qk_circuit(sport, "a3.h0", names).values.argmax(1).tolist() == list(range(8))
