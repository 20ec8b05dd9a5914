"""Bench2DriveZoo's agents by name."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from olcl_gym.agents.leaderboard.adapter import AgentSettings, LeaderboardAgent
from olcl_gym.errors import SettingsError
from olcl_gym.files import PathLike, absolute
from olcl_gym.scenarios.readers.carla.clips import GNSS_AT

LIDAR_AT = -0.39  # m ahead of the car's origin


@dataclass(frozen=True)
class _Preset:
    agent: str  # its file, within the Zoo
    branch: str  # of the Zoo
    model_config: str | None  # within the Zoo
    plan: tuple[str, ...]
    plan_points: int
    plan_origin: float


def _on_mmcv(agent: str, model_config: str) -> _Preset:
    return _Preset(
        f"team_code/{agent}_b2d_agent.py", "uniad/vad", model_config, ("pid_metadata.plan",), 6, LIDAR_AT
    )


def _on_tcp(agent: str) -> _Preset:
    points = tuple(f"pid_metadata.wp_{number}" for number in (1, 2, 3, 4))
    return _Preset(f"team_code/{agent}_b2d_agent.py", "tcp/admlp", None, points, 4, GNSS_AT)


_PRESETS = {
    "uniad": _on_mmcv("uniad", "adzoo/uniad/configs/stage2_e2e/base_e2e_b2d.py"),
    "uniad-tiny": _on_mmcv("uniad", "adzoo/uniad/configs/stage2_e2e/tiny_e2e_b2d.py"),
    "vad": _on_mmcv("vad", "adzoo/vad/configs/VAD/VAD_base_e2e_b2d.py"),
    "tcp": _on_tcp("tcp"),
    "admlp": _on_tcp("admlp"),
}


def load_agent(spec: str) -> LeaderboardAgent:
    """The agent that `uniad:CHECKPOINT` (or another preset) or `leaderboard:AGENT.py[+CONFIG]` names."""
    name, _, rest = spec.partition(":")
    if name == "leaderboard":
        file, plus, config = rest.partition(".py+")
        return LeaderboardAgent(AgentSettings(file + plus[:-1], config, variables={"IS_BENCH2DRIVE": "True"}))
    return LeaderboardAgent(preset(name, rest))


def preset(name: str, checkpoint: PathLike, zoo: PathLike | None = None, **changes: Any) -> AgentSettings:
    """The settings of one of the Zoo's agents.

    Args:
        name: uniad, uniad-tiny, vad, tcp or admlp.
        checkpoint: Its weights.
        zoo: The Bench2DriveZoo checkout. By default, the one that holds the checkpoint, or $BENCH2DRIVE_ZOO.
        **changes: `AgentSettings` to replace. `variables` are added to the preset's.
    """
    if name not in _PRESETS:
        raise SettingsError(f"Unknown agent {name!r}. Choose from {', '.join(_PRESETS)}.")
    chosen, weights = _PRESETS[name], absolute(checkpoint)
    if not weights.is_file():
        raise SettingsError(f"There is no checkpoint {str(checkpoint)!r}. Write {name}:PATH/TO/WEIGHTS.")
    folder = _find_zoo(chosen, [zoo] if zoo else [*weights.parents, os.environ.get("BENCH2DRIVE_ZOO")])
    parts = [str(folder / chosen.model_config), str(weights)] if chosen.model_config else [str(weights)]
    if any("+" in part for part in parts):
        raise SettingsError(
            f"The Zoo's agents split their config at '+'. Move {' and '.join(parts)} to a path without one."
        )
    settings = AgentSettings(
        folder / chosen.agent,
        "+".join(parts),
        cwd=folder.parent,
        paths=(folder.parent, folder) if chosen.model_config else (folder,),
        variables={"IS_BENCH2DRIVE": "True", "PLANNER_TYPE": "only_traj", **changes.pop("variables", {})},
        plan=chosen.plan,
        plan_points=chosen.plan_points,
        plan_origin=chosen.plan_origin,
    )
    return dataclasses.replace(settings, **changes)


def _find_zoo(chosen: _Preset, places: list[PathLike | None]) -> Path:
    folders = (absolute(place) for place in places if place)
    folder = next((folder for folder in folders if (folder / chosen.agent).is_file()), None)
    if folder is None:
        raise SettingsError(
            f"Found no {chosen.agent}. Keep the checkpoint inside a checkout of Bench2DriveZoo's "
            f"{chosen.branch} branch, or set BENCH2DRIVE_ZOO to one."
        )
    if chosen.model_config and folder.name != "Bench2DriveZoo":
        raise SettingsError(
            f"This agent imports itself from Bench2DriveZoo, so {folder} must have that name."
        )
    return folder
