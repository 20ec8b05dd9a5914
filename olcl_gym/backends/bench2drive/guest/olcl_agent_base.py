"""What a hosted agent gets as `leaderboard.autoagents.autonomous_agent` when its Python cannot import that.

This base class has the same interface, needs none of the Leaderboard's requirements, and is told the
ego's motion with each tick.
"""

from __future__ import annotations

import math
from enum import Enum, IntEnum
from typing import Any, Sequence

PLAN_SPACING = 50.0  # m between the points of the plan that agents get, where the command stays the same

Track = Enum("Track", {name: name for name in ("SENSORS", "MAP", "SENSORS_QUALIFIER", "MAP_QUALIFIER")})  # type: ignore[misc]


class RoadOption(IntEnum):
    """CARLA's route commands."""

    VOID = -1
    LEFT = 1
    RIGHT = 2
    STRAIGHT = 3
    LANEFOLLOW = 4
    CHANGELANELEFT = 5
    CHANGELANERIGHT = 6


def thin_route(points: Sequence[Any], commands: Sequence[int]) -> list[int]:
    """The indices that the Leaderboard keeps of a dense route: the ends, new commands and every 50 m."""
    changes_lane = [command >= RoadOption.CHANGELANELEFT for command in commands]
    kept, travelled = [0], 0.0
    for i in range(1, len(points)):
        new_command = commands[i] != commands[i - 1] and not changes_lane[i - 1]
        if changes_lane[i] or new_command or travelled > PLAN_SPACING or i == len(points) - 1:
            kept.append(i)
            travelled = 0.0
        else:
            travelled += math.dist(points[i], points[i - 1])
    return kept


class AutonomousAgent:
    """The base class of Leaderboard agents."""

    def __init__(self, carla_host: str, carla_port: int, debug: bool = False) -> None:
        self.track = Track("SENSORS")
        self.wallclock_t0 = None
        self._global_plan: list[Any] | None = None
        self._global_plan_world_coord: list[Any] | None = None
        self._olcl_motion: dict[str, list[float]] = {}

    def setup(self, path_to_conf_file: str) -> None:
        """Load the agent's model."""

    def sensors(self) -> list[dict[str, Any]]:
        return []

    def run_step(self, input_data: dict[str, Any], timestamp: float) -> Any:
        raise NotImplementedError("the agent has no run_step")

    def destroy(self) -> None:
        """Free the agent's model."""

    def set_global_plan(self, global_plan_gps: list[Any], global_plan_world_coord: list[Any]) -> None:
        poses, commands = zip(*global_plan_world_coord)
        kept = thin_route([(p.location.x, p.location.y, p.location.z) for p in poses], commands)
        self._global_plan = [global_plan_gps[i] for i in kept]
        self._global_plan_world_coord = [global_plan_world_coord[i] for i in kept]
        self._plan_gps_HACK = global_plan_gps

    def get_metric_info(self) -> dict[str, list[float]]:
        return dict(self._olcl_motion)
