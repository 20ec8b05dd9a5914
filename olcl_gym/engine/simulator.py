"""A batch of envs with a backend and an observation. The Gymnasium envs and the runner use it."""

from typing import Any

import numpy as np

from olcl_gym.conventions import DT, START_STEP, Array
from olcl_gym.engine.actions import ActionKind
from olcl_gym.engine.backend import Backend
from olcl_gym.engine.batch import NO_VECTORS, Batch
from olcl_gym.engine.observations import ObservationKind
from olcl_gym.errors import SettingsError
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.observe import SIZE
from olcl_gym.sim.step import OBSERVE, START
from olcl_gym.sim.world import EMPTY, LOG_TRAFFIC, STARTING


class Simulator(Batch):
    """Runs one episode in each of the backend's envs. The caller chooses the scenes.

    `load` a scene, and the next `reset` or `step` starts it. An episode that has ended stays as it
    is, ignoring actions, until another scene is loaded. `olcl_gym.envs.factory.make_simulator` makes
    one from names.
    """

    def __init__(
        self, backend: Backend, action: ActionKind, observation: ObservationKind, threads: int, record: bool
    ) -> None:
        super().__init__(action, backend.num_envs, backend.traffic_kind, threads, record)
        self.backend, self.observation = backend, observation
        self.ended = 0  # episodes that the latest step ended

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
            plan_starts=self.action.plan_starts(),
        )

    def close(self) -> None:
        """End the threads, and release the backend."""
        super().close()
        self.backend.close()

    def _new_vectors(self) -> Array:
        return np.empty((self.num_envs, SIZE), np.float32) if self.observation.uses_vector else NO_VECTORS
