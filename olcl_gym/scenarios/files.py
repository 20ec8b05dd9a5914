"""Which files hold scenes, and the part of a source that reads each."""

import contextlib
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.locations import File, expand
from olcl_gym.scenarios.readers.formats import HEAD_BYTES, Format, format_of, reading, unknown_format
from olcl_gym.scenarios.readers.gpudrive import read_gpudrive
from olcl_gym.scenarios.readers.scenarionet import read_scenarionet
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.shards import Shard
from olcl_gym.scenarios.source import Part
from olcl_gym.scenarios.store import Store

_INDEXES = ("dataset_summary.pkl", "dataset_mapping.pkl", "valid_files.json")  # ScenarioNet's and Nocturne's
_ONE_SCENE = (".pkl", ".pickle", ".json")
_MANY_SCENES = re.compile(r"\.tfrecords?(-\d+-of-\d+)?(\.gz)?$|\.olcl$")
# Files that come with data sets, which are passed over without a look inside. Unfinished downloads are too.
_NEVER_SCENES = (".md", ".txt", ".csv", ".png", ".jpg", ".jpeg", ".mp4", ".ipynb", ".gstmp", ".part")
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
            head = file.read(0, HEAD_BYTES)
            found = format_of(head)
            if found is Format.OTHER:
                raise unknown_format(head)
            if found not in (Format.PICKLE, Format.JSON):
                raise ScenarioError("the file holds several scenes; end its name in .tfrecord or .olcl")
            size = file.size()
            limits.at_most(size, limits.MAX_RECORD_BYTES, "bytes in one scene's file")
            return (read_scenarionet if found is Format.PICKLE else read_gpudrive)(file.read(0, size))

    def likely(self, scenario_id: str) -> list[int]:
        named = re.compile(rf"(^|_){re.escape(scenario_id)}(\.\w+)?$")
        files = enumerate(self.files)
        return [index for index, file in files if scenario_id in file.path and named.search(file.name)]

    def locate(self, index: int) -> str:
        return str(self.files[index])

    def origin(self, index: int) -> tuple[str, int]:
        return self.files[index].location, 0

    def stamp(self) -> str:
        return "\n".join(file.stamp() for file in self.files)


def file_parts(location: str) -> list[Part]:
    """The parts that read the scenes at a path, glob or URL."""
    files, is_named = expand(location)
    if is_named and files[0].name in _INDEXES:
        raise ScenarioError(f"{location}: this is only a list of scenes; give the folder that holds it")
    look_inside = len(files) <= _LOOK_INSIDE_UP_TO
    readers = [(_reader(file, is_named, look_inside), file) for file in files]
    parts: list[Part] = []
    for reader, group in itertools.groupby((pair for pair in readers if pair[0]), lambda pair: pair[0]):
        members = [file for _, file in group]
        parts += [SceneFiles(members)] if reader is SceneFiles else map(reader, members)
    if not parts:
        raise ScenarioError(
            f"{location}: there are no scenario files here (TFRecord, ScenarioNet pickle, GPUDrive JSON or "
            "packed store)"
        )
    return parts


def _reader(file: File, is_named: bool, look_inside: bool) -> type[Part] | None:
    """What reads a file, or None to pass it over. One that should hold scenes and does not gets reported."""
    name = file.name.lower()
    if not is_named and not file.is_clip and (name in _INDEXES or name.endswith(_NEVER_SCENES)):
        return None
    if file.is_clip or (name.endswith(_ONE_SCENE) and not look_inside):
        return SceneFiles
    found = Format.OTHER
    with contextlib.suppress(OSError):
        found = format_of(file.read(0, HEAD_BYTES))
    if found in (Format.TFRECORD, Format.STORE):
        return Shard if found is Format.TFRECORD else Store
    is_expected = is_named or name.endswith(_ONE_SCENE) or _MANY_SCENES.search(name)
    return SceneFiles if is_expected or found is not Format.OTHER else None
