"""Prompts and models as people really give them, on GPT-2."""

import copy

import networkx as nx
import numpy as np
import pytest
import torch

import hypotest as ht
import tiny

GPT2 = "openai-community/gpt2"
CLEAN = "After Anna and Tom left the library, Tom handed the key to"
ROW = {"clean": CLEAN, "corrupt": CLEAN.replace(", Tom", ", Anna"), "answer": " Anna", "foil": " Tom", "@S2": 8}
LONGER = {**ROW, **{column: f"Late on a long, wet day. {ROW[column]}" for column in ("clean", "corrupt")}}
EDITS = [[], ht.Patch("a9.h9@END"), ht.Patch("resid3@S2"), ht.Patch("m0", "zero")]


def lab(*rows, **options):
    return ht.Lab(GPT2, ht.Task(rows, **options))


def each(change):
    return {column: change(ROW[column]) for column in ("clean", "corrupt")}


@pytest.fixture(scope="module")
def alone():
    return lab(ROW).run_many(EDITS)[:, 0]


@pytest.mark.parametrize(("rows", "place"), [((ROW, LONGER), 0), ((LONGER, ROW), 1)])
def test_longer_neighbours_change_nothing(alone, rows, place):
    np.testing.assert_allclose(lab(*rows).run_many(EDITS)[:, place], alone, atol=1e-4)


@pytest.mark.parametrize(
    "typed",
    [each(lambda text: f"<|endoftext|>{text}"), each(lambda text: f"{text} "), {"answer": "Anna", "foil": "Tom"}],
)
def test_other_ways_to_type_a_row_give_its_values(alone, typed):
    np.testing.assert_allclose(lab({**ROW, **typed}).run_many(EDITS)[:, 0], alone, atol=1e-4)


def test_an_answer_that_continues_a_word_needs_join():
    prompts = {"clean": "The war lasted from 1732 to 17", "corrupt": "The war lasted from 1701 to 17"}
    row = {**prompts, "answer": "45", "foil": "12"}
    assert lab(row, join="").run()[0] > 0
    with pytest.raises(ht.InputError, match="join"):
        lab(row).run()


def test_answers_that_share_a_first_token_are_told_apart():
    prompts = {"clean": "The Golden Gate Bridge is in", "corrupt": "The Sea World park is in"}
    cities = lab({**prompts, "answer": "San Francisco", "foil": "San Diego"})
    assert cities.run()[0] == pytest.approx(2.96, abs=0.01)


def test_denoising_the_input_recovers_all_at_the_change_and_nothing_before_it():
    pair = lab(ROW)
    patched = pair.run_many([ht.Patch(f"input@{token}", "clean") for token in (8, 7)], on="corrupt")
    np.testing.assert_allclose(patched, [pair.run(), pair.run(on="corrupt")], atol=1e-5)


def test_a_prompt_past_the_context_is_refused():
    with pytest.raises(ht.InputError, match="context holds 1024"):
        lab({**ROW, **each(lambda text: "word " * 1100 + text)})


@pytest.mark.parametrize(
    ("edge", "claims", "message"),
    [
        (("a9.h12", "logits"), None, "nearest site is a9.h11"),
        (("a12.h0", "logits"), None, "nearest site is a11.h0"),
        (("a9.h9@S3", "logits"), None, "Did you mean 'S2'"),
        (("a9.h9", "logits"), ["neccesary"], "Did you mean 'necessary'"),
        (("a9.h9", "a3.h0"), None, "no sender comes before"),
        (("a3.h0@END", "a9.h9@S2"), None, "back in position"),
    ],
)
def test_a_bad_hypothesis_is_refused_before_weights_load(monkeypatch, edge, claims, message):
    monkeypatch.setattr("hypotest.models.source.ModelSource.loaded", property(lambda _: pytest.fail("loaded")))
    with pytest.raises(ht.InputError, match=rf"test_inputs\.py:\d+.*{message}"):
        ht.run(ht.Hypothesis("Wrong.", task=ht.Task([ROW]), graph=nx.DiGraph([edge]), claims=claims))


def test_dropout_is_off_and_half_precision_is_computed_in_full():
    half = copy.deepcopy(tiny.model()).to(torch.bfloat16).train()
    full = copy.deepcopy(half).float().eval()
    values = [ht.Lab(model, tiny.task(), tokenizer=tiny.TOKENIZER).run(ht.Patch("a1.h1")) for model in (half, full)]
    np.testing.assert_allclose(*values, atol=1e-5)
    assert half.training and half.dtype == torch.bfloat16


def test_what_is_kept_of_2000_prompts_stays_under_the_budget():
    many = tiny.lab(rows=2000, memory=0.002)
    values = many.run(ht.Patch("a1.h1"))
    assert sum(run.size for run in many.engine._cache.values()) <= 0.002 * 2**30
    np.testing.assert_allclose(values[-5:], many.run(ht.Patch("a1.h1"), rows=range(1995, 2000)), atol=1e-5)
