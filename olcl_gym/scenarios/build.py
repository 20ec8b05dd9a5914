"""Build a scenario from tracks, map features and lights."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from olcl_gym.conventions import DT, LANES, START_STEP, Array, FeatureKind, LightState, ObjectKind
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios.assemble import TYPICAL_SIZES, assemble, join_lines, stack_map
from olcl_gym.scenarios.check import check_start_step
from olcl_gym.scenarios.scenario import Lights, RoadMap, Scenario, Tracks

_FEATURE_KINDS = frozenset(FeatureKind)
_NEAR = 10_000.0  # m: up to here, float32 keeps millimetres without recentring
_MOVING = 0.05  # m/s: below this, the direction of travel says nothing about the heading


@dataclass(frozen=True)
class Track:
    """One object's log. Heading and velocity follow from the positions unless given."""

    position: ArrayLike  # (T, 2) on flat ground, or (T, 3) box centres
    heading: ArrayLike | None = None  # rad, from the x axis towards y: a number, or (T,)
    velocity: ArrayLike | None = None  # m/s, (2,) or (T, 2)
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
        start_step: int = START_STEP,
    ) -> "Track":
        """An object at constant velocity that is at (x, y) when the episode starts, at `start_step`."""
        travelled = speed * DT * (np.arange(steps) - start_step)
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
    start_step: int = START_STEP,
) -> Scenario:
    """Build and check a scenario. A policy takes over at `start_step`. The route is derived unless given.

    Coordinates stay as given, unless the ego is over 10 km from their origin: then the scene is recentred.

    Raises:
        ScenarioError: naming the track, feature or light that is wrong.
    """
    check_start_step(start_step)
    _check_parts("others", others, Track)
    _check_parts("features", features, Feature)
    _check_parts("lights", lights, Light)
    if not isinstance(ego, Track):
        raise ScenarioError(f"the ego must be one Track, not {type(ego).__name__}")
    tracks = _stack_tracks([ego, *others])
    is_near = not (np.abs(tracks.position[0, start_step : start_step + 1]) > _NEAR).any()
    return assemble(
        id,
        tracks,
        _stack_features(features),
        _stack_lights(lights, tracks.valid.shape[1]),
        route=None if route is None else _with_z("the route", route),
        tags=[tags] if isinstance(tags, str) else tags,
        origin=np.zeros(3) if is_near else None,
        start_step=start_step,
        mend=False,
    )


def _check_parts(name: str, parts: object, kind: type) -> None:
    if not (isinstance(parts, Sequence) and all(isinstance(part, kind) for part in parts)):
        raise ScenarioError(f"{name} must be a list of {kind.__name__}s")


def _numbers(name: str, values: ArrayLike) -> Array:
    try:
        return np.asarray(values, np.float64)
    except (TypeError, ValueError):
        raise ScenarioError(f"{name} must be numbers, in rows of equal length") from None


def _points(name: str, points: ArrayLike) -> Array:
    points = np.atleast_2d(_numbers(name, points))
    if points.ndim != 2 or points.shape[1] not in (2, 3):
        raise ScenarioError(f"{name} must have shape (n, 2) or (n, 3), not {points.shape}")
    return points


def _with_z(name: str, points: ArrayLike) -> Array:
    points = _points(name, points)
    return points if points.shape[1] == 3 else np.column_stack([points, np.zeros(len(points))])


def _fitted(name: str, values: ArrayLike, *shape: int) -> Array:
    """Repeat a constant over the steps. A number is not spread over a vector, so 10 never means (10, 10)."""
    if np.shape(values) not in (shape, shape[1:], (1, *shape[1:])):
        raise ScenarioError(f"{name} has shape {np.shape(values)}, which does not fit {shape}")
    return np.broadcast_to(values, shape)


def _stack_tracks(tracks: Sequence[Track]) -> Tracks:
    ids = tuple(str(index if track.id is None else track.id) for index, track in enumerate(tracks))
    steps = len(_points("the ego's position", tracks[0].position))
    columns = [_states(f"track {name!r}", track, steps) for name, track in zip(ids, tracks, strict=True)]
    position, heading, velocity, size, valid = map(np.array, zip(*columns, strict=True))
    kinds = np.array([track.kind for track in tracks])
    return Tracks(ids, kinds, position, heading, velocity, size, valid, np.zeros(len(tracks), bool))


