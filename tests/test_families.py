"""Every family, and a model of none, under the experiments and under plugins that use the open sites."""

import re
from pathlib import Path

import networkx as nx
import nnsight
import numpy as np
import pytest
import torch
import transformers

import hypotest as ht
import hypotest_plugins as built_in
import tiny
from hypotest.core.user_files import import_file
from hypotest.testing import check_experiment, tiny_hypothesis
from test_plugins_contract import RandomSAE, one_node

TEXT = (Path(__file__).parents[1] / "docs" / "lab.md").read_text(encoding="utf-8")
PAGE = dict(re.findall(r"`(\w+\.py)`[^`]*\n\n```python\n(.*?)```", TEXT, re.DOTALL))


@pytest.fixture
def page(tmp_path):
    for name, source in PAGE.items():
        (tmp_path / name).write_text(source)
    return tmp_path


def group(*components, **attributes):
    return one_node("group", components=components, **attributes)


@tiny.each(quick=("gemma2",))
def test_all_six_experiments_measure(family):
    circuit = tiny_hypothesis(family=family, prompts=16)
    circuit = circuit.replace(
        claims=["contributes", "necessary", "sufficient", "wired", "edges_sufficient", "scrubbed"]
    )
    nodes = [one_node(direction=ht.Direction()), one_node(sae=RandomSAE(), features=[3], clamp=4.0)]
    results = [
        ht.run(one, device=tiny.DEVICE)
        for one in [circuit, *(tiny_hypothesis(g, None, family, prompts=16) for g in nodes)]
    ]
    checks = [check for result in results for check in result.checks]
    assert not [check.error for check in checks if check.error]
    assert len({check.experiment for check in checks if check.effects and np.isfinite(check.effects).all()}) == 6


@tiny.each(quick=("gpt2", "olmo2"))
def test_the_knockout_plugin_is_short_and_keeps_the_contract(family, page):
    assert len(PAGE["knockout.py"].splitlines()) < 25
    experiment = import_file(page / "knockout.py").AttentionKnockout(to="B")
    hypothesis = tiny_hypothesis(group("a1.h2", "a2.h0", "a2.h3", at="END"), ["looks_at"], family)
    check_experiment(experiment, hypothesis, device=tiny.DEVICE)


@pytest.mark.slow
def test_gpt2s_name_movers_look_at_the_indirect_object_and_their_neighbours_do_not(page):
    def judged(*heads):
        hypothesis = ht.Hypothesis("They do.", task=ht.tasks.ioi(), graph=group(*heads, at="END"), claims=["looks_at"])
        return ht.run(hypothesis.replace(max_prompts=32), plugins=[page / "knockout.py"]).checks[0]

    assert judged("a9.h6", "a9.h9", "a10.h0", "a10.h10", "a10.h6").outcome == ht.Outcome.PASS
    assert judged("a9.h1", "a9.h3", "a10.h4").outcome == ht.Outcome.FAIL


def test_a_plugin_of_raw_nnsight_code_measures_as_the_same_edit_does(page):
    hypothesis = tiny_hypothesis(group("m0", "m2", at="END"), ["speaks"])
    result = ht.run(hypothesis, plugins=[page / "silence.py"], device=tiny.DEVICE)
    (check,), lab = result.checks, ht.Lab(hypothesis.model, hypothesis.task, tokenizer=hypothesis.tokenizer)
    assert len(check.effects) >= 32
    expected = lab.run() - lab.run(ht.Patch(["m0@END", "m2@END"], "zero"))
    assert all(np.abs(expected - effect).min() < 1e-4 for effect in check.effects)


@pytest.mark.slow
def test_a_plugin_of_raw_nnsight_code_gets_verdicts_on_gpt2(page):
    def verdict(*mlps):
        hypothesis = ht.Hypothesis("They do.", task=ht.tasks.ioi(), graph=group(*mlps, at="END"), claims=["speaks"])
        return ht.run(hypothesis, plugins=[page / "silence.py"]).verdict

    assert verdict(*(f"m{layer}" for layer in range(12))) == ht.Verdict.SURVIVED
    assert verdict("m2") == ht.Verdict.FALSIFIED


