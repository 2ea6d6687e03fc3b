"""The tiny models of hypotest.testing, each built once, with a lab and a plain oracle on them."""

import os
import random
from functools import cache

import numpy as np
import pytest
import torch

import hypotest as ht
from hypotest.testing import tiny
from plain import MODULES, Plain

WORDS, FAMILIES, UNMAPPED = tiny.WORDS, tuple(tiny.FAMILIES), tuple(tiny.UNMAPPED)
GEMMAS = ("gemma", "gemma2", "gemma3_text", "gemma3")
PACKED = ("gpt2", "gpt_neox", "llama", "qwen2", "qwen3", *GEMMAS, "mistral", "phi", "phi3")
PARALLEL, MIXTURES = ("gpt_neox", "phi", "gptj"), ("qwen2_moe", "qwen3_moe", "mixtral")
LAYERS, HEADS, WIDTH = tiny.LAYERS, tiny.HEADS, tiny.WIDTH
word_tokenizer, new_model, task = tiny.word_tokenizer, tiny.tiny_model, tiny.tiny_task
model, untouched = cache(new_model), cache(new_model)  # no lab ever wraps or moves the second
TOKENIZER = word_tokenizer(WORDS)
SPELLINGS = {
    "input": "input",
    "resid": "resid{layer}",
    "mid": "resid{layer}.mid",
    "attention": "a{layer}",
    "head": "a{layer}.h{head}",
    **{kind: "a{layer}.h{head}." + kind for kind in ("q", "k", "v", "pattern")},
    "heads": "a{layer}.z",
    "queries": "a{layer}.q",
    "keys": "a{layer}.k",
    "values": "a{layer}.v",
    "patterns": "a{layer}.pattern",
    "neuron": "m{layer}.n{neuron}",
    "neurons": "m{layer}.neurons",
    "mlp": "m{layer}",
    "module": "module:{path}",
    "logits": "logits",
}
COLUMNS = ("clean", "corrupt", "corrupt:other")
PATTERNS, NEURONS = ("pattern", "patterns"), ("neuron", "neurons")
DEVICE = os.environ.get("HYPOTEST_TEST_DEVICE", "cpu")
BASIC = FAMILIES[:3]
VARIED = (*BASIC, "gemma2", "qwen3", "olmo2", "phi", "gptj")  # between them, every way of building a block


def each(families=FAMILIES, quick=BASIC):
    """Parametrises a test by family. All but the quick ones are slow."""
    cases = [pytest.param(family, marks=[] if family in quick else pytest.mark.slow) for family in families]
    return pytest.mark.parametrize("family", cases)


def unequal_rows(count=4, seed=0, long_answers=False):
    """Rows of two shapes, with a further corruption "other". A is a span of each prompt, and B a clean token's index.

    Words come from a small set, so that tokens often agree by chance.
    """
    rng, rows = random.Random(seed), []
    shapes = [(rng.randint(0, 2), rng.sample([1, 2, 3, 4], 3), rng.choices([0, 1, 2], k=3)) for _ in range(2)]
    shapes[1] = rng.choice([shapes[1], shapes[1], (1, [2, 2, 2], [1, 1, 1])])
    for index, given in enumerate(task(count, seed, long_answers)):
        before, spans, extras = shapes[index % 2]
        start, middle, end = (rng.choices(WORDS[:4], k=length) for length in (before, 2, seed % 2))
        row = {"answer": given["answer"], "foil": given["foil"], "@A": {}, "@B": before + spans[0] + 1}
        for column, span, extra, last in zip(COLUMNS, spans, extras, rng.sample(WORDS[4:], 3), strict=True):
            subject, inserted = [*rng.choices(WORDS[:4], k=span - 1), last], rng.choices(WORDS[:4], k=extra)
            row[column] = " ".join([*start, *subject, *middle, *inserted, *end, WORDS[0]])
            row["@A"][column] = list(range(before, before + span))
        rows.append(row)
    return rows


def lab(family="gpt2", rows=6, seed=0, long_answers=False, **options):
    """`rows` is how many, or the rows themselves."""
    rows = task(rows, seed, long_answers) if isinstance(rows, int) else ht.Task(rows)
    return ht.Lab(model(family), rows, tokenizer=TOKENIZER, **{"device": DEVICE, **options})


def oracle(family, lab):
    return Plain(untouched(family), TOKENIZER, lab.task)


def on_each_backend(family, rows=3, **options):
    """The oracle, and a lab for each back end that serves the family, of which trace is the first."""
    labs = [lab(family, rows, backend=backend, **options) for backend in ["trace", "packed"][: 1 + (family in PACKED)]]
    return oracle(family, labs[0]), labs


def kinds(family, backend="trace"):
    """The kinds of site that a family has, and that a back end serves."""
    lacking = ["mid"] * (family in PARALLEL) + [*NEURONS] * (family in MIXTURES)
    return [kind for kind in SPELLINGS if kind not in lacking + [*PATTERNS, "module"] * (backend == "packed")]


def site(family, kind, layer=1, head=2, at=None, neuron=5):
    """A module site is one that is no other site: the MLP's first projection, or in a mixture the final norm."""
    path = MODULES[family].final_norm
    if kind == "module" and family not in MIXTURES:
        mlp = f"{MODULES[family].blocks}.{layer}.mlp"
        path = f"{mlp}.{next(untouched(family).get_submodule(mlp).named_children())[0]}"
    name = SPELLINGS[kind].format(layer=layer, head=head, neuron=neuron, path=path)
    return ht.Site.parse(name if at is None else f"{name}@{at}")


def noise(rng, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(rng.getrandbits(32)))


def assert_runs(plain, labs, runs, on="clean"):
    """In each lab, each run scores as it does with plain hooks."""
    expected = [plain.run(edits, on) for edits in runs]
    for lab in labs:
        for edits, ours, theirs in zip(runs, lab.run_many(runs, on=on), expected, strict=True):
            assert_close(ours, theirs, note=(lab.model.backend, on, edits))


def assert_close(ours, theirs, atol=2e-4, note=""):
    """For arrays, and for tensors on any device. The shapes must be equal, and a NaN is never close."""
    ours, theirs = (x.detach().cpu().numpy() if torch.is_tensor(x) else np.asarray(x) for x in (ours, theirs))
    assert ours.shape == theirs.shape, note
    np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=atol, equal_nan=False, err_msg=str(note))
