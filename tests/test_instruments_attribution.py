"""Attribution patching against finite differences of the plain oracle, on each family."""

from collections import defaultdict

import numpy as np
import pytest

import hypotest as ht
import tiny

families = tiny.each(tiny.VARIED)
STEP = 4e-3  # Llama normalises in fp32 whatever its weights, so a smaller step is lost in rounding


def oracle(family, lab):
    plain = tiny.oracle(family, lab)
    return plain, float((plain.run() - plain.run(on="corrupt")).mean())


def slope(plain, on, edits, nudge):
    """The mean metric's derivative, where `nudge(hooks, row, step)` adds hooks that move the run by a step."""
    total = 0.0
    for row in plain.rows:
        for step in (STEP, -STEP):
            hooks = plain.hooks(row, edits, on)
            nudge(hooks, row, step)
            logits = plain.forward(plain.prompt(row, on), hooks)[0][-1]
            total += float(logits[plain.ids(row["answer"])[0]] - logits[plain.ids(row["foil"])[0]]) / (2 * step)
    return total / len(plain.rows)


def node_slope(plain, site, on, source, edits=()):
    def nudge(hooks, row, step):
        (key, part), where = plain.slot(site), plain.where(row, site.at)
        target = plain.source(row, source)[key][where, part]
        hooks[key].append(lambda x, _: x.__setitem__((where, part), x[where, part].lerp(target, step)))

    return slope(plain, on, edits, nudge)


@families
@pytest.mark.parametrize(
    ("on", "source", "edits"),
    [
        ("corrupt", "clean", []),
        ("clean", "mean", []),
        ("clean", "clean", [ht.Isolate(["a0.h1", "a1.h2@B", "a2.h0@END", "a2.h3@END"])]),
        ("clean", "clean", [ht.Isolate(["a0.h1", "m0", "m1@END", "a2.h0@END"])]),
        ("clean", "corrupt", [ht.Patch("a1.h0", "zero")]),
    ],
)
def test_first_order_effects_are_derivatives(family, on, source, edits):
    lab = tiny.lab(family, rows=3, seed=1, memory=2e-4)
    plain, gap = oracle(family, lab)
    effects = ht.instruments.first_order(lab, [None, "B", "END"], on=on, source=source, edits=edits)
    assert len(effects) == 3 * tiny.LAYERS * (tiny.HEADS + 1)
    for site in (ht.Site("head", 0, 2), ht.Site("head", 1, 0, "END"), ht.Site("mlp", 1, at="B"), ht.Site("mlp", 0)):
        assert effects[site] == pytest.approx(node_slope(plain, site, on, source, edits) / gap, rel=5e-3, abs=5e-4)


@pytest.mark.parametrize("direction", ["denoise", "noise"])
def test_the_top_nodes_are_patched_exactly(direction):
    lab = tiny.lab()
    plain, gap = oracle("gpt2", lab)
    on, source, sign = ("corrupt", "clean", 1) if direction == "denoise" else ("clean", "corrupt", -1)
    readout = ht.instruments.attribute_nodes(lab, by_position=True, direction=direction, verify=3)
    assert readout.axes["position"] == ["A", "B", "DIFF", "END"]
    *checked, unchecked = readout.cells(4)
    assert unchecked["exact"] is None
    for cell in checked:
        edit = ht.Patch(cell["name"], source)
        assert cell["value"] == pytest.approx(sign * node_slope(plain, edit.sites[0], on, source) / gap, rel=5e-3)
        exact = sign * float((plain.run([edit], on) - plain.run(on=on)).mean()) / gap
        assert (cell["exact"], cell["error"]) == pytest.approx((exact, cell["value"] - exact), abs=1e-3)


