"""Attribution graphs against plain autograd on the Hugging Face model, with hooks that freeze it."""

from dataclasses import replace

import pytest
import torch

import hypotest as ht
from hypotest.analysis.attribution_graphs import influence
from hypotest.models.families import FAMILIES
from hypotest.testing.tiny import LAYERS, WIDTH, tiny_model, tiny_task, word_tokenizer

SIZE = 12


def random_transcoders(layers=range(LAYERS), cross=False, skip=False, reads="input"):
    generator = torch.Generator().manual_seed(1)

    def drawn(*shape):
        return 0.2 * torch.randn(shape, generator=generator)

    return ht.sae.Transcoders(
        {
            layer: ht.sae.Transcoder(
                *(drawn(SIZE, WIDTH), drawn(SIZE) - 0.6, drawn(SIZE, LAYERS - layer if cross else 1, WIDTH)),
                drawn(WIDTH),
                skip=drawn(WIDTH, WIDTH) if skip else None,
                reads=reads,
            )
            for layer in layers
        }
    )


def lab_of(family="gpt2", task=None):
    return ht.Lab(tiny_model(family), task or tiny_task(), tokenizer=word_tokenizer())


class Plain:
    """One prompt's run, in which gradients pass no pattern, no norm's scale and no MLP.

    `senders` has each node's vectors by (layer, or -1 for the embeddings), and `values` each feature's and logit's
    value before its activation function.
    """

    def __init__(self, family, transcoders, ids, monkeypatch):
        model, paths = tiny_model(family), next(one for one in FAMILIES if one.model_type == family)
        self.transcoders, self.written, self.inputs = transcoders.layers, {}, {}
        for name, module in model.named_modules():
            if "Norm" in type(module).__name__ and not name.endswith(
                ("q_norm", "k_norm", "q_layernorm", "k_layernorm")
            ):
                module.register_forward_hook(self.frozen_norm)
        model.get_input_embeddings().register_forward_hook(lambda _, __, out: self.written.setdefault(-1, out))
        for layer, block in enumerate(model.get_submodule(paths.blocks)):
            reader = block.get_submodule(paths.mlp_norm or paths.mlp)
            if getattr(transcoders.layers.get(layer), "reads", "") == "input":
                reader = block.get_submodule(paths.mlp)
            reader.register_forward_pre_hook(lambda _, given, layer=layer: self.inputs.update({layer: given[0][0]}))
            block.get_submodule(paths.mlp_end).register_forward_hook(lambda _, __, out, n=layer: self.cut(n, out))
        model.get_output_embeddings().register_forward_hook(lambda _, __, out: setattr(self, "logits", out[0, -1]))
        softmax = torch.nn.functional.softmax
        with monkeypatch.context() as patched:
            patched.setattr(torch.nn.functional, "softmax", lambda *a, **k: softmax(*a, **k).detach())
            model(torch.tensor([ids]))

    @staticmethod
    def frozen_norm(module, given, output):
        x = given[0] - given[0].mean(-1, keepdim=True) if "LayerNorm" in type(module).__name__ else given[0]
        bias = getattr(module, "bias", None)
        gain_over_scale = ((output if bias is None else output - bias) / x).detach()
        return output.detach() + (x - x.detach()) * gain_over_scale

    def cut(self, layer, output):
        one = self.transcoders.get(layer)
        self.written[layer] = output.detach().requires_grad_()
        skipped = torch.zeros(1) if one is None or one.skip is None else self.inputs[layer] @ one.skip.T
        return self.written[layer] + skipped - skipped.detach()

    def before_activation(self, layer):
        return self.inputs[layer] @ self.transcoders[layer].encoder.T + self.transcoders[layer].encoder_bias

    @torch.no_grad()
    def vectors(self, node, token):
        """What the node writes at this token, by layer."""
        if node.kind == "token":
            return {-1: self.written[-1][0, token]}
        if not token:
            return {}
        if node.kind == "feature":
            activation = self.before_activation(node.layer)[token, node.number].relu()
            return dict(enumerate(activation * self.transcoders[node.layer].decoder[node.number], node.layer))
        error = self.written[node.layer][0, token].clone()
        for layer, one in self.transcoders.items():
            if 0 <= node.layer - layer < one.outputs:
                error -= self.before_activation(layer)[token].relu() @ one.decoder[:, node.layer - layer]
            if layer == node.layer:
                error -= one.decoder_bias + (0 if one.skip is None else one.skip @ self.inputs[layer][token])
        return {node.layer: error}

    def weights(self, nodes, output, senders=None):
        """[receivers, senders]. `output` gives a logit node's value, and `senders` each node's vectors."""
        written = torch.zeros(len(nodes), LAYERS + 1, *self.written[-1].shape[1:])
        for number, node in enumerate(nodes):
            for layer, vector in ({} if node.kind == "logit" else (senders or self.vectors)(node, node.place)).items():
                written[number, layer + 1, node.place] = vector
        weights, places = torch.zeros(len(nodes), len(nodes)), [self.written[n] for n in range(-1, LAYERS)]
        for number, node in enumerate(nodes):
            if node.kind in ("feature", "logit"):
                value = (
                    output(node)
                    if node.kind == "logit"
                    else self.before_activation(node.layer)[node.place, node.number]
                )
                gradients = torch.autograd.grad(value, places, retain_graph=True, materialize_grads=True)
                weights[number] = written.flatten(1) @ torch.cat(gradients).flatten()
        return weights


