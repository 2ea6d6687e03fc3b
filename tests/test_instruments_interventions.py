"""The neuron sweep, attention knockout and causal tracing, against plain hooks."""

import json
from collections import defaultdict

import networkx as nx
import numpy as np
import pytest

import hypotest as ht
import tiny
from hypotest.analysis import instruments
from hypotest.analysis.instruments.windows import layer_windows
from hypotest.testing import wired

ROWS = [
    {"clean": "w1 w2 w3 w4 w5 w6 w7 w8 w9", "corrupt": "w1 w0 w0 w0 w0 w6 w7 w8 w9", "answer": "w3", "foil": "w4"},
    {"clean": "w4 w5 w6", "corrupt": "w0 w5 w6", "answer": "w1", "foil": "w2"},
    {"clean": "w7 w8 w9 w1 w2 w3 w4", "corrupt": "w0 w0 w9 w1 w2 w3 w4", "answer": "w5", "foil": "w6"},
]
POOLS = {  # each row's tokens, counting the BOS
    "first subject": [[2], [1], [1]],
    "middle subject": [[3, 4], [], []],
    "last subject": [[5], [1], [2]],
    "next token": [[6], [2], [3]],
    "further tokens": [[7, 8], [], [4, 5, 6]],
    "last token": [[9], [3], [7]],
}


def share(plain, edits, on="clean"):
    change = plain.run(edits, on) - plain.run(on=on)
    return float(change.mean() / (plain.run() - plain.run(on="corrupt")).mean()) * (-1 if on == "clean" else 1)


@tiny.each(tiny.VARIED, quick=["gpt2"])
@pytest.mark.parametrize(("at", "direction"), [("END", "denoise"), (None, "noise"), ("DIFF", "denoise")])
def test_neurons_are_gradients_times_changes_and_the_largest_are_patched(family, at, direction):
    lab = tiny.lab(family, rows=3, memory=2e-4)
    plain, (on, source) = tiny.oracle(family, lab), ("corrupt", "clean")[:: 1 if direction == "denoise" else -1]
    readout = instruments.attribute_neurons(lab, at, layers=[1, 0], direction=direction, verify=3)
    sites = [ht.Site("neurons", layer, at=at) for layer in (0, 1)]
    (own, gradients), (theirs, _) = plain.measure(sites, on=on), plain.measure(sites, on=source)
    sums = [(g * (b - a)).flatten(0, -2).sum(0).numpy() for g, a, b in zip(gradients, own, theirs, strict=True)]
    expected = np.concatenate(sums) / float((plain.run(on=source) - plain.run(on=on)).sum())
    tiny.assert_close(readout.values, expected, 1e-3)
    assert readout[ht.Site("neuron", 1, at=at, neuron=5)] == pytest.approx(expected[len(sums[0]) + 5], abs=1e-3)
    for cell in readout.cells(3):
        assert cell["exact"] == pytest.approx(share(plain, [ht.Patch(cell["name"], source)], on), abs=1e-3)


def test_neurons_integrated_gradients_are_the_labs():
    lab = tiny.lab()
    readout = instruments.attribute_neurons(lab, layers=1, steps=3, verify=0)
    expected = lab.attribute(readout.top(5), steps=3).mean(1) / lab.gaps().mean()
    tiny.assert_close([readout[name] for name in readout.top(5)], expected)


def test_the_top_neurons_come_as_nodes_with_their_joint_effects():
    lab, graph = tiny.lab(rows=3), nx.DiGraph()
    readout = instruments.attribute_neurons(lab, "END", verify=12)
    exec("\n".join(readout.notes[-3::2]), {"graph": graph})
    circuit = ht.Hypothesis("These.", task=lab.task, graph=graph).circuit
    for sign, note in zip((1, -1), readout.notes[-4::2], strict=True):
        sites = circuit.sites(sign)
        assert set(map(str, sites)) == {cell["name"] for cell in readout.cells(12) if sign * cell["exact"] > 0}
        assert f"{share(tiny.oracle('gpt2', lab), [ht.Patch(sites, 'clean')], 'corrupt'):.3f}" in note


@tiny.each(tiny.VARIED, quick=["gpt2"])
def test_knockouts_cost_what_plain_masks_do(family):
    lab = tiny.lab(family, rows=3)
    plain, heads = tiny.oracle(family, lab), instruments.knock_out_heads(lab, "A", "B")
    assert heads["a0.h2@B"] == pytest.approx(share(plain, [ht.Knockout("a0.h2@B", "A")]), abs=1e-3)
    layers = instruments.knock_out_layers(lab, window=3)
    for name, masked, key in [("a0@END -> B", "01", "B"), ("a1@END -> DIFF", "012", "DIFF")]:
        expected = share(plain, [ht.Knockout([f"a{layer}@END" for layer in masked], key)])
        assert layers[name] == pytest.approx(expected, abs=1e-3) and abs(expected) > 2e-3


def test_windows_are_centred_and_cut_at_the_ends():
    lab = tiny.lab()
    assert [list(layers) for layers in layer_windows(lab, 2)] == [[0], [0, 1], [1, 2]]
    assert [list(layers) for layers in layer_windows(lab, None)] == [[0], [1], [2]]


