"""Wrappers that degrade what observations show of other objects. The world and the metrics stay true.

Each is the same as making the env with one setting, and they can be combined. The errors follow from the
seed of `reset`.
"""

from typing import Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv, VectorWrapper

from olcl_gym.wrappers.modes import shell_of


def _change(env: gym.Env | VectorEnv, **settings: Any) -> None:
    shell = shell_of(env)
    shell.set_mode(shell.settings.mode, **settings)


class PerceptionNoise(gym.Wrapper, RecordConstructorArgs):
    """Add Gaussian errors to each object, drawn anew at each step.

    Args:
        env: An olcl-gym env.
        position: The standard deviation in m, along each axis.
        heading: The same in rad.
        velocity: The same in m/s, along each axis.
    """

    def __init__(
        self, env: gym.Env, position: float = 0.2, heading: float = 0.05, velocity: float = 0.3
    ) -> None:
        RecordConstructorArgs.__init__(self, position=position, heading=heading, velocity=velocity)
        gym.Wrapper.__init__(self, env)
        _change(env, perception_noise=(position, heading, velocity))


class DropObjects(gym.Wrapper, RecordConstructorArgs):
    """Miss each object at each step with this chance."""

    def __init__(self, env: gym.Env, chance: float = 0.1) -> None:
        RecordConstructorArgs.__init__(self, chance=chance)
        gym.Wrapper.__init__(self, env)
        _change(env, drop_objects=chance)


class Occlusion(gym.Wrapper, RecordConstructorArgs):
    """Leave out objects whose centre and corners other vehicles all hide from the ego's centre."""

    def __init__(self, env: gym.Env) -> None:
        RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        _change(env, occlusion=True)


class VectorPerceptionNoise(VectorWrapper):
    """`PerceptionNoise` for a vector env."""

    def __init__(
        self, env: VectorEnv, position: float = 0.2, heading: float = 0.05, velocity: float = 0.3
    ) -> None:
        super().__init__(env)
        _change(env, perception_noise=(position, heading, velocity))


class VectorDropObjects(VectorWrapper):
    """`DropObjects` for a vector env."""

    def __init__(self, env: VectorEnv, chance: float = 0.1) -> None:
        super().__init__(env)
        _change(env, drop_objects=chance)


class VectorOcclusion(VectorWrapper):
    """`Occlusion` for a vector env."""

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        _change(env, occlusion=True)
