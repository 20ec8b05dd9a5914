"""One route under the official evaluator, tick by tick."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from olcl_gym.backends.bench2drive.installation import Installation
from olcl_gym.backends.bench2drive.processes import GUEST, Guest
from olcl_gym.backends.bench2drive.rig import Sensor, track_of
from olcl_gym.backends.bench2drive.server import Server
from olcl_gym.bench2drive.routes import BenchmarkRoute

Tick = dict[str, Any]  # time, sensors, motion and boxes, as the bridge sends them; first also route and road

TICK = 0.05  # s
MAX_TICKS = 4000  # after which the evaluator ends a route
SIMULATION_CRASHED = "Failed - Simulation crashed"
# The evaluator's watchdog would end a route whenever the user pauses between steps, so it is set to two
# weeks, and hangs are timed on our side of the socket.
_NEVER = 14 * 24 * 3600
_SKIPPED = re.compile(r"(?:Skipping|Ignoring) scenario .*")


@dataclass(frozen=True)
class EvaluatorSettings:
    """What all of an env's routes share."""

    installation: Installation
    route_file: Path
    sensors: Sequence[Sensor]
    traffic_seed: int
    timeout: float  # s for the longest silence: loading a town, or one tick


class RouteRun:
    """An evaluator process that runs a single route, so that no route depends on those before it.

    Methods raise `ProcessError` if the evaluator or the server dies or hangs.
    """

    def __init__(
        self, settings: EvaluatorSettings, route: BenchmarkRoute, server: Server, scratch: Path, logs: Path
    ):
        self._settings, self._server = settings, server
        self._checkpoint = scratch / "checkpoint.json"
        self._checkpoint.unlink(missing_ok=True)
        self.record: dict[str, Any] | None = None  # the official one, once the route is over
        installation = settings.installation
        flags = {
            "host": server.host,
            "traffic-manager-port": server.traffic_manager_port,
            "traffic-manager-seed": settings.traffic_seed,
            "routes": settings.route_file,
            "routes-subset": route.id,
            "agent": GUEST / "olcl_bridge.py",
            "track": track_of(settings.sensors),
            "timeout": _NEVER,
            "checkpoint": self._checkpoint,
            "debug-checkpoint": scratch / "live.txt",
        }
        self._evaluator = Guest(
            "The evaluator",
            installation.python,
            ["olcl_evaluator.py", "--port", str(server.port), *(f"--{k}={v}" for k, v in flags.items())],
            log=logs / f"route_{quote(route.id, safe='')}.log",
            cwd=installation.root,
            paths=installation.import_paths,
            variables={
                "CARLA_ROOT": str(installation.carla_root),
                "SCENARIO_RUNNER_ROOT": str(installation.root / "scenario_runner"),
                "SAVE_PATH": str(scratch),  # as in the official scripts: it admits the Zoo's overhead camera
            },
            timeout=settings.timeout,
        )

    def begin(self) -> Tick:
        """Wait for the town to load, and return the first tick."""
        sensors = self._settings.sensors
        tick = self._exchange({"sensors": sensors, "track": track_of(sensors)})
        if tick is None:
            assert self.record
            raise self._evaluator.failure(f"ended the route before its first tick ({self.record['status']})")
        return tick

    def apply(self, pedals: Sequence[float]) -> Tick | None:
        """Drive one tick on throttle, steer, brake and, if given, reverse and hand brake. None at the end."""
        control: dict[str, float] = dict(
            zip(("throttle", "steer", "brake"), map(float, pedals), strict=False)
        )
        control.update(zip(("reverse", "hand_brake"), map(bool, pedals[3:]), strict=False))
        return self._exchange({"control": control})

    def abandon(self) -> None:
        """End the route here. The evaluator scores what was driven, as for an agent that crashed."""
        self._exchange({"control": None})

    def skipped_scenarios(self) -> list[str]:
        """The evaluator drives on without a scenario that it cannot build, and only its log says so."""
        return _SKIPPED.findall(self._evaluator.output())

    def stop(self) -> None:
        self._evaluator.stop()

    def _exchange(self, message: dict[str, Any]) -> Tick | None:
        tick = self._evaluator.ask(message, self._server.check)
        if tick is None:
            self.stop()
            self.record = self._read_record()
            if self.record is None or self.record["status"] in ("Failed", SIMULATION_CRASHED):
                self._server.check()
                raise self._evaluator.failure("crashed")
        return tick

    def _read_record(self) -> dict[str, Any] | None:
        try:
            return json.loads(self._checkpoint.read_bytes())["_checkpoint"]["records"][0]
        except (FileNotFoundError, ValueError, IndexError):
            return None


def unscored_record(route: BenchmarkRoute, status: str) -> dict[str, Any]:
    """A record in the official form, for a route on which the evaluator could write none."""
    return {
        "index": 0,
        "route_id": f"RouteScenario_{route.id}_rep0",
        "scenario_name": f"{route.scenario_type}_1",
        "weather_id": None,
        "save_name": f"RouteScenario_{route.id}_rep0",
        "status": status,
        "num_infractions": 0,
        "infractions": {},
        "scores": {"score_route": 0, "score_penalty": 0, "score_composed": 0},
        "meta": {"route_length": 0, "duration_game": 0, "duration_system": 0},
        "town_name": route.town,
    }
