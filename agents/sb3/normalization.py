"""Find the `VecNormalize` statistics that a model was trained with, or tell that they are missing.

SB3 saves them apart from the model, and a model without them still drives, badly. Its file does keep
the last observation that it saw, though, and a normalised observation is easy to tell from a real one.
"""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from olcl_gym.agents.sb3.stacking import latest_frame, single_frame_space
from olcl_gym.errors import SettingsError, describe
from olcl_gym.sim.observe import LAYOUT, SHAPES, SIZE, SLICES

_CHECKPOINT = re.compile(r"(.*)_(\d+_steps)")  # how SB3's CheckpointCallback names a model


def was_normalized(attributes: dict[str, Any]) -> bool:
    """Whether the model with these attributes was trained on normalised observations."""
    seen = attributes.get("_last_obs")
    if attributes.get("_last_original_obs") is None:
        return False
    if seen is None:
        # Loading a model with a new env clears `_last_obs`. An on-policy model has `_last_original_obs` only
        # under VecNormalize, but an off-policy model always has it, so there it proves nothing.
        return "buffer_size" not in attributes
    frame_space = single_frame_space(attributes["observation_space"])
    return looks_normalized(seen if frame_space is None else latest_frame(seen, frame_space))


def looks_normalized(seen: Any) -> bool:
    """Whether a batch of observations is scaled. Real ones hold unit vectors, and flags of 0 or 1."""
    if not isinstance(seen, dict):
        if seen.shape[1:] != (SIZE,):
            return seen.ndim == 4 and seen.dtype != np.uint8
        seen = {name: seen[:, SLICES[name]].reshape(-1, *shape) for name, shape in SHAPES.items()}
    direction = np.hypot(_column(seen, "ego", "route_cos"), _column(seen, "ego", "route_sin"))
    flags = [_column(seen, part, "present").ravel() for part in ("objects", "light", "stop_sign")]
    return not (np.allclose(direction, 1, atol=1e-4) and np.isin(np.concatenate(flags), (0, 1)).all())


def find_statistics(model: Path) -> Path:
    """The file of statistics that is named after a model, or else the only one that no model claims."""
    near = sorted({*model.parent.glob("*.pkl"), *model.with_suffix("").glob("*.pkl")})
    found = [file for file in near if _holds_statistics(file)]
    models = {model, *model.parent.glob("*.zip")}
    owners = {file: _owner(file, models) for file in found}
    own = [file for file in found if owners[file] == model] or [file for file in found if not owners[file]]
    if len(own) != 1:
        problem = f"are one of {', '.join(file.name for file in own)}" if own else "are not beside it"
        raise SettingsError(
            f"{model} was trained on observations that VecNormalize scaled, and its statistics {problem}. "
            f"Save the right ones as {model.with_name(model.stem + '_vecnormalize.pkl')}."
        )
    return own[0]


def thaw(pickled: bytes, source: object) -> VecNormalize:
    """Unpickle a `VecNormalize` with no env, which can normalise observations and be pickled again."""
    try:
        normalization = pickle.loads(pickled) if b"VecNormalize" in pickled[:256] else None
    except Exception as error:  # a damaged pickle can raise anything
        raise SettingsError(
            f"The VecNormalize statistics in {source} are damaged ({describe(error)}). Save them again."
        ) from error
    if not isinstance(normalization, VecNormalize):
        raise SettingsError(f"{source} holds no VecNormalize statistics.")
    vars(normalization).update(class_attributes={}, returns=None)  # pickling deletes these two
    return normalization


def _column(observations: dict[str, Any], part: str, name: str) -> Any:
    return observations[part][..., LAYOUT[part][1].index(name)]


def _holds_statistics(file: Path) -> bool:
    """Whether a file is a pickled `VecNormalize`. It is not unpickled, since that could run its code."""
    with file.open("rb") as stream:
        return b"VecNormalize" in stream.read(256)


def _owner(statistics: Path, models: set[Path]) -> Path | None:
    """The model that a file is named after. Of `ppo` and `ppo_2`, the second owns `ppo_2_stats.pkl`."""
    name = statistics.stem.replace("_vecnormalize_", "_")
    if _CHECKPOINT.fullmatch(name):
        return statistics.with_name(f"{name}.zip")
    named = [
        model
        for model in models
        if statistics.parent == model.with_suffix("")
        or re.search(rf"(^|[\W_]){re.escape(model.stem)}($|[\W_])", name)
    ]
    return max(named, key=lambda model: len(model.stem), default=None)
