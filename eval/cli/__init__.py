"""The `olcl` command."""

import io
import sys
import warnings

import typer

from olcl_gym.errors import OlclError
from olcl_gym.eval.cli import (
    attack,
    bench2drive,
    correlate,
    doctor,
    evaluate,
    metrics,
    render,
    report,
    scenarios,
    train,
    view,
)

app = typer.Typer(
    help="Compare driving policies in open and closed loop.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("eval")(evaluate.evaluate)
app.command()(attack.attack)
app.command()(train.train)
app.command()(report.report)
app.command()(view.view)
app.command()(render.render)
app.command()(correlate.correlate)
app.command()(metrics.metrics)
app.command()(doctor.doctor)
app.add_typer(scenarios.app, name="scenarios")
app.add_typer(bench2drive.app, name="bench2drive")


def main() -> None:
    """Run a command. Faults that the user can fix are one message and exit status 2."""
    for stream in sys.stdout, sys.stderr:
        # On Windows, redirected output is in a code page that lacks some of the signs that commands print.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    warnings.formatwarning = lambda message, *_, **__: f"olcl: warning: {message}\n"
    try:
        app()
    except (OlclError, OSError) as error:
        print(f"olcl: {error}", file=sys.stderr)
        sys.exit(2)
