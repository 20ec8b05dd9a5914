"""The tracks of Argoverse 2's forecasting scenes and sensor logs."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation, Slerp

from olcl_gym.conventions import DT, LANES, Array, ObjectKind
from olcl_gym.errors import ScenarioError
from olcl_gym.kernels.polylines import interpolate, unit_vectors
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.assemble import TYPICAL_SIZES, assemble
from olcl_gym.scenarios.lanes import Lanes
from olcl_gym.scenarios.readers.arrow_tables import read_feather, read_parquet
from olcl_gym.scenarios.readers.formats import Names
from olcl_gym.scenarios.scenario import Lights, RoadMap, Scenario, StaticKind, Tracks

EGO = "AV"
EGO_SIZE = (4.877, 2.0, 1.473)  # m, as the sensor logs label it
AXLE_TO_CENTRE = 1.339  # m. The ego's logged position is its rear axle's
AXLE_HEIGHT = 0.33  # m above the road
# The data set smoothed its positions, which slows everything to as little as half speed at a scene's ends.
DISTORTED_FIRST, DISTORTED_LAST = 9, 10  # steps


class _Category(NamedTuple):
    kind: ObjectKind
    static_kind: StaticKind = StaticKind.NONE
    size: tuple[float, float, float] | None = None  # m, for forecasting scenes, if not the kind's typical one


_VEHICLE, _PEDESTRIAN, _CYCLIST = map(
    _Category, (ObjectKind.VEHICLE, ObjectKind.PEDESTRIAN, ObjectKind.CYCLIST)
)
_GENERIC, _CONE, _BARRIER, _SIGN = (
    _Category(ObjectKind.OTHER, kind)
    for kind in (StaticKind.GENERIC, StaticKind.CONE, StaticKind.BARRIER, StaticKind.SIGN)
)
_FORECASTING_TYPES = Names(
    {
        "vehicle": _VEHICLE._replace(size=(4.2, 1.85, 1.7)),
        "bus": _VEHICLE._replace(size=(11.5, 2.9, 3.2)),
        "motorcyclist": _VEHICLE._replace(size=(2.0, 0.7, 1.6)),
        "cyclist": _CYCLIST._replace(size=(2.0, 0.7, 1.8)),
        "pedestrian": _PEDESTRIAN._replace(size=(0.7, 0.7, 1.75)),
        "construction": _CONE,
        "riderless_bicycle": _GENERIC._replace(size=(1.6, 0.5, 1.1)),
    }
)
_SENSOR_CATEGORIES = Names(
    {
        name: category
        for category, names in (
            (_VEHICLE, "REGULAR_VEHICLE LARGE_VEHICLE BUS SCHOOL_BUS ARTICULATED_BUS BOX_TRUCK TRUCK"),
            (_VEHICLE, "TRUCK_CAB VEHICULAR_TRAILER RAILED_VEHICLE MOTORCYCLE"),
            (_CYCLIST, "BICYCLIST MOTORCYCLIST WHEELED_RIDER BICYCLE WHEELED_DEVICE"),
            (_PEDESTRIAN, "PEDESTRIAN OFFICIAL_SIGNALER STROLLER WHEELCHAIR DOG ANIMAL"),
            (_CONE, "CONSTRUCTION_CONE CONSTRUCTION_BARREL"),
            (_BARRIER, "BOLLARD"),
            (_SIGN, "SIGN STOP_SIGN MOBILE_PEDESTRIAN_CROSSING_SIGN MESSAGE_BOARD_TRAILER"),
        )
        for name in names.split()
    }
)
_RIDEABLE = ("BICYCLE", "WHEELED_DEVICE")  # labelled alike with and without a rider
_RIDDEN = 2.0  # m that such a thing must move to count as a cyclist
_SCORED = 2  # the least `object_category` of a track that the challenge scores
_CROSSING_COST = 2.0  # m, half of what a lane at right angles counts as further away
_VELOCITY_REACH = 2  # steps on each side over which a labelled box's velocity is measured
_STATE = ("position_x", "position_y", "heading", "velocity_x", "velocity_y")
_TIME, _PLACE, _TURN = "timestamp_ns", ("tx_m", "ty_m", "tz_m"), ("qx", "qy", "qz", "qw")
_SIZE = ("length_m", "width_m", "height_m")
_TIME_SLACK = 0.05  # s by which labels may reach beyond the poses


class Poses(NamedTuple):
    """The ego's rear axle in the city's frame, some 170 times a second."""

    first: int  # ns
    seconds: Array  # (n,) since then, rising
    places: Array  # (n, 3) m
    turns: Rotation


def argoverse_scenario(id: str, tracks: Tracks, road_map: RoadMap) -> Scenario:
    """A scene from what `forecasting_tracks` or `sensor_tracks` read. The data set has no lights."""
    lights = Lights(np.empty(0), np.empty((0, 3)), np.empty((tracks.valid.shape[1], 0)))
    return assemble(id, tracks, road_map, lights, ego=tracks.ids.index(EGO))


def forecasting_tracks(content: bytes, road_map: RoadMap) -> Tracks:
    """The tracks in a `scenario_ID.parquet`, without the distorted steps, and standing on the map's lanes."""
    table = read_parquet(
        content, (*_STATE, "timestep", "observed", "object_category"), ("track_id", "object_type")
    )
    if table.integers("observed").all():
        raise ScenarioError(
            "the log has no future: all its steps are observed ones (Argoverse 2's test split is like this; "
            "use train or val)"
        )
    (ids, track), (types, type_of), step = (
        table.labels("track_id"),
        table.labels("object_type"),
        table.integers("timestep"),
    )
    if EGO not in ids:
        raise ScenarioError(f"there is no ego: no track has the id {EGO!r}")
    states, valid = _by_track_and_step(ids, track, step, int(step.max()) + 1, table.numbers(*_STATE))
    states, valid = states[:, DISTORTED_FIRST:-DISTORTED_LAST], valid[:, DISTORTED_FIRST:-DISTORTED_LAST]
    first_rows = np.unique(track, return_index=True)[1]
    categories = [_FORECASTING_TYPES.get(types[index], _GENERIC) for index in type_of[first_rows]]
    sizes = np.array([category.size or TYPICAL_SIZES[category.kind] for category in categories])
    ego, heading, velocity = ids.index(EGO), states[..., 2], states[..., 3:]
    sizes[ego], position = EGO_SIZE, states[..., :3].copy()
    if valid.shape[1] > 1:
        _move_to_centre(position[ego], heading[ego], velocity[ego], valid[ego])
    position[valid, 2] = _road_heights(road_map, position[valid, :2], heading[valid])
    position[..., 2] += sizes[:, 2:] / 2
    size = np.broadcast_to(sizes[:, None], position.shape)
    scored = table.integers("object_category")[first_rows] >= _SCORED
    return _with_categories(
        Tracks(tuple(ids), np.empty(0), position, heading, velocity, size, valid, scored), categories
    )


