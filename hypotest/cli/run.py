"""hypotest run"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Annotated

from typer import Option

from hypotest.cli import options, targets
from hypotest.cli.options import ExitCode

Html = Annotated[Path | None, Option(metavar="FILE", help="Write the report as one HTML page.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Spread the work over Ray: local, auto or HOST:PORT.")]
Workers = Annotated[int | None, Option(min=1, metavar="N", help="For --ray: the most workers to start.")]


def run(
    paths: targets.Paths = None,
    example: targets.Examples = None,
    keywords: targets.Keywords = "",
    as_json: options.Json = False,
    html: Html = None,
    force: options.Force = False,
    seed: options.Seed = None,
    models: targets.Models = None,
    revision: options.Revision = None,
    dtype: options.Dtype = None,
    backend: options.Backend = None,
    device: options.Device = None,
    memory: options.Memory = None,
    plugins: options.Plugins = None,
    vary: Annotated[bool, Option("--vary", help="Repeat under other ablations, corruptions and seeds.")] = False,
    family: Annotated[bool, Option("--family", help="Divide alpha among all the verdicts of this run.")] = False,
    thorough: Annotated[bool, Option("--thorough", help="Go on with every check after one has failed.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Measure again what is already stored.")] = False,
    test_prompts: options.TestPrompts = None,
    any_accuracy: options.AnyAccuracy = False,
    ray: Ray = None,
    workers: Workers = None,
    prompts: options.Prompts = None,
    columns: options.Columns = None,
    task: options.TaskName = None,
    top: targets.Top = None,
    transcoder: targets.Transcoder = None,
    insist: targets.Insist = False,
    join: options.Join = " ",
    bos: options.Bos = True,
    metric: options.MetricName = None,
) -> ExitCode:
    """Try to falsify hypotheses. Run it again after an interruption, and it resumes."""
    from hypotest.core.outputs import check_replaceable
    from hypotest.core.terminal import console, text
    from hypotest.report.terminal import result_view, summary

    if html:
        check_replaceable(html, force)
    screen = console(stderr=as_json)
    screen.file = sys.stderr if as_json else sys.stdout
    with _quiet_descriptor() if as_json else nullcontext(), options.quiet_stdout():
        given = targets.task_of(prompts, task, join, bos, metric, columns)
        hypotheses = targets.hypotheses_of(paths, example, keywords, given, top, plugins or [], transcoder)
        options.import_libraries()

        from hypotest.runner.session import Session

        count = len(hypotheses) * len(models or [None]) if family else 1
        session = Session(
            *(seed, None, device, memory, plugins or (), count, thorough, vary),
            revision=revision,
            dtype=dtype,
            backend=backend,
            fresh=fresh,
            ray=ray,
            workers=workers,
            prompts=test_prompts,
            require_correct=False if any_accuracy else None,
        )
        hypotheses = targets.insisting(hypotheses, plugins or []) if insist else hypotheses
        hypotheses = session.on_models(hypotheses, models or ())
        try:
            session.run(hypotheses, lambda result: screen.print(result_view(result)))
            screen.print(summary(session.results), soft_wrap=True)
        finally:
            if session.results:
                screen.print(text(f"Record: {session.path}", "dim"), soft_wrap=True)
    record = session.record
    if as_json:
        print(record.model_dump_json(ensure_ascii=True), flush=True)
    if html:
        from hypotest.report.page import write_page

        write_page(record, html)
        screen.print(text(f"Report: {html}", "dim"), soft_wrap=True)
    if any(result.errors for result in session.results):
        return ExitCode.INTERNAL_ERROR
    return ExitCode.OK if all(result.as_expected for result in session.results) else ExitCode.UNEXPECTED


@contextmanager
def _quiet_descriptor() -> Iterator[None]:
    """Send what subprocesses and C code write to standard output to standard error."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