def first_order_change(plain, row, sender, on, source):
    """What the sender adds to the stream on its way to the source. A norm may follow a head, so it is a derivative."""
    (key, part), theirs = plain.slot(sender), plain.source(row, source)
    if sender.kind != "head":
        return theirs[key] - plain.source(row, on)[key]

    def output(step):
        def nudge(x, _):
            x[:, part] = x[:, part].lerp(theirs[key][:, part], step)

        return plain.forward(plain.prompt(row, on), {key: [nudge]})[1]["attention", sender.layer]

    return (output(STEP) - output(-STEP)) / (2 * STEP)


def edge_slope(plain, name, on, source):
    sender, receiver = name.split(" -> ")
    receiver, _, port = receiver.removesuffix(">").partition("<")
    (sender,), (receiver,) = ht.Patch(sender).sites, ht.Patch(receiver).sites

    def nudge(hooks, row, step):
        change = first_order_change(plain, row, sender, on, source)
        ((key, _, _),) = plain.inputs(row, receiver, port)
        hooks[key].append(lambda x, _: x.add_(step * change))

    return slope(plain, on, (), nudge)


@families
@pytest.mark.parametrize("direction", ["denoise", "noise"])
def test_edge_estimates_are_derivatives(family, direction):
    lab = tiny.lab(family, rows=3, seed=1, memory=3e-5 if direction == "noise" else None)
    plain, gap = oracle(family, lab)
    on, source, sign = ("corrupt", "clean", 1) if direction == "denoise" else ("clean", "corrupt", -1)
    readout = ht.instruments.attribute_edges(lab, direction=direction, verify=0)
    ports = ["input -> a0.h1<q>", "a0.h2 -> a1.h3<k>", "m0 -> a2.h0<v>", "a1.h1 -> a2.h2<q>", "m1 -> a2.h3<k>"]
    for name in [*ports, "a0.h3 -> m1", "m0 -> m2", "a2.h1 -> logits", "m2 -> logits"]:
        assert readout[name] == pytest.approx(sign * edge_slope(plain, name, on, source) / gap, rel=5e-3, abs=2e-4)
    assert ("a1.h0 -> m1" in readout.names) == (family not in tiny.PARALLEL)


@families
@pytest.mark.parametrize(("steps", "long_answers"), [(0, True), (3, False)])
def test_the_edges_out_of_a_node_sum_to_its_estimate(family, steps, long_answers):
    lab = tiny.lab(family, long_answers=long_answers)
    edges, sums = ht.instruments.attribute_edges(lab, steps=steps, verify=0), defaultdict(float)
    for cell in edges.cells():
        sums[cell["name"].split(" -> ")[0]] += cell["value"]
    nodes = ht.instruments.attribute_nodes(lab, steps=steps, verify=0)
    np.testing.assert_allclose([sums[name] for name in nodes.names.flat], nodes.values.ravel(), rtol=1e-3, atol=1e-3)


@families
def test_integrated_gradients_give_the_whole_gap_to_the_input(family):
    readout = ht.instruments.attribute_edges(tiny.lab(family, rows=2), steps=32, verify=0)
    assert readout.values[np.char.startswith(readout.names, "input ")].sum() == pytest.approx(1, abs=0.02)


@families
def test_the_top_edges_are_patched_exactly(family):
    lab = tiny.lab(family, rows=2)
    plain, gap = oracle(family, lab)
    for cell in ht.instruments.attribute_edges(lab, direction="noise", verify=4).cells(4):
        sender, receiver = cell["name"].split(" -> ")
        receiver, _, port = receiver.removesuffix(">").partition("<")
        patched = plain.run([ht.PatchPath(sender, receiver, port or "qkv", through_mlps=False)])
        assert cell["exact"] == pytest.approx(float((plain.run() - patched).mean()) / gap, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": -1}, "steps is"),
        ({"steps": 2, "edits": ht.Patch("m0")}, "not both"),
        ({"source": "cleen"}, "'clean'"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ht.InputError, match=message):
        ht.instruments.first_order(tiny.lab(), **options)


def test_a_metric_without_slope_is_refused():
    with pytest.raises(ht.InputError, match="gradient there is 0"):
        ht.instruments.attribute_edges(tiny.lab(metric="negative_kl"), direction="noise")