def _states(name: str, track: Track, steps: int) -> tuple[Array, ...]:
    """A track's position, heading, velocity, size and validity at every step."""
    position = _points(f"the position of {name}", track.position)
    if len(position) != steps:
        raise ScenarioError(f"{name} has {len(position)} steps, and the ego has {steps}")
    if track.kind not in TYPICAL_SIZES:
        raise ScenarioError(f"the kind of {name} must be an ObjectKind, not {track.kind!r}")
    valid = _fitted(f"valid of {name}", track.valid, steps).astype(bool)
    size = TYPICAL_SIZES[track.kind] if track.size is None else track.size
    size = _fitted(f"the size of {name}", size, steps, 3)
    if (size[valid] <= 0).any():  # a flat box would never collide
        raise ScenarioError(f"the length, width and height of {name} must be above 0 m")
    if position.shape[1] == 2:
        position = np.column_stack([position, size[:, 2] / 2])
    velocity = _velocity(position, valid) if track.velocity is None else track.velocity
    velocity = _fitted(f"the velocity of {name}", velocity, steps, 2)
    heading = _heading(velocity, valid) if track.heading is None else track.heading
    heading = _fitted(f"the heading of {name}", _numbers(f"the heading of {name}", heading), steps)
    if (np.abs(heading[valid][:1]) > 2 * np.pi + 1e-6).any():  # later ones may be unwrapped
        raise ScenarioError(f"the heading of {name} is {heading[valid][0]:g}; give it in radians")
    return position, heading, velocity, size, valid


def _velocity(position: Array, valid: Array) -> Array:
    velocity = np.zeros((len(position), 2))
    if valid.sum() > 1:
        velocity[valid] = np.gradient(position[valid, :2], np.flatnonzero(valid), axis=0) / DT
    return velocity


def _heading(velocity: Array, valid: Array) -> Array:
    """The direction of travel. At rest, it is the last such direction, or else the first."""
    moving = valid & (np.hypot(velocity[:, 0], velocity[:, 1]) > _MOVING)
    latest = np.maximum.accumulate(np.where(moving, np.arange(len(moving)), moving.argmax()))
    return np.arctan2(velocity[latest, 1], velocity[latest, 0]) * moving.any()


def _stack_features(features: Sequence[Feature]) -> RoadMap:
    ids = [index if feature.id is None else feature.id for index, feature in enumerate(features)]
    if odd := [id for id in ids if not isinstance(id, int | np.integer)]:
        raise ScenarioError(f"a map feature's id must be a whole number, not {odd[0]!r}")
    if len(set(ids)) < len(ids):
        raise ScenarioError(f"two map features have the id {Counter(ids).most_common(1)[0][0]}")
    lanes = {id for id, feature in zip(ids, features, strict=True) if feature.kind in LANES}
    lines, links = [], []
    for id, feature in zip(ids, features, strict=True):
        if feature.kind not in _FEATURE_KINDS:
            raise ScenarioError(f"the kind of feature {id} must be a FeatureKind, not {feature.kind!r}")
        if feature.speed_limit is None or feature.speed_limit <= 0:
            raise ScenarioError(f"the speed limit of feature {id} must be above 0 m/s, or NaN if unknown")
        if not isinstance(feature.leads_to, Iterable):
            raise ScenarioError(f"leads_to of feature {id} must be a list of ids")
        if missing := set(feature.leads_to) - lanes:
            raise ScenarioError(f"feature {id} leads to {missing.pop()!r}, which is no lane's id")
        lines.append(_with_z(f"the points of feature {id}", feature.points))
        links += [(id, target) for target in feature.leads_to]
    kinds, speed_limits = (
        [feature.kind for feature in features],
        [feature.speed_limit for feature in features],
    )
    return stack_map(*join_lines(lines), kinds, ids, speed_limits, links)


def _stack_lights(lights: Sequence[Light], steps: int) -> Lights:
    stop_points = [_with_z(f"the stop point of lane {light.lane}", light.stop_point)[0] for light in lights]
    states = [_fitted(f"the states of lane {light.lane}'s light", light.states, steps) for light in lights]
    if not np.isin(states, list(LightState)).all():
        raise ScenarioError("a light's states must be LightStates")
    lanes = np.array([light.lane for light in lights], np.int64)
    return Lights(lanes, np.reshape(stop_points, (-1, 3)), np.reshape(states, (-1, steps)).T)
