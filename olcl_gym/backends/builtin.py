"""The built-in engine as a backend."""

from olcl_gym.conventions import REACTIVE, Array
from olcl_gym.engine.backend import Backend
from olcl_gym.engine.batch import Batch
from olcl_gym.engine.settings import Settings
from olcl_gym.engine.traffic_policy import mover_of
from olcl_gym.errors import check_choice
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.step import EVERYTHING, MOVE
from olcl_gym.sim.world import EXTERNAL_TRAFFIC, FAITHFUL_TRAFFIC, IDM_TRAFFIC, NUPLAN_TRAFFIC

TRAFFIC = {"faithful": FAITHFUL_TRAFFIC, "idm": IDM_TRAFFIC, "nuplan": NUPLAN_TRAFFIC}


class BuiltinBackend(Backend):
    """The compiled engine."""

    def __init__(self, settings: Settings, num_envs: int) -> None:
        super().__init__(settings, num_envs)
        self._mover = mover_of(settings.traffic, num_envs)
        if self._mover:
            self.restorable = self._mover.restorable or settings.mode != REACTIVE
        else:
            check_choice("traffic", settings.traffic, TRAFFIC)
            if settings.mode == REACTIVE:
                self.traffic_kind = TRAFFIC[str(settings.traffic)]
        if self.traffic_kind == NUPLAN_TRAFFIC:
            from olcl_gym.engine.fleets import NuPlanTraffic

            self._nuplan = NuPlanTraffic(num_envs)

    def step(self, batch: Batch, vectors: Array) -> int:
        if self.traffic_kind == EXTERNAL_TRAFFIC:
            return super().step(batch, vectors)
        if self.traffic_kind == NUPLAN_TRAFFIC:
            self._nuplan.move(batch)
        return batch.advance(EVERYTHING, vectors)

    def move(self, batch: Batch) -> None:
        assert self._mover is not None
        batch.advance(MOVE)
        self._mover.move(batch)

    def close(self) -> None:
        if self._mover:
            self._mover.close()

    def own_state(self, batch: Batch, index: int) -> list[Array]:
        return [self._nuplan.riders(batch, index)] if self.traffic_kind == NUPLAN_TRAFFIC else []

    def retrace(self, scene: Scene, ego: Array, states: Array, frame_starts: Array) -> None:
        retrace = self._nuplan.retrace if self.traffic_kind == NUPLAN_TRAFFIC else super().retrace
        retrace(scene, ego, states, frame_starts)
