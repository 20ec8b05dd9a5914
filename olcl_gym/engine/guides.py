"""Keep what the planner's view prepares for a scene, for as long as it may be needed again."""

import hashlib
import weakref
from typing import Any

import numpy as np

from olcl_gym.engine.batch import Batch
from olcl_gym.scenarios.scenario import Polylines, RoadMap, Scenario
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.view.atlas import Atlas, Resolution, make_atlas
from olcl_gym.sim.view.guide import Guide, make_guide
from olcl_gym.sim.world import ENDED, RUNNING

# Both hold an entry only while something else does: a guide its atlas, and a caller its scenario.
_ATLASES: weakref.WeakValueDictionary[tuple[bytes, Resolution], Atlas] = weakref.WeakValueDictionary()
_GUIDES: weakref.WeakKeyDictionary[Scenario, dict[Resolution, Guide]] = weakref.WeakKeyDictionary()


def guide_to(scene: Scene, resolution: Resolution) -> Guide:
    """A scene's guide. Scenes of one `Scenario` share it, and those with equal maps share its atlas."""
    scenario = scene.scenario
    guides = _GUIDES.setdefault(scenario, {})
    if resolution not in guides:
        key = _digest(scenario.road_map), resolution
        atlas = _ATLASES[key] = _ATLASES.get(key) or make_atlas(scenario.road_map, resolution)
        guides[resolution] = make_guide(scenario, scene.route, atlas)
    return guides[resolution]


def _digest(road_map: RoadMap) -> bytes:
    digest = hashlib.sha256()
    for value in vars(road_map).values():
        for array in vars(value).values() if isinstance(value, Polylines) else [value]:
            digest.update(repr(np.shape(array)).encode() + (b"" if array is None else array.tobytes()))
    return digest.digest()


class Guides:
    """The guide to the scene of each env of a batch."""

    def __init__(self, resolution: Resolution, num_envs: int) -> None:
        self._resolution = resolution
        self.addresses = np.zeros((num_envs, 2), np.int64)  # of each env's Guide and Atlas
        self._items, self._missions = np.full(num_envs, -1), np.zeros(num_envs, np.int64)
        # While a scene is held, no other can take the address by which it is recognised.
        self._held: list[Any] = [None] * num_envs

    def update(self, batch: Batch) -> None:
        """Find the guides of the envs that have begun another scene."""
        envs = batch.world.envs
        changed = envs["mission"] != self._missions
        if batch.drawing:
            changed |= batch.drawing.drawers["item"] != self._items
        for index in changed.nonzero()[0].tolist():
            if envs["status"][index] not in (RUNNING, ENDED):
                continue
            item = int(batch.drawing.drawers["item"][index]) if batch.drawing else -1
            scene = batch.loaded_scene(index) if item < 0 else None
            guide = self._of_item(batch, item) if scene is None else guide_to(scene, self._resolution)
            self._items[index], self._missions[index] = item, envs["mission"][index]
            self._held[index], self.addresses[index] = (scene, guide), (guide.address, guide.atlas.address)

    def _of_item(self, batch: Batch, item: int) -> Guide:
        """A store's scenes are driven without their `Scenario`, so their guides are kept by item."""
        assert batch.drawing is not None
        pool = batch.drawing.pool
        guide = pool.attached.get(item)
        if guide is None or guide.atlas.resolution != self._resolution:
            guide = guide_to(pool.scene(item), self._resolution)
            pool.attach(item, guide, batch.drawing.drawers["item"])
        return guide
