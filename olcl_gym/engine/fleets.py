"""nuPlan's traffic in a batch of envs: the state that its kernels need besides the world's."""

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.engine.batch import Batch
from olcl_gym.sim.nuplan_traffic import Fleet, advance_fleet, retrace_fleet
from olcl_gym.sim.rails import RIDER, rails_of
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.stages import Stage, stage_table
from olcl_gym.sim.world import RUNNING


class NuPlanTraffic:
    """Each env's rails, and its riders: (B, N) `RIDER`."""

    def __init__(self, num_envs: int, riders: Array | None = None) -> None:
        self._missions = np.zeros(num_envs, np.int64)  # the addresses by which scenes are recognised
        self._scenes: dict[int, Scene] = {}  # held, so that their rails live and their addresses are theirs
        riders = np.zeros((num_envs, 0), RIDER) if riders is None else riders.copy()
        self._use(Fleet(np.zeros(num_envs, np.int64), riders))

    def __reduce__(self) -> tuple:
        # Addresses mean nothing to a copy, which finds its own rails.
        return NuPlanTraffic, (len(self._missions), self._fleet.riders)

    def move(self, batch: Batch) -> None:
        """Write the coming frame of each running env. Drivers see the ego before it moves."""
        envs = batch.world.envs
        self._make_room(batch)
        for index in np.flatnonzero(
            (envs["mission"] != self._missions) & (envs["status"] == RUNNING)
        ).tolist():
            scene = self._scenes[index] = batch.scene(index)
            self._missions[index], self._fleet.rails[index] = envs["mission"][index], rails_of(scene).address
        batch.run(self._stages)

    def riders(self, batch: Batch, index: int) -> Array:
        """A view of one env's riders."""
        self._make_room(batch)
        return self._fleet.riders[index, : len(batch.scene(index).state_at)]

    @staticmethod
    def retrace(scene: Scene, ego: Array, states: Array, frame_starts: Array) -> None:
        """`retrace_traffic` for this traffic."""
        retrace_fleet(scene, rails_of(scene), ego, states, frame_starts)

    def _make_room(self, batch: Batch) -> None:
        old = self._fleet.riders
        if old.shape != batch.world.drivers.shape:
            riders = np.zeros(batch.world.drivers.shape, RIDER)
            riders[:, : old.shape[1]] = old
            self._use(Fleet(self._fleet.rails, riders))

    def _use(self, fleet: Fleet) -> None:
        self._fleet, self._stages = fleet, stage_table([Stage(advance_fleet, fleet.address)])
