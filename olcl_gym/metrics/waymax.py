"""Waymax's own metrics, computed by its classes for the ego. They need Waymax, but not its backend."""

from typing import Any

from olcl_gym.conventions import CLOSED_LOOP
from olcl_gym.metrics.registry import Metric, declare
from olcl_gym.sim.drive import Drive
from olcl_gym.waymax_state.installation import load_waymax


def _metric(name: str, unit: str, description: str, better: Any = "lower", **more: Any) -> Metric:
    return Metric(f"waymax_{name}", "waymax", unit, better, description, CLOSED_LOOP, **more)


@declare(
    _metric("overlap", "", "Waymax finds that the ego overlaps another object at some step.", kind="flag"),
    _metric("offroad", "", "Waymax finds a corner of the ego off the road at some step.", kind="flag"),
    _metric("log_divergence", "m", "Waymax measures this mean distance from the log."),
    _metric("kinematic_infeasibility", "", "Waymax finds this share of steps impossible for a car."),
    _metric("sdc_wrongway", "m", "Waymax averages the distance from the supplied path, with 0 under 3.5 m."),
    _metric("sdc_off_route", "m", "Waymax averages the distance from the supplied path, with 0 under 5 m."),
    _metric(
        "sdc_progression", "", "Waymax finds this share of the log's progress at the last step.", "higher"
    ),
)
def waymax_metrics(drive: Drive) -> dict[str, float]:
    """Compute those of Waymax's metrics that apply to the drive's scene."""
    load_waymax()
    from olcl_gym.waymax_state.measures import step_values

    values = {}
    for name, steps in step_values(drive).items() if drive.last_step > drive.start_step else ():
        value = steps.max() if name in ("overlap", "offroad") else steps.mean()
        values[f"waymax_{name}"] = float(steps[-1] if name == "sdc_progression" else value)
    return values
