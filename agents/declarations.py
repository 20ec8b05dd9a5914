"""Find out which env settings a user's policy needs, from its attributes and its spaces."""

from types import FunctionType
from typing import Any

from gymnasium import spaces

from olcl_gym.engine.scene_observation import SceneObservation
from olcl_gym.engine.settings import POLICY_SETTINGS

DECLARATIONS = (*POLICY_SETTINGS, "batched")
_TYPES = {
    "action": str,
    "observation": str | SceneObservation | FunctionType,
    "plan_steps": int,
    "plan_dt": float | int,
    "candidates": int,
    **dict.fromkeys(("headings", "rear_axle", "batched"), bool),
}


def declared_settings(spec: Any) -> dict[str, Any]:
    """What an object says that it needs. Its attributes override its `env_settings`, and those its spaces."""
    return _space_settings(spec) | dict(getattr(spec, "env_settings", {})) | attribute_settings(spec)


def attribute_settings(spec: Any) -> dict[str, Any]:
    """The settings that an object has as attributes, such as those that the `policy` decorator sets."""
    # An object may keep its last action in an attribute `action`, so only values of the right type count.
    values = {name: getattr(spec, name, None) for name in _TYPES}
    return {name: value for name, value in values.items() if isinstance(value, _TYPES[name])}


def comes_from(spec: Any, library: str) -> bool:
    """Whether the object is an instance of one of a library's classes. This does not import the library."""
    return any(kind.__module__.partition(".")[0] == library for kind in type(spec).__mro__)


def _space_settings(spec: Any) -> dict[str, Any]:
    observations, actions = getattr(spec, "observation_space", None), getattr(spec, "action_space", None)
    settings: dict[str, Any] = {}
    if isinstance(observations, spaces.Dict):
        settings["observation"] = "scene" if "ego_history" in observations.spaces else "dict"
    elif isinstance(observations, spaces.Box) and len(observations.shape) == 3:
        settings["observation"] = "bev"
    if isinstance(actions, spaces.Discrete):
        settings["action"] = "discrete"
    elif isinstance(actions, spaces.Box) and len(actions.shape) in (2, 3):
        *candidates, steps, columns = actions.shape
        settings |= {"action": "trajectory", "plan_steps": steps}
        if candidates:
            settings["candidates"] = candidates[0]
        if columns - len(candidates) == 2:  # the last column of a candidate is its score
            settings["headings"] = False
    return settings
