"""`hypotest run` and `hypotest check`, as a user types them."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import pytest

import hypotest as ht
from hypotest.cli import main
from hypotest.models.source import ModelSource
from hypotest.runner.session import Session
from hypotest.testing import wired

WIRING = wired.Wiring()
FILE = """
import networkx as nx
import hypotest as ht
from hypotest.testing import wired

def claim(heads, statement="They write the answer.", name="heads", task=wired.task(), **options):
    graph = nx.DiGraph()
    graph.add_node(name, components=heads, at="END")
    options = dict(model={model!r}, claims=["contributes"], max_prompts=128) | options
    return ht.Hypothesis(statement, task=task, graph=graph, **options)

MOVERS, JUNK = {movers}, {junk}
"""
BOTH = "movers = claim(MOVERS)\ndecoy = claim(JUNK, expect='falsified')"
PLUGIN = """
import hypotest as ht

def measure(lab, candidates):
    {body}

class Mine(ht.Experiment):
    name = "mine"
    def checks(self, hypothesis):
        yield ht.Check("contributes", "it", measure, above=0.1)

@ht.hookimpl
def hypotest_experiments():
    return [Mine()]
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return WIRING.save(tmp_path_factory.mktemp("model"))


@pytest.fixture
def write(model):
    def write(body=BOTH, name="h.py"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(
            FILE.format(model=model, movers=WIRING.heads["movers"], junk=WIRING.heads["junk"][-2:]) + body
        )

    return write


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd, write):
    """Runs the command in a folder that holds h.py."""
    monkeypatch.chdir(tmp_path)
    write()

    def cli(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["hypotest", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capfd.readouterr()
        results = json.loads(out)["hypotheses"] if "--json" in arguments and out else None
        return SimpleNamespace(code=stop.value.code, out=out, err=err, results=results)

    return cli


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(ModelSource, "loaded", property(lambda _: pytest.fail("the weights were loaded")))


def records():
    return [ht.read_record(path) for path in sorted(Path(".hypotest/records").iterdir())]


def test_expected_verdicts_exit_0_and_are_saved(cli):
    done = cli("run", "h.py")
    assert done.code == 0
    for shown in ("SURVIVED  movers", "FALSIFIED  decoy  (as expected)", "1 survived, 1 falsified; all as expected"):
        assert shown in done.out
    (record,) = records()
    assert [result.verdict for result in record.hypotheses] == ["survived", "falsified"]
    assert ht.read_record(done.out.partition("Record: ")[2].strip()) == record


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("JUNK", 1),
        ("MOVERS, expect='falsified'", 1),
        ("JUNK, expect='inconclusive'", 1),
        ("JUNK, expect='falsified', task=wired.task(1)", 1),
        ("MOVERS, expect='inconclusive', task=wired.task(1)", 0),
    ],
)
def test_expect_is_strict(cli, write, arguments, code):
    write(f"h = claim({arguments})")
    done = cli("run", "h.py")
    assert (done.code, "not as expected: h" in done.out) == (code, bool(code))


def test_an_interruption_exits_2_and_keeps_what_was_finished(cli, write):
    write("def stop(prediction):\n    raise KeyboardInterrupt\na = claim(MOVERS)\nb = claim(MOVERS, metric=stop)")
    done = cli("run", "h.py")
    assert (done.code, "Interrupted" in done.err, "Record: " in done.out) == (2, True, True)
    assert [result.name for result in records()[0].hypotheses] == ["a"]


def test_a_crashing_plugin_exits_3_whatever_was_expected(cli, write):
    write("a = claim(MOVERS, expect='inconclusive')\nb = claim(JUNK, expect='falsified')")
    Path("plugin.py").write_text(PLUGIN.format(body="raise RuntimeError('boom')"))
    done = cli("run", "h.py", "-p", "plugin.py")
    assert done.code == 3
    for shown in ("RuntimeError: boom", "plugin.py", "FALSIFIED  b", "an experiment crashed: a, b"):
        assert shown in done.out


def test_code_that_calls_exit_is_not_a_success(cli, write):
    Path("plugin.py").write_text("raise SystemExit(0)")
    assert cli("run", "h.py", "-p", "plugin.py").code in (3, 4)
    write("raise SystemExit(0)")
    assert cli("run", "h.py").code == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "name a hypothesis file"),
        ("missing.py", "no file or folder missing.py"),
        ("h.py --no-such-option", "--no-such-option"),
        ("h.py::mover", "Did you mean 'movers'"),
        ("h.py -k (", "is not valid"),
        ("h.py --seed -1", "--seed"),
        ("h.py --memory 0", "memory"),
        ("h.py --model .", "cannot load the model"),
        ("h.py --device abacus", "abacus"),
        ("h.py -p missing.py", "plugin missing.py failed to load"),
        ("h.py --metric negative_kl", "--prompts"),
        ("h.py --task ioi", "circuit file"),
        ("h.py --workers 2", "--ray"),
        ("h.py --html .", "cannot write"),
        ("h.py --html h.py/report.html", "cannot write"),
        ("h.py --html h.py", "would overwrite h.py"),
        ("--example iio", "Did you mean 'ioi'"),
    ],
)
def test_bad_input_exits_4_before_any_weights_load(cli, no_weights, arguments, message):
    done = cli("run", *arguments.split(), "--json")
    assert (done.code, done.out) == (4, "")
    assert message in done.err
    assert "Traceback" not in done.err


