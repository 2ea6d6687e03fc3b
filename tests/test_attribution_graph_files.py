"""circuit-tracer's and Neuronpedia's JSON, and the commands that read and write graphs of features."""

import json
import runpy

import networkx as nx
import pytest
import torch
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

import hypotest as ht
from hypotest.cli import app
from hypotest.testing.tiny import LAYERS, WIDTH, tiny_hypothesis, tiny_model, word_tokenizer

LINKS = [
    ("E_3_1", "0_1_2", 2.0),
    ("E_3_1", "0_7_1", 1.0),
    ("0_7_1", "1_5_2", 3.0),
    ("0_1_2", "1_5_2", 0.5),
    ("0_7_1", "2_9_3", 4.0),
    ("0_1_2", "2_9_3", -1.0),
    ("1_5_2", "2_9_3", 6.0),
    ("0_1_2", "2_9_3", 0.25),  # from the error of layer 1, whose id is that of a feature of layer 0
    ("1_5_2", "4_8_3", 7.0),
    ("2_9_3", "4_8_3", 8.0),
]


def graph_file(folder, version=1, change=lambda data: None, **choices):
    def node(name, kind, layer, feature, **more):
        return {
            "node_id": name,
            "feature_type": kind,
            "layer": layer,
            "ctx_idx": int(name[-1]),
            "feature": feature,
        } | more

    paired = {"0_7_1": 35, "0_1_2": 2, "1_5_2": 26, "2_9_3": 75}
    nodes = [
        node(name, "cross layer transcoder", name[0], pair if version else int(name[2]), influence=1 - pair / 100)
        for name, pair in paired.items()
    ]
    nodes[0] |= {"clerp": "a <b>year", "activation": 2.5}
    nodes += [node("0_1_2", "mlp reconstruction error", "1", -1), node("E_0_0", "embedding", "E", 0)]
    nodes += [node("E_3_1", "embedding", "E", 1), node("4_8_3", "logit", "4", 8, token_prob=0.9)]
    data = {
        "metadata": {"scan": "tiny", "prompt": "w1 w2 w3", "prompt_tokens": ["<s>", "w1", "w2", "w3"]},
        "qParams": choices,
        "nodes": nodes,
        "links": [{"source": sender, "target": receiver, "weight": weight} for sender, receiver, weight in LINKS],
    }
    data["metadata"] |= {"schema_version": version} if version else {}
    change(data)
    (path := folder / "graph.json").write_text(json.dumps(data))
    return path


@pytest.mark.parametrize("version", [0, 1])
def test_a_file_is_read_whole(version, tmp_path):
    graph = ht.read_circuit(graph_file(tmp_path, version), transcoder="T")
    assert dict(graph.nodes(data="components")) == {
        **{"0_7_1": ["m0@0"], "0_1_2": ["m0@1"], "1_5_2": ["m1@1"], "2_9_3": ["m2@END"], "1_-1_2": ["m1@1"]},
        **{"E_0_0": ["input@BOS"], "E_3_1": ["input@0"], "4_8_3": ["logits"]},
    }
    assert [own for _, own in graph.nodes(data="features") if own] == [[7], [1], [5], [9]]
    assert (graph.nodes["0_7_1"]["label"], graph.nodes["1_-1_2"]["error"], graph.graph["layers"]) == (
        "a <b>year",
        True,
        3,
    )
    assert dict(graph.pred["2_9_3"]["0_1_2"]) == {"weight": -1} and graph["1_-1_2"]["2_9_3"] == {"weight": 0.25}
    assert len(graph.edges) == len(LINKS)


def test_paired_features_without_a_schema_or_usual_ids(tmp_path):
    def change(data):
        del data["metadata"]["schema_version"]
        data.update(nodes=[node | {"node_id": f"n{n}"} for n, node in enumerate(data["nodes"])], links=[])

    graph = ht.read_circuit(graph_file(tmp_path, change=change))
    assert [own for _, own in graph.nodes(data="features") if own] == [[7], [1], [5], [9]]


def test_a_chat_has_no_bos(tmp_path):
    path = graph_file(tmp_path, change=lambda data: data["metadata"].update(prompt_tokens=["<|im_start|>", *"abc"]))
    assert ht.read_circuit(path).graph["viewer"]["positions"] == ["0", "1", "2", "END"]


