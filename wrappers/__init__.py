"""Gymnasium wrappers for modes, perception, metrics, rewards and TensorBoard, with twins for vector envs."""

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
from olcl_gym.wrappers.perception import (
    DropObjects,
    Occlusion,
    PerceptionNoise,
    VectorDropObjects,
    VectorOcclusion,
    VectorPerceptionNoise,
)
from olcl_gym.wrappers.reward import MetricReward, VectorMetricReward
from olcl_gym.wrappers.tensorboard import TensorBoardMetrics, VectorTensorBoardMetrics

__all__ = [
    "ClosedLoopReactive",
    "ComfortMetrics",
    "DropObjects",
    "MetricReward",
    "Occlusion",
    "OpenLoopReplay",
    "PerceptionNoise",
    "ProgressMetrics",
    "RealismMetrics",
    "RecordMetrics",
    "SafetyMetrics",
    "TensorBoardMetrics",
    "VectorClosedLoopReactive",
    "VectorDropObjects",
    "VectorMetricReward",
    "VectorOcclusion",
    "VectorOpenLoopReplay",
    "VectorPerceptionNoise",
    "VectorRecordMetrics",
    "VectorTensorBoardMetrics",
]
