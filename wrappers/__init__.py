"""Gymnasium wrappers for modes, metrics, rewards and TensorBoard. Vector twins start with `Vector`."""

from olcl_gym.wrappers.metrics import (
    ComfortMetrics,
    ProgressMetrics,
    RealismMetrics,
    RecordMetrics,
    SafetyMetrics,
    VectorRecordMetrics,
)
from olcl_gym.wrappers.modes import (
    ClosedLoopReactive,
    OpenLoopReplay,
    VectorClosedLoopReactive,
    VectorOpenLoopReplay,
)
from olcl_gym.wrappers.reward import MetricReward, VectorMetricReward

__all__ = [
    "ClosedLoopReactive",
    "ComfortMetrics",
    "MetricReward",
    "OpenLoopReplay",
    "ProgressMetrics",
    "RealismMetrics",
    "RecordMetrics",
    "SafetyMetrics",
    "VectorClosedLoopReactive",
    "VectorMetricReward",
    "VectorOpenLoopReplay",
    "VectorRecordMetrics",
]
