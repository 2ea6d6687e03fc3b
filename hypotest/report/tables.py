"""The checks as CSV, Markdown and LaTeX. In each, users' text is never read as a formula, markup or a command."""

import csv
import io
import re

from hypotest.core.record import CheckRecord, Record, Result
from hypotest.drawing.svg import visible
from hypotest.report import formatting
from hypotest.report.formatting import effect_of, interval_of, limits_of, requirement_of, spoken, status_of
from hypotest.report.methods import methods_of

COLUMNS = (
    *("hypothesis", "verdict", "experiment", "claim", "subject", "outcome", "status", "estimate", "low", "high"),
    *("above", "below", "prompts", "controls", "losses", "best_control", "reason"),
    *("score", "level", "independent", "absolute_error", "unit"),
)
LATEX_ROWS = 20  # in one float, which cannot break across pages
LATEX = {
    **{character: "\\" + character for character in "#$%&_{}"},
    **{character: "{" + character + "}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': "''",
    "“": "{}``",
    "”": "''",
    " -> ": r" $\to$ ",
}


def _values(result: Result, check: CheckRecord) -> list[object]:
    scores = check.controls.scores if check.controls else []
    controls = (len(scores), check.controls.losses, max(scores)) if check.controls and scores else (None,) * 3
    names = result.name, result.verdict, check.experiment, check.claim, check.subject, check.outcome, status_of(check)
    effect, score = (None, check.estimate) if check.controls else (check.estimate, None)
    numbers = effect, *(check.interval or (None, None)), *limits_of(check), check.prompts, *controls
    level = 1 - result.settings.alpha if check.interval and result.settings.test != "betting" else None
    unit = result.settings.metric if check.in_metric_units else "gap"
    return [*names, *numbers, check.reason, score, level, check.independent, check.absolute_error, unit]


def csv_table(record: Record) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(COLUMNS)
    rows = [_values(result, check) for result in record.hypotheses for check in result.checks]
    rows += [[name, "missing", *[None] * (len(COLUMNS) - 2)] for name in record.missing]
    for cells in rows:
        writer.writerow(re.sub(r"^(?=\s*[=+\-@])", "'", visible(c)) if isinstance(c, str) else c for c in cells)
    return buffer.getvalue()


def _units(result: Result) -> str:
    rows = "pairs of prompts" if result.task.has_corrupt else "prompts"
    units = formatting.units_of(result.checks)
    return f"Effects are {units}, and n counts {rows}, with the independent ones in brackets if fewer."


def _headings(result: Result) -> tuple[str, ...]:
    return "Claim", "Subject", "Outcome", "Effect", formatting.interval_heading(result).capitalize(), "Must be", "n"


def _cells(check: CheckRecord) -> list[str]:
    score = f" (score: {check.facts['score']})" if check.controls and "score" in check.facts else ""
    numbers = effect_of(check), interval_of(check), requirement_of(check), formatting.prompts_of(check)
    return [check.claim or spoken(check.experiment), formatting.subject_of(check) + score, status_of(check), *numbers]


def _one_line(text: str) -> str:
    return " ".join(visible(text).split())


def _markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<&|$~#]", r"\\\g<0>", _one_line(text))


def markdown_table(record: Record) -> str:
    blocks = [f"**{_markdown(unfinished)}**"] if (unfinished := formatting.unfinished(record)) else []
    for result in record.hypotheses:
        rows = [_headings(result), ("---", "---", "---", "--:", "--:", "---", "--:")]
        for claim, subject, status, effect, interval, requirement, prompts in map(_cells, result.checks):
            rows.append((_markdown(claim), _markdown(subject), status, effect, interval, requirement, prompts))
        blocks += [
            f"## {_markdown(result.name)}: {result.verdict.upper()}",
            f"**Why.** {_markdown(result.reason)} {_markdown(_units(result))}",
            "\n".join(f"| {' | '.join(row)} |" for row in rows),
            f"**Methods.** {_markdown(methods_of(result, record.versions))}",
        ]
    return "\n\n".join(blocks) + "\n"


def _latex(text: str) -> str:
    escaped = re.sub("|".join(map(re.escape, LATEX)), lambda found: LATEX[found[0]], _one_line(text))
    return re.sub("-(?=-)", "-{}", escaped)


def _latex_row(check: CheckRecord) -> str:
    claim, subject, status, effect, interval, requirement, prompts = _cells(check)
    numbers = [
        f"${effect}$" if effect else "",
        f"${interval}$".replace("inf", r"\infty") if check.interval else interval,
    ]
    ragged = r"\raggedright "
    needed = re.sub(r"-(?=\d)", "$-$", _latex(requirement))
    return " & ".join([_latex(claim), ragged + _latex(subject), status, *numbers, ragged + needed, prompts]) + r" \\"


def latex_table(record: Record) -> str:
    """For \\input. It needs no package."""
    lines = [rf"\textbf{{{_latex(unfinished)}}}", ""] if (unfinished := formatting.unfinished(record)) else []
    for result in record.hypotheses:
        name, rows = _latex(result.name), list(map(_latex_row, result.checks))
        lines += [rf"\paragraph{{{name}}}", _latex(methods_of(result, record.versions)), ""]
        for start in range(0, len(rows), LATEX_ROWS):
            why = "Continued." if start else f"{_latex(result.reason)} {_latex(_units(result))}"
            lines += [
                r"\begin{table}[htbp]",
                r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
                rf"\caption{{{name}: {result.verdict.upper()}. {why}}}",
                r"\begin{tabular}{lp{0.21\linewidth}lrrp{0.16\linewidth}r}",
                r"\hline",
                " & ".join(map(_latex, _headings(result))) + r" \\",
                r"\hline",
                *rows[start : start + LATEX_ROWS],
                r"\hline",
                r"\end{tabular}",
                r"\end{table}",
                "",
            ]
    return "\n".join(lines)
