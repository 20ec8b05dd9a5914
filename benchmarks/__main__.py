"""Run benchmarks, each in a process of its own, and print one Markdown table."""

import argparse
import importlib
import resource
import subprocess
import sys

DEFAULT = [
    "envs",
    "data_set",
    "view",
    "multi_agent",
    "startup",
    "readers",
    "argoverse",
    "nuplan",
    "evaluation",
    "scores",
    "two_stage",
    "attack",
    "nuplan_protocol",
    "render",
    "demonstrations",
    "training",
    "report",
    "view_run",
    "bench2drive",
    "waymax",
]


def figure(value):
    """Three significant digits, without an exponent."""
    return f"{float(f'{value:.3g}'):,.10g}"


def print_rows(name):
    """Run one module in this process."""
    for result in importlib.import_module(f"benchmarks.{name}").run():
        target = verdict = ""
        if result.at_least is not None:
            target, verdict = (
                f"≥ {figure(result.at_least)}",
                "met" if result.value >= result.at_least else "**missed**",
            )
        if result.at_most is not None:
            target, verdict = (
                f"≤ {figure(result.at_most)}",
                "met" if result.value <= result.at_most else "**missed**",
            )
        print(f"| {result.name} | {figure(result.value)} {result.unit} | {target} | {verdict} |", flush=True)
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(f"| Peak memory of one process, over these rows | {peak // 1024:,} MB | | |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=DEFAULT, help="modules of benchmarks/")
    parser.add_argument("--rows", action="store_true", help="run here, and print no header")
    arguments = parser.parse_args()
    if arguments.rows:
        for name in arguments.names:
            print_rows(name)
        return
    print("| What | Measured | Target | |\n|---|---|---|---|")
    failed = []
    for name in arguments.names:
        print(f"| **{name}** | | | |", flush=True)
        if subprocess.run([sys.executable, "-m", "benchmarks", "--rows", name]).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"Did not finish: {', '.join(failed)}")


if __name__ == "__main__":
    main()
