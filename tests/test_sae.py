"""Loading and clamping, against SAELens's own forward pass inside plain hooks."""

import json
import sys
from functools import partial

import networkx as nx
import numpy as np
import pytest
import torch

import hypotest as ht
import tiny
from hypotest.models.source import ModelSource
from hypotest.runner.session import Session

sae_lens = pytest.importorskip("sae_lens")
pytestmark = pytest.mark.filterwarnings("ignore:Setting use_error_term")
SIZE, ARCHITECTURES = 48, ("standard", "topk", "jumprelu", "gated")


def random_sae(architecture="standard", hook=None, width=tiny.WIDTH, seed=0, **settings):
    settings |= {"k": 16} if architecture == "topk" else {}
    config = {"architecture": architecture, "d_in": width, "d_sae": SIZE, "metadata": {"hook_name": hook}}
    sae, generator = sae_lens.SAE.from_dict(config | settings), torch.Generator().manual_seed(seed)
    for weight in sae.parameters():
        weight.data = 0.3 * torch.randn(weight.shape, generator=generator)
    return sae.requires_grad_(False)


def saved(sae, folder):
    sae.save_model(folder)
    return folder


def clamped_by_sae_lens(sae, features, value, values):
    def clamp(activations, hook):
        return activations.index_fill(-1, torch.tensor(features), value)

    sae.use_error_term = True
    return sae.run_with_hooks(values.float(), fwd_hooks=[("hook_sae_acts_post", clamp)])


def plain_scores(family, lab, site, function):
    plain, scores = tiny.oracle(family, lab), []
    for row in lab.task:
        where = plain.where(row, site.at)[site.at is None :]

        def hook(values, seen, where=where):
            values[where] = function(values[where]).to(values)

        logits, _ = plain.forward(plain.prompt(row, "clean"), {(site.kind, site.layer): [hook]})
        scores.append(float(logits[-1, plain.ids(row["answer"])] - logits[-1, plain.ids(row["foil"])]))
    return scores


class Wrapped:
    """Hides that it is SAELens's."""

    def __init__(self, sae):
        self.encode, self.decode = sae.encode, sae.decode


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@tiny.each(tiny.VARIED)
def test_clamps_match_sae_lens(family, architecture, tmp_path):
    lab, clamps = tiny.lab(family, rows=3), [([3], 0.0), ([1, 20, 47], 0.0), ([5, 6], 2.5)]
    for site, hook in (
        (ht.Site("resid", 2, at="END"), "blocks.1.hook_resid_post"),
        (ht.Site("resid", 1), "blocks.1.hook_resid_pre"),
        (ht.Site("mlp", 0, at="B"), "blocks.0.hook_mlp_out"),
        (ht.Site("attention", 1), "blocks.1.hook_attn_out"),
    ):
        sae = random_sae(architecture, hook)
        attached = ht.sae.attach(lab, saved(sae, tmp_path / hook), site, centre=False)
        expected = [plain_scores(family, lab, site, partial(clamped_by_sae_lens, sae, *clamp)) for clamp in clamps]
        np.testing.assert_allclose(lab.run_many([attached.clamp(*clamp) for clamp in clamps]), expected, atol=2e-4)
        assert np.abs(expected[2] - lab.run()).max() > 0.01


@pytest.mark.parametrize("family", ["gpt2", "qwen3"])
@pytest.mark.parametrize(
    ("site", "hook", "settings"),
    [
        ("resid1.mid@END", "hook_resid_mid", {}),
        ("m1.neurons@END", "mlp.hook_post", {}),
        ("a1.z@END", "attn.hook_z", {}),
        ("a1.z@END", "attn.hook_z", {"reshape_activations": "hook_z"}),
        ("a1.h2@END", "attn.hook_z", {}),
    ],
)
def test_clamps_inside_a_block_match_sae_lens(family, site, hook, settings, tmp_path):
    lab = tiny.lab(family, rows=3)
    values = lab.read(site)
    sae = random_sae("topk", f"blocks.1.{hook}", values[0].numel(), **settings)
    sae.cfg.metadata.hook_head_index = 2 if "h2" in site else None
    given = values if sae.hook_z_reshaping_mode else values.flatten(1)
    expected = clamped_by_sae_lens(sae, [2, 7], 1.5, given).view_as(values)
    for source in (sae, saved(sae, tmp_path)):
        attached = ht.sae.attach(lab, source, site, centre=False)
        for placed in (attached, attached.at(None))[: 1 + ("a1" in site)]:
            tiny.assert_close(lab.read(site, edits=placed.clamp([2, 7], 1.5)), expected)
        assert np.abs(lab.run(attached.clamp([2, 7], 1.5)) - lab.run()).max() > 1e-3
        rebuilt = lab.read(site, edits=ht.sae.splice(attached))
        tiny.assert_close((values - rebuilt).flatten(1), ht.sae.error(attached).values)
    with pytest.raises(ht.InputError, match="which is the site"):
        ht.sae.attach(lab, sae, "a1.h1")


