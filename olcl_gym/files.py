"""What everything that reads or writes files shares."""

import contextlib
import dataclasses
import functools
import json
import os
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import google_crc32c
import numpy as np

from olcl_gym.errors import OlclError, SettingsError

# The name under which `writing` fills a file. A process that is killed leaves it behind.
_UNFINISHED = r"\.(?:{name})(?:\.[0-9a-f]{{8}})?\.unfinished"
_DAY = 86_400  # s

PathLike = str | os.PathLike


def absolute(path: PathLike) -> Path:
    """A path that holds in any folder. Links are kept, since a virtual environment's Python is one."""
    return Path(path).expanduser().absolute()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Yield a file that becomes `path` only if all of it gets written."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.unfinished")
    try:
        _remove_old_leftovers(path.parent)
        with partial.open("wb") as file:
            yield file
        os.replace(partial, path)
    except OSError as error:
        raise OlclError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


@functools.cache
def _remove_old_leftovers(folder: Path) -> None:
    """Once for each folder. Without a lock, only its age shows that nobody is still writing a file."""
    with contextlib.suppress(OSError):
        for file, modified in matching_files(folder, [_UNFINISHED.format(name=".+")]).items():
            if modified / 1e9 < time.time() - _DAY:
                file.unlink()


def matching_files(folder: Path, patterns: Iterable[str]) -> dict[Path, int]:
    """The files under a folder whose paths match, each with its time of modification in ns.

    A pattern is a regular expression for each level of the path, joined by "/".
    """
    found: dict[Path, int] = {}
    for pattern in patterns:
        paths = [folder]
        for level in pattern.split("/"):
            paths = [
                parent / name
                for parent in paths
                if parent.is_dir()
                for name in os.listdir(parent)
                if re.fullmatch(level, name)
            ]
        found |= {path: path.stat().st_mtime_ns for path in paths if path.is_file()}
    return found


def remove_files(folder: Path, files: Mapping[Path, int]) -> None:
    """Remove those `matching_files` that have not been written since, and the subfolders left empty."""
    for file, modified in files.items():
        with contextlib.suppress(FileNotFoundError):
            if file.stat().st_mtime_ns == modified:
                file.unlink()
    parents = {parent for file in files for parent in file.relative_to(folder).parents[:-1]}
    for parent in sorted(parents, reverse=True):
        with contextlib.suppress(OSError):  # it holds other files
            (folder / parent).rmdir()


def plain_json(value: Any) -> Any:
    """Convert a value to one that JSON can hold. Any other object becomes its name, as "<name>"."""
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
    """Be the only process that writes `target`, for as long as this holds the file `lock`.

    What a killed process left of its attempt to write that file is removed.
    """
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(filelock.FileLock(lock, timeout=0))
        except filelock.Timeout:
            raise OlclError(
                f"Another process is writing to {target}. Wait, or choose another place."
            ) from None
        if not target.is_dir():
            leftovers = matching_files(target.parent, [_UNFINISHED.format(name=re.escape(target.name))])
            remove_files(target.parent, leftovers)
        yield


@dataclasses.dataclass(frozen=True)
class FolderFormat:
    """A kind of output folder, such as that of `olcl eval` or of `olcl train`.

    Attributes:
        kind: The word for it, as in "run folder".
        version: The format version that this release writes. It reads the earlier ones too.
        info_file: The JSON file that describes the run. It has "settings" once a run is under way.
        outputs: Given that description, the patterns (see `matching_files`) of all else that the run writes.
    """

    kind: str
    version: int
    info_file: str
    outputs: Callable[[dict[str, Any]], Iterable[str]]

    def read(self, folder: Path) -> dict[str, Any]:
        """The folder's description, which is empty if the folder is not of this kind."""
        try:
            info = json.loads((folder / self.info_file).read_bytes())
            if info["format"] != f"olcl-gym {self.kind}":
                return {}
        except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
            return {}
        if info.get("format_version") not in range(1, self.version + 1):
            raise SettingsError(
                f"{folder} has format version {info.get('format_version')}, and this release reads versions "
                f"up to {self.version}. Use the release that wrote it, or choose another folder."
            )
        return info

    def write(self, folder: Path, info: Mapping[str, Any]) -> None:
        """Replace the folder's description."""
        header = {"format": f"olcl-gym {self.kind}", "format_version": self.version}
        with writing(folder / self.info_file) as file:
            file.write(json.dumps(header | dict(info) | header, indent=1).encode())
            file.flush()
            os.fsync(file.fileno())  # without this file, nothing that survives a power cut could be resumed


class Claim:
    """A locked output folder. The run that it holds stays whole until `replace` is called.

    Attributes:
        resumed: The description of the run to go on with. It is empty if a new run is to begin.
    """

    def __init__(self, folder: Path, layout: FolderFormat, found: dict[str, Any], resume: bool) -> None:
        self.folder, self._layout = folder, layout
        self.resumed = found if resume and "settings" in found else {}
        self._earlier_files = matching_files(folder, layout.outputs(found))

    def check_same(self, settings: Mapping[str, Any], identity: Mapping[str, Any]) -> None:
        """Refuse to go on unless the resumed run has these settings, and these hashes of its inputs."""
        settings, identity = json.loads(json.dumps([settings, identity]))
        old = self.resumed["settings"]
        self.refuse(
            f"{name} was {old.get(name)}, and is now {value}"
            for name, value in settings.items()
            if old.get(name) != value
        )
        old = self.resumed.get("identity", {})
        self.refuse(f"{name} changed" for name in {**old, **identity} if old.get(name) != identity.get(name))

    def refuse(self, changes: Iterable[str]) -> None:
        """Raise an error that lists these differences from the resumed run, if there are any."""
        if listed := "; ".join(changes):
            raise SettingsError(
                f"{self.folder} holds another run: {listed}. "
                "Choose another folder, or replace that run with --overwrite in place of --resume."
            )

    def replace(self, info: Mapping[str, Any]) -> None:
        """Remove what the earlier run wrote, and nothing else, and describe the new run."""
        self._layout.write(self.folder, {})  # first, so that what a kill leaves is never taken for a run
        remove_files(self.folder, self._earlier_files)
        self._layout.write(self.folder, info)


@contextlib.contextmanager
def claim(folder: Path, layout: FolderFormat, resume: bool, overwrite: bool) -> Iterator[Claim]:
    """Lock a folder for a run. One that already holds a run needs `resume` or `overwrite`."""
    if resume and overwrite:
        raise SettingsError("Give --resume or --overwrite, and not both.")
    if folder.exists() and not folder.is_dir():
        raise SettingsError(f"{folder} is a file. Choose a folder for the run.")
    folder.mkdir(parents=True, exist_ok=True)
    if not layout.read(folder) and any(not entry.name.startswith(".") for entry in folder.iterdir()):
        raise SettingsError(
            f"{folder} holds other files, and is no {layout.kind} folder. Choose a new or empty one."
        )
    with locked(folder / ".lock", folder):
        found = layout.read(folder)
        if "settings" in found and not (resume or overwrite):
            raise SettingsError(
                f"{folder} already holds a run. Go on with it with --resume, replace it with --overwrite, "
                "or choose another folder. In Python, these are resume=True and overwrite=True."
            )
        places = (each.rpartition("/") for each in [re.escape(layout.info_file), *layout.outputs(found)])
        leftovers = [parent + slash + _UNFINISHED.format(name=name) for parent, slash, name in places]
        remove_files(folder, matching_files(folder, leftovers))
        if not found:
            layout.write(folder, {})
        yield Claim(folder, layout, found, resume)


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