def assert_matches_autograd(family, transcoders, monkeypatch):
    lab = lab_of(family)
    graph = ht.attribution_graph(lab, transcoders, row=1)
    plain = Plain(family, transcoders, lab.prompts.encoded[1].prompts["clean"], monkeypatch)
    active = [
        [n, t + 1, f] for n in transcoders.layers for t, f in (plain.before_activation(n)[1:] > 0).nonzero().tolist()
    ]
    assert [[node.layer, node.place, node.number] for node in graph.nodes if node.kind == "feature"] == active
    expected = plain.weights(graph.nodes, lambda node: plain.logits[node.number] - plain.logits.mean())
    assert expected.abs().max() > 0.1
    torch.testing.assert_close(graph.weights, expected, atol=1e-4, rtol=1e-3)


COMMON = ["gpt2", "llama", "gemma2", "gpt_neox"]
RARE = [pytest.param(one.model_type, marks=pytest.mark.slow) for one in FAMILIES if one.model_type not in COMMON]


@pytest.mark.parametrize("family", [*COMMON, *RARE])
def test_every_family_matches_autograd(family, monkeypatch):
    assert_matches_autograd(family, random_transcoders(cross=True, skip=True), monkeypatch)


@pytest.mark.parametrize("options", [{}, {"reads": "stream", "skip": True}, {"layers": [0, 2], "cross": True}])
def test_other_transcoders_match_autograd(options, monkeypatch):
    assert_matches_autograd("gpt2", random_transcoders(**options), monkeypatch)


def test_the_edges_into_a_node_and_its_bias_sum_to_its_value():
    """Llama has no biases, and with the first token's MLPs out of reach nothing else is left out."""
    model, transcoders = tiny_model("llama"), random_transcoders(cross=True, skip=True)
    model.get_input_embeddings().weight.data[0] = 0
    for one in transcoders.layers.values():
        one.decoder_bias.zero_()
    lab = ht.Lab(model, tiny_task(), tokenizer=word_tokenizer())
    graph, logits = ht.attribution_graph(lab, transcoders, row=0), lab.logits(lab.read("logits", rows=[0]))[0]
    for node, total in zip(graph.nodes, graph.weights.sum(1).tolist(), strict=True):
        if node.kind == "feature":
            assert total + transcoders.layers[node.layer].encoder_bias[node.number] == pytest.approx(
                node.activation, abs=1e-4
            )
        if node.kind == "logit":
            assert total == pytest.approx(float(logits[node.number] - logits.mean()), abs=1e-4)


def lined_up_task():
    rows = [("w1 w2 w3", "w1 w7 w3"), ("w4 w5 w3", "w4 w9 w3"), ("w8 w6 w2", "w8 w1 w2")]
    return ht.Task(
        {"clean": c, "corrupt": x, "answer": f"w{n}", "foil": "w20", "@A": 1} for n, (c, x) in enumerate(rows)
    )