def test_a_bad_hypothesis_stops_the_run_before_a_good_one_starts(cli, write, no_weights):
    write("good = claim(MOVERS)\nbad = claim(['a1.h99'])")
    done = cli("run", "h.py")
    assert (done.code, "a1.h15" in done.err) == (4, True)


def test_an_unwritable_store_is_refused_before_the_run(cli, monkeypatch, no_weights):
    monkeypatch.setenv("HYPOTEST_DIR", "h.py")
    done = cli("run", "h.py")
    assert (done.code, "cannot write" in done.err) == (4, True)


def test_nothing_collected_exits_5(cli, write):
    write("", "empty.py")
    assert [cli("run", "empty.py").code, cli("run", "h.py", "-k", "absent").code] == [5, 5]


def test_json_is_alone_on_standard_output(cli, write):
    write("import os\nprint('from the file')\nos.system('echo from a shell')\nh = claim(MOVERS)")
    Path("plugin.py").write_text(PLUGIN.format(body="print('from a plugin'); return [lab.run()]"))
    done = cli("run", "h.py", "--json", "-p", "plugin.py")
    assert json.loads(done.out) == records()[0].model_dump(mode="json")
    assert all(shown in done.err for shown in ("from the file", "from a shell", "from a plugin", "SURVIVED"))


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["h.py::decoy"], ["decoy"]),
        (["h.py", "h.py::decoy"], ["movers", "decoy"]),
        (["h.py", "-k", "not DEC"], ["movers"]),
        (["."], ["h.py::movers", "decoy", "other.py::movers"]),
        ([".", "-k", "other and movers"], ["movers"]),
    ],
)
def test_selection(cli, write, arguments, names):
    write("movers = alias = claim(MOVERS)  # a Hypothesis", "more/other.py")
    Path("script.py").write_text("raise RuntimeError('not to be run')")
    done = cli("check", *arguments)
    assert [line for line in done.out.splitlines() if line[:1].strip()] == names


def test_seed_model_and_family_reach_the_record(cli, model):
    other = wired.Wiring(seed=1).save("other")
    (first,), (seeded,) = (cli("run", "h.py::movers", "--json", *more).results for more in ([], ["--seed", "7"]))
    assert (first["settings"]["seed"], seeded["settings"]["seed"]) == (0, 7)
    assert first["task"]["prompts"] != seeded["task"]["prompts"]
    moved, _ = cli("run", "h.py", "--json", "--model", other, "--family").results
    assert (first["model"]["name"], moved["model"]["name"]) == (model, other)
    assert (first["verdict"], moved["verdict"]) == ("survived", "falsified")
    assert (moved["settings"]["alpha"], moved["settings"]["family"]) == (0.025, 2)


def test_vary_lists_its_variations(cli):
    done = cli("run", "h.py::movers", "--vary")
    assert (done.code, "seed 2" in done.out, "flips" in done.out) == (0, True, False)


def test_a_circuit_file_runs_on_a_prompt_file(cli, model):
    graph = nx.DiGraph([("input", head) for head in WIRING.heads["junk"][-2:]])
    graph.add_edges_from((head, "logits") for head in WIRING.heads["junk"][-2:])
    ht.write_circuit(graph, "junk.graphml")
    columns = ("clean", "corrupt", "answer", "foil")
    lines = [columns, *([row[column] for column in columns] for row in wired.task(64))]
    Path("pairs.csv").write_text("\n".join(map(",".join, lines)))
    done = cli("run", "junk.graphml", "--prompts", "pairs.csv", "--model", model, "--json")
    (result,) = done.results
    assert (done.code, result["name"], result["verdict"]) == (1, "junk", "falsified")
    assert (result["claims"], result["task"]["rows"]) == (["edges_sufficient"], 64)
    assert result["graph"]["file"] == "junk.graphml"
    assert "needs prompts" in cli("run", "junk.graphml").err


