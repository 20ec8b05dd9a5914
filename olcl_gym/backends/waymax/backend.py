"""The backend: Waymax moves the ego, and in `reactive` the traffic."""

import numpy as np

from olcl_gym.backends.base import Backend
from olcl_gym.backends.builtin import move_by_policy
from olcl_gym.backends.waymax.actions import Delta, State
from olcl_gym.backends.waymax.stepping import step_egos
from olcl_gym.backends.waymax.tables import ACTION, ORDER_COLUMNS, write_orders
from olcl_gym.backends.waymax.traffic import DeviceTraffic, idm_arguments
from olcl_gym.conventions import OPEN_LOOP, REACTIVE
from olcl_gym.envs.actions import ACTIONS
from olcl_gym.envs.settings import Settings
from olcl_gym.envs.simulator import Simulator
from olcl_gym.sim.external import place_egos
from olcl_gym.sim.step import MOVE


class WaymaxBackend(Backend):
    """Steps a batch with one jitted, vmapped call of Waymax's `PlanningAgentEnvironment`.

    The `traffic` setting is "faithful", "stock", a dict of `IDMRoutePolicy` arguments, or a `TrafficPolicy`.
    """

    actions = {**ACTIONS, "delta": Delta, "state": State}  # noqa: RUF012

    def __init__(self, settings: Settings, num_envs: int) -> None:
        super().__init__(settings, num_envs)
        # The other kinds all reach Waymax as bicycle commands, so they share one compilation.
        self._kind = "control" if settings.action in ACTIONS else settings.action
        self._orders = np.zeros((num_envs, ORDER_COLUMNS), np.float32)
        self._traffic: DeviceTraffic | None = None
        if not callable(settings.traffic):
            idm = idm_arguments(settings.traffic)
            if settings.mode == REACTIVE:
                self._traffic = DeviceTraffic(num_envs, self._kind, idm)

    def move(self, simulator: Simulator) -> None:
        world, orders, action = simulator.world, self._orders, simulator.action
        if self.settings.mode == OPEN_LOOP:
            if isinstance(action, Delta):
                action.pay_open_loop(world)
            simulator.advance(MOVE)
            return
        write_orders(world, orders)
        orders[:, ACTION : ACTION + 3] = world.command
        if isinstance(action, State):
            orders[:, ACTION + 3 :] = action.velocities
        if self._traffic is not None:
            place_egos(world, self._traffic.step(simulator, orders))
            return
        if self.settings.mode == REACTIVE and callable(self.settings.traffic):
            move_by_policy(simulator, self.settings.traffic)
        place_egos(world, np.array(step_egos(self._kind, orders)))

    def close(self) -> None:
        self._traffic = None
