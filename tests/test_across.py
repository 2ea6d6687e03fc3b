"""One hypothesis on several models: from the command line, Python and pytest, and its figure."""

import csv
import json
import weakref
from pathlib import Path
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

import hypotest as ht
from hypotest.cli import app
from hypotest.core.record import Across
from hypotest.models.checkpoint import Checkpoint
from hypotest.report.across import across_figure
from hypotest.report.page import page_html
from hypotest.runner.session import Session
from hypotest.testing import wired
from test_pytest_plugin import Inner
from test_report import HOSTILE, Page, record, saved

SHARES = {"step2": 0.02, "step10": 0.5}  # of the first mover, as if it grew in training
FILE = """
import networkx as nx
from hypotest.testing import wired

wiring = wired.Wiring((0.5, 0.5))
graph = nx.DiGraph()
graph.add_node("mover", components=wiring.heads["movers"][:1], at="END")
mover = wiring.hypothesis(graph, model="absent", revision="v1", max_prompts=128)
decoy = wiring.hypothesis(wiring.decoy(), model="absent", max_prompts=128, expect="falsified")  # a Hypothesis
"""
BOTH = "--model", "step2", "--model", "step10"
NAMES = ["mover[step2]", "decoy[step2]", "mover[step10]", "decoy[step10]"]

pytestmark = pytest.mark.usefixtures("checkpoints")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("checkpoints")
    for name, share in SHARES.items():
        wired.Wiring((share, 1 - share)).save(made / name)
    return made


@pytest.fixture
def checkpoints(folder, empty_folder):
    Path("h.py").write_text(FILE)
    for name in SHARES:
        Path(name).symlink_to(folder / name)


@pytest.fixture
def loads(monkeypatch):
    """Each model that is loaded, with the number of earlier ones that are still held."""
    log, held, load = [], weakref.WeakSet(), Checkpoint.load

    def logged(checkpoint, dtype):
        log.append((checkpoint.name, len(held)))
        held.add(checkpoint)
        return load(checkpoint, dtype)

    monkeypatch.setattr(Checkpoint, "load", logged)
    monkeypatch.setattr("hypotest.models.source._latest", [])
    return log


def invoke(*arguments):
    return CliRunner().invoke(app, list(arguments))


def latest():
    return ht.read_record(max(Path(".hypotest/records").iterdir()))


def texts(figure):
    return [element.text for element in ElementTree.fromstring(str(figure)).iter() if element.tag.endswith("text")]


def test_each_hypothesis_is_run_on_each_model_in_one_record_and_one_report(loads):
    done = invoke("run", "h.py", *BOTH, "--family", "--html", "report.html")
    assert done.exit_code == 1 and "not as expected: mover[step2]" in done.output
    assert loads == [("step2", 0), ("step10", 0)]
    results = latest().hypotheses
    assert [result.name for result in results] == NAMES
    assert [result.verdict for result in results] == ["falsified", "falsified", "survived", "falsified"]
    assert [result.checks[0].estimate for result in results[::2]] == pytest.approx(list(SHARES.values()), abs=0.05)
    assert results[2].across == Across(hypothesis="mover", model="step10") and results[2].model.name == "step10"
    assert {(result.settings.family, result.settings.alpha) for result in results} == {(4, 0.0125)}
    assert Page(Path("report.html").read_text(encoding="utf-8")).text.count("across 2 models") == 2
    assert invoke("report", "--svg", "figures", "--csv", "checks.csv").exit_code == 0
    drawn = ElementTree.parse("figures/1-mover-models.svg").getroot()
    ticks = {text.text: float(text.get("x")) for text in drawn.iter() if text.text in SHARES}
    assert ticks["step2"] < ticks["step10"] and Path("figures/2-decoy-models.svg").exists()
    assert {row["hypothesis"] for row in csv.DictReader(Path("checks.csv").read_text().splitlines())} == set(NAMES)


def test_an_interrupted_run_resumes_without_the_finished_models_weights(loads, monkeypatch):
    judge = Session.judge

    def interrupted(session, plan):
        if plan.name == "decoy[step10]":
            raise KeyboardInterrupt
        return judge(session, plan)

    with monkeypatch.context() as patch:
        patch.setattr(Session, "judge", interrupted)
        assert invoke("run", "h.py::decoy", *BOTH).exit_code == 2
    first = latest()
    assert first.missing == ["decoy[step10]"] and "across 1 model" in page_html(first)
    assert invoke("run", "h.py::decoy", *BOTH).exit_code == 0
    assert latest().hypotheses[0] == first.hypotheses[0] and [name for name, _ in loads] == ["step2", "step10"]


