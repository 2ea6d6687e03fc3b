"""hypotest discover"""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from hypotest.cli import options, targets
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
    features: Annotated[bool, Option("--features", help="Find groups of the features of --transcoder.")] = False,
    transcoder: targets.Transcoder = None,
    layers: Annotated[
        list[int] | None, Option("--layer", metavar="N", help="With --features: a layer to search.")
    ] = None,
    at: Annotated[str | None, Option(metavar="A,B", help="With --features: the positions to search.")] = None,
    insist: targets.Insist = False,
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
    if features != (transcoder is not None) or (not features and (layers or at or insist)):
        raise InputError("--features needs --transcoder NAME, and --transcoder, --layer, --at and --insist go with it.")
    if features and (mlps or edges):
        raise InputError("--features finds edges between MLPs' features already, so leave out --mlps and --edges.")
    _check_output(output)
    given = options.task_of(prompts, task, join, bos, metric, columns)

    from hypotest.analysis import discovery
    from hypotest.analysis.discovery.source import hypothesis_file
    from hypotest.core.record_files import write_atomically
    from hypotest.core.terminal import Section, console, text
    from hypotest.data.history import note_read

    settings = options.lab_options(revision, dtype, backend, device, memory)
    settings |= {"rows": rows, "metric": metric, "seed": seed, "plugins": plugins or ()}
    if features:
        found = discovery.discover_features(
            model or options.GPT2, given, transcoder, layers=layers or None, at=at, insist=insist, **settings
        )
        tables, summary = [_features(found)], f"Effects are estimates, on the {len(found.found_on)} rows searched."
    else:
        settings["progress"] = lambda line: console(stderr=True).print(text(line, "dim"))
        found = discovery.discover(
            model or options.GPT2, given, tolerance=tolerance, mlps=mlps, edges=edges, **settings
        )
        tables = [_nodes(found), *[_edges(found)] * edges]
        summary = f"Recovery on the {len(found.found_on)} rows searched: {found.recovery:.2f}."
    note_read(found.found_on)
    screen, fresh = console(), "" if found.fresh is None else f" {found.fresh} other pairs are left to test on."
    screen.print(Section(text(found.hypothesis.statement, "bold"), [*tables, text(summary + fresh)]))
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


def _features(found: Discovery) -> Table:
    from hypotest.core.terminal import table, text
    from hypotest.core.wording import number

    rows, graph = table("node or edge", ">features", ">weight", ">effect"), found.hypothesis.graph
    for name, node in graph.nodes(data=True):
        if node:
            rows.add_row(text(name), text(len(node["features"])), text(""), text(number(node["score"])))
    for sender, receiver, edge in graph.edges(data=True):
        rows.add_row(
            text(f"{sender} -> {receiver}"), text(""), *(text(number(edge[key])) for key in ("weight", "score"))
        )
    return rows
