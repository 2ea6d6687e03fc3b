"""A readout's table, picture and JSON."""

import base64
import json
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.colors import same_color
from PIL import Image

import hypotest as ht
from hypotest.analysis.instruments import Readout
from hypotest.drawing.svg import BLUE

ODD = ["[bold]a[/]", r"$\frac{$", "<script>&", "\x1b[2J"]
SHOWN = [*ODD[:3], r"\x1b[2J"]
VALUES = np.array([0.1, -0.5, 0.3, 0.2])


def readout(shape):
    names, beside = np.array(ODD), {ODD[0]: np.array([np.nan, 1, 2, 3])}
    if shape == "grid":
        words = {"token": names[None]}
        return Readout(
            ODD[1], ODD[1], {"rows": ["0"], "columns": ODD}, names[None], VALUES[None], columns=words, as_grid=True
        )
    interval, ranked = (VALUES - 0.1, VALUES + 0.1), shape == "ranking"
    return Readout(ODD[1], ODD[1], {"part": ODD}, names, VALUES, interval, beside, ODD[0], ranked, notes=ODD)


@pytest.mark.parametrize("shape", ["grid", "ranking", "curve"])
def test_text_stays_text(shape, tmp_path):
    table = str(readout(shape))
    assert all(text in table for text in SHOWN)
    assert "\x1b" not in table
    readout(shape).save(tmp_path / "picture.svg")
    texts = {element.text for element in ElementTree.parse(tmp_path / "picture.svg").iterfind(".//{*}text")}
    assert texts >= set(SHOWN)


def test_a_ranking_lists_the_largest_first():
    ranking = readout("ranking")
    assert ranking.top(2) == [ODD[1], ODD[2]]
    assert ranking[ODD[2]] == 0.3
    data = json.loads(ranking.to_json(), parse_constant=pytest.fail)
    assert data["values"] == VALUES.tolist()
    assert data["cells"][-1] == {"name": ODD[0], "value": 0.1, "interval": [0, 0.2], ODD[0]: None}


def test_a_wide_grid_lists_each_rows_largest():
    values, labels = np.array([[-9.0, 0.5, 8, 7, 0.25, 6, 5, 4, 3]]), list("abcdefghi")
    grid = Readout("t", "q", {"site": ["s"], "position": labels}, np.array([labels]), values, as_grid=True)
    assert str(grid).splitlines()[2].split() == ["s", "a", "-9.000", "c", "8.000", "d", "7.000"]


def test_a_picture_of_a_long_ranking_stays_small():
    names = np.arange(5000).astype(str)
    figure = Readout("t", "q", {"edge": names.tolist()}, names, np.arange(5000.0)).figure(top=5000)
    assert sum(same_color(patch.get_facecolor(), BLUE) for patch in figure.axes[0].patches) == 60


def test_a_notebook_gets_a_picture():
    assert base64.b64decode(readout("curve")._repr_png_()).startswith(b"\x89PNG")


@pytest.mark.parametrize(("name", "message"), [("a.txt", ".pdf, .svg or .png"), ("folder.svg", "cannot write")])
def test_a_bad_picture_path_is_refused(tmp_path, name, message):
    (tmp_path / "folder.svg").mkdir()
    with pytest.raises(ht.InputError, match=message):
        readout("curve").save(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "start", "marker"),
    [
        ("a.PDF", b"%PDF-", b"/Creator (hypotest)"),
        ("a.png", b"\x89PNG", b"tEXtSoftware\0hypotest"),
        ("a.svg", b"<?xml", b"<!-- Made by hypotest -->"),
    ],
)
@pytest.mark.parametrize("shape", ["grid", "ranking"])
def test_a_picture_is_in_the_format_of_its_name_and_says_who_made_it(tmp_path, shape, name, start, marker):
    readout(shape).save(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
    assert marker in (first := (tmp_path / name).read_bytes())
    readout(shape).save(tmp_path / name)
    assert (tmp_path / name).read_bytes() == first


def places(figure):
    """Where each text is first drawn."""
    return {text.get_text(): text.get_position() for text in reversed(figure.axes[0].texts)}


def test_a_heat_maps_cells_lie_beside_their_labels(tmp_path):
    values = np.array([[-2, 0, 2], [np.nan, 2, 0]])
    grid = Readout("t", "q", {"down": ["a", "b"], "across": ["x", "y", "z"]}, values.astype(str), values)
    grid.save(tmp_path / "grid.png")
    image, at = Image.open(tmp_path / "grid.png").convert("RGB"), places(figure := grid.figure())
    scale = image.width / figure.axes[0].get_xlim()[1]
    colours = [[image.getpixel((scale * at[x][0], scale * at[y][1])) for x in "xyz"] for y in "ab"]
    red, white, blue, grey = (103, 0, 31), (247, 247, 247), (5, 48, 97), (217, 217, 217)
    assert colours == [[red, white, blue], [grey, blue, white]]


def test_a_bar_runs_from_zero_to_its_value_beside_its_name():
    figure = readout("ranking").figure()
    at, axes = places(figure), figure.axes[0]
    bars = [patch for patch in axes.patches if same_color(patch.get_facecolor(), BLUE)]
    for bar, index in zip(bars, np.argsort(-np.abs(VALUES)), strict=True):
        box = bar.get_extents().transformed(axes.transData.inverted())
        ends = (box.intervalx - at["0"][0]) / (at["1"][0] - at["0"][0])
        assert ends == pytest.approx(sorted([0, VALUES[index]]), abs=0.002)
        assert box.ymin < at[SHOWN[index]][1] < box.ymax


@pytest.mark.parametrize("values", [[np.nan, np.nan], [0, 0], [np.inf, 1], [[np.nan]], [[0, 0]], [[np.inf, -1]]])
@pytest.mark.parametrize("ranked", [True, False])
def test_any_values_can_be_drawn(values, ranked, tmp_path):
    values = np.array(values, float)
    axes = {f"axis {index}": list("ab"[:size]) for index, size in enumerate(values.shape)}
    drawn = Readout("t", "q", axes, np.full(values.shape, "cell"), values, (values - 1, values + 1), ranked=ranked)
    drawn.save(tmp_path / "picture.svg")
    shapes = ElementTree.parse(tmp_path / "picture.svg").iterfind(".//{*}g/*")
    written = [value for shape in shapes for name, value in shape.items() if "href" not in name]
    assert written and not any("nan" in value or "inf" in value for value in written)
    assert "q" in places(drawn.figure())
