"""Transcoders' files, against plain hooks on the model's modules and against SAELens's forward pass."""

import json
import shutil
from fnmatch import fnmatch
from pathlib import Path

import cloudpickle
import huggingface_hub
import networkx as nx
import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file

import hypotest as ht
import tiny
from hypotest.analysis.sae import hub
from hypotest.analysis.sae.stored import Stored
from hypotest.core.digests import digest
from hypotest.models.source import ModelSource
from hypotest.runner.session import Session

SIZE, WIDTH, LAYERS = 40, tiny.WIDTH, tiny.lab().architecture.layers


def noise(seed, *shape):
    return 0.3 * torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def weights(seed, skip=False, outputs=(), width=WIDTH):
    shapes = {"W_enc": (SIZE, width), "b_enc": (SIZE,), "W_dec": (SIZE, *outputs, width), "b_dec": (width,)}
    shapes |= {"W_skip": (width, width)} if skip else {}
    return {name: noise(10 * seed + index, *shape) for index, (name, shape) in enumerate(shapes.items())}


def configured(folder, kind="transcoder_set", reads="mlp.hook_in", writes="hook_mlp_out", **more):
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"model_kind": kind, "feature_input_hook": reads, "feature_output_hook": writes}
    (folder / "config.yaml").write_text(yaml.safe_dump(settings | more))
    return folder


def per_layer(folder, layers=LAYERS, seed=0, skip=False, width=WIDTH, extra=None, **settings):
    configured(folder, **settings)
    for layer in range(layers):
        save_file(weights(seed + layer, skip, width=width) | (extra or {}), folder / f"layer_{layer}.safetensors")
    return folder


def cross_layer(folder, layers=LAYERS):
    configured(folder, "cross_layer_transcoder", "hook_resid_mid")
    for layer in range(layers):
        named = weights(layer, outputs=[layers - layer]) | {"threshold": torch.full([SIZE], 0.5)}
        named = {f"{name}_{layer}": weight for name, weight in named.items()}
        save_file({f"W_dec_{layer}": named.pop(f"W_dec_{layer}")}, folder / f"W_dec_{layer}.safetensors")
        save_file(named, folder / f"W_enc_{layer}.safetensors")
    return folder


def sparsified(folder, module="h.1.mlp", run=None, skip=False, **settings):
    (own := folder / module).mkdir(parents=True)
    names = {"W_enc": "encoder.weight", "b_enc": "encoder.bias"}
    save_file({names.get(name, name): w for name, w in weights(1, skip).items()}, own / "sae.safetensors")
    (own / "cfg.json").write_text(json.dumps({"d_in": WIDTH, "num_latents": SIZE, "k": 5} | settings))
    (folder / "config.json").write_text(json.dumps(run or {}))
    return own


def from_sae_lens(architecture="transcoder", layer=1, hook="mlp.hook_in", metadata=None, **settings):
    hooks = {"hook_name": f"blocks.{layer}.{hook}", "hook_name_out": f"blocks.{layer}.hook_mlp_out"}
    config = {"architecture": architecture, "d_in": WIDTH, "d_out": WIDTH, "d_sae": SIZE, "apply_b_dec_to_input": False}
    made = pytest.importorskip("sae_lens").SAE.from_dict(config | settings | {"metadata": hooks | (metadata or {})})
    for index, weight in enumerate(made.parameters()):
        weight.data = noise(index + layer, *weight.shape)
    return made.requires_grad_(False)


def hooked(family, lab, layer=1):
    """At each prompt's last token: the stream before the MLP, the MLP's input, and what it adds to the stream."""
    model, names, seen = tiny.model(family), lab.model.family, {"stream": [], "input": [], "output": []}
    block = model.get_submodule(f"{names.blocks}.{layer}")
    norm, mlp, end = map(block.get_submodule, (names.mlp_norm or names.mlp, names.mlp, names.mlp_end))
    with (
        norm.register_forward_pre_hook(lambda _, given: seen["stream"].append(given[0][0, -1])),
        mlp.register_forward_pre_hook(lambda _, given: seen["input"].append(given[0][0, -1])),
        end.register_forward_hook(lambda _, __, output: seen["output"].append(output[0, -1])),
        torch.no_grad(),
    ):
        for row in lab.prompts.encoded:
            model(torch.tensor([row.prompts["clean"]], device=model.device))
    return {name: torch.stack(values).cpu() for name, values in seen.items()}


