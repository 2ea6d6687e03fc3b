"""What a plugin declares: claims, when they are the default, node attributes, and sentences for the methods."""

from dataclasses import dataclass
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest

import hypotest as ht
from hypotest.core.graph import circuit_of
from hypotest.data import history
from hypotest.data.graph_key import graph_key
from hypotest.report.methods import methods_of
from hypotest.runner.session import Session
from hypotest.testing import tiny_hypothesis

PLUGIN = """
import numpy as np
import hypotest as ht

def position(value, node):
    if not isinstance(value, str):
        raise ht.InputError("watches is a position.")
    return value.upper()

class Watches(ht.Experiment):
    name, claims = "watches", ("watches",)
    node_attributes = (ht.Attribute("watches", position),)

    def default_claims(self, circuit):
        return ["watches"] if any("watches" in node.attributes for node in circuit.nodes) else []

    def checks(self, hypothesis):
        for node in hypothesis.circuit.parts:
            if to := node.attributes.get("watches"):
                notes = ht.Notes(methods=f"Attention to {to} was masked.")
                yield ht.Check(
                    "watches", f"{node.name} to {to}", lambda lab, each: np.tile(lab.gaps(), (len(each), 1)),
                    above=0.1, about=[node], covers=["watches"], notes=lambda lab: notes,
                )

@ht.hookimpl
def hypotest_experiments():
    return [Watches()]
"""


@pytest.fixture
def plugins(tmp_path):
    (tmp_path / "watches.py").write_text(PLUGIN)
    return [str(tmp_path / "watches.py")]


def one_node(site="a1.h2@END", edges=(), **attributes):
    graph = nx.DiGraph(edges)
    graph.add_node(site, **attributes)
    return graph


def planned(graph, claims=None, plugins=(), **options):
    return Session(plugins=plugins).plan("h", tiny_hypothesis(graph, claims, **options))


def test_one_file_adds_an_attribute_and_a_default_claim(plugins):
    plan = planned(one_node(watches="b"), plugins=plugins)
    assert plan.hypothesis.claims == ["contributes", "necessary", "sufficient", "minimal", "watches"]
    assert plan.checks[-1][1].subject == "a1.h2@END to B"
    assert "watches" not in planned(one_node(), plugins=plugins).hypothesis.claims


def test_the_record_and_the_report_show_a_plugins_attribute_and_methods(plugins):
    result = ht.run(tiny_hypothesis(one_node(watches="b"), ["watches"]), plugins=plugins, save=False)
    assert (result.verdict, result.untested, result.nodes[0].attributes) == ("survived", [], {"watches": "B"})
    assert "Attention to B was masked." in methods_of(result, {}) and "watches B" in result._repr_html_()


def test_an_attribute_that_no_check_covers_is_named_beside_the_verdict(plugins):
    graph = one_node(watches="b", redundant=True)
    result = ht.run(tiny_hypothesis(graph, ["necessary"], max_prompts=32), plugins=plugins, save=False)
    assert result.untested == ["the watches of a1.h2@END"]
    assert "No check tests the watches of a1.h2@END." in result.scope


def test_an_attribute_is_checked_by_the_plugins_that_are_loaded(plugins):
    with pytest.raises(ht.InputError, match="unknown node attribute 'watches'"):
        planned(one_node(watches="B"))
    with pytest.raises(ht.InputError, match=r"node 'a1.h2@END': unknown .*'wtches'\. Did you mean 'watches'"):
        planned(one_node(wtches="B"), plugins=plugins)
    with pytest.raises(ht.InputError, match=r"node 'a1\.h2@END': watches is a position"):
        planned(one_node(watches=3), plugins=plugins)


@dataclass(frozen=True)
class Subspace(ht.Experiment):
    name, claims = "manifold", ("curves",)
    node_attributes = (ht.Attribute("fitted_on", role="manifold", needs_check=False, held_out=list),)

    def default_claims(self, circuit):
        return ["curves"] if circuit.with_role("manifold") else []

    def checks(self, hypothesis):
        for node in hypothesis.circuit.with_role("manifold"):
            yield ht.Check("curves", node.name, lambda lab, each: np.zeros((len(each), len(lab))), above=0.1)


