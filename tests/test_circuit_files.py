"""Circuit files give the edges that were written, and writing loses nothing in silence."""

import json
import random
import subprocess
import sys
from collections import OrderedDict
from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import torch

import tiny
from hypotest.analysis.direction import Direction
from hypotest.core.errors import InputError
from hypotest.core.graph import circuit_of
from hypotest.core.hooks import hookimpl
from hypotest.data.circuits import readers
from hypotest.data.circuits.files import read_circuit, write_circuit
from hypotest.experiments.hypothesis import Hypothesis
from hypotest.runner.session import Session

MIB_IOI = Path(__file__).parents[2] / "shared/reference/mib_ioi_circuit.json"
CFG = {"n_layers": 2, "n_heads": 2, "parallel_attn_mlp": False, "d_model": 8}
SIZE = {"layers": 2, "heads": 2, "width": 8}
SENDERS = ["input", "a0.h0", "a0.h1", "m0", "a1.h0", "a1.h1", "m1"]
RECEIVERS = [
    *(name for n in (0, 1) for name in [*(f"a{n}.h{head}<{port}>" for port in "qkv" for head in (0, 1)), f"m{n}"]),
    "logits",
]
SCORES = {"input->a0.h1<q>": 0.5, "input->a0.h1<k>": -3.0, "a0.h1->m0": 1.0, "m0->a1.h0<v>": 0.25, "a1.h0->logits": 2.0}
NAMES = ["Resid Start->A0.1.Q", "Resid Start->A0.1.K", "A0.1->MLP 0", "MLP 0->A1.0.V", "A1.0->Resid End"]
TWICE = {"nodes": [{"id": "m0"}], "edges": [{"source": "m0", "target": "a1.h0", "into": port} for port in "qk"]}


def scores_of(graph):
    """Each edge by its MIB name."""
    return {
        f"{sender}->{receiver}{port}": data.get("score")
        for sender, receiver, data in graph.edges(data=True)
        for port in [f"<{letter}>" for letter in data.get("into", "")] or [""]
    }


def mib(scores=SCORES, kept=SCORES):
    return {"cfg": CFG, "nodes": {}, "edges": {n: {"score": s, "in_graph": n in kept} for n, s in scores.items()}}


def tensors(scores=SCORES, kept=SCORES, cfg=CFG):
    names = [[f"{sender}->{receiver}" for receiver in RECEIVERS] for sender in SENDERS]
    return {
        "cfg": cfg,
        "src_nodes": SENDERS,
        "dst_nodes": RECEIVERS,
        "edges_scores": torch.tensor([[scores.get(name, 0.0) for name in row] for row in names]),
        "edges_in_graph": torch.tensor([[name in kept for name in row] for row in names]),
        "nodes_in_graph": torch.ones(len(SENDERS), dtype=torch.bool),
    }


def acdc(mlp_input="hook_mlp_in", start="blocks.0.hook_resid_pre"):
    whole, head0, head1 = (None,), (None, None, 0), (None, None, 1)
    return OrderedDict(
        {
            ("blocks.1.hook_resid_post", whole, "blocks.1.attn.hook_result", head0): True,
            ("blocks.1.hook_resid_post", whole, "blocks.1.hook_mlp_out", whole): False,
            ("blocks.1.attn.hook_result", head0, "blocks.1.attn.hook_v", head0): True,
            ("blocks.1.attn.hook_v", head0, "blocks.1.hook_v_input", head0): True,
            ("blocks.1.hook_v_input", head0, "blocks.0.hook_mlp_out", whole): True,
            ("blocks.0.hook_mlp_out", whole, f"blocks.0.{mlp_input}", whole): True,
            (f"blocks.0.{mlp_input}", whole, "blocks.0.attn.hook_result", head1): True,
            ("blocks.0.hook_q_input", head1, start, whole): True,
            ("blocks.0.hook_k_input", head1, start, whole): True,
            ("blocks.0.hook_v_input", head1, "hook_pos_embed", whole): True,
        }
    )


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(name, content, **options):
        if isinstance(content, str):
            Path(name).write_bytes(content.encode())
        elif name.endswith(".json"):
            Path(name).write_text(json.dumps(content))
        else:
            torch.save(content, name)
        return read_circuit(name, **options)

    return read


