"""Sensor rigs in the Leaderboard's notation, and the `sensors` observation."""

import math
import string
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from olcl_gym.backends.bench2drive.guest.olcl_agent_base import thin_route
from olcl_gym.conventions import Array
from olcl_gym.errors import SettingsError
from olcl_gym.kernels.polylines import arc_lengths
from olcl_gym.scenarios.readers.carla.boxes import COMMAND, pose_matrix

Sensor = dict[str, Any]

CAMERA, GNSS, IMU = "sensor.camera.rgb", "sensor.other.gnss", "sensor.other.imu"
SPEEDOMETER, OPENDRIVE = "sensor.speedometer", "sensor.opendrive_map"
LIDAR, RADAR = "sensor.lidar.ray_cast", "sensor.other.radar"
MOUNT = ("x", "y", "z", "roll", "pitch", "yaw")
MOTION = ("acceleration", "angular_velocity", "forward_vector", "right_vector", "location", "rotation")
MOST_CAMERAS = 8  # that the Leaderboard admits
LEGAL_RADIUS = 3.0  # m from the car: the Leaderboard admits sensors further out only for making videos

_SETTINGS = {
    CAMERA: (*MOUNT, "width", "height", "fov"),
    LIDAR: MOUNT,
    RADAR: (*MOUNT, "horizontal_fov", "vertical_fov"),
    GNSS: ("x", "y", "z"),
    IMU: MOUNT,
    SPEEDOMETER: (),
    OPENDRIVE: ("reading_frequency",),
}
_REACHED = 4.0  # m from a route point, as in the Zoo's route planner
_SEARCHED = 60.0  # m of route ahead, so that a route that passes itself is not cut short


def mounted(kind: str, name: str, **settings: float) -> Sensor:
    """A sensor at the car's origin, looking ahead, unless `settings` say otherwise."""
    return {"type": kind, "id": name, **dict.fromkeys(MOUNT, 0.0), **settings}


DATA_SET_CAMERAS = [
    mounted(CAMERA, f"CAM_{view.upper()}", x=x, y=y, z=1.6, yaw=yaw, width=1600, height=900, fov=fov)
    for view, x, y, yaw, fov in [
        ("front", 0.8, 0.0, 0.0, 70),
        ("front_left", 0.27, -0.55, -55.0, 70),
        ("front_right", 0.27, 0.55, 55.0, 70),
        ("back", -2.0, 0.0, 180.0, 110),
        ("back_left", -0.32, -0.55, -110.0, 70),
        ("back_right", -0.32, 0.55, 110.0, 70),
    ]
]
INSTRUMENTS = (
    mounted(GNSS, "GPS", x=-1.4),
    mounted(IMU, "IMU", x=-1.4),
    {"type": SPEEDOMETER, "id": "SPEED"},
)
DATA_SET_RIG = (*DATA_SET_CAMERAS, *INSTRUMENTS)


def check_rig(sensors: Sequence[Sensor]) -> list[Sensor]:
    """A copy of the rig. Faults are found here, rather than after minutes of starting CARLA."""
    names = set(_own_spaces())
    for sensor in sensors:
        if not isinstance(sensor, Mapping) or sensor.get("type") not in _SETTINGS:
            raise SettingsError(f"Sensor {sensor!r} needs a type, one of {', '.join(_SETTINGS)}.")
        if missing := [key for key in ("id", *_SETTINGS[sensor["type"]]) if key not in sensor]:
            raise SettingsError(f"Sensor {sensor!r} lacks {', '.join(missing)}.")
        if sensor["id"] in names:
            raise SettingsError(f"The sensor id {sensor['id']!r} is already in use. Choose another.")
        names.add(sensor["id"])
    return [dict(sensor) for sensor in sensors]


def track_of(sensors: Sequence[Sensor]) -> str:
    """The Leaderboard track that admits this rig."""
    return "MAP" if any(sensor["type"] == OPENDRIVE for sensor in sensors) else "SENSORS"


def mount_matrix(sensor: Sensor) -> Array:
    return pose_matrix(*(sensor[key] for key in MOUNT))


def is_overhead(sensor: Sensor) -> bool:
    return math.hypot(sensor["x"], sensor["y"], sensor["z"]) > LEGAL_RADIUS


