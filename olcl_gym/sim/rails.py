"""The lane graph on which nuPlan's traffic runs, and a vehicle's way along it."""

import dataclasses
import math
import weakref

import numpy as np

from olcl_gym.conventions import Array, LightState, Record
from olcl_gym.kernels.bundle import Bundle, array_field, bundle_at
from olcl_gym.kernels.geometry import (
    norm,
    on_same_level,
    project_on_segment,
    segment_direction,
    set_heading,
    wrap_angle,
)
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.records import record
from olcl_gym.kernels.routes import is_green
from olcl_gym.scenarios.layout.parts import SharedScene
from olcl_gym.scenarios.scenario import Polylines, RoadMap
from olcl_gym.scenarios.simplify import simplify
from olcl_gym.sim.roads import underside
from olcl_gym.sim.scene import Scene, Segment, segment_at

HALF_WIDTH = 1.8  # m, of a lane whose borders the source does not give
TOUCHING = 0.75  # m between one lane's end and the next one's start, at most
BEND_SPAN = 4.0  # m from a lane's start, over which nuPlan takes its curvature
ENTRANCE = 5.0  # m from a lane's start, within which a light guards the whole lane
ROUNDING = 2.0  # m to each side of a corner of a centre line, over which a vehicle turns
MOST_LANES = 32  # that a vehicle plans ahead

# One feature of the map. Only lanes for cars have segments.
RAIL = record(
    first="i4",  # its segments are the scene's from `first` to `end`
    end="i4",
    length="f4",  # m
    bend="f4",  # 1/m, the size of its curvature at its start
    light="i4",  # index into the scenario's lights, or -1
    guarded="?",  # that light stands at its start
    in_junction="?",
)

