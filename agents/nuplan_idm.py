"""The `nuplan_idm` baseline: nuPlan's IDM planner, along the route. It sees the map and the present."""

import math

import numpy as np

from olcl_gym.agents.policy import Planner, as_actions, empty_plans
from olcl_gym.conventions import DT, Array, ObjectKind, Record
from olcl_gym.engine.simulator import Simulator
from olcl_gym.kernels.geometry import (
    boxes_overlap,
    footprints_overlap,
    from_frame,
    norm,
    on_same_level,
    project_on_segment,
    rotate_into,
    set_heading,
    speed_of,
    to_frame,
    within_reach,
    wrap_angle,
)
from olcl_gym.kernels.idm import IDM
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.records import STATE
from olcl_gym.kernels.routes import is_red, route_point, route_position
from olcl_gym.sim.leader import place_ahead
from olcl_gym.sim.nuplan_traffic import UNKNOWN_LIMIT, box_distance, idm_step
from olcl_gym.sim.roads import nearest_lane
from olcl_gym.sim.route_following import route_direction
from olcl_gym.sim.scene import Scene, segment_at
from olcl_gym.sim.world import RUNNING, World, current_frame, scene_of

STYLE = IDM(min_gap=1.0, headway=1.5, acceleration=1.0, braking=3.0)
STRIDE = 5  # steps between the poses that nuPlan's planner returns
HORIZON = 8.0  # s at its desired speed, for which it watches the route
RADIUS = 40.0  # m within which it sees objects
INTO_LANE = 5.0  # m past a stop line, where the route's own lane has parted from the others


class NuPlanIDMPlanner(Planner):
    """IDM with nuPlan's settings. It heeds neither bends nor signs, and takes every object as standing."""

    def act(self, simulator: Simulator) -> Array:
        plans = empty_plans(simulator)
        # Its first pose keeps the present speed. nuPlan's controller looks far past that, and ours does not.
        _plan_all(simulator.world, STRIDE if simulator.settings.controller == "lqr" else 1, plans)
        return as_actions(simulator, plans)


@kernel
def _plan_all(world: World, stride: int, plans: Array) -> None:
    for index in range(len(plans)):
        env = world.envs[index]
        if env.status == RUNNING:
            scene = scene_of(world, index)
            # The desired speed is chosen once, at the start.
            limit = route_point(scene.route, scene.log_arcs[scene.start]).speed_limit
            desired = max(limit if limit > 0 else UNKNOWN_LIMIT, speed_of(world.ego[index, scene.start]))
            ego, arc = world.ego[index, env.step], wide(world.events[index].arc)
            frame = current_frame(world, index, scene)
            _plan(scene, ego, arc, desired, frame, env.step, stride, plans[index])


@inline
def _plan(
    scene: Scene, ego: Record, arc: float, desired: float, frame: Array, step: int, stride: int, plan: Array
) -> None:
    """Take Euler steps, each `stride` steps long, along the route, and join their poses by straight lines."""
    boxes, speed = np.empty(3, STATE), wide(rotate_into(ego, ego.vx, ego.vy)[0])
    boxes[0] = boxes[1] = ego
    planned, obstacles = boxes[0], _obstacles(scene, ego, arc, frame, boxes[2])
    for first in range(0, len(plan), stride):
        gap, leader_speed = _leader(scene, planned, arc, desired * HORIZON, frame, obstacles, step)
        _put_on_route(scene.route, arc, boxes[1])
        arc += speed * stride * DT
        speed = max(speed + idm_step(STYLE, speed, desired, gap, leader_speed) * stride * DT, 0.0)
        _put_on_route(scene.route, arc, planned)
        _join(ego, boxes[1], planned, stride, plan[first : first + stride])


@inline
def _put_on_route(route: Array, arc: float, box: Record) -> None:
    arc = min(arc, len(route) - 1.0)
    cos, sin = route_direction(route, arc)
    box.x, box.y = route_position(route, arc)
    set_heading(box, math.atan2(sin, cos))


