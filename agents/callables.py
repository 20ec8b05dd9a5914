"""Users' functions and `predict` objects, behind the `Policy` interface."""

import copy
import dataclasses
import inspect
import random
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from olcl_gym.agents.policy import Policy
from olcl_gym.conventions import DT, Array
from olcl_gym.engine.observations import observation_of
from olcl_gym.engine.simulator import Simulator
from olcl_gym.errors import SettingsError
from olcl_gym.sim.vehicle import MAX_ACCELERATION
from olcl_gym.sim.world import RUNNING

_SB3_ARGUMENTS = ("state", "episode_start", "deterministic")
_PLAN_NOISE = 2.0  # m by which a plan may go further than the ego can


class ActionError(ValueError):
    """A policy returned something that is not an action."""


class PlainPolicy(Policy):
    """Calls a function, or a `predict` method, with those of SB3's arguments that it takes."""

    batched: bool
    _simulator: Any = None

    def __init__(self, wrapped: Any, env_settings: Mapping[str, Any]) -> None:
        self.wrapped, self.env_settings = wrapped, env_settings
        self.privileged = bool(getattr(wrapped, "privileged", False))
        takes = _parameters(getattr(wrapped, "predict", wrapped))[1:]  # the observation may be called "state"
        passes_on = "**" in takes and hasattr(wrapped, "predict")
        self._takes = [name for name in _SB3_ARGUMENTS if name in takes or passes_on]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_simulator": None}

    def attach(self, env: Any) -> Self:
        env = getattr(env, "unwrapped", env)
        self._simulator, self._is_single = getattr(env, "simulator", env), not hasattr(env, "num_envs")
        for name, kind in ("observation", self._simulator.observation), ("action", self._simulator.action):
            space = getattr(self.wrapped, f"{name}_space", None)
            if isinstance(space, spaces.Space) and _layout(space) != _layout(kind.space):
                chosen = getattr(self._simulator.settings, name)
                raise SettingsError(
                    f"The policy's {name}_space is {_layout(space)}, but {name}={chosen!r} is "
                    f"{_layout(kind.space)}."
                )
        return self

    def fork(self, state: Any, real: Simulator, imagined: Simulator) -> tuple[Policy, Any]:
        """All that an episode remembers is in `state`, but for the generators of a batched policy."""
        twin = copy.copy(self)
        if isinstance(self, BatchedPolicy) and _generators(self.wrapped):
            twin.wrapped = copy.deepcopy(self.wrapped)
        return twin.attach(imagined), copy.deepcopy(state)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Array | None = None,
        deterministic: bool = True,
    ) -> tuple[Array, Any]:
        if self._simulator is None:
            raise SettingsError("Call policy.attach(env) first.")
        if episode_start is None:
            episode_start = np.full(self._simulator.num_envs, state is None)
        batch = _as_batch(observation) if self._is_single else observation
        actions, state = self._predict(batch, state, np.atleast_1d(episode_start), deterministic)
        check_plan_timing(self, self._simulator, actions)
        return (actions[0] if self._is_single else actions), state

    def _predict(self, batch: Any, state: Any, starts: Array, deterministic: bool) -> tuple[Array, Any]:
        raise NotImplementedError

    def _call(self, target: Any, observation: Any, *sb3_values: Any) -> tuple[Array, Any]:
        given = dict(zip(_SB3_ARGUMENTS, sb3_values, strict=True))
        result = getattr(target, "predict", target)(
            observation, **{name: given[name] for name in self._takes}
        )
        action, state = result if self._is_pair(result) else (result, None)
        try:
            return np.asarray(_off_torch(action)), state
        except ValueError as error:
            raise ActionError(f"The policy returned a {type(action).__name__} that is no array.") from error

    def _is_pair(self, result: Any) -> bool:
        """Whether this is (action, state), and not the two numbers of a control."""
        if not isinstance(result, tuple) or len(result) != 2:
            return False
        return (
            self._simulator.action.space.shape != (2,)
            or np.size(_off_torch(result[0])) > 1
            or result[1] is None
        )


