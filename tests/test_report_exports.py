"""hypotest report, and its tables as other programs read them."""

import csv
import io
import shutil
import subprocess
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from hypotest.api import read_record
from hypotest.cli import app
from hypotest.core.errors import InputError
from hypotest.core.record_files import home, save_record
from hypotest.report.tables import csv_table, latex_table, markdown_table
from test_report import FIXTURE, HOSTILE, Page, dense, hostile, reads_as, record, saved


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(app, ["report", *map(str, arguments)])


def rows_of(table):
    return list(csv.DictReader(io.StringIO(table, newline="")))


def test_the_default_is_a_page_of_the_latest_record(report):
    assert (empty := report()).exit_code == 4 and "there is no record" in empty.stderr
    for day, name in (("02", "cue"), ("01", "steering")):
        save_record(record(saved(name)), home() / "records" / f"202601{day}.json")
    done, page = report(), home() / "reports" / "20260102.html"
    assert done.exit_code == 0 and str(page) in done.stdout and "the cue head" in page.read_text(encoding="utf-8")


def test_only_what_is_asked_for_is_written(report, tmp_path):
    assert report(FIXTURE, "--svg", "paper/figures", "--csv", "paper/checks.csv").exit_code == 0
    assert {path.name for path in tmp_path.iterdir()} == {"paper", ".hypotest"}
    names = {path.stem for path in (tmp_path / "paper" / "figures").glob("1-*.svg")}
    assert {f"1-steering-{name}" for name in ("circuit", "effects", "gap", "check1-curve", "check1-prompts")} <= names


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["record.json", "--html", "./record.json"], "the same file as the record"),
        (["record.json", "--html", "out", "--csv", "out"], "the same file as --html"),
        (["record.json", "--html", "out", "--svg", "notes.txt"], "cannot write notes.txt"),
        (["record.json", "--html", "out", "--csv", "."], "not a file"),
        ([str(FIXTURE), "--html", "record.json"], "would overwrite record.json"),
        (["record.json", "--csv", "notes.txt"], "would overwrite notes.txt"),
        (["missing.json"], "cannot read missing.json"),
        (["notes.txt"], "not a record"),
    ],
)
def test_a_refusal_writes_nothing(report, tmp_path, arguments, message):
    before = {"record.json": FIXTURE.read_bytes(), "notes.txt": b"mine"}
    for name, content in before.items():
        (tmp_path / name).write_bytes(content)
    assert (done := report(*arguments)).exit_code == 4 and message in done.stderr
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_csv_holds_every_check_at_full_precision():
    opened = read_record(FIXTURE)
    opened.hypotheses[0].checks[0].interval = (-0.5, None)
    checks = [check for result in opened.hypotheses for check in result.checks]
    for row, check in zip(rows_of(csv_table(opened)), checks, strict=True):
        estimate, low, high, above, below = (
            float(row[name]) if row[name] else None for name in ("estimate", "low", "high", "above", "below")
        )
        assert (row["subject"], row["outcome"]) == (check.subject, check.outcome)
        score = float(row["score"]) if row["score"] else None
        assert (estimate, score) == ((None, check.estimate) if check.controls else (check.estimate, None))
        assert (low, high) == (check.interval or (None, None))
        assert check.threshold == {"above": above, "below": below, "inside": (above, below), None: None}[check.passes]
        assert int(row["controls"] or 0) == (len(check.controls.scores) if check.controls else 0)


@pytest.mark.parametrize("words", [*HOSTILE, "+1", "-1", "@SUM(A1)", " =1", "\n=1", 'a,"b"\nc'])
def test_csv_text_is_never_a_formula(words):
    row = rows_of(csv_table(record(hostile(words))))[0]
    expected = "'" * (words.strip()[0] in "=+-@") + words
    assert [row[name] for name in ("hypothesis", "experiment", "claim", "subject", "reason")] == [expected] * 5


@pytest.mark.parametrize("words", [*HOSTILE, "two\n\n# lines", "> quote", "- item", "1. item"])
def test_markdown_text_is_never_markup(words):
    parser = MarkdownIt().enable(["table", "strikethrough"])
    plain, html = (parser.render(markdown_table(record(hostile(text)))) for text in ("zebra", words))
    assert Page(html).tags == Page(plain).tags and html.count("<td") == 6 * 7
    assert reads_as(html, plain, words)


def test_latex_specials_are_escaped():
    result = saved("one_mover")
    result.checks[0].claim, result.checks[0].subject = "[x]", r"5% a_b $c$ & #{} \d ^~ <|> --"
    result.checks[0].estimate, result.checks[0].interval = -0.5, (None, 0.25)
    row = next(line for line in latex_table(record(result)).splitlines() if line.startswith("{[}x{]} & "))
    assert r"5\% a\_b \$c\$ \& \#\{\} \textbackslash{}d \textasciicircum{}\textasciitilde{}" in row
    assert r"\textless{}\textbar{}\textgreater{} -{}- & fail & $-0.50$ & $[-\infty, 0.25]$" in row


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_with_no_package(tmp_path):
    results = [*read_record(FIXTURE).hypotheses, *map(hostile, HOSTILE), dense()]
    (tmp_path / "checks.tex").write_text(latex_table(record(*results)), encoding="utf-8")
    (tmp_path / "paper.tex").write_text(r"\documentclass{article}\begin{document}\input{checks}\end{document}")
    command = ["pdflatex", "-draftmode", "-no-shell-escape", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Float too large" not in done.stdout, done.stdout[-2000:]


def test_a_result_saves_itself_as_a_figure_a_page_or_a_record(tmp_path):
    result = saved("one_mover")
    for name in ("fig.svg", "fig.pdf", "fig.png", "page.html", "record.json"):
        result.save(tmp_path / name)
    assert result.checks[0].subject in "".join(ElementTree.parse(tmp_path / "fig.svg").getroot().itertext())
    assert [(tmp_path / name).read_bytes()[:4] for name in ("fig.pdf", "fig.png")] == [b"%PDF", b"\x89PNG"]
    assert result.statement in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert read_record(tmp_path / "record.json").hypotheses == [result]
    with pytest.raises(InputError, match=r"choices are: \.svg"):
        result.save(tmp_path / "fig.doc")