def read_poses(content: bytes) -> Poses:
    """The poses in a `city_SE3_egovehicle.feather`."""
    table = read_feather(content, (_TIME, *_PLACE, *_TURN))
    times, rows = np.unique(table.integers(_TIME), return_index=True)
    if len(times) < 2:
        raise ScenarioError("there is only one pose")
    return Poses(
        times[0],
        (times - times[0]) * 1e-9,
        table.numbers(*_PLACE)[rows],
        _rotations(table.numbers(*_TURN)[rows]),
    )


def sensor_tracks(content: bytes, poses: Poses) -> Tracks:
    """The ego, and the boxes in an `annotations.feather`, with a step for each sweep of the lidar."""
    table = read_feather(content, (_TIME, "track_uuid", "category", *_PLACE, *_TURN, *_SIZE))
    (ids, track), (names, name_of) = table.labels("track_uuid"), table.labels("category")
    seconds, step = _steps((table.integers(_TIME) - poses.first) * 1e-9, poses.seconds[-1])
    axles, turns = (
        interpolate(seconds, poses.seconds, poses.places),
        Slerp(poses.seconds, poses.turns)(seconds),
    )
    centres = axles[step] + turns[step].apply(table.numbers(*_PLACE))
    headings = _yaw(turns[step] * _rotations(table.numbers(*_TURN)))
    rows = np.column_stack([centres, headings, table.numbers(*_SIZE)])
    states, valid = _by_track_and_step(ids, track, step, len(seconds), rows)
    labels = [names[index].strip().upper() for index in name_of[np.unique(track, return_index=True)[1]]]
    others = [index for index, label in enumerate(labels) if label != "EGO_VEHICLE"]

    centre = axles + turns.apply([AXLE_TO_CENTRE, 0, 0]) + [0, 0, EGO_SIZE[2] / 2 - AXLE_HEIGHT]
    ego = np.column_stack([centre, _yaw(turns), np.tile(EGO_SIZE, (len(seconds), 1))])
    states, valid = (
        np.concatenate([[ego], states[others]]),
        np.vstack([np.ones(len(ego), bool), valid[others]]),
    )
    categories = [_VEHICLE]
    for index, own, seen in zip(others, states[1:], valid[1:], strict=True):
        is_parked = labels[index] in _RIDEABLE and np.hypot(*np.ptp(own[seen, :2], axis=0)) < _RIDDEN
        categories.append(_GENERIC if is_parked else _SENSOR_CATEGORIES.get(labels[index], _GENERIC))
    tracks = Tracks(
        (EGO, *(ids[index] for index in others)),
        np.empty(0),
        states[..., :3],
        states[..., 3],
        _velocities(states[..., :2], valid, seconds),
        states[..., 4:],
        valid,
        np.zeros(len(valid), bool),
    )
    return _with_categories(tracks, categories)


