"""Where the user's Bench2Drive, CARLA and their Python are."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from olcl_gym.errors import SettingsError
from olcl_gym.files import PathLike, absolute

EVALUATOR = Path("leaderboard/leaderboard/leaderboard_evaluator.py")
DEFAULT_ROUTES = Path("leaderboard/data/bench2drive220.xml")


@dataclass(frozen=True)
class Installation:
    """What a live drive needs. `find` fills it from the environment."""

    root: Path  # the Bench2Drive checkout
    carla_root: Path
    python: str  # the interpreter that has the evaluator's requirements

    @classmethod
    def find(
        cls, root: PathLike | None = None, carla_root: PathLike | None = None, python: PathLike | None = None
    ) -> "Installation":
        """Use the paths given, and for the rest $BENCH2DRIVE_ROOT, $CARLA_ROOT and $BENCH2DRIVE_PYTHON."""
        return cls(find_checkout(root), find_carla(carla_root), find_python(python))

    @property
    def import_paths(self) -> list[Path]:
        return import_paths(self.root, self.carla_root)


def import_paths(root: PathLike | None, carla_root: PathLike | None) -> list[Path]:
    """The folders that hold the `leaderboard`, `srunner` and `agents` packages, as far as they are known."""
    places = [(root, "leaderboard"), (root, "scenario_runner"), (carla_root, "PythonAPI/carla")]
    return [absolute(Path(folder, name)) for folder, name in places if folder]


def find_checkout(root: PathLike | None = None) -> Path:
    folder = _folder(root, "BENCH2DRIVE_ROOT", "your Bench2Drive checkout", EVALUATOR)
    if b"--gpu-rank" not in (folder / EVALUATOR).read_bytes():
        raise SettingsError(
            f"{folder} holds CARLA's own Leaderboard, not Bench2Drive's fork of it. "
            "Set BENCH2DRIVE_ROOT to a clone of Thinklab-SJTU/Bench2Drive."
        )
    return folder


def find_carla(carla_root: PathLike | None = None) -> Path:
    """CARLA's folder. Even with a server elsewhere, the evaluator needs its `agents` package."""
    return _folder(carla_root, "CARLA_ROOT", "the folder of CARLA 0.9.15", Path("PythonAPI/carla/agents"))


def find_python(python: PathLike | None = None) -> str:
    name = python or os.environ.get("BENCH2DRIVE_PYTHON")
    if not name:
        raise SettingsError("Set BENCH2DRIVE_PYTHON to the Python 3.8 that has Bench2Drive's requirements.")
    found = shutil.which(os.path.expanduser(name))
    if not found:
        raise SettingsError(f"{name} is not a program. Give the path of a Python, such as ENV/bin/python.")
    return str(absolute(found))


def _folder(given: PathLike | None, variable: str, meaning: str, content: Path) -> Path:
    name = given or os.environ.get(variable)
    if not name:
        raise SettingsError(f"Set {variable} to {meaning}. `olcl doctor` checks the whole set-up.")
    if not (absolute(name) / content).exists():
        raise SettingsError(f"{name} has no {content}. Set {variable} to {meaning}.")
    return absolute(name)
