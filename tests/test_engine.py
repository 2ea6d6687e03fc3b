"""The engine against a plain forward pass with hooks, on tiny random models of each family."""

import copy
import random

import networkx as nx
import numpy as np
import pytest
import torch

import hypotest as ht
import tiny
from plain import Plain

POSITIONS = [None, None, "END", "END", "A", "B", "A+1", "DIFF"]
SOURCES = ["clean", "corrupt", "corrupt", "mean", "zero"]
families = pytest.mark.parametrize("family", tiny.FAMILIES)


def site(rng, kinds=("head", "head", "mlp", "attention", "resid", "input"), layers=range(tiny.LAYERS)):
    kind = rng.choice(kinds)
    layer = 0 if kind == "input" else rng.choice(layers)
    return ht.Site(kind, layer, rng.randrange(tiny.HEADS) * (kind == "head"), rng.choice(POSITIONS))


def random_edits(rng):
    edits = []
    if rng.random() < 0.35:
        kept = [site(rng, ["head"] * 6 + ["attention", "mlp"]) for _ in range(rng.randrange(8))]
        edits.append(ht.Isolate(kept, source=rng.choice(SOURCES)))
    if rng.random() < 0.4:
        senders = [site(rng, layers=[0, 1]) for _ in range(rng.randint(1, 3))]
        receivers = [site(rng, ["head", "head", "mlp", "attention"], [1, 2]) for _ in range(rng.randint(1, 3))]
        into = rng.choice(["q", "k", "v", "kv", "qkv"])
        receivers = "logits" if rng.random() < 0.25 else receivers
        edits.append(ht.PatchPath(senders, receivers, into, rng.random() < 0.5, rng.choice(SOURCES)))
    for _ in range(rng.randrange(3)):
        target = site(rng)
        vector = torch.tensor(
            [rng.gauss(0, 1) for _ in range(tiny.WIDTH // (tiny.HEADS if target.kind == "head" else 1))]
        )
        patch = ht.Patch([target, site(rng)], rng.choice(SOURCES))
        edits.append(rng.choice([patch, patch, ht.Add(target, vector), ht.Apply(target, lambda x: x.flip(-1).tanh())]))
    rng.shuffle(edits)
    return edits


@families
@pytest.mark.parametrize("seed", range(4))
def test_random_mixes_of_edits_equal_a_plain_pass(family, seed):
    rng = random.Random(seed)
    lab = tiny.lab(family, rows=5, seed=seed, memory=[None, 2e-4][seed // 2])
    runs, on, plain = [random_edits(rng) for _ in range(20)], ["clean", "corrupt"][seed % 2], tiny.oracle(family, lab)
    for edits, values in zip(runs, lab.run_many(runs, on=on), strict=True):
        np.testing.assert_allclose(values, plain.run(edits, on), atol=2e-4, err_msg=str(edits))


def every_edge(architecture, at=lambda: None):
    parts = [site.placed(at()) for site in architecture.all_heads() + architecture.all_mlps()]
    senders, receivers = [ht.Site("input"), *parts], [*parts, ht.Site("logits")]
    return [(str(s), str(r)) for s in senders for r in receivers if architecture.precedes(s, r)]


@families
@pytest.mark.parametrize("source", ["corrupt", "mean", "zero"])
def test_random_edge_circuits_equal_a_plain_pass(family, source):
    rng, lab = random.Random(source), tiny.lab(family, rows=3)
    edits = []
    for positions in ([None], POSITIONS, POSITIONS):
        graph = nx.DiGraph(mlps="ablated")
        for sender, receiver in every_edge(lab.architecture, lambda p=positions: rng.choice(p)):
            if rng.random() < 0.5:
                graph.add_edge(sender, receiver, into=rng.choice(["q", "kv", "qkv"]) if receiver[0] == "a" else "qkv")
        edits.append(ht.Isolate(graph, source=source, level="edges"))
    for edit, values in zip(edits, lab.run_many(edits), strict=True):
        np.testing.assert_allclose(values, tiny.oracle(family, lab).run([edit]), atol=2e-4)


@families
def test_isolating_every_edge_gives_clean_and_none_gives_corrupt(family):
    lab = tiny.lab(family)
    everything = nx.DiGraph(every_edge(lab.architecture))
    np.testing.assert_allclose(lab.run(ht.Isolate(everything, level="edges")), lab.run(), atol=1e-4)
    np.testing.assert_allclose(lab.run(ht.Isolate(nx.DiGraph(), level="edges")), lab.run(on="corrupt"), atol=1e-4)


@families
def test_given_mlps_count_as_on_each_edge_that_passes_them(family):
    lab = tiny.lab(family)
    everything = nx.DiGraph(edge for edge in every_edge(lab.architecture) if not any(end[0] == "m" for end in edge))
    np.testing.assert_allclose(lab.run(ht.Isolate(everything, level="edges")), lab.run(), atol=1e-4)


@families
def test_whole_answers_are_scored(family):
    lab = tiny.lab(family, rows=8, long_answers=True)
    plain, edits = (
        tiny.oracle(family, lab),
        [ht.Patch("a1.h2@B"), ht.Add("resid2@END", torch.ones(tiny.WIDTH).cumsum(0) / 9)],
    )
    answers, foils = (
        np.array([plain.log_probability(row, row[column], edits=edits[1:]) for row in lab.task])
        for column in ("answer", "foil")
    )
    np.testing.assert_allclose(lab.run(edits[1]), answers - foils, atol=1e-4)
    np.testing.assert_allclose(lab.run(edits[1], metric="log_probability"), answers, atol=1e-4)
    difference = lab.run(edits[1], metric="probability_difference")
    np.testing.assert_allclose(difference, np.exp(answers) - np.exp(foils), atol=1e-5)
    patched = [plain.log_probability(row, row["answer"], edits=edits) for row in lab.task]
    np.testing.assert_allclose(lab.run(edits, metric="log_probability"), patched, atol=1e-4)


@families
def test_reads_and_gradients_equal_a_plain_pass(family):
    lab = tiny.lab(family, memory=2e-4)
    plain, edit = tiny.oracle(family, lab), ht.Patch("a0.h1")
    sites = [ht.Site("head", 1, 2, "B"), ht.Site("mlp", 1, at="END"), ht.Site("resid", 2), ht.Site("attention", 1)]
    reads, gradients = lab.read(sites, edits=edit), lab.gradients(sites, edits=edit)
    for index, row in enumerate(lab.task):
        hooks, probes = plain.hooks(row, [edit], "clean"), {}
        for key in {plain.slot(site)[0] for site in sites}:
            probes[key] = torch.zeros(len(plain.prompt(row, "clean")), tiny.WIDTH, requires_grad=True)
            hooks[key].append(lambda x, _, probe=probes[key]: x.add_(probe))
        logits, seen = plain.forward(plain.prompt(row, "clean"), hooks)
        (logits[-1, plain.ids(row["answer"])] - logits[-1, plain.ids(row["foil"])]).backward()
        for target, read, gradient in zip(sites, reads, gradients, strict=True):
            (key, part), where = plain.slot(target), plain.where(row, target.at)
            for ours, theirs in ((read, seen[key].detach()), (gradient, probes[key].grad)):
                ours = ours[index, None] if target.at else ours[index, where]
                np.testing.assert_allclose(ours, theirs[where, part], atol=1e-4)


def test_negative_kl_is_taken_from_the_clean_run():
    lab = tiny.lab(metric="negative_kl")
    plain = tiny.oracle("gpt2", lab)
    clean, corrupt = (
        torch.stack([plain.forward(plain.prompt(row, on))[0][-1] for row in lab.task]) for on in ("clean", "corrupt")
    )
    kl = torch.distributions.kl_divergence(*(torch.distributions.Categorical(logits=x) for x in (clean, corrupt)))
    np.testing.assert_allclose(lab.run(on="corrupt"), -kl, atol=1e-5)
    np.testing.assert_allclose(lab.run(), 0, atol=1e-6)


def test_donors_are_aligned_by_named_position():
    lab, subset, donors = tiny.lab(rows=8), [5, 0, 3], [1, 7, 1]
    assert len({len(lab.tokens(row)) for row in subset + donors}) > 1
    sites = ["a1.h0@B", "m0@A"]
    values = dict(zip(sites, lab.read(sites, rows=donors), strict=True))
    by_rows = lab.run(ht.Patch(sites, source=ht.Rows(donors)), rows=subset)
    np.testing.assert_allclose(by_rows, lab.run(ht.Patch(sites, source=values), rows=subset), atol=1e-5)
    assert abs(by_rows - lab.run(rows=subset)).min() > 1e-4
    with pytest.raises(ht.InputError, match="do not line up"):
        lab.run(ht.Patch("m0", source=ht.Rows(donors)), rows=subset)


def test_paths_into_one_port_add_up():
    lab = tiny.lab()
    apart = [ht.PatchPath(sender, "a2.h1", "kv", through_mlps=False) for sender in ("a0.h1@A", "m1")]
    together = ht.PatchPath(["a0.h1@A", "m1"], "a2.h1", "kv", through_mlps=False)
    np.testing.assert_allclose(lab.run(apart), lab.run(together), atol=1e-5)


def test_an_edge_into_an_mlp_moves_only_its_input():
    lab = tiny.lab()
    sites = ["resid2", "a2", "m2"]
    before, after = lab.read(sites), lab.read(sites, edits=ht.PatchPath("a1.h1", "m2", through_mlps=False))
    assert [torch.allclose(*pair, atol=1e-5) for pair in zip(before, after, strict=True)] == [True, True, False]
    assert all(map(torch.equal, before, lab.read(sites)))


@families
def test_the_users_model_is_left_as_it_was(family):
    model = copy.deepcopy(tiny.model(family)).to(torch.bfloat16).train()
    ids = torch.tensor([[0, 4, 9]])
    before = model.eval()(ids).logits
    lab = ht.Lab(model.train(), tiny.task(), tokenizer=tiny.TOKENIZER)
    np.testing.assert_allclose(lab.run(ht.Add("input", torch.zeros(tiny.WIDTH))), lab.run(), atol=1e-5)
    assert model.training and model.dtype == torch.bfloat16
    assert torch.equal(model.eval()(ids).logits, before)
    np.testing.assert_allclose(lab.run(), Plain(model.float(), tiny.TOKENIZER, lab.task).run(), atol=2e-2)


def test_a_model_whose_components_do_not_add_up_is_refused():
    model = copy.deepcopy(tiny.model("gpt2"))
    model.transformer.h[1].register_forward_hook(lambda _, args, output: output * 2)
    with pytest.raises(ht.InputError, match="do not add up"):
        ht.Lab(model, tiny.task(), tokenizer=tiny.TOKENIZER).run()