FORMS = {
    "mib.json": mib({**SCORES, "m1->logits": 9.0}),
    "whole-nodes.json": {**mib(), "neurons": {"m0": [True] * 8, "m1": [False] * 8}},
    "whole-nodes.pt": {**tensors(), "neurons": torch.ones(7, 8)},
    "marks.json": {"edges": {name: {"in_graph": True} for name in SCORES}},
    "mib.pt": tensors({**SCORES, "m1->logits": 9.0}),
    "acdc.pth": acdc(),
    "older-acdc.pth": acdc("hook_resid_mid", "hook_embed"),
    "names.json": NAMES,
    "kept.json": {**dict.fromkeys(NAMES, True), "MLP 1->Resid End": False},
    "names.txt": "\ufeff# found today\r\n\r\n" + "\r\n".join(NAMES),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_format_gives_the_same_circuit(read, name):
    graph = read(name, FORMS[name])
    assert scores_of(graph).keys() == SCORES.keys()
    assert graph.graph["mlps"] == "ablated"


def test_a_graph_says_where_it_came_from_and_a_written_file_does_not(read, tmp_path):
    read("a.json", mib())
    graph = read_circuit(tmp_path / "a.json", top=np.int64(2))
    for name in ("b.graphml", "b.json"):
        write_circuit(graph, name)
        assert "a.json" not in Path(name).read_text()
    assert json.dumps([graph.graph["file"], graph.graph["top"]]) == '["a.json", 2]'
    assert "top" not in read("c.json", nx.node_link_data(graph, edges="edges")).graph


def test_an_acdc_port_that_is_cut_from_its_head_takes_no_edge(read):
    head = (None, None, 0)
    cut = acdc() | {("blocks.1.attn.hook_v", head, "blocks.1.hook_v_input", head): False}
    assert scores_of(read("a.pth", cut)).keys() == SCORES.keys() - {"m0->a1.h0<v>"}


def planned(graph, family):
    model, task = tiny.model(family), tiny.task()
    hypothesis = Hypothesis("A.", model=model, tokenizer=tiny.TOKENIZER, task=task, graph=graph, claims=["necessary"])
    return Session().plan("circuit", hypothesis)


@pytest.mark.parametrize(("family", "parallel"), [("gpt2", False), ("gpt_neox", True)])
def test_a_cfg_must_fit_the_model_in_all_but_its_width(read, family, parallel):
    cfg = {"n_layers": tiny.LAYERS, "n_heads": tiny.HEADS, "parallel_attn_mlp": parallel, "d_model": 1}
    edges = mib({"a1.h0->logits": 1.0})
    assert planned(read("a.json", {**edges, "cfg": cfg}), family).checks
    for change in ({"parallel_attn_mlp": not parallel}, {"n_layers": 2}, {"n_heads": 2}):
        with pytest.raises(InputError, match=r"the circuit is of a model with .* --model"):
            planned(read("a.json", {**edges, "cfg": cfg | change}), family)


@pytest.mark.parametrize(
    ("name", "content", "top"),
    [("a.pth", acdc(), None), ("a.json", {f"{sender}->logits": 1.0 for sender in SENDERS}, 3)],
)
def test_a_file_without_a_cfg_can_still_show_that_it_is_of_another_model(read, name, content, top):
    with pytest.raises(InputError, match="a model with 2 layers, and this model has 3 layers"):
        planned(read(name, content, top=top), "gpt2")


def test_ports_are_one_edge_unless_their_scores_differ(read):
    assert read("a.json", NAMES).edges["input", "a0.h1"] == {"into": "qk"}
    assert read("a.json", ["MLP 0->A1.0"]).edges["m0", "a1.h0"] == {"into": "qkv"}
    assert scores_of(read("a.json", mib())) == SCORES


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", mib({"m1->logits": float("nan"), **SCORES}, kept=["a0.h1->m0"])),
        ("a.pt", tensors({"m1->logits": float("nan"), "m1->m0": 99.0, "a1.h0->a1.h1<q>": 99.0, **SCORES}, kept=[])),
        ("a.json", dict(zip(NAMES, SCORES.values(), strict=True))),
    ],
)
def test_top_takes_the_largest_absolute_scores_of_real_edges(read, name, content):
    assert scores_of(read(name, content, top=2)) == {"input->a0.h1<k>": -3.0, "a1.h0->logits": 2.0}


