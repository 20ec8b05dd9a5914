"""What everything that reads or writes files shares."""

import contextlib
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import filelock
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
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{_UNFINISHED}")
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


@contextlib.contextmanager
def locked(lock: Path, target: Path) -> Iterator[None]:
    """Be the only process that writes `target`, for as long as this holds the file `lock`."""
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(lock, timeout=0))
        except filelock.Timeout:
            raise OlclError(
                f"Another process is writing to {target}. Wait, or choose another place."
            ) from None
        yield


def walk(paths: Iterable[str], is_item: Callable[[str], bool] = lambda folder: False) -> Iterator[str]:
    """The files at or under these paths, by name. Hidden ones are left out, and broken links are not.

    A folder for which `is_item` holds is yielded like a file. Each folder is visited once, since links
    may lead in a circle.
    """
    visited: set[str] = set()

    def visit(path: str) -> Iterator[str]:
        if not os.path.isdir(path):
            if os.path.isfile(path) or not os.path.exists(path):  # reading a pipe or a device could hang
                yield path
        elif (real := os.path.realpath(path)) not in visited:
            visited.add(real)
            if is_item(path):
                yield path
                return
            for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
                if not entry.name.startswith(".") and entry.name != "__MACOSX":
                    yield from [entry.path] if entry.is_file() else visit(entry.path)

    for path in paths:
        yield from visit(path)
