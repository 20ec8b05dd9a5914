"""Variants of the baselines, which want to go slower or faster than they should."""

from functools import partial

import numpy as np

from olcl_gym.agents.baselines import ConstantVelocity, baseline
from olcl_gym.agents.policy import Planner
from olcl_gym.conventions import DT, Array
from olcl_gym.engine.simulator import Simulator

BIAS = 1.0  # m/s²
_BEYOND = 200.0  # m by which a path goes straight on after its plan's end


class Accelerate(ConstantVelocity):
    """Straight on, and ever faster."""

    acceleration = BIAS / 2


class Biased(Planner):
    """Follows a baseline's path, with an acceleration in m/s² added to the baseline's own."""

    def __init__(self, name: str, acceleration: float) -> None:
        self.name, self.acceleration = name, acceleration

    def act(self, simulator: Simulator) -> Array:
        plans = baseline(self.name).attach(simulator).predict(None)[0]
        return np.array([retimed(plan, self.acceleration) for plan in plans], np.float32)


def retimed(plan: Array, acceleration: float) -> Array:
    """The poses (H, 3) at 10 Hz along the same path, under that much more acceleration. It never reverses."""
    x, y, heading = plan[-1]
    path = np.vstack(
        [(0, 0, 0), plan, (x + _BEYOND * np.cos(heading), y + _BEYOND * np.sin(heading), heading)]
    )
    path[:, 2] = np.unwrap(path[:, 2])
    strides = np.hypot(*np.diff(path[:, :2], axis=0).T)
    added = acceleration * DT**2 * (np.arange(len(plan)) + 0.5)
    driven, along = np.maximum(strides[:-1] + added, 0).cumsum(), np.r_[0, strides.cumsum()]
    return np.stack([np.interp(driven, along, column) for column in path.T], axis=1)


accelerate = Accelerate
route_follower_timid = partial(Biased, "route_follower", -BIAS / 2)
route_follower_pushy = partial(Biased, "route_follower", BIAS / 2)
idm_timid = partial(Biased, "idm", -BIAS)
idm_pushy = partial(Biased, "idm", BIAS)
pdm_timid = partial(Biased, "pdm", -BIAS)
pdm_pushy = partial(Biased, "pdm", BIAS)
