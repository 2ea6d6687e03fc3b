"""What the lab gives plugins beside runs: positions, weights, other prompts, and which patches are vacuous."""

import random

import numpy as np
import pytest
import torch

import hypotest as ht
import tiny
from tiny import assert_close


def test_positions_index_what_is_read():
    lab = tiny.lab()
    assert lab.positions("A").tolist() == [row["@A"] + 1 for row in lab.task]
    assert_close(lab.read("m1")[range(len(lab)), lab.positions("B")], lab.read("m1@B"))
    assert lab.mask("DIFF").sum(axis=1).tolist() == [len(tiny.oracle("gpt2", lab).where(r, "DIFF")) for r in lab.task]
    with pytest.raises(ht.InputError, match=r"lab\.mask\('DIFF'\)"):
        lab.positions("DIFF")


@tiny.each(quick=("gpt2", "gpt_neox", "phi3"))
def test_weights_give_the_activations_and_are_copies(family):
    lab = tiny.lab(family)
    stream, values, heads, added = lab.read(["resid1@END", "a1.h2.v@END", "a1.z@END", "a1@END"])
    head, layer = lab.weights("a1.h2"), lab.weights("a1")

    def normed(norm, x):
        return norm.centred(x) / norm.scale(x) * norm.gain + norm.bias

    if family != "olmo":  # which clips them
        assert_close(normed(head.norm, stream) @ head.v.T + head.v_bias, values)
    assert_close(normed(layer.post_norm, torch.einsum("phd,hdw->pw", heads, layer.o) + layer.o_bias), added)
    fed = lab.read("resid1@END" if family in tiny.PARALLEL else "resid1.mid@END")
    assert_close(lab.weights("m1").forward(fed), lab.read("m1@END"))
    before = lab.run(ht.PatchPath("m0", "a1"))
    for tensor in (layer.q, layer.o, lab.weights("logits").tokens, lab.weights("input").tokens):
        tensor.zero_()
    assert np.array_equal(lab.run(ht.PatchPath("m0", "a1")), before)


def test_token_ids_run_as_the_same_prompts_do():
    lab = tiny.lab()
    ids = [row.prompts["clean"] for row in lab.prompts.encoded]
    assert_close(lab.on_tokens(ids).read("resid2"), lab.read("resid2"))
    with pytest.raises(ht.InputError, match="1 to 40 token ids"):
        lab.on_tokens([[1], []])


@pytest.mark.parametrize("family", ["gpt2", "mistral"])
def test_a_patch_cuts_every_path_just_when_it_gives_the_corrupt_run(family):
    """On a random model nothing cancels by chance. Mistral's windows cut paths of their own."""
    lab, rng, found = tiny.lab(family, rows=4, metric="negative_kl"), random.Random(0), set()
    whole = ["a{}", "a{}@END", "resid{}@END", "resid{}.mid@DIFF", "resid{}@DIFF", "a{}.v", "a{}.k", "a{}.q@END"]
    whole += ["a{}.pattern", "a{}.z@END", "a{}.h1", "m{}", "m{}.neurons", "a{}.v@DIFF", "a{}.v", "a{}.pattern@END"]
    corrupt = lab.read("logits", on="corrupt")
    for _ in range(150):
        sites = [rng.choice(whole).format(rng.randrange(tiny.LAYERS)) for _ in range(rng.randint(1, 9))]
        cut = lab.cuts_every_path(sites)
        assert cut == torch.allclose(lab.read("logits", edits=ht.Patch(sites)), corrupt, atol=2e-5), sites
        found.add(cut)
    assert found == {True, False}


def test_a_module_that_everything_passes_cuts_every_path():
    lab = tiny.lab()
    cuts = {path: lab.cuts_every_path(f"module:{path}") for path in ("transformer.wte", "transformer.h.1", "lm_head")}
    assert all(cuts.values()) and not lab.cuts_every_path("module:transformer.h.1.mlp")


@pytest.mark.parametrize("site", ["m1.n3", "a1.h2.k@A", "a1.pattern@END", "resid1.mid", "module:transformer.h.1.ln_2"])
def test_attribution_is_the_slope_of_a_patch(site):
    lab = tiny.lab()
    ahead, behind = lab.run_many([ht.Patch(site, "clean", step) for step in (0.01, -0.01)], on="corrupt")
    assert_close(lab.attribute([site, "a0.h1"])[0], (ahead - behind) / 0.02, atol=2e-3)


def test_a_random_change_moves_the_named_neurons_alone_and_as_far():
    lab, sites = tiny.lab(), ["m1.n3@END", "m1.n9@END"]
    own, moved, corrupt = (
        lab.read("m1.neurons@END", edits=edit) for edit in (None, ht.Patch(sites, ht.RandomChange()), ht.Patch(sites))
    )
    assert_close((moved - own).norm(dim=1), (corrupt - own).norm(dim=1))
    assert ((moved - own).abs().amax(0) > 1e-5).nonzero().flatten().tolist() == [3, 9]


@pytest.mark.parametrize(
    ("hook", "site"),
    [
        ("blocks.8.hook_resid_pre", "resid8"),
        ("blocks.8.hook_resid_mid@END", "resid8.mid@END"),
        ("blocks.8.hook_resid_post", "resid9"),
        ("blocks.9.attn.hook_z", "a9.z"),
        ("blocks.9.attn.hook_pattern", "a9.pattern"),
        ("blocks.9.hook_attn_out", "a9"),
        ("blocks.7.mlp.hook_post", "m7.neurons"),
        ("blocks.7.hook_mlp_out", "m7"),
    ],
)
def test_transformer_lens_names_are_sites(hook, site):
    assert str(ht.Site.parse(hook)) == site


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda: ht.Patch("m0.n128"), "neurons are 0 to 127"),
        (lambda: ht.Patch("resid1", basis=torch.ones(2, 5)), r"\[vectors, 32\], not \[2, 5\]"),
        (lambda: ht.Patch("resid1", basis=torch.zeros(2, 32)), "all zeros"),
        (lambda: ht.Knockout("m0", to="A"), "takes heads"),
        (lambda: ht.Knockout("a0", to=[]), "is a position"),
        (lambda: ht.Knockout("a0", to="C"), "unknown position 'C'"),
        (lambda: ht.Isolate("a0.h1.q"), "is inside one"),
        (lambda: ht.Add("a0.z", torch.ones(32)), r"the shape \[4, 8\]"),
        (lambda: ht.Trace("model"), "takes a function"),
    ],
)
def test_a_bad_edit_names_its_cause(edit, message):
    with pytest.raises(ht.InputError, match=message):
        tiny.lab().run(edit())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "bf16"}, "Did you mean 'bfloat16'"),
        ({"backend": "nnsight"}, "auto, packed, trace"),
        ({"revision": "step1"}, "for a model on the hub"),
    ],
)
def test_a_bad_option_names_its_cause(options, message):
    with pytest.raises(ht.InputError, match=message):
        tiny.lab(**options)


def test_a_revision_is_given_either_way():
    name, task = "distilbert/distilgpt2", ht.tasks.ioi(n=2)
    commit = ht.Lab(name, task).model.revision
    for source in (ht.Lab(f"{name}@{commit}", task).model, ht.Lab(name, task, revision=commit).model):
        assert (source.name, source.requested_revision, source.revision) == (name, commit, commit)
    with pytest.raises(ht.InputError, match="Keep one"):
        ht.Lab(f"{name}@main", task, revision=commit)
