"""Record a live drive as a clip, which `OpenLoopReplay` and `open_scenarios` read."""

import gzip
import itertools
import json
import math
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from olcl_gym.backends.bench2drive import rig
from olcl_gym.backends.bench2drive.clip_sensors import calibration, camera_folder
from olcl_gym.backends.bench2drive.evaluator import Tick
from olcl_gym.backends.bench2drive.rig import Sensor
from olcl_gym.bench2drive.routes import BenchmarkRoute
from olcl_gym.scenarios.readers.carla.clips import GNSS_AT, SURVEY_FILE, ego_matrix

JPEG_QUALITY = 20  # the data set's


class ClipRecorder:
    """Writes into a hidden folder, which gets the clip's name when the route is over."""

    def __init__(self, folder: Path, route: BenchmarkRoute, sensors: Sequence[Sensor], first: Tick) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._route = route
        self._path = Path(tempfile.mkdtemp(prefix=".recording_", dir=folder))
        self._cameras = {sensor["id"]: sensor for sensor in sensors if sensor["type"] == rig.CAMERA}
        self._waypoints = {
            "near": rig.NextPoint(first["route"]),
            "far": rig.NextPoint(rig.thinned(first["route"])),
        }
        self._frames = 0
        for name in ("anno", *map(camera_folder, self._cameras)):
            (self._path / name).mkdir(parents=True)
        _write_json(self._path / SURVEY_FILE, first["road"])

    def add(self, tick: Tick, pedals: Sequence[float]) -> None:
        """Write a frame, with the control that led to it."""
        name = f"{self._frames:05}"
        for camera in self._cameras:
            _, image = cv2.imencode(".jpg", tick["sensors"][camera], [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
            (self._path / camera_folder(camera) / f"{name}.jpg").write_bytes(image.tobytes())
        _write_json(self._path / "anno" / f"{name}.json.gz", self._annotation(tick, pedals))
        self._frames += 1

    def _annotation(self, tick: Tick, pedals: Sequence[float]) -> dict[str, Any]:
        annotation: dict[str, Any] = {"bounding_boxes": tick["boxes"]}
        ego, motion, pose = tick["boxes"][0], tick["motion"], ego_matrix(annotation)
        x, y, _, _ = pose @ [GNSS_AT, 0, 0, 1]
        for which, next_point in self._waypoints.items():
            point = next_point([x, y])
            annotation |= {f"x_command_{which}": point[0], f"y_command_{which}": point[1]}
            annotation[f"command_{which}"] = int(point[rig.COMMAND])
        felt = np.add(motion["acceleration"], [0, 0, 9.81]) @ pose[:3, :3]  # as an IMU measures it
        return annotation | {
            "x": x,
            "y": y,
            "theta": math.radians(ego["rotation"][2] + 90) % math.tau,
            "speed": ego["speed"],
            "acceleration": felt.tolist(),
            "angular_velocity": np.radians(motion["angular_velocity"]).tolist(),
            **dict(zip(("throttle", "steer", "brake"), map(float, pedals), strict=False)),
            "sensors": {name: calibration(camera) for name, camera in self._cameras.items()},
        }

    def finish(self, weather: str | None) -> Path:
        """Name the clip as the data set does, with a number if that name is taken."""
        route = self._route
        name = re.sub(r"\W", "_", f"{route.scenario_type}_{route.town}_Route{route.id}_Weather{weather}")
        names = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
        return self._path.rename(next(path for path in map(self._path.with_name, names) if not path.exists()))

    def discard(self) -> None:
        shutil.rmtree(self._path, ignore_errors=True)


def _write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_bytes(gzip.compress(json.dumps(content).encode(), compresslevel=3))
