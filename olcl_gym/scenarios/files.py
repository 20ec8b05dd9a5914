"""Which files hold scenes, and the part of a source that reads each."""

import gzip
import itertools
import re
import zlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.argoverse_files import ArgoverseScenes, is_argoverse, one_file_per_scene
from olcl_gym.scenarios.locations import File, expand
from olcl_gym.scenarios.nuplan_files import LOG_NAME, LogOpener, NuPlanScenes, is_database_of_frames
from olcl_gym.scenarios.readers.formats import HEAD_BYTES, Format, format_of, reading, unknown_format
from olcl_gym.scenarios.readers.gpudrive import read_gpudrive
from olcl_gym.scenarios.readers.scenarionet import read_scenarionet
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.shards import Shard
from olcl_gym.scenarios.source import Part, ScenarioSource
from olcl_gym.scenarios.store import Store

_INDEXES = ("dataset_summary.pkl", "dataset_mapping.pkl", "valid_files.json")  # ScenarioNet's and Nocturne's
_ONE_SCENE = (".pkl", ".pickle", ".json")
_GZIP = b"\x1f\x8b"
_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".lz4", ".7z", ".rar")
_DOWNLOADS = (".gstmp", ".part", ".crdownload")  # unfinished ones
_SCENE_SUFFIX = re.compile(r"\.(pkl|pickle|jsonl?|tfrecords?|olcl)([-_.]|$)")  # also before further suffixes
# Files that come with data sets. They are passed over without a look inside, also when they are compressed.
_NEVER_SCENES = (".md", ".txt", ".csv", ".png", ".jpg", ".jpeg", ".mp4", ".ipynb")
_LOOK_INSIDE_UP_TO = 1000  # files; in a larger folder, one named like a single scene is opened only when read


class SceneFiles(Part):
    """Files, or Bench2Drive clips, of one scene each."""

    def __init__(self, files: Sequence[File]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def read(self, index: int) -> Scenario:
        file = self.files[index]
        if file.is_clip:
            from olcl_gym.scenarios.readers.carla.clips import read_scenario

            return read_scenario(Path(file.path))
        with reading(str(file)):
            if file.name.lower().endswith(_DOWNLOADS):
                raise ScenarioError("this is an unfinished download; finish it, or delete the file")
            head = file.read(0, HEAD_BYTES)
            is_gzip = head.startswith(_GZIP)
            found = format_of(_unzipped(file, HEAD_BYTES) if is_gzip else head)
            if found not in (Format.PICKLE, Format.JSON):
                if found is Format.NAVSIM and not is_gzip:
                    raise ScenarioError(
                        "this is a NAVSIM log; in so large a folder it must keep the log's name"
                    )
                if is_gzip or found is Format.OTHER:
                    raise unknown_format(head)
                raise ScenarioError("the file holds several scenes; end its name in .tfrecord or .olcl")
            size = file.size()
            limits.at_most(size, limits.MAX_RECORD_BYTES, "bytes in one scene's file")
            content = _unzipped(file, limits.MAX_RECORD_BYTES + 1) if is_gzip else file.read(0, size)
            limits.at_most(len(content), limits.MAX_RECORD_BYTES, "or more bytes in one unpacked scene")
            return (read_scenarionet if found is Format.PICKLE else read_gpudrive)(content)

    def likely(self, scenario_id: str) -> list[int]:
        return self._by_name.get(scenario_id, [])

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        """The files whose names end in each possible id, as sd_waymo_v1.2_ID.pkl does."""
        named: dict[str, list[int]] = {}
        for index, file in enumerate(self.files):
            words = (file.name if file.is_clip else file.name.removesuffix(".gz").rsplit(".", 1)[0]).split(
                "_"
            )
            for first in range(len(words)):
                named.setdefault("_".join(words[first:]), []).append(index)
        return named

    def locate(self, index: int) -> str:
        return str(self.files[index])

    def origin(self, index: int) -> tuple[str, int]:
        return self.files[index].location, 0

    def stamp(self) -> str:
        return "\n".join(file.stamp() for file in self.files)


def file_parts(location: str, navsim: bool = False) -> list[Part]:
    """The parts that read the scenes at a path, glob or URL. `navsim` cuts nuPlan's logs as NAVSIM does."""
    files, is_named = expand(location)
    if is_named and files[0].name in _INDEXES:
        raise ScenarioError(f"{location}: this is only a list of scenes; give the folder that holds it")
    files = one_file_per_scene(files)
    look_inside = len(files) <= _LOOK_INSIDE_UP_TO
    readers = [(_reader(file, is_named, look_inside), file) for file in files]
    parts: list[Part] = []
    log_of = LogOpener(navsim)
    for reader, group in itertools.groupby((pair for pair in readers if pair[0]), lambda pair: pair[0]):
        members = [file for _, file in group]
        if reader is NuPlanScenes:
            parts += [NuPlanScenes([log_of(file)]) for file in members]
        else:
            parts += [reader(members)] if reader in (SceneFiles, ArgoverseScenes) else map(reader, members)
    if not parts:
        raise ScenarioError(
            f"{location}: there are no scenario files here (TFRecord, ScenarioNet pickle, GPUDrive JSON, "
            "Argoverse 2 scene, nuPlan or NAVSIM log, or packed store)"
        )
    return parts


def log_parts(location: str, navsim: bool, token: str | None) -> list[Part]:
    """The parts that read nuPlan's or NAVSIM's logs, or the one scene that a token names in one log."""
    parts = [part for part in file_parts(location, navsim) if isinstance(part, NuPlanScenes)]
    if not parts:
        raise ScenarioError(f"{location}: there are no nuPlan databases or NAVSIM logs here")
    if token is None:
        return list(parts)
    if len(parts) == 1:
        return [NuPlanScenes.of_frame(parts[0].logs[0], token)]
    return list(ScenarioSource(parts).filter(ids=token).parts)


def _reader(file: File, is_named: bool, look_inside: bool) -> type[Part] | None:
    """The part that reads a file, or None to pass the file over.

    An archive or another unreadable file that may hold scenes goes to `SceneFiles`, which reports it.
    """
    name = file.name.lower()
    if file.is_clip or name.endswith(_DOWNLOADS):
        return SceneFiles
    if is_argoverse(file):
        return ArgoverseScenes
    if LOG_NAME.fullmatch(name):
        return NuPlanScenes
    unpacked = name.removesuffix(".gz")
    if not is_named and (unpacked in _INDEXES or unpacked.endswith(_NEVER_SCENES)):
        return None
    if unpacked.endswith(_ONE_SCENE) and not look_inside:
        return SceneFiles
    try:
        found = format_of(file.read(0, HEAD_BYTES))
    except OSError:
        return SceneFiles
    if found in (Format.TFRECORD, Format.STORE):
        return Shard if found is Format.TFRECORD else Store
    if found is Format.NAVSIM:
        return NuPlanScenes
    if found is Format.SQLITE:
        return NuPlanScenes if is_named or is_database_of_frames(file) else None
    is_expected = is_named or name.endswith(_ARCHIVES) or _SCENE_SUFFIX.search(name)
    return SceneFiles if is_expected or found is not Format.OTHER else None


def _unzipped(file: File, size: int) -> bytes:
    """Up to `size` bytes of a gzip file's content."""
    try:
        with file.open() as stream, gzip.open(stream) as content:
            return content.read(size)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ScenarioError(f"the gzip file is cut short or damaged ({error}); download it again") from error
