"""hypotest discover"""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hypotest.cli import options
from hypotest.core.errors import InputError

if TYPE_CHECKING:
    from rich.table import Table

    from hypotest.analysis.discovery import Discovery

FAR = 0.25  # from full recovery, which leaves little of the 0.3 that edges_sufficient allows


def discover(
    prompts: options.Prompts = None,
    columns: options.Columns = None,
    task: options.TaskName = None,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="A new .py file.")] = Path("discovered.py"),
    mlps: Annotated[bool, Option("--mlps", help="Search the MLPs too. Otherwise they are given.")] = False,
    edges: Annotated[bool, Option("--edges", help="Find the edges and ports too, from input to logits.")] = False,
    rows: Annotated[int, Option(metavar="N", help="Search on at most this many exploration rows.")] = 64,
    tolerance: Annotated[float, Option(metavar="SHARE", help="How far from 1 recovery may be on them.")] = 0.04,
    seed: Annotated[int, Option(min=0, metavar="N", help="The seed for the choice of rows.")] = 0,
    model: options.Model = None,
    revision: options.Revision = None,
    dtype: options.Dtype = None,
    backend: options.Backend = None,
    device: options.Device = None,
    memory: options.Memory = None,
    plugins: options.Plugins = None,
    join: options.Join = " ",
    bos: options.Bos = True,
    metric: options.MetricName = None,
) -> None:
    """Search for a small circuit that does a task, and write it as a hypothesis to test on other prompts."""
    _check_output(output)
    given = options.task_of(prompts, task, join, bos, metric, columns)

    from hypotest.analysis import discovery
    from hypotest.analysis.discovery.source import hypothesis_file
    from hypotest.core.record_files import write_atomically
    from hypotest.core.terminal import Section, console, text
    from hypotest.data.history import note_read

    found = discovery.discover(
        model or options.GPT2,
        given,
        rows=rows,
        tolerance=tolerance,
        mlps=mlps,
        edges=edges,
        progress=lambda line: console(stderr=True).print(text(line, "dim")),
        metric=metric,
        seed=seed,
        plugins=plugins or (),
        **options.lab_options(revision, dtype, backend, device, memory),
    )
    note_read(found.found_on)
    screen, fresh = console(), "" if found.fresh is None else f" {found.fresh} other pairs are left to test on."
    recovery = text(f"Recovery on the {len(found.found_on)} rows searched: {found.recovery:.2f}.{fresh}")
    tables = [_nodes(found), *[_edges(found)] * edges]
    screen.print(Section(text(found.hypothesis.statement, "bold"), [*tables, recovery]))
    if edges and abs(found.recovery - 1) > FAR:
        screen.print(text("That is far from 1, so the claim edges_sufficient may well not survive.", "yellow"))
    _check_output(output)
    write_atomically(output, hypothesis_file(found, output, prompts or given.name))
    command = ["hypotest", "run", str(output), *(word for plugin in plugins or () for word in ("-p", plugin))]
    screen.print(text(f"Wrote {output}. It is not tested yet. Next:\n  {shlex.join(command)}"), soft_wrap=True)


def _check_output(output: Path) -> None:
    """Before the search, so that none is wasted, and again after it, so that no file is lost."""
    from hypotest.core.outputs import check_new

    if output.suffix != ".py":
        raise InputError(f"a hypothesis file's name ends in .py, and {output} does not.")
    check_new(output)


def _nodes(found: Discovery) -> Table:
    from hypotest.core.terminal import table, text
    from hypotest.core.wording import number

    rows, circuit = table("node", "components (the recovery lost without each)"), found.hypothesis.circuit
    for node in circuit.parts:
        listed = ", ".join(f"{site.component} ({number(found.worths[site])})" for site in node.sites)
        rows.add_row(text(node.name), text(listed))
    return rows


def _edges(found: Discovery) -> Table:
    from hypotest.core.terminal import table, text
    from hypotest.core.wording import number

    rows = table("edge", "into", ">effect")
    for edge, effect in found.effects.items():
        rows.add_row(text(edge), text("" if edge.into == "qkv" else edge.into), text(number(effect)))
    return rows
