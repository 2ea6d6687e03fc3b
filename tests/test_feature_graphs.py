"""Features as nodes of a graph: their edits against plain hooks, and verdicts on a model whose graph is known."""

import re
from collections import defaultdict
from dataclasses import replace
from functools import cache

import networkx as nx
import numpy as np
import pytest
import torch

import hypotest as ht
import tiny
from hypotest.core.graph import circuit_of
from hypotest.core.record import Record
from hypotest.data.graph_key import graph_key
from hypotest.report.page import page_html
from hypotest.runner.session import Session
from hypotest.testing import cascade
from hypotest_plugins import SAEClamping

TOY, SIZE = cascade.Cascade(hidden=0.3), 24


@cache
def cross_layer():
    """Random transcoders for the tiny model, each of which writes to its own MLP and all later ones."""
    generator = torch.Generator().manual_seed(0)

    def drawn(*shape):
        return 0.2 * torch.randn(shape, generator=generator)

    shapes = {n: [(SIZE, tiny.WIDTH), (SIZE,), (SIZE, 3 - n, tiny.WIDTH), (tiny.WIDTH,)] for n in range(3)}
    return ht.sae.Transcoders({n: ht.sae.Transcoder(*(drawn(*s) for s in shapes[n])) for n in shapes})


def feature_graph(*edges, **nodes):
    """Each node is a site and its features, or with None its error."""
    graph = nx.DiGraph(edges)
    for name, (site, features) in nodes.items():
        graph.add_node(name, components=[site], transcoder=cross_layer(), features=features, error=not features)
    return graph


def planned(graph, claims, backend="auto", **settings):
    settings = {"model": tiny.model("gpt2"), "tokenizer": tiny.TOKENIZER, "task": tiny.task(24)} | settings
    plan = Session(save=False).plan("", ht.Hypothesis("", graph=graph, claims=claims, backend=backend, **settings))
    return plan.lab.select(range(3)), {(c.claim, c.subject): c for _, c in plan.checks if c.has_threshold}


class ByHand:
    """One row of the tiny GPT-2 with plain hooks."""

    def __init__(self, plain, row):
        self.plain, self.row = plain, row
        self.runs = {on: self.run({}, on)[1] for on in ("clean", "corrupt")}

    def run(self, hooks, on="clean"):
        logits, seen = self.plain.forward(self.plain.prompt(self.row, on), hooks)
        return float(
            logits[-1, self.plain.ids(self.row["answer"])] - logits[-1, self.plain.ids(self.row["foil"])]
        ), seen

    def before(self, seen, layer):
        coder = cross_layer().layers[layer]
        return self.plain.blocks[layer].ln_2.forward(seen["mid", layer]) @ coder.encoder.double().T + coder.encoder_bias

    def written(self, seen, layer, to, features=slice(None)):
        """[tokens, width]"""
        rows = cross_layer().layers[layer].decoder[features, to - layer].double()
        return self.before(seen, layer).relu()[:, features] @ rows

    def error(self, seen, layer, output=None):
        output = seen["mlp", layer] if output is None else output
        return output - sum(self.written(seen, earlier, layer) for earlier in range(layer + 1))

    def setting(self, hooks, layer, features, source, token=-1, own=None):
        def hook(output, seen, to):
            theirs = 0 if source is None else self.written(source, layer, to, features)
            output[token] += (theirs - self.written(own or seen, layer, to, features))[token]

        for to in range(layer, 3):
            hooks["mlp", to].append(lambda output, seen, to=to: hook(output, seen, to))
        return hooks

    def held(self, on, *layers):
        """Hooks that keep these MLPs' errors as they are without edits."""

        def hook(output, seen, to):
            output[-1] += (self.error(self.runs[on], to) - self.error(seen, to, output))[-1]

        return defaultdict(list, {("mlp", to): [lambda x, seen, to=to: hook(x, seen, to)] for to in layers})

    def frozen(self, *kinds):
        hooks = defaultdict(list)
        for key in ((kind, layer) for kind in kinds for layer in range(3)):
            hooks[key].append(lambda x, _, key=key: x.copy_(self.runs["clean"][key]))
        return hooks


def assert_measures(lab, check, by_hand):
    plain = tiny.oracle("gpt2", lab)
    expected = [by_hand(ByHand(plain, row)) for row in plain.rows[:3]]
    assert np.abs(expected).max() > 1e-3
    tiny.assert_close(check.measure(lab, [check.candidate])[0], expected)


