"""pytest --hypotest, on the hand-wired model."""

import gc
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import transformers

import hypotest as ht
from hypotest.testing import wired

HEADER = "from hypotest.testing import wired\nimport hypotest as ht\nHypothesis = wired.Wiring().hypothesis\n"
CRASHING = """
import hypotest as ht

class Crashing(ht.Experiment):
    name, claims = "crashing", ("contributes",)

    def checks(self, hypothesis):
        yield ht.Check("contributes", "all", lambda lab, candidates: 1 / 0, above=0.1)

@ht.hookimpl
def hypotest_experiments():
    return [Crashing()]
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return wired.Wiring().save(tmp_path_factory.mktemp("model"))


@pytest.fixture
def write(tmp_path, monkeypatch, model):
    """Writes a file of hypotheses, in which `true(...)` survives and `decoy(...)` is falsified."""
    monkeypatch.chdir(tmp_path)
    Path("pytest.ini").touch()
    makers = (
        f"true = lambda **options: Hypothesis(**{{'model': {model!r}}} | options)\n"
        "decoy = lambda **options: true(graph=wired.Wiring().decoy(), **options)\n"
    )

    def written(name, *lines):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(HEADER + makers + "\n".join(lines))

    return written


class Inner:
    """A run of pytest in this process, with each test's report by node id."""

    def __init__(self, *arguments):
        self.reports = {}
        self.code = pytest.main([*arguments, "-p", "no:cacheprovider", "--import-mode=importlib"], plugins=[self])

    def pytest_runtest_logreport(self, report):
        if report.when == "call":
            assert self.reports.setdefault(report.nodeid, report) is report

    @property
    def outcomes(self):
        return {name: report.outcome for name, report in self.reports.items()}


def record():
    (path,) = Path(os.environ["HYPOTEST_DIR"], "records").iterdir()
    return path, ht.read_record(path)


