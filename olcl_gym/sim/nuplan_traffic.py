"""nuPlan's reactive traffic: the vehicles of the first frame follow lane centres by IDM.

Pedestrians and static objects replay their logs. Cyclists, vehicles outside lanes and later arrivals are left
out. Drivers move one after another, and each minds the nearest footprint on its path. A driver's footprint
is its box and the stretch that it will cover within its headway.
"""

import dataclasses
import math

import numpy as np

from olcl_gym.conventions import DT, Array, ObjectKind, Record
from olcl_gym.kernels.bundle import Bundle, array_field, bundle_at
from olcl_gym.kernels.geometry import (
    boxes_overlap,
    clip,
    corner,
    footprints_overlap,
    half_extent,
    norm,
    rotate_into,
    segment_direction,
    speed_of,
    to_frame,
)
from olcl_gym.kernels.idm import IDM
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.records import STATE, record
from olcl_gym.kernels.routes import is_red
from olcl_gym.sim.rails import (
    HALF_WIDTH,
    RIDER,
    Rails,
    join_rails,
    lay_corridor,
    place_rider,
    plan_ahead,
    rails_at,
    ride,
)
from olcl_gym.sim.scene import Scene, logged_frame, segment_at
from olcl_gym.sim.world import RUNNING, World, end_frame, next_frame_start, scene_of

STYLE = IDM(min_gap=1.0, headway=1.5, acceleration=1.0, braking=2.0)
UNKNOWN_LIMIT = 10.0  # m/s
LEAST_PATH = 20.0  # m that a driver plans ahead, besides its headway at its desired speed
RADIUS = 100.0  # m from the ego, beyond which a driver leaves for good
STOP_LINE_DEPTH = 0.5  # m
FOOTPRINT_BOXES, CORRIDOR_BOXES = 48, 256

