"""NAVSIM's simulation of a plan: an LQR tracker that drives a bicycle about its rear axle."""

import math

import numpy as np

from olcl_gym.conventions import DT, Array
from olcl_gym.kernels.geometry import clip, from_frame, wrap_angle
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.metrics.comfort import WHEELBASE_SHARE
from olcl_gym.metrics.official.workspace import FORWARD, HEADING, HISTORY, HORIZON, SIDEWAYS, SPIN, Workspace
from olcl_gym.sim.contacts import AXLE_SHARE

PREVIEW = 10  # steps
SPEED_GAIN = 10 / 11  # 1/s
STOPPING_SPEED, STOPPING_GAIN = 0.2, 0.5  # m/s, 1/s
HEADING_COST = 10.0  # beside 1 for the offset and 1 for the steering rate
ACCELERATION_RESPONSE, STEERING_RESPONSE = 1 / 3, 2 / 3  # of a command, within a step
MOST_STEERING = math.pi / 3
CURVATURE_STIFFNESS, CURVATURE_RIDGE = 1e-2 / DT**2, 1e-10

_X, _Y, _HEADING, _COS, _SIN, _SPEED, _CURVATURE, _SCRATCH = range(8)  # workspace rows


def _speed_fit() -> Array:
    """The matrix that turns the distance of each step into a smooth speed profile."""
    accelerations = np.diff(np.eye(HORIZON), axis=0) / DT
    # NAVSIM means to penalise jerk, but overwrites all of its difference matrix except the last row.
    penalised = np.vstack([accelerations[:-2], accelerations[-1] - accelerations[-2]])
    return np.linalg.inv(DT**2 * np.eye(HORIZON) + 1e-4 * penalised.T @ penalised) * DT


_SPEED_FIT = _speed_fit()


@kernel
def follow_plan(work: Workspace, plan: Array, speed: float, acceleration: float) -> None:
    """Drive along a plan from `work.path[0]`. Fills the rest of that path, and `work.motion`.

    Args:
        work: Holds the start, and receives the result. Heights are left as at the start.
        plan: (HORIZON or more, 3) poses of the box centre in the ego frame, from one step ahead on.
        speed, acceleration: Along the heading, at the start. As in NAVSIM, the wheels start straight.
    """
    rows, motion, start = work.rows, work.motion, work.path[0]
    lever, wheelbase = AXLE_SHARE * start.length, WHEELBASE_SHARE * start.length
    _axle_poses(rows, plan, lever)
    _fit_speeds(rows)
    _fit_curvatures(rows)
    x, y, heading, cos, sin, yaw_rate = -lever, 0.0, 0.0, 1.0, 0.0, 0.0
    steering = curvature = 0.0
    motion[FORWARD, HISTORY] = acceleration
    motion[SIDEWAYS, HISTORY] = motion[SPIN, HISTORY] = motion[HEADING, HISTORY] = 0.0
    for step in range(HORIZON):
        wanted = rows[_SPEED, min(step + PREVIEW, HORIZON - 1)]
        command, rate = STOPPING_GAIN * (wanted - speed), 0.0
        if max(speed, wanted) > STOPPING_SPEED:
            command = SPEED_GAIN * (wanted - speed)
            offset = (y - rows[_Y, step]) * rows[_COS, step] - (x - rows[_X, step]) * rows[_SIN, step]
            error = wrap_angle(heading - rows[_HEADING, step])
            rate = _steering_rate(rows, step, offset, error, steering, speed, command, wheelbase)

        acceleration += ACCELERATION_RESPONSE * (command - acceleration)
        x, y, heading = x + speed * cos * DT, y + speed * sin * DT, heading + speed * curvature * DT
        speed += acceleration * DT
        steering = clip(steering + STEERING_RESPONSE * rate * DT, -MOST_STEERING, MOST_STEERING)
        cos, sin, curvature = math.cos(heading), math.sin(heading), math.tan(steering) / wheelbase

        column, turning = HISTORY + step + 1, speed * curvature
        # The official bicycle stores no sideways acceleration.
        motion[FORWARD, column], motion[SIDEWAYS, column] = acceleration, 0.0
        motion[SPIN, column], motion[HEADING, column] = turning**2 + (turning - yaw_rate) / DT, heading
        yaw_rate = turning
        work.path[step + 1] = start
        state = work.path[step + 1]
        state.x, state.y = from_frame(start, x + lever * cos, y + lever * sin)
        state.heading = wrap_angle(start.heading + heading)
        state.cos, state.sin = start.cos * cos - start.sin * sin, start.sin * cos + start.cos * sin
        state.vx, state.vy = speed * state.cos, speed * state.sin


@inline
def _axle_poses(rows: Array, plan: Array, lever: float) -> None:
    rows[_X, 0], rows[_Y, 0], rows[_HEADING, 0], rows[_COS, 0], rows[_SIN, 0] = -lever, 0.0, 0.0, 1.0, 0.0
    for step in range(HORIZON):
        heading = wide(plan[step, 2])
        cos, sin = math.cos(heading), math.sin(heading)
        rows[_X, step + 1], rows[_Y, step + 1] = plan[step, 0] - lever * cos, plan[step, 1] - lever * sin
        rows[_HEADING, step + 1], rows[_COS, step + 1], rows[_SIN, step + 1] = heading, cos, sin


@inline
def _fit_speeds(rows: Array) -> None:
    for step in range(HORIZON):
        dx, dy = rows[_X, step + 1] - rows[_X, step], rows[_Y, step + 1] - rows[_Y, step]
        rows[_SCRATCH, step] = dx * rows[_COS, step] + dy * rows[_SIN, step]
    for step in range(HORIZON):
        speed = 0.0
        for other in range(HORIZON):
            speed += _SPEED_FIT[step, other] * rows[_SCRATCH, other]
        rows[_SPEED, step] = speed


@inline
def _fit_curvatures(rows: Array) -> None:
    """Least squares with a penalty on change is tridiagonal: eliminate forwards, substitute backwards."""
    weight, moment = CURVATURE_RIDGE, 0.0
    for step in range(HORIZON):
        distance = rows[_SPEED, step] * DT
        weight += distance * distance
        moment += distance * wrap_angle(rows[_HEADING, step + 1] - rows[_HEADING, step])
        coupling = CURVATURE_STIFFNESS if step < HORIZON - 1 else 0.0
        rows[_CURVATURE, step], share = moment / (weight + coupling), coupling / (weight + coupling)
        rows[_SCRATCH, step], weight, moment = share, weight * share, moment * share
    for step in range(HORIZON - 2, -1, -1):
        rows[_CURVATURE, step] += rows[_SCRATCH, step] * rows[_CURVATURE, step + 1]


@inline
def _steering_rate(
    rows: Array,
    step: int,
    offset: float,
    error: float,
    steering: float,
    speed: float,
    acceleration: float,
    wheelbase: float,
) -> float:
    """The constant steering rate that leaves the least offset and heading error after the preview."""
    offset_gain = error_gain = 0.0  # what a unit of steering rate adds to each
    for ahead in range(PREVIEW):
        distance = (speed + acceleration * ahead * DT) * DT
        offset += distance * error
        error += distance * (steering / wheelbase - rows[_CURVATURE, min(step + ahead, HORIZON - 1)])
        offset_gain += distance * error_gain
        error_gain += distance * ahead * DT / wheelbase
    pull = offset_gain * offset + HEADING_COST * error_gain * wrap_angle(error)
    return -pull / (offset_gain * offset_gain + HEADING_COST * error_gain * error_gain + 1)
