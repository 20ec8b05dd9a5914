"""Observation kinds. All are computed from the world, whichever backend moved it."""

from typing import Any

import numpy as np
from gymnasium import spaces

from olcl_gym.conventions import Array
from olcl_gym.engine.batch import Batch
from olcl_gym.sim.observe import BOUND, SHAPES, SIZE, SLICES
from olcl_gym.sim.world import ENDED, EXTERNAL_TRAFFIC, LOG_TRAFFIC, RUNNING


class ObservationKind:
    """The flat vector that the step kernel writes. Other kinds reshape or replace it."""

    uses_vector = True
    past_steps = 0  # of traffic that it shows besides the present, and that the world must then record

    def __init__(self) -> None:
        self.space: spaces.Space = spaces.Box(-BOUND, BOUND, (SIZE,), np.float32)

    def observe(self, batch: Batch, vectors: Array) -> Any:
        """The batch of observations, given the (B, SIZE) vectors if this kind uses them."""
        return vectors

    def recover_past(self, simulator: Any) -> None:
        """Record the earlier frames of restored envs, if this kind shows them.

        A saved state holds only the latest frame of the engine's own traffic. The rest are retraced.
        """
        world = simulator.world
        if not self.past_steps or world.traffic_kind in (LOG_TRAFFIC, EXTERNAL_TRAFFIC):
            return
        for index in world.envs["restored"].nonzero()[0].tolist():
            if (env := world.envs[index])["status"] in (RUNNING, ENDED):
                drive = simulator.drive(index)
                starts = drive.frame_starts[env["start"] + 1 :]
                ends = starts - starts[0]
                world.traffic[index, : ends[-1]] = drive.states[starts[0] :]
                world.frame_ends[index, env["start"] : env["step"] + 1] = ends
                env["frame_start"], env["frame_end"], env["restored"] = ends[-2:][0], ends[-1], False


class NamedObservation(ObservationKind):
    """The vector's parts by name."""

    def __init__(self) -> None:
        self.space = spaces.Dict(
            {name: spaces.Box(-BOUND, BOUND, shape, np.float32) for name, shape in SHAPES.items()}
        )

    def observe(self, batch: Batch, vectors: Array) -> Any:
        return {name: vectors[:, SLICES[name]].reshape(-1, *shape) for name, shape in SHAPES.items()}


class NoObservation(ObservationKind):
    """A constant, for planners that read the simulator and should not pay for an observation."""

    uses_vector = False

    def __init__(self) -> None:
        self.space = spaces.Box(0.0, 1.0, (1,), np.float32)

    def observe(self, batch: Batch, vectors: Array) -> Any:
        return np.zeros((batch.num_envs, 1), np.float32)


def observation_of(batch: Any, index: int) -> Any:
    """One env's part of a batch of observations."""
    return {name: part[index] for name, part in batch.items()} if isinstance(batch, dict) else batch[index]