class BatchedPolicy(PlainPolicy):
    """One call for all the scenes, for code that has declared `batched=True`."""

    def __init__(self, wrapped: Any, env_settings: Mapping[str, Any]) -> None:
        super().__init__(wrapped, env_settings)
        self.batched = not _generators(wrapped)  # one generator cannot give each scene its own seed

    def _predict(self, batch: Any, state: Any, starts: Array, deterministic: bool) -> tuple[Array, Any]:
        if not self.batched and starts.all():
            _reseed(self.wrapped, random.getrandbits(32))
        return self._call(self.wrapped, batch, state, starts, deterministic)


class ModelPolicy(BatchedPolicy):
    """A model, the env settings that it needs, and the files that it came from."""

    def __init__(self, wrapped: Any, settings: Mapping[str, Any], files: list[Path]) -> None:
        super().__init__(wrapped, {name: value for name, value in settings.items() if name != "batched"})
        self.batched, self.files = settings.get("batched", True), files

    def attach(self, env: Any) -> Self:
        """Also refuse settings that shapes do not show, such as another `plan_dt`."""
        super().attach(env)
        found = self._simulator.settings
        for name, needed in self.env_settings.items():
            if getattr(found, name) != needed and (found.action == "trajectory" or "plan" not in name):
                raise SettingsError(
                    f"The model needs {name}={needed!r}, but the env has {name}={getattr(found, name)!r}."
                )
        return self


@dataclasses.dataclass
class _Episode:
    target: Any  # the user's object, or a copy
    state: Any = None
    wants_batch: bool = False


class OneByOnePolicy(PlainPolicy):
    """One call for each observation, as in a plain env loop, with nothing carried between episodes."""

    batched = False

    def _predict(self, batch: Any, state: Any, starts: Array, deterministic: bool) -> tuple[Array, Any]:
        episodes, actions = list(state or [None] * len(starts)), []
        for index, episode in enumerate(episodes):
            observation = observation_of(batch, index)
            if episode is None or starts[index]:
                episodes[index], action = self._begin(observation, deterministic, len(starts) > 1)
            else:
                action = self._act(episode, observation, False, deterministic)
            actions.append(action)
        return np.array(actions), episodes

    def _begin(self, observation: Any, deterministic: bool, is_shared: bool) -> tuple[_Episode, Array]:
        """Start an episode. Code that fails on one observation is tried again with a batch of one."""
        errors = []
        for wants_batch in False, True:
            episode = _Episode(self._fresh(is_shared), wants_batch=wants_batch)
            try:
                return episode, self._act(episode, copy.deepcopy(observation), True, deterministic)
            except Exception as error:
                errors.append(error)
        raise errors[0]

    def _act(self, episode: _Episode, observation: Any, starts: bool, deterministic: bool) -> Array:
        given = _as_batch(observation) if episode.wants_batch else observation
        action, episode.state = self._call(
            episode.target, given, episode.state, np.array([starts]), deterministic
        )
        shape = self._simulator.action.space.shape
        if action.shape == (1, *shape):
            return action[0]
        if action.shape != shape or episode.wants_batch:
            raise wrong_shape(action, shape, f"{self._simulator.settings.action} action")
        return action

    def _fresh(self, is_shared: bool) -> Any:
        """The user's object as at an episode's start. One that cannot be told to start over is copied."""
        target, seed = self.wrapped, random.getrandbits(32)
        if is_shared or not (hasattr(target, "reset") or "episode_start" in self._takes):
            try:
                target = copy.deepcopy(target)
            except Exception as error:
                warnings.warn(
                    f"{type(target).__name__} cannot be copied ({error}), so its episodes share whatever it "
                    "remembers. Give it a reset() method.",
                    stacklevel=2,
                )
        owner = getattr(target, "__self__", target)
        _reseed(owner, seed)
        if callable(reset := getattr(owner, "reset", None)):
            reset(**({"seed": seed} if "seed" in _parameters(reset) else {}))
        return target


