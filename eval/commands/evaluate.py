"""`olcl eval`."""

from pathlib import Path

import typer


def evaluate(
    scenarios: list[str] | None = None,
    policy: list[str] | None = None,
    modes: str = "open_loop,nonreactive,reactive",
    backend: str = "builtin",
    out: Path | None = None,
    limit: int | None = None,
    overwrite: bool = False,
) -> None:
    """Run policies in open and closed loop on the same scenes, and compare them."""
    from olcl_gym.eval.runner import evaluate

    results = evaluate(
        policy,
        scenarios or "builtin",
        modes=modes,
        backend=backend,
        out=out,
        limit=limit,
        overwrite=overwrite,
    )
    typer.echo(
        results.episodes.groupby(["mode", "policy"])[["collision", "offroad", "ade", "progress"]].mean()
    )
