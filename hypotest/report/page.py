"""The report as HTML: one page that needs no script and no network, or one result in a notebook."""

import os
from collections import Counter
from functools import cache
from pathlib import Path

import jinja2
from markupsafe import Markup

from hypotest.core.outputs import write_output
from hypotest.core.record import Record, Result
from hypotest.drawing import svg
from hypotest.report import across, circuit, edges, effects, formatting, looks, methods, outcomes, plots, spread


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hypotest.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else svg.visible(value),
    )
    environment.globals |= {
        "Counter": Counter,
        **{
            module.__name__.split(".")[-1]: module
            for module in (across, circuit, edges, effects, methods, outcomes, plots, spread, looks, formatting)
        },
    }
    return environment


def page_html(record: Record) -> str:
    return (
        _templates()
        .get_template("page.html")
        .render(record=record, results=record.hypotheses, versions=record.versions)
    )


def write_page(record: Record, path: str | os.PathLike[str]) -> None:
    write_output(Path(path), page_html(record))


def notebook_html(*results: Result) -> str:
    """A fragment whose styles apply to itself alone. Results on several models show the figure across them."""
    return _templates().get_template("notebook.html").render(results=results)
