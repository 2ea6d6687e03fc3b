"""hypotest plugins"""

from hypotest.cli import options


def plugins(extra: options.Plugins = None) -> None:
    """List the installed experiments, metrics and model families."""
    from hypotest.plan.checks import Experiment, options_of
    from hypotest.registry import Registry
    from hypotest.report.terminal import console, table, text

    registry, rows = Registry(extra or ()), table("experiment", "claims", "options", "from")
    registry.experiments()
    for plugin, experiment in registry.provided("hypotest_experiments", Experiment):
        settings = ", ".join(f"{name}={value!r}" for name, value in options_of(experiment).items())
        rows.add_row(*map(text, (experiment.name, ", ".join(experiment.claims), settings, plugin)))
    screen = console()
    screen.print(rows)
    screen.print(text(f"\nMetrics: {', '.join(registry.metrics())}\nModel families: {', '.join(registry.families())}"))
