"""Any kind of observation, made of the objects as they are perceived. The true world is never written."""

import dataclasses
from typing import Any

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.engine.batch import NO_VECTORS, Batch
from olcl_gym.engine.observations import ObservationKind
from olcl_gym.engine.settings import Settings
from olcl_gym.kernels.records import STATE
from olcl_gym.sim.observe import SIZE
from olcl_gym.sim.perception import Sensor, perceive
from olcl_gym.sim.stages import Stage, stage_table
from olcl_gym.sim.step import OBSERVE, advance
from olcl_gym.sim.world import EXTERNAL_TRAFFIC, World


class Perceived(ObservationKind):
    """Runs another kind on a second world, which shares all with the true one but its frames of traffic."""

    uses_vector = False

    def __init__(self, kind: ObservationKind, settings: Settings) -> None:
        self.kind, self.space, self.past_steps, self._settings = kind, kind.space, kind.past_steps, settings
        self._true_world: World | None = None

    def __reduce__(self) -> tuple:
        return Perceived, (self.kind, self._settings)

    @property
    def tracks(self) -> Array:
        """As for a `SceneView`, if that is the kind."""
        return self.kind.tracks  # type: ignore[attr-defined]

    def observe(self, batch: Batch, vectors: Array) -> Any:
        if batch.world is not self._true_world:
            self._follow(batch.world)
        self.kind.recover_past(batch)
        batch.run(self._perceiving)
        perceiver: Any = _Perceiver(batch, self._world)
        if self.kind.uses_vector:
            vectors = np.empty((batch.num_envs, SIZE), np.float32)
            perceiver.run(stage_table([Stage(advance, OBSERVE)]), vectors)
        return self.kind.observe(perceiver, vectors)

    def _follow(self, world: World) -> None:
        """Make the second world, with as much room as this one has."""
        settings, (count, steps) = self._settings, world.frame_ends.shape
        arrays: dict[str, Any] = {
            "envs": np.zeros_like(world.envs),
            "traffic": np.zeros((count, (steps if self.past_steps else 1) * world.drivers.shape[1]), STATE),
            "frame_ends": np.zeros_like(world.frame_ends),
        }
        self._sensor = Sensor(
            noise=np.array(settings.perception_noise, np.float64),
            drop_chance=np.array([settings.drop_objects], np.float64),
            occlusion=settings.occlusion,
            past_steps=self.past_steps,
            fingerprints=np.zeros(count),
            **arrays,
        )
        self._true_world, self._world = (
            world,
            dataclasses.replace(world, traffic_kind=EXTERNAL_TRAFFIC, **arrays),
        )
        self._perceiving = stage_table([Stage(perceive, self._sensor.address)])


class _Perceiver:
    """A batch whose stages run on the perceived world."""

    def __init__(self, batch: Batch, world: World) -> None:
        self._batch, self._world = batch, world

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def run(self, stages: Array, output: Array = NO_VECTORS) -> int:
        true_world, self._batch.world = self._batch.world, self._world
        try:
            return self._batch.run(stages, output)
        finally:
            self._batch.world = true_world
