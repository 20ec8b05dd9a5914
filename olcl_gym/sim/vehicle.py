"""The ego's dynamics: Waymax's bicycle about the box centre, and a tracker that follows plans."""

import math

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import clip, from_frame, norm, set_heading, signed_speed, speed_of, wrap_angle
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.sim.roads import ground_near, underside
from olcl_gym.sim.scene import Scene

MAX_ACCELERATION = 6.0  # m/s²
MAX_CURVATURE = 0.3  # 1/m

REVERSING = 0.3  # m/s: a logged velocity that points backwards by less is the noise of standing still

SPEED_PREVIEW = 6  # steps of the plan that set the acceleration
STEER_PREVIEW = 5  # steps, and at least
STEER_DISTANCE = 3.0  # metres, that set the curvature
HEADING_WEIGHT = 1.0  # m²: what a radian of heading error costs beside a metre of offset


@inline
def step_bicycle(now: Record, acceleration: float, curvature: float, after: Record) -> None:
    """Move `after`, a copy of `now`, one step on. Braking ends at standstill."""
    speed = speed_of(now)
    acceleration = max(acceleration, -speed / DT)
    gained = 0.5 * acceleration * DT * DT
    after.x = now.x + now.vx * DT + gained * now.cos
    after.y = now.y + now.vy * DT + gained * now.sin
    set_heading(after, now.heading + curvature * (speed * DT + gained))
    speed = max(speed + acceleration * DT, 0.0)
    after.vx, after.vy = speed * after.cos, speed * after.sin


@inline
def ego_speed(scene: Scene, ego: Record) -> float:
    """The ego's speed, which is negative if its log starts in reverse."""
    speed = wide(signed_speed(ego))
    return speed if speed < -REVERSING and not scene.version_1 else abs(speed)


@inline
def move_ego(scene: Scene, now: Record, acceleration: float, curvature: float, after: Record) -> None:
    """Move `after`, a copy of `now`, one step on over the road."""
    speed = ego_speed(scene, now)
    if speed < 0:
        _roll_back(now, speed, acceleration, curvature, after)
    else:
        step_bicycle(now, acceleration, curvature, after)
    follow_ground(scene, now, after)


@inline
def _roll_back(now: Record, speed: float, acceleration: float, curvature: float, after: Record) -> None:
    """There is no reverse gear, so both pedals slow an ego that starts backwards, until it stands."""
    following = speed + abs(acceleration) * DT
    following = following if following < -REVERSING else 0.0
    distance = 0.5 * (speed + following) * DT
    after.x, after.y = from_frame(now, distance, 0.0)
    set_heading(after, now.heading + curvature * distance)
    after.vx, after.vy = following * after.cos, following * after.sin


@kernel
def follow_ground(scene: Scene, now: Record, after: Record) -> None:
    """Raise or lower `after` by as much as the road has since `now`."""
    level = underside(now)
    rise = ground_near(scene, wide(after.x), wide(after.y), level) - ground_near(
        scene, wide(now.x), wide(now.y), level
    )
    after.z = now.z + rise


@kernel
def track_plan(plan: Array, speed: float) -> tuple[float, float]:
    """The acceleration and curvature that best follow a plan, by least squares over its first steps.

    Args:
        plan: (n, 3) x, y and heading in the ego frame, from one step ahead on.
        speed: The ego's speed.
    """
    acceleration = clip(_fit_acceleration(plan, speed), -MAX_ACCELERATION, MAX_ACCELERATION)
    return acceleration, clip(_fit_curvature(plan, speed), -MAX_CURVATURE, MAX_CURVATURE)


@inline
def _fit_acceleration(plan: Array, speed: float) -> float:
    steps = min(len(plan), SPEED_PREVIEW)
    # Only the forward distance to the first pose sets the speed. Steering closes any lateral offset.
    arc, moment, weight = wide(plan[0, 0]), 0.0, 0.0
    for step in range(steps):
        if step:
            dx, dy = plan[step, 0] - plan[step - 1, 0], plan[step, 1] - plan[step - 1, 1]
            arc += math.copysign(norm(dx, dy), dx) if 2 * abs(dx) > abs(dy) else dx
        time = (step + 1) * DT
        moment += (arc - speed * time) * time * time
        weight += 0.5 * time * time * time * time
    if speed < 0:
        return max(moment / weight, 0.0)
    if 2 * arc < speed * steps * DT + 0.002:
        # The plan stops within the preview, which no constant acceleration fits: brake to that spot.
        return -speed * speed / (2 * arc) if arc > 0.002 else -speed / DT
    return moment / weight


@inline
def _fit_curvature(plan: Array, speed: float) -> float:
    moment, weight = 0.0, 0.05  # a plan that goes nowhere asks for no steering
    distance = last_x = last_y = 0.0
    for step in range(len(plan)):
        x, y, heading = wide(plan[step, 0]), wide(plan[step, 1]), wrap_angle(plan[step, 2])
        stride = norm(x - last_x, y - last_y) if step else x
        distance, last_x, last_y = distance + stride, x, y
        if x > 0:
            # A step moves along the old heading, so turning shifts the ego sideways one step late.
            sideways = 0.5 * distance * max(distance - speed * DT, 0.0) * max(1 - heading * heading / 12, 0.5)
            moment += sideways * y + HEADING_WEIGHT * distance * heading
            weight += sideways * sideways + HEADING_WEIGHT * distance * distance
        if step + 1 >= STEER_PREVIEW and distance >= STEER_DISTANCE:
            break
    return moment / weight
