"""JAX functions as policies, and telling them and Waymax actors from other objects."""

import copy
import sys
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from olcl_gym.agents.callables import check_plan_timing
from olcl_gym.agents.policy import Policy
from olcl_gym.conventions import Array
from olcl_gym.engine.simulator import Simulator
from olcl_gym.waymax_state.installation import configure_jax


def adapt(candidate: Any) -> Policy | None:
    """A policy for a Waymax actor or a jitted function, or None for anything else."""
    # Whoever holds either has imported its library, so nothing need be imported to ask.
    jax, actors = sys.modules.get("jax"), sys.modules.get("waymax.agents.actor_core")
    if actors is not None and isinstance(candidate, actors.WaymaxActorCore):
        from olcl_gym.agents.waymax_actor import ActorPolicy

        return ActorPolicy(candidate)
    if jax is not None and isinstance(candidate, jax.stages.Wrapped):
        return JaxPolicy(candidate)
    return None


class JaxPolicy(Policy):
    """A pure JAX function of one observation, jitted and vmapped over the batch. It runs on any backend.

    Args:
        function: `function(observation)`, or `function(params, observation)`, which returns one action.
        params: A pytree, which stays on the device.
        env_settings: What the function expects of the env, such as `action` and `observation`.
    """

    def __init__(self, function: Callable, params: Any = None, **env_settings: Any) -> None:
        configure_jax()
        import jax

        self.env_settings = env_settings
        self._simulator: Any = None
        self._params = () if params is None else (jax.device_put(params),)
        self._for_one = jax.jit(function)
        self._call = self._for_batch = jax.jit(jax.vmap(function, (*[None] * len(self._params), 0)))

    def attach(self, env: Any) -> Self:
        env = getattr(env, "unwrapped", env)
        self._call = self._for_batch if hasattr(env, "num_envs") else self._for_one
        self._simulator = getattr(env, "simulator", env)
        return self

    def fork(self, state: Any, real: Simulator, imagined: Simulator) -> tuple[Policy, Any]:
        return copy.copy(self).attach(imagined), None

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Array | None = None,
        deterministic: bool = True,
    ) -> tuple[Array, Any]:
        actions = np.asarray(self._call(*self._params, observation))
        if self._simulator is not None:
            check_plan_timing(
                self, self._simulator, actions if self._call is self._for_batch else actions[None]
            )
        return actions, None
