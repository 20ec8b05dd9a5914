"""What everything that reads or writes files shares."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import google_crc32c
import numpy as np

from olcl_gym.errors import OlclError

_UNFINISHED = ".unfinished"


PathLike = str | os.PathLike


def absolute(path: PathLike) -> Path:
    """A path that holds in any folder. Links are kept, since a virtual environment's Python is one."""
    return Path(path).expanduser().absolute()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that becomes `path` only if all of it gets written."""
    partial = path.with_name(f".{path.name}{_UNFINISHED}")
    try:
        with partial.open("wb") as file:
            yield file
        os.replace(partial, path)
    except OSError as error:
        raise OlclError(
            f"Cannot write {path}: {error.strerror or error}. "
            "What was saved before is kept: fix that, and run the same command again."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def plain_json(value: Any) -> Any:
    """A value that JSON can hold. Objects go by their names."""
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return {str(name): plain_json(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return [plain_json(member) for member in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value if value is None or isinstance(value, str | int | float) else f"<{name_of(value)}>"


def masked_crc(data: bytes) -> int:
    """TFRecord's checksum."""
    crc = google_crc32c.value(data)
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def name_of(spec: Any) -> str:
    """What to call a path, function or object in a table or a file."""
    if isinstance(spec, str | os.PathLike):
        return os.fspath(spec)
    spec = getattr(spec, "wrapped", spec)
    return str(getattr(spec, "__name__", type(spec).__name__)).strip("<>")
