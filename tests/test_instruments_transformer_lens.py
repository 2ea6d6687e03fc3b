"""Each instrument that TransformerLens also has, against it, on a tiny random model of each family."""

import copy
import random
from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.nn import functional

import hypotest as ht
import tiny
from hypotest.analysis import instruments
from hypotest.analysis.instruments.attention import repeated_tokens

pytest.importorskip("transformer_lens")
from transformer_lens import head_detector, patching
from transformer_lens.model_bridge import TransformerBridge
from transformer_lens.tools.analysis.attribution_patching import EdgeAttributionConfig, attribution_patch
from transformer_lens.tools.analysis.direct_logit_attribution import direct_logit_attribution

ANSWER, FOIL = tiny.TOKENIZER.convert_tokens_to_ids(["w3", "w8"])
HEADS = [f"a{layer}.h{head}" for layer in range(tiny.LAYERS) for head in range(tiny.HEADS)]


def difference(logits):
    return (logits[..., -1, ANSWER] - logits[..., -1, FOIL]).mean(-1)


def close(ours, theirs):
    np.testing.assert_allclose(ours, torch.as_tensor(theirs).detach(), rtol=1e-3, atol=2e-4)


@pytest.fixture(scope="module", params=tiny.BASIC)
def both(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    copy.deepcopy(tiny.model(request.param)).save_pretrained(folder)
    tiny.TOKENIZER.save_pretrained(folder)
    model = TransformerBridge.boot_transformers(str(folder), device="cpu")
    model.enable_compatibility_mode(disable_warnings=True)
    rng, rows = random.Random(0), []
    for _ in range(3):
        *words, other = rng.sample(tiny.WORDS, 5)
        corrupt = [words[0], other, *words[2:]]
        rows.append({"clean": " ".join(words), "corrupt": " ".join(corrupt), "answer": "w3", "foil": "w8"})
    lab = ht.Lab(folder, ht.Task(rows))
    both = SimpleNamespace(lab=lab, model=model.eval(), llama=request.param == "llama", ids={}, cache={}, score={})
    for on in ("clean", "corrupt"):
        both.ids[on] = torch.tensor([row.prompts[on] for row in lab.prompts.encoded])
        with torch.no_grad():
            logits, both.cache[on] = model.run_with_cache(both.ids[on])
        both.score[on] = difference(logits)
    both.gap = float(both.score["clean"] - both.score["corrupt"])
    return both


@pytest.mark.parametrize(
    ("ours", "theirs", "direction"),
    [
        (instruments.patch_heads, patching.get_act_patch_attn_head_out_all_pos, "denoise"),
        (instruments.patch_heads, patching.get_act_patch_attn_head_out_all_pos, "noise"),
        (instruments.patch_stream, patching.get_act_patch_resid_pre, "denoise"),
        (instruments.patch_by_position, patching.get_act_patch_attn_head_out_by_pos, "noise"),
        (instruments.patch_mlps, patching.get_act_patch_mlp_out, "denoise"),
    ],
)
@torch.no_grad()
def test_sweeps(both, ours, theirs, direction):
    on, source, sign = ("corrupt", "clean", 1) if direction == "denoise" else ("clean", "corrupt", -1)
    expected = sign * (theirs(both.model, both.ids[on], both.cache[source], difference) - both.score[on]) / both.gap
    if ours is instruments.patch_mlps:
        close(ours(both.lab, "END").values, expected[:, -1])
    else:
        close(ours(both.lab, direction=direction).values, expected.movedim(1, -1).flatten(0, -2))


@torch.no_grad()
def test_direct_paths(both):
    caches, port = both.cache.values(), "q" if both.llama else "k"  # TransformerLens patches a whole group's keys
    ours = instruments.patch_paths(both.lab, "a2.h1", port, through_mlps=False, direction="denoise")
    theirs = patching.get_act_patch_direct_path(
        both.model, both.ids["corrupt"], *caches, difference, src_layer=0, src_head=3, component=port, verbose=False
    )
    close(ours["a0.h3"], (theirs[2, 1] - both.score["corrupt"]) / both.gap)


def name_of(node):
    head = f"a{node.layer}.h{node.head}"
    names = {"embed": "input", "attn_head_out": head, "logits": "logits"}
    return f"m{node.layer}" if "mlp" in node.kind else names.get(node.kind, f"{head}<{node.kind[0]}>")


def test_edge_attribution(both):
    if both.llama:
        pytest.skip("TransformerLens has no edges for grouped keys and values")
    theirs = attribution_patch(both.model, *both.ids.values(), difference, EdgeAttributionConfig("edge"))
    edges = defaultdict(float)
    for (sender, receiver), score in theirs.edge_scores.items():
        edges[f"{name_of(sender)} -> {name_of(receiver)}"] += score / both.gap
    ours = instruments.attribute_edges(both.lab, verify=0)
    assert set(ours.names) == set(edges)
    close(ours.values, [edges[name] for name in ours.names])


def test_node_attribution(both):
    theirs = attribution_patch(both.model, *both.ids.values(), difference, EdgeAttributionConfig("node"))
    ours = instruments.attribute_nodes(both.lab, by_position=True, verify=0)
    nodes = {(name_of(node), node.position): score / both.gap for node, score in theirs.node_scores.items()}
    close(ours.values, [[nodes[site, position] for position in range(5)] for site in ours.axes["site"]])


@torch.no_grad()
def test_direct_logit_attribution(both):
    ours = instruments.attribute_logits(both.lab)
    answers = torch.tensor([ANSWER] * 3), torch.tensor([FOIL] * 3)
    heads, parts = (
        direct_logit_attribution(both.model, both.ids["clean"], *answers, unit=u) for u in ("head", "component")
    )
    close([ours[head] for head in HEADS], heads.attribution.mean(1)[: len(HEADS)])
    close(ours["m1"], parts.attribution[parts.labels.index("1_mlp_out")].mean())


@torch.no_grad()
def test_the_logit_lens(both):
    logits = both.model.unembed(both.model.ln_final(both.cache["clean"].accumulated_resid()))
    close(instruments.logit_lens(both.lab).values, difference(logits))
    grid, best = instruments.lens_tokens(both.lab, row=1), logits[:, 1].softmax(-1).max(-1)
    close(grid.values, best.values)
    assert grid.columns["token"][2].tolist() == list(map(repr, tiny.TOKENIZER.convert_ids_to_tokens(best.indices[2])))


@pytest.mark.parametrize(
    ("ours", "name", "queries"),
    [
        (instruments.induction_scores, "induction_head", slice(7, None)),
        (instruments.duplicate_token_scores, "duplicate_token_head", slice(7, None)),
        (instruments.previous_token_scores, "previous_token_head", slice(2, None)),
    ],
)
@torch.no_grad()
def test_head_scores(both, ours, name, queries):
    ids = torch.tensor(list(repeated_tokens(both.lab, 3, 6)))
    wanted = getattr(head_detector, f"get_{name}_detection_pattern")(ids[:1])
    patterns = both.model.run_with_cache(ids)[1].stack_activation("pattern")
    close(ours(both.lab, sequences=3, length=6).values, (patterns * wanted).sum(-1)[..., queries].mean((1, 3)))


def test_attention(both):
    theirs = both.cache["clean"].stack_activation("pattern")
    close(np.nan_to_num(instruments.attention_pattern(both.lab, "a1.h2", row=2).values), theirs[1, 2, 2])
    close(instruments.attention_between(both.lab, key=1).values, theirs[..., -1, 2].mean(1))


@torch.no_grad()
def test_circuits_of_weights(both):
    model, weights = both.model, instruments.head_weights(both.lab, "a1.h2")
    close(weights.qk * (tiny.WIDTH / tiny.HEADS) ** 0.5, model.QK[1, 2].AB)
    close(weights.ov, model.OV[1, 2].AB)
    ids = tiny.TOKENIZER.convert_tokens_to_ids(["w1", "w5", "w9"])
    embedded = (functional.rms_norm if both.llama else functional.layer_norm)(model.W_E[ids], [tiny.WIDTH])
    expected = embedded @ weights.qk @ embedded.T
    close(instruments.qk_circuit(both.lab, "a1.h2", ["w1 w5", "w9"], bare=True).values, expected)
    expected = embedded @ model.OV[1, 2].AB @ model.W_U[:, ids]
    close(instruments.ov_circuit(both.lab, "a1.h2", ["w1 w5", "w9"], bare=True).values, expected)
    eigenvalues = (model.W_E @ model.OV @ model.W_U).eigenvalues
    close(instruments.copying_scores(both.lab, bare=True).values, eigenvalues.sum(-1).real / eigenvalues.abs().sum(-1))
    for port in "qkv":
        expected = model.all_composition_scores(port.upper()).scores[:2, :, 2, 3]
        close(instruments.composition_scores(both.lab, "a2.h3", port).values, expected)
