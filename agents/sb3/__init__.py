"""Stable-Baselines3: a fast `VecEnv`, policies that learn quickly, a callback, and whole saved models."""

from olcl_gym.agents.sb3.callback import DriveCallback
from olcl_gym.agents.sb3.multi_vec_env import MultiDriveVecEnv
from olcl_gym.agents.sb3.policies import DrivePolicy, DriveSACPolicy, RouteExtractor
from olcl_gym.agents.sb3.saving import save_model
from olcl_gym.agents.sb3.vec_env import DriveVecEnv

__all__ = [
    "DriveCallback",
    "DrivePolicy",
    "DriveSACPolicy",
    "DriveVecEnv",
    "MultiDriveVecEnv",
    "RouteExtractor",
    "save_model",
]
