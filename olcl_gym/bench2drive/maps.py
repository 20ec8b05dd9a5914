"""CARLA's town maps, read from their OpenDRIVE files with no server."""

from pathlib import Path
from typing import Any

from olcl_gym.bench2drive.files import Bench2DriveFileError, read_bytes
from olcl_gym.errors import SettingsError, needing_extra


def map_files(folder: Path) -> dict[str, Path]:
    """The map file of each town, from a CARLA installation or a folder of `TownNN.xodr` files."""
    roots = [folder, folder / "CarlaUE4" / "Content" / "Carla" / "Maps"]
    patterns = ["*/OpenDrive/*.xodr", "OpenDrive/*.xodr", "*.xodr"]
    files = {file.stem: file for root in roots for pattern in patterns for file in root.glob(pattern)}
    if not files:
        raise SettingsError(
            f"no .xodr map in {folder}; give a folder of TownNN.xodr files, or CARLA's folder"
        )
    return files


def load_map(file: Path) -> Any:
    """The `carla.Map` of an OpenDRIVE file."""
    with needing_extra("carla"):
        import carla
    try:
        return carla.Map(file.stem, read_bytes(file).decode("utf-8-sig"))
    except (RuntimeError, UnicodeDecodeError) as error:
        raise Bench2DriveFileError(f"{file} is not an OpenDRIVE map ({error}). Copy it again.") from error
