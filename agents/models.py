"""Saved models, SB3 models and torch modules, as policies. Only what a model needs is imported."""

import os
import pkgutil
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from olcl_gym.agents.callables import BatchedPolicy
from olcl_gym.agents.policy import Policy
from olcl_gym.errors import SettingsError, needing_extra

MODEL_NAMES = ("model.zip", "model.pt")  # in a folder that `olcl train` wrote
_SB3, _TORCH = "olcl_gym.agents.sb3.loading", "olcl_gym.agents.modules"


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


def load_model(spec: Any, normalization: Any = None, **declared: Any) -> Policy:
    """Make a policy of a model. SB3's files, unlike scenario files, can run code when they are loaded.

    Args:
        spec: A file that SB3, `torch.jit` or `olcl train` saved, a training folder, an SB3 model or policy,
            or a torch module.
        normalization: An SB3 model's `VecNormalize`, or its file, where that cannot be found unaided.
        declared: `action`, `observation`, `plan_steps`, `plan_dt` or `batched`, where the model does not say.
    """
    if isinstance(spec, str | os.PathLike):
        spec = _model_file(Path(spec).expanduser())
        is_sb3 = "policy.pth" in _entries(spec)
    else:
        is_sb3 = any(kind.__module__.startswith("stable_baselines3.") for kind in type(spec).__mro__)
    if normalization is not None and not is_sb3:
        raise SettingsError("normalization is for SB3 models. A torch module must scale its own input.")
    with needing_extra("train"):
        if is_sb3:
            return pkgutil.resolve_name(f"{_SB3}:sb3_policy")(spec, normalization, declared)
        return pkgutil.resolve_name(f"{_TORCH}:module_policy")(spec, declared)


def _model_file(path: Path) -> Path:
    for file in (path, Path(f"{path}.zip"), *(path / name for name in MODEL_NAMES)):
        if file.is_file():
            return file
    if path.is_dir():
        raise SettingsError(f"{path} holds no {' or '.join(MODEL_NAMES)}. Give the model's own file.")
    raise SettingsError(f"There is no model {path}.")


def _entries(file: Path) -> list[str]:
    try:
        with zipfile.ZipFile(file) as archive:
            return archive.namelist()
    except zipfile.BadZipFile:
        raise SettingsError(
            f"{file} is damaged, or is no model. Give a file that SB3, torch.jit or `olcl train` saved."
        ) from None
