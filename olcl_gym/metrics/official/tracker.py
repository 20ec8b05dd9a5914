"""NAVSIM's simulation of a plan: nuPlan's controller, with profiles that are fitted once."""

import numpy as np

from olcl_gym.conventions import DT, Array
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.metrics.official.workspace import FORWARD, HEADING, HISTORY, HORIZON, SIDEWAYS, SPIN, Workspace
from olcl_gym.sim.contacts import AXLE_SHARE
from olcl_gym.sim.lqr import (
    JERK_PENALTY,
    SCRATCH,
    SPEED,
    WHEELBASE_SHARE,
    Bicycle,
    drive_step,
    fit_curvatures,
    place_axles,
    place_box,
    stride,
)


def _speed_fit() -> Array:
    """The matrix that turns the distance of each step into a smooth speed profile."""
    accelerations = np.diff(np.eye(HORIZON), axis=0) / DT
    # NAVSIM means to penalise jerk, but overwrites all of its difference matrix except the last row.
    penalised = np.vstack([accelerations[:-2], accelerations[-1] - accelerations[-2]])
    return np.linalg.inv(DT**2 * np.eye(HORIZON) + JERK_PENALTY * penalised.T @ penalised) * DT


_SPEED_FIT = _speed_fit()


@kernel
def follow_plan(work: Workspace, plan: Array, speed: float, acceleration: float) -> None:
    """Drive along a plan from `work.path[0]`. Fills the rest of that path, and `work.motion`.

    Args:
        work: Holds the start, and receives the result. Heights are left as at the start.
        plan: (HORIZON or more, 3) poses of the box centre in the ego frame, from one step ahead on.
        speed, acceleration: Along the heading, at the start. As in NAVSIM, the wheels start straight.
    """
    place_axles(work.rows, HORIZON, plan, AXLE_SHARE * work.path[0].length)
    follow_reference(work, speed, acceleration)


@kernel
def follow_reference(work: Workspace, speed: float, acceleration: float) -> None:
    """`follow_plan`, for poses that are in `work.rows` already. The first need not be the ego's own."""
    reference, motion, start = work.rows, work.motion, work.path[0]
    lever, wheelbase = AXLE_SHARE * start.length, WHEELBASE_SHARE * start.length
    _fit_speeds(reference)
    fit_curvatures(reference, HORIZON)
    car, yaw_rate = Bicycle(-lever, 0.0, 0.0, 1.0, 0.0, wide(speed), wide(acceleration), 0.0, 0.0), 0.0
    motion[FORWARD, HISTORY] = acceleration
    motion[SIDEWAYS, HISTORY] = motion[SPIN, HISTORY] = motion[HEADING, HISTORY] = 0.0
    for step in range(HORIZON):
        car = drive_step(reference, HORIZON, step, car, wheelbase)
        column, turning = HISTORY + step + 1, car.speed * car.curvature
        # The official bicycle stores no sideways acceleration.
        motion[FORWARD, column], motion[SIDEWAYS, column] = car.acceleration, 0.0
        motion[SPIN, column], motion[HEADING, column] = turning**2 + (turning - yaw_rate) / DT, car.heading
        yaw_rate = turning
        work.path[step + 1] = start
        place_box(start, car, lever, work.path[step + 1])


@inline
def _fit_speeds(reference: Array) -> None:
    for step in range(HORIZON):
        reference[SCRATCH, step] = stride(reference, step)
    for step in range(HORIZON):
        speed = 0.0
        for other in range(HORIZON):
            speed += _SPEED_FIT[step, other] * reference[SCRATCH, other]
        reference[SPEED, step] = speed
