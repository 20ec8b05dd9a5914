"""Finding Bench2Drive's files, and reading them within a size limit."""

import os
from pathlib import Path

from olcl_gym.errors import OlclError
from olcl_gym.files import walk

MAX_FILE_BYTES = 256 * 2**20  # Results for 220 routes take under 1 MB, the largest route files 10 MB.


class Bench2DriveFileError(OlclError, ValueError):
    """A route, result, motion or map file that cannot be used."""


def files_within(folder: Path, depth: int) -> list[Path]:
    """The files in a folder and in its folders down to `depth` levels, without hidden ones.

    The limit keeps the search out of the images that agents save at every tick.
    """

    def is_left_out(path: str) -> bool:
        return len(Path(path).relative_to(folder).parts) > depth or not os.access(path, os.R_OK)

    return [Path(path) for path in walk([str(folder)], is_left_out) if os.path.isfile(path)]


def read_bytes(path: Path) -> bytes:
    """The content of a file or pipe, refused past `MAX_FILE_BYTES`."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Bench2DriveFileError(f"cannot read {path}: {error.strerror}. Check the path.") from error
    if len(content) > MAX_FILE_BYTES:
        raise Bench2DriveFileError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MB. Split it.")
    return content
