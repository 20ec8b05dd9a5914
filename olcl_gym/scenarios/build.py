"""Build a scenario from tracks, map features and lights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from olcl_gym.conventions import DT, POLYGONS, START_STEP, Array, FeatureKind, LightState, ObjectKind
from olcl_gym.scenarios.scenario import Lights, RoadMap, Route, Scenario, Tracks

TYPICAL_SIZES = {
    ObjectKind.VEHICLE: (4.5, 2.0, 1.6),
    ObjectKind.PEDESTRIAN: (0.8, 0.8, 1.8),
    ObjectKind.CYCLIST: (1.8, 0.8, 1.8),
    ObjectKind.OTHER: (0.4, 0.4, 0.8),
}


@dataclass(frozen=True)
class Track:
    """One object's log. Heading and velocity follow from the positions unless given."""

    position: ArrayLike  # (T, 2) on flat ground, or (T, 3) box centres
    heading: ArrayLike | None = None  # a number, or (T,)
    velocity: ArrayLike | None = None  # (T, 2)
    size: ArrayLike | None = None  # length, width and height, once or (T, 3)
    valid: ArrayLike = True  # (T,)
    kind: ObjectKind = ObjectKind.VEHICLE
    id: str | None = None

    @classmethod
    def straight(
        cls,
        x: float,
        y: float,
        speed: float = 0.0,
        heading: float = 0.0,
        *,
        steps: int = 91,
        size: ArrayLike | None = None,
        valid: ArrayLike = True,
        kind: ObjectKind = ObjectKind.VEHICLE,
    ) -> "Track":
        """An object at constant velocity that is at (x, y) when the episode starts, at step 10."""
        travelled = speed * DT * (np.arange(steps) - START_STEP)
        position = np.column_stack([x + travelled * np.cos(heading), y + travelled * np.sin(heading)])
        return cls(position, heading, size=size, valid=valid, kind=kind)


@dataclass(frozen=True)
class Feature:
    """A lane, line, road edge (with the road on its left), stop sign or polygon."""

    kind: FeatureKind
    points: ArrayLike  # (n, 2) or (n, 3)
    id: int | None = None  # its place in the list by default
    speed_limit: float = np.nan  # m/s
    leads_to: Sequence[int] = ()  # ids: the lanes that follow this lane, or that this stop sign controls


@dataclass(frozen=True)
class Light:
    """A traffic light that controls a lane from a stop point on."""

    lane: int  # a feature's id
    stop_point: ArrayLike  # (2,) or (3,)
    states: LightState | ArrayLike  # one state, or (T,)


def make_scenario(
    id: str,
    ego: Track,
    others: Sequence[Track] = (),
    features: Sequence[Feature] = (),
    lights: Sequence[Light] = (),
    route: ArrayLike | None = None,
    tags: Sequence[str] = (),
) -> Scenario:
    """Build a scenario in the coordinates given. The route is derived unless supplied."""
    tracks = _stack_tracks([ego, *others])
    steps = tracks.valid.shape[1]
    signals = Lights(
        np.array([light.lane for light in lights], np.int64),
        _with_z(np.array([_with_z(light.stop_point) for light in lights]).reshape(-1, 3)),
        np.array([np.broadcast_to(light.states, steps) for light in lights], np.uint8)
        .reshape(-1, steps)
        .T.copy(),
    )
    if route is None:
        path = tracks.position[0] - tracks.size[0] * [0, 0, 0.5]
        heading = tracks.heading[0, -1]
        route = np.vstack([path, path[-1] + [200 * np.cos(heading), 200 * np.sin(heading), 0]])
    return Scenario(
        id,
        tracks,
        _stack_features(features),
        signals,
        Route(_with_z(route), "supplied"),
        np.zeros(3),
        tuple(tags),
    )


def _with_z(points: ArrayLike) -> Array:
    points = np.asarray(points, np.float32)
    return np.pad(points, [(0, 0)] * (points.ndim - 1) + [(0, 3 - points.shape[-1])])


def _stack_tracks(tracks: Sequence[Track]) -> Tracks:
    columns = []
    for track in tracks:
        given = np.asarray(track.position, np.float64)
        steps = len(given)
        size = np.broadcast_to(TYPICAL_SIZES[track.kind] if track.size is None else track.size, (steps, 3))
        position = given if given.shape[1] == 3 else np.column_stack([given, size[:, 2] / 2])
        velocity = (
            np.gradient(given[:, :2], DT, axis=0) if track.velocity is None else np.asarray(track.velocity)
        )
        heading = np.arctan2(velocity[:, 1], velocity[:, 0]) if track.heading is None else track.heading
        heading = (np.broadcast_to(heading, steps) + np.pi) % (2 * np.pi) - np.pi
        columns.append((position, heading, velocity, size, np.broadcast_to(track.valid, steps)))
    position, heading, velocity, size, valid = (
        np.array(column, np.float32) for column in zip(*columns, strict=True)
    )
    return Tracks(
        tuple(track.id or str(index) for index, track in enumerate(tracks)),
        np.array([track.kind for track in tracks], np.uint8),
        position * valid[..., None],
        heading * valid,
        velocity * valid[..., None],
        size * valid[..., None],
        valid.astype(bool),
        np.arange(len(tracks)) == 0,
    )


def _stack_features(features: Sequence[Feature]) -> RoadMap:
    lines = [_with_z(np.atleast_2d(feature.points)) for feature in features]
    lines = [np.vstack([p, p[:1]]) if f.kind in POLYGONS else p for f, p in zip(features, lines, strict=True)]
    ids = [index if feature.id is None else feature.id for index, feature in enumerate(features)]
    kinds = np.array([feature.kind for feature in features], np.uint8)
    links = np.array(
        [(i, ids.index(to)) for i, f in enumerate(features) for to in f.leads_to], np.int32
    ).reshape(-1, 2)
    from_sign = kinds[links[:, 0]] == FeatureKind.STOP_SIGN
    return RoadMap(
        np.vstack([np.empty((0, 3), np.float32), *lines]),
        np.cumsum([0, *map(len, lines)], dtype=np.int32),
        kinds,
        np.array(ids, np.int64),
        np.array([feature.speed_limit for feature in features], np.float32),
        links[~from_sign],
        links[from_sign],
    )
