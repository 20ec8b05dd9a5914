"""One env, for `gym.make`."""

from typing import Any

import gymnasium as gym
import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.engine.observations import observation_of
from olcl_gym.envs.shell import INFO_FLAGS, METADATA, Shell, chosen_scenario
from olcl_gym.sim.drive import Drive


class DriveEnv(Shell, gym.Env):
    """Drive the ego through one logged scene per episode. It takes the arguments of `Shell`."""

    metadata = METADATA

    def __init__(self, scenarios: Any = "builtin", render_mode: str | None = None, **arguments: Any) -> None:
        Shell.__init__(self, 1, scenarios, render_mode=render_mode, **{"record": True, **arguments})
        self.action_space = self.simulator.action.space
        self.observation_space = self.simulator.observation.space

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start a random scene, or the one whose id is `options["scenario"]`."""
        gym.Env.reset(self, seed=seed)
        self._scenario_id = self.load_scene(0, self.np_random, chosen_scenario(options))
        self.needs_reset = False
        return self._finish(self.simulator.reset()), self._info()

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """Drive for 0.1 s."""
        if self.needs_reset:
            raise gym.error.ResetNeeded("Call reset() first: the episode has ended, or has not begun.")
        simulator = self.simulator
        observation = self._finish(simulator.step(np.asarray(action)[None]))
        world, info = simulator.world, self._info()
        reward = world.rewards.item()
        if self.reward is not None:
            rewards, terms = self.reward(simulator)
            reward, info["reward_terms"] = rewards.item(), {name: term.item() for name, term in terms.items()}
        if not simulator.ended:
            return observation, reward, False, False, info
        self.needs_reset = True
        info["is_success"] = self.successes().item()
        if self.metrics:
            info["metrics"] = self.episode_metrics(0)
        return observation, reward, world.terminated.item(), world.truncated.item(), info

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
        events = self.simulator.world.events[0]
        return {"scenario_id": self._scenario_id} | {
            name: 1.0 if events[name] else 0.0 for name in INFO_FLAGS
        }
