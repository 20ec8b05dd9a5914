"""A sim agent: the planner's network, driving a candidate that is drawn by its score."""

from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from olcl_gym.agents.callables import ModelPolicy
from olcl_gym.agents.planner.network import PlannerNetwork, as_action
from olcl_gym.agents.planner.wayfinding import CHANCES, ROUTELESS_VIEW, STRAIGHT, with_own_way
from olcl_gym.conventions import Array

DRAW_EVERY = 5  # steps. Draws at every step would average out, and all rollouts would look alike


class SimAgentNetwork(PlannerNetwork):
    """The planner's network, whose scores are the candidates' log-probabilities.

    Args:
        route_line: Whether it is told its route. If not, it finds a way of its own along the lanes.
        sizes: As for `PlannerNetwork`.
    """

    def __init__(self, route_line: bool = True, **sizes: Any) -> None:
        super().__init__(**sizes)
        self.arguments["route_line"] = self.has_route = route_line
        if not route_line:
            self.env_settings["observation"] = ROUTELESS_VIEW

    def with_way(self, view: dict[str, Array], preferences: Array) -> dict[str, Array]:
        """The view that `plan` takes, of one from the env."""
        return view if self.has_route else with_own_way(view, preferences, self.arguments["lanes"])

    @torch.no_grad()
    def propose(self, view: dict[str, Array]) -> Array:
        """The action for a batch of those views."""
        device, was_training = self.spread.device, self.training
        plans = self.eval().plan({name: torch.as_tensor(part, device=device) for name, part in view.items()})
        self.train(was_training)
        return as_action(plans).cpu().numpy()


class _Draws(NamedTuple):
    preferences: Array  # (B,) which way to take at forks, for a whole episode
    noise: Array  # (B, K) Gumbel noise on the scores, which makes the best a draw from their softmax
    ages: Array  # (B,) steps since that was drawn


class _Sampler:
    """Draws from NumPy's global generator, which evaluation seeds."""

    def __init__(self, network: SimAgentNetwork) -> None:
        self.module, self.steps_per_action = network, 1

    def predict(
        self, observation: Any, state: Any, episode_start: Array, deterministic: bool
    ) -> tuple[Array, Any]:
        shape = len(episode_start), self.module.arguments["candidates"]
        preferences, noise = np.full(shape[0], STRAIGHT), np.zeros(shape)
        if not deterministic:
            preferences, noise = (
                np.random.choice(len(CHANCES), shape[0], p=CHANCES),
                np.random.gumbel(size=shape),
            )
        ages = np.zeros(shape[0], np.int64)
        if state is not None:
            keeps = ~episode_start & (state.ages + self.steps_per_action < DRAW_EVERY)
            preferences = np.where(episode_start, preferences, state.preferences)
            noise, ages = (
                np.where(keeps[:, None], state.noise, noise),
                keeps * (state.ages + self.steps_per_action),
            )
        actions = self.module.propose(self.module.with_way(observation, preferences))
        actions[..., 3] += noise[..., None]
        return actions, _Draws(preferences, noise, ages)


class SimAgentPolicy(ModelPolicy):
    """A sim agent as a policy. If deterministic, it drives its likeliest plan, and keeps straight on."""

    def __init__(self, network: SimAgentNetwork, settings: dict[str, Any], files: list[Path]) -> None:
        super().__init__(_Sampler(network), settings, files)

    def attach(self, env: Any) -> Self:
        super().attach(env)
        self.wrapped.steps_per_action = self._simulator.settings.steps_per_action
        return self
