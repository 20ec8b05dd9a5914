"""`olcl doctor`."""

import dataclasses
import json
import platform
from typing import Annotated

import typer

import olcl_gym


def doctor(
    parts: Annotated[
        list[str] | None,
        typer.Argument(
            help="Check only these, and fail unless they work: builtin, waymax, bench2drive, or an extra.",
            show_default=False,
        ),
    ] = None,
    policy: Annotated[
        list[str] | None, typer.Option(help="A Bench2Drive agent that must work too, such as uniad:CKPT.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Report which backends and extras work here, and how to fix each that does not.

    The exit status is 1 if a part that was named does not work, or, with none named, the built-in engine.
    """
    from olcl_gym.eval.cli.checks import PARTS, diagnose

    needed = [*(parts or ["builtin"]), *(["bench2drive"] if policy else [])]
    findings = []
    if not as_json:
        print(f"olcl-gym {olcl_gym.__version__}, Python {platform.python_version()}, {platform.platform()}")
    for finding in diagnose(needed if parts else PARTS, policy or ()):
        findings.append(finding)
        if not as_json:
            mark = "ok" if finding.ok else "NO"
            print(f"{mark}  {finding.part:<12} {finding.name}: {finding.detail}", flush=True)
    if as_json:
        print(json.dumps([dataclasses.asdict(finding) for finding in findings], indent=2))
    if any(not finding.ok and finding.part in needed for finding in findings):
        raise typer.Exit(1)
