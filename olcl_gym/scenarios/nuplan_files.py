"""Which files are nuPlan's and NAVSIM's logs, where their maps are, and the part of a source that reads them.

A log holds thousands of frames, and any of them names a scene by its token. Unasked, a log offers scenes that
hardly overlap. A list of tokens chooses others.
"""

import dataclasses
import functools
import glob
import os
import re
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import orjson

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios.index_cache import remembered
from olcl_gym.scenarios.locations import NUPLAN_VERSIONS, File
from olcl_gym.scenarios.readers.formats import HEAD_BYTES, Format, format_of, reading
from olcl_gym.scenarios.readers.gpudrive import parse_json
from olcl_gym.scenarios.readers.nuplan import database, navsim
from olcl_gym.scenarios.readers.nuplan.excerpt import TOKEN, Offered
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.source import COUNTING_THREADS, Cut, Part
from olcl_gym.scenarios.tags import DERIVED_TAGS

MAPS_VARIABLE = "NUPLAN_MAPS_ROOT"  # the devkit and NAVSIM read it too
LOG_NAME = re.compile(r"\d{4}(\.\d\d){5}_veh-\d+_\d+_\d+\.(db|pkl)")
_FOLDER_NAME = re.compile(r"\w[\w.-]*")
_MAX_VERSIONS_BYTES = 2**22
_INDEX_VERSION = 1


class Maps(NamedTuple):
    """The folder of nuPlan's maps, as it was when the logs were opened."""

    folder: str | None
    stamp: str

    def path(self, name: str) -> str:
        """The file of the map with this name."""
        if self.folder is None:
            raise ScenarioError(
                f"its map was not found. Set {MAPS_VARIABLE} to the folder that holds {NUPLAN_VERSIONS}, or "
                "name that folder `maps` and put it beside the logs or beside a folder above them"
            )
        listing = File(os.path.join(self.folder, NUPLAN_VERSIONS))
        if not os.path.isfile(listing.path):
            raise ScenarioError(
                f"{self.folder} lacks {NUPLAN_VERSIONS}; set {MAPS_VARIABLE} to the folder that holds it"
            )
        with reading(str(listing)):
            versions = parse_json(listing.read(0, _MAX_VERSIONS_BYTES))
            if name not in versions:
                raise ScenarioError(
                    f"the log's map {name!r:.80} is not among these: {', '.join(versions):.200}"
                )
            folders = name, versions[name]["version"]
            if not all(map(_FOLDER_NAME.fullmatch, folders)):
                raise ScenarioError("a map's name and version must be plain names of folders")
        if not os.path.isfile(path := os.path.join(self.folder, *folders, "map.gpkg")):
            raise ScenarioError(f"its map {path} is missing; download nuPlan's maps again")
        return path


@dataclasses.dataclass(frozen=True)
class Log:
    """A nuPlan database or a NAVSIM pickle, and whether its scenes are cut as NAVSIM's are."""

    file: File
    maps: Maps
    is_pickle: bool
    navsim: bool

    def tokens(self) -> Array:
        """Each frame's token as a number."""
        find = navsim.frame_tokens if self.is_pickle else database.frame_tokens
        with reading(str(self.file)):
            return np.frombuffer(
                remembered("nuplan-tokens", self.file, _INDEX_VERSION, lambda: find(self.file)), ">u8"
            )

    def offered(self) -> Offered:
        """The scenes that it has when no tokens are asked for."""

        def find() -> bytes:
            if self.is_pickle:
                return orjson.dumps(navsim.offered_scenes(self.file))
            return orjson.dumps(database.offered_scenes(self.file, self.navsim))

        with reading(str(self.file)):
            return orjson.loads(remembered("nuplan-scenes", self.file, (_INDEX_VERSION, self.navsim), find))

    def read(self, token: str) -> Scenario:
        """The scene that a frame names."""
        from olcl_gym.scenarios.readers.nuplan.city import load_city
        from olcl_gym.scenarios.readers.nuplan.scene import nuplan_scenario

        if self.is_pickle:
            excerpt = navsim.read_excerpt(self.file, token)
        else:
            excerpt = database.read_excerpt(self.file, token, self.navsim)
        path = self.maps.path(excerpt.map_name)
        with reading(f"its map {File(path)}"):
            city = load_city(path)
        return nuplan_scenario(token, excerpt, city, self.navsim)


class _Item(NamedTuple):
    log: Log
    token: str  # empty for a log that cannot be read
    types: Sequence[str] | None = None  # None if they have not been looked up
    fault: str = ""


