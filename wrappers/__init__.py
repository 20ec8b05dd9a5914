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

__all__ = [
    "ClosedLoopReactive",
    "ComfortMetrics",
    "OpenLoopReplay",
    "ProgressMetrics",
    "RealismMetrics",
    "RecordMetrics",
    "SafetyMetrics",
    "VectorClosedLoopReactive",
    "VectorOpenLoopReplay",
    "VectorRecordMetrics",
]
