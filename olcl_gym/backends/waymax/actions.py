"""Action kinds that only Waymax's dynamics offer. Both keep a step's displacement in `world.command`."""

from typing import Any

import numpy as np
from gymnasium import spaces

from olcl_gym.conventions import DT, PLAN_EVERY, Array
from olcl_gym.engine.actions import ActionKind
from olcl_gym.engine.settings import Settings
from olcl_gym.sim.expert import expert_actions
from olcl_gym.sim.world import World

# What 1 stands for: Waymax's bounds on a step forward, left (m) and in heading (rad), then velocity (m/s).
SCALE = np.array([6.0, 6.0, np.pi, 6.0 / DT, 6.0 / DT], np.float32)


class Delta(ActionKind):
    """Waymax's `DeltaLocal`: the next pose in the ego frame, in [-1, 1] for ±6 m, ±6 m and ±π."""

    size = 3
    can_be_delayed = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.space = spaces.Box(-1.0, 1.0, (self.size,), np.float32)

    def apply(self, world: World, actions: Array) -> None:
        world.command[...] = self._scaled(world, actions)

    def expert(self, world: World) -> Array:
        return (_logged_poses(world)[:, 0] / SCALE[:3]).clip(-1, 1)

    def record(self, world: World, index: int) -> dict[str, Any]:
        """The paths that the commands trace. They stand still where the episode has no more."""
        last, horizon = int(world.envs["step"][index]), round(self.settings.horizon / DT)
        steps = np.arange(world.envs["start"][index], last, PLAN_EVERY)[:, None] + np.arange(horizon)
        moves = world.commands[index, np.minimum(steps, last - 1)] * (steps < last)[..., None]
        headings = moves[..., 2].cumsum(axis=1)
        places = ((moves[..., 0] + 1j * moves[..., 1]) * np.exp(1j * (headings - moves[..., 2]))).cumsum(
            axis=1
        )
        planned = np.stack([places.real, places.imag, headings], axis=-1).astype(np.float32)
        return {"planned": planned, "traced": True}

    def errors(self, world: World) -> Array:
        """(B,) the metres between the commanded and the logged next position."""
        return np.hypot(*(world.command[:, :2] - _logged_poses(world)[:, 0, :2]).T)

    def _scaled(self, world: World, actions: Array) -> Array:
        actions = self._batch(world, actions)
        if not np.isfinite(actions).all():
            raise ValueError("Actions must be finite, and one holds NaN or infinity.")
        return actions.clip(-1, 1) * SCALE[: self.size]


class State(Delta):
    """Waymax's `StateDynamics`: a delta, then the next velocity in the ego frame, in [-1, 1] for ±60 m/s."""

    size = 5
    velocities: Array  # (B, 2) m/s, of the latest action

    def apply(self, world: World, actions: Array) -> None:
        world.command[...], self.velocities = np.split(self._scaled(world, actions), [3], axis=1)

    def expert(self, world: World) -> Array:
        poses = _logged_poses(world)
        return (np.hstack([poses[:, 0], poses[:, 1, :2] / (2 * DT)]) / SCALE).clip(-1, 1)


def _logged_poses(world: World) -> Array:
    """(B, 2, 3): the log's next two poses in each ego's frame."""
    poses = np.zeros((len(world.envs), 2, 3), np.float32)
    expert_actions(world, poses, np.zeros((len(poses), 2), np.float32))
    return poses
