"""Training a sim agent: cloning from all viewpoints, and then tuning with every vehicle driven."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor

from olcl_gym.agents.planner.losses import sim_agent_losses
from olcl_gym.agents.planner.mirror import mirror_example
from olcl_gym.agents.planner.sim_agent import DRAW_EVERY, SimAgentNetwork
from olcl_gym.agents.planner.wayfinding import shown_preferences
from olcl_gym.agents.policy import Policy
from olcl_gym.agents.rollout import drive_to_end
from olcl_gym.agents.splits import readable
from olcl_gym.agents.training.demonstrations import joined
from olcl_gym.agents.training.planning import PlannerTrainer, as_tensors, passes
from olcl_gym.agents.training.settings import Training
from olcl_gym.agents.training.stream import rows_of
from olcl_gym.agents.training.targets import Targets, recovery_actions
from olcl_gym.backends.multi import MultiBackend
from olcl_gym.conventions import DT, Array
from olcl_gym.engine.casts import MAX_AGENTS, Cast, cast_of
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.factory import make_simulator
from olcl_gym.errors import SettingsError
from olcl_gym.metrics import METRICS, measure
from olcl_gym.scenarios import ScenarioSource
from olcl_gym.sim.world import RUNNING

ROLLOUTS = 4  # of each scene. An agent's rollouts are judged against one another, so no critic is needed
ROWS = ROLLOUTS * MAX_AGENTS
CASTS_KEPT = 256
TUNING_RATE = 0.3  # of the learning rate


class SimAgentTrainer(PlannerTrainer):
    """The `Trainer` of "sim-agent"."""

    def __init__(self, training: Training, scenes: ScenarioSource, device: str) -> None:
        super().__init__(training, scenes, device)
        self._parents, self._errors = scenes, dict[int, Any]()
        self._cast = functools.lru_cache(CASTS_KEPT)(self._read_cast)
        self._tuning_from = round((1 - training.closed_loop) * training.steps)
        _check_reward(training.reward, training.mode)

    def make_network(self) -> SimAgentNetwork:
        return SimAgentNetwork(**self.network_arguments())

    def rate_share(self) -> float:
        # The rate falls to zero twice, so that the checkpoint at which tuning begins is a finished clone.
        if self.steps < self._tuning_from:
            return self.schedule(self.steps / self._tuning_from)
        return TUNING_RATE * self.schedule(
            (self.steps - self._tuning_from) / (self.training.steps - self._tuning_from)
        )

    def losses(self) -> Iterator[dict[str, Tensor]]:
        chosen, rng = self.training.hyperparameters, np.random.default_rng([self.training.seed, self.steps])
        half = max(chosen["batch_size"] // 2, 1)
        logged = map(self.with_way, passes(self.stream(half, rng)))
        driven = self._driven(half, rng)
        while True:
            is_tuning = self.steps >= self._tuning_from
            first, second = next(driven if is_tuning else logged), next(logged)
            if is_tuning:
                count = len(second["action"])
                second |= {"choice": np.zeros(count, np.int64), "advantage": np.zeros(count, np.float32)}
            example = as_tensors(joined([first, second]), self.device)
            if not is_tuning and rng.random() < chosen["mirrored"]:
                example = mirror_example(example)
            yield self.weighed(sim_agent_losses(self.model.plan(example["observation"]), example))

    def with_way(self, example: dict[str, Any]) -> dict[str, Any]:
        """Without a route, an example follows the lanes that its target does. Only training knows those."""
        if self.model.has_route:
            return example
        preferences = shown_preferences(example["observation"], example["action"][:, 0])
        return example | {"observation": self.model.with_way(example["observation"], preferences)}

    def _driven(self, size: int, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
        """Batches of the states of fresh rollouts, with the candidate that was drawn and its advantage."""
        settings = Settings(
            mode=self.training.mode, terminate_on=(), replan_every=DRAW_EVERY * DT, **self.model.env_settings
        )
        simulator, casts = make_simulator(settings, ROWS, MultiBackend), self._casts(rng)
        waiting = next(casts)
        assert isinstance(simulator.backend, MultiBackend)
        while True:
            seated: list[Cast] = []
            while sum(len(cast.scenes) for cast in [*seated, waiting]) <= MAX_AGENTS:
                seated, waiting = [*seated, waiting], next(casts)
            simulator.backend.seat_in_order(ROLLOUTS * seated)
            scenes, explorer = (
                ROLLOUTS * [scene for cast in seated for scene in cast.scenes],
                _Explorer(self, rng),
            )
            rewards = np.reshape(
                [self._reward(drive) for drive in drive_to_end(simulator, explorer, scenes, 0)],
                (ROLLOUTS, -1),
            )
            advantages = (rewards - rewards.mean(axis=0)).ravel().astype(np.float32)
            examples = joined(explorer.examples)
            places = [examples.pop(name) for name in ("row", "step", "tracks")]
            # The others have left their logs, so it is what they really did that the agent had to avoid.
            examples |= explorer.targets.driven_futures(*places) | {"advantage": advantages[places[0]]}
            order = rng.permutation(len(examples["advantage"]))
            for rows in np.array_split(order, max(len(order) // size, 1)):
                yield rows_of(examples, rows)

    def _reward(self, drive: Any) -> float:
        values = measure(drive, [METRICS[name] for name in self.training.reward])
        return float(np.nansum([weight * values[name] for name, weight in self.training.reward.items()]))

    def _casts(self, rng: np.random.Generator) -> Iterator[Cast]:
        orders = (rng.permutation(len(self._parents)).tolist() for _ in itertools.count())
        return filter(None, map(self._cast, itertools.chain.from_iterable(orders)))

    def _read_cast(self, index: int) -> Cast | None:
        return next((cast_of(scene) for _, scene in readable(self._parents, [index], self._errors)), None)


class _Explorer(Policy):
    """Drives a draw from the network's candidates, and keeps each state as an example."""

    def __init__(self, trainer: SimAgentTrainer, rng: np.random.Generator) -> None:
        self.trainer, self.rng, self.examples = trainer, rng, list[dict[str, Any]]()

    def attach(self, env: Any) -> "_Explorer":
        self.targets = Targets(env, env.settings.observation.objects)
        return self

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Array, Any]:
        simulator = self.targets.simulator
        rows = np.flatnonzero(simulator.world.envs["status"] == RUNNING)
        example = {"observation": observation, "action": recovery_actions(simulator)}
        example = self.trainer.with_way(rows_of(example | self.targets.masks_and_others(), rows))
        plans = self.trainer.model.propose(example["observation"])
        plans[..., 3] += self.rng.gumbel(size=(*plans.shape[:2], 1))
        steps, tracks = simulator.world.envs["step"][rows], simulator.observation.tracks[rows]  # type: ignore[attr-defined]
        choices = plans[:, :, 0, 3].argmax(axis=1)
        self.examples.append(example | {"choice": choices, "row": rows, "step": steps, "tracks": tracks})
        actions = np.zeros((simulator.num_envs, *plans.shape[1:]), np.float32)
        actions[rows] = plans
        return actions, None


def _check_reward(reward: Any, mode: str) -> None:
    if not isinstance(reward, dict):
        raise SettingsError(
            "A sim agent's reward is weights of an episode's metrics, such as ade=-0.2,collision=-2."
        )
    for name, weight in reward.items():
        if name not in METRICS or mode not in METRICS[name].modes or METRICS[name].kind == "text":
            raise SettingsError(f"{name!r} is no number that is measured in {mode}. See `olcl metrics`.")
        if not (isinstance(weight, int | float) and np.isfinite(weight)):
            raise SettingsError(f"The weight of {name} must be a number, not {weight!r}.")