def traced(plain, lab, row, sites, samples):
    """One row's logit difference with plain hooks, on the lab's noised embeddings, with the sites restored."""
    scores, given = [], plain.rows[row]
    for seed in range(samples):
        noised = lab.read("input", rows=[row], edits=ht.Patch("input@DIFF", ht.Noise(3, seed)))[0].cpu()
        hooks = defaultdict(list, {("resid", 0): [lambda values, _, noised=noised: values.copy_(noised)]})
        plain.copy(hooks, given, sites, plain.source(given, "clean"))
        logits = plain.forward(plain.prompt(given, "clean"), hooks)[0][-1]
        scores.append(float(logits[plain.ids(given["answer"])] - logits[plain.ids(given["foil"])]))
    return np.mean(scores)


@tiny.each(tiny.VARIED, quick=["gpt2"])
@pytest.mark.parametrize(
    ("options", "name", "restored"),
    [
        ({}, "resid2", ["resid2"]),
        ({"restore": "mlp", "window": 2}, "m1", ["m0", "m1"]),
        ({"restore": "attention", "window": 3}, "a2", ["a1", "a2"]),
    ],
)
def test_tracing_pools_plain_restorations(family, options, name, restored):
    lab = tiny.lab(family, ROWS)
    plain, readout = tiny.oracle(family, lab), instruments.causal_trace(lab, "DIFF", samples=2, **options)
    noised = np.array([traced(plain, lab, row, [], 2) for row in range(3)])
    gaps = plain.run().numpy() - noised
    assert readout.axes["position"] == list(POOLS)
    for column, tokens in POOLS.items():
        rows = [row for row in range(3) if tokens[row]]
        sites = [[[ht.Site.parse(f"{site}@{t - 1}") for site in restored] for t in tokens[row]] for row in range(3)]
        changes = [np.mean([traced(plain, lab, row, own, 2) for own in sites[row]]) - noised[row] for row in rows]
        assert readout[f"{name} at {column}"] == pytest.approx(np.mean(changes) / gaps[rows].mean(), abs=2e-3)
    assert "middle subject 1, further tokens 2" in " ".join(readout.notes)


def test_tracing_finds_the_wired_models_mover_with_intervals_where_there_are_prompts():
    rows = [row | {"corrupt": row["clean"].replace(f"{row['animal']} ", f"{row['foil']} ")} for row in wired.task(24)]
    rows[0]["corrupt"] = wired.task(1).rows[0]["corrupt"]
    lab = ht.Lab(wired.Wiring().model, ht.Task(rows), tokenizer=wired.TOKENIZER)
    readout = instruments.causal_trace(lab, "DIFF")
    cells = {cell["name"]: cell for cell in json.loads(readout.to_json(), parse_constant=pytest.fail)["cells"]}
    assert cells["resid1 at last subject"]["value"] > 0.8 > 0.2 > abs(cells["resid2 at last subject"]["value"])
    assert cells["resid3 at last token"]["interval"] == pytest.approx([1, 1], abs=1e-3)
    assert cells["resid1 at middle subject"]["interval"] is None
    assert "nan" not in repr(readout) and "None" not in repr(readout)


def test_one_prompt_is_traced_token_by_token_however_many_corruptions_it_has():
    lab = tiny.lab(rows=[ROWS[2], ROWS[2] | {"corrupt": "w3 w3 w9 w1 w2 w3 w4"}])
    readout, plain = instruments.causal_trace(lab, "DIFF"), tiny.oracle("gpt2", lab)
    assert readout.axes["position"][:3] == ["0 'w7'*", "1 'w8'*", "2 'w9'"] and readout.interval is None
    noised, restored = (traced(plain, lab, 0, sites, 10) for sites in ([], [ht.Site.parse("resid1@1")]))
    expected = (restored - noised) / (float(plain.run()[0]) - noised)
    assert readout["resid1 at 1 'w8'*"] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(
    ("instrument", "options", "message"),
    [
        ("attribute_neurons", {"layers": [3]}, "its layers are 0 to 2"),
        ("attribute_neurons", {"layers": []}, "layers is empty"),
        ("attribute_neurons", {"layers": -1}, "a layer is a whole number"),
        ("knock_out_heads", {"key": "IO"}, "unknown position 'IO'"),
        ("knock_out_layers", {"window": 0}, "window is a whole number, 1 or more"),
        ("causal_trace", {"subject": "SUBJ"}, "unknown position 'SUBJ'"),
        ("causal_trace", {"subject": "A", "restore": "mlps"}, "Did you mean 'mlp'"),
        ("causal_trace", {"subject": "A", "window": 3}, "window is for restoring mlp or attention"),
        ("causal_trace", {"subject": "A", "noise": 0}, "no gap to take a share of.*noised"),
        ("causal_trace", {"subject": "A", "noise": -1}, "Noise takes a number"),
    ],
)
def test_bad_input(instrument, options, message):
    with pytest.raises(ht.InputError, match=message):
        getattr(instruments, instrument)(tiny.lab(), **options)


def test_a_gradient_that_is_zero_by_construction_is_refused():
    with pytest.raises(ht.InputError, match="negative_kl peaks"):
        instruments.attribute_neurons(tiny.lab(metric="negative_kl"), direction="noise")