def test_a_role_takes_a_node_from_the_built_in_experiments_and_its_texts_from_the_test():
    before = planned(one_node())
    text = before.lab.task.rows[before.split.test[0]]["clean"]
    plan = planned(one_node(edges=[("a1.h2@END", "logits")], fitted_on=[text]), experiments=[Subspace()])
    assert plan.hypothesis.claims == ["curves"] and not plan.hypothesis.circuit.parts
    assert text not in {plan.lab.task.rows[row]["clean"] for row in plan.split.test}


def test_clashing_declarations_are_refused():
    class Rival(ht.Experiment):
        name, node_attributes = "rival", (ht.Attribute("redundant"),)

    with pytest.raises(ht.InputError, match="ablation and rival both declare the node attribute 'redundant'"):
        planned(one_node(), experiments=[Rival()])
    with pytest.raises(ht.InputError, match="'sign' is hypotest's own"):
        ht.Attribute("sign")
    with pytest.raises(ht.InputError, match="direction and fitted_on cannot go on one node"):
        planned(one_node("resid1", direction=ht.Direction(), fitted_on=[]), experiments=[Subspace()])


@pytest.mark.parametrize(
    ("graph", "claims"),
    [
        (None, "contributes necessary sufficient minimal wired scrubbed"),
        (one_node(edges=[("a1.h2@END", "logits")]), "contributes necessary sufficient minimal wired"),
        (nx.DiGraph([("input", "resid1"), ("resid1", "logits")]), "contributes necessary wired"),
        (
            one_node("resid1", [("input", "resid1"), ("resid1", "logits")], direction=ht.Direction()),
            "contributes wired",
        ),
    ],
)
def test_the_built_in_default_claims(graph, claims):
    assert planned(graph).hypothesis.claims == claims.split()


def test_a_later_change_to_the_graph_does_not_reach_the_hypothesis():
    hypothesis = tiny_hypothesis(one_node(depends_on=(columns := ["answer"])))
    columns.append("no such column")
    assert Session().plan("h", hypothesis).hypothesis.circuit.nodes[0].attributes == {"depends_on": ("answer",)}


@pytest.mark.parametrize(
    ("graph", "key"),
    [
        (
            one_node(edges=[("a1.h2@END", "logits")], sign="-", redundant=True, depends_on="x"),
            "136bd8c19d606d117a49d2370a54d8c6",
        ),
        (one_node("resid1", direction=ht.Direction(["b", "a"], ["c"], "probe")), "fbdb1060e622e50b55a4994acbf2b7ea"),
        (one_node("resid1", direction=ht.Direction(vector=[1, 2])), "dbc940e0f04a12db0c705636b8b2c37d"),
        (one_node("m1", sae="folder", features=[3, 1], clamp=2), "eaa26e067d58a931fd018ce93b0dda97"),
        (one_node("m1", sae="folder", features=len), "a266001faec3dec54f125b93eeeb9a08"),
    ],
)
def test_graph_keys_are_those_in_existing_histories(graph, key):
    assert graph_key(circuit_of(graph)) == key


def test_a_plugins_attribute_tells_graphs_apart_and_a_run_reads_the_history_once(plugins, monkeypatch):
    reads, entries = [], history._entries
    monkeypatch.setattr(history, "_entries", lambda kind: reads.append(kind) or entries(kind))
    session = Session(plugins=plugins)
    session.run({to: tiny_hypothesis(one_node(watches=to), ["watches"]) for to in ("a", "b", "B")})
    assert [result.task.other_graphs for result in session.results] == [0, 1, 1]
    assert sorted(reads) == ["read", "tested"]


def test_a_plugins_list_survives_graphml(tmp_path):
    plugin = SimpleNamespace(hypotest_experiments=ht.hookimpl(lambda: [Subspace()]))
    attributes = {"fitted_on": ["A", "B"], "label": "[sic]"}
    ht.write_circuit(one_node(**attributes), tmp_path / "c.graphml")
    assert ht.read_circuit(tmp_path / "c.graphml", plugins=[plugin]).nodes["a1.h2@END"] == attributes
