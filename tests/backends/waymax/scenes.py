"""Small scenes, and the skip for machines without Waymax."""

import numpy as np
import pytest

from olcl_gym.engine.settings import Settings
from olcl_gym.envs.factory import make_simulator
from olcl_gym.scenarios import Track
from olcl_gym.sim.prepare import prepare
from olcl_gym.waymax_state.installation import WaymaxUnavailableError, check_installation, load_waymax
from tests.helpers import scene


def require_waymax():
    """Skip the test or module where Waymax is absent. A broken Waymax fails instead."""
    try:
        check_installation()
    except WaymaxUnavailableError as error:
        pytest.skip(str(error), allow_module_level=True)
    load_waymax()


def road(id, others=(), speed=10.0, steps=91, route=None):
    """A straight road along x between y = ±6, with the ego at the origin at step 10."""
    return scene(*others, ego=Track.straight(0, 0, speed, steps=steps), route=route, id=id)


def drives(scenarios, backend, act, steps=80, **settings):
    """Each scene's drive, where `act(simulator)` gives the batch of actions."""
    simulator = make_simulator(
        Settings(terminate_on=(), observation="none", **settings), len(scenarios), backend
    )
    for index, scenario in enumerate(scenarios):
        simulator.load(index, prepare(scenario))
    simulator.reset()
    for _ in range(steps):
        simulator.step(act(simulator))
    return [simulator.drive(index) for index in range(len(scenarios))]


def constant(*action):
    return lambda simulator: np.tile(np.float32(action), (simulator.num_envs, 1))


def path_of(drive, track):
    """One track's states from step 10, while it is there."""
    return np.concatenate(
        [frame[frame["track"] == track] for frame in map(drive.frame, range(10, drive.last_step + 1))]
    )
