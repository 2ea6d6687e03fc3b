"""Noise, projections, neurons on paths and in isolation, and paths between positions, each against plain hooks."""

import random
from collections import defaultdict

import numpy as np
import pytest
import torch

import hypotest as ht
import tiny
from tiny import assert_close

families = tiny.each(tiny.VARIED, quick=("gpt2", "gemma2", "gpt_neox"))


def scored(plain, row, hooks):
    logits = plain.forward(plain.prompt(row, "clean"), hooks)[0][-1]
    return float(logits[plain.ids(row["answer"])] - logits[plain.ids(row["foil"])])


def sites(*names):
    return [ht.Site.parse(name) for name in names]


@families
def test_a_projection_removes_its_direction(family):
    (plain, labs), vector = tiny.on_each_backend(family), tiny.noise(random.Random(0), tiny.WIDTH)
    unit = (vector / vector.norm()).double()
    by_hand = [ht.Apply(site, lambda x: x - (x @ unit)[:, None] * unit) for site in ("resid1", "resid2@END")]
    for lab in labs:
        assert_close(lab.run(ht.Project(["resid1", "resid2@END"], 7 * vector)), plain.run(by_hand))


def test_noise_has_its_scale_and_is_each_prompts_own_in_any_batch():
    plain, labs = tiny.on_each_backend("gpt2", rows=32)
    edit, clean = ht.Patch("input@A", ht.Noise(3)), labs[1].read("input@A")
    added = labs[1].read("input@A", edits=edit) - clean
    assert float(added.std() / clean.std()) == pytest.approx(3, rel=0.1) and abs(added.mean()) < 0.3 * clean.std()
    assert np.abs(np.corrcoef(added.cpu()) - np.eye(32)).mean() < 0.2
    for row, vector, *ours in zip(plain.rows[:4], added, *(lab.run(edit) for lab in labs), strict=False):
        assert_close(ours, [scored(plain, row, plain.hooks(row, [ht.Add("input@A", vector)], "clean"))] * 2)
    assert_close(labs[1].run(edit, rows=[5, 2]), labs[1].run(edit)[[5, 2]])
    assert np.abs(labs[1].run(ht.Patch("input@A", ht.Noise(3, seed=1))) - labs[1].run(edit)).min() > 0
    with pytest.raises(ht.InputError, match="number of standard deviations"):
        ht.Noise(-1)


def test_a_knockout_takes_a_mask():
    lab = tiny.lab(rows=40, memory=2e-4)
    mask = lab.mask("A") | lab.mask("B")
    assert_close(lab.run(ht.Knockout("a1@END", mask)), lab.run(ht.Knockout("a1@END", ["A", "B"])))
    with pytest.raises(ht.InputError, match=r"mask is \[40, tokens\]"):
        lab.run(ht.Knockout("a1@END", mask[:3]))


@families
@pytest.mark.parametrize("source", ["corrupt", "mean"])
def test_isolated_neurons_keep_their_mlp_with_its_other_neurons_ablated(family, source):
    plain, labs = tiny.on_each_backend(family)
    kept = ["a0", "a1.h1", "a2@END", "m0.n3", "m0.n7@B", "m1.neurons", "m2.n1@END", "m2@A"]
    others = [f"m0.n{n}" for n in range(labs[0].architecture.neurons) if n not in (3, 7)]
    others += [f"m2.n{n}@END" for n in range(labs[0].architecture.neurons) if n != 1]
    expected = []
    for row in plain.rows:
        whole = ht.Isolate(["a0", "a1.h1", "a2@END", "m0", "m1", "m2@END", "m2@A"], source)
        elsewhere = [f"m0.n7@{at}" for at in ["BOS", *range(len(plain.ids(row["clean"])))] if at != row["@B"]]
        expected.append(scored(plain, row, plain.hooks(row, [whole, ht.Patch(others + elsewhere, source)], "clean")))
    for lab in labs:
        assert_close(lab.run(ht.Isolate(kept, source)), expected)


@families
@pytest.mark.parametrize("through_mlps", [True, False])
def test_a_path_joins_neurons(family, through_mlps):
    plain, labs = tiny.on_each_backend(family)
    senders, receivers, expected = sites("a0.h1", "m0.n3", "m1.n5@B"), sites("m2.n1", "m2.n8@END"), []
    for row in plain.rows:
        frozen, last = defaultdict(list), defaultdict(list)
        held = plain.everything(False) + sites("m0.neurons", "m1.neurons") * (not through_mlps)
        plain.copy(frozen, row, held, plain.source(row, "clean"))
        plain.copy(frozen, row, senders, plain.source(row, "corrupt"))
        plain.copy(last, row, receivers, plain.forward(plain.prompt(row, "clean"), frozen)[1])
        expected.append(scored(plain, row, last))
    for lab in labs:
        assert_close(lab.run(ht.PatchPath(senders, receivers, through_mlps=through_mlps)), expected)
        assert_close(lab.run(ht.PatchPath("m0.neurons", "m2.neurons")), lab.run(ht.PatchPath("m0", "m2")))


@families
def test_a_path_between_positions_passes_through_the_heads(family):
    (plain, labs), expected = tiny.on_each_backend(family), []
    for row in plain.rows:
        last, patched = defaultdict(list), plain.hooks(row, [ht.Patch("resid0@A")], "clean")
        plain.copy(last, row, sites("resid2@B"), plain.forward(plain.prompt(row, "clean"), patched)[1])
        expected.append(scored(plain, row, last))
    assert np.abs(plain.run().numpy() - expected).max() > 1e-3
    for lab in labs:
        assert_close(lab.run(ht.PatchPath("resid0@A", "resid2@B")), expected)


@pytest.mark.parametrize("backend", ["packed", "trace"])
def test_many_runs_gradients_are_each_their_own_with_a_metric_that_tells_them_apart(backend):
    lab, tokens = tiny.lab(rows=5, backend=backend, memory=2e-4), torch.randint(32, (3, 5, 1))
    runs = [("resid1@END", ht.Patch("m0")), (["a1.h2", "m2@END"], None), ("resid1@END", ht.Patch("a0.h1"))]
    together = lab.gradients_many(runs, metric=lambda p: p.logits_of(tokens[p.runs][:, p.prompts])[..., 0])
    for own, run, found in zip(tokens.to(tiny.DEVICE), runs, together, strict=True):
        (alone,) = lab.gradients_many([run], metric=lambda p, own=own: p.logits.gather(2, own[None, p.prompts])[..., 0])
        for ours, theirs in zip(found, alone, strict=True):
            assert theirs.any()
            assert_close(ours, theirs)
