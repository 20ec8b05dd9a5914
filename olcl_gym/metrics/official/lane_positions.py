"""Where a closed-loop drive, and the logged one, are on the map."""

import weakref

import numpy as np

from olcl_gym.conventions import START_STEP, Array
from olcl_gym.metrics.official.map_areas import locate
from olcl_gym.metrics.official.workspace import PLACE
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.scene import Scene

CAR_PARK_REACH = 6  # m along the route, about a car's length
CAR_PARK_SLACK = 0.5  # m deeper than the log goes

_LOGGED: weakref.WeakKeyDictionary[Scenario, Array] = weakref.WeakKeyDictionary()


def driven_places(drive: Drive) -> Array:
    """A `PLACE` for each step from 10. Use it as `drive.shared(driven_places)`."""
    return _places(drive.scene, drive.ego)


def logged_places(scene: Scene) -> Array:
    """The same for the logged ego."""
    if scene.scenario not in _LOGGED:
        _LOGGED[scene.scenario] = _places(scene, scene.log[: scene.log_end + 1])
    return _LOGGED[scene.scenario]


def car_parks(scene: Scene) -> Array:
    """For each metre of the route, how far the drivable area reaches beyond the road's edge.

    nuPlan counts car parks as drivable, and WOMD's edges often leave them and driveways out. So there is
    taken to be one wherever the logged driver is beyond an edge.
    """
    depths, places = np.zeros(len(scene.route)), logged_places(scene)
    for arc, _, depth, _ in places[places["depth"] > 0].tolist():
        near = depths[max(int(arc) - CAR_PARK_REACH, 0) : max(int(arc) + CAR_PARK_REACH + 1, 1)]
        np.maximum(near, depth + CAR_PARK_SLACK, out=near)
    return depths


def _places(scene: Scene, ego: Array) -> Array:
    places = np.empty(len(ego) - START_STEP, PLACE)
    locate(scene, ego[START_STEP:], float(scene.log_arcs[START_STEP]), False, places)
    return places
