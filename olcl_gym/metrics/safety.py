"""Safety: collisions, leaving the road, close calls and traffic rules."""

import math
from functools import partial

import numpy as np

from olcl_gym.conventions import DT, Array, ObjectKind, Record
from olcl_gym.kernels.geometry import (
    half_extent,
    same_level,
    speed_of,
    time_to_collision,
    to_frame,
)
from olcl_gym.kernels.jit import inline, kernel, narrow, wide
from olcl_gym.kernels.nearest import LANES, bit, take_lowest
from olcl_gym.kernels.routes import route_point
from olcl_gym.metrics.stepwise import LANE, NEAR_MISSES, NEIGHBOURS, Reduce, stepwise
from olcl_gym.sim.crowds import mark_near_way, may_meet
from olcl_gym.sim.leader import gap_on_route
from olcl_gym.sim.roads import drives_against, meet_on_level
from olcl_gym.sim.rules import STOP_AFTER
from olcl_gym.sim.scene import Scene

LONGEST_TTC = 10.0  # s
NEAR_MISS = 1.5  # s
LEADER_RANGE = 60.0  # m
PASSING_RANGE = 5.0  # m sideways, between boxes
MOVING = 0.5  # m/s
WRONG_WAY = 2.0  # m
TURN_SPAN, CORNER_CUT = 8.0, 3.0  # m along the route on either side, and m off it
TURNING = math.cos(math.radians(20))

_number = partial(stepwise, "safety")
_flag = partial(_number, reduce=Reduce.MAX, unit="", better="lower", kind="flag")
_step = partial(_number, reduce=Reduce.FIRST, unit="step", better=None)

# fmt: off
SAFETY = (
    _flag("failure", description="The ego has an at-fault collision or leaves the road. A start off the road is excused.", headline=True),
    _flag("collision", description="The ego's box touches another object's on its level, at a step or between two, whoever is at fault.", headline=True),
    _flag("at_fault_collision", description="The ego has a collision that nuPlan's rule blames on it, judged at the moment of first touch."),
    _step("first_collision_step", description="The ego's first collision happens at this step of the log.", signal="collision"),
    _step("first_at_fault_step", description="The ego's first at-fault collision happens at this step of the log.", signal="at_fault_collision"),
    _flag("offroad", description="A corner of the ego goes beyond a road edge. The value is missing on a map without edges.", headline=True),
    _step("first_offroad_step", description="The ego is first off the road at this step of the log.", signal="offroad"),
    _number("min_ttc", Reduce.MIN, "s", "higher", "This is the least time until the ego would hit another object if both kept their velocity, capped at 10 s.", needs=NEIGHBOURS),
    _flag("near_miss", description="The ego's time to collision falls under 1.5 s. A collision counts too.", needs=NEAR_MISSES),
    _number("min_time_gap", Reduce.MIN, "s", "higher", "This is the least time gap to a leader within 60 m on the route: the distance between the bumpers, divided by the ego's speed.", needs=NEIGHBOURS),
    _number("passing_distance", Reduce.MIN, "m", "higher", "This is the least sideways gap at which the moving ego passes a pedestrian or cyclist who is within 5 m.", needs=NEIGHBOURS),
    _number("passing_speed", Reduce.MAX, "m/s", "lower", "This is the highest speed at which the ego passes a pedestrian or cyclist who is within 5 m.", needs=NEIGHBOURS),
    _flag("red_light", description="The ego's centre crosses its lane's stop line on red, unless it turns towards the kerb or the logged drive crosses then too. The value is missing if it meets no light."),
    _flag("stop_sign", description="The ego passes its lane's stop sign without slowing to 0.5 m/s. The value is missing if it meets no sign."),
    _flag("wrong_way", description="The ego drives more than 2 m against a lane's direction, other than by cutting a corner. The value is missing on a map without lanes.", needs=LANE),
    _flag("wrong_lane", description="The ego is in an oncoming lane where neither its route nor the logged drive goes. The value is missing on a map without lanes."),
)
# fmt: on


@inline
def note_stops(scene: Scene, memory: Record) -> None:
    """Remember whether the route has a light and a sign ahead of the drive's start."""
    memory.has_light = memory.has_sign = False
    for index in range(len(scene.stops)):
        stop = scene.stops[index]
        memory.has_light |= stop.light >= 0 and stop.arc > memory.start_arc
        memory.has_sign |= stop.light < 0 and stop.arc + STOP_AFTER > memory.start_arc


