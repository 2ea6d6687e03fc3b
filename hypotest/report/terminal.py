"""Results in the terminal."""

import io
from collections import Counter

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from hypotest.core.record import CheckRecord, Outcome, Result, Verdict
from hypotest.core.terminal import PIPED_WIDTH, Section, table, text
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
LISTED_REASONS = 10


def result_view(result: Result) -> RenderableType:
    title = text(result.verdict.upper(), f"bold {COLOURS[result.verdict]}") + text(f"  {result.name}", "bold")
    if not result.as_expected:
        title += text(f"  (expected {result.expected})", "bold red")
    elif result.expected != Verdict.SURVIVED:
        title += text("  (as expected)", "dim")
    body: list[RenderableType] = [text(result.statement, "italic"), text(result.reason), _checks(result)]
    if result.gap.clean and result.gap.outcome != Outcome.PASS:
        sides = {"clean": result.gap.clean, "corrupt": result.gap.corrupt}
        means = ", ".join(f"{side} {sum(values) / len(values):.3f}" for side, values in sides.items() if values)
        body.append(text(f"Measured {result.settings.metric}: {means}."))
    if result.verdict == Verdict.INCONCLUSIVE and result.gap.outcome == Outcome.PASS:
        body += _other_reasons(result)
    body += [_facts(check) for check in result.checks if check.facts]
    body += [_samples(check) for check in result.checks if check.samples]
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
    """The verdict's sentence explains a crash or else the first open check, and these lines the other open checks."""
    others = [check for check in result.checks if check.outcome == Outcome.INCONCLUSIVE]
    others = [check for check in sorted(others, key=lambda check: not check.error)[1:] if not check.error]
    return [text(f"Also open: {check.claim}, {check.subject}: {check.reason}.") for check in others[:LISTED_REASONS]]


def _facts(check: CheckRecord) -> Text:
    facts = "; ".join(f"{fact}: {value_of(value)}" for fact, value in check.facts.items())
    return text(f"{check.claim}, {check.subject}: {facts}.", "dim")


def _samples(check: CheckRecord) -> RenderableType:
    """The first prompt's. The report has the others."""
    first, rows = check.samples[0], table("run", "text", ">score", "")
    for sample in (sample for sample in check.samples if sample.row == first.row):
        rows.add_row(*map(text, (sample.run, repr(sample.text), value_of(sample.score), "wrecked" * sample.wrecked)))
    return Group(text(f"{check.claim}, after {first.prompt!r:.200}:", "dim"), rows)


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
