"""The figures, read back as XML and held against the record."""

import random
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from hypotest.core.record import CheckRecord, Curve, EdgeRecord, NodeRecord
from hypotest.drawing import svg
from hypotest.report.circuit import circuit_figure
from hypotest.report.effects import strips_of
from hypotest.report.figures import figures_of
from hypotest.report.outcomes import standings_of
from hypotest.report.plots import curve_figure, spread_figure
from hypotest.report.spread import check_spreads
from test_report import HOSTILE, dense, hostile, record, saved


def find(figure, name):
    return ElementTree.fromstring(figure).findall(f".//{{*}}{name}")


def numbers(steps):
    return [float(number) for number in re.findall(r"-?\d*\.?\d+", steps)]


def reader(labels, axis, offset=0):
    """From a pixel to its value, by the printed ticks alone."""
    ticks = [(float(label.get(axis)) - offset, float(label.text)) for label in labels]
    return np.poly1d(np.polyfit(*zip(*ticks, strict=True), 1))


def strip(check):
    ((only,),) = strips_of([check]).values()
    return only.figure(), reader(find(only.figure(), "text"), "x")


def titled(figure):
    return {group[0].text: group for group in find(figure, "g") if group[0].tag.endswith("title")}


def test_a_strip_draws_the_effect_interval_and_band_where_its_axis_says():
    figure, value = strip(check := saved("one_mover").checks[0])
    (dot,), (shade,) = find(figure, "circle"), find(figure, "rect")
    left, _, right = numbers(find(figure, "path")[-1].get("d"))
    start = float(shade.get("x"))
    drawn = value([float(dot.get("cx")), left, right, start, start + float(shade.get("width"))])
    assert drawn == pytest.approx([check.estimate, *check.interval, 0.7, 1.3], abs=0.002)


@pytest.mark.parametrize(("interval", "arrows"), [((0.4, 0.6), 0), ((None, 0.6), 1), ((None, 900.0), 2)])
def test_an_open_or_distant_end_is_an_arrow(interval, arrows):
    figure, value = strip(saved("one_mover").checks[0].model_copy(update={"interval": interval}))
    assert sum("l" in path.get("d") for path in find(figure, "path")) == arrows and value(290) < 2


def test_controls_that_score_as_high_are_dark_and_to_the_right():
    check = saved("cue").checks[1]
    check.estimate, check.controls.scores = 0.5, [0.1, 0.1, 0.499, 0.5, 0.9]
    figure, value = strip(check)
    bars = sorted((value(float(b.get("x"))), b.get("fill"), float(b.get("height"))) for b in find(figure, "rect"))
    assert [at for at, _, _ in bars] == pytest.approx([0.1, 0.499, 0.5, 0.9], abs=0.02)
    assert [fill == svg.INK for _, fill, _ in bars] == [False, False, True, True] and bars[0][2] == 2 * bars[1][2]


def test_every_prompt_is_a_dot_at_its_gap_and_effect():
    check = (result := saved("one_mover")).checks[0]
    figure = spread_figure(check_spreads(result)[1], "metric")
    ticks = [label for label in find(figure, "text") if label.get("font-size") == "10"]
    x = reader([label for label in ticks if label.get("text-anchor") == "middle"], "x")
    y = reader([label for label in ticks if label.get("text-anchor") == "end"], "y", offset=4)
    dots = np.reshape(numbers(find(figure, "path")[-1].get("d")), (-1, 3))
    assert x(dots[:, 0]) == pytest.approx(check.gaps, abs=0.01)
    assert y(dots[:, 1]) == pytest.approx(check.effects, abs=0.01)


@pytest.mark.parametrize(
    ("threshold", "passes", "worst", "first"),
    [(0.1, "above", 1, "b"), (-0.1, "below", 2, "a"), ((0.7, 1.3), "inside", 2, "b")],
)
def test_the_worst_prompt_and_template_depend_on_the_passing_side(threshold, passes, worst, first):
    check = (result := saved("one_mover")).checks[0]
    check.threshold, check.passes, check.effects, check.gaps = threshold, passes, [3, -1, 6, 1], [4, 1, 2, 1]
    for prompt, template in zip(result.task.prompts, "abab", strict=False):
        prompt.template = template
    spread = check_spreads(result)[1]
    assert spread.worst()[0].prompt is result.task.prompts[worst]
    assert set(spread.templates()) == {("a", 2, 9 / 6), ("b", 2, 0)} and spread.templates()[0].name == first


