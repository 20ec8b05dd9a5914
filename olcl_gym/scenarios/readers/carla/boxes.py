"""From CARLA's boxes, live or in a clip's annotations, to our right-handed frames.

CARLA's y points to the right and its yaw runs clockwise, in degrees: both change sign here.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from olcl_gym.conventions import DT, Array, LightState, ObjectKind
from olcl_gym.kernels.records import STATE
from olcl_gym.scenarios.scenario import Tracks

Box = dict[str, Any]

# By CARLA's code: red, yellow, green. Others are off or unknown.
LIGHT_STATES = {0: LightState.STOP, 1: LightState.CAUTION, 2: LightState.GO}
COMMAND = 8  # a route's columns are x, y, z, pitch, roll, yaw, latitude, longitude and command
SMALLEST_SIDE = 0.3  # m; CARLA reports some two-wheelers and props as flat
TELEPORT = 5.0  # m in one step: scenarios move their actors into place


def right_handed(points: ArrayLike) -> Array:
    """(..., 3) CARLA positions in our frame, or the reverse."""
    return np.asarray(points, np.float64) * [1, -1, 1]


def is_signal(box: Box) -> bool:
    """Whether this is a traffic light or a stop sign."""
    return "trigger_volume_location" in box and box["type_id"] in ("traffic.traffic_light", "traffic.stop")


def kind_of(box: Box) -> ObjectKind | None:
    """What a box is, or None if the ego cannot hit it."""
    if box["class"] == "walker":
        return ObjectKind.PEDESTRIAN
    if box["class"] in ("vehicle", "ego_vehicle"):
        return ObjectKind.CYCLIST if box.get("base_type") == "bicycle" else ObjectKind.VEHICLE
    is_prop = box["type_id"].startswith("static.prop.")
    return ObjectKind.OTHER if is_prop and "dirtdebris" not in box["type_id"] else None


def heading_of(box: Box) -> float:
    # In clips, the rotation of parked cars is unreliable, and the data set's own tools use the matrix.
    if "world2vehicle" in box:
        return -math.atan2(box["world2vehicle"][0][1], box["world2vehicle"][0][0])
    return -math.radians(box["rotation"][2])


class Follower:
    """Follows objects from frame to frame, at 10 Hz. Track 0 is the ego, whose box comes first."""

    def __init__(self, first_boxes: Sequence[Box], most_tracks: int) -> None:
        self.origin = right_handed(first_boxes[0]["center"])
        self._most_tracks = most_tracks
        self._tracks: dict[str, int] = {}  # by CARLA's id, the longest unseen first
        self._last: dict[str, tuple[float, float]] = {}

    @property
    def ids(self) -> list[str]:
        """CARLA's id of each track."""
        return sorted(self._tracks, key=self._tracks.__getitem__)

    def frame(self, boxes: Sequence[Box]) -> Array:
        """The `STATE` of each object, relative to `origin`. Of too many, the nearest are kept."""
        objects = [box for box in boxes if kind_of(box)]
        if len(objects) > self._most_tracks:
            objects.sort(key=lambda box: math.dist(box["center"], boxes[0]["center"]))
        named = {str(box["id"]): box for box in objects[: self._most_tracks]}
        self._assign_tracks(list(named))
        states = {id: self._state(id, box) for id, box in named.items()}
        self._last = {id: state[:2] for id, state in states.items()}
        return np.array(list(states.values()), STATE)

    def _assign_tracks(self, ids: list[str]) -> None:
        """A new object takes a new track or, when none is left, that of the object longest gone."""
        tracks = self._tracks
        tracks |= {id: tracks.pop(id) for id in ids if id in tracks}
        for id in ids:
            if id not in tracks:
                tracks[id] = (
                    len(tracks) if len(tracks) < self._most_tracks else tracks.pop(next(iter(tracks)))
                )

    def _state(self, id: str, box: Box) -> tuple:
        track, last = self._tracks[id], self._last.get(id)
        x, y, z = (right_handed(box["center"]) - self.origin).tolist()
        heading = math.remainder(heading_of(box), math.tau)
        cos, sin = math.cos(heading), math.sin(heading)
        speed = box.get("speed") or 0.0
        vx, vy = speed * cos, speed * sin
        # CARLA gives no speed for pedestrians, nor for distant vehicles, which it moves without physics.
        if track and not speed and last and math.dist((x, y), last) < TELEPORT:
            vx, vy = (x - last[0]) / DT, (y - last[1]) / DT
        size = (max(2 * half, SMALLEST_SIDE) for half in box["extent"])
        return (x, y, z, heading, cos, sin, vx, vy, *size, track, kind_of(box))


def stack_frames(frames: Sequence[Array], ids: Sequence[str]) -> Tracks:
    """The tracks of a drive, from a frame for each step."""
    table = np.zeros((len(ids), len(frames)), STATE)
    for step, frame in enumerate(frames):
        table[frame["track"], step] = frame

    def columns(*names: str) -> Array:
        return np.stack([table[name] for name in names], axis=-1)

    return Tracks(
        ids=tuple(ids),
        kinds=table["kind"].max(axis=1),
        position=columns("x", "y", "z"),
        heading=table["heading"],
        velocity=columns("vx", "vy"),
        size=columns("length", "width", "height"),
        valid=table["kind"] > 0,
        scored=np.zeros(len(ids), bool),
    )


def pose_matrix(x: float, y: float, z: float, roll: float, pitch: float, yaw: float) -> Array:
    """CARLA's (4, 4) transform from a thing's own frame to its parent's. Angles are in degrees."""
    matrix = np.eye(4)
    for degrees, plane in ((yaw, [0, 1]), (pitch, [0, 2]), (roll, [2, 1])):
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        matrix[:, plane] = matrix[:, plane] @ [[cos, -sin], [sin, cos]]
    matrix[:3, 3] = x, y, z
    return matrix
