"""Small scenes that are easy to attack, and policies for them."""

import os
import signal

import numpy as np

import olcl_gym
from olcl_gym.agents.baselines import ConstantVelocity
from olcl_gym.scenarios import ObjectKind, Track
from tests.helpers import scene

HOSTILE = "=<img src=x onerror=alert(1)>"
WALKER = {"kind": ObjectKind.PEDESTRIAN, "size": (0.6, 0.6, 1.8)}
RIDER = {"kind": ObjectKind.CYCLIST, "size": (1.8, 0.7, 1.7)}

# The ego drives along y = 0 at 10 m/s, on a road from y = -6 to 6. Each scene has one way to make it crash.
SCENES = [
    scene(Track.straight(20, 0, 10), id="leader"),
    scene(Track.straight(8, 3.6, 10), id="beside"),
    scene(Track.straight(45, -7, 1.2, **WALKER), id="walker"),
    scene(Track.straight(25, -3.5, 4, **RIDER), id=HOSTILE),
    scene(Track.straight(45, -4), id="parked"),
    scene(id="empty"),
    scene(Track.straight(40, -10), id="in a garden"),
    scene(Track.straight(40, 0), id="blocked"),
]


def attack(policy, scenes, out, **arguments):
    defaults = {"budget": 64, "workers": 1, "progress": False, "report": False}
    return olcl_gym.attack(policy, scenes, out=out, **defaults | arguments)


class Fragile(ConstantVelocity):
    """The environment tells it in which scene to raise an error, or to die."""

    def act(self, simulator):
        for index in np.flatnonzero(simulator.world.envs["step"] == 12):
            name = simulator.loaded_scene(index).scenario.id if simulator.world.envs["status"][index] else ""
            if name == os.environ.get("RAISE_IN"):
                raise RuntimeError("lost its way")
            if name == os.environ.get("DIE_IN"):
                os.kill(os.getpid(), signal.SIGKILL)
        return super().act(simulator)


def noisy(observation):
    return np.random.normal(0, [0.3, 0.001])
