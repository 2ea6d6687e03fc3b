"""A readout's table, picture and JSON."""

import base64
import json
from xml.etree import ElementTree

import numpy as np
import pytest

import hypotest as ht
from hypotest.analysis.instruments import Readout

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
    assert len(figure.axes[0].patches) == 60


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
        ("a.svg", b"<?xml", b"<dc:title>hypotest</dc:title>"),
    ],
)
@pytest.mark.parametrize("shape", ["grid", "ranking"])
def test_a_picture_is_in_the_format_of_its_name_and_says_who_made_it(tmp_path, shape, name, start, marker):
    readout(shape).save(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
    assert marker in (tmp_path / name).read_bytes()
