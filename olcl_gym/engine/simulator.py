"""A batch of envs with a backend and an observation. The Gymnasium envs and the runner use it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from olcl_gym.conventions import DT, Array
from olcl_gym.engine.actions import ActionKind
from olcl_gym.engine.backend import Backend
from olcl_gym.engine.batch import NO_VECTORS, Batch
from olcl_gym.engine.observations import ObservationKind
from olcl_gym.engine.settings import Settings
from olcl_gym.errors import SettingsError
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.observe import SIZE
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.stages import Stage
from olcl_gym.sim.step import OBSERVE, START
from olcl_gym.sim.world import (
    DRAWING,
    EMPTY,
    ENDED,
    EXTERNAL_TRAFFIC,
    LOG_TRAFFIC,
    RUNNING,
    STARTING,
)


class Simulator(Batch):
    """Runs one episode in each of the backend's envs. The caller chooses the scenes.

    `load` a scene, and the next `reset` or `step` starts it. An episode that has ended stays as it
    is, ignoring actions, until another scene is loaded. `olcl_gym.envs.factory.make_simulator` makes
    one from names.
    """

    def __init__(
        self, backend: Backend, action: ActionKind, observation: ObservationKind, threads: int, record: bool
    ) -> None:
        if backend.moves_ego and action.settings.controller != Settings.controller:
            raise SettingsError(
                f"This backend moves the ego with its own vehicle model, so controller="
                f"{action.settings.controller!r} cannot drive it. Use the built-in backend."
            )
        super().__init__(action, backend.num_envs, backend.traffic_kind, threads, record)
        self.backend, self.observation = backend, observation
        self.holds_plans = self.settings.steps_per_action > 1  # so that an action lasts several steps
        self.ended = 0  # episodes that the latest step ended

    def reset(self) -> Any:
        """Start the scenes that were loaded, and return the whole batch's observations."""
        vectors = self._new_vectors()
        self.advance(START | OBSERVE, vectors)
        return self.observation.observe(self, vectors)

    def restart(self, observations: Any) -> Any:
        """As `reset`, but cheaper: it may write the new starts into the latest step's `observations`."""
        if type(self.observation) is not ObservationKind:
            return self.reset()
        self.advance(START, observations)
        return observations

    def step(self, actions: Array) -> Any:
        """Apply a batch of actions, start the scenes that were loaded, and return the observations."""
        if self.holds_plans:
            for _ in self.follow(actions):
                pass
            return self.reset()
        self.action.apply(self.world, actions)
        vectors = self._new_vectors()
        self.ended = self.backend.step(self, vectors)
        return self.observation.observe(self, vectors)

    def follow(self, actions: Array) -> Iterator[Array]:
        """Take the steps of 0.1 s that a batch of actions lasts, and after each yield which envs it moved.

        Nothing is started or observed until the next `reset`. In the end, `ended` and the world's flags
        cover all of those steps.
        """
        self.action.apply(self.world, actions)
        # Episodes must all start together with an action, so those that wait are hidden meanwhile.
        waiting = np.flatnonzero((self._status == STARTING) | (self._status == DRAWING))
        statuses, flags, ended = self._status[waiting], np.zeros_like(self.world.flags), 0
        self._status[waiting] = EMPTY
        try:
            for _ in range(self.settings.steps_per_action):
                if not (moved := self._status == RUNNING).any():
                    break
                self.ended = self.backend.step(self, NO_VECTORS)
                yield moved
                ended += self.ended
                np.maximum(flags, self.world.flags, out=flags)
        finally:
            self._status[waiting] = statuses
        self.ended, self.world.flags[...] = ended, flags

    def drive(self, index: int) -> Drive:
        """A copy of one env's episode so far."""
        world, env = self.world, self.world.envs[index]
        if env["status"] not in (RUNNING, ENDED):
            raise SettingsError("No episode has begun. Call reset() first.")
        scene, step = self.scene(index), int(env["step"])
        ego, commands = world.ego[index, : step + 1].copy(), world.commands[index, :step].copy()
        commands[: scene.start] = 0
        if self.settings.duration is not None and not world.open_loop:
            scene = scene.ending_at(scene.start + self.settings.duration_steps)
        return Drive(
            scene,
            self.settings.mode,
            ego,
            *self._frames(index, scene, ego),
            commands,
            horizon=round(self.settings.horizon / DT),
            extras=self.backend.extras(index),
            **self.action.record(world, index),
        )

    def _frames(self, index: int, scene: Scene, ego: Array) -> tuple[Array, Array]:
        """The other objects' states in one env's episode, and where each frame starts."""
        world, history = self.world, scene.frame_starts[: scene.start + 2]
        if world.traffic_kind == LOG_TRAFFIC:
            return scene.states, scene.frame_starts
        frame_starts = np.append(history, history[-1] + world.frame_ends[index, scene.start + 1 : len(ego)])
        is_compiled = world.traffic_kind != EXTERNAL_TRAFFIC
        is_recorded = world.records and not (is_compiled and world.envs["restored"][index])
        if not is_recorded and not is_compiled:
            raise SettingsError("This env keeps no record of its traffic. Make it with record=True.")
        room = (
            frame_starts[-1] if is_recorded else history[-1] + (len(ego) - scene.start) * len(scene.state_at)
        )
        states = np.empty(room, scene.states.dtype)
        # Copying bytes is many times faster than copying records field by field.
        states[: history[-1]].view("u1")[:] = scene.states[: history[-1]].view("u1")
        if is_recorded:
            states[history[-1] :].view("u1")[:] = world.traffic[index, : room - history[-1]].view("u1")
        else:
            self.backend.retrace(scene, ego, states, frame_starts)
        return states[: frame_starts[-1]], frame_starts

    def close(self) -> None:
        """End the threads, and release the backend."""
        super().close()
        self.backend.close()

    def _stages_around(self, phases: int) -> tuple[list[Stage], list[Stage]]:
        return self.backend.stages_around(phases)

    def _new_vectors(self) -> Array:
        return np.empty((self.num_envs, SIZE), np.float32) if self.observation.uses_vector else NO_VECTORS