def assert_gives(attached, activations, error):
    tiny.assert_close(attached.encode(attached.tokens.values), activations)
    tiny.assert_close(attached.encode(attached.tokens.values, [7, 2]), activations[:, [7, 2]])
    tiny.assert_close(ht.sae.error(attached).values, error)
    assert 0 < activations.count_nonzero() < activations.numel()


def top(values, k):
    return values * (values >= values.sort(descending=True).values[:, k - 1, None])


@pytest.mark.parametrize(
    ("family", "hook", "form"),
    [
        *((family, "mlp.hook_in", "input") for family in tiny.VARIED),
        ("llama", "hook_resid_mid", "stream"),
        ("gpt2", "ln2.hook_normalized", "input"),
        ("gemma2", "ln2.hook_normalized", "unit"),
    ],
)
def test_a_skip_transcoder_reads_its_hook_and_writes_what_the_mlp_adds(family, hook, form, tmp_path):
    lab, own = tiny.lab(family, rows=3), weights(1, skip=True)
    seen = hooked(family, lab)
    inputs = torch.nn.functional.rms_norm(seen["stream"], [WIDTH], eps=1e-6) if form == "unit" else seen[form]
    activations = (inputs @ own["W_enc"].T + own["b_enc"]).relu()
    output = activations @ own["W_dec"] + own["b_dec"] + inputs @ own["W_skip"].T
    attached = ht.sae.attach_transcoder(lab, per_layer(tmp_path, skip=True, reads=hook), "m1@END")
    assert_gives(attached, activations, seen["output"] - output)


@pytest.mark.parametrize(
    ("settings", "function"),
    [
        ({"extra": {"activation_function.threshold": torch.tensor(0.7)}}, lambda x: x * (x > 0.7)),
        ({"extra": {"activation_function.threshold": torch.full([SIZE], -0.3)}}, lambda x: x * (x > -0.3)),
        ({"activation": "topk", "k": 35}, lambda x: top(x, 35)),
        ({"extra": {"k": torch.tensor(3)}}, lambda x: top(x, 3)),
    ],
)
def test_circuit_tracers_activation_functions(settings, function, tmp_path):
    seen, own = hooked("gpt2", lab := tiny.lab()), weights(1)
    activations = function(seen["input"] @ own["W_enc"].T + own["b_enc"])
    attached = ht.sae.attach_transcoder(lab, per_layer(tmp_path, **settings), "m1@END")
    assert_gives(attached, activations, seen["output"] - activations @ own["W_dec"] - own["b_dec"])


def test_a_cross_layer_reconstruction_sums_the_earlier_layers(tmp_path):
    lab, output = tiny.lab(), weights(2)["b_dec"]
    for layer in range(3):
        seen, own = hooked("gpt2", lab, layer), weights(layer, outputs=[LAYERS - layer])
        activations = torch.threshold(seen["stream"] @ own["W_enc"].T + own["b_enc"], 0.5, 0)
        output = output + activations @ own["W_dec"][:, 2 - layer]
    attached = ht.sae.attach_transcoder(lab, cross_layer(tmp_path), "m2@END")
    assert_gives(attached, activations, seen["output"] - output)
    assert [str(site) for site in attached.writers[1].writes] == [f"m{layer}@END" for layer in range(1, LAYERS)]


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        *((name, {}) for name in ("transcoder", "skip_transcoder", "jumprelu_transcoder", "jumprelu_skip_transcoder")),
        ("topk_skip_transcoder", {"k": 30}),
        ("topk_transcoder", {"k": 5, "rescale_acts_by_decoder_norm": True}),
    ],
)
def test_sae_lens_transcoders_match_their_own_forward_pass(architecture, settings, tmp_path):
    seen, made = hooked("gpt2", lab := tiny.lab()), [from_sae_lens(architecture, n, **settings) for n in (0, 1)]
    for name, one in zip("ab", made, strict=True):
        one.save_model(tmp_path / name)
    for source in (made[1], made, tmp_path / "b", str(tmp_path), [tmp_path / "a", tmp_path / "b"]):
        attached = ht.sae.attach_transcoder(lab, source, "m1@END")
        assert_gives(attached, made[1].encode(seen["input"]), seen["output"] - made[1](seen["input"]))


