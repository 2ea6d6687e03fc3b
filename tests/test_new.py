"""hypotest new"""

import tomllib
from pathlib import Path

import pytest

from test_plugins_tutorial import cli, install, verdicts

pytestmark = pytest.mark.usefixtures("empty_folder")


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.slow
def test_the_starter_hypothesis_survives_on_gpt2():
    assert "hypotest run ideas/my-idea.py" in cli("new", "ideas/my-idea").stdout
    (found,) = verdicts("ideas").values()
    assert (found["name"], found["verdict"], found["expected"]) == ("my_idea", "survived", "survived")


@pytest.mark.slow
def test_the_starter_plugin_passes_its_test_and_installs(tmp_path, monkeypatch):
    assert cli("new", "--plugin", "Half-way").exit_code == 0
    folder = tmp_path / "Half-way"
    project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
    assert (project["name"], project["dependencies"]) == ("hypotest-half-way", ["hypotest-circuits"])
    install(folder, monkeypatch)
    exec((folder / "tests" / "test_half_way.py").read_text(), names := {})
    names["test_it_keeps_the_contract"]()
    (found,) = verdicts(str(folder / "example.py")).values()
    assert (found["verdict"], list(found["settings"]["experiments"])) == ("survived", ["half_way"])


@pytest.mark.parametrize("arguments", [["mine"], ["mine.py"], ["--plugin", "mine"]])
def test_nothing_is_overwritten(arguments):
    Path("mine").mkdir()
    Path("mine/pyproject.toml").write_text("my project")
    Path("mine.py").write_text("my work")
    before, result = contents(), cli("new", *arguments)
    assert result.exit_code == 4 and "already exists" in result.stderr
    assert contents() == before


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *(([name], "cannot be a name") for name in ("2nd", "my idea", "class", "_hidden", "a.b", ".", "", 'a"b')),
        (["test_idea"], "would skip it"),
        *((["--plugin", name], "already uses") for name in ("ablation", "necessary", "plugins", "circuits")),
    ],
)
def test_a_name_that_would_not_work_is_refused(arguments, cause):
    result = cli("new", *arguments)
    assert result.exit_code == 4 and cause in result.stderr
    assert not contents()


def test_a_place_that_cannot_be_written_is_named():
    Path("file").touch()
    result = cli("new", "file/idea")
    assert result.exit_code == 4 and "cannot write file" in result.stderr
