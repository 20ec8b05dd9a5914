"""nuPlan's controller: an LQR tracker that drives a bicycle about its rear axle, through lagging actuators.

NAVSIM simulates plans with the same controller, and differs only in how it fits their speeds.
"""

import math
from typing import NamedTuple

import numpy as np

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import clip, from_frame, signed_speed, to_frame, wrap_angle
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.sim.contacts import AXLE_SHARE, WHEELBASE_SHARE
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.vehicle import follow_ground

PREVIEW = 10  # steps
SPEED_GAIN = 10 / 11  # 1/s
STOPPING_SPEED, STOPPING_GAIN = 0.2, 0.5  # m/s, 1/s
HEADING_COST = 10.0  # beside 1 for the offset and 1 for the steering rate
ACCELERATION_RESPONSE, STEERING_RESPONSE = 1 / 3, 2 / 3  # of a command, within a step
MOST_STEERING = math.pi / 3
START_SPAN = 5  # steps of the history that give the first acceleration, since one step of a log is noisy
JERK_PENALTY = 1e-4
CURVATURE_STIFFNESS, CURVATURE_RIDGE = 1e-2 / DT**2, 1e-10

# A reference is a plan as the tracker reads it: a float64 array with these rows, and a column for each
# pose of the rear axle, the first at the time of planning. Speeds and curvatures hold between two poses.
REFERENCE_ROWS = 8
X, Y, HEADING, COS, SIN, SPEED, CURVATURE, SCRATCH = range(REFERENCE_ROWS)


class Bicycle(NamedTuple):
    """The rear axle and the actuators, in the frame of a plan."""

    x: float  # m
    y: float
    heading: float  # rad
    cos: float
    sin: float
    speed: float  # m/s, negative in reverse
    acceleration: float  # m/s²
    steering: float  # rad
    curvature: float  # 1/m, which follows from the steering


@inline
def start_actuators(history: Array, actuators: Array) -> None:
    """Set the acceleration from the ego's states so far. As in nuPlan, the wheels start straight."""
    gained = signed_speed(history[-1]) - signed_speed(history[-1 - START_SPAN])
    actuators[0], actuators[1] = gained / (START_SPAN * DT), 0.0


@kernel
def follow_by_lqr(
    scene: Scene, plan: Array, made_from: Record, age: int, now: Record, actuators: Array, after: Record
) -> tuple[float, float]:
    """Move `after`, a copy of `now`, one step on. Returns that step's acceleration and curvature.

    Args:
        scene: For the road's height.
        plan: (H, 3) poses of the box centre in the frame of `made_from`, from one step ahead on.
        made_from: The ego's state when it planned.
        age: Steps since then. Past the plan's end, the ego goes straight on at the plan's last speed.
        now: The ego's state.
        actuators: (2,) acceleration and steering angle, which this updates.
        after: Receives the next state.
    """
    steps, lever, wheelbase = len(plan), AXLE_SHARE * now.length, WHEELBASE_SHARE * now.length
    reference = np.empty((REFERENCE_ROWS, steps + 1))
    place_axles(reference, steps, plan, lever)
    if steps >= 3:
        _extend_backwards(reference)
    _fit_speeds(reference, steps)
    fit_curvatures(reference, steps)
    if age >= steps:
        reference[CURVATURE, steps - 1] = 0.0

    x, y = to_frame(made_from, wide(now.x), wide(now.y))
    heading, (acceleration, steering) = wide(now.heading) - made_from.heading, actuators
    cos, sin, curvature = math.cos(heading), math.sin(heading), math.tan(steering) / wheelbase
    x, y, speed = x - lever * cos, y - lever * sin, wide(signed_speed(now))
    car = Bicycle(x, y, heading, cos, sin, speed, acceleration, steering, curvature)
    car = drive_step(reference, steps, min(age, steps), car, wheelbase)

    actuators[0], actuators[1] = car.acceleration, car.steering
    place_box(made_from, car, lever, after)
    follow_ground(scene, now, after)
    return car.acceleration, curvature


@inline
def place_axles(reference: Array, steps: int, plan: Array, lever: float) -> None:
    """Fill in a reference's poses: the ego's own, and then a plan's, `lever` behind the box centre."""
    _set_pose(reference, 0, -lever, 0.0, 0.0)
    for step in range(steps):
        _set_pose(reference, step + 1, wide(plan[step, 0]), wide(plan[step, 1]), wide(plan[step, 2]))
        reference[X, step + 1] -= lever * reference[COS, step + 1]
        reference[Y, step + 1] -= lever * reference[SIN, step + 1]


@inline
def stride(reference: Array, step: int) -> float:
    """How far the next pose is ahead of this one."""
    dx, dy = reference[X, step + 1] - reference[X, step], reference[Y, step + 1] - reference[Y, step]
    return dx * reference[COS, step] + dy * reference[SIN, step]


@inline
def fit_curvatures(reference: Array, steps: int) -> None:
    """Least squares with a penalty on change is tridiagonal: eliminate forwards, substitute backwards."""
    weight, moment = CURVATURE_RIDGE, 0.0
    for step in range(steps):
        distance = reference[SPEED, step] * DT
        weight += distance * distance
        moment += distance * wrap_angle(reference[HEADING, step + 1] - reference[HEADING, step])
        coupling = CURVATURE_STIFFNESS if step < steps - 1 else 0.0
        reference[CURVATURE, step], share = moment / (weight + coupling), coupling / (weight + coupling)
        reference[SCRATCH, step], weight, moment = share, weight * share, moment * share
    for step in range(steps - 2, -1, -1):
        reference[CURVATURE, step] += reference[SCRATCH, step] * reference[CURVATURE, step + 1]


