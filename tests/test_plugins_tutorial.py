"""Runs the files of docs/plugins.md, as they are on the page."""

import json
import re
import sys
import tomllib
from pathlib import Path

import networkx as nx
import pytest
from typer.testing import CliRunner

import hypotest as ht
from hypotest.cli import app
from hypotest.runner.scope import untested
from hypotest.runner.session import Session
from hypotest.testing import wired

TEXT = (Path(__file__).parents[1] / "docs" / "plugins.md").read_text(encoding="utf-8")
PAGE = dict(re.findall(r"`(\w+\.(?:py|toml))`[^\n]*\n\n```(?:python|toml)\n(.*?)```", TEXT, re.DOTALL))


def cli(*arguments):
    return CliRunner().invoke(app, list(arguments))


def verdicts(*arguments):
    result = cli("run", "--json", *arguments)
    assert result.exit_code == 0, result.stderr
    return {found["name"]: found for found in json.loads(result.stdout)["hypotheses"]}


def install(project, monkeypatch):
    """What an editable install leaves: the folder on the path, and metadata with the project's entry points."""
    table = tomllib.loads((project / "pyproject.toml").read_text())["project"]
    entries = table["entry-points"]["hypotest"]
    (metadata := project / f"{table['name'].replace('-', '_')}-0.dist-info").mkdir()
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {table['name']}\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("[hypotest]\n" + "".join(f"{k} = {v}\n" for k, v in entries.items()))
    monkeypatch.syspath_prepend(project)
    for module in entries.values():
        monkeypatch.setitem(sys.modules, module, None)  # so that it is forgotten after the test
        del sys.modules[module]


@pytest.fixture
def tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("amplify.py", "loud.py", "test_amplify.py", "pyproject.toml"):
        Path(name).write_text(PAGE[name])
    return tmp_path


def test_the_plugin_is_about_thirty_lines():
    assert len(PAGE["amplify.py"].splitlines()) <= 32


@pytest.mark.slow
def test_it_loads_with_p_and_gives_the_stated_verdicts_on_gpt2(tutorial):
    assert "unknown claim 'amplifies'" in cli("check", "loud.py").stderr
    found = verdicts("loud.py", "-p", "amplify.py")
    assert {name: one["verdict"] for name, one in found.items()} == {
        "name_movers": "survived",
        "neighbours": "falsified",
    }
    assert [check["controls"] is not None for check in found["name_movers"]["checks"]] == [False, True]


def test_it_installs_by_entry_point_and_measures_a_known_share(tutorial, monkeypatch):
    """By construction, the movers write 1.25 gaps, so that is what each further unit of the factor adds."""
    install(tutorial, monkeypatch)
    assert re.search(r"amplify +amplifies +factor=2.0 +amplify", cli("plugins").stdout)
    movers, folder = wired.Wiring().heads["movers"], wired.Wiring().save(tutorial / "model")
    Path("known.py").write_text(
        "import networkx as nx\nimport hypotest as ht\nfrom amplify import Amplify\n"
        "from hypotest.testing import wired\n"
        f"graph = nx.empty_graph({movers}, nx.DiGraph)\n"
        f"options = dict(model={folder!r}, task=wired.task(), graph=graph, claims=['amplifies'])\n"
        "twice = ht.Hypothesis('', **options)\n"
        "thrice = ht.Hypothesis('', experiments=[Amplify(factor=3)], **options)\n"
    )
    estimates = [found["checks"][0]["estimate"] for found in verdicts("known.py").values()]
    assert estimates == pytest.approx([1.25, 2.5], rel=0.1)
    assert "amplify and amplify.py both provide 'amplify'" in cli("plugins", "-p", "amplify.py").stderr


def test_its_own_test_passes(tutorial, monkeypatch):
    install(tutorial, monkeypatch)
    exec(PAGE["test_amplify.py"], names := {})
    names["test_contract"]()


def test_the_example_of_a_node_attribute_is_a_default_claim_and_keeps_the_contract(tmp_path):
    (file := tmp_path / "from_token.py").write_text(PAGE["from_token.py"])
    graph = nx.DiGraph()
    graph.add_node("a1.h2@END", from_token="A")
    plan = Session(plugins=[file]).plan("h", ht.testing.tiny_hypothesis(graph))
    assert plan.hypothesis.claims[-1] == "relays" and untested(plan) == []
    ht.testing.check_experiment(plan.experiments["from_token"], graph)