def test_sae_lens_normalized_hook_on_a_layer_norm_needs_to_say_whether_it_was_folded():
    seen, hook = hooked("gpt2", lab := tiny.lab()), "ln2.hook_normalized"
    with pytest.raises(ht.InputError, match="before a LayerNorm's gain or after it"):
        ht.sae.attach_transcoder(lab, from_sae_lens(hook=hook), "m1@END")
    unit = torch.nn.functional.layer_norm(seen["stream"], [WIDTH])
    for name in (hook, "mlp.hook_in"):
        made = from_sae_lens(hook=name, metadata={"model_from_pretrained_kwargs": {"fold_ln": True}})
        assert_gives(ht.sae.attach_transcoder(lab, made, "m1@END"), made.encode(unit), seen["output"] - made(unit))


@pytest.mark.parametrize("older", [False, True])
def test_sparsify_transcoders_subtract_their_bias_only_in_the_older_format(older, tmp_path):
    seen, own = hooked("gpt2", lab := tiny.lab()), weights(1, skip=True)
    folder = sparsified(tmp_path, skip=True, **({"run": {"transcode": True}} if older else {"transcode": True}))
    activations = top(((seen["input"] - older * own["b_dec"]) @ own["W_enc"].T + own["b_enc"]).relu(), 5)
    output = activations @ own["W_dec"] + own["b_dec"] + seen["input"] @ own["W_skip"].T
    for source in (folder, tmp_path):
        assert_gives(ht.sae.attach_transcoder(lab, source, "m1@END"), activations, seen["output"] - output)
    with pytest.raises(ht.InputError, match="a transcoder, not an SAE"):
        ht.sae.attach(lab, folder, "m1")


def test_a_sparsify_sae_subtracts_its_bias(tmp_path):
    pytest.importorskip("sae_lens")
    values, own = hooked("gpt2", lab := tiny.lab())["output"], weights(1)
    activations = top(((values - own["b_dec"]) @ own["W_enc"].T + own["b_enc"]).relu(), 5)
    attached = ht.sae.attach(lab, folder := sparsified(tmp_path), "m1@END", centre=False)
    assert_gives(attached, activations, values - activations @ own["W_dec"] - own["b_dec"])
    with pytest.raises(ht.InputError, match="an SAE, not a transcoder"):
        ht.sae.attach_transcoder(lab, folder, "m1")
    with pytest.raises(ht.InputError, match="a norm lies between that and the site"):
        ht.sae.attach(tiny.lab("gemma2"), folder, "m1")


def test_only_the_layers_encoder_and_the_needed_decoder_rows_are_read_and_once(tmp_path, monkeypatch):
    read, original, lab = [], Stored.__getitem__, tiny.lab()
    monkeypatch.setattr(Stored, "__getitem__", lambda one, rows: read.append((one.key, rows)) or original(one, rows))
    ht.sae.validate_transcoder(folder := cross_layer(tmp_path), ht.Site("mlp", 1), lab.architecture, [3])
    assert not read
    for _ in range(2):
        attached = ht.sae.attach_transcoder(lab, folder, "m1@END")
    assert [key for key, _ in read] == ["W_enc_1", "b_enc_1", "b_dec_1", "threshold_1"]
    tiny.assert_close(attached.rows([9, 4]), weights(1, outputs=[LAYERS - 1])["W_dec"][[9, 4]])
    assert read[4:] == [("W_dec_1", [9, 4])]


def test_a_loaded_set_pickles_without_its_weights_and_moves_to_a_device(tmp_path):
    loaded = ht.sae.load_transcoders(per_layer(tmp_path))
    before, encoder = cloudpickle.dumps(loaded), loaded.layers[1].encoder
    assert cloudpickle.dumps(loaded) == before
    assert torch.equal(cloudpickle.loads(before).layers[1].encoder, encoder)
    for source in (loaded, ht.sae.Transcoders({1: loaded.layers[1]})):
        moved = ht.sae.load_transcoders(source, "meta").layers[1]
        assert (moved.encoder.is_meta, moved.rows([0]).is_meta) == (True, True)
    per_layer(tmp_path, seed=5, skip=True)
    with pytest.raises(ht.InputError, match="has changed since it was loaded"):
        loaded.layers[1].rows([0])


