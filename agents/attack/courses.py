"""The way that one road user takes in the log, and the limits within which it may be driven otherwise."""

import dataclasses
import math

import numpy as np

from olcl_gym.conventions import DT, Array, ObjectKind
from olcl_gym.kernels.bundle import Bundle, array_field, integer_field
from olcl_gym.kernels.geometry import norm, rotate_into, signed_speed, speed_of, to_frame, wrap_angle
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.polylines import arc_lengths, interpolate, smoothed, tangents
from olcl_gym.kernels.records import STATE, record
from olcl_gym.kernels.routes import follow_route, route_index
from olcl_gym.scenarios.layout.parts import ROUTE_POINT
from olcl_gym.sim.roads import offroad_depth
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.traffic import follow_lane

LIMIT = record(
    acceleration="f8",  # m/s²
    braking="f8",  # m/s²
    cornering="f8",  # m/s² sideways
    curvature="f8",  # 1/m
    speed="f8",  # m/s, unless its log is faster
    faster="f8",  # m/s over its logged speed
    offset="f8",  # m from its logged path
    drift="f8",  # m/s at which it moves away from that path, and back
    slant="f8",  # the same, as a share of its speed
    sight="f8",  # m: the least distance ahead at which it aims
)
LIMITS = {
    ObjectKind.VEHICLE: (3.0, 6.0, 4.0, 0.2, 40.0, 10.0, 6.0, 3.0, 0.7, 3.0),
    ObjectKind.CYCLIST: (1.5, 3.5, 2.5, 0.4, 10.0, 4.0, 6.0, 3.0, 0.8, 2.0),
    ObjectKind.PEDESTRIAN: (2.0, 2.5, 2.5, 2.0, 3.5, 2.5, 12.0, 3.5, 1.0, 0.8),
}
SEEN_STEPS = 5  # for which a road user has been in the scene before it changes
KERB = 0.5  # m: a vehicle that is further off the road than this must keep to its logged path
STANDING = 0.2  # m/s: a logged speed under this is jitter
STRIDE = 1.0  # m between the points of a path
_SLIP = 0.6  # m/s by which a logged velocity may differ from the heading, and from the positions


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Course(Bundle):
    """One track of a scene with T steps. Its path of R points runs on along the lanes where its log ends."""

    track: int = integer_field()
    kind: int = integer_field()  # ObjectKind
    last_seen: int = integer_field()  # the last step of its log
    limits: Array = array_field(LIMIT)  # (1,)
    log: Array = array_field(STATE)  # (T,) zeros where it is absent
    can_begin: Array = array_field("?")  # (T,) whether a change can begin smoothly at each step
    arcs: Array = array_field("f8")  # (T,) m along the path. It coasts through steps that the log lacks
    speeds: Array = array_field("f8")  # (T,) m/s, likewise
    path: Array = array_field(ROUTE_POINT)  # (R,) a metre apart
    depths: Array = array_field("f8")  # (R,) m by which its log is off the road around each point, or 0

    @property
    def is_stranded(self) -> bool:
        """Whether this is a vehicle whose log never comes to the road, so that no change may bring it."""
        logged = self.depths[int(max(self.arcs.min(), 0)) : int(self.arcs[self.last_seen]) + 1]
        return self.kind == ObjectKind.VEHICLE and bool(len(logged)) and logged.min() > KERB


