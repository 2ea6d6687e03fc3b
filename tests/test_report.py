"""The page, from a saved record and from changed copies of it. Other report tests borrow these records."""

import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from hypotest.api import read_record
from hypotest.core.record import CheckRecord, Curve, EdgeRecord, GapRecord, NodeRecord, Outcome, Record, Variation
from hypotest.report.formatting import status_of
from hypotest.report.methods import methods_of
from hypotest.report.page import notebook_html, page_html
from hypotest.runner.plan.plan import BATCH
from hypotest.runner.verdict.control_comparison import RETESTS
from hypotest.stats import controls

FIXTURE = Path(__file__).parent / "data" / "record-format-1.json"
HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "=1+1",
    "100% a_b #1 & $x^2$ ~",
    "a|b *c* [d](e) `f`",
    "\\N \\G \\l \\input{x} } \\",
    "{{ 7*7 }} --> ]]>",
]


def saved(name):
    return next(result for result in read_record(FIXTURE).hypotheses if result.name == name)


def record(*results):
    return Record(hypotheses=list(results), versions={"hypotest-circuits": "9.9"})


def hostile(words):
    """A result with these words in every place that a user or a plugin fills."""
    result = saved("one_mover")
    result.name = result.statement = result.reason = result.scope = words
    result.model.name = result.task.name = result.settings.metric = words
    result.settings.experiments = {words: {words: words}}
    result.nodes.insert(0, NodeRecord(name=words, role="part", sites=["a0.h1"], layers=(0, 0), depends_on=[words]))
    result.edges.append(EdgeRecord(sender=words, receiver="logits", into="qkv", sign=1))
    for index, prompt in enumerate(result.task.prompts):
        prompt.clean, prompt.corrupt, prompt.answer, prompt.foil = words, words, [words], [words]
        prompt.template = words if index % 2 else "other"
    for check in result.checks:
        check.experiment = check.claim = check.subject = check.reason = words
        check.facts, check.suggestions = {words: words}, [words]
        check.curve = Curve(x_label=words, y_label=words, x=[0, 1], y=[0, 1], background={words: [[1, 0]]})
        if check.controls:
            check.controls.name, check.error = words, words
    result.variations = [Variation(kind=words, value=words, verdict="survived", reason=words)]
    return result


