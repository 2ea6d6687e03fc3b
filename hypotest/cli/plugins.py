"""hypotest plugins"""

from hypotest.cli import options


def plugins(extra: options.Plugins = None) -> None:
    """List the installed experiments, node attributes, metrics, model families and circuit readers."""
    from hypotest.core.attributes import declared_by
    from hypotest.core.registry import Registry
    from hypotest.core.terminal import console, table, text
    from hypotest.experiments.checks import Experiment, experiments_of, options_of
    from hypotest.lab.metrics import metrics_of
    from hypotest.models.family import families_of

    registry, rows = Registry(extra or ()), table("experiment", "claims", "options", "from")
    attributes = declared_by(experiments_of(registry).values())
    for plugin, experiment in registry.provided("hypotest_experiments", Experiment):
        settings = ", ".join(f"{name}={value!r}" for name, value in options_of(experiment).items())
        rows.add_row(*map(text, (experiment.name, ", ".join(experiment.claims), settings, plugin)))
    others = {
        "Node attributes": list(attributes),
        "Metrics": list(metrics_of(registry)),
        "Model families": list(families_of(registry)),
        "Circuit readers": registry.readers(),
    }
    screen = console()
    screen.print(rows)
    screen.print(text("".join(f"\n{kind}: {', '.join(names)}" for kind, names in others.items())))
