"""hypotest run"""

import sys
from typing import Annotated

from typer import Option

from hypotest.cli import options, targets
from hypotest.cli.options import ExitCode


def run(
    paths: targets.Paths = None,
    example: targets.Examples = None,
    keywords: targets.Keywords = "",
    as_json: options.Json = False,
    seed: options.Seed = None,
    model: options.Model = None,
    device: options.Device = None,
    memory: options.Memory = None,
    plugins: options.Plugins = None,
    vary: Annotated[bool, Option("--vary", help="Repeat under other ablations, corruptions and seeds.")] = False,
    family: Annotated[bool, Option("--family", help="Divide alpha among the hypotheses of this run.")] = False,
    thorough: Annotated[bool, Option("--thorough", help="Go on with every check after one has failed.")] = False,
    fresh: Annotated[bool, Option("--fresh", help="Measure again what is already stored.")] = False,
    prompts: options.Prompts = None,
    task: options.TaskName = None,
    top: targets.Top = None,
    join: options.Join = " ",
    bos: options.Bos = True,
    metric: options.MetricName = None,
) -> ExitCode:
    """Try to falsify hypotheses. Run it again after an interruption, and it resumes."""
    from hypotest.record.files import record_of
    from hypotest.report.terminal import console, result_view, summary, text

    screen = console(stderr=as_json)
    screen.file = sys.stderr if as_json else sys.stdout
    with options.quiet_stdout():
        given = options.task_of(prompts, task, join, bos, metric) if prompts or task else None
        hypotheses = targets.hypotheses_of(paths, example, keywords, given, top, plugins or [])

        from hypotest.runner.session import Session

        count = len(hypotheses) if family else 1
        session = Session(seed, model, device, memory, plugins or (), count, thorough, vary, fresh=fresh)
        plans = [session.plan(name, hypothesis) for name, hypothesis in hypotheses.items()]
        while plans:
            with session.progress:
                result = session.judge(plans.pop(0))
            session.keep(result)
            screen.print(result_view(result))
    screen.print(summary(session.results), text(f"Record: {session.path}", "dim"), sep="\n", soft_wrap=True)
    if as_json:
        print(record_of(session.results).model_dump_json())
    if any(result.errors for result in session.results):
        return ExitCode.INTERNAL_ERROR
    return ExitCode.OK if all(result.as_expected for result in session.results) else ExitCode.UNEXPECTED
