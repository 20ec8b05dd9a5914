"""A Waymax actor as a policy."""

import copy
import zlib
from types import MappingProxyType
from typing import Any

import numpy as np

from olcl_gym.agents.policy import Planner, Policy
from olcl_gym.conventions import Array
from olcl_gym.engine.simulator import Simulator
from olcl_gym.errors import SettingsError
from olcl_gym.sim.world import RUNNING
from olcl_gym.waymax_state.installation import load_waymax
from olcl_gym.waymax_state.tables import COLUMNS, SLOTS, relevant_tracks, slots_of, write_frame


class ActorPolicy(Planner):
    """Drives the ego with a `WaymaxActorCore`, which sees the episode so far as a `SimulatorState`.

    Args:
        actor: It may return an action for the ego alone, or one for every object.
        params: Passed to the actor.
        dynamics: The Waymax model that the actions are for. By default, `InvertibleBicycleModel()` for
            actions of two numbers, and `StateDynamics()` for five.
        privileged: Whether the state holds the logged future, as it does in Waymax. Waymax's expert and
            IDM need it. With False, the future is invalid, and the policy ranks as a competitor.
        seed: With the scenario's id, it fixes the actor's random keys.
    """

    def __init__(
        self, actor: Any, params: Any = None, dynamics: Any = None, privileged: bool = True, seed: int = 0
    ) -> None:
        load_waymax()
        from olcl_gym.backends.waymax.actor_state import CompiledActor

        self.privileged, self._seed = privileged, seed
        self._actor = CompiledActor(actor, params, dynamics, privileged)
        self.env_settings = MappingProxyType({"action": self._actor.kind, "observation": "none"})
        self._episodes: dict[int, tuple[Array, Any]] = {}  # by env: slots by track, and what JAX carries

    def fork(self, state: Any, real: Simulator, imagined: Simulator) -> tuple[Policy, Any]:
        twin = copy.copy(self).attach(imagined)
        twin._episodes = dict(self._episodes)
        return twin, None

    def act(self, simulator: Simulator) -> Array:
        world, actions = simulator.world, {}
        for index in np.flatnonzero(world.envs["status"] == RUNNING).tolist():
            step = int(world.envs["step"][index])
            if step == world.envs["start"][index]:
                self._episodes[index] = self._start(simulator, index)
            elif index not in self._episodes:
                raise SettingsError("A Waymax actor must drive from an episode's start. Reset the env first.")
            slots, carried = self._episodes[index]
            rows = np.zeros((SLOTS, COLUMNS), np.float32)
            write_frame(world.ego[index, step], simulator.frame(index), slots, rows)
            carried, actions[index] = self._actor.act(carried, rows, step)
            self._episodes[index] = slots, carried
        # Read only now, so that the device works through the batch without waiting.
        batch = np.zeros((simulator.num_envs, *(simulator.action.space.shape or ())), np.float32)
        for index, action in actions.items():
            batch[index] = action
        return batch

    def _start(self, simulator: Simulator, index: int) -> tuple[Array, Any]:
        scene = simulator.scene(index)
        seed = zlib.crc32(f"{self._seed} {scene.scenario.id}".encode())
        slots = slots_of(relevant_tracks(scene.scenario.tracks, SLOTS), scene)
        return slots, self._actor.start(scene.scenario, simulator.world.ego[index, : scene.start + 1], seed)
