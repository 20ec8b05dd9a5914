"""The scenes that an env draws its episodes from."""

import warnings
from typing import Any

import cachetools
import numpy as np

from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import open_scenarios
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.scene import Scene

MOST_FAILED_DRAWS = 100


class ScenePool:
    """Reads and prepares scenes as they are asked for, and keeps them within a memory budget."""

    def __init__(self, scenarios: Any, cache_mb: float) -> None:
        self.source = open_scenarios(scenarios)
        # Draws are uniform, so no order of eviction beats the cheapest one.
        self._scenes: cachetools.Cache[int, Scene] = cachetools.FIFOCache(cache_mb * 2**20, _memory_of)

    def draw(self, rng: np.random.Generator) -> Scene:
        """A random scene. An unreadable one is named in a warning, and another is drawn."""
        errors: dict[str, None] = {}
        for _ in range(MOST_FAILED_DRAWS):
            try:
                scene = self._scene(self.source.draw(rng))
            except ScenarioError as error:
                errors[str(error)] = None
                continue
            for message in errors:
                warnings.warn(f"Skipped a scenario: {message}", stacklevel=2)
            return scene
        raise ScenarioError(next(iter(errors)))

    def find(self, scenario_id: str) -> Scene:
        """The scene with this id."""
        return self._scene(self.source.find(scenario_id))

    def _scene(self, index: int) -> Scene:
        try:
            return self._scenes[index]
        except KeyError:
            scene = prepare(self.source[index])
        if _memory_of(scene) <= self._scenes.maxsize:
            self._scenes[index] = scene
        return scene


def _memory_of(scene: Scene) -> int:
    holders = (scene, scene.scenario.tracks, scene.scenario.road_map)
    return sum(
        value.nbytes for holder in holders for value in vars(holder).values() if isinstance(value, np.ndarray)
    )
