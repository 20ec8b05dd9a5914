"""Wrappers that report an episode's metrics in its last step's `info["metrics"]`. They can be stacked."""

from collections.abc import Iterable
from typing import Any, SupportsFloat

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv, VectorWrapper

from olcl_gym.metrics import FAMILIES
from olcl_gym.wrappers.modes import shell_of

DEFAULT_METRICS = (*FAMILIES, "plan")


class _ReportsMetrics(gym.Wrapper, RecordConstructorArgs):
    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        """Step the env. If a wrapper such as `TimeLimit` ended the episode, score it as far as it got."""
        *_, terminated, truncated, info = result = self.env.step(action)
        if (terminated or truncated) and "metrics" not in info:
            info["metrics"] = shell_of(self).episode_metrics(0)
        return result


class RecordMetrics(_ReportsMetrics):
    """Report safety, comfort, progress and realism, and in open loop the plan errors.

    Args:
        env: Any olcl-gym env.
        metrics: Other families or metrics to report instead, by name.
    """

    def __init__(self, env: gym.Env, metrics: Iterable[str] = DEFAULT_METRICS) -> None:
        RecordConstructorArgs.__init__(self, metrics=metrics)
        gym.Wrapper.__init__(self, env)
        shell_of(env).add_metrics(metrics)


class _FamilyMetrics(_ReportsMetrics):
    family: str

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        shell_of(env).add_metrics([self.family])


class SafetyMetrics(_FamilyMetrics):
    """Report collisions, leaving the road, close calls and broken rules."""

    family = "safety"


class ComfortMetrics(_FamilyMetrics):
    """Report accelerations, jerk and steering."""

    family = "comfort"


class ProgressMetrics(_FamilyMetrics):
    """Report progress, speed and how the episode ended."""

    family = "progress"


class RealismMetrics(_FamilyMetrics):
    """Report how the drive differs from the log."""

    family = "realism"


class VectorRecordMetrics(VectorWrapper):
    """`RecordMetrics` for a vector env. For one family, pass for example `metrics=["safety"]`."""

    def __init__(self, env: VectorEnv, metrics: Iterable[str] = DEFAULT_METRICS) -> None:
        super().__init__(env)
        shell_of(env).add_metrics(metrics)
