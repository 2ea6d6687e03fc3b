"""Both back ends against a plain forward pass with hooks, on tiny random models of each family."""

import random
from functools import reduce

import networkx as nx
import numpy as np
import pytest
import torch

import hypotest as ht
import tiny
from mixes import POSITIONS, SOURCES, Mixes, every_edge
from plain import MODULES, Plain
from tiny import assert_close, assert_runs

families = pytest.mark.parametrize("family", tiny.FAMILIES)
backends = pytest.mark.parametrize("backend", ["trace", "packed"])


def seeded(slow, families=tiny.FAMILIES):
    """One seed for each family, each its own, and `slow` more. Families that repeat another's design are slow too."""
    cases = [
        pytest.param(family, number + 101 * more, marks=[pytest.mark.slow] * bool(more or family not in tiny.VARIED))
        for number, family in enumerate(families)
        for more in range(1 + slow)
    ]
    return pytest.mark.parametrize(("family", "seed"), cases)


def assert_mixes(family, seed, count, sources=SOURCES, **options):
    """`count` mixes for each back end. Trace runs those of packed too, and "auto" has both sorts in one call."""
    options |= {"seed": seed, "memory": [None, 2e-4][seed // 2 % 2]}
    (plain, labs), on = tiny.on_each_backend(family, **options), ["clean", "corrupt"][seed % 2]
    anything, supported = (Mixes(plain, f"{seed} {name}", name, sources) for name in ("trace", "packed"))
    auto = [tiny.lab(family, 3, backend="auto", **options)] if family in tiny.PACKED else []
    assert_runs(plain, labs[:1] + auto, [anything() for _ in range(count)], on)
    assert_runs(plain, labs, [supported() for _ in range(count)], on)


@seeded(slow=1)
def test_random_mixes_of_edits_equal_a_plain_pass(family, seed):
    assert_mixes(family, seed, 4 if seed < 100 else 12)


@seeded(slow=1)
def test_random_mixes_cover_answers_of_several_tokens(family, seed):
    """Not from the mean, which depends on how the answers' tokens are laid out."""
    assert_mixes(family, seed, 1 if seed < 100 else 4, ["clean", "corrupt", "corrupt", "zero"], long_answers=True)


@backends
@pytest.mark.parametrize("family", ["llama", "gemma3"])
@pytest.mark.parametrize("site", ["input", "resid1", "resid1.mid"])
def test_a_stream_of_zeros_stays_zero_in_a_model_without_biases(site, family, backend):
    assert not tiny.lab(family, backend=backend).run(ht.Patch(site, "zero")).any()


@seeded(slow=1)
def test_random_edge_circuits_equal_a_plain_pass(family, seed):
    rng, (plain, labs), runs = random.Random(seed), tiny.on_each_backend(family), []
    for source in ["corrupt", "mean", "zero"] if seed >= 100 else ["corrupt", ["mean", "zero"][seed % 2]]:
        graph, positions = nx.DiGraph(mlps="ablated"), rng.choice([[None], POSITIONS, POSITIONS])
        for sender, receiver in every_edge(labs[0].architecture, lambda p=positions: rng.choice(p)):
            if rng.random() < 0.5:
                graph.add_edge(sender, receiver, into=rng.choice(["q", "kv", "qkv"]) if receiver[0] == "a" else "qkv")
        runs.append([ht.Isolate(graph, source=source, level="edges")])
    assert_runs(plain, labs, runs)


@tiny.each()
def test_isolating_every_edge_gives_clean_and_none_gives_corrupt(family):
    """Given MLPs count as on each edge that passes them."""
    for lab in tiny.on_each_backend(family)[1]:
        edges = every_edge(lab.architecture)
        graphs = edges, [edge for edge in edges if not any(end[0] == "m" for end in edge)], []
        every, given, none = lab.run_many([ht.Isolate(nx.DiGraph(graph), level="edges") for graph in graphs])
        assert_close([every, given], [lab.run()] * 2, atol=1e-4)
        assert_close(none, lab.run(on="corrupt"), atol=1e-4)


@tiny.each()
def test_whole_answers_are_scored(family):
    plain, labs = tiny.on_each_backend(family, rows=5, long_answers=True)
    edits = [ht.Patch("a1.h2@B"), ht.Add("resid2@END", torch.ones(tiny.WIDTH).cumsum(0) / 9)]
    answers, foils = (
        np.array([plain.log_probability(row, row[column], edits=edits[1:]) for row in plain.rows])
        for column in ("answer", "foil")
    )
    patched = [plain.log_probability(row, row["answer"], edits=edits) for row in plain.rows]
    for lab in labs:
        assert_close(lab.run(edits[1]), answers - foils, atol=1e-4)
        assert_close(lab.run(edits[1], metric="log_probability"), answers, atol=1e-4)
        assert_close(lab.run(edits[1], metric="probability_difference"), np.exp(answers) - np.exp(foils), atol=1e-5)
        assert_close(lab.run(edits, metric="log_probability"), patched, atol=1e-4)


def adding(path, vector, side="output", at="END"):
    """nnsight code that adds a vector to a module's input or output."""

    def function(model, positions):
        module = reduce(lambda m, name: m[int(name)] if name.isdecimal() else getattr(m, name), path.split("."), model)
        values = getattr(module, side)
        setattr(module, side, values + positions[at][..., None] * vector.to(values))

    return ht.Trace(function)


@seeded(slow=0)
def test_a_trace_equals_the_matching_add_among_other_edits(family, seed):
    lab = tiny.lab(family, rows=3, seed=seed, long_answers=seed % 3 == 2)
    plain, vector = tiny.oracle(family, lab), tiny.noise(random.Random(seed), tiny.WIDTH)
    mixes, at = Mixes(plain, seed, sources=["corrupt", "zero"]), ["END", "B"][seed % 2]
    trace, add = adding(f"{MODULES[family].blocks}.1", vector, "input", at), ht.Add(f"resid1@{at}", vector)
    # No order is promised between a Trace and another edit of the same tensor.
    others = [[], *([edit for edit in mixes() if "resid1" not in repr(edit)] for _ in range(2))]
    for edits, values in zip(others, lab.run_many([[trace, *edits] for edits in others]), strict=True):
        assert_close(values, plain.run([add, *edits]), note=edits)


def test_a_trace_stays_in_its_own_run_and_is_seen_by_reads():
    lab, vector = tiny.lab(), torch.arange(tiny.WIDTH) / 9
    trace, add = adding("transformer.h.1.mlp", vector), ht.Add("m1@END", vector)
    other = adding("transformer.h.0.mlp", -vector, at="A"), ht.Add("m0@A", -vector)
    traced, added = (
        lab.run_many([[], a, [], b, [b, a], ht.Patch("a0")]) for a, b in [(trace, other[0]), (add, other[1])]
    )
    assert_close(traced, added)
    for measure in (lab.read, lab.gradients):
        assert_close(measure("resid2", edits=trace), measure("resid2", edits=add))
    with pytest.raises(ht.InputError):
        lab.run(trace, ht.Isolate(nx.DiGraph(), level="edges"))


@families
def test_packed_is_chosen_for_the_families_that_it_serves(family):
    assert tiny.lab(family).model.backend == ("packed" if family in tiny.PACKED else "trace")
    assert tiny.lab(family, backend="trace").model.backend == "trace"
    if family not in tiny.PACKED:
        with pytest.raises(ht.InputError):
            tiny.lab(family, backend="packed").run()


def test_packed_refuses_what_auto_leaves_to_trace():
    packed, auto, vector = tiny.lab(backend="packed"), tiny.lab(), torch.ones(tiny.WIDTH)
    runs = [
        [ht.Patch("a1.h0.pattern")],
        [ht.Patch("module:transformer.h.0.ln_2")],
    ]
    for edits in [*runs, adding("transformer.h.1.mlp", vector)]:
        with pytest.raises(ht.InputError):
            packed.run(edits)
    plain, sites, edits = tiny.oracle("gpt2", auto), [ht.Site.parse("m0.neurons")], [ht.Isolate("m1")]
    assert_runs(plain, [auto], runs)
    with pytest.raises(ht.InputError, match="isolated circuit"):
        packed.read(sites, edits=edits)
    assert_close(auto.read(sites, edits=edits)[0], plain.measure(sites, edits)[0][0])


@pytest.mark.parametrize("family", tiny.UNMAPPED)
def test_an_unmapped_model_runs_through_its_stream_and_modules(family):
    lab, rng, blocks = tiny.lab(family, rows=3), random.Random(0), MODULES[family].blocks
    plain, vector = tiny.oracle(family, lab), tiny.noise(rng, tiny.WIDTH)
    inner = {"opt": "self_attn", "bloom": "mlp.dense_h_to_4h", "cohere": "mlp", "mamba": "mixer"}[family]
    names = ["input@A", "resid1", "resid2@B", "resid3@END", f"module:{blocks}.0@DIFF", f"module:{blocks}.1.{inner}"]
    sites, runs = [ht.Site.parse(name) for name in names], [[]]
    for site in sites:
        runs += [[ht.Patch(site, rng.choice(["corrupt", "mean", "zero"]))], [ht.Patch(site, strength=0.5)]]
        runs += [[ht.Add(site, tiny.noise(rng, *plain.shape(site))), ht.Apply(rng.choice(sites), torch.tanh)]]
    assert lab.model.backend == "trace"
    assert_runs(plain, [lab], runs)
    assert_close(lab.run(adding(f"{blocks}.1", vector, "input")), plain.run([ht.Add("resid1@END", vector)]))

    sites, edits = [*sites, ht.Site("logits")], [ht.Patch("resid1@A")]
    for measure, expected in zip((lab.read, lab.gradients), plain.measure(sites, edits), strict=True):
        for site, ours, theirs in zip(sites, measure(sites, edits=edits), expected, strict=True):
            assert_close(ours, theirs, note=site)

    long = tiny.lab(family, rows=3, long_answers=True, memory=2e-4)
    assert_runs(tiny.oracle(family, long), [long], [[], [ht.Patch(sites[-2]), ht.Add("resid2", vector)]])
    for name in ("a0.h0", "a1", "m0"):
        with pytest.raises(ht.InputError):
            lab.run(ht.Patch(name))


@backends
def test_negative_kl_is_taken_from_the_clean_run(backend):
    lab = tiny.lab(metric="negative_kl", backend=backend)
    plain = tiny.oracle("gpt2", lab)
    clean, corrupt = (
        torch.stack([plain.forward(plain.prompt(row, on))[0][-1] for row in lab.task]) for on in ("clean", "corrupt")
    )
    kl = torch.distributions.kl_divergence(*(torch.distributions.Categorical(logits=x) for x in (clean, corrupt)))
    np.testing.assert_allclose(lab.run(on="corrupt"), -kl, atol=1e-5)
    np.testing.assert_allclose(lab.run(), 0, atol=1e-6)


@backends
def test_donors_are_aligned_by_named_position(backend):
    lab, subset, donors = tiny.lab(rows=8, backend=backend), [5, 0, 3], [1, 7, 1]
    assert len({len(lab.tokens(row)) for row in subset + donors}) > 1
    sites = ["a1.h0@B", "m0@A"]
    values = dict(zip(sites, lab.read(sites, rows=donors), strict=True))
    by_rows = lab.run(ht.Patch(sites, source=ht.Rows(donors)), rows=subset)
    np.testing.assert_allclose(by_rows, lab.run(ht.Patch(sites, source=values), rows=subset), atol=1e-5)
    assert abs(by_rows - lab.run(rows=subset)).min() > 1e-4
    with pytest.raises(ht.InputError, match="do not line up"):
        lab.run(ht.Patch("m0", source=ht.Rows(donors)), rows=subset)


@backends
def test_paths_into_one_port_add_up(backend):
    lab = tiny.lab(backend=backend)
    apart = [ht.PatchPath(sender, "a2.h1", "kv", through_mlps=False) for sender in ("a0.h1@A", "m1")]
    together = ht.PatchPath(["a0.h1@A", "m1"], "a2.h1", "kv", through_mlps=False)
    np.testing.assert_allclose(lab.run(apart), lab.run(together), atol=1e-5)


@backends
def test_an_edge_into_an_mlp_moves_only_its_input(backend):
    lab = tiny.lab(backend=backend)
    sites = ["resid2", "a2", "m2"]
    before, after = lab.read(sites), lab.read(sites, edits=ht.PatchPath("a1.h1", "m2", through_mlps=False))
    assert [torch.allclose(*pair, atol=1e-5) for pair in zip(before, after, strict=True)] == [True, True, False]
    assert all(map(torch.equal, before, lab.read(sites)))


@families
def test_the_users_model_is_left_as_it_was(family):
    model, task = tiny.new_model(family).to(torch.bfloat16), tiny.task(3)
    ids, expected = torch.tensor([[0, 4, 9]]), Plain(model, tiny.TOKENIZER, task).run()
    before = model(ids).logits
    for backend in ["trace", "packed"][: 1 + (family in tiny.PACKED)]:
        lab = ht.Lab(model.train(), task, tokenizer=tiny.TOKENIZER, backend=backend)
        assert_close(lab.run(ht.Add("input", torch.zeros(tiny.WIDTH))), lab.run(), atol=1e-5)
        assert model.training and model.dtype == torch.bfloat16
        assert torch.equal(model.eval()(ids).logits, before)
        assert_close(lab.run(), expected, atol=2e-2)


@pytest.mark.parametrize("backend", ["auto", "trace"])
def test_a_model_whose_components_do_not_add_up_is_refused(backend):
    model = tiny.new_model("gpt2")

    class Doubled(type(model.transformer.h[1])):
        def forward(self, *arguments, **options):
            return 2 * super().forward(*arguments, **options)

    model.transformer.h[1].__class__ = Doubled
    with pytest.raises(ht.InputError, match="do not add up"):
        ht.Lab(model, tiny.task(), tokenizer=tiny.TOKENIZER, backend=backend).run()
