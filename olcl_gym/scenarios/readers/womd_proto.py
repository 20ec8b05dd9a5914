"""The Waymo Open Motion Dataset's Scenario protos. Field numbers follow its scenario.proto and map.proto."""

from typing import NamedTuple

import numpy as np

from olcl_gym.conventions import Array, FeatureKind
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.assemble import MPH, assemble, stack_map
from olcl_gym.scenarios.readers.sightings import lights_from_sightings
from olcl_gym.scenarios.readers.wire import Spans, as_floats
from olcl_gym.scenarios.scenario import Lights, RoadMap, Scenario, Tracks

_TIMESTAMPS, _TRACKS, _ID, _SDC, _DYNAMIC_STATES, _FEATURES, _TO_PREDICT = 1, 2, 5, 6, 7, 8, 11
_SPEED_LIMIT, _LEFT_NEIGHBOURS, _RIGHT_NEIGHBOURS = 1, 11, 12  # in a lane


class _Layout(NamedTuple):
    """The field numbers of one sort of map feature. No field has number 0, so it reads as empty."""

    field: int  # in MapFeature
    kind: FeatureKind  # the kind of type 0; type n is this kind plus n
    last_kind: FeatureKind
    points: int
    type: int = 0
    links: int = 0


_LANE = _Layout(3, FeatureKind.LANE_UNKNOWN, FeatureKind.LANE_BIKE, points=8, type=2, links=10)
_LAYOUTS = (
    _LANE,
    _Layout(4, FeatureKind.LINE_UNKNOWN, FeatureKind.LINE_PASSING_YELLOW, points=2, type=1),
    _Layout(5, FeatureKind.EDGE_UNKNOWN, FeatureKind.EDGE_MEDIAN, points=2, type=1),
    _Layout(7, FeatureKind.STOP_SIGN, FeatureKind.STOP_SIGN, points=2, links=1),
    _Layout(8, FeatureKind.CROSSWALK, FeatureKind.CROSSWALK, points=1),
    _Layout(9, FeatureKind.SPEED_BUMP, FeatureKind.SPEED_BUMP, points=1),
    _Layout(10, FeatureKind.DRIVEWAY, FeatureKind.DRIVEWAY, points=1),
)


def is_proto(record: Spans) -> bool:
    """Whether a record is a Scenario proto. A tf.Example has nothing but field 1."""
    return len(record.field(_ID)) > 0 or len(record.field(_TRACKS)) > 0


def proto_id(record: Spans) -> str:
    """The scenario id in a record."""
    ids = record.field(_ID)
    if len(ids) != 1:
        raise ScenarioError("the record is no WOMD motion scenario: it does not have one scenario_id")
    return ids.joined().decode()


def read_proto(record: Spans) -> Scenario:
    """The scene in a Scenario proto."""
    name, steps = proto_id(record), len(record.field(_TIMESTAMPS).joined()) // 8
    ego, _ = record.field(_SDC).integers()
    if not len(ego):
        raise ScenarioError("there is no ego: the record has no sdc_track_index")
    return assemble(name, _tracks(record, steps), _road_map(record), _lights(record, steps), ego=int(ego[-1]))


def _tracks(record: Spans, steps: int) -> Tracks:
    tracks = record.field(_TRACKS)
    limits.check_log_size(len(tracks), steps)
    states = tracks.field(3)
    if (np.bincount(states.owners, minlength=len(tracks)) != steps).any():
        raise ScenarioError(f"a track does not have a state for each of the {steps} timestamps")
    _, ids, kinds = tracks.scalars(2).T
    bits = states.scalars(11).reshape(len(tracks), steps, 12)
    predicted, _ = record.field(_TO_PREDICT).field(1).integers()
    return Tracks(
        tuple(map(str, ids.tolist())),
        kinds,
        position=bits.view(np.float64)[..., 2:5],
        heading=as_floats(bits[..., 8]),
        velocity=as_floats(bits[..., 9:11]),
        size=as_floats(bits[..., 5:8]),
        valid=bits[..., 11] != 0,
        scored=np.isin(np.arange(len(tracks)), predicted),
    )


def _coordinates(points: Spans) -> Array:
    return points.scalars(3).view(np.float64)[:, 1:]


def _road_map(record: Spans) -> RoadMap:
    features = record.field(_FEATURES)
    limits.check_map_size(len(features), 0, 0)
    ids, kinds, speed_limits = features.scalars(1)[:, 1], np.full(len(features), -1), np.zeros(len(features))
    point_rows, links = [], []
    for layout in _LAYOUTS:
        bodies = features.field(layout.field)
        limits.check_map_size(len(bodies), 0, 0)
        scalars = bodies.scalars(2)
        types = scalars[:, layout.type]
        is_known = (types > 0) & (types <= layout.last_kind - layout.kind)
        kinds[bodies.owners] = layout.kind + np.where(is_known, types, 0)
        if layout is _LANE:
            speed_limits[bodies.owners] = scalars.view(np.float64)[:, _SPEED_LIMIT] * MPH
        points = bodies.field(layout.points)
        point_rows.append(np.column_stack([points.rows[:, :2], bodies.owners[points.owners]]))
        targets, sources = bodies.field(layout.links).integers()
        links.append(np.column_stack([ids[bodies.owners[sources]], targets]))
        limits.check_map_size(0, sum(map(len, point_rows)), sum(map(len, links)))
    rows = np.concatenate(point_rows)
    points = Spans(record.data, rows.take(np.argsort(rows[:, 2], kind="stable"), axis=0))
    counts = np.bincount(points.owners, minlength=len(features))
    lanes = features.field(_LANE.field)
    left, right = (_neighbours(lanes, field, ids) for field in (_LEFT_NEIGHBOURS, _RIGHT_NEIGHBOURS))
    # WOMD's first release has no neighbours, which must not be taken for a map in which no lane has any.
    neighbours = (left, right) if len(left) + len(right) else None
    return stack_map(
        _coordinates(points), counts, kinds, ids, speed_limits, np.concatenate(links), neighbours=neighbours
    )


def _neighbours(lanes: Spans, field: int, ids: Array) -> Array:
    """(K, 2) ids: a lane, and its neighbour on one side."""
    neighbours = lanes.field(field)
    limits.check_map_size(0, 0, len(neighbours))
    pairs = np.column_stack([ids[lanes.owners[neighbours.owners]], neighbours.scalars(1)[:, 1]])
    return np.unique(pairs, axis=0)


def _lights(record: Spans, steps: int) -> Lights:
    sightings = record.field(_DYNAMIC_STATES).field(1)
    limits.at_most(len(sightings), limits.MAX_STATES, "light states")
    stop_points = sightings.field(3)
    _, lanes, states = sightings.scalars(2)[stop_points.owners].T
    times = sightings.owners[stop_points.owners]
    return lights_from_sightings(steps, times, lanes, states, _coordinates(stop_points))