class NuPlanScenes(Part):
    """The scenes that one log offers, or chosen frames of any number of logs."""

    def __init__(
        self, logs: Sequence[Log], chosen: Sequence[_Item] | None = None, searched: str = ""
    ) -> None:
        self.logs, self.chosen, self.searched = logs, chosen, searched

    @classmethod
    def of_frame(cls, log: Log, token: str) -> "NuPlanScenes":
        """One scene. Nothing is searched, so a wrong token fails when it is read."""
        return cls([log], [_Item(log, token)])

    @cached_property
    def _items(self) -> Sequence[_Item]:
        if self.chosen is not None:
            return self.chosen
        (log,) = self.logs
        try:
            return [_Item(log, token, types) for token, types in log.offered().items()]
        except ScenarioError as error:
            return [_Item(log, "", fault=str(error))]

    def __len__(self) -> int:
        return len(self._items)

    def read(self, index: int) -> Scenario:
        token = self.read_id(index)
        with reading(self.locate(index)):
            return self._items[index].log.read(token)

    def read_id(self, index: int) -> str:
        if fault := self._items[index].fault:
            raise ScenarioError(fault)
        return self._items[index].token

    def why_empty(self) -> str:
        needed = "a route" if self.logs[0].navsim else "a scenario type"
        return (
            f"{self.logs[0].file}: no frame away from the log's ends has {needed}; choose frames with --ids"
        )

    def indexes(self, tag: str) -> bool:
        return tag not in DERIVED_TAGS

    def indexed_tags(self, index: int) -> tuple[str, ...]:
        token, (log, _, types, _) = self.read_id(index), self._items[index]
        with reading(self.locate(index)):
            if types is None and not log.is_pickle:
                types = database.scenario_types(log.file, token)
        return tuple(types or ())

    def likely(self, scenario_id: str) -> list[int]:
        return [self._by_token[scenario_id]] if scenario_id in self._by_token else []

    @cached_property
    def _by_token(self) -> dict[str, int]:
        return {item.token: index for index, item in enumerate(self._items) if item.token}

    @classmethod
    def holding(
        cls, parts: Sequence["NuPlanScenes"], ids: Collection[str], cut: Cut | None
    ) -> Sequence[Part]:
        """Search whole logs for the frames with these tokens. Each comes from the first log that has it."""
        logs = [part.logs[0] for part in parts if part.chosen is None]
        kept = [part for part in parts if part.chosen is not None]
        if cut is Cut.NAVSIM:
            logs = [dataclasses.replace(log, navsim=True) for log in logs]
        elif cut is Cut.NUPLAN and logs:
            logs = [log for log in logs if not log.is_pickle]
            if not logs:
                raise ScenarioError(
                    "this list names nuPlan's 15 s scenes, which NAVSIM's logs do not hold; "
                    "give nuPlan's .db files"
                )
        return [*kept, _search(logs, ids)] if logs else kept

    def locate(self, index: int) -> str:
        log, token, *_ = self._items[index]
        return f"{log.file}, frame {token}" if token else str(log.file)

    def origin(self, index: int) -> tuple[str, int]:
        log, token, *_ = self._items[index]
        return f"{'navsim' if log.navsim else 'nuplan'}{'@' if token else ''}{token}:{log.file.location}", 0

    def stamp(self) -> str:
        logs = (f"{log.file.stamp()} {log.navsim} {log.maps.stamp}" for log in self.logs)
        return "\n".join([*logs, *(item.token for item in self.chosen or ())])


def is_database_of_frames(file: File) -> bool:
    """Whether an SQLite file in a folder is a log. A damaged one counts if it is named like one."""
    try:
        with reading(str(file)):
            return database.is_log(file)
    except ScenarioError:
        return file.name.lower().endswith(".db")


class LogOpener:
    """Makes the `Log` of each file. The maps are looked for once for each folder."""

    def __init__(self, navsim: bool = False) -> None:
        self._navsim, self._maps = navsim, functools.cache(_find_maps)

    def __call__(self, file: File) -> Log:
        """Read nothing, unless the name leaves the format open."""
        is_pickle = file.name.endswith(".pkl")
        if not is_pickle and not file.name.endswith(".db"):
            with reading(str(file)):
                is_pickle = format_of(file.read(0, HEAD_BYTES)) is Format.NAVSIM
        maps = self._maps(None if file.system else os.path.dirname(file.path))
        return Log(file, maps, is_pickle, self._navsim or is_pickle)


def _find_maps(logs: str | None) -> Maps:
    if named := os.environ.get(MAPS_VARIABLE):
        folder = os.path.abspath(os.path.expanduser(named))
    else:
        places = [] if logs is None else [str(above / "maps") for above in Path(logs, "log").parents]
        found = [place for place in places if os.path.isfile(os.path.join(place, NUPLAN_VERSIONS))]
        if not found:
            return Maps(None, "")
        folder = found[0]
    paths = [os.path.join(folder, NUPLAN_VERSIONS), *sorted(glob.glob(f"{glob.escape(folder)}/*/*/map.gpkg"))]
    return Maps(folder, " ".join(File(path).stamp() for path in paths))


def _search(logs: list[Log], ids: Iterable[str]) -> NuPlanScenes:
    wanted = np.unique(np.array([int(name, 16) for name in ids if TOKEN.fullmatch(name)], np.uint64))

    def matches(log: Log) -> list[str] | ScenarioError:
        try:
            tokens = log.tokens().astype(np.uint64)
        except ScenarioError as error:
            return error
        is_wanted = np.searchsorted(wanted, tokens, "right") > np.searchsorted(wanted, tokens)
        return [f"{number:016x}" for number in tokens[is_wanted].tolist()]

    chosen, faults = dict[str, _Item](), []
    with ThreadPoolExecutor(COUNTING_THREADS) as threads:
        for log, found in zip(logs, threads.map(matches, logs), strict=True):
            if isinstance(found, ScenarioError):
                faults.append(found)
            else:
                chosen |= {token: _Item(log, token) for token in found if token not in chosen}
    searched = f"the frames of these {len(logs):,} logs, whose tokens are 16 hexadecimal digits"
    if faults:
        searched += f". {len(faults):,} of the logs are unreadable, such as {faults[0]}"
    used = {item.log.file.path: item.log for item in chosen.values()}
    return NuPlanScenes(list(used.values()), list(chosen.values()), searched)
