"""What the commands share: options, exit codes, and the handling of errors."""

from __future__ import annotations

import functools
import gc
import importlib
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from hypotest.core.errors import InputError, choose

if TYPE_CHECKING:
    from hypotest.data.rows import Row
    from hypotest.data.task import Task

GPT2 = "openai-community/gpt2"
TASKS = ("ioi", "induction", "greater-than")

Model = Annotated[str | None, Option(metavar="NAME", help="A hub name or a folder.")]
Revision = Annotated[str | None, Option(metavar="NAME", help="A branch, tag or commit of a model on the hub.")]
Dtype = Annotated[str | None, Option(metavar="NAME", help="float32 (the default), bfloat16 or float16.")]
Backend = Annotated[str | None, Option(metavar="NAME", help="auto (the default), packed or trace.")]
Device = Annotated[str | None, Option(metavar="NAME", help="cpu, cuda, cuda:1 or mps. Default: CUDA if there is one.")]
Memory = Annotated[float | None, Option(metavar="GB", help="The budget for activations. Default: 1 for GPT-2 small.")]
Seed = Annotated[int | None, Option(min=0, metavar="N", help="The seed for the order of rows and for controls.")]
Plugins = Annotated[list[str] | None, Option("--plugin", "-p", metavar="FILE", help="Load a plugin file or module.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone on standard output.")]
Prompts = Annotated[Path | None, Option(metavar="FILE", help="CSV, TSV, JSON Lines, JSON, Parquet or xlsx.")]
Columns = Annotated[
    list[str] | None,
    Option("--column", metavar="NAME=YOURS", help="For --prompts: which column is which, as in clean=sentence."),
]
TaskName = Annotated[str | None, Option("--task", metavar="NAME", help=f"A built-in task: {', '.join(TASKS)}.")]
Join = Annotated[str, Option(metavar="TEXT", show_default=False, help='For --prompts: "" if answers continue a word.')]
Bos = Annotated[bool, Option("--bos/--no-bos", help="For --prompts and --task: start each prompt with a BOS token.")]
MetricName = Annotated[str | None, Option("--metric", metavar="NAME", help="For --prompts and --task: the metric.")]
Force = Annotated[bool, Option("--force", help="Overwrite files that hypotest did not write.")]
AllRows = Annotated[bool, Option("--all-rows", help="Read test rows too. Later verdicts then leave them out.")]
TestPrompts = Annotated[int | None, Option(min=1, metavar="N", help="Test on exactly N prompts, with no early stop.")]
AnyAccuracy = Annotated[
    bool,
    Option("--no-require-correct", help="Give a verdict even if the model does not prefer the answer to the foil."),
]


def count(help: str, least: int = 1) -> Any:
    return Option(min=least, metavar="N", help=help)


class ExitCode(IntEnum):
    OK = 0
    UNEXPECTED = 1
    INTERRUPTED = 2
    INTERNAL_ERROR = 3
    USAGE_ERROR = 4
    NOTHING_COLLECTED = 5


class Exit(SystemExit):
    """An exit with one of hypotest's codes, which `main` tells apart from the parser's 2 for a usage error."""

    def __init__(self, code: ExitCode) -> None:
        super().__init__(int(code))
        self.chosen = int(code)


def command(function: Callable[..., ExitCode | None]) -> Callable[..., None]:
    """Turn what a command returns or raises into a message and an exit code."""

    @functools.wraps(function)
    def wrapped(*arguments: Any, **options: Any) -> None:
        try:
            code = function(*arguments, **options) or ExitCode.OK
        except InputError as error:
            complain(f"error: {error}")
            code = ExitCode.USAGE_ERROR
        except KeyboardInterrupt:
            complain("Interrupted.")
            code = ExitCode.INTERRUPTED
        except (BrokenPipeError, Exit):
            raise
        except (Exception, SystemExit):
            complain(traceback.format_exc())
            code = ExitCode.INTERNAL_ERROR
        raise Exit(code)

    return wrapped


def complain(message: str) -> None:
    from hypotest.core.terminal import console, text

    console(stderr=True).print(text(message, "red"), soft_wrap=True)


def quiet_stdout() -> redirect_stdout:
    """Send what users' files and plugins print to standard error, so that standard output can hold JSON alone."""
    return redirect_stdout(sys.stderr)


@functools.cache
def import_libraries() -> None:
    """Import torch and transformers with garbage collection off, which saves about a second."""
    gc.disable()
    try:
        for name in ("configuration_auto", "tokenization_auto"):
            importlib.import_module(f"transformers.models.auto.{name}")
        importlib.import_module("hypotest.lab.lab")
        gc.freeze()
    finally:
        gc.enable()


def lab_options(
    revision: str | None, dtype: str | None, backend: str | None, device: str | None, memory: float | None
) -> dict[str, Any]:
    """The options that say how to run the model, as `ht.Lab` takes them."""
    return {"revision": revision, "dtype": dtype, "backend": backend or "auto", "device": device, "memory": memory}


def columns_of(flags: list[str] | None, prompts: Path | None) -> dict[str, str | None]:
    """What the --column flags say, as `ht.Task` takes it. `answer=` says that there is no such column."""
    if flags and prompts is None:
        raise InputError("--column goes with --prompts FILE.")
    chosen: dict[str, str | None] = {}
    for flag in flags or ():
        column, equals, own = flag.partition("=")
        if not equals:
            raise InputError(f"--column takes the task's name and then the file's, as in clean=sentence, not {flag!r}.")
        if column in chosen:
            raise InputError(f"--column {column}= is given twice.")
        chosen[column] = own or None
    return chosen


def task_of(
    prompts: Path | None,
    task: str | None,
    join: str = " ",
    bos: bool = True,
    metric: str | None = None,
    columns: list[str] | None = None,
) -> Task:
    """The task that --prompts or --task names."""
    from hypotest import tasks

    if (prompts is None) == (task is None):
        raise InputError(f"give either --prompts FILE or --task NAME ({', '.join(TASKS)}).")
    chosen = columns_of(columns, prompts)
    if prompts is not None:
        return tasks.Task.from_file(prompts, bos, columns=chosen, join=join, metric=metric)
    choose("task", name := str(task).replace("_", "-"), TASKS)
    made = getattr(tasks, name.replace("-", "_"))(bos=bos)
    made.metric = metric or made.metric
    return made


def rows_to_read(task: Task, limit: int | None, default: int, all_rows: bool) -> Task:
    """Up to `limit` exploration rows: by default all of a file's, or `default` of a generator's.

    A file that is too small for a verdict is read whole.
    """
    from hypotest.data.exploration import FEWEST_ROWS

    limit = limit or (default if task.generated else len(task))
    if all_rows or (not task.generated and len(task) < FEWEST_ROWS):
        return task.take(limit)
    try:
        return task.exploration(limit)
    except InputError as error:
        raise InputError(f"{error} Or pass --all-rows, and later verdicts will leave out what is read.") from error


def note_reading(rows: Sequence[Row]) -> None:
    """Before a reading is shown, put its prompts in the history, so that later verdicts leave them out."""
    from hypotest.core.terminal import console, text
    from hypotest.core.wording import counted
    from hypotest.data.exploration import is_exploration
    from hypotest.data.history import note_read

    note_read(row["clean"] for row in rows)
    if spent := sum(not is_exploration(row) for row in rows):
        line = f"This read {counted(spent, 'test row')}, which later verdicts from this folder will leave out."
        console(stderr=True).print(text(line, "yellow"), soft_wrap=True)
