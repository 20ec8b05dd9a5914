"""Tags that say what happens in a scene's log, for choosing scenes and for breaking results down."""

import numpy as np

from olcl_gym.conventions import DT, START_STEP, Array, ObjectKind
from olcl_gym.kernels.geometry import on_same_level
from olcl_gym.kernels.polylines import arc_lengths, in_frame, unit_vectors
from olcl_gym.scenarios.matching import LoggedPath
from olcl_gym.scenarios.route import Course
from olcl_gym.scenarios.scenario import Lights, RoadMap, Tracks

# Uncompiled, the kernel takes arrays.
_on_same_level = on_same_level.py_func  # type: ignore[attr-defined]

DERIVED_TAGS = (
    "left_turn", "right_turn", "u_turn", "lane_change", "pedestrian_interaction", "cyclist_interaction",
    "signalised", "stop_sign", "stationary_ego", "high_speed", "hard_braking", "dense_traffic",
)  # fmt: skip

_TURN, _U_TURN = np.radians(45), np.radians(140)
_TURN_LENGTH = 30.0  # m in which a turn is made; a bend in the road takes longer
_STATIONARY = 2.0  # m
_HIGH_SPEED = 20.0  # m/s
_HARD_BRAKING = 3.0  # m/s², over a second
_LOOKAHEAD = 25.0  # m past the log's end, in which a stop line still matters
_ON_PATH = 2.0  # m from the ego's path to a stop line's point
_AHEAD, _AHEAD_TIME, _ASIDE = 10.0, 2.0, 4.0  # m, s, m: the zone around the ego in which others interact
_DENSE_COUNT, _DENSE_RADIUS = 10, 30.0  # vehicles, m


def derive_tags(tracks: Tracks, road_map: RoadMap, lights: Lights, course: Course) -> list[str]:
    """The tags that the log earns. docs/scenarios.md defines them."""
    steps = START_STEP + np.flatnonzero(tracks.valid[0, START_STEP:])
    path, speed = tracks.position[0, steps], np.hypot(*tracks.velocity[0, steps].T)
    second = round(1 / DT)
    turns = _turns(path, tracks.heading[0, steps])
    ahead, aside, present = _seen_from_ego(tracks)
    zone = _AHEAD + _AHEAD_TIME * np.hypot(*tracks.velocity[0, START_STEP:].T)
    is_close = (present & (ahead > -_ASIDE) & (ahead < zone) & (np.abs(aside) < _ASIDE)).any(axis=1)
    is_around = present[:, 0] & (np.hypot(ahead[:, 0], aside[:, 0]) < _DENSE_RADIUS)
    kinds = tracks.kinds[1:]
    lit = lights.states.any(axis=0)
    earned = {
        "left_turn": _TURN < turns.max() <= _U_TURN,
        "right_turn": _TURN < -turns.min() <= _U_TURN,
        "u_turn": np.abs(turns).max() > _U_TURN,
        "lane_change": course.changes_lane,
        "pedestrian_interaction": (is_close & (kinds == ObjectKind.PEDESTRIAN)).any(),
        "cyclist_interaction": (is_close & (kinds == ObjectKind.CYCLIST)).any(),
        "signalised": _passes(course.drive, lights.stop_points[lit]),
        "stop_sign": np.isin(course.features, road_map.stop_lanes[:, 1]).any(),
        "stationary_ego": np.hypot(*(path - path[0])[:, :2].T).max() < _STATIONARY,
        "high_speed": speed.max() > _HIGH_SPEED,
        "hard_braking": (speed[:-second] - speed[second:] > _HARD_BRAKING).any(),
        "dense_traffic": (is_around & (kinds == ObjectKind.VEHICLE)).sum() >= _DENSE_COUNT,
    }
    return [tag for tag in DERIVED_TAGS if earned[tag]]


def _turns(path: Array, heading: Array) -> Array:
    """How far the ego turns to the left in the stretch of road after each step."""
    arcs, heading = arc_lengths(path), np.unwrap(heading)
    return np.interp(arcs + _TURN_LENGTH, arcs, heading) - heading


def _seen_from_ego(tracks: Tracks) -> tuple[Array, Array, Array]:
    """(N - 1, T - 10) how far ahead and to the left each other object is, and whether on the ego's level."""
    offsets = tracks.position[1:, START_STEP:] - tracks.position[0, START_STEP:]
    present = tracks.valid[1:, START_STEP:] & tracks.valid[0, START_STEP:]
    ahead, aside = in_frame(offsets, unit_vectors(tracks.heading[0, START_STEP:]))
    return ahead, aside, present & _on_same_level(offsets[..., 2], np.hypot(ahead, aside))


def _passes(drive: LoggedPath, places: Array) -> bool:
    """Whether the logged path, continued straight on, comes close to any of the places on their level."""
    onward = np.arange(_LOOKAHEAD)
    path = np.vstack([drive.points, drive.points[-1] + onward[:, None] * np.append(drive.directions[-1], 0)])
    offsets = path - places[:, None]
    distances = np.hypot(offsets[..., 0], offsets[..., 1])
    # The continuation keeps the log's last height, so a hill may explain more of a difference there.
    is_level = _on_same_level(offsets[..., 2], distances + np.pad(onward, (len(drive.points), 0)))
    return bool(((distances < _ON_PATH) & is_level).any())