def front_camera(sensors: Sequence[Sensor]) -> str | None:
    """The id of a camera on the car that looks ahead."""
    cameras = (sensor for sensor in sensors if sensor["type"] == CAMERA and not is_overhead(sensor))
    return next((camera["id"] for camera in cameras if camera["yaw"] == 0), None)


def sensor_space(sensors: Sequence[Sensor]) -> spaces.Dict:
    """The space of the `sensors` observation for a rig."""
    return spaces.Dict({**{sensor["id"]: _space_of(sensor) for sensor in sensors}, **_own_spaces()})


def _numbers(*shape: int, dtype: type = np.float64) -> spaces.Box:
    return spaces.Box(-1e9, 1e9, shape, dtype)


def _own_spaces() -> dict[str, spaces.Space]:
    return {
        "time": _numbers(1),
        "command": spaces.Discrete(8, start=-1),
        "target": _numbers(2),
        "route": spaces.Sequence(_numbers(9), stack=True),
        "motion": _numbers(len(MOTION), 3),
    }


def _space_of(sensor: Sensor) -> spaces.Space:
    kind = sensor["type"]
    if kind == CAMERA:
        return spaces.Box(0, 255, (int(sensor["height"]), int(sensor["width"]), 4), np.uint8)
    if kind in (LIDAR, RADAR):
        return spaces.Sequence(_numbers(4, dtype=np.float32), stack=True)
    if kind == OPENDRIVE:
        return spaces.Text(1 << 28, min_length=0, charset=string.printable)
    return _numbers({GNSS: 3, IMU: 7, SPEEDOMETER: 1}[kind])


class NextPoint:
    """The first of a route's (N, 9) points that the ego has yet to reach."""

    def __init__(self, points: Array) -> None:
        self._ahead = points[1:] if len(points) > 1 else points

    def __call__(self, position: Sequence[float]) -> Array:
        """A point that the ego has missed is skipped when it reaches a later one."""
        points = self._ahead[:-1, :2]
        along = arc_lengths(self._ahead)[:-1]
        reached = (np.linalg.norm(points - position[:2], axis=1) < _REACHED) & (along < _SEARCHED)
        self._ahead = self._ahead[np.flatnonzero(reached).max(initial=-1) + 1 :]
        return self._ahead[0]


def thinned(route: Array) -> Array:
    """The points of a dense (N, 9) route that the Leaderboard gives to agents."""
    return route[thin_route(route[:, :3].tolist(), route[:, COMMAND].tolist())]


class SensorObserver:
    """Makes the `sensors` observations of one route."""

    def __init__(self, sensors: Sequence[Sensor], route: Array) -> None:
        self._sensors, self._route = sensors, route
        self._next_target = NextPoint(thinned(route))

    def observe(self, tick: Mapping[str, Any]) -> dict[str, Any]:
        motion = tick["motion"]
        target = self._next_target(motion["location"])
        offset = target[:2] - motion["location"][:2]
        forward, right = np.array([motion["forward_vector"][:2], motion["right_vector"][:2]]) @ offset
        return {
            **{sensor["id"]: _unwrap(sensor, tick["sensors"]) for sensor in self._sensors},
            "time": np.array([tick["time"]], float),
            "command": np.int64(target[COMMAND]),
            "target": np.array([forward, -right]),
            "route": self._route.copy(),
            "motion": np.array([motion[name] for name in MOTION], float),
        }


def _unwrap(sensor: Sensor, values: Mapping[str, Any]) -> Any:
    if sensor["type"] == OPENDRIVE:  # it does not report at every tick
        return values.get(sensor["id"], {"opendrive": ""})["opendrive"]
    value = values[sensor["id"]]
    return np.array([value["speed"]], float) if sensor["type"] == SPEEDOMETER else value


def as_leaderboard_input(sensors: Sequence[Sensor], observation: Mapping[str, Any]) -> dict[str, Any]:
    """The sensors' values in an observation, as `run_step` expects them."""
    values = {}
    for sensor in sensors:
        value = observation[sensor["id"]]
        if sensor["type"] == SPEEDOMETER:
            values[sensor["id"]] = {"speed": value[0]}
        elif sensor["type"] != OPENDRIVE:
            values[sensor["id"]] = value
        elif value:
            values[sensor["id"]] = {"opendrive": value}
    return values
