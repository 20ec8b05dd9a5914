"""The "bev" observation: a small top-down image around the ego, for convolutional policies."""

from typing import Any

import numpy as np
from gymnasium import spaces

from olcl_gym.conventions import Array
from olcl_gym.engine.batch import Batch
from olcl_gym.engine.observations import ObservationKind
from olcl_gym.render.bev_layers import SHAPE, draw_batch
from olcl_gym.sim.stages import Stage, stage_table


class BevObservation(ObservationKind):
    """(4, 64, 64) uint8, at a metre a pixel with the ego facing up: road, route, objects and motion."""

    uses_vector = False

    def __init__(self) -> None:
        self.space = spaces.Box(0, 255, SHAPE, np.uint8)

    def observe(self, batch: Batch, vectors: Array) -> Any:
        images = np.zeros((batch.num_envs, *SHAPE), np.uint8)
        batch.run(stage_table([Stage(draw_batch)]), images)
        return images