def test_each_hypothesis_is_a_test_with_its_evidence(write, capsys):
    write("ideas/a.py", "holds = true()", "alias = holds", "wrong = decoy()", "known = decoy(expect='falsified')")
    write("ideas/b.py", "holds = true(expect='falsified')")
    Path("ideas/script.py").write_text("raise SystemExit('not to be run')")
    run = Inner("--hypotest", "ideas", "--hypotest-html=out/report.html")
    assert run.code == 1
    assert run.outcomes == {
        "ideas/a.py::holds": "passed",
        "ideas/a.py::wrong": "failed",
        "ideas/a.py::known": "passed",
        "ideas/b.py::holds": "failed",
    }
    path, saved = record()
    assert [result.name for result in saved.hypotheses] == ["ideas/a.py::holds", "wrong", "known", "ideas/b.py::holds"]
    message = run.reports["ideas/a.py::wrong"].longreprtext
    assert message.strip() == str(saved.hypotheses[1]) and "FALSIFIED  wrong  (expected survived)" in message
    assert run.reports["ideas/a.py::known"].user_properties == [("verdict", "falsified")]
    assert f"hypotest record: {path}" in capsys.readouterr().out
    assert "ideas/b.py::holds" in Path("out/report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("selection", [["a.py::second"], ["a.py", "-k", "not first"], ["-k", "second"]])
def test_selection_imports_a_file_once(write, selection):
    write("a.py", "open('imports', 'a').write('x')", "first = decoy()", "second = decoy(expect='falsified')")
    assert Inner("--hypotest", *selection).outcomes == {"a.py::second": "passed"}
    assert Path("imports").read_text() == "x"


def test_hypotheses_sit_beside_ordinary_tests_and_need_the_flag(write):
    write("test_mixed.py", "known = alias = decoy(expect='falsified')", "def test_plain(): pass")
    write("a.py", "wrong = decoy()")
    assert list(Inner("--hypotest").outcomes) == ["a.py::wrong", "test_mixed.py::known", "test_mixed.py::test_plain"]
    assert list(Inner().outcomes) == ["test_mixed.py::test_plain"]


def test_each_model_is_loaded_once(write, model, monkeypatch):
    loads, load = [], transformers.AutoModelForCausalLM.from_pretrained
    monkeypatch.setattr(
        transformers.AutoModelForCausalLM,
        "from_pretrained",
        lambda name, **options: loads.append(name) or load(name, **options),
    )
    monkeypatch.setattr("hypotest.runner.session.Session.keep", lambda *_: gc.collect())
    for name in ("one", "two"):
        shutil.copytree(model, name)
    write("a.py", *(f"h{i} = decoy(model={name!r}, seed={i})" for i, name in enumerate(["one", "one", "two", "one"])))
    assert len(Inner("--hypotest").outcomes) == 4
    assert loads == ["one", "two"]


def test_options_reach_the_session(write, model):
    write("a.py", "known = decoy(model='absent', expect='falsified')")
    how = "--hypotest-device=cpu", "--hypotest-dtype=bfloat16", "--hypotest-backend=trace"
    assert Inner("--hypotest", "--hypotest-seed=7", f"--hypotest-model={model}", *how).code == 0
    (result,) = record()[1].hypotheses
    assert (result.settings.seed, result.model.name, result.model.device) == (7, model, "cpu")
    assert (result.model.dtype, result.model.backend) == ("bfloat16", "trace")


def test_a_crash_fails_whatever_was_expected(write):
    write("a.py", "unsure = true(expect='inconclusive')", "known = decoy(expect='falsified')")
    Path("crashing.py").write_text(CRASHING)
    run = Inner("--hypotest", "--hypotest-plugin=crashing.py")
    assert all(result.as_expected for result in record()[1].hypotheses)
    assert run.outcomes == {"a.py::unsure": "failed", "a.py::known": "failed"}
    assert all("ZeroDivisionError" in report.longreprtext for report in run.reports.values())


def test_a_hypothesis_that_does_not_fit_fails_alone(write):
    write("a.py", "typo = true(claims=['contribute'])", "known = decoy(expect='falsified')")
    run = Inner("--hypotest")
    assert run.outcomes == {"a.py::typo": "failed", "a.py::known": "passed"}
    (message,) = run.reports["a.py::typo"].longreprtext.splitlines()
    assert "Did you mean 'contributes'?" in message


def test_a_broken_file_is_a_collection_error(write, capsys):
    write("a.py", "undefined")
    assert Inner("--hypotest").code == pytest.ExitCode.INTERRUPTED
    assert re.search(r"a\.py:6: NameError", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--hypotest-plugin=gone.py", "plugin gone.py failed to load"),
        ("--hypotest-html=a.py/page.html", "cannot write"),
        ("--hypotest-html=a.py", "such as report.html"),
    ],
)
def test_bad_options_are_usage_errors(write, capsys, option, cause):
    write("a.py", "known = decoy(expect='falsified')")
    assert Inner("--hypotest", option).code == pytest.ExitCode.USAGE_ERROR
    assert cause in capsys.readouterr().err
    assert not Path(os.environ["HYPOTEST_DIR"]).exists()


def test_no_partial_report_is_written_by_parallel_workers(write, capsys):
    Path("conftest.py").write_text(
        "import pytest\n@pytest.hookimpl(tryfirst=True)\ndef pytest_configure(config): config.option.numprocesses = 2"
    )
    assert Inner("--hypotest", "--hypotest-html=page.html").code == pytest.ExitCode.USAGE_ERROR
    assert "needs one process" in capsys.readouterr().err


def test_without_the_flag_nothing_heavy_is_imported(tmp_path):
    (tmp_path / "test_light.py").write_text(
        "import sys\n"
        "def test_light():\n"
        "    assert {n for n in sys.modules if n.startswith('hypotest')} == {'hypotest', 'hypotest.pytest_plugin'}\n"
        "    assert not {'torch', 'numpy', 'networkx', 'rich', 'pydantic'} & set(sys.modules)\n"
    )
    command = [sys.executable, "-m", "pytest", "-p", "hypotest", "test_light.py"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
