"""The Python side of drawing scenes: each env's random generator, and scenes that kernels found unready."""

import ctypes
import hashlib
import warnings
from typing import Any

import numpy as np

from olcl_gym.engine.scene_pool import ScenePool
from olcl_gym.engine.settings import Settings
from olcl_gym.errors import ScenarioError
from olcl_gym.sim.draws import DRAWER, Draws
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.world import DRAWING, UNPREPARED, World

MOST_FAILED_DRAWS = 100  # in a row, by one env


def first_seed(generator: np.random.Generator) -> int:
    """A seed for errors of perception. It draws nothing, so the same scenes come up with and without them."""
    return int.from_bytes(hashlib.sha256(str(generator.bit_generator.state).encode()).digest()[:7])


class Drawing:
    """How the envs of one batch draw from a pool."""

    def __init__(self, pool: ScenePool, settings: Settings, num_envs: int) -> None:
        self.pool, self._settings = pool, settings
        self.generators: list[np.random.Generator | None] = [None] * num_envs
        self.drawers = np.zeros(num_envs, DRAWER)
        self.drawers["item"], self.drawers["start_step"] = -1, settings.start_step or -1
        self.unprepared = np.zeros(1, bool)
        self._failures: dict[int, list[ScenarioError]] = {}  # of each env that is still drawing

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        generators, self.generators = self.generators, [None] * len(self.generators)
        for index, generator in enumerate(generators):
            if generator is not None:
                seed = self.drawers["seed"][index]
                self.use_generator(index, generator)
                self.drawers["seed"][index] = seed

    def use_generator(self, index: int, generator: np.random.Generator) -> None:
        """Have one env draw with this generator from now on."""
        if generator is not self.generators[index]:
            interface, drawer = generator.bit_generator.ctypes, self.drawers[index]
            drawer["next_double"] = ctypes.cast(interface.next_double, ctypes.c_void_p).value
            drawer["state"], self.generators[index] = interface.state_address, generator
            drawer["seed"] = first_seed(generator)

    def find(self, scenario_id: str) -> Scene:
        """The pool's scene with this id."""
        return self.pool.kept_scene(self.pool.source.find(scenario_id), self.drawers["item"])

    def for_kernels(self) -> Draws:
        """The bundle that `draw_scenes` reads. It holds until the pool's weights change."""
        settings = self._settings
        return Draws(
            self.pool.places,
            self.pool.cumulative_weights,
            self.drawers,
            np.array(settings.start_noise if settings.shifts_start else (), np.float64),
            settings.start_step or -1,
            settings.episodes_per_scene,
            self.unprepared,
        )

    def prepare_drawn(self, world: World) -> World:
        """Prepare the scenes that envs wait for, and return a world with room for them.

        An env whose scene cannot be driven is set to draw again, and the scene is named in a warning.
        """
        self.unprepared[0], in_use = False, self.drawers["item"]
        earlier, self._failures = self._failures, {}
        for index in np.flatnonzero(world.envs["status"] == UNPREPARED).tolist():
            drawer = self.drawers[index]
            try:
                scene = self.pool.make_ready(int(drawer["item"]), in_use)
                scene.starting_at(int(drawer["start_step"]) if drawer["start_step"] >= 0 else None)
            except ScenarioError as error:
                errors = self._failures[index] = [*earlier.pop(index, ()), error]
                world.envs["status"][index], drawer["uses_left"] = DRAWING, 0
                if len(errors) > MOST_FAILED_DRAWS:
                    self._failures = {}
                    raise errors[0] from None
            else:
                world = world.with_room(len(scene.log), len(scene.state_at))
        self._warn(earlier)
        return world

    def finish(self) -> None:
        """Name the scenes that were skipped, now that every env has one."""
        self._warn(self._failures)
        self._failures = {}

    def _warn(self, failures: dict[int, list[ScenarioError]]) -> None:
        for errors in failures.values():
            for error in errors:
                warnings.warn(f"Skipped a scenario: {error}", stacklevel=2)
