"""Wrappers that write each episode's metrics to TensorBoard. They need no torch."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import numpy.typing as npt
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from olcl_gym.conventions import Array
from olcl_gym.errors import SettingsError
from olcl_gym.metrics import METRICS, Metric
from olcl_gym.wrappers.metrics import DEFAULT_METRICS
from olcl_gym.wrappers.modes import shell_of


def mean_scalars(
    episodes: Mapping[str, npt.ArrayLike], group: str = "", metrics: Mapping[str, Metric] = METRICS
) -> dict[str, float]:
    """The means of a table of episodes, given as columns, by TensorBoard tag.

    A tag is "group/name", and the group is by default the metric's family. Text, and columns without a
    finite value, are left out.
    """
    scalars = {}
    for name, column in episodes.items():
        if name not in metrics or metrics[name].kind != "text":
            values = np.asarray(column, float)
            if (known := values[np.isfinite(values)]).size:
                scalars[f"{group or metrics[name].family}/{name}"] = float(known.mean())
    return scalars


class _EpisodeLog:
    """Gathers episodes, and writes their means against the number of steps taken."""

    def __init__(self, log_dir: str | os.PathLike, every: int) -> None:
        from olcl_gym.render.tensorboard import EventFile  # protobuf is slow to import

        if "://" in os.fspath(log_dir):
            raise SettingsError(f"log_dir must be a local folder, not {log_dir}.")
        if every < 1:
            raise SettingsError(f"every must be at least 1 episode, not {every}.")
        self.steps = 0
        self._file, self._every = EventFile(Path(log_dir).expanduser().absolute()), every
        self._totals: dict[str, list[float]] = defaultdict(list)
        self._metrics: dict[str, list[Any]] = defaultdict(list)
        self._episodes = 0

    def add(self, total_reward: float, length: int, success: bool, metrics: Mapping[str, Any]) -> None:
        for name, total in {"return": total_reward, "length": length, "success": success}.items():
            self._totals[name].append(total)
        for name, value in metrics.items():
            self._metrics[name].append(value)
        self._episodes += 1

    def write(self, closing: bool = False) -> None:
        if self._episodes >= (1 if closing else self._every):
            means = mean_scalars(self._totals, "episode") | mean_scalars(self._metrics)
            self._file.write([{"tag": tag, "simple_value": mean} for tag, mean in means.items()], self.steps)
            self._totals.clear()
            self._metrics.clear()
            self._episodes = 0


class TensorBoardMetrics(gym.Wrapper, RecordConstructorArgs):
    """Log each episode's metrics as "family/name", with its return, length and success.

    Args:
        env: Any olcl-gym env.
        log_dir: The folder of this TensorBoard run. Give each env its own.
        metrics: Families or metrics, by name. Those of other metric wrappers are logged too.
        every: Episodes whose mean makes one point.
    """

    def __init__(
        self,
        env: gym.Env,
        log_dir: str | os.PathLike,
        metrics: Iterable[str] = DEFAULT_METRICS,
        every: int = 1,
    ) -> None:
        RecordConstructorArgs.__init__(self, log_dir=os.fspath(log_dir), metrics=metrics, every=every)
        gym.Wrapper.__init__(self, env)
        shell_of(env).add_metrics(metrics)
        self._log, self._return, self._length = _EpisodeLog(log_dir, every), 0.0, 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        """Start an episode. One that was left unfinished is not logged."""
        self._return, self._length = 0.0, 0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Step, and log the episode if it has ended."""
        _, reward, terminated, truncated, info = result = self.env.step(action)
        self._log.steps += 1
        self._return, self._length = self._return + float(reward), self._length + 1
        if terminated or truncated:
            shell = shell_of(self.env)  # a time limit ends an episode that the env has not yet measured
            metrics = info["metrics"] if "metrics" in info else shell.episode_metrics(0)
            self._log.add(self._return, self._length, shell.successes()[0], metrics)
            self._log.write()
        return result

    def close(self) -> None:
        """Write what is left, and close the env."""
        self._log.write(closing=True)
        super().close()


class VectorTensorBoardMetrics(VectorWrapper):
    """`TensorBoardMetrics` for a vector env. By default, `every` is `num_envs`."""

    def __init__(
        self,
        env: VectorEnv,
        log_dir: str | os.PathLike,
        metrics: Iterable[str] = DEFAULT_METRICS,
        every: int | None = None,
    ) -> None:
        super().__init__(env)
        shell_of(env).add_metrics(metrics)
        self._log = _EpisodeLog(log_dir, self.num_envs if every is None else every)
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, int)
        self._restarting = np.zeros(self.num_envs, bool)  # their next step only starts an episode

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Start episodes. Those that were left unfinished are not logged."""
        self._forget((options or {}).get("reset_mask", slice(None)))
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        """Step, and log the episodes that have ended."""
        _, rewards, terminated, truncated, info = result = self.env.step(actions)
        self._log.steps += self.num_envs
        self._returns += rewards
        self._lengths += ~self._restarting
        self._restarting[:] = False
        if (ended := terminated | truncated).any():
            final = info.get("final_info", info)
            columns = {name: column for name, column in final.get("metrics", {}).items() if name in METRICS}
            for index in np.flatnonzero(ended):
                metrics = {name: column[index] for name, column in columns.items()}
                self._log.add(self._returns[index], self._lengths[index], final["is_success"][index], metrics)
            self._log.write()
            self._forget(ended)
            self._restarting = ended & (self.metadata["autoreset_mode"] == AutoresetMode.NEXT_STEP)
        return result

    def close(self, **arguments: Any) -> None:
        """Write what is left, and close the envs."""
        self._log.write(closing=True)
        super().close(**arguments)

    def _forget(self, envs: Any) -> None:
        self._returns[envs], self._lengths[envs], self._restarting[envs] = 0.0, 0, False
