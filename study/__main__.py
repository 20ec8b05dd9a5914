"""Train the study's policies, judge them in both loops, and write the findings' tables and figure.

The same command goes on with a study that was interrupted.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

from benchmarks.harness import DATA, REAL_SET
from olcl_gym.errors import OlclError, SettingsError, check_count
from olcl_gym.files import FolderFormat, absolute, claim
from olcl_gym.processes import usable_cores
from olcl_gym.scenarios import open_scenarios
from study.attacks import attack_jobs
from study.driving import driving_jobs
from study.jobs import run_jobs
from study.models import training_jobs
from study.plan import Study
from study.results import write_results

TRAINING_SET = DATA / "womd" / "training.olcl"
BUILT_IN = "builtin:train:200", "builtin:test:120"
TINY = {
    "training": "builtin:train:6",
    "judging": "builtin:test:6",
    "families": ("blind", "route", "idm", "pdm", "cloned_plans", "cloned_controls"),
    "effort": 0.0005,
}
STUDY_FOLDER = FolderFormat("study", 1, "study.json", lambda info: ())
_MOST_WORKERS = 4  # by default, since training a planner takes 3 GB


def run(study: Study, workers: int) -> None:
    """Do whatever the study's folder lacks."""
    check_count("workers", workers)
    scenes = {name: open_scenarios(getattr(study, name)).fingerprint() for name in ("training", "judging")}
    settings = scenes | {"families": list(study.families), "effort": study.effort}
    with claim(study.out, STUDY_FOLDER, resume=True, overwrite=False) as claimed:
        if claimed.resumed and claimed.resumed["settings"] != settings:
            raise SettingsError(f"{study.out} holds a study of other scenes or size. Choose another --out.")
        STUDY_FOLDER.write(study.out, {"settings": settings})
        for jobs in training_jobs(study):
            run_jobs(study.out, "training", jobs, workers)
        run_jobs(study.out, "driving", driving_jobs(study), workers)
        for jobs in attack_jobs(study):
            run_jobs(study.out, "attacks", jobs, workers)
        write_results(study)
    print(f"The tables and the figure are in {study.out / 'results.md'}.")


def chosen_study(arguments: argparse.Namespace) -> Study:
    """The study that the command line asks for."""
    out = absolute(arguments.out)
    if arguments.tiny:
        return Study(out, **TINY)
    if arguments.scenes:
        return Study(out, *arguments.scenes)
    if TRAINING_SET.exists() and REAL_SET.exists():
        return Study(out, str(TRAINING_SET), str(REAL_SET))
    print(f"There are no real scenes under {DATA}, so the study uses built-in ones. Its figures will differ.")
    return Study(out, *BUILT_IN)


def main(words: Sequence[str] | None = None) -> None:
    """The command."""
    parser = argparse.ArgumentParser(prog="python -m study", description=__doc__)
    parser.add_argument("--out", type=Path, default="runs/study", help="the folder (default: %(default)s)")
    size = parser.add_mutually_exclusive_group()
    size.add_argument(
        "--scenes",
        nargs=2,
        metavar=("TRAINING", "JUDGING"),
        help=f"the scenes to train on, and others to judge on (default: {TRAINING_SET} and {REAL_SET})",
    )
    size.add_argument("--tiny", action="store_true", help="try all stages on a few policies and scenes")
    parser.add_argument(
        "--workers", type=int, default=min(usable_cores(), _MOST_WORKERS), help="jobs to run at once"
    )
    arguments = parser.parse_args(words)
    try:
        run(chosen_study(arguments), arguments.workers)
    except OlclError as error:
        parser.exit(2, f"{error}\n")
    except KeyboardInterrupt:
        parser.exit(130, "Stopped. Run the same command to go on.\n")


if __name__ == "__main__":
    main()