@inline
def _join(ego: Record, start: Record, end: Record, stride: int, poses: Array) -> None:
    for ahead in range(len(poses)):
        share = (ahead + 1) / stride
        x, y = start.x + share * (end.x - start.x), start.y + share * (end.y - start.y)
        poses[ahead, 0], poses[ahead, 1] = to_frame(ego, x, y)
        poses[ahead, 2] = wrap_angle(
            start.heading + share * wrap_angle(end.heading - start.heading) - ego.heading
        )


@inline
def _obstacles(scene: Scene, ego: Record, arc: float, frame: Array, metre: Record) -> Array:
    """(objects, 2): the arcs between which each blocks the route, or NaN. `metre` is a box to work with."""
    spans = np.full((len(frame), 2), np.nan)
    metre.length, metre.width = 1.0, ego.width
    for index in range(len(frame)):
        other = frame[index]
        distance, reach = norm(other.x - ego.x, other.y - ego.y), int(other.length + other.width) + 1
        if distance < RADIUS and on_same_level(other.z - ego.z, distance):
            abreast = place_ahead(scene.route, arc - ego.length - reach, other)
            for place in range(max(abreast - reach, 0), min(abreast + reach, len(scene.route))):
                point = scene.route[place]
                metre.x, metre.y = from_frame(point, 0.5, 0.0)
                metre.cos, metre.sin = point.cos, point.sin
                if within_reach(metre, other, 0.0) and footprints_overlap(metre, other):
                    spans[index, 0], spans[index, 1] = np.fmin(spans[index, 0], place), place + 1
    return spans


@inline
def _leader(
    scene: Scene, ego: Record, arc: float, sight: float, frame: Array, spans: Array, step: int
) -> tuple[float, float]:
    """The gap to, and the speed of, the nearest object or red lane that is in the way."""
    begins, ends = arc - 0.5 * ego.width, arc + sight + 0.5 * ego.width
    gap, speed = math.inf, 0.0
    for index in range(len(frame)):
        other = frame[index]
        if (spans[index, 1] > begins and spans[index, 0] < ends) or boxes_overlap(ego, other):
            distance = box_distance(ego, other)
            if distance < gap:
                moves = other.kind != ObjectKind.OTHER.value
                gap, speed = distance, moves * speed_of(other) * rotate_into(ego, other.cos, other.sin)[0]
    for index in range(len(scene.stops)):
        stop = scene.stops[index]
        is_closed = stop.light >= 0 and stop.arc < ends and is_red(scene.light_states[step, stop.light])
        distance = max(stop.arc - arc - 0.5 * ego.length, 0.0)
        # As in nuPlan, the light's whole lane is an obstacle, also to an ego that entered it on green.
        if is_closed and distance < gap and (distance > 0 or arc - 0.5 * ego.length < _lane_end(scene, stop)):
            gap, speed = distance, 0.0
    return (gap, speed) if gap < math.inf else (len(scene.route) - 1 - arc - 0.5 * ego.length, 0.0)


@kernel
def _lane_end(scene: Scene, stop: Record) -> float:
    """The arc at which the route leaves the lane that begins at a stop line."""
    arc = int(stop.arc + INTO_LANE)
    point = route_point(scene.route, arc)
    first = nearest_lane(
        scene, wide(point.x), wide(point.y), wide(point.z), wide(point.cos), wide(point.sin)
    )[0]
    end = wide(arc)
    for index in range(first, scene.lanes_end if first >= 0 else first):
        segment = segment_at(scene, index)
        if segment.feature != scene.segment_features[first]:
            break
        passed = project_on_segment(segment, point.x, point.y)[0] if index == first else 0.0
        end += (1 - passed) * norm(segment.x1 - segment.x0, segment.y1 - segment.y0)
    return end
