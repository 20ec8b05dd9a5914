"""A run folder while it is written: one owner, whole files only, and nothing of the user's removed."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.files import writing

FORMAT, FORMAT_VERSION = "olcl-gym run", 1
INFO, TABLE, CSV, PARTS = "run.json", "episodes.parquet", "episodes.csv", "drives"
_LOCK = ".lock"
_EMPTY = {"format": FORMAT, "format_version": FORMAT_VERSION, "complete": False}
_JUDGED_BY_IDENTITY = ("scenarios", "backend_options", "timeout", "gpus_per_worker")
# All that a run writes, apart from run.json.
_OUTPUTS = (TABLE, CSV, PARTS, "report.html", "report_files", "tensorboard", "videos", "bench2drive")


@contextlib.contextmanager
def claim(folder: Path, info: dict[str, Any], resume: bool, overwrite: bool) -> Iterator[dict[str, Any]]:
    """Lock the folder for a new run, or for the rest of the same one, and yield its run.json."""
    if folder.exists() and not folder.is_dir():
        raise SettingsError(f"{folder} is a file. Choose a folder for the run.")
    folder.mkdir(parents=True, exist_ok=True)
    if not _is_run(folder) and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise SettingsError(f"{folder} holds other files, and is no run folder. Choose a new or empty one.")
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / _LOCK, timeout=0))
        except filelock.Timeout:
            raise OlclError(
                f"Another process is writing to {folder}. Wait, or choose another folder."
            ) from None
        if _is_run(folder) and (overwrite or _is_abandoned(folder)):
            abandon(folder)
        elif _is_run(folder) and not resume:
            raise SettingsError(f"{folder} already holds a run. Add --resume or --overwrite.")
        elif _is_run(folder):
            info = _same_run(folder, info)
        info = _EMPTY | info
        write_info(folder, info)
        (folder / PARTS).mkdir(exist_ok=True)
        yield info


def abandon(folder: Path) -> None:
    """Remove what a run wrote, and nothing else."""
    write_info(folder, _EMPTY)  # first, so that what an interruption leaves is never taken for results
    for path in (folder / name for name in _OUTPUTS):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def write_info(folder: Path, info: dict[str, Any]) -> None:
    """Replace run.json."""
    with writing(folder / INFO) as file:
        file.write(json.dumps(info, indent=1).encode())
        file.flush()
        os.fsync(file.fileno())  # without this file, nothing that survives a power cut could be resumed


def read_info(folder: Path) -> dict[str, Any]:
    """A run's run.json."""
    if not _is_run(folder):
        raise SettingsError(f"{folder} is no run folder: it has no {INFO} that `olcl eval` wrote.")
    info = json.loads((folder / INFO).read_bytes())
    if info.get("format_version") != FORMAT_VERSION:
        raise SettingsError(
            f"{folder} has format version {info.get('format_version')}, and this release reads "
            f"{FORMAT_VERSION}. Use the release that wrote it, or evaluate again."
        )
    return info


def _is_run(folder: Path) -> bool:
    try:
        return json.loads((folder / INFO).read_bytes())["format"] == FORMAT
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return False


def _is_abandoned(folder: Path) -> bool:
    return json.loads((folder / INFO).read_bytes()) == _EMPTY


def _same_run(folder: Path, wanted: dict[str, Any]) -> dict[str, Any]:
    found = read_info(folder)
    old, new = found["settings"], wanted["settings"]
    changes = [
        f"{name} was {old.get(name)}, and is now {new[name]}"
        for name in new
        if name not in _JUDGED_BY_IDENTITY and old.get(name) != new[name]
    ]
    old, new = found["identity"], json.loads(json.dumps(wanted["identity"]))
    changes = changes or [f"{name} changed" for name in old | new if old.get(name) != new.get(name)]
    if changes:
        raise SettingsError(
            f"{folder} holds another run: {'; '.join(changes)}. "
            "Choose another folder, or replace that run with --overwrite."
        )
    return found
