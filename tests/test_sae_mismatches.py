"""An SAE that was trained on another model or other prompts, and releases whose scale is only in the listing."""

import copy

import networkx as nx
import pytest
import torch

import hypotest as ht
import tiny
from hypotest.models.names import short_name
from hypotest.models.source import ModelSource
from hypotest.runner.session import Session
from hypotest_plugins import SAEClamping
from test_sae import SIZE, old_config, random_sae, sae_lens, saved

SCALED = "sae_group_gpt2_blocks.0.hook_mlp_out_24576:v1"  # a folder of the release gpt2-small-mlp-tm


def named(name="openai-community/gpt2"):
    (model := copy.deepcopy(tiny.model("gpt2"))).name_or_path = name
    return model


def lab(name="openai-community/gpt2", bos=True):
    return ht.Lab(named(name), ht.Task(tiny.task().rows, bos=bos), tokenizer=tiny.TOKENIZER)


def hypothesis(sae, site="resid2@END", name="openai-community/gpt2", bos=True, **options):
    graph, task = nx.DiGraph(), ht.Task(tiny.task(12).rows, bos=bos)
    graph.add_node("mine", components=[site], sae=sae, features=range(SIZE))
    return ht.Hypothesis("", model=named(name), tokenizer=tiny.TOKENIZER, task=task, graph=graph, **options)


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(ModelSource, "loaded", property(lambda _: pytest.fail("the model was loaded")))
    for loader in ("from_pretrained", "load_from_disk"):
        monkeypatch.setattr(sae_lens.SAE, loader, lambda *_, **__: pytest.fail("the SAE was loaded"))


def test_a_model_has_several_names():
    groups = [
        ["gpt2-small", "gpt2", "openai-community/gpt2", "./models/GPT2/", r"C:\models\gpt2"],
        ["gpt2-medium", "/cache/models--openai-community--gpt2-medium/snapshots/6dcaa7a"],
        ["pythia-70m", "EleutherAI/pythia-70m"],
        ["pythia-70m-deduped", "EleutherAI/pythia-70m-deduped"],
        ["meta-llama/Meta-Llama-3.1-8B", "meta-llama/Llama-3.1-8B"],
        ["meta-llama/Llama-3.1-8B-Instruct"],
        ["Llama-2-7b", "meta-llama/Llama-2-7b-hf"],
        ["mistral-7b", "mistralai/Mistral-7B-v0.1"],
    ]
    assert [len(set(map(short_name, group))) for group in groups] == [1] * len(groups)
    assert len({short_name(group[0]) for group in groups}) == len(groups)


@pytest.mark.parametrize(
    ("metadata", "bos", "message"),
    [
        ({"model_name": "distilgpt2"}, True, "trained on distilgpt2, and the model is openai-community/gpt2"),
        ({"context_size": 7}, True, "contexts of 7 tokens, and resid2@END needs 8 in"),
        ({"prepend_bos": False}, True, "without a BOS token, and the prompts have one"),
        ({"prepend_bos": True}, False, "with a BOS token, and the prompts lack one"),
    ],
)
def test_a_mismatch_is_named_before_weights_load(metadata, bos, message, tmp_path, no_weights):
    sae = random_sae(metadata=metadata)
    old_config(saved(sae, tmp_path / "old"), **metadata)
    for source in (sae, saved(sae, tmp_path / "new"), tmp_path / "old"):
        with pytest.raises(ht.InputError, match=f"node 'mine': the SAE was .*{message}.*insist=True"):
            Session().plan("h", hypothesis(source, bos=bos))
        with pytest.raises(ht.InputError, match=message):
            ht.sae.attach(lab(bos=bos), source, "resid2@END")


def test_a_bos_that_is_typed_counts():
    rows = [{**row, **{key: f"<s> {row[key]}" for key in ("clean", "corrupt")}} for row in tiny.task().rows]
    typed = ht.Lab(named(), ht.Task(rows, bos=False), tokenizer=tiny.TOKENIZER)
    with pytest.raises(ht.InputError, match="without a BOS token"):
        ht.sae.attach(typed, random_sae(metadata={"prepend_bos": False}), "resid2")
    (fit,) = ht.sae.train(typed, "resid2", features=32, steps=1)
    assert ht.sae.load(fit.folder).cfg.metadata.prepend_bos is True


def test_an_sae_that_fits_is_used():
    sae = random_sae(metadata={"model_name": "gpt2-small", "context_size": 8, "prepend_bos": True})
    assert ht.sae.attach(lab(), sae, "resid2").mismatches == []
    assert ht.sae.attach(lab(), random_sae(metadata={"context_size": 4}), "resid2@A").mismatches == []