@pytest.mark.parametrize("site", ["resid1@A", "module:model.decoder.layers.0.self_attn@END"])
def test_a_model_of_no_family_gets_a_verdict_on_its_stream_and_modules(site):
    result = ht.run(tiny_hypothesis(group(site), family="opt", prompts=32), device=tiny.DEVICE)
    assert {check.claim for check in result.checks} == {"contributes", "necessary"}
    assert all(len(check.effects) == 32 and not check.error for check in result.checks if check.threshold)


@pytest.mark.parametrize("sites", [["a1.h2.v", "a1.h3.v"], ["a1.h0.pattern@END"], ["m1.n3", "m1.n7"], ["resid1.mid@A"]])
@pytest.mark.parametrize("experiment", [built_in.ActivationPatching(), built_in.Ablation()], ids=["patch", "ablate"])
@pytest.mark.slow
def test_nodes_on_open_sites_keep_the_contract(experiment, sites):
    check_experiment(experiment, tiny_hypothesis(group(*sites)), device=tiny.DEVICE)


def test_a_model_of_no_family_can_pass_a_check_and_can_be_steered():
    one_token = tiny_hypothesis(group("resid1@A"), ["contributes"], "opt", prompts=64)
    assert ht.run(one_token, device=tiny.DEVICE).checks[0].outcome == ht.Outcome.PASS
    result = ht.run(tiny_hypothesis(one_node(direction=ht.Direction()), None, "opt", prompts=16), device=tiny.DEVICE)
    assert all(check.effects and not check.error for check in result.checks if check.threshold)
    assert "MLPs are taken as given" not in result.scope


@pytest.mark.parametrize(
    ("family", "site", "reason"),
    [
        ("gpt2", "a{}.z@B", "takes every head"),
        ("gpt2", "a{}.v@A", "takes every head"),
        ("gpt2", "module:transformer.h.{}.attn@B", "takes every head"),
        ("opt", "module:model.decoder.layers.{}.self_attn@END", "cuts every path"),
        ("opt", "resid{}", "cuts every path"),
    ],
)
def test_the_whole_model_under_another_spelling_is_vacuous(family, site, reason):
    hypothesis = tiny_hypothesis(group(*map(site.format, range(3))), ["contributes"], family, prompts=16)
    assert reason in ht.run(hypothesis, device=tiny.DEVICE).reason


def test_a_module_whose_first_output_is_unused_is_refused():
    """A router gives its logits first, and the experts read only what follows them."""
    with pytest.raises(ht.InputError, match="does not use the first output"):
        tiny.lab("mixtral").run(ht.Patch("module:model.layers.1.mlp.gate"))


def test_a_model_that_writes_to_its_weights_as_it_runs_leaves_the_users_alone():
    sizes = {"vocab_size": 32, "hidden_size": 16, "num_hidden_layers": 3, "rescale_every": 1}
    model = transformers.RwkvForCausalLM(transformers.RwkvConfig(**sizes))
    before = {name: weight.clone() for name, weight in model.state_dict().items()}
    lab = ht.Lab(model, tiny.task(), tokenizer=tiny.TOKENIZER)
    tiny.assert_close(lab.run(ht.Patch("input")), lab.run(on="corrupt"))
    assert all(torch.equal(weight, before[name]) for name, weight in model.state_dict().items())


def test_a_wrapper_gives_its_tokenizer_and_is_refused_with_lasting_edits():
    wrapper = nnsight.NNsight(tiny.new_model("gpt2"))
    wrapper.tokenizer = tiny.TOKENIZER
    tiny.assert_close(ht.Lab(wrapper, tiny.task()).run(), tiny.lab().run())
    with wrapper.edit(inplace=True):
        wrapper.transformer.h[0].mlp.output[:] = 0
    with pytest.raises(ht.InputError, match="lasting edits"):
        ht.Lab(wrapper, tiny.task())


def test_a_random_change_to_a_pattern_is_as_large_as_the_real_one_in_any_batch():
    lab, site = tiny.lab("mistral", rows=8), "a1.h2.pattern"
    edit, clean = ht.Patch(site, ht.RandomChange("corrupt", 3)), lab.read(site)
    tiny.assert_close(
        (lab.read(site, edits=edit) - clean).norm(dim=-1), (lab.read(site, "corrupt") - clean).norm(dim=-1)
    )
    assert not lab.read(site, edits=edit)[clean == 0].any()
    tiny.assert_close(lab.run(edit), [lab.run(edit, rows=[row])[0] for row in range(8)])


