"""What a run is asked to do, and what does it."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

from olcl_gym.envs.settings import FAILURES, Settings
from olcl_gym.metrics import METRICS, Metric, select

REFERENCE = "log_replay"
OPT_IN_FAMILIES = ("wosac", "waymax", "carla")

# One episode: COLUMNS, the metrics by name, and optionally "trace", from `traces.record`.
Row = dict[str, Any]
COLUMNS = ("policy", "mode", "scenario_id", "seed", "status", "error", "plan_source", "tags")


@dataclasses.dataclass(frozen=True)
class Job:
    """The arguments of `evaluate` that decide what is in the table. It describes them."""

    policies: Mapping[str, Any]  # by name, as the user gave them, with log_replay
    scenarios: Any
    modes: tuple[str, ...]
    seeds: tuple[int, ...]
    backend: str
    backend_options: Mapping[str, Any]
    metrics: tuple[str, ...] | None
    traffic: str | Callable
    horizon: float
    stop_on_failure: bool
    start_noise: tuple[float, float, float]
    deterministic: bool
    limit: int | None
    batch_size: int | None

    def env_settings(self, mode: str, of_policy: Mapping[str, Any]) -> Settings:
        """The settings of the env in which a policy drives in one mode."""
        return Settings(
            mode=mode,
            traffic=self.traffic,
            horizon=self.horizon,
            start_noise=self.start_noise,
            terminate_on=FAILURES if self.stop_on_failure else (),
            **{name: value for name, value in of_policy.items() if name in _POLICY_SETTINGS},
        )

    def chosen_metrics(self) -> list[Metric]:
        """The table's metrics. Call this once the policies are imported, since they may declare some."""
        usual = [metric.name for metric in METRICS.values() if metric.family not in OPT_IN_FAMILIES]
        names = self.metrics or ("default",)
        return select(each for name in names for each in (usual if name == "default" else [name]))


_POLICY_SETTINGS = ("action", "observation", "plan_steps", "plan_dt")


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What one task gives. It is saved whole or not at all."""

    rows: list[Row]
    unreadable: list[dict[str, str]] = dataclasses.field(default_factory=list)  # each a source and an error


class Work(ABC):
    """A job cut into numbered tasks. A backend that brings its own episodes has a subclass, made from the job.

    Attributes:
        metrics: The table's columns after `COLUMNS`.
        identity: JSON values that decide the results, beyond the job's settings. If one changes, an
            unfinished run is refused, with the key's name as the reason.
        tasks: How many there are. The table has their rows in that order.
        episodes: How many rows they should give in all, for the progress bar.
    """

    metrics: list[Metric]
    identity: dict[str, Any]
    tasks: int
    episodes: int

    @abstractmethod
    def run(self, tasks: Collection[int], save: Callable[[int, Outcome], None], folder: Path) -> None:
        """Do these tasks, in any order, and `save` each, from any thread. `folder` is the run's."""
