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
from olcl_gym.scenarios.readers.carla import version_1
from olcl_gym.scenarios.scenario import Tracks

Box = dict[str, Any]

# CARLA's codes for red, yellow and green. Any other code means off or unknown.
LIGHT_STATES = {0: LightState.STOP, 1: LightState.CAUTION, 2: LightState.GO}
COMMAND = 8  # a route's columns are x, y, z, pitch, roll, yaw, latitude, longitude and command
SMALLEST_SIDE = 0.3  # m; CARLA reports some two-wheelers and props as flat
TELEPORT = 5.0  # m in one step; a longer jump is a scenario moving its actor into place
PROP, SPEED_SIGN = "static.prop.", "traffic.speed_limit."  # how their type ids begin
CAR_PROPORTIONS = 0.42  # width over length


def right_handed(points: ArrayLike) -> Array:
    """(..., 3) CARLA positions in our frame, or the reverse."""
    return np.asarray(points, np.float64) * [1, -1, 1]


def is_signal(box: Box) -> bool:
    """Whether this is a traffic light or a stop sign."""
    return "trigger_volume_location" in box and box["type_id"] in ("traffic.traffic_light", "traffic.stop")


def is_speed_sign(box: Box) -> bool:
    return "trigger_volume_location" in box and box["type_id"].startswith(SPEED_SIGN)


def kind_of(box: Box) -> ObjectKind | None:
    """What a box is, or None if the ego cannot hit it."""
    if box["class"] == "walker":
        return ObjectKind.PEDESTRIAN
    if box["class"] in ("vehicle", "ego_vehicle"):
        return ObjectKind.CYCLIST if box.get("base_type") == "bicycle" else ObjectKind.VEHICLE
    is_prop = box["type_id"].startswith(PROP)
    return ObjectKind.OTHER if is_prop and "dirtdebris" not in box["type_id"] else None


def heading_of(box: Box) -> float:
    # In clips, the rotation of parked cars is unreliable, and the data set's own tools use the matrix.
    if "world2vehicle" in box:
        return -math.atan2(box["world2vehicle"][0][1], box["world2vehicle"][0][0])
    return -math.radians(box["rotation"][2])


def prop_extent(box: Box) -> Sequence[float]:
    """Half of a prop's length, width and height.

    CARLA turns a prop's extent into the world's frame as if it were a vector, and drops the signs, so a
    car parked at 90° is reported as 4.4 m wide. This turns it back. At oblique angles two shapes can give
    the same report: a vehicle then gets the one more like a car, and any other prop the squarer one.
    """
    if version_1.in_use():
        return box["extent"]
    pitch, roll, yaw = box["extent_rotation" if "extent_rotation" in box else "rotation"]
    signs = np.array([(x, y, 1) for x in (1, -1) for y in (1, -1)])
    shapes = signs * box["extent"] @ pose_matrix(0, 0, 0, roll, pitch, yaw)[:3, :3]
    usual = math.atan(CAR_PROPORTIONS if box["class"] == "vehicle" else 1)
    # A shape with a negative side is impossible, and ranks after the others.
    ranks = [(max(-shape.min(), 0.0), abs(math.atan2(shape[1], shape[0]) - usual)) for shape in shapes]
    return np.abs(shapes[ranks.index(min(ranks))]).tolist()


class Follower:
    """Follows objects from frame to frame, at 10 Hz. Track 0 is the ego, whose box comes first."""

    def __init__(self, first_boxes: Sequence[Box], most_tracks: int) -> None:
        self.origin = right_handed(first_boxes[0]["center"])
        self._most_tracks = most_tracks
        self._tracks: dict[str, int] = {}  # by CARLA's id, the longest unseen first
        self._last: dict[str, tuple[float, float]] = {}
        self._prop_extents: dict[str, Sequence[float]] = {}

    @property
    def ids(self) -> list[str]:
        """CARLA's id of each track."""
        return sorted(self._tracks, key=self._tracks.__getitem__)

    def frame(self, boxes: Sequence[Box]) -> Array:
        """The `STATE` of each object, relative to `origin`. If there are too many, the nearest stay."""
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
        size = (max(2 * half, SMALLEST_SIDE) for half in self._extent(id, box))
        return (x, y, z, heading, cos, sin, vx, vy, *size, track, kind_of(box))

    def _extent(self, id: str, box: Box) -> Sequence[float]:
        """A prop keeps its first extent, since CARLA does not update it when the prop is knocked over."""
        if not box["type_id"].startswith(PROP):
            return box["extent"]
        if id not in self._prop_extents:
            self._prop_extents[id] = prop_extent(box)
        return self._prop_extents[id]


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
