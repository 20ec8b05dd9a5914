"""A batch of envs. The Gymnasium envs and the runner are shells around it."""

import itertools
import pkgutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from olcl_gym.backends import BACKENDS
from olcl_gym.backends.base import Backend
from olcl_gym.conventions import DT, OPEN_LOOP, START_STEP, Array
from olcl_gym.envs.observations import ObservationKind
from olcl_gym.envs.settings import Settings, check_choice
from olcl_gym.errors import SettingsError
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.expert import EXPERT_STEPS
from olcl_gym.sim.jit import announce_compiling
from olcl_gym.sim.observe import SIZE
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.step import OBSERVE, START, advance
from olcl_gym.sim.world import EMPTY, LOG_TRAFFIC, STARTING, World

_NO_VECTORS = np.empty((0, SIZE), np.float32)

BackendSpec = str | Callable[[Settings, int], Backend]


class Simulator:
    """Runs one episode in each of `num_envs` places. The caller chooses the scenes.

    `load` a scene, and the next `reset` or `step` starts it. An episode that has ended stays as it
    is, ignoring actions, until another scene is loaded. Results of the latest step are in `world`,
    whose arrays are reused, and which is replaced when a larger scene is loaded.

    Args:
        settings: The mode, and the kinds of action and observation.
        num_envs: The size of the batch.
        backend: A backend's name, or a function of the settings and `num_envs` that makes one.
        threads: How many threads share the batch. Results do not depend on it.
        record: Whether to keep what `drive` needs.
    """

    def __init__(
        self,
        settings: Settings,
        num_envs: int = 1,
        backend: BackendSpec = "builtin",
        threads: int = 1,
        record: bool = True,
    ) -> None:
        if num_envs < 1 or threads < 1:
            raise SettingsError(f"num_envs and threads must be at least 1, not {num_envs} and {threads}.")
        if isinstance(backend, str):
            check_choice("backend", backend, BACKENDS)
        self.backend: Backend = (
            pkgutil.resolve_name(BACKENDS[backend]) if isinstance(backend, str) else backend
        )(settings, num_envs)
        check_choice("action", settings.action, self.backend.actions)
        check_choice("observation", settings.observation, self.backend.observations)
        self.settings, self.num_envs = settings, num_envs
        self.action = self.backend.actions[settings.action](settings)
        self.observation: ObservationKind = pkgutil.resolve_name(
            self.backend.observations[settings.observation]
        )()
        self.scenes: list[Scene] = [None] * num_envs  # type: ignore[list-item]  # until loaded
        self.world = World.empty(
            num_envs,
            settings.plan_length if self.action.follows_plans else EXPERT_STEPS,
            open_loop=settings.mode == OPEN_LOOP,
            traffic_kind=self.backend.traffic_kind,
            follows_plans=self.action.follows_plans,
            ends_on_collision="at_fault_collision" in settings.terminate_on,
            ends_offroad="offroad" in settings.terminate_on,
            records=record,
        )
        self.ended = 0  # episodes that the latest step ended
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

    def reset(self) -> Any:
        """Start the scenes that were loaded, and return the whole batch's observations."""
        vectors = self._new_vectors()
        self.advance(START | OBSERVE, vectors)
        return self.observation.observe(self, vectors)

    def restart(self, observations: Any) -> Any:
        """As `reset`, but cheaper: it may write the new starts into the latest step's `observations`."""
        if self.settings.observation != "vector":
            return self.reset()
        self.advance(START, observations)
        return observations

    def step(self, actions: Array) -> Any:
        """Apply a batch of actions, start the scenes that were loaded, and return the observations."""
        self.action.apply(self.world, actions)
        vectors = self._new_vectors()
        self.ended = self.backend.step(self, vectors)
        return self.observation.observe(self, vectors)

    def advance(self, phases: int, vectors: Array = _NO_VECTORS) -> int:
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

    def drive(self, index: int) -> Drive:
        """A copy of one env's episode so far."""
        world, scene = self.world, self.scenes[index]
        if not world.records:
            raise SettingsError("This env keeps no record of its episodes. Make it with record=True.")
        if world.envs["status"][index] in (EMPTY, STARTING):
            raise SettingsError("No episode has begun. Call reset() first.")
        step = int(world.envs["step"][index])
        states, frame_starts = scene.states, scene.frame_starts
        if world.traffic_kind != LOG_TRAFFIC:
            history = frame_starts[: START_STEP + 2]
            frame_starts = np.append(
                history, history[-1] + world.frame_ends[index, START_STEP + 1 : step + 1]
            )
            states = np.empty(frame_starts[-1], states.dtype)
            # Copying bytes is many times faster than copying records field by field.
            np.concatenate(
                [
                    scene.states[: history[-1]].view("u1"),
                    world.traffic[index, : len(states) - history[-1]].view("u1"),
                ],
                out=states.view("u1"),
            )
        commands = world.commands[index, :step].copy()
        commands[:START_STEP] = 0
        planned = self.action.planned(world, index)
        return Drive(
            scene,
            self.settings.mode,
            world.ego[index, : step + 1].copy(),
            states,
            frame_starts,
            commands,
            planned,
            round(self.settings.horizon / DT),
            self.backend.extras(index),
            traced=planned is not None and not self.action.follows_plans,
        )

    def close(self) -> None:
        """End the threads, and release the backend."""
        if self._pool is not None:
            self._pool.shutdown()
            self._pool = None
        self.backend.close()

    def _new_vectors(self) -> Array:
        return np.empty((self.num_envs, SIZE), np.float32) if self.observation.uses_vector else _NO_VECTORS
