"""Where a closed-loop drive, and the logged one, are on the map."""

import weakref

import numpy as np

from olcl_gym.conventions import START_STEP, Array
from olcl_gym.metrics.official.places import locate
from olcl_gym.metrics.official.workspace import PLACE
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.scene import Scene

_LOGGED: weakref.WeakKeyDictionary[Scenario, Array] = weakref.WeakKeyDictionary()


def driven_places(drive: Drive) -> Array:
    """A `PLACE` for each step from 10. Use it as `drive.shared(driven_places)`."""
    return _places(drive.scene, drive.ego)


def logged_places(scene: Scene) -> Array:
    """The same for the logged ego."""
    if scene.scenario not in _LOGGED:
        _LOGGED[scene.scenario] = _places(scene, scene.log[: scene.log_end + 1])
    return _LOGGED[scene.scenario]


def _places(scene: Scene, ego: Array) -> Array:
    places = np.empty(len(ego) - START_STEP, PLACE)
    locate(scene, ego[START_STEP:], float(scene.log_arcs[START_STEP]), False, places)
    return places