def course_of(scene: Scene, track: int) -> Course:
    """The course of a vehicle, a cyclist or a pedestrian that is present at the start or later."""
    if track:
        places = scene.state_at[track]
        log = scene.states[places]
        log[places < 0] = 0
    else:
        log = scene.log.copy()
        log[scene.log_end + 1 :] = 0
    seen = np.flatnonzero(log["kind"][scene.start :]) + scene.start
    kind = ObjectKind(log["kind"][seen[0]]) if track else ObjectKind.VEHICLE
    limits, steps = np.array([LIMITS[kind]], LIMIT), np.arange(len(log))
    forward = (log["vx"] * log["cos"] + log["vy"] * log["sin"])[seen].astype(float)
    speeds = np.interp(steps, seen, np.where(forward > STANDING, forward, 0.0))
    limits["speed"] = max(limits["speed"][0], speeds.max())
    limits["curvature"] = min(limits["curvature"][0], 1.2 / max(log["length"][seen[0]], 0.1))

    # However long the log is, a change does not last long enough to gain more than this on it.
    beyond = 30.0 + speeds[-1] * (len(log) - seen[-1]) * DT + 8 * limits["faster"][0]
    path = _sampled(_trace_path(scene, log, seen, int(beyond / STRIDE)))
    can_begin, arcs, depths = np.zeros(len(log), bool), np.zeros(len(log)), np.zeros(len(path))
    course = Course(track, int(kind), int(seen[-1]), limits, log, can_begin, arcs, speeds, path, depths)
    _survey(scene, course)
    return course


def _sampled(points: Array) -> Array:
    arcs = arc_lengths(points)
    points = smoothed(interpolate(np.arange(0, arcs[-1], STRIDE), arcs, points), 1.0)
    path = np.zeros(len(points), ROUTE_POINT)
    path["x"], path["y"], path["z"] = points.T
    path["cos"], path["sin"] = tangents(points).T
    return path


@kernel
def _trace_path(scene: Scene, log: Array, seen: Array, further: int) -> Array:
    """(n, 3) the logged places without the jitter of standing still, and then `further` strides onwards."""
    points, count, last = np.empty((len(seen) + further, 3)), 0, seen[0]
    for step in seen:
        if not count or to_frame(log[step], log[last].x, log[last].y)[0] < -0.5 * STRIDE:
            points[count, 0], points[count, 1], points[count, 2] = log[step].x, log[step].y, log[step].z
            count, last = count + 1, step
    ahead = np.empty(2, STATE)
    ahead[0] = ahead[1] = log[last]
    now, after, speed = ahead[0], ahead[1], STRIDE / DT
    now.vx, now.vy = speed * now.cos, speed * now.sin
    for _ in range(further):
        if now.kind == ObjectKind.PEDESTRIAN.value:
            after.x, after.y = now.x + STRIDE * now.cos, now.y + STRIDE * now.sin
        else:
            follow_lane(scene, now, speed, after)
        points[count, 0], points[count, 1], points[count, 2] = after.x, after.y, after.z
        ahead[0], count = ahead[1], count + 1
    return points[:count]


@kernel
def _survey(scene: Scene, course: Course) -> None:
    """Fill `arcs`, `depths` and `can_begin`."""
    arc, has_come = 0.0, False
    for step in range(scene.start, len(course.log)):
        state = course.log[step]
        arc += course.speeds[step] * DT if has_come else 0.0
        if state.kind:
            arc, has_come = wide(follow_route(course.path, arc, state)[0]), True
            depth, place = offroad_depth(scene, state), route_index(course.path, arc)
            for near in range(max(place - 2, 0), min(place + 4, len(course.path)) if depth > 0 else 0):
                course.depths[near] = max(course.depths[near], depth)
            course.can_begin[step] = _is_steady(course.log, step)
        course.arcs[step] = arc


@inline
def _is_steady(log: Array, step: int) -> bool:
    """Whether a road user has been seen for a while, and stands or moves the way that it faces."""
    for earlier in range(step - SEEN_STEPS, step):
        if not log[earlier].kind:
            return False
    before, now = log[step - 1], log[step]
    jump = norm((now.x - before.x) / DT - now.vx, (now.y - before.y) / DT - now.vy)
    slip = abs(rotate_into(now, now.vx, now.vy)[1])
    spins = abs(wrap_angle(now.heading - before.heading)) > 0.1 * math.pi
    return max(jump, slip) < _SLIP and not spins and (signed_speed(now) > 0 or speed_of(now) < STANDING)
