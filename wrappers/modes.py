"""Wrappers that switch an env's mode. Each is the same as making the env with `mode=`."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv, VectorWrapper

from olcl_gym.conventions import OPEN_LOOP, REACTIVE
from olcl_gym.errors import SettingsError


def shell_of(env: gym.Env | VectorEnv) -> Any:
    """The olcl-gym env under any wrappers."""
    if not hasattr(env.unwrapped, "set_mode"):
        raise SettingsError(
            f"This wrapper needs an olcl-gym env, not {type(env.unwrapped).__name__}. "
            "Under SyncVectorEnv or AsyncVectorEnv, wrap each single env."
        )
    return env.unwrapped


def _given(**settings: Any) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value is not None}


class OpenLoopReplay(gym.Wrapper, RecordConstructorArgs):
    """Keep the ego on its log. Actions are scored against the log, and never applied.

    Args:
        env: A `nonreactive` env.
        horizon: Seconds over which each plan is scored, if not the env's.
    """

    def __init__(self, env: gym.Env, horizon: float | None = None) -> None:
        RecordConstructorArgs.__init__(self, horizon=horizon)
        gym.Wrapper.__init__(self, env)
        shell_of(env).set_mode(OPEN_LOOP, **_given(horizon=horizon))


class ClosedLoopReactive(gym.Wrapper, RecordConstructorArgs):
    """Let the policy drive the ego, and the other road users react to it.

    Args:
        env: A `nonreactive` env.
        traffic: "faithful", "idm" or a `TrafficPolicy`, if not the env's.
    """

    def __init__(self, env: gym.Env, traffic: str | Callable | None = None) -> None:
        RecordConstructorArgs.__init__(self, traffic=traffic)
        gym.Wrapper.__init__(self, env)
        shell_of(env).set_mode(REACTIVE, **_given(traffic=traffic))


class VectorOpenLoopReplay(VectorWrapper):
    """`OpenLoopReplay` for a vector env."""

    def __init__(self, env: VectorEnv, horizon: float | None = None) -> None:
        super().__init__(env)
        shell_of(env).set_mode(OPEN_LOOP, **_given(horizon=horizon))


class VectorClosedLoopReactive(VectorWrapper):
    """`ClosedLoopReactive` for a vector env."""

    def __init__(self, env: VectorEnv, traffic: str | Callable | None = None) -> None:
        super().__init__(env)
        shell_of(env).set_mode(REACTIVE, **_given(traffic=traffic))