def test_a_parallel_block_has_no_edge_from_its_heads_to_its_mlp(read):
    graph = read("a.pt", tensors(cfg={**CFG, "parallel_attn_mlp": True}))
    assert scores_of(graph).keys() == SCORES.keys() - {"a0.h1->m0"}
    assert graph.graph == {**SIZE, "parallel": True, "mlps": "ablated", "file": "a.pt"}


@pytest.mark.parametrize("seed", range(5))
def test_a_random_circuit_survives_each_format_in_turn(read, seed):
    rng = random.Random(seed)
    scores = {f"{sender}->{receiver}": rng.gauss(0, 1) for sender in SENDERS for receiver in RECEIVERS}
    first = graph = read("start.pt", tensors(scores, kept=[]), top=20)
    assert len(scores_of(first)) == 20
    for name in ("a.json", "b.graphml", "c.json"):
        write_circuit(graph, name)
        graph = read_circuit(name)
        assert scores_of(graph) == scores_of(first)
        assert graph.graph == {**SIZE, "parallel": False, "mlps": "ablated", "file": name}
    best = scores_of(read_circuit("start.pt", top=5))
    assert scores_of(read_circuit("b.graphml", top=5)) == best
    assert not list(nx.isolates(read_circuit("b.graphml", top=5)))


def hypothesis_graph():
    graph = nx.DiGraph(mlps="ablated")
    graph.add_node("movers <1>", components=["a1.h0", "a1.h1"], at=["S2", "END"], redundant=True, depends_on=[])
    graph.add_node("a0.h0", at=3, sign="-", note="[a note]")
    graph.add_node("resid1", sae="folder", features=[7, 9], clamp=0.5)
    graph.add_edge("a0.h0", "movers <1>", into="kv", sign=1)
    graph.add_edge("movers <1>", "logits")
    return graph


def same(read, written):
    del read.graph["file"]
    return nx.utils.graphs_equal(read, written)


def test_graphml_and_node_link_json_hold_a_whole_hypothesis(read):
    graph = hypothesis_graph()
    write_circuit(graph, "a.graphml")
    assert same(read_circuit("a.graphml"), graph)
    for edges in ("edges", "links"):
        assert same(read("a.json", nx.node_link_data(graph, edges=edges)), graph)
    assert nx.utils.graphs_equal(graph, hypothesis_graph())


def test_graphml_takes_numpy_values(tmp_path):
    graph = nx.DiGraph([("resid1", "logits", {"score": np.float32(0.5)})])
    graph.add_node("resid1", sae="folder", features=[np.int64(7)])
    write_circuit(graph, tmp_path / "a.graphml")
    assert same(read_circuit(tmp_path / "a.graphml"), graph)


