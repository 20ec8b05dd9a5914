"""What a hosted agent gets from `CarlaDataProvider.get_world()`.

Some camera agents ask CARLA for their own pose, their sensors' poses or the map's geographic reference.
The host answers those from the route and the ego's motion. Asking for anything else, such as other
road users, is an error, since an empty answer would let a privileged agent drive blind.
"""

from __future__ import annotations

import math
from fnmatch import fnmatch
from typing import Any, Iterator, NoReturn

import carla
import numpy as np

EARTH_RADIUS = 6378137.0  # m


def _refusal(what: str) -> str:
    return (
        f"The agent asked CARLA for {what}. A hosted agent can read only its own vehicle's motion, its "
        "sensors' poses and the map's geographic reference. Run a privileged agent with Bench2Drive's own "
        "evaluator, and score its results with `olcl bench2drive score`."
    )


class _Partial:
    """A CARLA object of which only some attributes are served."""

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(_refusal(f"{type(self).__name__}.{name}"))


class Vehicle(_Partial):
    """The ego. `motion` is the Leaderboard's `get_metric_info()` for the latest tick."""

    def __init__(self) -> None:
        self.type_id, self.attributes = "vehicle.lincoln.mkz_2020", {"role_name": "hero"}
        self.motion: dict[str, list[float]] = {}

    def get_transform(self) -> Any:
        roll, pitch, yaw = self.motion["rotation"]
        return carla.Transform(self.get_location(), carla.Rotation(pitch, yaw, roll))

    def get_location(self) -> Any:
        return carla.Location(*self.motion["location"])

    def get_acceleration(self) -> Any:
        return carla.Vector3D(*self.motion["acceleration"])

    def get_angular_velocity(self) -> Any:
        return carla.Vector3D(*self.motion["angular_velocity"])


class Sensor(_Partial):
    def __init__(self, spec: dict[str, Any], parent: Vehicle) -> None:
        self.type_id, self.parent, self.attributes = spec["type"], parent, {"role_name": spec["id"]}
        turn = carla.Rotation(*(spec.get(angle, 0.0) for angle in ("pitch", "yaw", "roll")))
        self._mount = carla.Transform(carla.Location(spec["x"], spec["y"], spec["z"]), turn).get_matrix()

    def get_transform(self) -> Any:
        pose = np.dot(self.parent.get_transform().get_matrix(), self._mount)
        pitch = math.atan2(pose[2, 0], math.hypot(pose[0, 0], pose[1, 0]))
        yaw, roll = math.atan2(pose[1, 0], pose[0, 0]), math.atan2(-pose[2, 1], pose[2, 2])
        return carla.Transform(carla.Location(*pose[:3, 3]), carla.Rotation(*np.degrees([pitch, yaw, roll])))

    def get_location(self) -> Any:
        return self.get_transform().location


class ActorList(_Partial):
    def __init__(self, actors: list[Any]) -> None:
        self._actors = actors

    def __iter__(self) -> Iterator[Any]:
        """A search for the ego or a sensor ends before the error."""
        yield from self._actors
        raise RuntimeError(_refusal("all of the world's actors"))

    def filter(self, pattern: str) -> list[Any]:
        if "sensor" not in pattern:
            raise RuntimeError(_refusal(f"the actors that match {pattern!r}"))
        return [actor for actor in self._actors if fnmatch(actor.type_id, pattern)]


class Map(_Partial):
    def __init__(self) -> None:
        self.reference = (0.0, 0.0)

    def to_opendrive(self) -> str:
        """An OpenDRIVE header with no roads. The `sensor.opendrive_map` sensor gives the whole map."""
        reference = "+lat_0={} +lon_0={}".format(*self.reference)
        return f"<OpenDRIVE><header><geoReference>{reference}</geoReference></header></OpenDRIVE>"


class World(_Partial):
    def __init__(self) -> None:
        self.ego, self._map = Vehicle(), Map()
        self._sensors: list[Sensor] = []

    def begin(self, route: np.ndarray) -> None:
        """Put the ego at rest at the start of an (N, 9) route."""
        x, y, z, pitch, roll, yaw = route[0, :6].tolist()
        at_rest = {name: [0.0, 0.0, 0.0] for name in ("acceleration", "angular_velocity")}
        self.ego.motion = {"location": [x, y, z], "rotation": [roll, pitch, yaw], **at_rest}
        self._map.reference, self._sensors = geographic_reference(route), []

    def mount(self, rig: list[dict[str, Any]]) -> None:
        self._sensors = [Sensor(spec, self.ego) for spec in rig if {"type", "id", "x", "y", "z"} <= set(spec)]

    def get_actors(self) -> ActorList:
        return ActorList([self.ego, *self._sensors])

    def get_map(self) -> Map:
        return self._map


def geographic_reference(route: np.ndarray) -> tuple[float, float]:
    """The latitude and longitude of the map's origin, from a route's points in metres and in degrees.

    The Leaderboard converts between the two by a Mercator projection, whose scale is unknown here.
    """
    metres = route[:, :2] * [1, -1]  # east and north
    latitude, longitude = np.radians(route[:, 6:8]).T
    mercator = np.column_stack([longitude, np.arcsinh(np.tan(latitude))])
    size = np.ptp(metres, axis=0).sum()
    scale = np.ptp(mercator, axis=0).sum() / size if size else 1 / EARTH_RADIUS
    east, north = (mercator - scale * metres)[-1]
    return math.degrees(math.atan(math.sinh(north))), math.degrees(east)
