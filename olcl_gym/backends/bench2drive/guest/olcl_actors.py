"""CARLA's actors as boxes, in the form that the data set's annotations have."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

RANGE = 100.0  # m from the ego
HEIGHT_RANGE = 20.0  # m: scenarios keep their actors far underground until they are needed
# The data set files cones and barriers under signs.
_CATEGORIES = {"vehicle.*": "vehicle", "walker.*": "walker", "static.prop.*": "traffic_sign"}
_SIGNALS = ("traffic.traffic_light", "traffic.stop", "traffic.speed_limit.")
# A static.prop.mesh can be any of CARLA's meshes. The folder in its mesh_path tells whether it is a vehicle.
_VEHICLE_MESH = re.compile("/(Car|Truck|Bus|Motorcycle|Bicycle)/")


def xyz(vector: Any) -> list[float]:
    return [vector.x, vector.y, vector.z]


def angles(rotation: Any) -> list[float]:
    return [rotation.pitch, rotation.roll, rotation.yaw]


class Actors:
    """Reads the ego, the objects around it, and the lights, stop signs and speed signs along its route."""

    def __init__(self, ego: Any, route: np.ndarray, margin: float) -> None:
        self._ego, self._world = ego, ego.get_world()
        self._signals = []
        for actor in self._world.get_actors():
            if actor.type_id.startswith(_SIGNALS):
                box = _signal_box(actor)
                if np.linalg.norm(route - box["trigger_volume_location"], axis=1).min() < margin:
                    self._signals.append((actor, box))

    def ego(self) -> dict[str, Any]:
        return _object_box(self._ego, "ego_vehicle")

    def others(self) -> list[dict[str, Any]]:
        here, actors, boxes = self._ego.get_transform().location, self._world.get_actors(), []
        for pattern, category in _CATEGORIES.items():
            for actor in actors.filter(pattern):  # the large towns have thousands of other actors
                there = actor.get_transform().location
                if (
                    there.distance(here) < RANGE
                    and abs(there.z - here.z) < HEIGHT_RANGE
                    and actor.id != self._ego.id
                ):
                    is_parked_car = _VEHICLE_MESH.search(actor.attributes.get("mesh_path", ""))
                    boxes.append(_object_box(actor, "vehicle" if is_parked_car else category))
        for actor, box in self._signals:
            boxes.append({**box, "state": int(actor.state)} if box["class"] == "traffic_light" else box)
        return boxes


def _object_box(actor: Any, category: str) -> dict[str, Any]:
    pose, box = actor.get_transform(), actor.bounding_box
    return {
        "class": category,
        "id": str(actor.id),
        "type_id": actor.type_id,
        "base_type": actor.attributes.get("base_type", ""),
        "location": xyz(pose.location),
        "rotation": angles(pose.rotation),
        "center": _to_world(pose, box.location),
        "extent": xyz(box.extent),
        "extent_rotation": angles(box.rotation),  # by which CARLA has turned a prop's extent
        "speed": actor.get_velocity().dot(pose.get_forward_vector()),
    }


def _signal_box(actor: Any) -> dict[str, Any]:
    pose, volume = actor.get_transform(), actor.trigger_volume
    return {
        "class": "traffic_light" if actor.type_id == "traffic.traffic_light" else "traffic_sign",
        "id": str(actor.id),
        "type_id": actor.type_id,
        "location": xyz(pose.location),
        "trigger_volume_location": _to_world(pose, volume.location),
        "trigger_volume_extent": xyz(volume.extent),
    }


def _to_world(pose: Any, point: Any) -> list[float]:
    # Transform.transform would change the point in place, and with it the actor's own box.
    return np.dot(pose.get_matrix(), [*xyz(point), 1.0])[:3].tolist()
