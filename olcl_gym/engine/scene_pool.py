"""The scenes that an env draws its episodes from."""

import contextlib
import dataclasses
import warnings
from typing import Any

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
        self._scenes: dict[int, Scene] = {}
        self._spare_bytes = cache_mb * 2**20

    def draw(self, rng: np.random.Generator) -> Scene:
        """A random scene. An unreadable one is named in a warning, and another is drawn."""
        try:
            return self._scene(self.source.draw(rng))
        except ScenarioError as error:
            for _ in range(MOST_FAILED_DRAWS):
                with contextlib.suppress(ScenarioError):
                    scene = self._scene(self.source.draw(rng))
                    warnings.warn(f"Skipped a scenario: {error}", stacklevel=2)
                    return scene
            raise

    def find(self, scenario_id: str) -> Scene:
        """The scene with this id."""
        return self._scene(self.source.find(scenario_id))

    def _scene(self, index: int) -> Scene:
        scene = self._scenes.get(index)
        if scene is None:
            scene = self._scenes[index] = prepare(self.source[index])
            self._spare_bytes -= _memory_of(scene)
            # Draws are uniform, so no order of eviction beats oldest first.
            while self._spare_bytes < 0 and self._scenes:
                self._spare_bytes += _memory_of(self._scenes.pop(next(iter(self._scenes))))
        return scene


def _memory_of(scene: Scene) -> int:
    holders = (scene, scene.scenario.tracks, scene.scenario.road_map)
    values = (getattr(holder, field.name) for holder in holders for field in dataclasses.fields(holder))
    return sum(value.nbytes for value in values if isinstance(value, np.ndarray))
