"""Host one Leaderboard agent: construct it for each route, and answer each tick with its control.

An error ends this process, and its traceback is what the policy adapter reports.

Usage: olcl_host.py AGENT.py
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

import carla
import numpy as np
import olcl_agent_base
import olcl_wire
import olcl_world


class Host:
    """Each public method answers the request of that name."""

    def __init__(self, agent_file: Path) -> None:
        self._world = olcl_world.World()
        if not _serve_world(self._world):
            _install_base_class()
        sys.path.insert(0, str(agent_file.parent))
        module = importlib.import_module(agent_file.stem)
        self._agent_class = getattr(module, module.get_entry_point())
        self._agent: Any = None

    def start(self, route: np.ndarray, config: str, plan_paths: list[str]) -> dict[str, Any]:
        """Set up a new agent, in the order that the evaluator does."""
        self.stop()
        self._world.begin(route)
        self._agent = self._agent_class("localhost", 0, 0)
        self._agent.set_global_plan(*_global_plan(route))
        self._agent.setup(config)
        self._plan_paths = [path.split(".") for path in plan_paths]
        self._last_plan: tuple[Any, Any] = (None, None)
        rig = self._agent.sensors()
        self._world.mount(rig)
        return {"sensors": rig, "track": self._agent.track.value}

    def step(self, time: float, sensors: dict[str, Any], motion: dict[str, Any]) -> dict[str, Any]:
        self._agent._olcl_motion = self._world.ego.motion = motion
        for value in sensors.values():
            if isinstance(value, dict) and "speed" in value:
                value["speed"] = np.float64(value["speed"])  # as the Leaderboard's is: UniAD calls its astype
        frame = round(time * 20)
        control = self._agent.run_step({name: (frame, value) for name, value in sensors.items()}, time)
        pedals = [control.throttle, control.steer, control.brake, control.reverse, control.hand_brake]
        return {"pedals": np.array(pedals, float), "plan": self._new_plan()}

    def stop(self) -> dict[str, Any]:
        if self._agent is not None:
            try:
                self._agent.destroy()
            except Exception:  # the evaluator does not hold this against the next route either
                traceback.print_exc()
            self._agent = None
        return {}

    def _new_plan(self) -> np.ndarray | None:
        """The (n, 2) plan made in this tick, or None if the agent has made none or kept its last."""
        if not self._plan_paths:
            return None
        try:
            parts = [_look_up(self._agent, path) for path in self._plan_paths]
        except (AttributeError, KeyError):
            return None
        plan = np.vstack([np.array(part, float)[..., :2] for part in parts])
        last_part, last_plan = self._last_plan
        self._last_plan = (parts[0], plan)
        return None if parts[0] is last_part and np.array_equal(plan, last_plan) else plan


def _look_up(value: Any, path: list[str]) -> Any:
    for name in path:
        value = value[name] if isinstance(value, dict) else getattr(value, name)
    return value


def _global_plan(route: np.ndarray) -> tuple[list[Any], list[Any]]:
    gps, world = [], []
    for x, y, z, pitch, roll, yaw, latitude, longitude, code in route.tolist():
        command = olcl_agent_base.RoadOption(int(code))
        gps.append(({"lat": latitude, "lon": longitude, "z": z}, command))
        world.append((carla.Transform(carla.Location(x, y, z), carla.Rotation(pitch, yaw, roll)), command))
    return gps, world


def _serve_world(world: olcl_world.World) -> bool:
    """Put this world behind `CarlaDataProvider`, and say whether the Leaderboard's base class imports.

    The base class on the import path is preferred to ours, since an agent's own fork may have changed it.
    """
    try:
        provider = importlib.import_module("srunner.scenariomanager.carla_data_provider")
        provider.CarlaDataProvider._world = world
        importlib.import_module("leaderboard.autoagents.autonomous_agent")
    except ImportError:
        return False
    return True


def _install_base_class() -> None:
    """Put our base class in place of the Leaderboard's, whose other modules stay importable."""
    for name in ("leaderboard", "leaderboard.autoagents"):
        real = importlib.util.find_spec(name)
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = list(real.submodule_search_locations or []) if real else []
    sys.modules["leaderboard.autoagents.autonomous_agent"] = olcl_agent_base
    vars(sys.modules["leaderboard"])["autoagents"] = sys.modules["leaderboard.autoagents"]
    vars(sys.modules["leaderboard.autoagents"])["autonomous_agent"] = olcl_agent_base


def main() -> None:
    adapter = olcl_wire.Wire.inherited()
    host = Host(Path(sys.argv[1]))
    requests: dict[str, Any] = {"start": host.start, "step": host.step, "stop": host.stop}
    while True:
        request = adapter.receive()
        adapter.send(requests[request.pop("request")](**request))


if __name__ == "__main__":
    main()