@pytest.mark.parametrize("given", [str, Path, ht.sae.load_transcoders])
def test_the_key_changes_with_the_weights_and_the_hooks_and_only_then(given, tmp_path):
    def key(**settings):
        return digest(ht.sae.Contents(given(per_layer(tmp_path / "set", **settings)), ht.Site("mlp"), lambda: [1]))

    assert key() == key()
    assert not key().foreign
    assert len({key().key, key(seed=1).key, key(reads="hook_resid_mid").key}) == 3


@pytest.fixture
def on_hub(tmp_path, monkeypatch):
    """A folder in place of the hub. Returns it, and the folder that downloads go to."""
    served, local = tmp_path / "hub", tmp_path / "downloads"

    def snapshot(repository, revision, allow_patterns):
        if not (root := served / repository / (revision or "main")).exists():
            raise OSError("404")
        for path in root.rglob("*.*"):
            if any(fnmatch(str(name := path.relative_to(root)), pattern) for pattern in allow_patterns):
                (local / repository / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, local / repository / name)
        return str(local / repository)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda name, path, revision: served / name / revision / path
    )
    yield served, local
    for cached in (hub.settings, hub.folder, hub.file):
        cached.cache_clear()


def test_hub_names(on_hub):
    (served, local), lab = on_hub, tiny.lab()
    per_layer(served / "me/sets/v2/small")
    per_layer(served / "me/sets/v2/other", model_name="google/gemma-2-2b")
    sparsified(served / "me/sparse/main", transcode=True)
    own = weights(1, skip=True)
    scope = {"w_enc": own["W_enc"].T, "w_dec": own["W_dec"], "affine_skip_connection": own["W_skip"].T}
    scope |= {"b_enc": own["b_enc"], "b_dec": own["b_dec"], "threshold": torch.zeros(SIZE)}
    save_file({name: weight.contiguous() for name, weight in scope.items()}, served / "me/sets/v2/params.safetensors")
    configured(served / "me/listed/main", transcoders=["hf://me/sets/params.safetensors?revision=v2"] * LAYERS)
    with pytest.raises(ht.InputError, match="was trained on google/gemma-2-2b"):
        ht.sae.attach_transcoder(lab, "me/sets/other@v2", "m1")
    with pytest.raises(ht.InputError, match="the hub did not give me/none"):
        ht.sae.attach_transcoder(lab, "me/none", "m1")
    assert not list(local.rglob("*.safetensors"))
    for name in ("me/sets/small@v2", "me/sparse", "me/sparse/h.1.mlp", "me/listed"):
        attached = ht.sae.attach_transcoder(lab, name, "m1")
        assert (attached.name, torch.equal(attached.transcoder.encoder.cpu(), own["W_enc"])) == (name, True)
    assert torch.equal(attached.transcoder.skip.cpu(), own["W_skip"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_name": "google/gemma-2-2b"}, "was trained on google/gemma-2-2b"),
        ({"layers": LAYERS + 1}, f"a set for {LAYERS + 1} layers, and the model has {LAYERS}"),
        ({"layers": 2}, "a set for 2 layers"),
        ({"prepend_bos": False}, "without a BOS token"),
    ],
)
def test_a_mismatch_is_refused_before_weights_load_unless_one_insists(settings, message, tmp_path, monkeypatch):
    folder, graph = per_layer(tmp_path, **settings), nx.DiGraph()
    assert message in ht.sae.attach_transcoder(tiny.lab(), folder, "m1", insist=True).mismatches[0]
    monkeypatch.setattr(ModelSource, "loaded", property(lambda _: pytest.fail("the weights were loaded")))
    graph.add_node("mine", components=["m1"])
    hypothesis = ht.Hypothesis("", model=tiny.model("gpt2"), tokenizer=tiny.TOKENIZER, task=tiny.task(12), graph=graph)
    with pytest.raises(ht.InputError, match=f"the transcoder .*{message}.*insist"):
        ht.sae.check_transcoder_use(folder, ht.Site("mlp", 1), Session().plan("h", hypothesis).hypothesis)


