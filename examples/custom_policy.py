"""A hand-written policy, evaluated in open and closed loop beside IDM."""

import numpy as np

import olcl_gym
from olcl_gym.agents.adapters import policy
from olcl_gym.envs.actions import CONTROL_SCALE
from olcl_gym.sim.observe import DISTANCE_SCALE, SPEED_SCALE


@policy(observation="dict")
def pursuit(observation):
    """Steer for a point on the route, and keep two seconds behind whatever is straight ahead."""
    speed = observation["ego"][0] * SPEED_SCALE
    x, y = observation["route"][2 if speed < 12 else 4] * DISTANCE_SCALE

    objects = observation["objects"]
    ahead, left = objects[objects[:, 0] > 0, 1:3].T * DISTANCE_SCALE
    gap = ahead[(ahead > 0) & (abs(left) < 2)].min(initial=np.inf) - 7.0
    has_limit, limit = observation["speed_limit"]
    wanted = min(limit * SPEED_SCALE if has_limit else 10.0, gap / 2)
    return np.array([wanted - speed, 2 * y / (x * x + y * y)]) / CONTROL_SCALE


results = olcl_gym.evaluate({"pursuit": pursuit, "idm": "idm"}, "builtin", limit=25)
