"""The state of a batch of envs, and the threads that run kernels on it."""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from olcl_gym.conventions import OPEN_LOOP, START_STEP, Array
from olcl_gym.engine.actions import ActionKind
from olcl_gym.kernels.jit import announce_compiling
from olcl_gym.sim.expert import EXPERT_STEPS
from olcl_gym.sim.observe import SIZE
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.step import advance
from olcl_gym.sim.world import EMPTY, LOG_TRAFFIC, STARTING, World

NO_VECTORS = np.empty((0, SIZE), np.float32)


class Batch:
    """What backends move and observations read: the world, and each env's scene.

    Results of the latest step are in `world`, whose arrays are reused, and which is replaced when a
    larger scene is loaded.
    """

    def __init__(
        self, action: ActionKind, num_envs: int, traffic_kind: int, threads: int, record: bool
    ) -> None:
        self.action, self.num_envs = action, num_envs
        self.settings = settings = action.settings
        self.scenes: list[Scene] = [None] * num_envs  # type: ignore[list-item]  # until loaded
        self.world = World.empty(
            num_envs,
            settings.plan_length if action.follows_plans else EXPERT_STEPS,
            open_loop=settings.mode == OPEN_LOOP,
            traffic_kind=traffic_kind,
            follows_plans=action.follows_plans,
            ends_on_collision="at_fault_collision" in settings.terminate_on,
            ends_offroad="offroad" in settings.terminate_on,
            most_steps=settings.max_episode_steps or 2**31,
            records=record,
        )
        self._threads = min(threads, num_envs)
        self._bounds = [-(-thread * num_envs // self._threads) for thread in range(self._threads + 1)]
        self._connect()
        announce_compiling()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pool": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()

    def _connect(self) -> None:
        """Set up what a copy cannot share with its original: threads, views and addresses."""
        self._pool = ThreadPoolExecutor(self._threads - 1) if self._threads > 1 else None
        self._scene, self._status = self.world.envs["scene"], self.world.envs["status"]
        self._scene[:] = [scene.address if scene else 0 for scene in self.scenes]

    def load(self, index: int, scene: Scene, start_offset: Array | None = None) -> None:
        """Give one env its next scene. `start_offset` shifts the ego's start, as in `start_noise`."""
        if self._threads > 1:
            scene = scene.twin(index * self._threads // self.num_envs)
        self.scenes[index] = scene
        self.world = self.world.with_room(len(scene.log), len(scene.state_at))
        self._scene[index], self._status[index] = scene.address, STARTING
        if start_offset is not None:
            self.world.envs["start_offset"][index] = start_offset

    def unload(self, index: int) -> None:
        """Leave one env empty. It costs nothing, and its vector observation is zero."""
        self._status[index] = EMPTY

    def advance(self, phases: int, vectors: Array = NO_VECTORS) -> int:
        """Run some phases of the step kernel on the whole batch. For backends."""
        if self._pool is None:
            return advance(self.world, 0, self.num_envs, phases, vectors)
        return self.in_threads(lambda first, end: advance(self.world, first, end, phases, vectors))

    def in_threads(self, work: Callable[[int, int], int]) -> int:
        """The sum of `work(first, end)` over each thread's share of the envs."""
        if self._pool is None:
            return work(0, self.num_envs)
        _ = self.world.address  # built once, before two threads can each build one
        others = [self._pool.submit(work, *share) for share in itertools.pairwise(self._bounds[1:])]
        return work(0, self._bounds[1]) + sum(other.result() for other in others)

    def expert_actions(self) -> Array:
        """The batch of actions that follow the log from where each ego is now."""
        return self.action.expert(self.world)

    def frame(self, index: int) -> Array:
        """The other objects in one env now, as a view that later steps may overwrite."""
        env, scene = self.world.envs[index], self.scenes[index]
        if self.world.traffic_kind == LOG_TRAFFIC or env["step"] == START_STEP:
            return scene.frame(env["step"])
        return self.world.traffic[index, env["frame_start"] : env["frame_end"]]

    def close(self) -> None:
        """End the threads."""
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None
