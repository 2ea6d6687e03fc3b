"""Prompts of unequal length: every edit and reading against plain hooks, on both back ends."""

import random

import networkx as nx
import numpy as np
import pytest
import torch

import hypotest as ht
import tiny
from mixes import Mixes, every_edge
from tiny import assert_close, assert_runs

POSITIONS = [None, None, "END", "A", "A.last", "A.first", "B", "A+1", "DIFF", "A.first,END", "A:B", "B:", "END-1", "1"]
SOURCES = [*tiny.COLUMNS, "clean", "corrupt", "zero"]
sides = pytest.mark.parametrize("on", ["clean", "corrupt"])
backends = pytest.mark.parametrize("backend", ["trace", "packed"])


def seeded(quick):
    """The first `quick` families once, and as slow cases all of them twice."""
    cases = [(family, number) for number, family in enumerate(tiny.BASIC[:quick])]
    slow = [(family, 100 + 2 * number + more) for number, family in enumerate(tiny.VARIED) for more in (0, 1)]
    return pytest.mark.parametrize(("family", "seed"), cases + [pytest.param(*c, marks=pytest.mark.slow) for c in slow])


def labs_of(family="gpt2", seed=0, count=4, long_answers=False, **options):
    return tiny.on_each_backend(family, tiny.unequal_rows(count, seed, long_answers), **options)


