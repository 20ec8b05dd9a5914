"""The action spaces that every env offers. Control and discrete actions encode commands for RL libraries."""

import itertools

import numpy as np
from gymnasium import spaces

from olcl_gym.conventions import Array
from olcl_gym.engine.actions import ActionKind, Trajectory
from olcl_gym.engine.settings import Settings
from olcl_gym.kernels.geometry import clip
from olcl_gym.kernels.jit import kernel
from olcl_gym.sim.vehicle import MAX_ACCELERATION, MAX_CURVATURE
from olcl_gym.sim.world import World

CONTROL_SCALE = np.array([MAX_ACCELERATION, MAX_CURVATURE], np.float32)

# Finer near zero, where most driving happens. Action i is DISCRETE_COMMANDS[i]: m/s² and 1/m.
_ACCELERATIONS = (-6.0, -3.0, -1.0, 0.0, 1.0, 2.0, 4.0)
_CURVATURES = (-0.3, -0.14, -0.07, -0.03, -0.012, -0.003, 0.0, 0.003, 0.012, 0.03, 0.07, 0.14, 0.3)
DISCRETE_COMMANDS = np.array(list(itertools.product(_ACCELERATIONS, _CURVATURES)), np.float32)


class Control(ActionKind):
    """Acceleration and curvature in [-1, 1], which stand for ±6 m/s² and ±0.3 /m. More is clipped."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.space = spaces.Box(-1.0, 1.0, (2,), np.float32)

    def apply(self, world: World, actions: Array) -> None:
        if not _scale_controls(np.array(self._batch(world, actions), np.float32, order="C"), world.command):
            raise ValueError("Actions must be finite, and one holds NaN or infinity.")

    def encode(self, world: World, plans: Array, commands: Array) -> Array:
        return commands / CONTROL_SCALE


class Discrete(ActionKind):
    """An index into `DISCRETE_COMMANDS`."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.space = spaces.Discrete(len(DISCRETE_COMMANDS))

    def apply(self, world: World, actions: Array) -> None:
        actions = self._batch(world, actions)
        if actions.dtype.kind not in "iu" or actions.min() < 0 or actions.max() >= len(DISCRETE_COMMANDS):
            raise ValueError(f"Discrete actions are integers from 0 to {len(DISCRETE_COMMANDS) - 1}.")
        world.command[:, :2] = DISCRETE_COMMANDS[actions]

    def encode(self, world: World, plans: Array, commands: Array) -> Array:
        acceleration = np.abs(commands[:, :1] - _ACCELERATIONS).argmin(axis=1)
        return acceleration * len(_CURVATURES) + np.abs(commands[:, 1:] - _CURVATURES).argmin(axis=1)


ACTIONS: dict[str, type[ActionKind]] = {"control": Control, "discrete": Discrete, "trajectory": Trajectory}


@kernel
def _scale_controls(actions: Array, commands: Array) -> bool:
    """Write the commands that control actions stand for. Returns whether all were finite."""
    finite = True
    for index in range(len(actions)):
        finite &= np.isfinite(actions[index, 0]) and np.isfinite(actions[index, 1])
        commands[index, 0] = MAX_ACCELERATION * clip(actions[index, 0], -1.0, 1.0)
        commands[index, 1] = MAX_CURVATURE * clip(actions[index, 1], -1.0, 1.0)
    return finite
