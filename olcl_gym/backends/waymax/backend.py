"""The backend: Waymax moves the ego, and in `reactive` the traffic."""

import numpy as np

from olcl_gym.backends.waymax.actions import Delta, State
from olcl_gym.backends.waymax.stepping import step_egos
from olcl_gym.backends.waymax.traffic import DeviceTraffic, idm_arguments
from olcl_gym.conventions import OPEN_LOOP, REACTIVE, Array
from olcl_gym.engine.actions import ActionKind
from olcl_gym.engine.backend import Backend
from olcl_gym.engine.batch import Batch
from olcl_gym.engine.settings import Settings
from olcl_gym.engine.traffic_policy import mover_of
from olcl_gym.sim.external import place_egos
from olcl_gym.sim.step import MOVE
from olcl_gym.sim.world import RUNNING
from olcl_gym.waymax_state.tables import ACTION, ORDER_COLUMNS, write_orders


class WaymaxBackend(Backend):
    """Steps a batch with one jitted, vmapped call of Waymax's `PlanningAgentEnvironment`.

    The `traffic` setting is "faithful", "stock", a dict of `IDMRoutePolicy` arguments, or what `mover_of`
    takes.
    """

    moves_ego = True

    def __init__(self, settings: Settings, num_envs: int) -> None:
        super().__init__(settings, num_envs)
        # The other kinds all reach Waymax as bicycle commands, so they share one compilation.
        self._kind = settings.action if settings.action in self.own_actions() else "control"
        self._orders = np.zeros((num_envs, ORDER_COLUMNS), np.float32)
        self._traffic: DeviceTraffic | None = None
        self._mover = mover_of(settings.traffic, num_envs)
        if self._mover:
            self.restorable = self._mover.restorable or settings.mode != REACTIVE
        else:
            idm = idm_arguments(settings.traffic)
            if settings.mode == REACTIVE:
                self._traffic = DeviceTraffic(num_envs, self._kind, idm)
                self.restorable = False  # the traffic's state is on the device

    def own_actions(self) -> dict[str, type[ActionKind]]:
        return {"delta": Delta, "state": State}

    def move(self, batch: Batch) -> None:
        world, orders, action = batch.world, self._orders, batch.action
        if self.settings.mode == OPEN_LOOP:
            batch.advance(MOVE)
            return
        write_orders(world, orders)
        orders[:, ACTION : ACTION + 3] = world.command
        if isinstance(action, State):
            orders[:, ACTION + 3 :] = action.velocities
        if self._traffic is not None:
            place_egos(world, self._traffic.step(batch, orders))
            return
        place_egos(world, np.array(step_egos(self._kind, orders)))
        if self.settings.mode == REACTIVE and self._mover:
            self._mover.move(batch)

    def judge(self, batch: Batch, vectors: Array) -> int:
        if self.settings.mode == OPEN_LOOP and isinstance(batch.action, Delta):
            running = batch.world.envs["status"] == RUNNING
            batch.world.rewards[running] = -batch.action.errors(batch.world)[running]
        return super().judge(batch, vectors)

    def close(self) -> None:
        self._traffic = None
        if self._mover:
            self._mover.close()