def _by_track_and_step(
    ids: Sequence[str], track: Array, step: Array, steps: int, rows: Array
) -> tuple[Array, Array]:
    """Spread a table's rows over (tracks, steps, columns), and say which of those places are filled."""
    if step.min() < 0:
        raise ScenarioError(f"a row has the step {step.min()}, and steps start at 0")
    if not np.isfinite(rows).all():
        row = np.isfinite(rows).all(axis=1).argmin()
        raise ScenarioError(
            f"track {ids[track[row]]!r:.80} has, at step {step[row]}, a value that is NaN or infinite"
        )
    limits.check_log_size(len(ids), steps)
    states, valid = np.zeros((len(ids), steps, rows.shape[1])), np.zeros((len(ids), steps), bool)
    states[track, step], valid[track, step] = rows, True
    if np.count_nonzero(valid) < len(rows):
        raise ScenarioError("a track has two rows for one step; a file must hold one scene, once")
    return states, valid


def _with_categories(tracks: Tracks, categories: Sequence[_Category]) -> Tracks:
    kinds, static_kinds = np.array([category[:2] for category in categories]).T
    return dataclasses.replace(tracks, kinds=kinds, static_kinds=static_kinds)


def _move_to_centre(position: Array, heading: Array, velocity: Array, valid: Array) -> None:
    """Turn the rear axle's positions and velocities into those of the box's centre, in place."""
    lever = AXLE_TO_CENTRE * unit_vectors(heading)
    position[:, :2] += lever
    velocity += _velocities(lever[None], valid[None], DT * np.arange(len(lever)))[0]


def _road_heights(road_map: RoadMap, points: Array, headings: Array) -> Array:
    """The height of the nearest lane. At a bridge, a lane that runs along the object is preferred."""
    lanes = Lanes(road_map, kinds=LANES)
    if not len(lanes.points):
        return np.full(len(points), np.median(road_map.points[:, 2]) if len(road_map.points) else 0.0)
    ways = np.arctan2(lanes.directions[:, 1], lanes.directions[:, 0])
    tree = KDTree(np.column_stack([lanes.points[:, :2], _CROSSING_COST * unit_vectors(2 * ways)]))
    nearest = tree.query(np.column_stack([points, _CROSSING_COST * unit_vectors(2 * headings)]))[1]
    return lanes.points[:, 2].take(nearest, mode="clip")


def _steps(seconds: Array, last_pose: float) -> tuple[Array, Array]:
    """The time of each step, and each label's step. A sweep without any label still gets its step."""
    sweeps, sweep_of = np.unique(seconds, return_inverse=True)
    if sweeps[0] < -_TIME_SLACK or sweeps[-1] > last_pose + _TIME_SLACK:
        raise ScenarioError(
            "there are labels from before or after the ego's poses; are both of the same log?"
        )
    gaps = np.round(np.diff(sweeps) / DT)
    if not gaps.all():
        raise ScenarioError(
            f"the labels must be {DT} s apart, but some are {np.diff(sweeps).min():.3f} s apart"
        )
    steps = np.append(0, np.cumsum(gaps)).astype(np.int64)
    limits.check_log_size(1, int(steps[-1]) + 1)
    return np.interp(np.arange(steps[-1] + 1), steps, sweeps).clip(0, last_pose), steps[sweep_of]


def _rotations(quaternions: Array) -> Rotation:
    if not (np.abs(np.linalg.norm(quaternions, axis=1) - 1) < 0.1).all():
        raise ScenarioError("a rotation is not a quaternion of length 1")
    return Rotation.from_quat(quaternions)


def _yaw(turns: Rotation) -> Array:
    forward = turns.apply([1.0, 0.0, 0.0])
    return np.arctan2(forward[:, 1], forward[:, 0])


def _velocities(position: Array, valid: Array, seconds: Array) -> Array:
    """(N, T, 2) differences of positions, over as much of the reach as each track is valid for."""
    track, step = np.indices(valid.shape)
    before, after = np.asarray(step), np.asarray(step)
    for _ in range(_VELOCITY_REACH):
        earlier, later = np.maximum(before - 1, 0), np.minimum(after + 1, valid.shape[1] - 1)
        before, after = (
            np.where(valid[track, earlier], earlier, before),
            np.where(valid[track, later], later, after),
        )
    elapsed = np.maximum(seconds[after] - seconds[before], DT / 2)
    return (position[track, after] - position[track, before]) / elapsed[..., None]