def test_insisting_gives_the_same_effects_and_is_recorded():
    other = random_sae(metadata={"model_name": "distilgpt2"})
    check = ht.run(hypothesis(other, experiments=[SAEClamping(insist=True)])).checks[0]
    assert check.effects == ht.run(hypothesis(random_sae())).checks[0].effects != []
    assert "distilgpt2" in check.facts["used although the SAE"]


@pytest.mark.parametrize(
    ("source", "name", "message"),
    [
        ("gpt2-small-res-jb", "distilbert/distilgpt2", "trained on gpt2-small, and the model is distilbert/distilgpt2"),
        (ht.sae.Release("gpt2-small-res-jb", "blocks.1.hook_resid_pre"), "gpt2", "the site resid1, not resid2"),
        (
            ht.sae.Release("gpt2-small-res-jb-feature-splitting", "blocks.8.hook_resid_pre_768"),
            "gpt2",
            "the site resid8, not resid2",
        ),
        (ht.sae.Release("gpt2-small-hook-z-kk", "blocks.2.hook_z"), "gpt2", "hook_z, which is the site a2.z"),
    ],
)
def test_what_the_listing_shows_is_caught_without_a_download(source, name, message, no_weights):
    with pytest.raises(ht.InputError, match=message):
        Session().plan("h", hypothesis(source, name=name))


def test_an_sae_yet_to_be_trained_on_another_model_is_refused(no_weights):
    with pytest.raises(ht.InputError, match="trained on distilgpt2"):
        Session().plan("h", hypothesis(ht.sae.Trained("distilgpt2", tiny.task(), "resid2")))


def test_the_same_weights_under_another_name_can_be_trained_on():
    for name in ("mine", "copy"):
        (fit,) = ht.sae.train(lab(name), "resid2", features=32, steps=1)
        assert ht.sae.attach(lab(name), fit.folder, "resid2").mismatches == []


@pytest.fixture
def release_files(tmp_path, monkeypatch):
    """The hub is replaced by a folder."""
    from sae_lens.loading import pretrained_sae_loaders as loaders

    def download(repo_id, filename, **_):
        if not (tmp_path / filename).exists():
            raise loaders.EntryNotFoundError(filename)
        return str(tmp_path / filename)

    def write(folder, **settings):
        old_config(saved(random_sae(), tmp_path / folder), hook_point="blocks.0.hook_mlp_out", **settings)
        return tmp_path / folder

    monkeypatch.setattr(loaders, "hf_hub_download", download)
    return write


@pytest.mark.parametrize("setting", [True, "expected_average_only_in"])
def test_a_releases_files_get_its_scale(release_files, setting, tmp_path):
    folder = release_files(SCALED, model_name="gpt2", normalize_activations=setting)
    listed = sae_lens.SAE.from_pretrained("gpt2-small-mlp-tm", "blocks.0.hook_mlp_out")
    torch.testing.assert_close(listed.W_enc, random_sae().W_enc * 1.049317316132615)
    values, folded = lab().read("m0@END"), saved(listed, tmp_path / "saved again" / SCALED)
    for source in (folder, folded, ht.sae.Release("tommmcgrath/gpt2-small-mlp-out-saes", SCALED)):
        Session().plan("h", hypothesis(source, "m0@END"))
        attached = ht.sae.attach(lab(), source, "m0@END", centre=False)
        torch.testing.assert_close(attached.encode(values), listed.encode(values))
        torch.testing.assert_close(attached.reconstruct(values), listed(values))


def test_a_releases_files_get_its_normalisation(release_files):
    folder = release_files("mistral_7b_layer_8", model_name="mistral-7b", normalize_activations=True)
    listed = sae_lens.SAE.from_pretrained("mistral-7b-res-wg", "blocks.8.hook_resid_pre")
    values = lab().read("m0@END")
    attached = ht.sae.attach(lab("mistralai/Mistral-7B-v0.1"), folder, "m0@END", centre=False)
    torch.testing.assert_close(attached.encode(values), listed.encode(values))
    assert not torch.allclose(listed.encode(values), random_sae().encode(values))


def test_a_scale_that_is_not_known_is_refused(release_files):
    folder = release_files("renamed", model_name="gpt2", normalize_activations="expected_average_only_in")
    for source in (folder, sae_lens.SAE.load_from_disk(folder)):
        with pytest.raises(ht.InputError, match="trained on scaled input"):
            Session().plan("h", hypothesis(source, "m0@END"))
