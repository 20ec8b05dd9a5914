"""SB3 and sb3-contrib models, saved or live, as batched policies."""

import os
import pickle
import warnings
from pathlib import Path
from typing import Any

from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.utils import ConstantSchedule
from stable_baselines3.common.vec_env import VecNormalize

from olcl_gym.agents.callables import ModelPolicy
from olcl_gym.agents.declarations import declared_settings
from olcl_gym.agents.policy import Policy
from olcl_gym.agents.sb3 import stacking
from olcl_gym.agents.sb3.normalization import find_statistics, thaw, was_normalized
from olcl_gym.agents.sb3.saving import read_extras, settings_of
from olcl_gym.conventions import Array
from olcl_gym.engine.scene_observation import SceneObservation
from olcl_gym.engine.settings import Settings
from olcl_gym.errors import SettingsError, describe

# Pickled functions that only training needs, and that another Python may not be able to load.
_UNUSED = dict.fromkeys(
    ("learning_rate", "lr_schedule", "clip_range", "clip_range_vf", "exploration_schedule")
)


class Model:
    """An SB3 policy behind the `VecNormalize` and `VecFrameStack` that it was trained under."""

    def __init__(self, policy: BasePolicy, normalization: VecNormalize | None) -> None:
        self.policy, self.normalization = policy, normalization
        frame_space = stacking.single_frame_space(policy.observation_space)
        self._stacks = frame_space is not None
        self.observation_space = policy.observation_space if frame_space is None else frame_space
        self.action_space = policy.action_space
        # The two wrappers may come in either order, which the shape of the statistics shows.
        self._scales_stacks = normalization is not None and (
            stacking.single_frame_space(normalization.observation_space) is not None
        )

    def predict(
        self, observation: Any, state: Any, episode_start: Array, deterministic: bool
    ) -> tuple[Array, Any]:
        """SB3's `predict`, for a batch of the env's own observations."""
        if not self._stacks:
            return self.policy.predict(self._scaled(observation), state, episode_start, deterministic)
        stack, memory = state or (None, None)
        frame = observation if self._scales_stacks else self._scaled(observation)
        stack = stacking.push(stack, frame, self.policy.observation_space, episode_start.astype(bool))
        seen = self._scaled(stack) if self._scales_stacks else stack
        actions, memory = self.policy.predict(seen, memory, episode_start, deterministic)
        return actions, (stack, memory)

    def _scaled(self, observation: Any) -> Any:
        return observation if self.normalization is None else self.normalization.normalize_obs(observation)


def sb3_policy(spec: Path | BaseAlgorithm | BasePolicy, normalization: Any, declared: dict) -> Policy:
    """The policy of a file, a model, or a model's `policy`. See `load_model`."""
    files, statistics = [], None
    if isinstance(spec, Path):
        (policy, attributes), (settings, statistics), files = _read(spec), read_extras(spec), [spec]
    elif isinstance(spec, BaseAlgorithm):
        policy, attributes, settings = spec.policy, vars(spec), settings_of(spec)
        normalization = spec.get_vec_normalize_env() if normalization is None else normalization
    elif isinstance(spec, BasePolicy):
        policy, attributes, settings = spec, {}, {}
    else:
        raise SettingsError(f"A {type(spec).__name__} is no SB3 model or policy.")

    is_needed = was_normalized(attributes)
    if is_needed and normalization is None and statistics is None and isinstance(spec, Path):
        normalization = find_statistics(spec)
    if isinstance(normalization, str | os.PathLike):
        files.append(Path(normalization).expanduser())
        statistics = files[-1].read_bytes()
    elif normalization is not None:
        statistics = pickle.dumps(normalization)
    model = Model(policy, None if statistics is None else thaw(statistics, normalization or spec))
    is_known = attributes.get("_last_obs") is not None
    if is_needed and (model.normalization is None or (is_known and not model.normalization.norm_obs)):
        raise SettingsError(
            "This model was trained on observations that VecNormalize scaled, and has no statistics for "
            "them. Give its file instead, or call load_model(model, normalization=FILE)."
        )
    settings = settings | declared
    if isinstance(settings.get("observation"), dict):
        settings["observation"] = SceneObservation.from_json(settings["observation"])
    _check_spaces(model, settings)
    return ModelPolicy(model, declared_settings(model) | settings, files)


def _read(file: Path) -> tuple[BasePolicy, dict[str, Any]]:
    """Build only the policy. The file does not name its algorithm, whose buffers could take gigabytes."""
    try:
        attributes, weights, _ = load_from_zip_file(file, custom_objects=_UNUSED, device="cpu")
        assert attributes is not None
        kind, keywords = attributes["policy_class"], dict(attributes["policy_kwargs"])
        if attributes.get("use_sde"):
            keywords["use_sde"] = True
        if "n_delta" not in attributes:  # ARS alone has no optimiser
            keywords["lr_schedule"] = ConstantSchedule(0.0)
        policy = kind(attributes["observation_space"], attributes["action_space"], **keywords)
        policy.load_state_dict(weights["policy"])
    except Exception as error:
        raise SettingsError(
            f"Cannot load {file}: {describe(error)}. Classes of your own that it uses must be importable."
        ) from error
    return policy, attributes


def _check_spaces(model: Model, settings: dict[str, Any]) -> None:
    """Refuse a model that was trained under a wrapper that rescales. `attach` compares only shapes."""
    seen, done = model.policy.observation_space, model.action_space
    if isinstance(seen, spaces.Box) and not seen.is_bounded():
        raise SettingsError(
            "The model's observation_space is unbounded, unlike that of every `observation` setting. "
            "If a wrapper such as NormalizeObservation changed it, train with VecNormalize instead."
        )
    if isinstance(done, spaces.Box) and done.shape == (2,) and done != spaces.Box(-1, 1, (2,), done.dtype):
        raise SettingsError(f"The model's action_space is {done}, but action='control' runs from -1 to 1.")
    is_plan = isinstance(done, spaces.Box) and len(done.shape) in (2, 3)
    if is_plan and "plan_dt" not in settings:
        warnings.warn(
            f"The model does not say how far apart its poses are, so plan_dt={Settings.plan_dt} is assumed. "
            "Save it with olcl_gym.agents.sb3.save_model.",
            stacklevel=2,
        )
