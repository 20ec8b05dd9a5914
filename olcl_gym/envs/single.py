"""One env, for `gym.make`."""

from typing import Any

import gymnasium as gym
import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.engine.observations import observation_of
from olcl_gym.engine.states import EpisodeState
from olcl_gym.envs.interop import is_recorded_by_minari, limit_given_to_make
from olcl_gym.envs.shell import Shell, check_options
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.world import ENDED, INFO_FLAGS


class DriveEnv(Shell, gym.Env):
    """Drive the ego through one logged scene per episode. It takes the arguments of `Shell`."""

    def __init__(self, scenarios: Any = "builtin", render_mode: str | None = None, **arguments: Any) -> None:
        defaults: dict[str, Any] = {"record": True, "max_episode_steps": limit_given_to_make(type(self))}
        Shell.__init__(self, 1, scenarios, render_mode=render_mode, **defaults | arguments)
        self.action_space = self.simulator.action.space
        self.observation_space = self.simulator.observation.space
        self._absent: dict[str, Any] = {}  # what an info holds in the place of values that it has not yet

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start a random scene. Options: "scenario", an id, and "start_step"."""
        gym.Env.reset(self, seed=seed)
        options, self.needs_reset = check_options(options, "minari_autoseed"), True
        if seed is not None and self.simulator.drawing:
            self.simulator.drawing.drawers["uses_left"] = 0
        self.load_scene(0, self.np_random, options.get("scenario"), options.get("start_step"))
        observations = self.simulator.reset()
        self._scenario_id, self.needs_reset = self.scenario_id(0), False
        self._absent = self._placeholders() if is_recorded_by_minari(self) else {}
        return self._finish(observations), self._info() | self.scorer.at_start()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Drive for 0.1 s, or until the next plan is due."""
        if self.needs_reset:
            raise gym.error.ResetNeeded("Call reset() first: the episode has ended, or has not begun.")
        simulator, actions = self.simulator, np.asarray(action)[None]
        terms, values = None, dict[str, Array]()
        if simulator.holds_plans or self.scorer.has_step_work:
            observations, rewards, terms, values = self.scored_step(actions)
        else:
            observations, rewards = simulator.step(actions), simulator.world.rewards
        observation, world, info = self._finish(observations), simulator.world, self._info()
        if values or terms is not None:
            info |= _items(values) if terms is None else _items(values) | {"reward_terms": _items(terms)}
        if not simulator.ended:
            return observation, rewards.item(), False, False, info
        self.needs_reset = True
        info["is_success"] = self.successes().item()
        if self.metrics:
            info["metrics"] = self.episode_metrics(0)
        return observation, rewards.item(), world.terminated.item(), world.truncated.item(), info

    def get_state(self) -> EpisodeState:
        """The episode as it is now, to come back to with `set_state`."""
        return self.state_of(0)

    def set_state(self, state: EpisodeState) -> Any:
        """Go back to a saved state, and return its observation. The random generator is left as it is."""
        self.restore(0, state)
        self._scenario_id = state.scenario_id
        self.needs_reset = self.simulator.world.envs["status"][0] == ENDED
        return self._finish(self.simulator.reset())

    def expert_action(self) -> Array:
        """The action that follows the log from where the ego is now."""
        return self.simulator.expert_actions()[0]

    def drive(self) -> Drive:
        """The episode so far."""
        return self.simulator.drive(0)

    def render(self) -> Any:
        """A top-down picture of the latest step."""
        return self.picture(0)

    def close(self) -> None:
        """Release the simulator."""
        self.release()

    def _finish(self, observations: Any) -> Any:
        if self.render_mode == "human":
            self.render()
        return observation_of(observations, 0)

    def _info(self) -> dict[str, Any]:
        info = dict(zip(INFO_FLAGS, self.simulator.world.flags.ravel().tolist(), strict=True))
        return {"scenario_id": self._scenario_id, **info, **self._absent}

    def _placeholders(self) -> dict[str, Any]:
        absent: dict[str, Any] = {"is_success": False}
        if self.metrics:
            absent["metrics"] = {
                each.name: "" if each.kind == "text" else np.nan for each in self.scorer.metrics
            }
        if self.reward is not None:
            absent["reward_terms"] = dict.fromkeys(self.scorer.term_names(), 0.0)
        return absent


def _items(arrays: dict[str, Array]) -> dict[str, float]:
    return {name: array.item() for name, array in arrays.items()}
