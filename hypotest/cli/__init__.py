"""The command line. Commands import what they need when they run, so that --help and report never load torch."""

import typer

from hypotest.cli import check, plugins, run
from hypotest.cli.options import command

app = typer.Typer(
    help="Declare a circuit hypothesis, and try to falsify it.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(command(run.run))
app.command()(command(check.check))
app.command()(command(plugins.plugins))


def main() -> None:
    """Exit with pytest's codes, in which a usage error is 4."""
    try:
        app()
    except SystemExit as stop:
        raise SystemExit(getattr(stop, "chosen", 4 if stop.code == 2 else stop.code)) from None
