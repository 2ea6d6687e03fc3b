"""hypotest check"""

from hypotest.cli import options, targets
from hypotest.cli.options import ExitCode


def check(
    paths: targets.Paths = None,
    example: targets.Examples = None,
    keywords: targets.Keywords = "",
    seed: options.Seed = None,
    models: targets.Models = None,
    revision: options.Revision = None,
    dtype: options.Dtype = None,
    backend: options.Backend = None,
    plugins: options.Plugins = None,
    test_prompts: options.TestPrompts = None,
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
    """Validate hypotheses, and show their tokens, positions and plans. No weights are loaded."""
    given = targets.task_of(prompts, task, join, bos, metric, columns)
    hypotheses = targets.hypotheses_of(paths, example, keywords, given, top, plugins or [], transcoder)
    options.import_libraries()

    from hypotest.core.terminal import console
    from hypotest.report.plan import plan_view
    from hypotest.runner.session import Session

    session = Session(
        seed, plugins=plugins or (), prompts=test_prompts, revision=revision, dtype=dtype, backend=backend
    )
    crashed = False
    hypotheses = targets.insisting(hypotheses, plugins or []) if insist else hypotheses
    hypotheses = session.on_models(hypotheses, models or ())
    for name, hypothesis in hypotheses.items():
        plan = session.plan(name, hypothesis)
        crashed |= bool(plan.crashes)
        console().print(plan_view(plan))
    return ExitCode.INTERNAL_ERROR if crashed else ExitCode.OK
