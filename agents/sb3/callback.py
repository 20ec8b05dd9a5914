"""SB3 callbacks that log driving metrics."""

from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from olcl_gym.agents.held_out import HeldOut, record_means
from olcl_gym.agents.splits import MOST_HELD_OUT, VALIDATION
from olcl_gym.conventions import REACTIVE
from olcl_gym.errors import check_count

EPISODES_PER_POINT = 16


class EpisodeMetricsCallback(BaseCallback):
    """Log the metrics of training episodes, if the env was made with `metrics=` or `RecordMetrics`."""

    def __init__(self) -> None:
        super().__init__()
        self._episodes: list[dict[str, Any]] = []

    def _on_step(self) -> bool:
        ended = (self.locals["infos"][index] for index in self.locals["dones"].nonzero()[0])
        self._episodes += [info["metrics"] for info in ended if "metrics" in info]
        return True

    def _on_rollout_end(self) -> None:
        if len(self._episodes) >= EPISODES_PER_POINT:
            self._record_episodes()

    def _record_episodes(self) -> None:
        record_means(self.logger, "training", self._episodes)
        self._episodes = []


class DriveCallback(EpisodeMetricsCallback):
    """Log the metrics of training episodes, and at intervals of held-out scenes in open and closed loop.

    Args:
        scenarios: The held-out scenes.
        every: Steps between evaluations, summed over the envs. There is one more when training ends.
        mode: The closed loop to compare with the open one.
        limit: The most held-out scenes to use.
        video: Whether each evaluation logs a rollout.

    Attributes:
        results: The latest evaluation's means, by mode and then by metric.
    """

    def __init__(
        self,
        scenarios: Any = VALIDATION,
        every: int = 250_000,
        mode: str = REACTIVE,
        limit: int = MOST_HELD_OUT,
        video: bool = True,
    ) -> None:
        super().__init__()
        check_count("every", every)
        self.held_out, self.every = HeldOut(scenarios, mode, limit, video), every
        self.results: dict[str, dict[str, float]] = {}

    def _on_training_start(self) -> None:
        self._evaluated_at = self.num_timesteps

    def _on_step(self) -> bool:
        if self.num_timesteps // self.every > self._evaluated_at // self.every:
            self._evaluate()
        return super()._on_step()

    def _on_training_end(self) -> None:
        # Evaluate even if that was just done at this step, since an on-policy model has been updated since.
        self._evaluate()

    def _evaluate(self) -> None:
        self._evaluated_at = self.num_timesteps
        self._record_episodes()
        self.results = self.held_out.log(self.model, self.logger, self.num_timesteps)