# What one object takes up, as drivers see it.
_FOOTPRINT = record(
    x="f4",  # m: the middle of an upright rectangle around all of it
    y="f4",
    half_x="f4",  # m, of that rectangle
    half_y="f4",
    count="i4",  # of its boxes, of which the first is the object's own
    speed="f4",  # m/s, which is 0 for those that replay their logs
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Fleet(Bundle):
    """This traffic in B envs with room for N tracks."""

    rails: Array = array_field("i8")  # (B,) the address of each env's `Rails`
    riders: Array = array_field(RIDER, 2)  # (B, N)


_fleet_at = bundle_at(Fleet)


@kernel
def advance_fleet(world: World, address: int, first: int, end: int) -> int:
    """The stage that writes the coming frame of envs `first` to `end`. `address` is that of the `Fleet`."""
    fleet = _fleet_at(address)
    for index in range(first, end):
        env = world.envs[index]
        if env.status == RUNNING:
            scene, rails = scene_of(world, index), rails_at(fleet.rails[index])
            start = next_frame_start(world, env)
            ego, out = world.ego[index, env.step], world.traffic[index][start:]
            end_frame(world, index, start, _move(scene, rails, fleet.riders[index], env.step, ego, out))
    return 0


@kernel
def retrace_fleet(scene: Scene, rails: Rails, ego: Array, states: Array, frame_starts: Array) -> None:
    """`retrace_traffic` for this traffic."""
    riders = np.empty(len(scene.state_at), RIDER)
    for step in range(scene.start, len(ego) - 1):
        end = frame_starts[step + 1]
        frame_starts[step + 2] = end + _move(scene, rails, riders, step, ego[step], states[end:])


@inline
def idm_step(style: IDM, speed: float, desired_speed: float, gap: float, leader_speed: float) -> float:
    """The change of speed per second in nuPlan's IDM, which has no floor under the desired gap."""
    closing = speed * (speed - leader_speed) / (2 * math.sqrt(style.acceleration * style.braking))
    crowding = (style.min_gap + speed * style.headway + closing) / max(gap, style.min_gap)
    wanted = style.acceleration * (1 - (speed / desired_speed) ** 4 - crowding * crowding)
    return clip(wanted, -style.braking, style.acceleration)


@kernel
def box_distance(a: Record, b: Record) -> float:
    """The distance between two boxes as seen from above, which is 0 if they overlap."""
    if footprints_overlap(a, b):
        return 0.0
    return math.sqrt(min(_squared_to_corners(a, b), _squared_to_corners(b, a)))


@inline
def _squared_to_corners(box: Record, other: Record) -> float:
    least = math.inf
    for index in range(4):
        x, y = corner(other, index)
        forward, left = to_frame(box, x, y)
        least = min(
            least, max(abs(forward) - 0.5 * box.length, 0.0) ** 2 + max(abs(left) - 0.5 * box.width, 0.0) ** 2
        )
    return least


@kernel
def _move(scene: Scene, rails: Rails, riders: Array, step: int, ego: Record, out: Array) -> int:
    """Write the frame after a step to `out`, and return its length. `ego` is its state at that step."""
    first_frame, lights = logged_frame(scene, scene.start), scene.light_states[step + 1]
    if step == scene.start:
        _choose_drivers(scene, rails, riders, ego, out)
    drivers = 0
    for index in range(len(first_frame)):
        rider = riders[first_frame[index].track]
        if rider.lane_count:
            out[drivers] = first_frame[index]
            place_rider(scene, rails, rider, out[drivers])
            if norm(out[drivers].x - ego.x, out[drivers].y - ego.y) > RADIUS:
                rider.lane_count = 0
            else:
                drivers += 1
    count = drivers + _copy_replayed(logged_frame(scene, step + 1), out[drivers:])

    # The drivers, the replayed objects and the ego. The last footprint is working space.
    footprints, boxes = np.empty(count + 2, _FOOTPRINT), np.empty((count + 1, FOOTPRINT_BOXES), STATE)
    corridor = np.empty(CORRIDOR_BOXES, STATE)
    for index in range(count + 1):
        box = out[index] if index < count else ego
        if index < drivers and step > scene.start:
            _project(scene, rails, riders[box.track], box, footprints[index], boxes[index])
        else:
            boxes[index, 0] = box
            _enclose(boxes[index, :1], footprints[index])
            footprints[index].speed = 0.0 if drivers <= index < count else speed_of(box)

    for index in range(drivers):
        box, rider = out[index], riders[out[index].track]
        plan_ahead(rails, rider, lights, LEAST_PATH + rider.desired_speed * STYLE.headway)
        path = corridor[: lay_corridor(scene, rails, rider, wide(box.width), math.inf, corridor)]
        gap, leader_speed = _leader(index, path, footprints, boxes)
        to_line = _gap_to_red_line(scene, rails, rider, lights, path, boxes[index, : footprints[index].count])
        if to_line < gap:
            gap, leader_speed = to_line, 0.0
        elif gap == math.inf:
            gap = rider.to_go - 0.5 * box.length
        _heed_limit(scene, rider)
        speed = wide(rider.speed)
        ride(scene, rails, rider, speed * DT)
        rider.speed = max(speed + DT * idm_step(STYLE, speed, rider.desired_speed, gap, leader_speed), 0.0)
        place_rider(scene, rails, rider, box)
        _project(scene, rails, rider, box, footprints[index], boxes[index])
    return count


@inline
def _choose_drivers(scene: Scene, rails: Rails, riders: Array, ego: Record, placed: Array) -> None:
    """Snap the first frame's vehicles to lanes, but for those that would then overlap something."""
    frame, desired_speed = logged_frame(scene, scene.start), UNKNOWN_LIMIT
    count = _copy_replayed(frame, placed)
    for index in range(len(frame)):
        state, rider = frame[index], riders[frame[index].track]
        rider.lane_count = 0
        if state.kind == ObjectKind.VEHICLE.value:
            join_rails(scene, rails, state, rider)
        if not rider.lane_count:
            continue
        placed[count], rider.speed, rider.desired_speed = state, speed_of(state), desired_speed
        place_rider(scene, rails, rider, placed[count])
        if boxes_overlap(placed[count], ego) or _overlaps_any(placed[count], placed[:count]):
            rider.lane_count = 0
        else:
            # In nuPlan, a driver whose lane has no limit inherits that of the driver before it.
            _heed_limit(scene, rider)
            count, desired_speed = count + 1, rider.desired_speed


@kernel
def _copy_replayed(frame: Array, out: Array) -> int:
    count = 0
    for index in range(len(frame)):
        if frame[index].kind == ObjectKind.PEDESTRIAN.value or frame[index].kind == ObjectKind.OTHER.value:
            out[count] = frame[index]
            count += 1
    return count


@inline
def _heed_limit(scene: Scene, rider: Record) -> None:
    """A driver wants the limit of the last lane that it has planned, if that has one."""
    limit = scene.speed_limits[rider.lanes[rider.lane_count - 1]]
    if limit > 0:
        rider.desired_speed = limit


@kernel
def _project(scene: Scene, rails: Rails, rider: Record, box: Record, footprint: Record, boxes: Array) -> None:
    boxes[0], footprint.speed = box, rider.speed
    reach = 0.5 * box.length + rider.speed * STYLE.headway
    _enclose(boxes[: 1 + lay_corridor(scene, rails, rider, wide(box.width), reach, boxes[1:])], footprint)


@kernel
def _enclose(boxes: Array, footprint: Record) -> None:
    left = bottom = math.inf
    right = top = -math.inf
    for index in range(len(boxes)):
        box = boxes[index]
        half_x, half_y = half_extent(box, 1.0, 0.0), half_extent(box, 0.0, 1.0)
        left, right = min(left, box.x - half_x), max(right, box.x + half_x)
        bottom, top = min(bottom, box.y - half_y), max(top, box.y + half_y)
    footprint.x, footprint.half_x = 0.5 * (left + right), 0.5 * (right - left)
    footprint.y, footprint.half_y = 0.5 * (bottom + top), 0.5 * (top - bottom)
    footprint.count = len(boxes)


@inline
def _apart(a: Record, b: Record) -> float:
    """At most the distance between two footprints, and negative if their rectangles overlap."""
    return max(abs(a.x - b.x) - a.half_x - b.half_x, abs(a.y - b.y) - a.half_y - b.half_y)


@inline
def _leader(driver: int, path: Array, footprints: Array, boxes: Array) -> tuple[float, float]:
    """The gap to the nearest footprint on a driver's path, and its owner's speed along the driver."""
    gap, speed, own, around_path = math.inf, 0.0, boxes[driver, : footprints[driver].count], footprints[-1]
    _enclose(path, around_path)
    for index in range(len(boxes)):
        other = footprints[index]
        if _apart(around_path, other) < 0 and index != driver and _apart(footprints[driver], other) < gap:
            distance = _gap_if_on_path(path, own, boxes[index, : other.count])
            if distance < gap:
                gap, speed = (
                    distance,
                    other.speed * rotate_into(own[0], boxes[index, 0].cos, boxes[index, 0].sin)[0],
                )
    return gap, speed


@inline
def _gap_to_red_line(
    scene: Scene, rails: Rails, rider: Record, lights: Array, path: Array, own: Array
) -> float:
    """The gap to the nearest stop line ahead whose light has turned red since a driver chose its lane."""
    gap = math.inf
    for slot in range(rider.lane_count):
        lane = rails.lanes[rider.lanes[slot]]
        if lane.light >= 0 and is_red(lights[lane.light]):
            lines, point = own[:1].copy(), scene.light_points[lane.light]
            line = lines[0]
            line.x, line.y, line.z = point[0], point[1], point[2] + rider.lift
            line.cos, line.sin = segment_direction(segment_at(scene, lane.first))
            line.length, line.width = STOP_LINE_DEPTH, 2 * HALF_WIDTH
            gap = min(gap, _gap_if_on_path(path, own, lines))
    return gap


@kernel
def _gap_if_on_path(path: Array, own: Array, others: Array) -> float:
    """The distance between two sets of boxes if the second touches a path, and otherwise infinity."""
    gap, touches = math.inf, False
    for index in range(len(others)):
        touches = touches or _overlaps_any(others[index], path)
    for index in range(len(others) if touches else 0):
        for place in range(len(own)):
            gap = min(gap, box_distance(own[place], others[index]))
    return gap


@inline
def _overlaps_any(box: Record, boxes: Array) -> bool:
    for index in range(len(boxes)):
        if boxes_overlap(box, boxes[index]):
            return True
    return False
