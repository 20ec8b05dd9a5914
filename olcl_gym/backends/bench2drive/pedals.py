"""The pedals action, and the controller that turns acceleration and curvature into a Lincoln MKZ's pedals.

The constants are nominal. Feedback on speed and yaw rate makes up for gears, drag, slope and slip.
"""

import math

import numpy as np
from gymnasium import spaces

from olcl_gym.backends.bench2drive.evaluator import TICK
from olcl_gym.conventions import Array
from olcl_gym.engine.actions import ActionKind
from olcl_gym.engine.settings import Settings
from olcl_gym.errors import SettingsError
from olcl_gym.sim.world import World

WHEELBASE = 2.86  # m
FULL_LOCK = 0.85  # rad of a bicycle model's front wheel at steer 1; the inner wheel turns 70°
FULL_THROTTLE = 4.0  # m/s²
FULL_BRAKE = 7.0  # m/s²
SPEED_GAIN = 3.0  # m/s² for each m/s by which the car trails the speed that the commands add up to
SPEED_SLACK = 1.0  # m/s by which it may trail, so that nothing builds up while it is blocked
STEER_LEARNING = 10.0  # 1/s per rad²: how fast the steering ratio adapts
STANDING = 0.1  # m/s


class Pedals(ActionKind):
    """CARLA's throttle, steer (positive to the right) and brake. Reverse and hand brake flags may follow."""

    can_be_delayed = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._low = np.array([0, -1, 0, 0, 0], np.float32)
        self.space = spaces.Box(self._low[:3], np.ones(3, np.float32))
        self.pressed: list[float] = []

    def apply(self, world: World, actions: Array) -> None:
        actions = np.asarray(actions, float)
        if actions.shape not in ((1, 3), (1, 5)) or not np.isfinite(actions).all():
            raise ValueError(
                f"Pedals are three finite numbers: throttle, steer and brake. Got {actions.squeeze()}."
            )
        pedals = actions[0]
        self.pressed = pedals.clip(self._low[: len(pedals)], 1).tolist()

    def expert(self, world: World) -> Array:
        raise SettingsError("Live CARLA has no logged driver to imitate.")


class PedalController:
    """Tracks a commanded acceleration and curvature, one tick at a time."""

    def __init__(self) -> None:
        self._trailing = 0.0  # m/s
        self._expected_speed: float | None = None
        self._steer_ratio = 1.0
        self._wheel_angle = 0.0  # rad, as last commanded

    def pedals(self, acceleration: float, curvature: float, speed: float, yaw_rate: float) -> list[float]:
        """Throttle, steer and brake. Steer is positive to the right; curvature and yaw rate, to the left."""
        steer = -self._steer(curvature, speed, yaw_rate)
        if self._expected_speed is not None:
            self._trailing = _clip(self._trailing + self._expected_speed - speed, -SPEED_SLACK, SPEED_SLACK)
        self._expected_speed = max(speed + acceleration * TICK, 0.0)
        if speed < STANDING and acceleration <= 0:
            self._trailing = 0.0
            return [0.0, steer, 1.0]
        demand = acceleration + SPEED_GAIN * self._trailing
        return [_clip(demand / FULL_THROTTLE, 0, 1), steer, _clip(-demand / FULL_BRAKE, 0, 1)]

    def _steer(self, curvature: float, speed: float, yaw_rate: float) -> float:
        if speed > 1:  # slower than this, yaw rate says little about curvature
            shortfall = self._wheel_angle - math.atan(WHEELBASE * yaw_rate / speed)
            change = STEER_LEARNING * shortfall * self._wheel_angle * TICK
            self._steer_ratio = _clip(self._steer_ratio + change, 0.6, 1.8)
        self._wheel_angle = math.atan(WHEELBASE * curvature)
        return _clip(self._steer_ratio * self._wheel_angle / FULL_LOCK, -1, 1)


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)
