"""Each metric is declared once. Tables, rewards, rankings, TensorBoard and the docs read this."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from olcl_gym.conventions import MODES
from olcl_gym.errors import SettingsError

if TYPE_CHECKING:
    from olcl_gym.sim.drive import Drive

# Raise this when a definition changes: runs with different versions are not comparable.
METRIC_VERSION = 2
# These are slow, need outside software, or mean something only in some runs.
OPT_IN_FAMILIES = ("wosac", "waymax", "carla", "epdms_two_stage", "traffic", "scene")

Compute = Callable[["Drive"], Mapping[str, float | str]]


@dataclass(frozen=True)
class Metric:
    """What a column of the episode table means."""

    name: str
    family: str  # "safety", "comfort", "progress", "realism", "plan", or an official score's name
    unit: str  # "" for flags, shares and scores
    better: Literal["higher", "lower"] | None  # None for values that describe rather than judge
    description: str
    modes: tuple[str, ...] = MODES
    kind: Literal["number", "flag", "text"] = "number"  # a flag is 0 or 1
    headline: bool = False  # shown in summaries and ranked in the report


METRICS: dict[str, Metric] = {}
COMPUTED_BY: dict[str, Compute] = {}


def declare(*metrics: Metric) -> Callable[[Compute], Compute]:
    """Register a function that computes these metrics from a `Drive`, as a dict by name.

    A value that cannot be computed is NaN, or left out.
    """

    def register(compute: Compute) -> Compute:
        for metric in metrics:
            METRICS[metric.name] = metric
            COMPUTED_BY[metric.name] = compute
        return compute

    return register


def select(names: Iterable[str]) -> list[Metric]:
    """The metrics and families with these names. "default" is all but the opt-in families."""
    chosen: dict[str, Metric] = {}
    for name in names:
        found = [metric for metric in METRICS.values() if name == metric.family]
        if name == "default":
            found = [metric for metric in METRICS.values() if metric.family not in OPT_IN_FAMILIES]
        if not found and name not in METRICS:
            families = ", ".join(dict.fromkeys(metric.family for metric in METRICS.values()))
            raise SettingsError(
                f"Unknown metric {name!r}. Families: {families}. Metrics: {', '.join(METRICS)}."
            )
        chosen |= {metric.name: metric for metric in found or [METRICS[name]]}
    return list(chosen.values())


def measure(drive: "Drive", metrics: Iterable[Metric]) -> dict[str, float | str]:
    """The values of those metrics that apply in the drive's mode. Missing numbers are NaN."""
    wanted = [metric for metric in metrics if drive.mode in metric.modes]
    values: dict[str, float | str] = {}
    for compute in dict.fromkeys(COMPUTED_BY[metric.name] for metric in wanted):
        values |= compute(drive)
    return {
        metric.name: values.get(metric.name, "" if metric.kind == "text" else float("nan"))
        for metric in wanted
    }
