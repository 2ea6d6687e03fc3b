"""The page's figures as files."""

import re
from collections.abc import Iterator
from pathlib import Path

from hypotest.core.errors import choose, located
from hypotest.core.outputs import write_output
from hypotest.core.record import Record, Result
from hypotest.core.record_files import record_of
from hypotest.drawing.files import EXTENSIONS, format_of, rendered
from hypotest.report.circuit import circuit_figure
from hypotest.report.effects import effects_figure
from hypotest.report.formatting import interval_heading
from hypotest.report.page import page_html
from hypotest.report.plots import curve_figure, spread_figure
from hypotest.report.spread import check_spreads, gap_spread


def figures_of(record: Record) -> dict[str, str]:
    """By file name, which starts with the hypothesis's place in the record, so that no two are the same."""
    return {
        f"{number}-{re.sub(r'[^A-Za-z0-9_]+', '_', result.name)[:60]}-{name}.svg": figure
        for number, result in enumerate(record.hypotheses, 1)
        for name, figure in _figures(result)
    }


def save_result(result: Result, path: Path) -> None:
    """By the extension: the figure of effects, the page, or a record."""
    with located(f"cannot write {path}"):
        choose("extension", extension := path.suffix.lower(), [*EXTENSIONS, ".html", ".json"])
    if extension == ".html":
        write_output(path, page_html(record_of([result])))
    elif extension == ".json":
        write_output(path, record_of([result]).model_dump_json())
    else:
        write_output(path, rendered(effects_figure(result.checks, interval_heading(result)), format_of(path)))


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
