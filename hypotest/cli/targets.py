"""What `run` and `check` are pointed at: hypothesis files, folders, bundled examples and circuit files."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from hypotest.cli import feature_graphs, options
from hypotest.cli.options import Exit, ExitCode, complain
from hypotest.core.errors import InputError, choose

if TYPE_CHECKING:
    from hypotest.data.task import Task
    from hypotest.experiments.hypothesis import Hypothesis

Paths = Annotated[
    list[str] | None, Argument(metavar="PATH[::NAME]...", help="Hypothesis files, folders or circuit files.")
]
Examples = Annotated[list[str] | None, Option("--example", metavar="NAME", help="A bundled file, such as ioi, or all.")]
Models = Annotated[
    list[str] | None,
    Option("--model", metavar="NAME", help="A hub name, NAME@REVISION or a folder. Repeat it to test on each."),
]
Keywords = Annotated[str, Option("-k", metavar="EXPR", help="Keep the hypotheses whose names match, as in pytest.")]
Top = Annotated[int | None, Option(metavar="N", help="For a circuit file: keep the N strongest edges, or features.")]
Transcoder = Annotated[str | None, Option(metavar="NAME", help="For a graph of features: a folder or a hub name.")]
Insist = Annotated[bool, Option("--insist", help="With --transcoder: go on where the names do not match.")]


def task_of(
    prompts: Path | None, task: str | None, join: str, bos: bool, metric: str | None, columns: list[str] | None
) -> Task | None:
    """The task for circuit files, if one is named."""
    if options.columns_of(columns, prompts) or prompts or task:
        return options.task_of(prompts, task, join, bos, metric, columns)
    if (join, bos, metric) != (" ", True, None):
        raise InputError("--join, --no-bos and --metric go with --prompts or --task. A hypothesis file sets its own.")
    return None


def hypotheses_of(
    paths: list[str] | None,
    names: list[str] | None,
    keywords: str,
    task: Task | None,
    top: int | None,
    plugins: list[str],
    transcoder: str | None = None,
) -> dict[str, Hypothesis]:
    from hypotest.runner.collect import collect, examples, examples_folder, matches

    targets = list(paths or [])
    for name in names or []:
        stem, mark, wanted = name.replace("-", "_").partition("::")
        choose("example", stem, [*examples(), "all"])
        targets.append(f"{examples().get(stem, examples_folder())}{mark}{wanted}")
    if not targets:
        raise InputError("name a hypothesis file or folder, or try --example ioi.")
    circuits = [Path(target) for target in targets if Path(target).is_file() and not target.endswith(".py")]
    if not circuits and (task is not None or top is not None):
        raise InputError("--prompts, --task and --top go with a circuit file. A hypothesis file names its own task.")
    if not circuits and transcoder is not None:
        raise InputError("--transcoder goes with an attribution graph's file. A hypothesis file names its own.")
    found = collect([target for target in targets if Path(target) not in circuits], keywords)
    for path in dict.fromkeys(circuits):
        if matches(keywords, path.name):
            name = path.stem if path.stem not in found else str(path)
            found[name] = _from_circuit(path, task, top, plugins, transcoder)
    if not found:
        hint = f"None matches -k {keywords!r}." if keywords else "Each must be a module-level ht.Hypothesis."
        complain(f"No hypotheses were collected. {hint}")
        raise Exit(ExitCode.NOTHING_COLLECTED)
    return found


def _from_circuit(
    path: Path, task: Task | None, top: int | None, plugins: list[str], transcoder: str | None
) -> Hypothesis:
    from hypotest.data.circuits.files import read_circuit
    from hypotest.experiments.hypothesis import Hypothesis

    graph = read_circuit(path, top, plugins, transcoder=transcoder, groups=False)
    if task is None:
        raise InputError(f"{path} is a circuit, so it needs prompts: add --prompts FILE or --task NAME.")
    statement, claims = f"The edges in {path.name} do the task.", ["edges_sufficient"]
    if "viewer" in graph.graph:
        statement, graph = feature_graphs.part_to_test(path, graph, transcoder, top)
        claims = ["necessary", *["wired"] * bool(graph.edges)]
    return Hypothesis(statement, task=task, graph=graph, claims=claims).replace(place=str(path))


def insisting(hypotheses: dict[str, Hypothesis], plugins: list[str]) -> dict[str, Hypothesis]:
    """With the option `insist` set in every experiment that has it."""
    from hypotest.core.registry import registry_of
    from hypotest.runner.plan.declarations import experiments_for

    def changed(one: Hypothesis) -> Hypothesis:
        experiments: Iterable[Any] = experiments_for(one, registry_of(plugins)).values()
        return one.replace(experiments=[replace(e, insist=True) if hasattr(e, "insist") else e for e in experiments])

    return {name: changed(one) for name, one in hypotheses.items()}