@pytest.mark.parametrize("backend", ["packed", pytest.param("trace", marks=pytest.mark.slow)])
def test_features_and_errors_of_cross_layer_transcoders_are_set_as_with_plain_hooks(backend):
    early, late = list(range(8)), list(range(4, 14))
    graph = feature_graph(a=("m0@END", early), b=("m1@END", late), c=("m2@END", None))
    lab, checks = planned(graph, None, backend)

    def moved(hand, on, source):
        def error(output, seen):
            output[-1] += (hand.error(hand.runs[source], 2) - hand.error(seen, 2, output))[-1]

        hooks = hand.held(on, 1)
        hooks["mlp", 2].append(error)
        hand.setting(hand.setting(hooks, 0, early, hand.runs[source]), 1, late, hand.runs[source])
        return hand.run(hooks, on)[0] - hand.run({}, on)[0]

    def isolated(hand, kept, error=True):
        """Each MLP's output is put together from its parts."""

        def hook(output, seen, to):
            total = hand.error(hand.runs["clean" if error and to == 2 else "corrupt"], to)
            for layer, feature in np.ndindex(to + 1, SIZE):
                run = seen if feature in kept.get(layer, ()) else hand.runs["corrupt"]
                total = total + hand.written(run, layer, to, [feature])
            output[-1] = total[-1]

        return hand.run({("mlp", to): [lambda x, seen, to=to: hook(x, seen, to)] for to in range(3)})[0]

    whole = {0: early, 1: late}
    for key, by_hand in {
        ("contributes", "positive features"): lambda hand: moved(hand, "corrupt", "clean"),
        ("necessary", "all features"): lambda hand: -moved(hand, "clean", "corrupt"),
        ("sufficient", "all features"): lambda hand: isolated(hand, whole) - isolated(hand, {}, False),
        ("minimal", "c"): lambda hand: isolated(hand, whole) - isolated(hand, whole, False),
    }.items():
        assert_measures(lab, checks[key], by_hand)


@pytest.mark.parametrize("backend", ["packed", pytest.param("trace", marks=pytest.mark.slow)])
def test_edges_equal_path_patching_with_plain_hooks(backend):
    some = list(range(10))
    edges = [("a", "b"), ("far", "b"), ("a", "logits"), ("a", "m2@END"), ("a1.h2@END", "b"), ("input@A", "b")]
    graph = feature_graph(*edges, a=("m0@END", some), far=("m0@A", some), b=("m1@END", some))
    lab, checks = planned(graph, ["wired"], backend)

    def sent(hand, token=-1, frozen=("z", "mlp"), source="corrupt"):
        runs = hand.runs
        return hand.run(hand.setting(hand.frozen(*frozen), 0, some, runs.get(source), token, runs["clean"]))

    def patched(hand, site, *frozen):
        hand.plain.copy(hooks := hand.frozen(*frozen), hand.row, [ht.Site.parse(site)], hand.runs["corrupt"])
        return hand.run(hooks)[1]

    def received(hand, path):
        return hand.run(hand.setting(hand.held("clean", 2), 1, some, path))[0]

    def into_mlp(hand):
        stream = sent(hand)[1]["mid", 2]
        return hand.run({("mlp in", 2): [lambda x, _: x[-1].copy_(stream[-1])]})[0]

    for subject, metric in {
        "a -> b": lambda hand: received(hand, sent(hand)[1]),
        "far -> b": lambda hand: received(hand, sent(hand, hand.plain.where(hand.row, "A"), ["mlp"])[1]),
        "a -> logits": lambda hand: sent(hand)[0],
        "a -> m2@END": into_mlp,
        "a1.h2@END -> b": lambda hand: received(hand, patched(hand, "a1.h2@END", "z", "mlp")),
        "input@A -> b": lambda hand: received(hand, patched(hand, "input@A", "mlp")),
    }.items():
        assert_measures(lab, checks["wired", subject], lambda hand, metric=metric: hand.run({})[0] - metric(hand))

    def fall(hand, path, activation):
        return (activation(hand.before(hand.runs["clean"], 1)) - activation(hand.before(path, 1)))[-1, some]

    moved = checks["wired", "a -> b, on the receiver"]
    assert_measures(lab, moved, lambda hand: float(fall(hand, sent(hand)[1], torch.relu).abs().sum()))
    hands = [ByHand(tiny.oracle("gpt2", lab), row) for row in lab.task.rows[:3]]
    weights = [float(fall(hand, sent(hand, source="zero")[1], torch.clone).sum()) for hand in hands]
    assert checks["wired", "a -> b"].notes(lab).data["edge"]["measured"] == pytest.approx(np.mean(weights), abs=1e-4)


def judged(graph, claims=None, toy=TOY, **settings):
    settings = {"model": toy.model, "tokenizer": cascade.TOKENIZER, "task": cascade.task(), "prompts": 128} | settings
    return ht.run(ht.Hypothesis("", graph=graph, claims=claims, **settings), save=False)


