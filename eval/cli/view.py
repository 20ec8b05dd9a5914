"""`olcl view`."""

import contextlib
from typing import Annotated

import typer

from olcl_gym.eval.cli.report import Correlation, Families, Groups, Policies, Runs, distinct, named_groups


def view(
    runs: Runs,
    scenarios: Annotated[str | None, typer.Option(help="Where the scenes are, if they have moved.")] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="By default, any free one.", show_default=False)
    ] = 0,
    policies: Policies = None,
    groups: Groups = None,
    families: Families = None,
    correlation: Correlation = "spearman",
) -> None:
    """Serve the report of one run or several on this machine, with every episode playable."""
    from olcl_gym.eval.report.server import HOST, Server
    from olcl_gym.eval.report.viewer import Viewer

    named = {"groups": named_groups(groups), "families": named_groups(families)}
    viewer = Viewer(distinct(runs), scenarios, method=correlation, policies=policies, **named)
    with contextlib.suppress(KeyboardInterrupt), Server(viewer, port) as server, viewer:
        typer.echo(f"Open {server.url}")
        typer.echo(
            f"From another machine, first run: ssh -N -L {server.port}:{HOST}:{server.port} THIS_MACHINE"
        )
        typer.echo("Whoever has the address can see the run. Ctrl-C stops the server.")
        server.serve_forever()
