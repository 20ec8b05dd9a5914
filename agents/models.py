"""Saved models, SB3 models and torch modules, as policies. Only what a model needs is imported."""

import os
from pathlib import Path
from typing import Any

from olcl_gym.agents.archives import checked_entries
from olcl_gym.agents.declarations import comes_from
from olcl_gym.agents.policy import Policy
from olcl_gym.errors import SettingsError, needing_extra

MODEL_NAMES = ("model.zip", "model.pt")  # in a folder that `olcl train` wrote


def load_model(spec: Any, normalization: Any = None, **declared: Any) -> Policy:
    """Make a policy of a model. SB3's files, unlike scenario files, can run code when they are loaded.

    Args:
        spec: A file that SB3, `torch.jit` or `olcl train` saved, a training folder, an SB3 model or policy,
            or a torch module.
        normalization: An SB3 model's `VecNormalize`, or its file, where that cannot be found unaided.
        declared: `action`, `observation`, `plan_steps`, `plan_dt` or `batched`, where the model does not say.
    """
    if isinstance(spec, str | os.PathLike):
        spec = model_file(Path(spec).expanduser())
        is_sb3 = "policy.pth" in checked_entries(spec)
    else:
        is_sb3 = comes_from(spec, "stable_baselines3")
    if normalization is not None and not is_sb3:
        raise SettingsError("normalization is for SB3 models. A torch module must scale its own input.")
    with needing_extra("train"):
        if is_sb3:
            from olcl_gym.agents.sb3.loading import sb3_policy

            return sb3_policy(spec, normalization, declared)
        from olcl_gym.agents.modules import module_policy

        return module_policy(spec, declared)


def model_file(path: Path) -> Path:
    """The file that a path to a model, or to its training folder, stands for."""
    for file in (path, Path(f"{path}.zip"), *(path / name for name in MODEL_NAMES)):
        if file.is_file():
            return file
    if path.is_dir():
        raise SettingsError(f"{path} holds no {' or '.join(MODEL_NAMES)}. Give the model's own file.")
    raise SettingsError(f"There is no model {path}.")