# One track's place on the rails.
RIDER = record(
    lanes=("i4", MOST_LANES),  # the features that it will drive along, its own first
    lane_count="i4",  # 0 if it is not simulated
    segment="i4",  # the scene's that it is on
    previous="i4",  # the one before that
    along="f4",  # m from its segment's start
    to_go="f4",  # m to the end of its last lane
    speed="f4",  # m/s
    desired_speed="f4",
    lift="f4",  # m from the lane up to its centre
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Rails(Bundle):
    """What a scene's segments do not say about its F features."""

    lanes: Array = array_field(RAIL)  # (F,)
    successors: Array = array_field("i4")  # lane after lane
    successor_starts: Array = array_field("i8")  # (F + 1,)
    left_points: Array = array_field("f4", 2)  # the borders, as in `Polylines`
    left_starts: Array = array_field("i4")
    right_points: Array = array_field("f4", 2)
    right_starts: Array = array_field("i4")


rails_at = bundle_at(Rails)
_KEPT: weakref.WeakKeyDictionary[SharedScene, Rails] = weakref.WeakKeyDictionary()


def rails_of(scene: Scene) -> Rails:
    """A scene's rails, which are kept as long as it is."""
    if scene.shared not in _KEPT:
        _KEPT[scene.shared] = _lay_rails(scene)
    return _KEPT[scene.shared]


def _lay_rails(scene: Scene) -> Rails:
    road_map, lights = scene.scenario.road_map, scene.scenario.lights
    features = np.arange(len(road_map.kinds) + 1)
    starts = scene.edges_end + scene.segment_features[scene.edges_end : scene.lanes_end].searchsorted(
        features
    )
    lanes = np.zeros(len(road_map.kinds), RAIL)
    lanes["first"], lanes["end"], lanes["light"] = starts[:-1], starts[1:], -1
    lanes["in_junction"] = False if road_map.in_junction is None else road_map.in_junction
    _, lit, light = np.intersect1d(road_map.ids, lights.lane_ids, return_indices=True)
    entrances = road_map.points[road_map.starts[lit]]
    lanes["light"][lit] = light
    lanes["guarded"][lit] = np.hypot(*(lights.stop_points[light] - entrances)[:, :2].T) < ENTRANCE
    _measure_lanes(scene, lanes)

    links = _links(road_map, starts[:-1] < starts[1:])
    borders = []
    # A store keeps the simplified map, and traffic must not depend on whether a scene was packed.
    thin = road_map if road_map.left_borders is None else simplify(road_map)
    for lines in thin.left_borders, thin.right_borders:
        lines = lines or Polylines(np.empty((0, 3)), 0 * features)
        borders += [np.array(lines.points, np.float32, order="C"), np.array(lines.starts, np.int32)]
    return Rails(lanes, links[:, 1].astype(np.int32), links[:, 0].searchsorted(features), *borders)


def _links(road_map: RoadMap, drivable: Array) -> Array:
    """(K, 2) the drivable lanes that lead into one another and touch, in the order of the first."""
    starts, ends = road_map.points[road_map.starts[:-1]], road_map.points[road_map.starts[1:] - 1]
    links = road_map.successors
    if not len(links):  # some formats do not say which lane follows which
        from scipy.spatial import KDTree

        lanes = np.flatnonzero(drivable)
        distances, following = KDTree(starts[lanes]).query(ends[lanes], k=8, distance_upper_bound=TOUCHING)
        ending, rank = np.isfinite(distances).nonzero()
        links = np.column_stack([lanes[ending], lanes[following[ending, rank]]])
    gaps = np.hypot(*(starts[links[:, 1]] - ends[links[:, 0]])[:, :2].T)
    links = links[drivable[links].all(axis=1) & (gaps < TOUCHING)]
    return links[links[:, 0].argsort(kind="stable")]


@kernel
def _measure_lanes(scene: Scene, lanes: Array) -> None:
    for feature in range(len(lanes)):
        lane, turning = lanes[feature], 0.0
        for index in range(lane.first, lane.end):
            segment, before = segment_at(scene, index), segment_at(scene, max(index - 1, lane.first))
            lane.length += _length(segment)
            turning += abs(wrap_angle(_direction(segment) - _direction(before)))
        if lane.first < lane.end:
            span = min(lane.length, BEND_SPAN)
            start, middle = _point_on(scene, lane, 0.0), _point_on(scene, lane, 0.5 * span)
            # Simplified lanes are often exactly straight at first. How far they turn in all then decides.
            lane.bend = round(_curvature(start, middle, _point_on(scene, lane, span)), 3) + 1e-4 * turning


@inline
def _length(segment: Segment) -> float:
    return wide(norm(segment.x1 - segment.x0, segment.y1 - segment.y0))


@kernel
def _point_on(scene: Scene, lane: Record, arc: float) -> complex:
    index, segment = lane.first, segment_at(scene, lane.first)
    while arc > _length(segment) and index + 1 < lane.end:
        arc, index = arc - _length(segment), index + 1
        segment = segment_at(scene, index)
    cos, sin = segment_direction(segment)
    return complex(segment.x0 + arc * cos, segment.y0 + arc * sin)


@inline
def _curvature(first: complex, second: complex, third: complex) -> float:
    """Of the circle through three points."""
    area = ((second - first) * (third - first).conjugate()).imag
    return 2 * abs(area) / max(abs(second - first) * abs(third - second) * abs(third - first), 1e-9)


@kernel
def join_rails(scene: Scene, rails: Rails, box: Record, rider: Record) -> None:
    """Put a rider on a lane that holds a box's centre. Without such a lane, its `lane_count` is 0."""
    best, rider.lane_count = math.inf, 0
    for feature in range(len(rails.lanes)):
        lane = rails.lanes[feature]
        nearest, least, share, before, arc = -1, math.inf, 0.0, 0.0, 0.0
        for index in range(lane.first, lane.end):
            segment = segment_at(scene, index)
            its_share, squared = project_on_segment(segment, box.x, box.y)
            if squared < least:
                nearest, least, share, before = index, squared, its_share, arc
            arc += _length(segment)
        if nearest < 0:
            continue
        segment = segment_at(scene, nearest)
        ground, along = segment.z0 + share * (segment.z1 - segment.z0), share * _length(segment)
        is_abreast = not ((nearest == lane.first and share == 0) or (nearest == lane.end - 1 and share == 1))
        if not _holds(rails, feature, box, is_abreast and least < HALF_WIDTH**2):
            continue
        # nuPlan takes a lane before a connector, and does not wrap the difference between headings.
        cost = abs(_direction(segment) - box.heading) + 2 * math.tau * lane.in_junction
        if cost < best and on_same_level(underside(box) - ground, 0.0):
            best, rider.lanes[0], rider.lane_count = cost, feature, 1
            rider.segment, rider.previous, rider.along = nearest, max(nearest - 1, lane.first), along
            rider.to_go, rider.lift = lane.length - before - along, box.z - ground


@inline
def _holds(rails: Rails, lane: int, box: Record, is_near_centre: bool) -> bool:
    """Whether a box's centre is between a lane's borders, or else near its centre line if it has none."""
    left = rails.left_points[rails.left_starts[lane] : rails.left_starts[lane + 1]]
    right = rails.right_points[rails.right_starts[lane] : rails.right_starts[lane + 1]]
    if not (len(left) and len(right)):
        return is_near_centre
    inside, last = False, right[0]
    for index in range(len(left) + len(right)):
        point = left[index] if index < len(left) else right[len(left) - 1 - index]
        if (point[1] > box.y) != (last[1] > box.y):
            inside ^= box.x < last[0] + (box.y - last[1]) * (point[0] - last[0]) / (point[1] - last[1])
        last = point
    return inside


@inline
def _direction(segment: Segment) -> float:
    return math.atan2(wide(segment.y1 - segment.y0), wide(segment.x1 - segment.x0))


@kernel
def plan_ahead(rails: Rails, rider: Record, lights: Array, reach: float) -> None:
    """Add the least curved lanes that the lights allow, until a rider has this far to go."""
    while rider.to_go < reach and rider.lane_count < MOST_LANES:
        last, chosen = rider.lanes[rider.lane_count - 1], -1
        for following in rails.successors[rails.successor_starts[last] : rails.successor_starts[last + 1]]:
            lane = rails.lanes[following]
            is_open = not lane.guarded or _lets_in(lights[lane.light])
            if is_open and (chosen < 0 or lane.bend < rails.lanes[chosen].bend):
                chosen = following
        if chosen < 0:
            return
        rider.lanes[rider.lane_count] = chosen
        rider.lane_count += 1
        rider.to_go += rails.lanes[chosen].length


@inline
def _lets_in(light: int) -> bool:
    """Only green does, as in nuPlan. A flashing light is a sign, and nuPlan's traffic ignores signs."""
    return is_green(light) or light >= LightState.FLASHING_STOP.value


@inline
def _after(rails: Rails, rider: Record, slot: int, segment: int) -> tuple[int, int]:
    """The slot in a rider's lanes, and the segment, that follow these. The segment is -1 at the end."""
    if segment + 1 < rails.lanes[rider.lanes[slot]].end:
        return slot, segment + 1
    return slot + 1, rails.lanes[rider.lanes[slot + 1]].first if slot + 1 < rider.lane_count else -1


@kernel
def ride(scene: Scene, rails: Rails, rider: Record, distance: float) -> None:
    """Move a rider on, at most to the end of its last lane."""
    rider.along, rider.to_go = rider.along + distance, max(rider.to_go - distance, 0.0)
    while rider.along > _length(segment_at(scene, rider.segment)):
        length = _length(segment_at(scene, rider.segment))
        passed, following = _after(rails, rider, 0, rider.segment)
        if following < 0:
            rider.along = length
            return
        rider.along, rider.previous, rider.segment = rider.along - length, rider.segment, following
        rider.lane_count -= passed
        for slot in range(rider.lane_count if passed else 0):
            rider.lanes[slot] = rider.lanes[slot + 1]


@kernel
def place_rider(scene: Scene, rails: Rails, rider: Record, box: Record) -> None:
    """Give a box a rider's pose and velocity."""
    segment = segment_at(scene, rider.segment)
    length, heading = _length(segment), _direction(segment)
    _place_on(segment, rider.along / length, rider, box)
    neighbour, to_corner = rider.previous, wide(rider.along)
    if rider.along > 0.5 * length:
        neighbour, to_corner = _after(rails, rider, 0, rider.segment)[1], length - to_corner
    nearness = 1 - to_corner / min(0.5 * length, ROUNDING)
    if nearness > 0 and neighbour >= 0:
        heading += 0.5 * nearness * wrap_angle(_direction(segment_at(scene, neighbour)) - heading)
    set_heading(box, heading)
    box.vx, box.vy = rider.speed * box.cos, rider.speed * box.sin


@inline
def _place_on(segment: Segment, share: float, rider: Record, box: Record) -> None:
    box.x = segment.x0 + share * (segment.x1 - segment.x0)
    box.y = segment.y0 + share * (segment.y1 - segment.y0)
    box.z = segment.z0 + share * (segment.z1 - segment.z0) + rider.lift


@kernel
def lay_corridor(scene: Scene, rails: Rails, rider: Record, width: float, reach: float, legs: Array) -> int:
    """Cover a rider's path with boxes of a width, from its centre up to `reach`. Returns how many."""
    slot, index, begins, count = 0, int(rider.segment), wide(rider.along), 0
    while index >= 0 and reach > 0 and count < len(legs):
        segment, leg = segment_at(scene, index), legs[count]
        length = _length(segment)
        leg.length, leg.width = min(length - begins, reach), width
        leg.cos, leg.sin = segment_direction(segment)
        _place_on(segment, (begins + 0.5 * leg.length) / length, rider, leg)
        reach, begins, count = reach - (length - begins), 0.0, count + 1
        slot, index = _after(rails, rider, slot, index)
    return count
