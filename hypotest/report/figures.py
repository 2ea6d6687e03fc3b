"""The page's figures as files."""

import re
from collections.abc import Iterator
from pathlib import Path

from hypotest.core.errors import choose, located
from hypotest.core.outputs import write_output
from hypotest.core.record import Record, Result
from hypotest.core.record_files import record_of
from hypotest.drawing.files import EXTENSIONS, format_of, rendered
from hypotest.report.across import across_figure, series_of
from hypotest.report.circuit import circuit_figure
from hypotest.report.effects import effects_figure
from hypotest.report.formatting import interval_heading
from hypotest.report.page import page_html
from hypotest.report.plots import curve_figure, spread_figure
from hypotest.report.spread import check_spreads, gap_spread


def figures_of(record: Record) -> dict[str, str]:
    """By file name, which starts with the hypothesis's place in the record, so that no two are the same."""
    figures = {
        _file_name(number, result.name, kind): figure
        for number, result in enumerate(record.hypotheses, 1)
        for kind, figure in _figures(result)
    }
    for number, (name, results) in enumerate(series_of(record.hypotheses).items(), 1):
        figures[_file_name(number, name, "models")] = across_figure(results)
    return figures


def _file_name(number: int, name: str, kind: str) -> str:
    return f"{number}-{re.sub(r'[^A-Za-z0-9_]+', '_', name)[:60]}-{kind}.svg"


def save_results(results: list[Result], path: Path) -> None:
    """One hypothesis, on one model or several. By the extension: the figure of effects, the page, or a record."""
    with located(f"cannot write {path}"):
        choose("extension", extension := path.suffix.lower(), [*EXTENSIONS, ".html", ".json"])
    if extension == ".html":
        write_output(path, page_html(record_of(results)))
    elif extension == ".json":
        write_output(path, record_of(results).model_dump_json())
    elif len(results) > 1:
        write_output(path, rendered(across_figure(results), format_of(path)))
    else:
        write_output(path, rendered(effects_figure(results[0].checks, interval_heading(results[0])), format_of(path)))


def _figures(result: Result) -> Iterator[tuple[str, str]]:
    yield "circuit", circuit_figure(result)
    yield "effects", effects_figure(result.checks, interval_heading(result))
    if gap := gap_spread(result):
        yield "gap", spread_figure(gap, result.settings.metric)
    for number, spread in check_spreads(result).items():
        yield f"check{number}-prompts", spread_figure(spread, result.settings.metric)
    for number, check in enumerate(result.checks, 1):
        if check.curve:
            yield f"check{number}-curve", curve_figure(check.curve)
