"""What loading takes for granted in transformers' checkpoints, and in pluggy."""

import re
from pathlib import Path

import pytest
import torch
from huggingface_hub import hf_hub_download

import hypotest as ht
import tiny
from hypotest.core.registry import Registry
from hypotest.lab.metrics import metrics_of
from hypotest.testing.tiny import tiny_model


def source(model):
    return ht.Lab(model, tiny.task(), tokenizer=tiny.TOKENIZER).model


def test_a_hub_model_has_its_commit_and_a_folder_has_none(tmp_path):
    revision = source(name := "distilbert/distilgpt2").revision
    assert re.fullmatch("[0-9a-f]{40}", revision)
    assert revision == Path(hf_hub_download(name, "config.json", local_files_only=True)).parent.name
    tiny_model().save_pretrained(tmp_path)
    assert source(tmp_path).revision is None


def test_a_checkpoint_without_its_unembedding_is_refused(tmp_path):
    tiny_model("llama").model.save_pretrained(tmp_path)
    with pytest.raises(ht.InputError, match=r"lm_head\.weight, which would be random"):
        _ = source(tmp_path).loaded


def test_damaged_weights_are_named(tmp_path):
    tiny_model().save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(ht.InputError, match="cannot load the weights"):
        _ = source(tmp_path).loaded


def test_the_digest_is_of_the_file_that_is_loaded(tmp_path):
    (model := tiny_model()).config.save_pretrained(tmp_path)
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    before = source(tmp_path).weights
    (tmp_path / "sae_weights.safetensors").write_bytes(b"something else")
    assert source(tmp_path).weights == before
    model.transformer.ln_f.bias.data += 1
    torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")
    assert source(tmp_path).weights != before


def test_the_digest_takes_every_shard(tmp_path):
    (model := tiny_model()).save_pretrained(tmp_path, max_shard_size="40KB")
    before = source(tmp_path).weights
    model.transformer.h[1].ln_2.bias.data += 1
    model.save_pretrained(tmp_path, max_shard_size="40KB")
    assert source(tmp_path).weights != before
    sorted(tmp_path.glob("*.safetensors"))[1].unlink()
    with pytest.raises(ht.InputError, match="cannot load the weights"):
        _ = source(tmp_path).weights


def test_an_optional_hook_may_be_unknown():
    class Plugin:
        @ht.hookimpl(optionalhook=True)
        def hypotest_later(self): ...

        @ht.hookimpl
        def hypotest_metrics(self):
            return [ht.Metric("zero", lambda prediction: 0 * prediction.logit_difference)]

    assert "zero" in metrics_of(Registry(Plugin()))


def test_a_wrapper_of_a_listing_is_refused():
    class Plugin:
        @ht.hookimpl(wrapper=True)
        def hypotest_metrics(self):
            return (yield)

    with pytest.raises(ht.InputError, match="cannot be a wrapper"):
        metrics_of(Registry(Plugin()))
