"""Observation kinds. All are computed from the world, whichever backend moved it."""

from typing import Any

import numpy as np
from gymnasium import spaces

from olcl_gym.conventions import Array
from olcl_gym.engine.batch import Batch
from olcl_gym.sim.observe import BOUND, SHAPES, SIZE, SLICES


class ObservationKind:
    """The flat vector that the step kernel writes. Other kinds reshape or replace it."""

    uses_vector = True
    uses_history = False  # it shows earlier frames of traffic, so the world must record them

    def __init__(self) -> None:
        self.space: spaces.Space = spaces.Box(-BOUND, BOUND, (SIZE,), np.float32)

    def observe(self, batch: Batch, vectors: Array) -> Any:
        """The batch of observations, given the (B, SIZE) vectors if this kind uses them."""
        return vectors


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
