"""hypotest plugins"""

from hypotest.cli import options


def plugins(extra: options.Plugins = None) -> None:
    """List the installed experiments, metrics, model families and circuit readers."""
    from hypotest.plan.checks import Experiment, options_of
    from hypotest.registry import Registry
    from hypotest.report.terminal import console, table, text

    registry, rows = Registry(extra or ()), table("experiment", "claims", "options", "from")
    registry.experiments()
    for plugin, experiment in registry.provided("hypotest_experiments", Experiment):
        settings = ", ".join(f"{name}={value!r}" for name, value in options_of(experiment).items())
        rows.add_row(*map(text, (experiment.name, ", ".join(experiment.claims), settings, plugin)))
    others = {
        "Metrics": list(registry.metrics()),
        "Model families": list(registry.families()),
        "Circuit readers": registry.readers(),
    }
    screen = console()
    screen.print(rows)
    screen.print(text("".join(f"\n{kind}: {', '.join(names)}" for kind, names in others.items())))
