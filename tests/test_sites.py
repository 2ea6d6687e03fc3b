"""Each kind of site, read and edited on both back ends; and identities that hold the oracle itself to account."""

import random

import networkx as nx
import pytest
import torch

import hypotest as ht
import tiny
from plain import MODULES
from tiny import assert_close, assert_runs

families = pytest.mark.parametrize("family", tiny.FAMILIES)
mostly_slow = tiny.each(quick=("gemma2", "gpt_neo"))


@pytest.mark.parametrize("family", tiny.FAMILIES + tiny.UNMAPPED)
@torch.no_grad()
def test_the_oracle_unedited_gives_the_models_own_logits(family):
    ids, plain = [0, 4, 9, 5, 7, 20, 11, 3], tiny.oracle(family, tiny.lab())
    assert_close(plain.forward(ids)[0], tiny.untouched(family)(torch.tensor([ids])).logits[0], atol=2e-5)


@families
def test_the_oracle_gives_one_result_for_edits_that_mean_the_same(family):
    plain = tiny.oracle(family, tiny.lab(rows=1))
    vector, everything = tiny.noise(random.Random(0), tiny.WIDTH), plain.everything(mlps=True)
    alike = [
        (ht.Patch(["a1.q", "a1.k", "a1.v"]), ht.Patch("a1")),
        (ht.Patch(["a1.h2.pattern", "a1.h2.v"]), ht.Patch("a1.h2")),
        (ht.PatchPath("input", "a0.h1", "k"), ht.Patch("a0.h1.k")),
        (ht.PatchPath("resid1", "a1.h2@END", "qv"), ht.Patch(["a1.h2.q@END", "a1.h2.v"])),
        (ht.PatchPath(["input", *everything], "m1"), ht.Patch("m1")),
        (ht.Add("m1", vector), ht.Add("resid2", vector)),
    ]
    if family not in tiny.MIXTURES:
        alike.append((ht.Patch("m1.neurons"), ht.Patch("m1")))
    if family not in tiny.PARALLEL:
        alike.append((ht.Add("a1", vector), ht.Add("resid1.mid", vector)))
    clean = plain.run()
    for one, other in alike:
        assert_close(values := plain.run([one]), plain.run([other]), atol=1e-5, note=one)
        assert abs(values - clean).min() > 1e-5, one
    assert_close(plain.run([ht.Isolate(nx.DiGraph(), level="edges")]), plain.run(on="corrupt"), atol=2e-5)


def test_each_spelling_names_its_kind():
    for kind in tiny.SPELLINGS:
        site = tiny.site("gpt2", kind, at="END")
        assert (site.kind, site.at) == (kind, "END") and ht.Site.parse(str(site)) == site
    assert ht.Site.parse("m7.n100") == ht.Site("neuron", 7, neuron=100)
    assert ht.Site.parse("a9.h8.k@S2") == ht.Site("k", 9, 8, "S2")
    assert ht.Site.parse("module:transformer.h.0.ln_2") == ht.Site("module", path="transformer.h.0.ln_2")


@pytest.mark.parametrize("family", tiny.PARALLEL + tiny.MIXTURES)
def test_a_site_that_the_family_lacks_is_refused(family):
    lab = tiny.lab(family)
    for kind in tiny.SPELLINGS.keys() - tiny.kinds(family):
        with pytest.raises(ht.InputError):
            lab.read(tiny.site(family, kind))
        with pytest.raises(ht.InputError):
            lab.run(ht.Patch(tiny.site(family, kind)))


def assert_by_kind(family, edits_at):
    """`edits_at(site, shape)` are each a run of their own, at each kind of site and on each back end that has it."""
    (plain, labs), rng, both, traced = tiny.on_each_backend(family, rows=2), random.Random(family), [], []
    for kind in tiny.kinds(family):
        site = tiny.site(family, kind, at=rng.choice([None, "B" if kind in ("input", "k", "v") else "END"]))
        runs = both if kind in tiny.kinds(family, "packed") else traced
        runs += [[edit] for edit in edits_at(site, plain.shape(site))]
    assert_runs(plain, labs, both)
    assert_runs(plain, labs[:1], traced)


@tiny.each(quick=tiny.VARIED)
def test_each_kind_is_patched(family):
    assert_by_kind(family, lambda site, _: [ht.Patch(site)])


@mostly_slow
def test_each_kind_takes_every_source_and_add_and_apply(family):
    def edits_at(site, shape):
        def shaped(values):
            assert values.ndim == 1 + len(shape) and (site.kind in tiny.PATTERNS or values.shape[1:] == shape)
            return values.square().tanh()

        yield from (ht.Patch(site, "mean", strength=0.7), ht.Patch(site, "zero"), ht.Apply(site, shaped))
        if site.kind not in tiny.PATTERNS:
            yield ht.Add(site, tiny.noise(random.Random(site.kind), *shape))

    assert_by_kind(family, edits_at)


@tiny.each(quick=tiny.VARIED)
def test_reads_and_gradients_equal_a_plain_pass(family):
    turn = tiny.FAMILIES.index(family)
    (plain, labs), edits = tiny.on_each_backend(family, memory=[2e-4, None][turn % 2]), [ht.Patch("a0.h1")]
    sites = [tiny.site(family, kind, at=at) for kind in tiny.kinds(family) for at in (None, "END", "B", "DIFF")]
    sites = [site for site in sites if site.kind != "logits" or site.at is None]
    expected = dict(zip(sites, zip(*plain.measure(sites, edits), strict=True), strict=True))
    for lab in labs:
        served = [site for site in sites if site.kind in tiny.kinds(family, lab.model.backend)]
        reads, gradients = lab.read(served, edits=edits), lab.gradients(served, edits=edits)
        for site, read, gradient in zip(served, reads, gradients, strict=True):
            (values, slopes), note = expected[site], (lab.model.backend, site)
            assert_close(read, values, atol=1e-4, note=note)
            seen = values > 0 if site.kind in tiny.PATTERNS else 1  # nothing is promised at keys that are masked
            assert_close(gradient.cpu() * seen, slopes * seen, atol=1e-4, note=note)