@inline
def event_signals(scene: Scene, events: Record, memory: Record, out: Record) -> None:
    """Fill the signals that the step's events hold already."""
    out.failure, out.collision, out.at_fault_collision = (
        events.failure,
        events.collision,
        events.at_fault_collision,
    )
    out.offroad = math.nan if math.isnan(events.offroad_depth) else events.offroad
    out.other, out.other_kind = events.other, events.other_kind if events.collision else 0
    # On another lane than the route's, the ego may meet a light or a sign that the route has not.
    out.red_light = events.red_light if memory.has_light or events.red_light else math.nan
    out.stop_sign = events.stop_sign if memory.has_sign or events.stop_sign else math.nan
    out.wrong_lane = events.wrong_lane if scene.lanes_end > scene.edges_end else math.nan


@inline
def wrong_way_signal(
    scene: Scene, events: Record, memory: Record, ego: Record, lane: tuple[int, float], out: Record
) -> None:
    """Fill `wrong_way`. `lane` is the ego's, from `lane_of`."""
    against = drives_against(scene, lane, ego) and not _cuts_corner(scene, events)
    memory.wrong_way += against * speed_of(ego) * DT
    out.wrong_way = (against and memory.wrong_way > WRONG_WAY) if lane[0] >= 0 else math.nan


@kernel
def least_time_to_collision(scene: Scene, ego: Record, frame: Array, crowds: Array, longest: float) -> float:
    """The least time to collision with any object, up to `longest`."""
    least = longest
    for number in range(len(crowds)):
        near = may_meet(crowds[number], ego, narrow(least), narrow(0.01))
        while near:
            lane, near = take_lowest(near)
            other = frame[number * LANES + lane]
            time = time_to_collision(ego, other)
            least = time if time < least and meet_on_level(scene, ego, other, time) else least
    return least


@kernel
def neighbour_signals(
    scene: Scene, events: Record, ego: Record, frame: Array, crowds: Array, out: Record
) -> None:
    """Fill the gaps to a leader, and to pedestrians and cyclists."""
    speed, gap, clearance = wide(speed_of(ego)), math.inf, math.inf
    if speed > MOVING:
        mark_near_way(scene.route, events, ego, crowds)
    for number in range(len(crowds) if speed > MOVING else 0):
        leading, abreast = _leading_and_abreast(crowds[number], ego.length)
        while abreast:
            lane, abreast = take_lowest(abreast)
            clearance = min(clearance, _passing_gap(ego, frame[number * LANES + lane]))
        while leading:
            lane, leading = take_lowest(leading)
            other = frame[number * LANES + lane]
            gap = min(
                gap, gap_on_route(scene.route, ego, speed, wide(events.arc), wide(events.offset), other)[0]
            )
    out.min_time_gap = max(gap, 0.0) / speed if gap < LEADER_RANGE else math.nan
    out.passing_distance = clearance if clearance < PASSING_RANGE else math.nan
    out.passing_speed = speed if clearance < PASSING_RANGE else math.nan


@inline
def _leading_and_abreast(crowd: Record, own_length: float) -> tuple[int, int]:
    """The vehicles and cyclists ahead that go the ego's way, and walkers and cyclists beside it."""
    leading = abreast = np.uint32(0)
    for lane in range(LANES):
        kind, forward = crowd.kind[lane], crowd.forward[lane]
        cycles = kind == ObjectKind.CYCLIST.value
        leads = (
            (cycles | (kind == ObjectKind.VEHICLE.value))
            & (crowd.cos[lane] > narrow(0.5))
            & (forward > narrow(0))
        )
        beside = narrow(2) * abs(forward) <= own_length + crowd.length[lane] + crowd.width[lane]
        leading = np.uint32(leading | bit(lane, leads))
        abreast = np.uint32(abreast | bit(lane, beside & (cycles | (kind == ObjectKind.PEDESTRIAN.value))))
    return leading & crowd.near_way, abreast & crowd.present


@inline
def _cuts_corner(scene: Scene, events: Record) -> bool:
    """Drivers who turn near their route cross the opposite turn's lane, which is not the wrong way."""
    behind, ahead = (
        route_point(scene.route, events.arc - TURN_SPAN),
        route_point(scene.route, events.arc + TURN_SPAN),
    )
    return abs(events.offset) < CORNER_CUT and behind.cos * ahead.cos + behind.sin * ahead.sin < TURNING


@inline
def _passing_gap(ego: Record, other: Record) -> float:
    """The sideways gap to an object that is abreast of the ego, and otherwise infinity."""
    forward, left = to_frame(ego, other.x, other.y)
    if abs(forward) > 0.5 * ego.length + half_extent(other, ego.cos, ego.sin) or not same_level(ego, other):
        return math.inf
    return max(abs(left) - 0.5 * ego.width - half_extent(other, -ego.sin, ego.cos), 0.0)
