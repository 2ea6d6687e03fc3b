"""Results in the terminal. Users' text is never read as markup or as control codes."""

import io
import os
import re
from collections import Counter
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from hypotest.core.record import CheckRecord, Outcome, Result, Verdict
from hypotest.report import formatting
from hypotest.report.formatting import (
    effect_of,
    interval_of,
    prompts_of,
    requirement_of,
    status_of,
    subject_of,
    value_of,
)
from hypotest.report.outcomes import flips_of

COLOURS = {"survived": "green", "pass": "green", "falsified": "red", "fail": "red", "inconclusive": "yellow"}
COLOURS |= {"open": "yellow", "withheld": "yellow", "crashed": "red"}
PIPED_WIDTH = 160
LISTED_REASONS = 10


def text(content: object, style: str = "") -> Text:
    """Plain text, with control characters but for line breaks spelt out."""
    controls = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
    return Text(re.sub(controls, lambda found: ascii(found[0])[1:-1], str(content)), style)


class _Screen(Console):
    def on_broken_pipe(self) -> None:
        """When a reader such as `head` has left, the command still ends its work and gives its own exit code."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


def console(stderr: bool = False) -> Console:
    made = _Screen(stderr=stderr, markup=False, emoji=False, highlight=False)
    if not made.is_terminal and not made.is_jupyter:
        made.width = max(made.width, PIPED_WIDTH)
    return made


def progress_bars() -> Progress:
    """Bars on standard error, if someone is there to see them. In a notebook, rich needs ipywidgets to draw them."""
    from importlib.util import find_spec

    screen = console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    shown = find_spec("ipywidgets") is not None if screen.is_jupyter else screen.is_terminal
    return Progress(*columns, console=screen, transient=True, redirect_stdout=False, disable=not shown)


def table(*headers: str) -> Table:
    """Headers that start with ">" are set to the right. Long cells wrap, and are never cut."""
    made = Table(box=None, pad_edge=False, header_style="dim")
    for header in headers:
        right = header.startswith(">")
        made.add_column(text(header.lstrip(">")), justify="right" if right else "left", overflow="fold", no_wrap=right)
    return made


@dataclass
class Section:
    """A title, then an indented body whose lines carry no trailing spaces."""

    title: Text
    body: list[RenderableType]

    def __rich_console__(self, screen: Console, options: ConsoleOptions) -> RenderResult:
        yield self.title
        for segments in screen.render_lines(Group(*self.body), options.update_width(options.max_width - 2), pad=False):
            line = Text.assemble("  ", *((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            yield line
        yield Text()


def result_view(result: Result) -> RenderableType:
    title = text(result.verdict.upper(), f"bold {COLOURS[result.verdict]}") + text(f"  {result.name}", "bold")
    if not result.as_expected:
        title += text(f"  (expected {result.expected})", "bold red")
    elif result.expected != Verdict.SURVIVED:
        title += text("  (as expected)", "dim")
    body: list[RenderableType] = [text(result.statement, "italic"), text(result.reason), _checks(result)]
    if result.gap.clean and result.gap.outcome != Outcome.PASS:
        clean, corrupt = (sum(values) / len(values) for values in (result.gap.clean, result.gap.corrupt))
        body.append(text(f"Measured {result.settings.metric}: clean {clean:.3f}, corrupt {corrupt:.3f}."))
    if result.verdict == Verdict.INCONCLUSIVE and result.gap.outcome == Outcome.PASS:
        body += _other_reasons(result)
    body += [_facts(check) for check in result.checks if check.facts]
    for line in dict.fromkeys(line for check in result.checks for line in check.suggestions):
        body.append(text(f"Suggestion, from calibration rows and untested: {line}", "cyan"))
    if result.variations:
        body.append(_variations(result))
    body += [text(line, "dim") for line in (formatting.tested_on(result), formatting.early_stop(result)) if line]
    body += [text(f"Scope: {result.scope}", "dim"), *(text(error, "red") for error in result.errors)]
    return Section(title, body)


def _checks(result: Result) -> Table:
    checks, interval = result.checks, formatting.interval_heading(result)
    rows = table("outcome", "claim", "subject", ">effect", f">{interval}", "must be", ">n")
    testers = Counter(claim for claim, _ in {(check.claim, check.experiment) for check in checks})
    for check in checks:
        outcome = status_of(check)
        claim = f"{check.claim} ({check.experiment})" if testers[check.claim] > 1 else check.claim or check.experiment
        cells = claim, subject_of(check), effect_of(check), interval_of(check), requirement_of(check), prompts_of(check)
        rows.add_row(text(outcome, COLOURS.get(outcome, "dim")), *map(text, cells))
    return rows


def _other_reasons(result: Result) -> list[Text]:
    """The verdict's sentence explains the first open check, and these the rest."""
    still_open = [check for check in result.checks if check.outcome == Outcome.INCONCLUSIVE and not check.error]
    others = [check for check in still_open if f"{check.subject}: {check.reason}" not in result.reason]
    return [text(f"Also open: {check.claim}, {check.subject}: {check.reason}.") for check in others[:LISTED_REASONS]]


def _facts(check: CheckRecord) -> Text:
    facts = "; ".join(f"{fact}: {value_of(value)}" for fact, value in check.facts.items())
    return text(f"{check.claim}, {check.subject}: {facts}.", "dim")


def _variations(result: Result) -> Table:
    rows = table("with", "verdict", "why")
    for variation in result.variations:
        same = variation.verdict == result.verdict
        verdict = "not run" if variation.verdict is None else variation.verdict + " (flips)" * (not same)
        cells = text(verdict, COLOURS.get(variation.verdict or "", "dim")), text("" if same else variation.reason)
        rows.add_row(text(f"{variation.kind} {variation.value}"), *cells)
    return rows


def summary(results: list[Result]) -> Text:
    counts = Counter(result.verdict for result in results)
    line = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
    unexpected = [result.name for result in results if not result.as_expected]
    crashed = [result.name for result in results if result.errors]
    flipped = [result.name for result in results if flips_of(result)]
    line += "" if unexpected else "; all as expected"
    for what, names in (("not as expected", unexpected), ("an experiment crashed", crashed), ("flips", flipped)):
        line += f"; {what}: {', '.join(names)}" if names else ""
    return text(line, f"bold {'red' if unexpected or crashed else 'yellow' if flipped else 'green'}")


def plain_text(result: Result) -> str:
    buffer = io.StringIO()
    Console(file=buffer, width=PIPED_WIDTH, color_system=None, force_jupyter=False).print(result_view(result))
    return buffer.getvalue().rstrip()
