"""Drive a road user through a change. It has the ego's vehicle model, so it never jumps or slides."""

import math

from olcl_gym.agents.attack.courses import Course
from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import clip, norm, speed_of, to_frame
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.records import record
from olcl_gym.kernels.routes import follow_route, route_index, route_position
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.vehicle import step_bicycle

# What a road user does at one step.
MOVE = record(
    arc="f8",  # m along its path
    left="f8",  # m to the left of that
    acceleration="f8",  # m/s², from this step to the next
    curvature="f8",  # 1/m
)
PREVIEW = 3  # steps in which it means to reach the speed that it wants
AIM_SECONDS = 0.6  # ahead on its path, at which it steers
JERK = 15.0  # m/s³
RETURNING = 2.5  # s in which it makes up a distance to its logged timing
GENTLY = 0.6  # the share of its limits that it uses for that
OUT_OF_SIGHT = 30.0  # m from the logged ego, beyond which it may leave the scene where its log does


@inline
def first_step(change: Record) -> int:
    """The last step at which the road user is still on its log."""
    if change.speed != 0 and change.offset != 0:
        return int(min(change.speed_step, change.swerve_step))
    return int(change.speed_step if change.speed != 0 else change.swerve_step)


@kernel
def drive_change(
    scene: Scene, course: Course, change: Record, first: int, states: Array, moves: Array
) -> int:
    """Go on from `states[first]`, and fill the (T,) arrays. Returns the step at which it is gone, or T."""
    limit, arc, offset = course.limits[0], course.arcs[first], 0.0
    acceleration = (logged_speed(course, first + 1) - course.speeds[first]) / DT
    acceleration = clip(acceleration, -GENTLY * limit.braking, GENTLY * limit.acceleration)
    for step in range(first, len(states) - 1):
        arc = locate(course, arc, states[step], moves[step])
        speed = wide(speed_of(states[step]))
        wanted = _wanted_acceleration(course, change, step, arc, speed)
        acceleration = clip(wanted, acceleration - JERK * DT, acceleration + JERK * DT)
        is_out = 0 <= (step - change.swerve_step) * DT < change.swerve_seconds
        sideways = min(change.drift, limit.slant * speed) * DT
        offset += clip((change.offset if is_out else 0.0) - offset, -sideways, sideways)
        move_on(course, step, acceleration, offset, states, moves)
        if _has_left(scene, course, step + 1, arc, states[step + 1]):
            return step + 1
    locate(course, arc, states[-1], moves[-1])
    return len(states)


@inline
def locate(course: Course, arc: float, state: Record, move: Record) -> float:
    """Note where a state is on the path, near this arc, and return its own."""
    move.arc, move.left = follow_route(course.path, arc, state)
    return move.arc


@kernel
def move_on(
    course: Course, step: int, acceleration: float, offset: float, states: Array, moves: Array
) -> None:
    """Write the next state of a located road user, which steers for a line this far left of its path."""
    limit, now, move = course.limits[0], states[step], moves[step]
    speed = wide(speed_of(now))
    x, y = route_position(course.path, move.arc + max(AIM_SECONDS * speed, limit.sight), offset)
    forward, left = to_frame(now, x, y)
    # Pure pursuit, except that a far aim does not widen the turn.
    curvature = 2 * left / (norm(forward, left) * max(AIM_SECONDS * speed, limit.sight) + 1e-6)
    tightest = min(limit.curvature, limit.cornering / (speed + limit.acceleration * DT) ** 2)
    move.curvature = clip(curvature, -tightest, tightest)
    move.acceleration = clip(
        acceleration, -limit.braking, min(limit.acceleration, (limit.speed - speed) / DT)
    )
    states[step + 1] = now
    after = states[step + 1]
    step_bicycle(now, move.acceleration, move.curvature, after)
    after.z += _height(course.path, move.arc + speed * DT) - _height(course.path, move.arc)


@inline
def logged_speed(course: Course, step: int) -> float:
    """The course's speed at any step, also past the end."""
    return course.speeds[min(step, len(course.speeds) - 1)]


@inline
def returning_acceleration(course: Course, step: int, arc: float, speed: float) -> float:
    """What keeps a road user on its logged timing, or brings it back there."""
    limit, logged = course.limits[0], logged_speed(course, step + PREVIEW)
    lag = course.arcs[step] - arc
    lag -= clip(lag, -0.3, 0.3)  # or it would creep after the jitter of a standing log
    wanted = max(logged + clip(lag / RETURNING, -0.4 * logged, 0.25 * limit.faster), 0.0)
    own = (logged - course.speeds[step]) / (PREVIEW * DT)
    least, most = min(own, -GENTLY * limit.braking), max(own, GENTLY * limit.acceleration)
    return clip((wanted - speed) / (PREVIEW * DT), least, most)


@inline
def _wanted_acceleration(course: Course, change: Record, step: int, arc: float, speed: float) -> float:
    limit, seconds = course.limits[0], (step - change.speed_step) * DT
    if change.speed == 0 or not 0 <= seconds < change.speed_seconds:
        return returning_acceleration(course, step, arc, speed)
    rate = change.effort * (limit.acceleration if change.speed > 0 else limit.braking)
    extra = math.copysign(min(abs(change.speed), rate * (seconds + PREVIEW * DT)), change.speed)
    wanted = logged_speed(course, step + PREVIEW) + extra
    return (max(wanted, -0.5) - speed) / (PREVIEW * DT)  # aiming below 0 brings it to a full stop


@inline
def _height(path: Array, arc: float) -> float:
    index = min(route_index(path, arc), len(path) - 2)
    return path[index].z + clip(arc - index, 0.0, 1.0) * (path[index + 1].z - path[index].z)


@inline
def _has_left(scene: Scene, course: Course, step: int, arc: float, state: Record) -> bool:
    """Whether a road user has come to where its log loses sight of it, and is far from the ego."""
    if step <= course.last_seen or arc < course.arcs[course.last_seen] - 1.0:
        return False
    ego = scene.log[min(step, scene.log_end)]
    return norm(state.x - ego.x, state.y - ego.y) > OUT_OF_SIGHT


@kernel
def furthest_from_log(course: Course, states: Array, first: int, end: int) -> float:
    """The most metres between a driven road user and its log at the same step."""
    furthest = 0.0
    for step in range(first + 1, end):
        x, y = _logged_place(course, course.log[step], step)
        furthest = max(furthest, norm(states[step].x - x, states[step].y - y))
    return furthest


@inline
def _logged_place(course: Course, logged: Record, step: int) -> tuple[float, float]:
    """Where the log lacks a step, that is where the road user would have coasted to."""
    return (
        (wide(logged.x), wide(logged.y))
        if logged.kind
        else route_position(course.path, course.arcs[step], 0.0)
    )
