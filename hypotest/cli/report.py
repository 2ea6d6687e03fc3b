"""hypotest report"""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from hypotest.cli.options import Force
from hypotest.core.errors import InputError, choose

Source = Annotated[Path | None, Argument(metavar="RECORD", help="A saved record. Default: the latest run's.")]


def report(
    source: Source = None,
    html: Annotated[Path | None, Option(metavar="FILE", help="Write the page here.")] = None,
    svg: Annotated[Path | None, Option(metavar="FOLDER", help="Write each figure as an SVG file.")] = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Write the checks as CSV.")] = None,
    markdown: Annotated[Path | None, Option(metavar="FILE", help="Write the checks and methods as Markdown.")] = None,
    latex: Annotated[Path | None, Option(metavar="FILE", help="Write the checks and methods as LaTeX.")] = None,
    direction: Annotated[
        Path | None, Option(metavar="FILE", help="Save the tested direction, as .gguf or .pt.")
    ] = None,
    of: Annotated[
        str | None, Option(metavar="NAME[::NODE]", help="Whose direction, if the record has several.")
    ] = None,
    force: Force = False,
) -> None:
    """Make a page, figures or tables from a saved record. With no option, write the page in .hypotest/reports."""
    from hypotest.core.outputs import check_replaceable, write_output
    from hypotest.core.record_files import home, read_record
    from hypotest.core.terminal import console, text
    from hypotest.core.wording import counted
    from hypotest.report import tables
    from hypotest.report.figures import figures_of
    from hypotest.report.formatting import unfinished
    from hypotest.report.page import page_html

    if of and not direction:
        raise InputError("--of goes with --direction FILE.")
    source = source or _latest(home() / "records")
    if not any((html, svg, csv, markdown, latex, direction)):
        html, force = home() / "reports" / f"{source.stem}.html", True
    outputs = {"--html": html, "--svg": svg, "--csv": csv, "--markdown": markdown, "--latex": latex}
    _check_distinct(source, outputs | {"--direction": direction})
    record, screen = read_record(source), console()
    screen.print(text(f"Read {source}", "dim"), soft_wrap=True)
    if record.missing:
        screen.print(text(unfinished(record), "yellow"), soft_wrap=True)
    views = (html, page_html), (csv, tables.csv_table), (markdown, tables.markdown_table), (latex, tables.latex_table)
    files = {path: view(record) for path, view in views if path}
    figures = {svg / name: figure for name, figure in figures_of(record).items()} if svg else {}
    for path in files | figures:
        check_replaceable(path, force)
    if direction:
        _save_direction(record.hypotheses, of, direction, force)
    for path, content in (files | figures).items():
        write_output(path, content)
    for path in filter(None, [*files, direction]):
        screen.print(text(f"Wrote {path}"), soft_wrap=True)
    if svg:
        screen.print(text(f"Wrote {counted(len(figures), 'figure')} in {svg}"), soft_wrap=True)


def _save_direction(results: list[Any], of: str | None, path: Path, force: bool) -> None:
    from hypotest.analysis.direction import Direction

    name, _, node = (of or "").partition("::")
    tested = {result.name: result for result in results if any("direction" in check.data for check in result.checks)}
    if not name and len(tested) != 1:
        several = f"several tested directions. Name one with --of: {', '.join(tested)}"
        raise InputError(f"the record has {several if tested else 'no tested direction'}.")
    choose("hypothesis with a direction", name := name or next(iter(tested)), tested)
    Direction.from_result(tested[name], node or None).save(path, force)


def _latest(folder: Path) -> Path:
    if not (records := sorted(folder.glob("*.json"))):
        raise InputError(f"there is no record in {folder}. Make one with 'hypotest run', or name one.")
    return records[-1]


def _check_distinct(source: Path, outputs: dict[str, Path | None]) -> None:
    taken = {source.resolve(): "the record"}
    for option, path in outputs.items():
        if path and taken.setdefault(path.resolve(), option) != option:
            raise InputError(f"{option} {path} is the same file as {taken[path.resolve()]}. Choose another name.")