def test_the_cascade_has_the_features_and_the_effects_that_it_is_built_to_have():
    def run(*causes):
        ids = cascade.TOKENIZER.convert_tokens_to_ids(["<s>", *causes, *cascade.WORDS[3:13], "?"])
        with TOY.model.transformer.h[1].mlp.act.register_forward_hook(lambda _, __, output: seen.append(output[0, -1])):
            yes, no = TOY.model(torch.tensor([ids])).logits[
                0, -1, cascade.TOKENIZER.convert_tokens_to_ids(["yes", "no"])
            ]
        return float(yes - no) * cascade.PRESENT / cascade.GAP

    seen = []
    base = run("-", "-", "-")
    for cause, share in enumerate(TOY.shares):
        assert run(f"w{cause}", "-", "-") - base == pytest.approx(share, abs=1e-4)
        risen = {TOY.features("late")[cause], TOY.features("late", "idle")[cause], cascade.FEATURES + cause}
        assert set((seen[-1] - seen[0] > 1).nonzero()[:, 0].tolist()) == risen


@pytest.mark.slow
def test_the_true_graph_survives_and_the_report_has_its_errors_share_and_its_weights():
    result = judged(TOY.graph(error=True))
    assert (result.verdict, result.untested) == ("survived", [])
    assert result.claims == ["contributes", "necessary", "sufficient", "minimal", "wired"]
    assert "The error terms at its sites carry about 0.30 of the gap, and the whole sites 1.00." in result.reason
    checks = {check.subject: check for check in result.checks}
    assert checks["error"].estimate == pytest.approx(TOY.hidden, abs=0.01)
    present = np.mean(["w0" in prompt.clean.split() for prompt in result.task.prompts[:32]])
    edge = checks["early 0 -> late 0"].data["edge"]
    assert (edge["predicted"], edge["measured"]) == pytest.approx((cascade.PRESENT, present), abs=1e-4)
    page = page_html(Record(hypotheses=[result], versions=defaultdict(str)))
    cells = re.findall(r">([\d.]+)</td>", page.partition("<td>early 0 -&gt; late 0</td>")[2])
    assert [float(cell) for cell in cells[:2]] == pytest.approx([cascade.PRESENT, present], abs=1e-3)
    assert "A square box is what their dictionary misses." in page


@pytest.mark.slow
def test_sufficiency_is_withheld_where_it_would_say_little():
    hiding = replace(TOY, hidden=0.85)
    graph = hiding.graph(error=True).subgraph(["late 0", "late 1", "late 2", "error"])
    assert "the features add 0.15 of the gap" in judged(graph, ["sufficient"], hiding).reason
    TOY.add(everything := nx.DiGraph(), "all", "early", list(range(cascade.FEATURES)))
    assert "nearly every feature" in judged(everything, ["sufficient"]).reason
    TOY.add(late := nx.DiGraph(), "late", "late", TOY.features("late"))
    strict = [SAEClamping(least_share=1.5)]
    assert "sites carry 1.00 of the gap, which is under 1.5" in judged(late, ["sufficient"], experiments=strict).reason


@pytest.mark.slow
def test_without_corrupt_prompts_features_are_zeroed_and_an_error_alone_faces_random_changes():
    task = ht.Task(
        [{name: cell for name, cell in row.items() if name != "corrupt"} for row in cascade.task().take(200)]
    )
    result = judged(TOY.graph(error=True), task=task)
    assert result.verdict == "survived" and "are zeroed" in result.scope
    result = judged(TOY.graph(error=True).subgraph(["error", "logits"]), ["contributes", "wired"])
    assert result.verdict == "survived"
    assert {check.controls.name for check in result.checks if check.controls} == {"random changes of the same norm"}


@pytest.mark.slow
def test_generated_text_is_judged_for_fluency():
    graph = feature_graph(("a", "b"), a=("m0@END:", [1]), b=("m1@END:", [2]))
    lab, checks = planned(graph, None, metric=ht.Generated(lambda text, _: len(text), max_new_tokens=2))
    assert {claim for claim, subject in checks if "fluency" in subject} == {"contributes", "necessary"}
    for check in checks.values():
        assert np.isfinite(check.measure(lab, [check.candidate])).all() and check.notes_on(lab)


@pytest.mark.slow
def test_the_experiment_keeps_the_contract_on_a_graph():
    graph = feature_graph(("a", "b"), ("b", "logits"), a=("m0@END", [*range(4)]), b=("m1@END", [3, 4, 5]))
    ht.testing.check_experiment(SAEClamping(), graph)


