"""Mix fresh attacks on a learner into the scenes that it trains on."""

import functools
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from olcl_gym.agents.adapters import as_policy
from olcl_gym.agents.attack.finds import as_scenario
from olcl_gym.agents.attack.search import Attempt, Search, attack_scenes, batch_for
from olcl_gym.agents.rollout import drive_to_end, keeping_random_state
from olcl_gym.agents.splits import readable
from olcl_gym.agents.training.settings import Training
from olcl_gym.conventions import Array
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.factory import make_simulator
from olcl_gym.scenarios import Scenario, ScenarioSource
from olcl_gym.scenarios.source import Part
from olcl_gym.sim.scene import Scene

ROUNDS = 10  # the learner is attacked after each such part of the run, except the last
FIRST_ROUND = 3  # one that is attacked before it can drive learns to stand still
SCENES, TOGETHER = 192, 8  # that one round attacks, and whose searches share the learner's batches
BUDGET = 64  # drives of each
FINDS_EACH = 6
ROUNDS_KEPT = 3  # for which a variant is trained on, lest the learner forget what it has just mended
_SLOTS = SCENES * FINDS_EACH  # of one round


class _Variants(Part):
    """Room for the variants of every round. An env never draws an empty place, whose weight is 0."""

    def __init__(self) -> None:
        self.found: dict[int, Scenario] = {}

    def __len__(self) -> int:
        return ROUNDS * _SLOTS

    def read(self, index: int) -> Scenario:
        return self.found[index]

    def locate(self, index: int) -> str:
        return f"attack {index % _SLOTS} of round {index // _SLOTS}"

    def stamp(self) -> str:
        return "attacks"


class FreshAttacks(BaseCallback):
    """Attacks the model at intervals, and has its env draw the finds in a share of the episodes.

    Only crashes that a careful driver avoids are kept, since the others could only teach it to crawl.

    Attributes:
        source: What the env must be made with: the scenes, and then room for the variants.
        weights: Of those, to be set before the env's first reset.
    """

    def __init__(self, training: Training, scenes: ScenarioSource) -> None:
        super().__init__()
        self._training, self._scenes, self._variants = training, scenes, _Variants()
        self._round = FIRST_ROUND - 1
        self.source = ScenarioSource([*scenes.parts, self._variants])

    @property
    def weights(self) -> Array:
        weights, found, share = np.zeros(len(self.source)), list(self._variants.found), self._training.attack
        weights[: len(self._scenes)] = (1 - share) / len(self._scenes)
        # A handful of finds does not get the whole share, or the learner would only learn them by heart.
        weights[len(self._scenes) + np.array(found, int)] = share / max(
            len(found), min(len(self._scenes), SCENES)
        )
        return weights

    def _on_step(self) -> bool:
        return True

    def _on_rollout_start(self) -> None:
        due = self.num_timesteps * ROUNDS // self._training.steps
        if self._round < due < ROUNDS:
            self._round, found = due, self._variants.found
            with keeping_random_state():
                fresh = self._attack()
            kept = {slot: each for slot, each in found.items() if slot // _SLOTS > due - ROUNDS_KEPT}
            self._variants.found = kept | dict(enumerate(fresh, due * _SLOTS))
            self.training_env.env_method("set_scenario_weights", self.weights)

    def _attack(self) -> list[Scenario]:
        training, policy = self._training, as_policy(self.model)
        seed = training.seed * ROUNDS + self._round
        search = Search(mode=training.mode, budget=BUDGET, seed=seed, shrink=False, foresight=False)
        settings = Settings(mode=training.mode, terminate_on=(), **policy.env_settings)
        simulator = functools.lru_cache(2)(functools.partial(make_simulator, settings))

        def drive(mode: str, scenes: list[Scene]) -> Any:
            return drive_to_end(simulator(batch_for(len(scenes))), policy, scenes, seed=0)

        rng = np.random.default_rng(seed)
        chosen = rng.choice(len(self._scenes), min(SCENES, len(self._scenes)), replace=False).tolist()
        variants: list[Scenario] = []
        outcomes = []
        for first in range(0, len(chosen), TOGETHER):
            scenes = [scene for _, scene in readable(self._scenes, chosen[first:][:TOGETHER], {})]
            for attempt in attack_scenes(scenes, search, drive):
                if isinstance(attempt, Attempt) and attempt.is_safe:
                    outcomes.append(bool(attempt.finds))
                    for place in rng.permutation(len(attempt.finds))[:FINDS_EACH]:
                        variants.append(as_scenario(attempt.finds[place], f"attack-{self._round}-{place}"))
        self.logger.record("attack/variants", len(variants))
        if outcomes:
            self.logger.record("attack/found", np.mean(outcomes))
        return variants