def test_graphml_from_an_editor_keeps_its_defaults_and_sheds_its_layout(read):
    text = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
        <key id="0" for="node" attr.name="x" attr.type="double"/>
        <key id="1" for="edge" attr.name="into" attr.type="string"><default>v</default></key>
        <graph edgedefault="directed"><node id="m0"><data key="0">4.5</data></node><node id="a1.h0"/>
        <edge id="e0" source="m0" target="a1.h0"/></graph></graphml>"""
    assert same(read("a.graphml", text), nx.DiGraph([("m0", "a1.h0", {"into": "v"})]))


def test_mib_json_spells_out_groups_and_layers(tmp_path):
    graph = nx.DiGraph([("early", "a1", {"into": "k"}), ("a1", "logits")])
    graph.add_node("early", components=["m0", "0.1"])
    write_circuit(graph, tmp_path / "a.json", **SIZE)
    written = json.loads((tmp_path / "a.json").read_text())
    edges = [f"{sender}->a1.h{head}<k>" for sender in ("m0", "a0.h1") for head in (0, 1)]
    assert written == {
        "cfg": CFG,
        "nodes": {name: {"in_graph": name not in ("input", "a0.h0", "m1")} for name in [*SENDERS, "logits"]},
        "edges": {name: {"score": 0.0, "in_graph": True} for name in [*edges, "a1.h0->logits", "a1.h1->logits"]},
    }
    assert graph.graph == {}


@pytest.mark.parametrize(
    ("name", "node", "attributes", "message"),
    [
        ("a.json", "m0", {"at": "END"}, "cannot hold the position of m0@END"),
        ("a.json", "m0", {"sign": "-"}, "cannot hold sign= on node 'm0'"),
        ("a.json", "resid1", {}, "cannot hold the residual stream"),
        ("a.json", "a1.h1", {}, "a1.h1 is on none"),
        ("a.json", "a1.h2", {}, "the model has no a1.h2"),
        ("a.json", "m0", {"components": ["a0.h0"]}, "takes the MLPs as given"),
        ("a.graphml", "resid1", {"direction": Direction()}, "direction of node 'resid1' is a Direction"),
        ("a.dot", "m0", {}, "unknown extension '.dot'"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, name, node, attributes, message):
    graph = nx.DiGraph([("m0", "logits")])
    graph.add_node(node, **attributes)
    with pytest.raises(InputError, match=message):
        write_circuit(graph, tmp_path / name, **SIZE)
    assert not list(tmp_path.iterdir())


def test_mib_json_asks_for_the_dimensions_that_it_lacks(tmp_path):
    with pytest.raises(InputError, match="Pass heads=, width="):
        write_circuit(nx.DiGraph([("m0", "logits")]), tmp_path / "a.json", layers=2)


@pytest.mark.parametrize(
    ("name", "content", "top", "message"),
    [
        ("a.json", mib(kept=[]), None, "a.json: it has scores, but marks no edge as kept. Pass top="),
        ("a.json", {"MLP 0->Resid End": 0.5}, None, "Pass top="),
        ("a.json", mib({"m0->m1": 0.0}, kept=[]), None, "keeps no edge"),
        ("a.json", NAMES, 2, "no scores"),
        ("a.pth", acdc(), 2, "no scores"),
        ("a.json", mib(), 6, "more than the 5 edges"),
        ("a.json", mib(), 0, "top is a number of edges"),
        ("a.json", mib({"m0->m1": "high"}), None, "edge 'm0->m1': a score is a number"),
        ("a.json", {"edges": {"m0->m1": {"in_graph": "no"}}}, None, "in_graph is true or false"),
        ("a.json", {"edges": {"m0->m1": {"ingraph": False}}}, None, "Did you mean 'in_graph'"),
        ("a.json", {**mib(), "nodes": {"m0": {"neurons": [True, False]}}}, None, "only some neurons"),
        ("a.json", {**mib(), "nodes": {"m0": {"neurons": [False, False]}}}, None, "only some neurons of m0"),
        ("a.json", {**mib(), "neurons": {"m0": [True, False]}}, None, "only some neurons of m0"),
        ("a.json", {**mib(), "neurons": {"m0": [3, 5]}}, 2, "only some neurons of m0"),
        ("a.json", {**mib(), "neurons": ["m0.n3"]}, None, "a mask of neurons"),
        ("a.pt", {**tensors(), "neurons": torch.eye(7, 8)}, None, "only some neurons"),
        ("a.pt", {**tensors(), "neurons_in_graph": torch.zeros(7, 8).bool()}, None, "only some neurons"),
        ("a.json", [*NAMES, NAMES[2]], None, "from a0.h1 to m0 is listed 2 times"),
        ("a.json", {**TWICE, "multigraph": False}, None, "one would be lost"),
        ("a.json", {**mib(), "cfg": {"n_layers": "2"}}, None, "n_layers is a whole number"),
        ("a.json", ["m0->m1", "m1->m0"], None, "cycle"),
        ("a.json", ["Resid End->MLP 0"], None, "the sender comes first"),
        ("a.json", ["m0->m1<q>"], None, "only heads have ports"),
        ("a.json", ["m0<q>->m1"], None, "only heads have ports"),
        ("a.json", ["a0.h0<q>->m1"], None, "the sender comes first"),
        ("a.json", '{"edges": {', None, "a.json: the JSON .* is not valid"),
        ("a.json", {"prompts": []}, None, "no known circuit format"),
        ("a.json", nx.node_link_data(nx.Graph([("m0", "m1")]), edges="edges"), None, "undirected"),
        ("a.json", {"nodes": [{"id": "m0"}], "edges": [{"from": "m0"}]}, None, "node-link JSON needs"),
        ("a.json", {"nodes": [{"id": "m0", "sing": "-"}], "edges": []}, None, "Did you mean 'sign'"),
        ("a.txt", "m0->m1\n\nm1->Block 3", None, "a.txt: line 3: edge 'm1->Block 3': .* is not a site"),
        ("a.graphml", "<graphml", None, "not valid GraphML"),
        ("a.pt", "", None, "damaged"),
        ("a.pt", {**tensors(), "edges_scores": torch.zeros(3, 3)}, None, "7 src_nodes by 15 dst_nodes"),
        ("a.pth", acdc("hook_mlp_pre"), None, "unknown hook 'hook_mlp_pre'"),
        ("a.yaml", "edges: []", None, "no known circuit format"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_errors_name_the_cause(read, name, content, top, message):
    with pytest.raises(InputError, match=message):
        read(name, content, top=top)


def test_missing_and_oversized_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        read_circuit(tmp_path / "a.pt")
    with (tmp_path / "a.pt").open("wb") as file:
        file.truncate(readers.MAX_MEGABYTES * 10**6 + 1)
    with pytest.raises(InputError, match="the limit for such a file is 300 MB"):
        read_circuit(tmp_path / "a.pt")


def test_a_pickled_object_is_never_built(read):
    class LeavesAFile:
        def __reduce__(self):
            return open, ("built", "w")

    with pytest.raises(InputError, match="never unpickles"):
        read("a.pt", {**tensors(), "cfg": LeavesAFile()})
    assert not Path("built").exists()


def test_a_plugin_reads_its_own_format_and_leaves_the_others(read):
    class Chains:
        @hookimpl
        def hypotest_read_circuit(self, path):
            return nx.path_graph(path.read_text().split(), nx.DiGraph) if path.suffix == ".chain" else None

    graph = read("a.chain", "input m0 logits", plugins=[Chains()])
    assert list(graph.edges) == [("input", "m0"), ("m0", "logits")]
    assert scores_of(read("a.json", mib(), plugins=[Chains()])) == SCORES


def test_the_readers_import_no_torch():
    code = "import sys, hypotest.data.circuits.readers; print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.skipif(not MIB_IOI.exists(), reason="MIB's IOI circuit is not part of the project")
def test_the_mib_ioi_circuit_is_written_back_as_it_came(tmp_path):
    graph = read_circuit(MIB_IOI)
    assert (len(graph), graph.number_of_edges(), graph.graph["layers"]) == (81, 756, 12)
    assert circuit_of(graph).complete
    write_circuit(graph, tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text()) == json.loads(MIB_IOI.read_text())
