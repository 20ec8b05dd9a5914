"""The Leaderboard agent that hands each tick to the env and applies the control that comes back."""

from __future__ import annotations

from typing import Any

import carla
import numpy as np
import olcl_actors
import olcl_map
import olcl_wire
from leaderboard.autoagents.autonomous_agent import AutonomousAgent, Track


def get_entry_point() -> str:
    return "Bridge"


class Bridge(AutonomousAgent):
    """One route's link to the env. The first tick also carries the route and the map around it."""

    def set_global_plan(self, plan_gps: list[Any], plan_world: list[Any]) -> None:
        self._route = np.array(
            [
                [
                    *olcl_actors.xyz(pose.location),
                    *olcl_actors.angles(pose.rotation),
                    *(gps["lat"], gps["lon"], command.value),
                ]
                for (gps, _), (pose, command) in zip(plan_gps, plan_world)
            ]
        )

    def setup(self, _config: str) -> None:
        self._env = olcl_wire.Wire.inherited()
        settings = self._env.receive()
        self._sensors, self.track = settings["sensors"], Track(settings["track"])
        self._actors = olcl_actors.Actors(self.hero_actor, self._route[:, :3], olcl_map.MARGIN)
        road = olcl_map.survey(self.hero_actor.get_world().get_map(), self._route[:, :3])
        self._is_step = True  # every second tick is a step of the env's 10 Hz world
        self._scene = {"route": self._route, "road": road}

    def sensors(self) -> list[dict[str, Any]]:
        return self._sensors

    def run_step(self, data: dict[str, Any], seconds: float) -> Any:
        tick = {
            "time": seconds,
            "sensors": {name: value for name, (_, value) in data.items()},
            "motion": self.get_metric_info(),
            "boxes": [self._actors.ego(), *(self._actors.others() if self._is_step else ())],
        }
        self._is_step = not self._is_step
        self._env.send({**tick, **self._scene})
        self._scene = {}
        control = self._env.receive()["control"]
        if control is None:
            # The evaluator then scores what has been driven, and clears the world.
            raise RuntimeError("olcl-gym ended this route early")
        return carla.VehicleControl(**control)