def test_supernodes_are_groups_whose_links_are_summed(tmp_path):
    path = graph_file(tmp_path, supernodes=[["early", "0_7_1", "0_1_2", "E_3_1"]], pinnedIds=["2_9_3"])
    graph = ht.read_circuit(path, transcoder="T")
    assert graph.nodes["early"]["features"] == {"m0@0": [7], "m0@1": [1]}
    assert (graph["early"]["1_5_2"]["weight"], graph["early (tokens)"]["early"]["weight"]) == (3.5, 3.0)
    assert set(ht.read_circuit(path, pinned=True)) == {"early", "early (tokens)", "2_9_3", "4_8_3"}
    assert set(ht.read_circuit(path, top=2, groups=False)) == {"2_9_3", "0_7_1", "4_8_3"}


def test_a_cycle_is_cut_with_a_warning_and_written_back_whole(tmp_path):
    path = graph_file(tmp_path, supernodes=[["ends", "0_7_1", "0_1_2", "2_9_3"]])
    with pytest.warns(UserWarning, match="1_5_2 -> ends"):
        graph = ht.read_circuit(path, transcoder="T")
    assert nx.is_directed_acyclic_graph(graph)
    ht.write_circuit(graph, copy := tmp_path / "copy.json")
    first, second = (ht.read_circuit(one, groups=False) for one in (path, copy))
    assert set(first.edges(data="weight")) == set(second.edges(data="weight"))
    assert dict(first.nodes) == dict(second.nodes)
    assert second.graph["viewer"]["supernodes"] == {"ends": ["0_7_1", "0_1_2", "2_9_3"]}


def test_a_written_hypothesis_keeps_its_groups_positions_and_weights(tmp_path):
    graph = nx.DiGraph()
    graph.add_node("years", components=["m0"], at="YY", transcoder="T", features=[3, 4])
    graph.add_node("later", components=["m1@END", "m2@END"], transcoder="T", features={"m1": [5], "m2": [6]})
    graph.add_weighted_edges_from([("years", "later", 2.0), ("later", "logits", -1.0)])
    with pytest.raises(ht.InputError, match="layers="):
        ht.write_circuit(graph, tmp_path / "own.json")
    ht.write_circuit(graph, tmp_path / "own.json", layers=3)
    read = ht.read_circuit(tmp_path / "own.json", transcoder="T")
    assert set(read.edges(data="weight")) == set(graph.edges(data="weight"))
    assert (read.nodes["years"]["components"], read.nodes["years"]["features"]) == (["m0@YY"], [3, 4])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data["nodes"][1].pop("ctx_idx"), r"nodes\.1\.ctx_idx"),
        (lambda data: data["nodes"][0].update(ctx_idx=9), "has 4 tokens"),
        (lambda data: data["nodes"][0].update(feature=7), "id or layer differs"),
        (lambda data: data["nodes"][0].update(feature_type="lorsa"), "unknown feature_type"),
        (lambda data: data["links"][0].update(source="nobody"), "not among"),
        (lambda data: data["links"][0].update(source="2_9_3"), "not into a later"),
        (lambda data: data["links"][0].update(weight=float("nan")), "finite"),
        (lambda data: data["metadata"].update(schema_version=2), "schema_version"),
        (lambda data: data["qParams"].update(supernodes=[["a", "0_7_1"], ["b", "0_7_1"]]), "two supernodes"),
    ],
)
def test_a_damaged_file(change, message, tmp_path):
    with pytest.raises(ht.InputError, match=message):
        ht.read_circuit(graph_file(tmp_path, change=change))


