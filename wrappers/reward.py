"""Wrappers that replace the reward. Each is the same as making the env with `reward=`."""

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv, VectorWrapper

from olcl_gym.metrics.rewards import RewardSpec
from olcl_gym.wrappers.modes import shell_of


class MetricReward(gym.Wrapper, RecordConstructorArgs):
    """Pay by declared metrics, and list the terms in `info["reward_terms"]`.

    Args:
        env: Any olcl-gym env.
        reward: "progress", "carl", "nuplan" or "imitation"; weights by metric name; or a function
            whose parameters are named after metrics, and which returns terms by name.
    """

    def __init__(self, env: gym.Env, reward: RewardSpec = "progress") -> None:
        RecordConstructorArgs.__init__(self, reward=reward)
        gym.Wrapper.__init__(self, env)
        shell_of(env).set_reward(reward)


class VectorMetricReward(VectorWrapper):
    """`MetricReward` for a vector env."""

    def __init__(self, env: VectorEnv, reward: RewardSpec = "progress") -> None:
        super().__init__(env)
        shell_of(env).set_reward(reward)
