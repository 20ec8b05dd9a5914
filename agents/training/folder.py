"""A training folder: one owner, the same settings when it is resumed, and nothing of the user's removed."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from olcl_gym.agents.models import MODEL_NAMES
from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.files import writing

FORMAT, FORMAT_VERSION = "olcl-gym training", 1
INFO, CHECKPOINTS, TENSORBOARD = "training.json", "checkpoints", "tensorboard"


@contextlib.contextmanager
def claim(folder: Path, settings: dict[str, Any], overwrite: bool) -> Iterator[None]:
    """Lock the folder for a new run, or for more of the same one. Only `steps` may have changed."""
    if folder.exists() and not folder.is_dir():
        raise SettingsError(f"{folder} is a file. Choose a folder to train in.")
    folder.mkdir(parents=True, exist_ok=True)
    found = _read_info(folder)
    if not found and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise SettingsError(
            f"{folder} holds other files, and is no training folder. Choose a new or empty one."
        )
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(folder / ".lock", timeout=0))
        except filelock.Timeout:
            raise OlclError(f"Another process is training in {folder}. Choose another folder.") from None
        wanted = json.loads(json.dumps(settings))
        if overwrite:
            _clear(folder)
        elif found and any((folder / name).exists() for name in MODEL_NAMES):
            _check_same(folder, found, wanted)
        with writing(folder / INFO) as file:
            info = {"format": FORMAT, "format_version": FORMAT_VERSION, "settings": wanted}
            file.write(json.dumps(info, indent=1).encode())
        yield


def _read_info(folder: Path) -> dict[str, Any]:
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        if (info := json.loads((folder / INFO).read_bytes()))["format"] == FORMAT:
            return info
    return {}


def _clear(folder: Path) -> None:
    for name in MODEL_NAMES:
        (folder / name).unlink(missing_ok=True)
    for name in CHECKPOINTS, TENSORBOARD:
        if (folder / name).is_dir():
            shutil.rmtree(folder / name)


def _check_same(folder: Path, found: dict[str, Any], wanted: dict[str, Any]) -> None:
    old = found["settings"] | {"format_version": found["format_version"]}
    for name, value in (wanted | {"format_version": FORMAT_VERSION}).items():
        if name != "steps" and old.get(name) != value:
            raise SettingsError(
                f"{folder} holds another run: {name} was {old.get(name)}, and is now {value}. "
                "Choose another folder, or replace that run with --overwrite."
            )