@inline
def drive_step(reference: Array, steps: int, step: int, car: Bicycle, wheelbase: float) -> Bicycle:
    """The bicycle one step later, having tracked a reference from its pose `step`."""
    wanted = reference[SPEED, min(step + PREVIEW, steps - 1)]
    command, rate = STOPPING_GAIN * (wanted - car.speed), 0.0
    if max(car.speed, wanted) > STOPPING_SPEED:
        command = SPEED_GAIN * (wanted - car.speed)
        rate = _steering_rate(reference, steps, step, car, command, wheelbase)

    acceleration = car.acceleration + ACCELERATION_RESPONSE * (command - car.acceleration)
    steering = clip(car.steering + STEERING_RESPONSE * rate * DT, -MOST_STEERING, MOST_STEERING)
    heading = car.heading + car.speed * car.curvature * DT
    return Bicycle(
        car.x + car.speed * car.cos * DT,
        car.y + car.speed * car.sin * DT,
        heading,
        math.cos(heading),
        math.sin(heading),
        car.speed + acceleration * DT,
        acceleration,
        steering,
        math.tan(steering) / wheelbase,
    )


@inline
def place_box(frame: Record, car: Bicycle, lever: float, state: Record) -> None:
    """Give a state the pose and the velocity of a bicycle that is in the frame of another state."""
    state.x, state.y = from_frame(frame, car.x + lever * car.cos, car.y + lever * car.sin)
    state.heading = wrap_angle(frame.heading + car.heading)
    state.cos, state.sin = (
        frame.cos * car.cos - frame.sin * car.sin,
        frame.sin * car.cos + frame.cos * car.sin,
    )
    state.vx, state.vy = car.speed * state.cos, car.speed * state.sin


@inline
def _set_pose(reference: Array, step: int, x: float, y: float, heading: float) -> None:
    reference[X, step], reference[Y, step], reference[HEADING, step] = x, y, heading
    reference[COS, step], reference[SIN, step] = math.cos(heading), math.sin(heading)


@inline
def _extend_backwards(reference: Array) -> None:
    """Put the first pose where the plan comes from.

    The tracker steers by the ego's offset from that pose. nuPlan's planners supply it: learned ones the
    ego's own, and those that follow a log or a lane the point on that. This recovers either.
    """
    x, y, heading = reference[X], reference[Y], reference[HEADING]
    turned = heading[1] - wrap_angle(heading[2] - heading[1])
    _set_pose(reference, 0, 3 * (x[1] - x[2]) + x[3], 3 * (y[1] - y[2]) + y[3], turned)


@inline
def _fit_speeds(reference: Array, steps: int) -> None:
    """Least squares with a penalty on jerk has five diagonals, and is solved by Cholesky's method."""
    speeds, stiffness = reference[SPEED], JERK_PENALTY / DT**4
    scales, near, far = np.empty((3, steps))  # one over the factor's main diagonal, and the two beside it
    for step in range(steps):
        # Whether a second difference begins, has its middle, or ends at this step.
        begins, middle, ends = step + 2 < steps, 0 < step < steps - 1, step >= 2
        pivot, coupling = 1 + stiffness * (begins + 4 * middle + ends), -2 * stiffness * (begins + middle)
        speeds[step] = stride(reference, step) / DT
        if step >= 1:
            pivot -= near[step - 1] ** 2
            coupling -= near[step - 1] * far[step - 1]
            speeds[step] -= near[step - 1] * speeds[step - 1]
        if step >= 2:
            pivot -= far[step - 2] ** 2
            speeds[step] -= far[step - 2] * speeds[step - 2]
        scales[step] = scale = 1 / math.sqrt(pivot)
        near[step], far[step] = coupling * scale, stiffness * begins * scale
        speeds[step] *= scale
    for step in range(steps - 1, -1, -1):
        if step + 1 < steps:
            speeds[step] -= near[step] * speeds[step + 1]
        if step + 2 < steps:
            speeds[step] -= far[step] * speeds[step + 2]
        speeds[step] *= scales[step]


@inline
def _steering_rate(
    reference: Array, steps: int, step: int, car: Bicycle, acceleration: float, wheelbase: float
) -> float:
    """The constant steering rate that leaves the least offset and heading error after the preview."""
    dx, dy = car.x - reference[X, step], car.y - reference[Y, step]
    offset = dy * reference[COS, step] - dx * reference[SIN, step]
    error = wrap_angle(car.heading - reference[HEADING, step])
    offset_gain = error_gain = 0.0  # what a unit of steering rate adds to each
    for ahead in range(PREVIEW):
        distance = (car.speed + acceleration * ahead * DT) * DT
        offset += distance * error
        error += distance * (car.steering / wheelbase - reference[CURVATURE, min(step + ahead, steps - 1)])
        offset_gain += distance * error_gain
        error_gain += distance * ahead * DT / wheelbase
    pull = offset_gain * offset + HEADING_COST * error_gain * wrap_angle(error)
    return -pull / (offset_gain * offset_gain + HEADING_COST * error_gain * error_gain + 1)