def test_over_a_task_weights_and_changes_are_means(monkeypatch):
    lab, transcoders = lab_of("gpt2", lined_up_task()), random_transcoders(cross=True, skip=True)
    graph, weights, changes = ht.attribution_graph(lab, transcoders), 0, 0
    assert graph.viewer["positions"] == ["BOS", "0", "A", "END"]
    for row in lab.prompts.encoded:
        clean, corrupt = (Plain("gpt2", transcoders, row.prompts[on], monkeypatch) for on in ("clean", "corrupt"))
        metric = clean.logits[row.answers[0][0]] - clean.logits[row.foils[0][0]]
        own, other = (clean.weights(graph.nodes, lambda _, m=metric: m, run.vectors) for run in (clean, corrupt))
        active = [
            n.kind != "feature"
            or any(run.before_activation(n.layer)[n.place, n.number] > 0 for run in (clean, corrupt))
            for n in graph.nodes
        ]
        weights, changes = weights + own / 3, changes + (own - other) * torch.tensor(active)[:, None] / 3
    torch.testing.assert_close(graph.weights, weights, atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(graph.changes, changes, atol=1e-4, rtol=1e-3)
    assert all(node.place > 1 for node in graph.pruned().nodes if node.kind == "feature")


def test_ragged_prompts_meet_at_names_and_offsets():
    graph = ht.attribution_graph(lab_of(), random_transcoders(), layers=[1, 2], at="A,END", max_features=9)
    features = [node for node in graph.nodes if node.kind == "feature"]
    assert {"A", "A+1", "B", "END"} < set(graph.viewer["positions"])
    assert len(features) == 9 < graph.active
    assert {node.site(graph.viewer["positions"]) for node in features} <= {"m1@A", "m2@A", "m1@END", "m2@END"}


def test_a_cap_keeps_the_features_of_most_direct_influence_with_their_weights():
    lab, transcoders = lab_of(), random_transcoders()
    whole, capped = (ht.attribution_graph(lab, transcoders, row=1, max_features=most) for most in (None, 5))
    kept = [[node.name for node in whole.nodes].index(node.name) for node in capped.nodes]
    direct = whole.outputs @ (whole.weights.abs() / whole.weights.abs().sum(1, keepdim=True).clamp(min=1e-9))
    assert kept[:5] == sorted(direct[: whole.active].topk(5).indices.tolist())
    torch.testing.assert_close(capped.weights, whole.weights[kept][:, kept])


def test_influence_and_pruning_by_hand():
    """Two features, an error, a token and a logit. The second feature has a hundredth of the logit's input."""
    weights = torch.zeros(5, 5)
    weights[0, 2:4], weights[1, 3], weights[4, :3] = torch.tensor([1.0, -3.0]), 2.0, torch.tensor([-80.0, 1.0, 19.0])
    outputs, features, fixed = torch.eye(5)[4], torch.arange(5) < 2, torch.arange(5) > 2
    assert influence.influence(influence.shares(weights), outputs).tolist() == pytest.approx([0.8, 0.01, 0.39, 0.61, 0])
    nodes, edges = influence.pruned(weights, outputs, features, fixed, 0.9, 0.85)
    assert nodes.tolist() == [True, False, True, True, True]
    assert edges.nonzero().tolist() == [[0, 2], [0, 3], [4, 0]]


@pytest.mark.parametrize("row", [None, 1])
def test_a_saved_graph_reads_back(row, tmp_path):
    lab, transcoders = lab_of(), random_transcoders([1, 2])
    pruned = ht.attribution_graph(lab, transcoders, row=row).pruned()
    pruned.save(tmp_path / "graph.json")
    made, read = pruned.to_networkx(), ht.read_circuit(tmp_path / "graph.json", transcoder=transcoders)
    assert dict(read.nodes) == dict(made.nodes)
    assert set(read.edges(data="weight")) == set(made.edges(data="weight"))
    ht.attribution_graphs.check_fits(read, lab.select([1]))
    other = replace(
        transcoders, layers={n: replace(own, encoder=-own.encoder) for n, own in transcoders.layers.items()}
    )
    with pytest.raises(ht.InputError, match="made with another transcoder"):
        ht.attribution_graphs.check_fits(ht.read_circuit(tmp_path / "graph.json", transcoder=other), lab.select([1]))


def test_discovered_groups_have_the_graphs_weights():
    hypothesis, transcoders = ht.testing.tiny.tiny_hypothesis(), random_transcoders(cross=True)
    lab = ht.Lab(hypothesis.model, hypothesis.task.take(8), tokenizer=hypothesis.tokenizer)
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr("hypotest.analysis.discovery.features.LEAST_NODE", 0)
        patched.setattr("hypotest.analysis.discovery.features.LEAST_EDGE", -9)
        found = ht.discovery.feature_graph(lab, transcoders, at=["A", "END"], nodes=6, features=3)
    whole = ht.attribution_graph(lab, transcoders, at=["A", "END"])
    sites = [(node.site(whole.viewer["positions"]), node.number) for node in whole.nodes]
    members = {
        name: [sites.index((f"{n['components'][0]}@{n['at']}", f)) for f in n["features"]] if n else [-1]
        for name, n in found.nodes(data=True)
    }
    assert len(found) > 3
    for sender, receiver, weight in found.edges(data="weight"):
        assert weight == pytest.approx(float(whole.weights[members[receiver]][:, members[sender]].sum()), 1e-3, 1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_features": 0}, "max_features"),
        ({"at": "nowhere"}, "position"),
        ({"layers": []}, "empty"),
        ({"layers": 7}, "m7|7"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ht.InputError, match=message):
        ht.attribution_graph(lab_of(), random_transcoders(), **options)


def test_a_task_needs_a_metric_of_one_prediction():
    with pytest.raises(ht.InputError, match="several tokens"):
        ht.attribution_graph(lab_of(task=tiny_task(long_answers=True)), random_transcoders())
    with pytest.raises(ht.InputError, match="no gradient"):
        ht.attribution_graph(lab_of().on_texts(["w1 w2", "w3"]), random_transcoders())