def check_plan_timing(policy: Policy, simulator: Simulator, plans: Array) -> None:
    """Refuse plans that the ego cannot follow at 10 Hz, if the policy has not declared its `plan_dt`.

    A plan that was meant at a lower rate looks several times too fast. Call this at every step, since a plan
    to stand still looks the same at any rate. A plan that is too slow passes, because it may mean "stop".
    """
    settings, world = simulator.settings, simulator.world
    if settings.action != "trajectory" or settings.plan_dt != DT or "plan_dt" in policy.env_settings:
        return
    if (
        plans.shape != (simulator.num_envs, *(simulator.action.space.shape or ()))
        or plans.dtype.kind not in "fiu"
    ):
        return  # the env says what is wrong with these
    if settings.candidates:
        plans = plans[np.arange(len(plans)), plans[:, :, 0, -1].argmax(axis=1), :, :-1]
    running = np.flatnonzero((world.envs["status"] == RUNNING) & np.isfinite(plans).all(axis=(1, 2)))
    ego = world.ego[running, world.envs["step"][running]]
    speeds, times = np.hypot(ego["vx"], ego["vy"]), DT * np.arange(1, settings.plan_steps + 1)
    reach = speeds[:, None] * times + 0.5 * MAX_ACCELERATION * times**2
    # Distances count from the first pose, so that a plan may begin ahead of the ego or beside it.
    moves = plans[running].astype(float) - plans[running, :1]
    distances = np.hypot(moves[..., 0], moves[..., 1])
    excess = distances - (reach - reach[:, :1])
    if (excess > _PLAN_NOISE).any():
        row, pose = np.unravel_index(excess.argmax(), excess.shape)
        raise ActionError(
            f"The policy declares no plan_dt, so its poses are read as {DT} s apart. Its plan then needs "
            f"{distances[row, pose] / (pose * DT):.3g} m/s, which the ego cannot reach from "
            f"{speeds[row]:.1f} m/s. Declare the seconds between poses, as in as_policy(model, plan_dt=0.5), "
            "@policy(plan_dt=0.5) or an attribute `plan_dt`."
        )


def wrong_shape(action: Array, shape: tuple[int, ...], wanted: str) -> ActionError:
    """The error for an action of another shape than its kind's."""
    got = "None" if action.dtype == object and not action.ndim and action.item() is None else action.shape
    return ActionError(
        f"The policy returned {got}, but a {wanted} has shape {shape}. "
        "Declare another kind with @policy(action=..., plan_steps=..., headings=..., candidates=...)."
    )


def _generators(owner: Any) -> list[Any]:
    """The random generators that an object keeps as attributes."""
    kinds = np.random.Generator | np.random.RandomState | random.Random
    return [value for value in getattr(owner, "__dict__", {}).values() if isinstance(value, kinds)]


def _reseed(owner: Any, seed: int) -> None:
    if isinstance(space := getattr(owner, "action_space", None), spaces.Space):
        space.seed(seed)
    for number, value in enumerate(_generators(owner), 1):
        if isinstance(value, np.random.Generator):
            value.bit_generator.state = type(value.bit_generator)([seed, number]).state
        else:
            value.seed(seed ^ number)


def _parameters(function: Any) -> list[str]:
    """The names that a function takes, and "**" if it takes any."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # compiled functions have no signature
        return []
    return ["**" if each.kind == each.VAR_KEYWORD else each.name for each in parameters]


def _off_torch(action: Any) -> Any:
    """An action with its tensors, if it has any, as arrays."""
    if isinstance(action, tuple | list):
        return [_off_torch(member) for member in action]
    return action.detach().cpu().numpy() if hasattr(action, "detach") else action


def _as_batch(observation: Any) -> Any:
    if isinstance(observation, dict):
        return {name: part[None] for name, part in observation.items()}
    return observation[None]


def _layout(space: spaces.Space) -> Any:
    if isinstance(space, spaces.Dict):
        return {name: part.shape for name, part in space.items()}
    return f"Discrete({space.n})" if isinstance(space, spaces.Discrete) else space.shape
