"""A whole data set, and a run that is killed twenty times. It takes minutes, and 6 GB of temporary disk.

python -m benchmarks.evaluation_long
"""

import contextlib
import random
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

import olcl_gym
from benchmarks.evaluation import FOUR_FAMILIES, OLCL_EVAL, cost_of
from benchmarks.harness import Result, repeated_real_set

WOMD_VALIDATION = 44_000  # scenes
KILLS = 20


def whole_data_set(folder: Path) -> Iterator[Result]:
    """One policy in three modes, with every default metric and the report."""
    store = repeated_real_set(folder / "large.olcl", WOMD_VALIDATION)
    command = ["--scenarios", store, "--policy", "idm", "--out", folder / "large", "--overwrite"]
    _, tenth, whole = (
        cost_of(*command, "--limit", count) for count in (32, WOMD_VALIDATION // 10, WOMD_VALIDATION)
    )
    size = sum(path.stat().st_size for path in (folder / "large").rglob("*"))
    name = f"olcl eval, idm, three modes, {WOMD_VALIDATION:,} scenes"
    yield Result(name, whole.seconds, "s")
    yield Result(f"{name}, processor time", whole.cpu_seconds, "s")
    yield Result(f"{name}, peak memory", whole.megabytes, "MB", at_most=2000)
    yield Result(f"{name}, run folder", size / 2**20, "MB")
    yield Result("Ten times the scenes", whole.seconds / tenth.seconds, "× the time", at_most=11)
    yield Result(
        "Ten times the scenes", whole.cpu_seconds / tenth.cpu_seconds, "× the processor time", at_most=11
    )


def random_kills(folder: Path) -> Iterator[Result]:
    """Ctrl-C, kill -9 of the run, and kill -9 of a worker and then the run, each at a random moment."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would pass on ignoring it
    rng, out = random.Random(0), folder / "killed"
    store = repeated_real_set(folder / "small.olcl", 600)
    command = ["--scenarios", str(store), *FOUR_FAMILIES, "--start-noise", "0.3", "0.02", "1"]
    command += ["--batch-size", "4"]
    cost_of(*command, "--out", folder / "whole", "--workers", "1")
    saved: dict[Path, int] = {}
    kills = repeated = 0
    for _ in range(KILLS):
        workers = ["--workers", str(rng.randint(1, 2))]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = psutil.Popen([*OLCL_EVAL, *command, *workers, "--out", str(out), "--resume"], **quiet)
        while process.poll() is None and _parts(out).keys() <= saved.keys():
            time.sleep(0.02)
        with contextlib.suppress(psutil.NoSuchProcess):
            for worker in process.children()[: rng.randint(0, 1)]:
                worker.kill()
        with contextlib.suppress(psutil.NoSuchProcess):
            time.sleep(rng.uniform(0, 0.1))
            process.send_signal(rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGINT]))
        kills += process.wait() != 0
        repeated += len(saved.items() - _parts(out).items())
        saved = _parts(out)
    cost_of(*command, "--out", out, "--resume")
    repeated += len(saved.items() - _parts(out).items())
    resumed, whole = (olcl_gym.load_run(folder / name).episodes for name in ("killed", "whole"))
    yield Result("Kills in the middle of one run", kills, "", at_least=KILLS)
    yield Result("Saved batches that were driven again", repeated, "", at_most=0)
    yield Result("Rows that differ from an uninterrupted run's", len(resumed.compare(whole)), "", at_most=0)


def _parts(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_mtime_ns for path in folder.glob("drives/*.zst")}


def run() -> Iterator[Result]:
    """Both."""
    with tempfile.TemporaryDirectory() as scratch:
        yield from random_kills(Path(scratch))
        yield from whole_data_set(Path(scratch))


if __name__ == "__main__":
    for result in run():
        print(f"{result.name}: {result.value:,.1f} {result.unit}", flush=True)
