"""Which files make up an Argoverse 2 scene, and the part of a source that reads such scenes.

A scene is several files, which the data set ties together by their names. One of them stands for the scene:
a forecasting scene's table, or a sensor log's poses.
"""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any, TypeVar

from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.locations import ARGOVERSE_POSES, File
from olcl_gym.scenarios.readers.formats import reading
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.source import Part

Parsed = TypeVar("Parsed")
_LABELS = ("annotations.feather", "annotations_with_ego.feather")
_TABLE = re.compile(r"scenario_(.+)\.parquet")
_MAP = re.compile(r"log_map_archive_(.+)\.json")
_RASTER_PLACE = "___img_Sim2_city.json"  # of a sensor log's ground heights, and no scene for all its suffix


def one_file_per_scene(files: Iterable[File]) -> list[File]:
    """Replace the files of each Argoverse 2 scene by the one that stands for it, even if that is missing."""
    return list(
        {
            file.path: file for file in map(_standing_for, files) if not file.path.endswith(_RASTER_PLACE)
        }.values()
    )


def is_argoverse(file: File) -> bool:
    """Whether a file stands for an Argoverse 2 scene."""
    return file.name == ARGOVERSE_POSES or bool(_TABLE.fullmatch(file.name))


class ArgoverseScenes(Part):
    """Forecasting scenes and sensor logs. Their ids are in their names, so finding one reads nothing."""

    def __init__(self, files: Sequence[File]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def read(self, index: int) -> Scenario:
        from olcl_gym.scenarios.readers import argoverse
        from olcl_gym.scenarios.readers.argoverse_map import read_map

        file = self.files[index]
        with reading(str(file)):
            content = _content(file)
            map_file, *labels = _companions(file)
            road_map = _parsed(map_file, read_map, "its map")
            if labels:
                hint = "its labels (the test split and the lidar data set have none; use train or val)"
                poses = argoverse.read_poses(content)
                tracks = _parsed(labels[0], lambda table: argoverse.sensor_tracks(table, poses), hint)
            else:
                tracks = argoverse.forecasting_tracks(content, road_map)
            return argoverse.argoverse_scenario(self.read_id(index), tracks, road_map)

    def read_id(self, index: int) -> str:
        file = self.files[index]
        table = _TABLE.fullmatch(file.name)
        return table[1] if table else os.path.basename(os.path.dirname(file.path))

    def likely(self, scenario_id: str) -> list[int]:
        return self._by_id.get(scenario_id, [])

    @cached_property
    def _by_id(self) -> dict[str, list[int]]:
        named: dict[str, list[int]] = {}
        for index in range(len(self)):
            named.setdefault(self.read_id(index), []).append(index)
        return named

    def locate(self, index: int) -> str:
        return str(self.files[index])

    def origin(self, index: int) -> tuple[str, int]:
        return self.files[index].location, 0

    def stamp(self) -> str:
        return "\n".join(part.stamp() for file in self.files for part in (file, *_companions(file)))


def _standing_for(file: File) -> File:
    if not file.path.endswith((".json", ".feather")):  # a quick way past most files of a large folder
        return file
    name = file.name
    if name in _LABELS:
        return _beside(file, ARGOVERSE_POSES)
    if map_name := _MAP.fullmatch(name):
        folder = file.path.removesuffix(name)
        if folder.endswith(("/map/", f"{os.sep}map{os.sep}")):
            return File(folder[: -len("map/")] + ARGOVERSE_POSES, file.system)
        return File(f"{folder}scenario_{map_name[1]}.parquet", file.system)
    return file


def _beside(file: File, name: str) -> File:
    return File(file.path.removesuffix(file.name) + name, file.system)


def _companions(file: File) -> list[File]:
    """A scene's map, and then a sensor log's labels. They need not exist."""
    if table := _TABLE.fullmatch(file.name):
        return [_beside(file, f"log_map_archive_{table[1]}.json")]
    maps = sorted(filter(_MAP.fullmatch, _names_in(_beside(file, "map"))))
    present = _names_in(_beside(file, ""))
    labels = next((name for name in _LABELS if name in present), _LABELS[0])
    return [_beside(file, f"map/{maps[0] if maps else 'log_map_archive_*.json'}"), _beside(file, labels)]


def _names_in(folder: File) -> list[str]:
    try:
        paths: Any = (
            os.listdir(folder.path) if folder.system is None else folder.system.ls(folder.path, detail=False)
        )
    except OSError:
        return []
    return list(map(os.path.basename, paths))


def _content(file: File) -> bytes:
    size = file.size()
    limits.at_most(size, limits.MAX_RECORD_BYTES, "bytes in one scene's file")
    return file.read(0, size)


def _parsed(file: File, parse: Callable[[bytes], Parsed], what: str) -> Parsed:
    with reading(file.name):
        try:
            return parse(_content(file))
        except FileNotFoundError:
            raise ScenarioError(
                f"the scene lacks this file, which holds {what}. It belongs at {file}"
            ) from None
