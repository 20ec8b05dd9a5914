"""A finished run as TensorBoard logs: one TensorBoard run for each policy and mode."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from olcl_gym.conventions import DT, Array
from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.eval.results.finished_run import Results
from olcl_gym.eval.stats import SceneTable
from olcl_gym.eval.stats.varied import REPLAN_EVERY, has_several
from olcl_gym.eval.videos import file_name, worst_episodes
from olcl_gym.kernels.averages import mean_known
from olcl_gym.render.tensorboard import EventFile, Value, video_value
from olcl_gym.render.video import drive_frames
from olcl_gym.sim.drive import Drive
from olcl_gym.wrappers.tensorboard import mean_scalars

BINS = 30
VIDEO_SIZE = 224  # px
VIDEO_FRAMES = 27  # at most, not counting that of the last step
_NOT_RUN = "episodes/not_run"


def log_run(results: Results, videos: int = 1) -> Path:
    """Write a run's logs into its "tensorboard" folder, in place of its earlier logs, and return the folder.

    Each policy and mode gets the mean over scenes of every metric, a histogram of each that is no flag,
    the distance from the log by second, and, unless `videos` is 0, a video of the policy's worst scene.
    Those are of the shortest `replan_every`. Several values also give a curve of each headline metric.
    """
    if results.folder is None:
        raise SettingsError("These results have no folder for TensorBoard. Evaluate with out=FOLDER.")
    folder, table = results.folder / "tensorboard", SceneTable(results.episodes, results.metrics)
    files = {}
    for mode in table.modes:
        for policy, values in zip(table.policies, _summaries(table, mode), strict=True):
            earlier = _earlier_logs(folder / file_name(policy) / mode)
            file = files[policy, mode] = EventFile(folder / file_name(policy) / mode)
            file.write(values)
            _write_snowball(file, table, values)
            for path in earlier:
                path.unlink()
    if has_several(results.episodes, REPLAN_EVERY):
        _write_replanning(files, table)
    if videos:
        for key, drive in _worst_drives(results, table.modes):
            files[key].write([_video(drive)])
    return folder


def _earlier_logs(folder: Path) -> list[Path]:
    """The event files that `log_run` wrote. Only they have the tag that counts episodes that did not run."""
    return [path for path in folder.glob("events.out.tfevents.*") if _NOT_RUN.encode() in path.read_bytes()]


def _summaries(table: SceneTable, mode: str) -> Iterator[list[Value]]:
    """For each policy, its scalars and histograms. A metric that has no value is left out."""
    counts = {"episodes/count": table.counts(mode), _NOT_RUN: table.failed[mode]}
    values = {name: table.values(mode, name) for name in table.metrics}
    for row in range(len(table.policies)):
        summary: list[Value] = [{"tag": tag, "simple_value": each[row].sum()} for tag, each in counts.items()]
        for name, metric in table.metrics.items():
            by_scene = values[name][row]
            for tag, mean in mean_scalars({name: by_scene}, metrics=table.metrics).items():
                summary.append({"tag": tag, "simple_value": mean})
                if metric.kind == "number":
                    summary.append({"tag": f"{tag}/scenes", "histo": _histogram(by_scene)})
        yield summary


def _histogram(values: Array) -> dict:
    values = values[~np.isnan(values)]
    low, high = values.min(), values.max()
    width = (high - low) / BINS or 1.0
    counts = np.bincount(np.minimum((values - low) / width, BINS - 1).astype(np.intp))
    limits = np.append(low + width * np.arange(1, len(counts)), high)
    totals = {"num": len(values), "sum": values.sum(), "sum_squares": values @ values}
    return {"min": low, "max": high, "bucket_limit": limits.tolist(), "bucket": counts.tolist(), **totals}


def _write_snowball(file: EventFile, table: SceneTable, values: list[Value]) -> None:
    by_tag = {value["tag"]: value for value in values}
    for name, second in table.drift_seconds.items():
        if drift := by_tag.get(f"realism/{name}"):
            file.write([drift | {"tag": "snowball/metres_from_log_by_second"}], second)


def _write_replanning(files: dict[tuple[str, str], EventFile], table: SceneTable) -> None:
    """The step of each point is its time between plans, in steps of 0.1 s."""
    for seconds, part in table.by_value(REPLAN_EVERY).items():
        for mode in part.modes:
            means = {name: mean_known(part.values(mode, name)) for name in part.names(mode, part.headlines)}
            for row, policy in enumerate(part.policies):
                known = {name: each[row] for name, each in means.items() if not np.isnan(each[row])}
                values = [{"tag": f"replanning/{name}", "simple_value": mean} for name, mean in known.items()]
                files[policy, mode].write(values, round(seconds / DT))


def _worst_drives(results: Results, modes: list[str]) -> Iterator[tuple[tuple[str, str], Drive]]:
    for row in worst_episodes(results.episodes).itertuples():
        for mode in modes:
            # There is no video if the episode did not run or its scene has moved.
            with contextlib.suppress(OlclError, OSError):
                yield (row.policy, mode), results.drive(row.policy, mode, row.scenario_id, row.seed)


def _video(drive: Drive) -> Value:
    every = max(-(-(drive.last_step - drive.start_step) // VIDEO_FRAMES), 1)
    frames = drive_frames([drive], VIDEO_SIZE, caption=drive.scenario.id, every=every)
    return video_value("worst_scene", frames, 1 / (every * DT))
