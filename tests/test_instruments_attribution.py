"""Attribution patching against finite differences of the plain oracle, on each family."""

from collections import defaultdict

import networkx as nx
import numpy as np
import pytest
import tiny
import torch
from plain import Plain

import hypotest as ht

families = pytest.mark.parametrize("family", tiny.FAMILIES)
STEP = 1e-3


def oracle(family, lab):
    plain = Plain(tiny.model(family), tiny.TOKENIZER, lab.task)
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
