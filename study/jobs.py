"""Run a stage's jobs on several cores. Each finished job leaves a record, and is not run again."""

import json
import pickle
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import pandas as pd

from olcl_gym.errors import OlclError
from olcl_gym.files import writing
from olcl_gym.processes import LocalProcess, Pool, Worker, WorkerDied

Job = Callable[[], object]
RECORDS = "jobs"


def run_jobs(out: Path, stage: str, jobs: Mapping[str, Job], workers: int) -> None:
    """Run, in their order, the jobs that the study's folder has no record of. One worker is this process."""
    records = {out / RECORDS / stage / f"{name}.json": job for name, job in jobs.items()}
    left = {record: job for record, job in records.items() if not record.exists()}
    if workers == 1:
        for record, job in left.items():
            _Timer().run(record, job)
        return
    with Pool() as pool:
        for _ in range(min(workers, len(left))):
            pool.add(LocalProcess(threads=1), pickle.dumps(_Timer))
        for future in [pool.submit(partial(_run_in, *each)) for each in left.items()]:
            pool.result(future)


def durations(out: Path) -> pd.DataFrame:
    """Rows of stage, job, and its seconds of cpu and wall time. Interrupted attempts are not counted."""
    records = sorted((out / RECORDS).glob("*/*.json"))
    return pd.DataFrame(
        {"stage": record.parent.name, "job": record.stem, **json.loads(record.read_bytes())}
        for record in records
    )


def _run_in(record: Path, job: Job, worker: Worker) -> None:
    try:
        worker.call("run", record, job)
    except WorkerDied as death:  # the pool would try it again without end
        raise OlclError(
            f"The job {record.stem} died ({death}), perhaps for lack of memory. Go on with --workers 1."
        ) from None


class _Timer:
    """What a worker holds."""

    def __init__(self, watchdog: object = None) -> None:
        pass

    def run(self, record: Path, job: Job) -> None:
        cpu, wall = time.process_time(), time.monotonic()
        job()
        seconds = {"cpu": time.process_time() - cpu, "wall": time.monotonic() - wall}
        record.parent.mkdir(parents=True, exist_ok=True)
        with writing(record) as file:
            file.write(json.dumps(seconds).encode())
        print(f"{record.parent.name}: {record.stem} took {seconds['cpu']:.0f} CPU-seconds.", flush=True)