def assert_mixes(family, seed, count, sources, long_answers=False):
    plain, labs = labs_of(family, seed, 3, long_answers, memory=[None, 2e-4][seed // 2 % 2])
    anything, supported = (Mixes(plain, f"{seed} {name}", name, sources, POSITIONS) for name in ("trace", "packed"))
    for on in ("clean", "corrupt"):
        assert_runs(plain, labs[:1], [anything() for _ in range(count)], on)
        assert_runs(plain, labs, [supported() for _ in range(count)], on)


@seeded(quick=3)
def test_random_mixes_of_edits_equal_a_plain_pass(family, seed):
    assert_mixes(family, seed, 3 if seed < 100 else 8, [*SOURCES, "mean"])


@seeded(quick=2)
def test_random_mixes_cover_answers_of_several_tokens(family, seed):
    assert_mixes(family, seed, 1 if seed < 100 else 3, SOURCES, long_answers=True)


@seeded(quick=2)
def test_random_edge_circuits_equal_a_plain_pass(family, seed):
    rng, (plain, labs) = random.Random(seed), labs_of(family, seed, 3)
    for on, source in [("clean", "corrupt"), ("corrupt", "clean"), ("clean", "mean"), ("corrupt", "corrupt:other")]:
        graph, positions = nx.DiGraph(mlps="ablated"), rng.choice([[None], POSITIONS])
        for sender, receiver in every_edge(labs[0].architecture, lambda p=positions: rng.choice(p)):
            if rng.random() < 0.5:
                graph.add_edge(sender, receiver, into=rng.choice(["q", "kv", "qkv"]) if receiver[0] == "a" else "qkv")
        assert_runs(plain, labs, [[ht.Isolate(graph, source=source, level="edges")]], on)


def test_isolating_every_edge_gives_clean_and_none_gives_corrupt():
    for lab in labs_of("llama", long_answers=True)[1]:
        graphs = nx.DiGraph(every_edge(lab.architecture)), nx.DiGraph()
        found = lab.run_many([ht.Isolate(graph, level="edges") for graph in graphs])
        assert_close(found, [lab.run(), lab.run(on="corrupt")])


@sides
def test_readings_and_gradients_are_laid_out_for_the_prompt_that_runs(on):
    plain, labs = labs_of(seed=1, memory=2e-4)
    sites = ht.Site.parse("a1.h2.k"), *map(ht.Site.parse, ["resid1@A", "m1@A.last", "a2.h0@B:END", "logits"])
    other = "corrupt" if on == "clean" else "clean"
    for lab, own in zip(labs, [[*sites, ht.Site.parse("a2.pattern@END")], sites], strict=True):
        for edits in ([], [ht.Patch(["m0@A", "a1.h2.k"], other)]):
            for measure, expected in zip((lab.read, lab.gradients), plain.measure(own, edits, on), strict=True):
                for site, ours, theirs in zip(own, measure(own, on, edits=edits), expected, strict=True):
                    assert_close(ours, theirs, note=site)


@sides
def test_a_patched_pattern_keeps_its_sum_and_sees_no_later_token(on):
    lab = tiny.lab(rows=tiny.unequal_rows(6, 3, long_answers=True))
    patched = lab.read("a1.h0.pattern", on, edits=ht.Patch("a1.pattern", "corrupt:other")).cpu()
    assert_close(patched.sum(-1), lab.mask(on=on).astype(float))
    assert not patched.triu(1).any()


@sides
def test_attribution_is_the_gradient_times_the_change_to_the_counterpart(on):
    (plain, labs), source = labs_of(seed=2), "corrupt" if on == "clean" else "clean"
    sites = [ht.Site.parse(name) for name in ("input", "a1.h2", "m0@A", "resid2@END")]
    own, gradients = plain.measure(sites, on=on)
    patched = [plain.measure([site], [ht.Patch(site, source)], on)[0][0] for site in sites]
    expected = [(g * (new - old)).flatten(1).sum(1) for g, new, old in zip(gradients, patched, own, strict=True)]
    for lab in labs:
        assert_close(lab.attribute(sites, on, source), torch.stack(expected))
        whole = lab.run(ht.Patch("input", source), on=on) - lab.run(on=on)
        assert_close(lab.attribute(["input"], on, source, steps=24)[0], whole, atol=0.02 * np.abs(whole).max())
        edges = lab.attribute_edges(on, source)
        for name in ("input", "a1.h2"):
            sent = edges.values[:, edges.senders.index(ht.Site.parse(name))].sum()
            assert_close(sent, lab.attribute([name], on, source).sum(), atol=1e-3)


@backends
@sides
def test_random_changes_and_noise_fit_the_prompt_that_runs(on, backend):
    lab, other = tiny.lab(rows=tiny.unequal_rows(6), backend=backend), "corrupt" if on == "clean" else "clean"
    own, patched, moved, noised = (
        lab.read("m1@A:END", on, edits=source and ht.Patch("m1@A:END", source))
        for source in (None, other, ht.RandomChange(other), ht.Noise())
    )
    assert_close((moved - own).norm(dim=-1), (patched - own).norm(dim=-1))
    assert not torch.allclose(moved, patched, atol=0.01)
    assert ((noised != own).any(-1).cpu().numpy() == lab.mask("A:END", on)).all()


@backends
def test_donors_give_the_values_of_their_own_counterparts(backend):
    lab, donors = tiny.lab(rows=tiny.unequal_rows(4), backend=backend), [2, 3, 0, 1]
    for site in ("m0@B", "m0@A", "a1.h1"):
        values = lab.read(site, rows=donors, edits=ht.Patch(site, "corrupt"))
        assert_close(lab.run(ht.Patch(site, ht.Rows(donors, "corrupt"))), lab.run(ht.Patch(site, values)))
        itself = ht.Patch(site, ht.Rows(range(4)))
        assert_close(lab.run(itself, on="corrupt"), lab.run(ht.Patch(site, "clean"), on="corrupt"))


def test_traces_and_masks_have_the_positions_of_the_prompt_that_runs():
    lab, vector = tiny.lab(rows=tiny.unequal_rows(4, long_answers=True)), torch.arange(tiny.WIDTH) / 9

    def add(model, positions):
        block = model.transformer.h[1]
        block.input = block.input + positions["A,END:"][..., None] * vector.to(block.input)

    assert_close(lab.run(ht.Trace(add), on="corrupt"), lab.run(ht.Add("resid1@A,END:", vector), on="corrupt"))
    by_mask, by_name = (ht.Knockout("a1@END", to) for to in (lab.mask("A", "corrupt"), "A"))
    assert_close(lab.run(by_mask, on="corrupt"), lab.run(by_name, on="corrupt"))


@backends
def test_a_rows_value_does_not_depend_on_the_rows_beside_it(backend):
    """Alone, rows of equal length share one layout. Beside others they are gathered."""
    equal = [{**row, "corrupt:other": row["corrupt"]} for row in tiny.task(2)]
    lab = tiny.lab(rows=[*equal, *tiny.unequal_rows(2)], backend=backend, metric="negative_kl")
    graph = nx.DiGraph([("input", "a0.h1"), ("a0.h1", "a2.h0"), ("a2.h0", "logits")])
    runs = [[], ht.Patch("m0@DIFF", "clean"), ht.Isolate("a1", "clean"), ht.Isolate(graph, "clean", "edges")]
    alone = [lab.run_many(runs, "corrupt", [row]) for row in range(4)]
    assert_close(lab.run_many(runs, "corrupt"), np.hstack(alone))


def test_a_patch_that_takes_all_the_tokens_information_is_known_to_be_vacuous():
    rows = [{"clean": "w1 w2 w3 w4", "corrupt": "w1 w5 w6 w3 w4", "answer": "w7", "foil": "w8", "@A": 1}]
    lab = tiny.lab(rows=rows)
    cutting = ["resid0@DIFF", "input@A", "resid2@A:END", "module:transformer.wte", "module:transformer.h.1"]
    others = ["resid1@DIFF", "input@END", "module:transformer.h.1@DIFF", "module:transformer.wpe"]
    assert [site for site in cutting + others if lab.cuts_every_path(site)] == cutting
