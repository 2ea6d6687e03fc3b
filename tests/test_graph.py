"""Sites, and how a NetworkX graph becomes a circuit that fits a model."""

import random
from dataclasses import replace

import networkx as nx
import pytest

from hypotest.analysis.direction import Direction
from hypotest.core.architecture import Architecture
from hypotest.core.errors import InputError
from hypotest.core.graph import circuit_of
from hypotest.core.sites import Site, parse_ports, parse_site

SERIAL = Architecture(layers=12, heads=12, width=768, head_width=64, context=1024)
PARALLEL = replace(SERIAL, parallel=True)


def circuit(nodes=None, edges=()):
    graph = nx.DiGraph()
    graph.add_nodes_from((nodes or {}).items())
    graph.add_edges_from(edges)
    return circuit_of(graph)


def names(sites):
    return [str(site) for site in sites]


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("a8.h10", ["8.10", "L8H10", "A8.10", "l8.h10", " A8.H10 "]),
        ("m0", ["MLP 0", "mlp0", "M0"]),
        ("a9", ["A9"]),
        ("resid8@END", ["Resid 8@end"]),
        ("a5.h5@S1+1", ["5.5 @ S1 + 1"]),
        ("input@S2", ["INPUT@S2+0"]),
    ],
)
def test_each_spelling_is_one_site(name, spellings):
    assert {str(parse_site(spelling)) for spelling in spellings} == {name}


def test_a_printed_site_reads_back():
    rng = random.Random(0)
    for _ in range(200):
        kind = rng.choice(["head", "attention", "mlp", "resid"])
        at = rng.choice([None, "END", "END-1", "s2", "S1+10", "0", "12"])
        site = Site(kind, rng.randrange(100), rng.randrange(100) if kind == "head" else 0, at)
        assert parse_site(str(site)) == site


@pytest.mark.parametrize("given", ["", "h9", "a9.h", "m-1", "a9.h9@", "a9.h9@-0", "a9.h9@S 2", 8.10])
def test_other_text_is_not_a_site(given):
    with pytest.raises(InputError, match=r"site|position"):
        parse_site(given)


def test_ports_have_one_spelling():
    assert [parse_ports(into) for into in ("VK", "q, v", "kqv")] == ["kv", "qv", "qkv"]


def test_groups_take_their_positions_and_signs():
    result = circuit(
        {"negative": {"components": ["10.7", "11.10"], "at": ["S2", "end"], "sign": "-"}},
        [("negative", "logits"), ("a7.h3@END", "negative", {"into": "vk", "sign": "+"})],
    )
    assert [node.name for node in result.nodes] == ["a7.h3@END", "negative", "logits"]
    assert names(result.sites(-1)) == ["a10.h7@END", "a10.h7@S2", "a11.h10@END", "a11.h10@S2"]
    assert names(result.sites(1)) == ["a7.h3@END"]
    assert {str(edge): (edge.into, edge.sign) for edge in result.edges} == {
        "negative -> logits": ("qkv", -1),
        "a7.h3@END -> negative": ("kv", 1),
    }


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"movers": {"componets": ["a9.h9"]}}, "node 'movers': .*Did you mean 'components'"),
        ({"movers": {}}, "A group needs components"),
        ({"movers": {"components": []}}, "components is empty"),
        ({"movers": {"components": ["a9.h9", "logits"]}}, "cannot share a node"),
        ({"a9.h9@S2": {"at": "END"}}, "has its own position"),
        ({"logits": {"at": "S2"}}, "read at END"),
        ({"a9.h9": {"sign": "negative"}}, "sign is"),
        ({"a9.h9": {"redundant": "yes"}}, "redundant is True or False"),
        ({"a9.h9": {}, "9.9": {"sign": "-"}}, "opposite signs"),
        ({"a9.h9": {"direction": Direction()}}, "resid sites at one position"),
        ({"resid8": {"features": [1]}}, "both sae= and features="),
        ({"resid8": {"sae": "folder", "features": [-1]}}, "indices from 0"),
    ],
)
def test_a_bad_node_is_refused(nodes, message):
    with pytest.raises(InputError, match=message):
        circuit(nodes)


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        ([("m0", "m1"), ("m1", "m0")], "cycle: m0 -> m1 -> m0"),
        ([("m0", "a1.h0", {"intoo": "q"})], "edge m0 -> a1.h0: .*Did you mean 'into'"),
        ([("m0", "a1.h0", {"into": "query"})], "Write 'q', 'k', 'v'"),
        ([("m0", "m1", {"into": "q"})], "needs a receiver with attention heads"),
        ([("a9.h9", "a9.h6")], "no sender comes before a receiver"),
        ([("logits", "m0")], "no sender comes before a receiver"),
        ([("a9.h12", "logits")], "nearest site is a9.h11"),
        ([("a12.h0", "logits")], "nearest site is a11.h0"),
    ],
)
def test_a_bad_edge_is_refused(edges, message):
    with pytest.raises(InputError, match=message):
        circuit(edges=edges).fitted(SERIAL)


def test_an_undirected_graph_is_refused():
    with pytest.raises(InputError, match="DiGraph"):
        circuit_of(nx.Graph([("m0", "m1")]))


def test_a_head_feeds_its_own_mlp_only_in_a_serial_block():
    same_block = circuit(edges=[("a3.h0", "m3")])
    assert len(same_block.fitted(SERIAL).edges) == 1
    with pytest.raises(InputError, match="runs beside its heads"):
        same_block.fitted(PARALLEL)


@pytest.mark.parametrize(("architecture", "count"), [(SERIAL, 32491), (PARALLEL, 32491 - 144)])
def test_the_order_of_sites_gives_the_known_number_of_edges(architecture, count):
    sites = [Site("input"), *architecture.all_heads(), *architecture.all_mlps(), Site("logits")]
    assert sum(3 if r.kind == "head" else 1 for s in sites for r in sites if architecture.precedes(s, r)) == count


def test_an_edge_between_groups_means_its_forward_pairs():
    result = circuit({"a": {"components": ["5.5", "8.6"]}, "b": {"components": ["7.3", "8.10"]}}, [("a", "b")])
    assert list(map(names, result.pairs(result.edges[0], SERIAL))) == [["a5.h5", "a7.h3"], ["a5.h5", "a8.h10"]]


def test_a_layer_is_spelt_out_as_its_heads():
    assert names(circuit({"a9@END": {}}).fitted(SERIAL).sites()) == [f"a9.h{head}@END" for head in range(12)]


def test_mlps_are_given_until_one_is_named_and_a_path_makes_a_circuit_complete():
    heads, path = circuit(edges=[("a9.h9", "logits")]), circuit(edges=[("input", "m0"), ("m0", "logits")])
    assert heads.mlps_given and not heads.complete
    assert path.complete and not path.mlps_given
    assert names(path.sites()) == ["m0"]


def test_a_misspelt_graph_attribute_is_named():
    graph = nx.DiGraph([("a0.h0", "logits")], mlp="ablated")
    with pytest.raises(InputError, match=r"unknown graph attribute 'mlp'\. Did you mean 'mlps'"):
        circuit_of(graph)