def test_html_replaces_only_its_own_unedited_page_unless_forced(cli):
    page, command = Path("report.html"), ("run", "h.py::movers", "--html", "report.html")
    assert cli(*command).code == cli(*command).code == 0
    page.write_text(edited := page.read_text() + "my notes")
    assert (done := cli(*command)).code == 4 and "--force" in done.err and page.read_text() == edited
    assert cli(*command, "--force").code == 0
    assert "They write the answer." in page.read_text() and "my notes" not in page.read_text()


@pytest.mark.parametrize(
    "command",
    [
        ("report", "--csv", "mine.csv"),
        ("report", "--markdown", "mine.md"),
        ("report", "--latex", "mine.tex"),
        ("report", "--svg", ".", "1-movers-circuit.svg"),
        ("sweep", "copying", "--picture", "mine.svg"),
    ],
)
def test_no_command_overwrites_a_file_that_it_did_not_write(cli, model, command):
    cli("run", "h.py::movers")
    Path(name := command[-1]).write_text("clean,corrupt,answer")
    command = command[:3] if command[0] == "report" else (*command, "--model", model)
    assert (done := cli(*command)).code == 4 and f"would overwrite {name}" in done.err
    assert Path(name).read_text() == "clean,corrupt,answer"
    assert cli(*command, "--force").code == cli(*command).code == 0


def test_the_report_of_an_unfinished_run_names_what_is_missing(cli, write, monkeypatch):
    write("first = claim(MOVERS)\nsecond = claim(JUNK)")
    judge = Session.judge

    def stopping(session, plan):
        if plan.name != "first":
            raise KeyboardInterrupt
        return judge(session, plan)

    monkeypatch.setattr(Session, "judge", stopping)
    assert cli("run", "h.py").code == 2
    done = cli("report", *(f"--{kind}=out.{kind}" for kind in ("html", "csv", "markdown", "latex")))
    for words in (done.out, *(Path(f"out.{kind}").read_text() for kind in ("html", "markdown", "latex"))):
        assert "The run did not finish: there is no result for second." in words
    assert "second,missing," in Path("out.csv").read_text()


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_a_statement_that_the_locale_cannot_write_still_gets_its_verdict(cli, write, monkeypatch, encoding):
    write('arrow = claim(MOVERS, "Movers \\u2192 logits.")')
    with Path("out.txt").open("w", encoding=encoding) as redirected, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", redirected)
        assert cli("run", "h.py", "--html", "page.html").code == 0
    assert "SURVIVED" in (out := Path("out.txt").read_text()) and r"Movers \u2192 logits." in out
    assert "Movers → logits." in Path("page.html").read_text(encoding="utf-8")


def test_check_shows_the_plan_without_weights(cli, write, no_weights):
    write(
        "large = claim(MOVERS)\nsmall = claim(MOVERS, task=wired.task(20), claims='minimal')\n"
        "pair = claim(MOVERS, task=wired.task(1))"
    )
    large, small, pair = (cli("check", f"h.py::{name}") for name in ("large", "small", "pair"))
    assert (large.code, small.code, pair.code) == (0, 0, 0)
    assert all(shown in large.out for shown in ("<s>|", "END = ", "activation_patching", "above 0.1"))
    assert "too small" not in large.out
    assert "independent prompts to fail 'minimal'" in small.out
    assert "too small for any verdict" in pair.out
    assert not Path(".hypotest").exists()


def test_a_bundled_example_is_found_from_any_folder(cli, no_weights):
    done = cli("check", "--example", "ioi::wrong_heads")
    assert (done.code, done.out.splitlines()[0]) == (0, "wrong_heads")


@pytest.mark.parametrize("command", ["run", "check"])
def test_users_text_stays_text(cli, write, monkeypatch, command):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("COLUMNS", "400")
    odd = "[bold]:smile:[/red]{0}\x1b]0;title\x07"
    task = f"ht.Task(wired.task(1).rows, name={odd!r})"
    write(f"globals()[{odd!r}] = claim(MOVERS, {odd!r}, name={odd!r}, task={task})")
    done = cli(command, "h.py")
    assert done.out.count(r"[bold]:smile:[/red]{0}\x1b]0;title\x07") >= 3
    assert "\x1b]" not in done.out + done.err
    assert "\x1b]" not in cli(command, f"{odd}.py").err


def test_help_imports_no_torch():
    for command in ("run", "check"):
        arguments = [sys.executable, "-X", "importtime", "-m", "hypotest", command, "--help"]
        done = subprocess.run(arguments, capture_output=True, text=True, check=True)
        assert "--example" in done.stdout
        assert "typer" in done.stderr
        assert not {"torch", "transformers", "ray"} & set(done.stderr.split())


@pytest.mark.slow
def test_a_reader_that_leaves_early_causes_no_traceback():
    command = [sys.executable, "-m", "hypotest", "plugins"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