def damaged(folder, name, content):
    path = folder / name
    path.unlink() if content is None else path.write_text(content)
    return folder


def without(folder, key):
    path = folder / "layer_1.safetensors"
    tensors = {name: w.clone() for name, w in load_file(path).items() if name != key}
    save_file(tensors, path)
    return folder


@pytest.mark.parametrize(
    ("make", "family", "message"),
    [
        (lambda f: per_layer(f, width=16), "gpt2", "vectors of width 16, and m1 has width 32"),
        (lambda f: per_layer(f, layers=1), "gpt2", r"no transcoder for m1, only for layers \[0\]"),
        (lambda f: per_layer(f, reads="hook_resid_pre"), "gpt2", "unknown input hook of a transcoder"),
        (lambda f: per_layer(f, writes="hook_resid_post"), "gpt2", "unknown output hook of a transcoder"),
        (lambda f: per_layer(f, reads="hook_resid_mid"), "phi", "hook_resid_mid, and the model has none"),
        (lambda f: per_layer(f, writes="mlp.hook_out"), "gemma2", "before the norm that follows it"),
        (lambda f: per_layer(f, reads="ln2.hook_normalized"), "olmo2", "no norm before its MLPs"),
        (lambda f: per_layer(f, activation="topk"), "gpt2", "gives no k"),
        (lambda f: per_layer(f, extra={"gate": torch.ones(1)}), "gpt2", "holds 'gate', which is no part"),
        (lambda f: per_layer(f, extra={"b_dec": torch.ones(3)}), "gpt2", r"decoder_bias has the shape \[3\]"),
        (lambda f: per_layer(f, extra={"b_enc": torch.full([SIZE], torch.nan)}), "gpt2", "b_enc holds NaN"),
        (lambda f: without(per_layer(f), "W_dec"), "gpt2", "layer_1.safetensors: it has no W_dec"),
        (lambda f: damaged(per_layer(f), "layer_0.safetensors", "version https"), "gpt2", "cut short or a pointer"),
        (lambda f: damaged(per_layer(f), "config.yaml", "!!python/object:os.Foo {}"), "gpt2", "is not YAML"),
        (lambda f: configured(f, transcoders=["params.npz"]), "gpt2", "not safetensors files"),
        (lambda f: configured(f), "gpt2", "no files such as layer_0.safetensors"),
        (lambda f: cross_layer(f, LAYERS + 1), "gpt2", f"writes to m{LAYERS}, and the model has {LAYERS} layers"),
        (lambda f: damaged(cross_layer(f), "W_enc_0.safetensors", None), "gpt2", "lacks W_enc_0"),
        (lambda f: damaged(cross_layer(f), "W_dec_2.safetensors", None), "gpt2", "there is no file .*W_dec_2"),
        (lambda f: sparsified(f, "h.1", transcode=True), "gpt2", "a module that is not an MLP"),
        (lambda f: sparsified(f, "copy", transcode=True), "gpt2", "'copy' names no site"),
        (lambda f: sparsified(f, transcode=True, activation="groupmax"), "gpt2", "not of a plain top-k coder"),
        (lambda f: sparsified(f, "layers.1.mlp", transcode=True), "gemma2", "before the norm that follows it"),
        (lambda f: [from_sae_lens(), from_sae_lens()], "gpt2", "a second transcoder for layer 1"),
        (lambda f: [from_sae_lens(), from_sae_lens(layer=0, hook="hook_mlp_in")], "gpt2", "differ in hook_name"),
        (lambda f: from_sae_lens(metadata={"hook_name_out": None}), "gpt2", "the two sides of one MLP"),
        (lambda f: from_sae_lens(normalize_activations="layer_norm"), "gpt2", "rescales or shifts its input"),
        (lambda f: f, "gpt2", "holds no transcoders"),
        (lambda f: f / "missing", "gpt2", "there is no folder"),
        (lambda f: 7, "gpt2", "a list of those, not 7"),
    ],
)
def test_what_cannot_be_used_is_named_even_if_one_insists(make, family, message, tmp_path):
    with pytest.raises(ht.InputError, match=message):
        ht.sae.attach_transcoder(tiny.lab(family), make(tmp_path), "m1", insist=True)