@pytest.mark.slow
def test_variations_do_not_keep_the_last_model(loads):
    assert invoke("run", "h.py::decoy", *BOTH, "--vary").exit_code == 0
    assert loads == [("step2", 0), ("step10", 0)]


@pytest.mark.parametrize(
    ("models", "message"),
    [(["step2", "step2"], "the model step2 is given twice"), (["step2", "."], "mover[.]: cannot load the model")],
)
@pytest.mark.parametrize("command", ["run", "check"])
def test_a_bad_model_stops_the_run_before_any_is_loaded(loads, command, models, message):
    done = invoke(command, "h.py", *(word for model in models for word in ("--model", model)))
    assert done.exit_code == 4 and message in done.output and not loads


def test_revisions_of_one_model_are_told_apart():
    hypothesis, models = wired.Wiring().hypothesis(), ["lab/model@step1", "lab/model@step20"]
    runs = Session().on_models({"h": hypothesis}, models)
    assert {name: run.model for name, run in runs.items()} == {f"h[{model}]": model for model in models}
    assert list(Session().on_models({"h": hypothesis}, models[:1])) == ["h"]
    assert {"step1", "step20", "model: lab/model@…"} < set(texts(across_figure(series(models))))


def test_in_python_the_results_draw_and_save_themselves():
    wiring = wired.Wiring((0.5, 0.5))
    hypothesis = wiring.hypothesis(wiring.decoy(), max_prompts=128)
    results = ht.run_across(hypothesis, {2: Path("step2"), 10: "step10"}, name="decoy", save=False)
    assert [result.name for result in results] == ["decoy[2]", "decoy[10]"]
    assert "across 2 models" in results._repr_html_() and str(results).count("FALSIFIED") == 2
    for name in ("a.pdf", "a.svg", "a.json"):
        results.save(name)
    assert Path("a.pdf").read_bytes().startswith(b"%PDF") and "The verdict" in Path("a.svg").read_text()
    assert len(json.loads(Path("a.json").read_text())["hypotheses"]) == 2
    for models in ("step2", []):
        with pytest.raises(ht.InputError, match="a list"):
            ht.run_across(hypothesis, models)


@pytest.mark.slow
def test_in_pytest_each_model_has_its_own_tests_and_is_loaded_once(loads):
    Path("pytest.ini").touch()
    Path("i.py").write_text(FILE.replace("\nmover = ", "\n# "))
    run = Inner("--hypotest", "--hypotest-model=step2", "--hypotest-model=step10")
    names = ["h.py::mover", "h.py::decoy", "i.py::decoy"]
    assert list(run.outcomes) == [f"{name}[{model}]" for model in SHARES for name in names]
    assert [name for name, outcome in run.outcomes.items() if outcome == "failed"] == ["h.py::mover[step2]"]
    assert loads == [("step2", 0), ("step10", 0)]
    assert [result.across.hypothesis for result in latest().hypotheses] == ["mover", *names[1:]] * 2


def series(models, name="h"):
    results = [saved("one_mover") for _ in models]
    for result, model in zip(results, models, strict=True):
        result.across = Across(hypothesis=name, model=model)
    return results


def test_the_figure_places_each_estimate_and_leaves_out_a_model_without_a_gap():
    results = series("abcd")
    for result, estimate in zip(results, (0.2, 0.4, 9.0, 1.0), strict=True):
        result.checks = [result.checks[0].model_copy(update={"estimate": estimate, "interval": (estimate - 0.1, None)})]
    results[2].gap.outcome = ht.Outcome.INCONCLUSIVE
    circles = [part for part in ElementTree.fromstring(str(across_figure(results))).iter() if "cx" in part.attrib]
    (xa, ya), (xb, yb), (xd, yd) = ((float(dot.get("cx")), float(dot.get("cy"))) for dot in circles)
    assert ((xd - xa) / (xb - xa), (yd - ya) / (yb - ya)) == pytest.approx((3, 4), abs=0.01) and yd < ya


@pytest.mark.parametrize("words", HOSTILE)
def test_names_stay_text(words):
    plain, page = (Page(page_html(record(*series([text, f"2 {text}"], text)))) for text in ("zebra", words))
    assert page.tags == plain.tags
