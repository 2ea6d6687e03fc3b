"""Names that give no model, and the commit of a model that the user loaded. The hub is replaced by folders."""

from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from huggingface_hub import constants
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from transformers import AutoModelForCausalLM
from transformers.utils import hub

import hypotest as ht
import tiny
from hypotest.testing.tiny import tiny_model

MAIN, EARLY = "b" * 40, "a" * 40


@pytest.fixture(autouse=True)
def no_hub(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


def source(model, tokenizer=tiny.TOKENIZER):
    return ht.Lab(model, tiny.task(), tokenizer=tokenizer).model


def answer_with(monkeypatch, error):
    monkeypatch.setattr(hub, "hf_hub_download", Mock(side_effect=error("refused", response=Mock(headers={}))))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("./missing", "there is no folder /.*missing. Give the model's folder"),
        ("runs/3/final", "there is no folder /.*runs/3/final"),
        (Path("runs/final"), "there is no folder /.*runs/final, and the hub shows no model 'runs/final'"),
        ("sae/cfg.json", "is a file. Give the model's folder"),
        ("sae", "holds an SAE, not a model. Give it as sae="),
        (".", "has no config.json"),
        ("gpt2-small", "Type its hub name: openai-community/gpt2"),
        ("pythia-70m", "Type its hub name: EleutherAI/pythia-70m"),
    ],
)
def test_a_name_that_gives_no_model_says_what_to_type(name, message, monkeypatch):
    answer_with(monkeypatch, RepositoryNotFoundError)
    Path("sae").mkdir()
    Path("sae/cfg.json").write_text("{}")
    with pytest.raises(ht.InputError, match=message):
        source(name)


@pytest.mark.parametrize("name", ["gpt2-small-res-jb", "jbloom/GPT2-Small-SAEs-Reformatted"])
def test_an_sae_given_as_the_model_is_named(name):
    pytest.importorskip("sae_lens")
    with pytest.raises(ht.InputError, match=r"sae='gpt2-small-res-jb' .* the model openai-community/gpt2"):
        source(name)


def test_a_gated_model_or_tokenizer_says_how_to_get_access(monkeypatch):
    answer_with(monkeypatch, GatedRepoError)
    for arguments in (["someone/gated"], [tiny.model("gpt2"), "someone/gated"]):
        with pytest.raises(ht.InputError, match=r"someone/gated is gated\. .*`hf auth login`"):
            source(*arguments)


def test_a_folder_may_start_at_home():
    tiny_model().save_pretrained("mine")
    tiny.TOKENIZER.save_pretrained("mine")
    assert ht.Lab("~/mine", tiny.task()).run() == pytest.approx(tiny.lab().run())


@tiny.each(tiny.BASIC)
def test_a_loaded_model_has_the_commit_that_holds_its_weights(family, tmp_path):
    """Only the main branch has a tokenizer."""
    repository, model = tmp_path / "cache" / "models--someone--tiny", tiny_model(family)
    for branch, commit in (("step1", EARLY), ("main", MAIN)):
        model.get_output_embeddings().weight.data[-1, -1] += 1
        model.save_pretrained(repository / "snapshots" / commit, max_shard_size="40KB")
        (repository / "refs").mkdir(exist_ok=True)
        (repository / "refs" / branch).write_text(commit)
    tiny.TOKENIZER.save_pretrained(repository / "snapshots" / MAIN)

    load = AutoModelForCausalLM.from_pretrained
    early = load("someone/tiny", revision="step1", dtype=torch.bfloat16)
    assert [source(model, None).revision for model in (early, load("someone/tiny"))] == [EARLY, MAIN]
    assert source(load(repository / "snapshots" / EARLY)).revision == EARLY
    list(early.parameters())[5].data += 1
    assert source(early).revision is None
    assert source(tiny.model(family)).revision is None
