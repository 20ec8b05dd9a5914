"""A scene as each of its moving vehicles sees it: the same log and map, with that vehicle as the ego."""

import bisect
import dataclasses
import hashlib
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios.assemble import assemble, cut_log
from olcl_gym.scenarios.followable import followable_stretches
from olcl_gym.scenarios.index_cache import WORTH_CACHING, index_path, load_index, save_index
from olcl_gym.scenarios.limits import MAX_TEXT
from olcl_gym.scenarios.readers.formats import reading
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.simplify import simplify
from olcl_gym.scenarios.source import Cut, Part, ScenarioSource

_SCENE_TAGS = ("truncated",)  # tags that describe the whole scene; all others describe its ego
_UNREADABLE = -1  # in place of a track


def viewpoint(scenario: Scenario, track: int, first: int, end: int) -> Scenario:
    """Steps `first` to `end - 1` of a scene, with this track as the ego, in the same coordinates."""
    name, parent = _viewpoint_id(scenario, track), scenario.parent or scenario.id
    if (track, first, end) == (0, 0, scenario.num_steps):
        return dataclasses.replace(scenario, id=name, parent=parent)
    tracks, lights = cut_log(scenario.tracks, scenario.lights, slice(first, end))
    seen = assemble(
        name,
        tracks,
        simplify(scenario.road_map),  # as a store holds it, so that packing does not change the route
        lights,
        ego=track,
        tags=[tag for tag in scenario.tags if tag in _SCENE_TAGS],
        origin=np.zeros(3),
        start_step=scenario.start_step,
        mend=False,
    )
    return dataclasses.replace(seen, road_map=scenario.road_map, origin=scenario.origin, parent=parent)


def _viewpoint_id(scenario: Scenario, track: int) -> str:
    ids = scenario.tracks.ids
    name = f"{scenario.id}@{ids[track]}"
    if ids.count(ids[track]) > 1 or len(name) > MAX_TEXT:
        return f"{scenario.id[: MAX_TEXT - 6]}@#{track}"
    return name


def _possible_parents(viewpoint_id: str) -> list[str]:
    return [viewpoint_id[:at] for at, letter in enumerate(viewpoint_id) if letter == "@"]


class Viewpoints(Part):
    """The viewpoints of a source's scenes. An unreadable scene is one unreadable item."""

    def __init__(self, source: ScenarioSource) -> None:
        self.source = source

    def __len__(self) -> int:
        return len(self._items)

    @cached_property
    def _items(self) -> Array:
        """(V, 4) each item's scene, track and steps. This reads every scene, so it is kept on disk."""
        is_stored = len(self.source) >= WORTH_CACHING and self.source.origin(0) is not None
        cache = index_path("viewpoints", self.stamp()) if is_stored else None
        if cache is not None and (saved := load_index(cache)) is not None:
            return saved.reshape(-1, 4)
        found = []
        for scene in range(len(self.source)):
            try:
                found += [(scene, *stretch) for stretch in followable_stretches(self.source[scene])]
            except ScenarioError:
                found.append((scene, _UNREADABLE, 0, 0))
        if not found:
            raise ScenarioError(
                f"{self.source.locate(0)}: there are no viewpoints, since no vehicle in these "
                f"{len(self.source):,} scenes moves and has a log that can be followed"
            )
        items = np.array(found, np.int64)
        # A scene may be unreadable only for now, for instance while a network is down.
        if cache is not None and (items[:, 1] != _UNREADABLE).all():
            save_index(cache, items)
        return items

    def read(self, index: int) -> Scenario:
        scenario, track = self._parent(index)
        with reading(self.locate(index)):
            return viewpoint(scenario, track, *self._items[index, 2:].tolist())

    def read_id(self, index: int) -> str:
        return _viewpoint_id(*self._parent(index))

    def likely(self, scenario_id: str) -> list[int]:
        scenes = [scene for parent in _possible_parents(scenario_id) for scene in self.source.likely(parent)]
        return [index for scene in scenes for index in self._of_scene(scene)]

    @classmethod
    def holding(cls, parts: Sequence["Viewpoints"], ids: Collection[str], cut: Cut | None) -> Sequence[Part]:
        parents = [parent for name in ids for parent in _possible_parents(name)]
        sources = [part.source.holding(parents, cut) for part in parts]
        pairs = zip(parts, sources, strict=True)
        return [part if source is part.source or not len(source) else cls(source) for part, source in pairs]

    def locate(self, index: int) -> str:
        scene, track, first, _ = self._items[index].tolist()
        place = self.source.locate(scene)
        return place if track == _UNREADABLE else f"{place}, track {track} from step {first}"

    def origin(self, index: int) -> tuple[str, int] | None:
        scene = int(self._items[index, 0])
        if (stored := self.source.origin(scene)) is None:
            return None
        # Naming the one scene spares whoever opens this from reading all the others.
        return f"viewpoints@{stored[1]}:{stored[0]}", index - self._of_scene(scene).start

    def stamp(self) -> str:
        criteria = hashlib.sha256(Path(__file__).with_name("followable.py").read_bytes()).hexdigest()
        return f"viewpoints {criteria} {self.source.fingerprint()}"

    def _of_scene(self, scene: int) -> range:
        scenes = self._items[:, 0]
        return range(bisect.bisect_left(scenes, scene), bisect.bisect_right(scenes, scene))

    def _parent(self, index: int) -> tuple[Scenario, int]:
        scene, track = self._items[index, :2].tolist()
        scenario = self.source[scene]
        if not 0 <= track < len(scenario.tracks.ids):
            raise ScenarioError(
                f"{self.locate(index)}: the scene has changed since it was opened; open it again"
            )
        return scenario, track
