"""Metrics of a `Drive`. Importing this package declares the built-in ones."""

from olcl_gym.metrics import (  # noqa: F401
    bench2drive,
    casts,
    episode,
    official,
    plans,
    signals,
    traffic_conduct,
    waymax,
)
from olcl_gym.metrics.custom import declare_stepwise
from olcl_gym.metrics.official import two_stage  # noqa: F401
from olcl_gym.metrics.registry import METRIC_VERSION, METRICS, Metric, declare, measure, select

FAMILIES = ("safety", "comfort", "progress", "realism")

__all__ = [
    "FAMILIES",
    "METRICS",
    "METRIC_VERSION",
    "Metric",
    "declare",
    "declare_stepwise",
    "measure",
    "select",
]