def test_a_control_that_does_not_change_takes_the_change_of_its_feature():
    toy, task = replace(TOY, hidden=0), cascade.task().take(32)
    rows = [{**row, "corrupt": " ".join(["-"] * 3 + row["clean"].split()[3:])} for row in task]
    lab = ht.Lab(toy.model, ht.Task(rows), tokenizer=cascade.TOKENIZER)
    matching = ht.sae.Matching(
        ht.sae.attach_transcoder(lab, toy.transcoders, "m1@END"), toy.features("late")[0], "corrupt"
    )
    assert (len(matching.changed), len(matching.pool()), matching.shortage) == (6, 19, None)
    own, other = (
        lab.read("m1@END", edits=matching.clamp(f)) - lab.read("m1@END")
        for f in (matching.features, matching.pool()[-1])
    )
    tiny.assert_close(other, -own.norm(dim=1, keepdim=True) * matching.sae.rows(matching.pool()[-1])[0])


def test_a_count_lets_the_plan_be_made_without_choosing_the_features():
    calls = []
    graph = feature_graph(a=("m0@END", lambda: calls.append(1) or [4, 5, 6]))
    graph.nodes["a"]["count"] = 2
    lab, checks = planned(graph, ["minimal"])
    assert not calls and [subject for _, subject in checks] == ["member 1 in a", "member 2 in a"]
    with pytest.raises(ht.InputError, match="count=2, and 3 features"):
        checks["minimal", "member 1 in a"].measure(lab, [0])


def test_a_graphs_key_has_its_features_and_errors_and_not_its_dictionary():
    graphs = [feature_graph(a=("m0@END", features)) for features in ([1], [1], [2], None)]
    graphs[1].nodes["a"]["transcoder"] = "folder"
    keys = [graph_key(circuit_of(graph)) for graph in graphs]
    assert keys[0] == keys[1] and len(set(keys)) == 3


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"components": ["m0", "m1"]}, "each site has its own features"),
        ({"features": {"m1": [1]}}, "names m1, which is not one of the node's sites"),
        ({"components": ["m0", "m1"], "features": {"m1": [1]}}, "lists none for m0"),
        ({"components": ["resid1"]}, "go on MLPs"),
        ({"error": True}, "an error node has no features"),
        ({"sae": "folder"}, "cannot go on one node"),
        ({"features": [SIZE]}, f"transcoder has no feature {SIZE}"),
        ({"components": ["m0@END", "m0@-2:"]}, "share a token"),
    ],
)
def test_a_bad_node_is_refused(attributes, message):
    graph = feature_graph(a=("m0@END", [1]))
    graph.nodes["a"].update(attributes)
    with pytest.raises(ht.InputError, match=message):
        lab, checks = planned(graph, ["necessary"])
        checks["necessary", "all features"].measure(lab, [None])


def test_a_cross_layer_feature_counts_once():
    """The first layer's features write what the second MLP computes from them, but for the share that is hidden."""
    (_, writes), (later_reads, later_writes) = TOY._weights("early"), TOY._weights("late")
    carried, own = (writes @ later_reads.T).clamp(min=0).round() @ later_writes, TOY.transcoders.layers
    first = replace(own[0], decoder=torch.stack([writes, carried], dim=1))
    across = ht.sae.Transcoders({0: first, 1: replace(own[1], encoder=0 * later_reads)})
    effects = []
    for transcoders in (TOY.transcoders, across):
        graph = nx.DiGraph()
        graph.add_node("m0@END", transcoder=transcoders, features=TOY.features("early")[:2])
        effects.append(
            [c.estimate for c in judged(graph, ["contributes", "necessary"], prompts=16).checks if not c.controls]
        )
    assert effects[1] == pytest.approx((1 - TOY.hidden) * np.array(effects[0]), abs=1e-3) and min(effects[0]) > 0.3
    graph.add_node("m1@END", transcoder=across, error=True)
    graph.add_edge("m0@END", "m1@END")
    assert "cannot be told apart" in judged(graph, ["wired"], prompts=16).reason


def test_features_get_no_credit_from_a_negative_clamp_or_from_an_error_node():
    graph = nx.DiGraph()
    graph.add_node("m1@END", transcoder=TOY.transcoders, features=TOY.features("late")[:1], clamp=-50)
    assert "steers the model" in judged(graph, ["necessary"], prompts=16).reason
    toy, graph = cascade.Cascade(hidden=0.97, noise=0.0003), nx.DiGraph()
    graph.add_node("m1@END", transcoder=toy.transcoders, features=toy.features("late"))
    graph.add_node("error", components=["m1@END"], transcoder=toy.transcoders, error=True)
    result = judged(graph, ["contributes", "necessary"], toy, prompts=16)
    assert all("add 0.03 to the error nodes" in check.reason for check in result.checks)
