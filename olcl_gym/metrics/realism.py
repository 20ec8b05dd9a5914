"""Realism: how the drive, and its traffic, differ from the log."""

import math
from functools import partial

from olcl_gym.conventions import DT, Array, ObjectKind, Record
from olcl_gym.kernels.geometry import norm, rotate_into, signed_speed, speed_of, to_frame, wrap_angle
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.metrics.comfort import motion_rates, whole_jerk
from olcl_gym.metrics.stepwise import FROM_LOG, HUMAN_JERK, MOTION, Reduce, stepwise
from olcl_gym.sim.scene import Scene, logged_frame

# Waymax's limits for a feasible step.
FEASIBLE_ACCELERATION, FEASIBLE_CURVATURE = 10.4, 0.301  # m/s² and 1/m
CURVATURE_SPEED = 0.6  # m/s, under which curvature is not judged
FEASIBLE_SLIP = 0.5  # sine of the angle between heading and motion

_mean = partial(stepwise, "realism", reduce=Reduce.MEAN, better="lower", needs=FROM_LOG)

# fmt: off
REALISM = (
    _mean("ade", unit="m", description="The average displacement error is the ego's mean distance from where the logged drive is at the same step.", headline=True),
    stepwise("realism", "fde", Reduce.LAST, "m", "lower", "The final displacement error is the ego's distance from the logged drive at the end of the drive or plan.", signal="ade", needs=FROM_LOG),
    _mean("heading_error", unit="rad", description="This is the mean difference between the ego's heading and the logged drive's."),
    _mean("speed_error", unit="m/s", description="This is the mean difference between the ego's speed and the logged drive's."),
    _mean("longitudinal_error", unit="m", description="On average, the ego is this far ahead of or behind the logged drive, along the logged heading."),
    _mean("lateral_error", unit="m", description="On average, the ego is this far to the side of the logged drive, across the logged heading."),
    _mean("kinematic_infeasibility", unit="", description="In this share of the steps, the ego moves as no car could: it exceeds an acceleration of 10.4 m/s², a curvature of 0.3 /m or a slip angle of 30°."),
    _mean("jerk_vs_human", unit="m/s³", description="The ego's mean jerk, the rate at which its acceleration changes, exceeds the logged drive's over the same steps by this much.", needs=MOTION | HUMAN_JERK),
)
# fmt: on


@kernel
def realism_signals(scene: Scene, before: Record, ego: Record, step: int, out: Record) -> None:
    """Fill this family's signals for one step, apart from `jerk_vs_human`."""
    out.kinematic_infeasibility = _is_infeasible(before, ego)
    out.ade = out.heading_error = out.speed_error = math.nan
    out.longitudinal_error = out.lateral_error = math.nan
    if step <= scene.log_end:
        logged = scene.log[step]
        forward, left = to_frame(logged, ego.x, ego.y)
        out.ade, out.longitudinal_error, out.lateral_error = norm(forward, left), abs(forward), abs(left)
        out.heading_error = abs(wrap_angle(ego.heading - logged.heading))
        out.speed_error = abs(speed_of(ego) - speed_of(logged))


@inline
def logged_jerk(scene: Scene, step: int) -> float:
    """The logged ego's jerk at a step, or NaN past its log."""
    if step > scene.log_end:
        return math.nan
    return whole_jerk(signed_speed(scene.log[step]), motion_rates(scene.log, step))


@inline
def _is_infeasible(before: Record, ego: Record) -> bool:
    speed, previous = speed_of(ego), speed_of(before)
    if abs(speed - previous) > FEASIBLE_ACCELERATION * DT:
        return True
    turns = abs(wrap_angle(ego.heading - before.heading)) > FEASIBLE_CURVATURE * 0.5 * (speed + previous) * DT
    slides = abs(rotate_into(ego, ego.vx, ego.vy)[1]) > FEASIBLE_SLIP * speed
    return min(speed, previous) >= CURVATURE_SPEED and (turns or slides)


@kernel
def traffic_signals(scene: Scene, frame: Array, step: int, out: Record) -> None:
    """Fill the summed distance of vehicles from their logs, and the number of those whose log is known."""
    total, count = 0.0, 0
    is_replayed = frame.ctypes.data == logged_frame(scene, step).ctypes.data
    for index in range(len(frame)):
        state = frame[index]
        if state.kind == ObjectKind.VEHICLE.value and is_replayed:
            count += 1
        elif state.kind == ObjectKind.VEHICLE.value and state.track < len(scene.state_at):
            place = scene.state_at[state.track, step]
            if place >= 0:
                total += norm(state.x - scene.states[place].x, state.y - scene.states[place].y)
                count += 1
    out.traffic_error, out.traffic_count = total, count
