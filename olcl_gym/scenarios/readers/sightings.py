"""Traffic lights from formats that list them once for every step at which they are seen."""

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.scenario import Lights


def lights_from_sightings(steps: int, times: Array, lanes: Array, states: Array, points: Array) -> Lights:
    """One light for each lane, which is unknown at the steps without a sighting.

    Args:
        steps: The length of the log.
        times: (n,) the step of each sighting.
        lanes: (n,) the id of the lane that the light controls.
        states: (n,) LightState codes.
        points: (n, 3) the stop point. The first for each lane is used.
    """
    if len(times) and not 0 <= times.min() <= times.max() < steps:
        raise ScenarioError(f"a traffic light has a state outside the log's {steps} steps")
    lane_ids, first, light = np.unique(lanes, return_index=True, return_inverse=True)
    limits.check_lights_size(len(lane_ids), steps)
    table = np.zeros((steps, len(lane_ids)), np.int64)
    table[times, light] = states
    return Lights(lane_ids, points[first], table)
