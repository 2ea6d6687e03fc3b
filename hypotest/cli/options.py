"""What the commands share: options, exit codes, and the handling of errors."""

from __future__ import annotations

import functools
import gc
import importlib
import sys
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from enum import IntEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from hypotest.errors import InputError, choose

if TYPE_CHECKING:
    from hypotest.tasks.task import Task

GPT2 = "openai-community/gpt2"
TASKS = ("ioi", "induction", "greater-than")
ENDINGS = {"--html": (".html", ".htm"), "--csv": (".csv",), "--markdown": (".md", ".markdown"), "--latex": (".tex",)}
SKIPPED_ROWS = 2048  # a verdict tests a built-in task's first rows, so readings are taken on later ones

Model = Annotated[str | None, Option(metavar="NAME", help="A hub name or a folder.")]
Device = Annotated[str | None, Option(metavar="NAME", help="cpu, cuda, cuda:1 or mps. Default: CUDA if there is one.")]
Memory = Annotated[float | None, Option(metavar="GB", help="The budget for activations. Default: 1 for GPT-2 small.")]
Seed = Annotated[int | None, Option(min=0, metavar="N", help="The seed for the split of rows and for controls.")]
Plugins = Annotated[list[str] | None, Option("--plugin", "-p", metavar="FILE", help="Load a plugin file or module.")]
Json = Annotated[bool, Option("--json", help="Print JSON alone on standard output.")]
Prompts = Annotated[Path | None, Option(metavar="FILE", help="Prompt pairs: CSV, TSV, JSON Lines or JSON.")]
TaskName = Annotated[str | None, Option("--task", metavar="NAME", help=f"A built-in task: {', '.join(TASKS)}.")]
Join = Annotated[str, Option(metavar="TEXT", show_default=False, help='For --prompts: "" if answers continue a word.')]
Bos = Annotated[bool, Option("--bos/--no-bos", help="For --prompts and --task: start each prompt with a BOS token.")]
MetricName = Annotated[str | None, Option("--metric", metavar="NAME", help="For --prompts and --task: the metric.")]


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
    """An exit whose code is ours. The parser's own 2 means a usage error, and is turned into 4."""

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
    from hypotest.report.terminal import console, text

    console(stderr=True).print(text(message, "red"), soft_wrap=True)


def quiet_stdout() -> redirect_stdout:
    """Send what users' files and plugins print to standard error, so that standard output can hold JSON alone."""
    return redirect_stdout(sys.stderr)


@functools.cache
def import_libraries() -> None:
    """Import torch and transformers out of the garbage collector's sight: it would spend a second going over them."""
    gc.disable()
    try:
        for name in ("configuration_auto", "tokenization_auto"):
            importlib.import_module(f"transformers.models.auto.{name}")
        importlib.import_module("hypotest.lab.lab")
        gc.freeze()
    finally:
        gc.enable()


def task_of(
    prompts: Path | None, task: str | None, join: str = " ", bos: bool = True, metric: str | None = None
) -> Task:
    """The task that --prompts or --task names."""
    from hypotest import tasks

    if (prompts is None) == (task is None):
        raise InputError(f"give either --prompts FILE or --task NAME ({', '.join(TASKS)}).")
    if prompts is not None:
        return tasks.Task.from_file(prompts, bos, join=join, metric=metric)
    choose("task", name := str(task).replace("_", "-"), TASKS)
    made = getattr(tasks, name.replace("-", "_"))(bos=bos)
    made.metric = metric or made.metric
    return made


def rows_to_read(task: Task, limit: int | None, default: int) -> Task:
    """A file's first rows, by default all; or `default` of a generator's, from beyond those that a verdict tests."""
    if not task.generated:
        return task.take(limit or len(task))
    supply = task.take(SKIPPED_ROWS + (limit or default))
    return supply.select(range(SKIPPED_ROWS, len(supply)))
