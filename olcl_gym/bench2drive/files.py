"""Reading Bench2Drive's files, within a size limit."""

from pathlib import Path

from olcl_gym.errors import OlclError

MAX_FILE_BYTES = 256 * 2**20  # Results for 220 routes take under 1 MB, the largest route files 10 MB.


class Bench2DriveFileError(OlclError, ValueError):
    """A route, result, motion or map file that cannot be used."""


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