class Marker:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_pickled_graph_is_refused_unread(tmp_path):
    torch.save({"adjacency_matrix": torch.eye(2), "cfg": Marker(tmp_path / "ran")}, tmp_path / "graph.pt")
    with pytest.raises(ht.InputError, match="create_graph_files"):
        ht.read_circuit(tmp_path / "graph.pt")
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With the model `tiny`, the transcoders `coders`, and `pairs.jsonl`."""
    monkeypatch.chdir(tmp_path)
    tiny_model().save_pretrained("tiny")
    word_tokenizer().save_pretrained("tiny")
    (tmp_path / "coders").mkdir()
    generator = torch.Generator().manual_seed(0)
    for layer in range(LAYERS):
        shapes = {"W_enc": (12, WIDTH), "W_dec": (12, WIDTH), "b_enc": (12,), "b_dec": (WIDTH,)}
        weights = {name: 0.2 * torch.randn(shape, generator=generator) for name, shape in shapes.items()}
        save_file(weights, f"coders/layer_{layer}.safetensors")
    hooks = "feature_input_hook: mlp.hook_in\nfeature_output_hook: hook_mlp_out\n"
    (tmp_path / "coders/config.yaml").write_text(f"model_kind: transcoder_set\n{hooks}")
    rows = [{"clean": f"w1 w2 w{n}", "corrupt": f"w{n} w2 w{n}", "answer": "w4", "foil": "w5"} for n in range(2, 30)]
    rows += [row | {"clean": row["clean"].replace("w2 ", "w3 ")} for row in rows]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return tmp_path


def hypotest(line, *more):
    result = CliRunner().invoke(app, [*line.split(), *more], env={"COLUMNS": "200"})
    return result.exit_code, " ".join(result.output.split())


CHECK = "check graph.json --prompts pairs.jsonl --model tiny --transcoder coders"


@pytest.mark.slow
def test_the_part_of_a_file_that_is_tested(folder):
    graph_file(folder)
    code, output = hypotest(CHECK)
    assert code == 0 and "The task needs the 4 most influential features of graph.json." in output
    graph_file(folder, supernodes=[["early", "0_7_1", "0_1_2"], ["late", "2_9_3"]])
    code, output = hypotest(CHECK)
    assert code == 0 and "3 features in the supernodes" in output and "early -> late" in output
    assert "add --transcoder" in hypotest(CHECK.removesuffix(" --transcoder coders"))[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data["metadata"].update(scan="gemma-2-2b"), "the graph is of gemma-2-2b"),
        (lambda data: data["metadata"].update(info={"transcoder_set": "someone/clt"}), "of someone/clt"),
        (lambda data: data["nodes"][-1].update(layer="27"), "26 layers, and this model has 3"),
        (lambda data: data["metadata"]["prompt_tokens"].__setitem__(1, "Fact"), "token 3 is 'Fact'"),
        (lambda data: data["metadata"]["prompt_tokens"].append("w4"), "has 3 tokens"),
        (lambda data: data["nodes"][3].update(node_id="x", feature=5250) or data.update(links=[]), "99"),
    ],
)
def test_a_graph_of_another_model_or_dictionary(change, message, folder):
    graph_file(folder, change=change)
    code, output = hypotest(CHECK)
    assert code == 4 and message in output
    assert (hypotest(CHECK, "--insist")[0] == 0) == ("of " in message)


@pytest.mark.slow
def test_sweep_writes_a_graph_that_check_reads(folder):
    sweep = "sweep features --model tiny --transcoder coders --graph graph.json"
    for source in (
        ["--sentence", "w1 w2 w3"],
        ["--prompts", "pairs.jsonl", "--row", "2"],
        ["--prompts", "pairs.jsonl"],
    ):
        code, output = hypotest(sweep, *source)
        assert code == 0 and "Replacement score" in output and "@END feature" in output
        assert hypotest(CHECK)[0] == 0
    graph_file(folder)
    assert "would overwrite" in hypotest(sweep, "--sentence", "w1")[1]
    assert "needs --transcoder" in hypotest("sweep features --model tiny --sentence w1")[1]


@pytest.mark.slow
def test_discover_writes_the_graph_that_python_finds(folder):
    task = tiny_hypothesis().task
    (folder / "task.jsonl").write_text("\n".join(json.dumps(row, default=str) for row in task))
    code, output = hypotest("discover --features --transcoder coders --model tiny --prompts task.jsonl --rows 16")
    assert code == 0, output
    written = runpy.run_path("discovered.py")["discovered"]
    found = ht.discovery.discover_features("tiny", written.task, (folder / "coders").resolve(), rows=16)
    assert nx.utils.graphs_equal(written.graph, found.hypothesis.graph)
    assert len(written.found_on) == 16
    assert hypotest("check discovered.py")[0] == 0
    assert "--features needs --transcoder" in hypotest("discover --features --task ioi -o other.py")[1]


@pytest.mark.slow
def test_run_tells_another_dictionary_of_the_same_name_by_its_activations(folder):
    rows = [row for row in tiny_hypothesis().task if len(row["clean"].split()) == 6]
    (folder / "task.jsonl").write_text("\n".join(json.dumps(row, default=str) for row in rows))
    assert (
        hypotest("sweep features --model tiny --transcoder coders --graph graph.json --sentence", "w1 " * 5 + "w2")[0]
        == 0
    )
    run = "run graph.json --prompts task.jsonl --model tiny --transcoder coders --top 6 --no-require-correct"
    code, output = hypotest(run)
    assert code in (0, 1) and "necessary" in output, output
    for layer in range(LAYERS):
        weights = load_file(file := f"coders/layer_{layer}.safetensors")
        save_file({name: -weight for name, weight in weights.items()}, file)
    code, output = hypotest(run)
    assert code == 4 and "made with another transcoder" in output
    saved = json.loads((folder / "graph.json").read_text())
    del saved["metadata"]["hypotest"]["encoders"]  # which other tools' files lack
    (folder / "graph.json").write_text(json.dumps(saved))
    code, output = hypotest(run)
    assert code == 4 and "only 0 of 6 features" in output