def dense():
    """756 edges among the heads of 12 layers, each with a check of its own."""
    result = saved("one_mover")
    heads = [(f"a{layer}.h{head}", layer) for layer in range(12) for head in range(7)]
    result.nodes = [NodeRecord(name=name, role="part", sites=[name], layers=(at, at)) for name, at in heads]
    pairs = [(sender, receiver) for sender, low in heads for receiver, high in heads if low < high][::4][:756]
    result.edges = [EdgeRecord(sender=sender, receiver=receiver, into="q", sign=1) for sender, receiver in pairs]
    passed = next(check for check in result.checks if check.outcome == "pass")
    result.checks = [passed.model_copy(update={"subject": " -> ".join(pair), "edges": [pair]}) for pair in pairs]
    result.checks[-1].outcome = Outcome.FAIL
    return result


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.pieces = set(), set(), []
        self.feed(html)
        self.text = " ".join("".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= set(attributes)

    def handle_data(self, data):
        self.pieces += [] if self.lasttag == "style" else [data]


def reads_as(html, zebra, words):
    """Whether the words stand wherever "zebra" does, outside figures. Experiments' names lose their underscores."""
    shown, expected = (Page(re.sub("(?s)<svg.*?</svg>", "", page)).text for page in (html, zebra))
    return shown.replace("_", " ") == expected.replace("zebra", " ".join(words.split())).replace("_", " ")


def text_of(result):
    return Page(page_html(record(result))).text


def test_a_format_1_record_opens_whole_and_renders():
    opened = read_record(FIXTURE)
    assert opened.model_dump(mode="json", exclude_unset=True) == json.loads(FIXTURE.read_text())
    text = Page(page_html(opened)).text
    verdicts = text[: text.index("Circuit")]
    assert "2 survived, 1 falsified, 1 inconclusive; all as expected" in verdicts
    for result in opened.hypotheses:
        assert f"{result.verdict.upper()} {result.name}" in verdicts and result.reason in verdicts
        assert result.statement in text and result.scope in text
        assert all(check.subject in text and check.reason in text for check in result.checks)


def test_a_format_1_record_still_describes_the_betting_test():
    opened = read_record(FIXTURE)
    written = FIXTURE.with_name("record-format-1-methods.txt").read_text(encoding="utf-8").splitlines()
    assert [methods_of(result, opened.versions) for result in opened.hypotheses] == written
    assert "betting test" in written[0] and "95% interval" not in page_html(opened)


def test_a_format_2_record_opens_whole_and_describes_the_bootstrap():
    path = FIXTURE.with_name("record-format-2.json")
    opened = read_record(path)
    assert opened.format == 2 and opened.model_dump(mode="json", exclude_unset=True) == json.loads(path.read_bytes())
    written = path.with_name("record-format-2-methods.txt").read_text(encoding="utf-8").splitlines()
    assert [methods_of(result, opened.versions) for result in opened.hypotheses] == written
    text = Page(page_html(opened)).text
    for words in ("Bayesian bootstrap", "95% interval", "the difference of means, fitted on the calibration rows"):
        assert words in text
    assert "betting" not in text and "clip" not in text


def test_a_format_3_record_opens_whole_and_gives_its_experiments_own_methods():
    path = FIXTURE.with_name("record-format-3.json")
    opened = read_record(path)
    assert opened.format == 3 and opened.model_dump(mode="json", exclude_unset=True) == json.loads(path.read_bytes())
    text = Page(page_html(opened)).text
    assert text.count("the difference of means, fitted on the calibration rows") == 1
    assert "The model ran in bfloat16" in text and "Rounding moved the metric" in text


def test_the_page_needs_nothing_but_itself():
    page = Page(html := page_html(read_record(FIXTURE)))
    assert not page.tags & {"script", "link", "img", "iframe"} and "url(" not in html and "@import" not in html
    assert all(value.startswith("#") for name, value in page.attributes if name in ("href", "src"))


def test_no_model_library_is_imported(tmp_path):
    code = (
        "import atexit, sys; from hypotest.cli import main;"
        "atexit.register(lambda: print('loaded', {'torch', 'transformers', 'nnsight'} & set(sys.modules))); main()"
    )
    options = [word for name in ("html", "svg", "csv", "markdown", "latex") for word in (f"--{name}", tmp_path / name)]
    done = subprocess.run([sys.executable, "-c", code, "report", FIXTURE, *options], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "") and "loaded set()" in done.stdout


@pytest.mark.parametrize("words", HOSTILE)
def test_users_text_stays_text(words):
    for view in (notebook_html, lambda result: page_html(record(result))):
        zebra, html = view(hostile("zebra")), view(hostile(words))
        plain, page = Page(zebra), Page(html)
        assert page.tags == plain.tags
        assert {name for name, _ in page.attributes} == {name for name, _ in plain.attributes}
        assert reads_as(html, zebra, words)


def test_control_characters_are_spelt_out():
    html = page_html(record(hostile("a\x00b\x1b\u202ec")))
    assert r"a\x00b\x1b\u202ec" in html and not set(html) & set("\x00\x1b\u202e")


def test_curves_facts_suggestions_and_templates_are_shown():
    steering = text_of(saved("steering"))
    assert "off-target KL (nats)" in steering and "shuffled labels (4)" in steering
    text = text_of(result := saved("one_mover"))
    assert text.index("untested, and no part of the verdict") < text.index(result.checks[0].suggestions[0])
    assert "By template: 2" in text and "Suggestions" not in steering


def test_variations_show_where_the_verdict_flips():
    result = saved("cue")
    assert "flips" not in text_of(result) and "it did not change" in methods_of(result, {})
    _, zero, _, last = result.variations
    zero.verdict, zero.checks[0].outcome, zero.checks[0].estimate = "falsified", Outcome.FAIL, 0.12
    last.verdict, last.reason = None, "Not run: too few rows."
    text = text_of(result)
    assert text.index("The verdict flips with ablation zero.") < text.index("Circuit")
    assert f"necessary, all nodes: ✓ pass {result.checks[0].estimate:.2f} → ✗ fail 0.12" in text
    assert "not run seed 2 Not run: too few rows." in text
    assert "Across 3 variations of one setting each, it changed to FALSIFIED with ablation zero." in text


def test_checks_without_an_outcome_say_why():
    result = saved("one_mover")
    failed, _, _, withheld, crashed, _ = result.checks
    failed.error = "Traceback: the suggestions broke"
    withheld.outcome, withheld.interval, withheld.reason = Outcome.INCONCLUSIVE, None, "the patch is vacuous"
    crashed.outcome, crashed.error = Outcome.INCONCLUSIVE, "Traceback: boom"
    result.checks.append(CheckRecord(experiment="mine", claim="", subject="its plan", error="Traceback: no plan"))
    statuses = ["fail", "skipped", "open", "withheld", "crashed", "skipped", "crashed"]
    assert list(map(status_of, result.checks)) == statuses
    text = text_of(result)
    assert "withheld negative -> logits the patch is vacuous" in text and "an experiment crashed" in text
    assert all(error in text for error in result.errors)
    assert "1 failed, 1 stayed open, 1 had the outcome withheld, 2 did not run and 2 crashed" in text
    assert "A plan of 6 checks" in text and "alpha/6" in text


def test_a_single_pair_claims_no_test():
    text = text_of(result := saved("single_pair"))
    assert result.task.prompts[0].clean in text and "not established, so no check is decided" in text
    methods = methods_of(result, {})
    assert "1 distinct pair of" in methods and "these prompts only" in methods
    assert not any(word in methods for word in ("betting", "calibration", "passed", "drawn", "first shown"))


def test_nothing_measured_still_gives_a_page():
    result = saved("single_pair")
    result.gap, result.checks, result.task.prompts = GapRecord(outcome="inconclusive", reason="Not finite."), [], []
    assert "Not finite." in text_of(result) and "No check could be planned." in text_of(result)
    assert "The record has no hypotheses." in Page(page_html(record())).text


def test_the_methods_follow_the_record():
    result = saved("cue")
    result.settings.alpha, result.settings.family, result.settings.seed = 0.01, 5, 7
    result.model.revision, result.task.corruption, result.task.found_on_rows = "abcdef0123", "swap", 3
    result.settings.experiments["ablation"]["method"], result.checks[0].threshold = "mean", 0.25
    methods = methods_of(result, {"hypotest-circuits": "9.9"})
    for stated in (
        *("hypotest 9.9", "revision abcdef0", "corruption swap", "the 3 pairs on which", "seed 7", "(method: mean)"),
        *("an effect above 0.25", "alpha = 0.01 (0.05 divided among 5 hypotheses)", "alpha/2", "SURVIVED"),
    ):
        assert stated in methods
    for exhaustive in (True, False):
        result.checks[1].controls.exhaustive = exhaustive
        methods = methods_of(result, {})
        assert (f"top {1 / controls.SMALLEST_POOL:.0%}" in methods) == exhaustive
        assert (f"at least {controls.NULL_SHARE:.0%}" in methods) != exhaustive
    assert "the first 32 test prompts" in methods and "second and last time" not in methods
    result.checks[1].facts["close controls"] = "2, placed by their distance on 256 prompts"
    assert f"second and last time, on up to {RETESTS[-1] * BATCH} prompts" in methods_of(result, {})
    stopped = methods_of(saved("one_mover"), {})
    assert "Each control" not in stopped and "stopped once a check had failed" in stopped and "stopped" not in methods
    assert "MLPs are taken as given" in methods


def test_the_terminal_gives_a_suggestion_once():
    result = saved("one_mover")
    for check in result.checks:
        check.suggestions = ["Drop the padding."]
    assert len(result.checks) > 1 and str(result).count("Drop the padding.") == 1


def test_a_large_plan_lists_every_check_and_opens_the_failed_one():
    html = page_html(record(result := dense()))
    assert html.count('<details class="ht-check"') == 756 and len(html) < 3e6
    opened = html[html.index('<details class="ht-check" open>') :].partition("</details>")[0]
    assert result.checks[-1].subject in Page(opened).text and "worst prompts" in opened