def test_an_sae_of_heads_whose_value_bias_was_folded_away_gets_them_without_it():
    """A head's pattern sums to 1, so its output holds its values' bias, and what its weights make of the norm's."""
    lab, block = tiny.lab(), tiny.model("gpt2").transformer.h[1]
    with torch.no_grad():
        folded = lab.read("a1.z@END").flatten(1) - block.attn.c_attn(block.ln_1.bias)[-tiny.WIDTH :]
    for seen, centred in ((folded, True), (lab.read("a1.z@END").flatten(1), False)):
        rows = torch.linalg.qr(seen.T).Q.T
        sae = sae_lens.SAE.from_dict({"architecture": "standard", "d_in": tiny.WIDTH, "d_sae": 2 * len(rows)})
        sae.W_dec.data, sae.W_enc.data = torch.cat([rows, -rows]), torch.cat([rows, -rows]).T
        attached = ht.sae.attach(lab, sae, "a1.z@END")
        assert (attached.centred, ht.sae.explained_variance(attached, lab)) == (centred, pytest.approx(1, abs=1e-4))


@pytest.mark.parametrize(
    "settings",
    [
        {"normalize_activations": "layer_norm"},
        {"normalize_activations": "constant_norm_rescale"},
        {"apply_b_dec_to_input": False},
        {"rescale_acts_by_decoder_norm": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_input_normalisation_and_plain_objects_match_sae_lens(architecture, settings, tmp_path):
    lab, sae = tiny.lab(), random_sae(architecture, **settings)
    expected = clamped_by_sae_lens(sae, [2, 7], 1.5, lab.read("resid2@END"))
    for source in (str(saved(sae, tmp_path)), sae, Wrapped(sae)):
        attached = ht.sae.attach(lab, source, "resid2@END", centre=False)
        torch.testing.assert_close(
            lab.read("resid2@END", edits=attached.clamp([2, 7], 1.5)), expected, atol=1e-4, rtol=0
        )
    own, wrapped = (ht.sae.Matching(ht.sae.attach(lab, s, "resid2@END"), [2], 1.5) for s in (sae, Wrapped(sae)))
    assert own.matches == wrapped.matches


@pytest.mark.parametrize("centre", [False, True])
def test_its_own_value_changes_nothing_and_zero_removes_the_decoder_row(centre):
    lab, sae = tiny.lab(rows=1), random_sae()
    attached, stream = ht.sae.attach(lab, sae, "resid2@END", centre), lab.read("resid2@END")
    activation, feature = sae.encode(stream - centre * stream.mean())[0].max(0)
    assert lab.run(attached.clamp(feature, float(activation))) == pytest.approx(lab.run(), abs=1e-5)
    moved = lab.read("resid2@END", edits=attached.clamp(feature)) - stream
    torch.testing.assert_close(moved[0], -activation * sae.W_dec[feature])


def exact_sae(centred):
    """It reconstructs centred vectors, or raw ones, and adds an error that grows with the other kind's mean."""
    sae = sae_lens.SAE.from_dict({"architecture": "standard", "d_in": tiny.WIDTH, "d_sae": 2 * tiny.WIDTH})
    rows = torch.cat([torch.eye(tiny.WIDTH), -torch.eye(tiny.WIDTH)])
    sae.W_dec.data, sae.W_enc.data = rows, rows.T.contiguous()
    if centred:
        sae.W_enc.data = sae.W_enc.data + torch.randn(2 * tiny.WIDTH, generator=torch.Generator().manual_seed(0))
    return sae


@pytest.mark.parametrize("centred", [False, True])
@pytest.mark.parametrize("site", ["resid2", "resid2@END"])
def test_centring_is_found_from_the_reconstruction(centred, site, tmp_path):
    lab = tiny.lab("llama")
    attached = ht.sae.attach(lab, saved(exact_sae(centred), tmp_path), site)
    fidelity = ht.sae.fidelity(attached, lab)
    assert (attached.centred, fidelity.explained_variance) == (centred, pytest.approx(1, abs=1e-4))
    assert lab.run(attached.apply(attached.reconstruct)) == pytest.approx(lab.run(), abs=1e-3)


def test_fidelity_matches_plain_hooks():
    lab, sae, site = tiny.lab(rows=8), random_sae("topk"), ht.Site("resid", 1)
    plain = tiny.oracle("gpt2", lab)

    def loss(function):
        def hook(values, seen):
            values[1:] = function(values[1:].float())

        runs = (plain.forward(plain.prompt(row, "clean"), {("resid", 1): [hook]})[0] for row in lab.task)
        scores = [
            logits[-1].log_softmax(0)[plain.ids(row["answer"])] for logits, row in zip(runs, lab.task, strict=True)
        ]
        return -float(torch.cat(scores).mean())

    values = torch.cat([plain.forward(plain.prompt(row, "clean"))[1]["resid", 1][1:] for row in lab.task]).float()
    found = ht.sae.fidelity(ht.sae.attach(lab, sae, site, centre=False), lab)
    error = (sae(values) - values).square().mean(0).sum() / values.var(0, correction=0).sum()
    assert found.explained_variance == pytest.approx(1 - float(error), rel=1e-4)
    assert found.l0 == pytest.approx(float((sae.encode(values) > 0).sum(1).float().mean()))
    clean, spliced, zeroed = map(loss, (torch.clone, sae, torch.zeros_like))
    assert found.loss_recovered == pytest.approx((zeroed - spliced) / (zeroed - clean), rel=1e-2)


def old_config(folder, **more):
    config = {"d_in": tiny.WIDTH, "d_sae": SIZE, "dtype": "float32", "hook_point": "blocks.2.hook_resid_pre"}
    (folder / "cfg.json").write_text(json.dumps(config | more))


def test_an_old_config_with_a_top_k_activation_is_top_k(tmp_path):
    lab, sae = tiny.lab(), random_sae("topk")
    old = {"architecture": "standard", "activation_fn_str": "topk", "activation_fn_kwargs": {"k": 16}}
    old_config(saved(sae, tmp_path), **old)
    values = lab.read("resid2@END")
    torch.testing.assert_close(ht.sae.attach(lab, tmp_path, "resid2@END", False).encode(values), sae.encode(values))
    with pytest.raises(ht.InputError, match="which is the site resid2, not resid1"):
        ht.sae.attach(lab, tmp_path, "resid1")


def test_a_release_gives_its_sae_for_the_site(tmp_path, monkeypatch):
    """The hub is replaced by a folder."""
    from sae_lens.loading import pretrained_sae_loaders as loaders

    def download(repo_id, filename, **_):
        assert repo_id == "jbloom/GPT2-Small-SAEs-Reformatted"
        if not (tmp_path / filename).exists():
            raise loaders.EntryNotFoundError(filename)
        return str(tmp_path / filename)

    monkeypatch.setattr(loaders, "hf_hub_download", download)
    monkeypatch.setattr(tiny.model("gpt2"), "name_or_path", "gpt2")
    old_config(saved(sae := random_sae(), tmp_path / "blocks.2.hook_resid_pre"))
    for source in ("gpt2-small-res-jb", ht.sae.Release("gpt2-small-res-jb", "blocks.2.hook_resid_pre")):
        assert torch.equal(ht.sae.attach(tiny.lab(), source, "resid2@END").sae.W_dec, sae.W_dec)
    first = ht.run(hypothesis("gpt2-small-res-jb", features=range(SIZE))).checks[0].effects
    old_config(saved(random_sae(seed=1), tmp_path / "blocks.2.hook_resid_pre"))
    assert ht.run(hypothesis("gpt2-small-res-jb", features=range(SIZE))).checks[0].effects != first
    with pytest.raises(ht.InputError, match="SAELens cannot load gpt2-small-res-jb"):
        ht.sae.attach(tiny.lab(), "gpt2-small-res-jb", "resid1")


def hypothesis(sae, site="resid2@END", features=(1,), family="gpt2"):
    graph = nx.DiGraph()
    graph.add_node("mine", components=[site], sae=sae, features=features)
    return ht.Hypothesis("", model=tiny.model(family), tokenizer=tiny.TOKENIZER, task=tiny.task(12), graph=graph)


@pytest.mark.parametrize(
    ("settings", "use", "message"),
    [
        ({"width": 16}, {}, "reads vectors of width 16, and resid2@END has width 32"),
        ({"hook": "blocks.2.hook_resid_post"}, {}, "which is the site resid3, not resid2"),
        ({"hook": "model.layers.2.mlp"}, {}, "which is the site m2, not resid2"),
        ({"hook": "blocks.2.attn.hook_z"}, {"site": "a2"}, "hook_z, which is the site a2.z, not a2"),
        ({"hook": "blocks.2.hook_resid_mid"}, {}, "which is the site resid2.mid, not resid2"),
        ({"hook": "blocks.2.attn.hook_q"}, {}, "hook_q, which is not the stream"),
        ({"architecture": "abstopk", "k": 4}, {}, "architecture is 'abstopk'"),
        ({}, {"features": [SIZE]}, "no feature 48: its features are 0 to 47"),
    ],
)
def test_an_sae_that_does_not_fit_is_refused_before_weights_load(settings, use, message, tmp_path, monkeypatch):
    monkeypatch.setattr(ModelSource, "loaded", property(lambda _: pytest.fail("the weights were loaded")))
    for source in (sae := random_sae(**settings), saved(sae, tmp_path)):
        with pytest.raises(ht.InputError, match=f"node 'mine': .*{message}"):
            Session().plan("h", hypothesis(source, **use))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("gpt2-small-res-jd", "no folder gpt2-small-res-jd.*Did you mean 'gpt2-small-res-jb'"),
        ("saes/missing", "there is no folder .*saes/missing. If it is a hub repository, name the SAE's folder"),
        ("./missing", "there is no folder .*missing"),
        (".", "is not a folder that SAELens saved: it has no cfg.json"),
        ("jbloom/GPT2-Small-SAEs-Reformatted", "Type the name of its release: 'gpt2-small-res-jb'"),
        (ht.sae.Release("gpt2-small-res-jb", "blocks.2.hook_resid"), "Did you mean 'blocks.2.hook_resid_pre'"),
        ("gemma-scope-2b-pt-res", "do not single out an SAE for resid2"),
        (7, "an object with encode and decode, not 7"),
        (Wrapped(random_sae(width=16)), "cannot encode and decode vectors of width 32"),
    ],
)
def test_what_is_no_sae_is_named(source, message):
    with pytest.raises(ht.InputError, match=message):
        ht.sae.attach(tiny.lab(), source, "resid2")


@pytest.mark.parametrize(("name", "message"), [("cfg.json", "is not JSON"), ("sae_weights.safetensors", "cannot load")])
def test_a_damaged_folder_is_named(name, message, tmp_path):
    (saved(random_sae(), tmp_path) / name).write_text("cut short")
    with pytest.raises(ht.InputError, match=message):
        ht.sae.load(tmp_path)


def test_without_the_extra_a_folder_says_what_to_install_and_an_object_works(tmp_path, monkeypatch):
    sae = random_sae()
    saved(sae, tmp_path)
    monkeypatch.setitem(sys.modules, "sae_lens", None)
    with pytest.raises(ht.InputError, match="pip install 'sae-lens"):
        Session().plan("h", hypothesis(tmp_path))
    assert ht.sae.attach(tiny.lab(), Wrapped(sae), "resid2").size == SIZE


@tiny.each(tiny.VARIED)
def test_a_folder_is_measured_again_when_its_weights_change_and_only_then(family, tmp_path, monkeypatch):
    def effects():
        unhooked = ht.testing.tiny_model(family)  # other tests leave their libraries' hooks on the shared model
        check = ht.run(hypothesis(str(folder), features=range(SIZE)).replace(model=unhooked)).checks[0]
        assert check.error is None
        return check.effects

    folder = saved(random_sae(), tmp_path / "sae")
    first = effects()
    with monkeypatch.context() as patch:
        patch.setattr(sae_lens.SAE, "load_from_disk", lambda *_, **__: pytest.fail("it was measured again"))
        assert effects() == first
    saved(random_sae(seed=1), folder)
    assert effects() != first


def test_a_loaded_sae_is_measured_again_when_its_weights_change():
    sae = random_sae("topk", normalize_activations="layer_norm")
    first = ht.run(hypothesis(sae, features=range(SIZE))).checks[0]
    sae.W_dec.data *= 2
    second = ht.run(hypothesis(sae, features=range(SIZE))).checks[0]
    assert (first.error, second.error, first.effects != second.effects) == (None, None, True)
