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
from olcl_gym.wrappers.tensorboard import TensorBoardMetrics, VectorTensorBoardMetrics

__all__ = [
    "ClosedLoopReactive",
    "ComfortMetrics",
    "MetricReward",
    "OpenLoopReplay",
    "ProgressMetrics",
    "RealismMetrics",
    "RecordMetrics",
    "SafetyMetrics",
    "TensorBoardMetrics",
    "VectorClosedLoopReactive",
    "VectorMetricReward",
    "VectorOpenLoopReplay",
    "VectorRecordMetrics",
    "VectorTensorBoardMetrics",
]
