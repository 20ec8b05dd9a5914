"""Files on this machine or behind an fsspec URL, and the files that a path, glob or URL stands for."""

import glob
import os
from typing import Any, BinaryIO, NamedTuple

from olcl_gym.errors import ScenarioError
from olcl_gym.files import walk

CLIP_MARK = "anno"  # a folder that holds this one is a Bench2Drive clip, and counts as one file
ARGOVERSE_POSES = "city_SE3_egovehicle.feather"  # a folder that holds this file is an Argoverse 2 sensor log
NUPLAN_VERSIONS = "nuplan-maps-v1.0.json"  # a folder that holds this file holds nuPlan's maps


class File(NamedTuple):
    """A place to read from. It holds nothing open, so it can be pickled and used from any thread."""

    path: str  # absolute
    system: Any = None  # an fsspec file system, or None for this machine's
    is_clip: bool = False

    def __str__(self) -> str:
        return self.location.encode(errors="backslashreplace").decode()  # a name need not be valid text

    @property
    def location(self) -> str:
        """The path or URL."""
        return self.path if self.system is None else self.system.unstrip_protocol(self.path)

    @property
    def name(self) -> str:
        """The last part of the path."""
        return os.path.basename(self.path)

    def open(self) -> BinaryIO:
        """The file, without read-ahead: readers take just the bytes that they need."""
        if self.system is None:
            return open(self.path, "rb", buffering=0)
        return self.system.open(self.path, "rb", cache_type="none")

    def read(self, start: int, size: int) -> bytes:
        """Up to `size` bytes."""
        with self.open() as stream:
            stream.seek(start)
            return stream.read(size)

    def size(self) -> int:
        """In bytes."""
        return os.stat(self.path).st_size if self.system is None else self.system.size(self.path)

    def stamp(self) -> str:
        """Text that changes when the file is written to or replaced."""
        try:
            if self.system is not None:
                return f"{self} {self.system.ukey(self.path)}"
            status = os.stat(os.path.join(self.path, CLIP_MARK) if self.is_clip else self.path)
        except OSError:
            return f"{self} unreadable"
        return f"{self} {status.st_size} {status.st_mtime_ns}"


def expand(location: str) -> tuple[list[File], bool]:
    """The files at a location, sorted and without hidden ones, and whether it names a single file."""
    if not location:
        raise ScenarioError('the scenario path is empty; give a file, a folder or "builtin"')
    if "://" in location:
        return _expand_url(location)
    path = os.path.expanduser(location)
    if os.path.isfile(path):
        return [File(os.path.abspath(path))], True
    matches = [path] if os.path.isdir(path) else sorted(glob.glob(path, recursive=True))
    if not matches:
        raise _missing(location)
    is_clip: dict[str, bool] = {}  # for each folder that is not searched

    def is_not_searched(folder: str) -> bool:
        if (found := is_clip_folder(folder)) or _holds_no_scenes(folder):
            is_clip[folder] = found
        return folder in is_clip

    try:
        paths = dict.fromkeys(walk(map(os.path.abspath, matches), is_not_searched))
    except OSError as error:
        raise ScenarioError(f"{error.filename}: the folder cannot be read: {error.strerror}") from error
    return [File(found, None, found in is_clip) for found in paths if is_clip.get(found, True)], False


def is_clip_folder(path: str) -> bool:
    """Whether a folder holds one Bench2Drive clip."""
    return os.path.isdir(os.path.join(path, CLIP_MARK))


def _holds_no_scenes(path: str) -> bool:
    """Whether a folder holds nuPlan's maps, or the pictures and lidar sweeps of nuPlan or Argoverse 2."""
    if path.endswith(f"{os.sep}sensors"):
        return os.path.isfile(path.removesuffix("sensors") + ARGOVERSE_POSES)
    return path.endswith(f"{os.sep}sensor_blobs") or os.path.isfile(os.path.join(path, NUPLAN_VERSIONS))


def _expand_url(url: str) -> tuple[list[File], bool]:
    import fsspec

    try:
        system, path = fsspec.url_to_fs(url)
        if system.isfile(path):
            return [File(path, system)], True
        matches = [path] if system.isdir(path) else system.glob(path, detail=True)
        folders = {match for match in matches if match == path or matches[match]["type"] == "directory"}
        paths = {*matches, *(found for folder in folders for found in system.find(folder))} - folders
    except (ImportError, ValueError, OSError) as error:
        raise ScenarioError(f"{url}: {error}") from error
    if not matches:
        raise _missing(url)
    return [
        File(found, system) for found in sorted(paths) if not os.path.basename(found).startswith(".")
    ], False


def _missing(location: str) -> ScenarioError:
    cause = "no file matches this pattern" if glob.has_magic(location) else "no such file or folder"
    return ScenarioError(f"{location}: {cause}")
