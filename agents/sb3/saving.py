"""An SB3 model, its env settings and its normalisation, in one file that SB3 itself can still load."""

import io
import json
import os
import pickle
import zipfile
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm

from olcl_gym.engine.scene_observation import as_scene_observation
from olcl_gym.engine.settings import POLICY_SETTINGS
from olcl_gym.errors import SettingsError
from olcl_gym.files import writing

FORMAT_VERSION = 1
SETTINGS_ENTRY, NORMALIZATION_ENTRY = "olcl.json", "vecnormalize.pkl"


def save_model(model: BaseAlgorithm, path: str | os.PathLike) -> None:
    """As `model.save`, adding the settings of the model's env and its `VecNormalize` statistics."""
    settings = settings_of(model)
    if not settings:
        raise SettingsError(
            "save_model needs a model whose env is an olcl-gym env. Call model.set_env first."
        )
    if not isinstance(settings["observation"], str) and (
        view := as_scene_observation(settings["observation"])
    ):
        settings["observation"] = view.to_json()
    buffer = io.BytesIO()
    model.save(buffer)
    with zipfile.ZipFile(buffer, "a") as archive:
        archive.writestr(SETTINGS_ENTRY, json.dumps({"format_version": FORMAT_VERSION, "env": settings}))
        if (normalization := model.get_vec_normalize_env()) is not None:
            archive.writestr(NORMALIZATION_ENTRY, pickle.dumps(normalization))
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    with writing(path if path.suffix == ".zip" else Path(f"{path}.zip")) as file:
        file.write(buffer.getvalue())


def read_extras(file: Path) -> tuple[dict[str, Any], bytes | None]:
    """The env settings and the pickled `VecNormalize` in a model's file, as far as it has them."""
    with zipfile.ZipFile(file) as archive:
        names = archive.namelist()
        if SETTINGS_ENTRY not in names:
            return {}, None
        saved = json.loads(archive.read(SETTINGS_ENTRY))
        if saved["format_version"] != FORMAT_VERSION:
            raise SettingsError(
                f"{file} has format version {saved['format_version']}, and this release reads "
                f"{FORMAT_VERSION}. Use the release that wrote it, or train again."
            )
        return saved["env"], archive.read(NORMALIZATION_ENTRY) if NORMALIZATION_ENTRY in names else None


def settings_of(model: BaseAlgorithm) -> dict[str, Any]:
    """The settings that fix the spaces of a model's env. Empty if it has no env of ours to ask."""
    env = model.get_env()
    if env is None or getattr(env.unwrapped, "closed", False) or not env.has_attr("settings"):
        return {}
    settings = env.get_attr("settings", 0)[0]
    return {name: getattr(settings, name) for name in POLICY_SETTINGS}