def with_family(family, **settings):
    class Plugin:
        @ht.hookimpl
        def hypotest_families(self):
            return [family]

    sizes = {**ht.testing.tiny.SIZES, "intermediate_size": 48, "num_key_value_heads": 2, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(family.model_type, **sizes, initializer_range=0.3, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    return ht.Lab(model, tiny.task(), tokenizer=tiny.TOKENIZER, plugins=Plugin())


def test_a_family_that_packed_gets_wrong_in_one_middle_layer_runs_on_trace():
    lab = with_family(ht.Family("smollm3", packed=True), no_rope_layers=[1, 0, 1])
    tiny.assert_close(lab.run(ht.Patch(["a1.q", "a1.k", "a1.v"])), lab.run(ht.PatchPath("resid1", "a1")))
    assert lab.model.backend == "trace"


def test_a_family_with_a_wrong_path_or_without_its_window_is_refused():
    with pytest.raises(ht.InputError, match=r"modules that its ht\.Family names"):
        with_family(ht.Family("smollm3", mlp_out="mlp.fc2")).run()
    with pytest.raises(ht.InputError, match="has a sliding window"):
        with_family(ht.Family("starcoder2"), sliding_window=20)


def test_what_needs_a_family_or_an_edges_end_says_so():
    with pytest.raises(ht.InputError, match="needs the model's heads and MLPs"):
        ht.run(tiny_hypothesis(group("a0.h1"), family="opt"))
    with pytest.raises(ht.InputError, match="discovery needs the model's heads"):
        ht.discovery.discover(tiny.model("opt"), tiny.task(), tokenizer=tiny.TOKENIZER)
    with pytest.raises(ht.InputError, match="is none of those"):
        ht.run(tiny_hypothesis(nx.DiGraph([("a0.h1.v", "logits")])))
    with pytest.raises(ht.InputError, match=r"Did you mean 'transformer\.h\.1\.mlp'"):
        ht.run(tiny_hypothesis(group("module:transformer.h.1.mpl")))
    with pytest.raises(ht.InputError, match="runs 0 times"):
        tiny.lab().read("module:transformer.h")


def test_a_plugin_adds_a_family_in_one_line():
    class Plugin:
        @ht.hookimpl
        def hypotest_families(self):
            return [ht.Family("cohere", mlp_norm="input_layernorm", parallel=True)]

    with pytest.raises(ht.InputError, match="do not add up"):  # Cohere scales its logits, which no field says
        tiny.lab("cohere", plugins=Plugin()).run()
    model = tiny.new_model("cohere")
    model.logit_scale = 1.0
    lab = ht.Lab(model, tiny.task(), tokenizer=tiny.TOKENIZER, plugins=Plugin())
    tiny.assert_close(lab.run(ht.Patch(["a1.q", "a1.k", "a1.v"])), lab.run(ht.PatchPath("resid1", "a1")))


@pytest.mark.parametrize("backend", ["packed", "trace"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@tiny.each(("gpt2", "gpt_neox", "gemma2", "qwen3"), quick=("gpt2",))
def test_a_lower_precision_is_within_a_few_times_its_rounding_noise(family, dtype, backend):
    model, task = tiny.new_model(family).to(getattr(torch, dtype)), tiny.task(16)
    exact, low = (
        ht.Lab(model, task, tokenizer=tiny.TOKENIZER, backend=backend, dtype=kind, device=tiny.DEVICE)
        for kind in (None, dtype)
    )
    runs = [[], ht.Patch(["a1.h2", "m0.n3"]), ht.PatchPath("m0", "a2"), ht.Isolate(["a0", "m1"], "mean")]
    runs += [ht.Isolate(nx.DiGraph([("input", "a1.h0"), ("a1.h0", "logits")]), level="edges"), ht.Knockout("a1", "A")]
    errors = np.abs(low.run_many(runs) - exact.run_many(runs)).mean(axis=1)
    assert not exact.rounding().any() and 0 < errors.max() < 4 * low.rounding().mean() < 0.5 * exact.run().std()
    assert low.read("m1@END").dtype == low.gradients("m1@END").dtype == torch.float32