@mostly_slow
def test_what_is_read_can_be_patched_in(family):
    plain, labs = tiny.on_each_backend(family)
    for lab in labs:
        kinds = [kind for kind in tiny.kinds(family, lab.model.backend) if kind != "logits"]
        sites = [tiny.site(family, kind, at=[None, "END"][number % 2]) for number, kind in enumerate(kinds)]
        edits = [ht.Patch(site, values) for site, values in zip(sites, lab.read(sites, on="corrupt"), strict=True)]
        for site, values in zip(sites, lab.run_many(edits), strict=True):
            assert_close(values, plain.run([ht.Patch(site)]), note=(lab.model.backend, site))


@mostly_slow
def test_any_modules_output_is_a_site(family):
    lab, paths = tiny.lab(family, rows=2), MODULES[family]
    plain, block = tiny.oracle(family, lab), f"{paths.blocks}.1"
    embedding = next(name for name, part in plain.model.named_modules() if part is plain.model.get_input_embeddings())
    inner = [paths.attention, paths.mlp_norm or paths.after_mlp, "mlp"]
    names = [embedding, block, *(f"{block}.{name}" for name in inner), paths.final_norm]
    sites = [ht.Site.parse(f"module:{name}") for name in names]
    assert_runs(plain, [lab], [[ht.Patch(site.placed("DIFF")), ht.Apply(site.placed("END"), abs)] for site in sites])
    for ours, theirs in zip(lab.read(sites), plain.measure(sites)[0], strict=True):
        assert_close(ours, theirs)


def test_a_pattern_takes_a_vector_over_its_keys():
    rows = [row for row in tiny.task(20).rows if row["@B"] == 3][:3]
    lab, rng = tiny.lab("llama", rows), random.Random(0)
    edits = [
        ht.Add("a1.h2.pattern@END", tiny.noise(rng, 7)),
        ht.Add("a1.pattern@END", tiny.noise(rng, tiny.HEADS, 7)),
        ht.Patch("a1.h2.pattern@END", torch.eye(7)[2]),
        ht.Patch("a1.h2.pattern@END", basis=tiny.noise(rng, 2, 7)),
    ]
    assert_runs(tiny.oracle("llama", lab), [lab], [[edit] for edit in edits])


def test_a_basis_counts_only_by_its_span():
    (plain, labs), basis = tiny.on_each_backend("gpt2"), tiny.noise(random.Random(0), 2, tiny.WIDTH)
    dependent = torch.stack([3 * basis[0], basis[0] + basis[1], 0 * basis[0], basis[0] - 2 * basis[1]])
    runs = [[ht.Patch("resid1", basis=rows)] for rows in (basis, dependent, torch.eye(tiny.WIDTH).flip(0))]
    assert_runs(plain, labs, runs)
    for lab in labs:
        assert_close(lab.run_many(runs[1:]), lab.run_many([runs[0], ht.Patch("resid1")]))


@families
def test_a_knockout_leaves_a_token_that_would_see_nothing_unmasked(family):
    """With a window of 3 that is token 2 as well as the BOS, and only when both knockouts are taken together."""
    plain, labs = tiny.on_each_backend(family, rows=2)
    layers = [f"a{layer}" for layer in range(tiny.LAYERS)]
    runs = [
        [ht.Knockout(layers, to="BOS")],
        [ht.Knockout(layers, to=[0, 1]), ht.Knockout(["a0.h1", "a1", "a2.h3@2"], to=2)],
        [ht.Knockout(layers, to=["BOS", 0, 1]), ht.Knockout(layers, to=[2, 3])],
        [ht.Knockout("a1.h2@END", to=["B", "END"])],
    ]
    assert_runs(plain, labs, runs)


def test_a_knockout_shares_the_masked_weight_among_the_other_tokens():
    lab = tiny.lab("llama")
    edits = [ht.Knockout("a1.h2@END", to=1)]
    expected = lab.read("a1.h2.pattern@END").clone()
    expected[:, 2] = 0
    expected /= expected.sum(-1, keepdim=True)
    assert_close(lab.read("a1.h2.pattern@END", edits=edits), expected, atol=1e-6)
    assert_close(tiny.oracle("llama", lab).measure([ht.Site.parse("a1.h2.pattern@END")], edits)[0][0], expected)


@pytest.mark.parametrize("family", ["gpt2", "gemma2"])
def test_edits_inside_what_is_ablated_do_nothing_and_those_at_its_output_apply(family):
    lab, isolate = tiny.lab(family, rows=3), ht.Isolate(["a0.h0", "a1.h1", "a2", "m0"])
    inside = [ht.Patch(["a1.h2.q", "a1.h2.v", "a1.h3.pattern", "m1.neurons"], "zero"), ht.Knockout("a1.h0", to="A")]
    runs = [[isolate], [*inside, isolate], [ht.Patch("a1.h2", "zero"), isolate], [ht.Patch("m1", "zero"), isolate]]
    alone, unchanged, *changed = lab.run_many(runs)
    assert_close(unchanged, alone)
    assert all(abs(values - alone).max() > 1e-3 for values in changed)
    assert_runs(tiny.oracle(family, lab), [lab], runs)