def test_a_part_takes_its_own_outcome_before_a_shared_one():
    def check(outcome, nodes, reason=""):
        return CheckRecord(experiment="e", claim="c", subject="s", outcome=outcome, nodes=nodes, reason=reason)

    skipped = check("inconclusive", ["c", "d"], "skipped, as a check failed")
    standings = standings_of([check("pass", ["a", "b", "c"]), check("fail", ["a"]), check("pass", ["a"]), skipped])
    assert [standings[name] for name in "abcd"] == [("fail", False), *[("pass", True)] * 2, ("untested", False)]


def test_outcomes_differ_by_more_than_colour():
    parts = titled(circuit_figure(saved("one_mover")))
    passed, undecided = parts["one mover -> logits (qkv): pass"], parts["cue -> one mover (v): open"]
    assert [(edge[1].get("stroke-dasharray"), edge[-1].text) for edge in (passed, undecided)] == [
        (None, "✓"),
        ("2 3", "? v"),
    ]


def random_circuit(seed):
    """Groups that span layers, so that an edge may start in a later layer than its receiver does."""
    rng, result = random.Random(seed), saved("one_mover")
    spans = [sorted(rng.choices(range(6), k=2)) for _ in range(rng.randint(1, 12))]
    result.nodes = [
        NodeRecord(name=f"n{index}", role="part", sites=[rng.choice([f"a{low}.h1@END", f"m{low}"])], layers=(low, high))
        for index, (low, high) in enumerate(spans)
    ]
    pairs = [(a.name, b.name) for i, a in enumerate(result.nodes) for b in result.nodes[i + 1 :] if rng.random() < 0.2]
    result.edges = [EdgeRecord(sender=a, receiver=b, into=port, sign=1) for a, b in pairs for port in "qk"]
    return result


@pytest.mark.parametrize("seed", [*range(12), None])
def test_boxes_never_overlap_and_edges_run_upward(seed, capfd):
    result = dense() if seed is None else random_circuit(seed)
    parts = titled(circuit_figure(result))
    boxes = {
        title.partition(" (")[0]: [float(group[1].get(key)) for key in ("x", "y", "width", "height")]
        for title, group in parts.items()
        if " -> " not in title
    }
    assert set(boxes) == {node.name for node in result.nodes} and not capfd.readouterr().err
    assert len(parts) - len(boxes) == len({(edge.sender, edge.receiver) for edge in result.edges})
    assert all(boxes[edge.receiver][1] < boxes[edge.sender][1] for edge in result.edges)
    for x, y, width, height in boxes.values():
        assert sum(x < a + w and a < x + width and y < b + h and b < y + height for a, b, w, h in boxes.values()) == 1


def test_layers_are_in_order_without_edges():
    result = random_circuit(0)
    result.edges = []
    labels = [(float(t.get("y")), t.text) for t in find(circuit_figure(result), "text") if re.match(r"L\d", t.text)]
    firsts = [int(words[1]) for _, words in sorted(labels, reverse=True)]
    assert firsts == sorted(firsts) and set(firsts) == {node.layers[0] for node in result.nodes}


@pytest.mark.parametrize("x", [[], [1], [2, 2], [-1e30, 1e30], [1e-12, 2e-12], [0, 1, 2, 3]])
def test_any_curve_can_be_drawn(x):
    figure = curve_figure(Curve(x_label="dose", y_label="y", x=x, y=x[:3], background={"a": [x[:1], x], "b": []}))
    assert "nan" not in figure and "inf" not in figure and "dose" in [label.text for label in find(figure, "text")]


@pytest.mark.parametrize("words", [*HOSTILE, "../../x"])
def test_figures_keep_users_text_as_text(words):
    figures = figures_of(record(hostile(words), hostile(words)))
    assert all(re.fullmatch(r"[12]-\w+-[\w-]+\.svg", name) for name in figures)
    for name, figure in figures.items():
        root = ElementTree.fromstring(figure)
        assert {e.tag.partition("}")[2] for e in root.iter()} <= {"svg", "title", "g", "text", "path", "rect", "circle"}
        drawn = [(label.text or "").replace("_", " ") for label in find(figure, "text")]
        assert any(words.replace("_", " ")[:20] in line for line in drawn), name
