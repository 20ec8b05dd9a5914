"""Comfort: accelerations, jerk and steering.

Logs are too noisy for plain differences. Rates are the slope of a line fitted to the last half second,
and second rates come from a parabola fitted to the last second. Both look back only, so that a step's
signal is the same whether it is paid as a reward or scored afterwards.
"""

import math
from functools import partial

import numpy as np

from olcl_gym.conventions import DT, HISTORY, Array, Record
from olcl_gym.kernels.geometry import norm, signed_speed, wrap_angle
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.metrics.stepwise import LANE, MOTION, Reduce, stepwise
from olcl_gym.sim.contacts import WHEELBASE_SHARE

# nuPlan's bounds, drawn from its expert drives.
MOST_BRAKING, MOST_ACCELERATION, MOST_LATERAL = 4.05, 2.40, 4.89  # m/s²
MOST_LONGITUDINAL_JERK, MOST_JERK = 4.13, 8.37  # m/s³
MOST_YAW_RATE, MOST_YAW_ACCELERATION = 0.95, 1.93  # rad/s, rad/s²

STEERING_SPEED = 2.0  # m/s: at lower speeds, yaw says little about the wheel
MARKED_ACCELERATION, MARKED_STEERING = 0.5, 0.05  # m/s² and rad/s

# Weights of the samples from a second ago to now.
_TIMES = DT * np.arange(-HISTORY, 1)
_RATE = np.append(np.zeros(5), np.polyfit(_TIMES[5:], np.eye(6), 1)[0])
_SECOND_RATE = 2 * np.polyfit(_TIMES, np.eye(len(_TIMES)), 2)[0]

_peak = partial(stepwise, "comfort", reduce=Reduce.MAX, better="lower", needs=MOTION)
_mean = partial(stepwise, "comfort", reduce=Reduce.MEAN, better="lower", needs=MOTION)

# fmt: off
COMFORT = (
    stepwise("comfort", "comfortable", Reduce.MIN, "", "higher", "The ego's accelerations, jerk and yaw, lightly smoothed, stay in bounds at every step. This is olcl-gym's own test, which is stricter than nuPlan's `nuplan_cls_comfort`.", kind="flag", headline=True, needs=MOTION),
    _peak("max_acceleration", unit="m/s²", description="This is the highest rate at which the ego speeds up."),
    _peak("max_braking", unit="m/s²", description="This is the highest rate at which the ego slows down."),
    _mean("longitudinal_acceleration", unit="m/s²", description="This is the mean size of the ego's acceleration along its heading."),
    _mean("lateral_acceleration", unit="m/s²", description="This is the mean size of the ego's sideways acceleration, which is its speed times its yaw rate."),
    _peak("max_lateral_acceleration", unit="m/s²", description="This is the ego's largest sideways acceleration, which is its speed times its yaw rate.", signal="lateral_acceleration"),
    _mean("jerk", unit="m/s³", description="This is the mean rate at which the ego's acceleration changes, along and across its heading."),
    _peak("max_jerk", unit="m/s³", description="This is the highest rate at which the ego's acceleration changes, along and across its heading.", signal="jerk"),
    _peak("max_yaw_rate", unit="rad/s", description="This is the highest rate at which the ego's heading turns."),
    _mean("steering_rate", unit="rad/s", description="This is the mean rate at which the front wheels are steered, while the ego is faster than 2 m/s."),
    _mean("oscillation", unit="1/s", description="This counts how often per second the ego reverses its acceleration (past ±0.5 m/s²) or its steering rate (past ±0.05 rad/s)."),
    _mean("lane_deviation", unit="m", description="This is the ego's mean distance from the centre of the nearest lane.", needs=LANE),
)
# fmt: on


@kernel
def motion_rates(path: Array, at: int) -> tuple[float, float, float, float]:
    """Acceleration, its rate, yaw rate and yaw acceleration, from the second of `path` up to index `at`."""
    acceleration = jerk = yaw_rate = yaw_acceleration = heading = 0.0
    for sample in range(len(_RATE)):
        state = path[at - HISTORY + sample]
        if sample:
            heading += wrap_angle(state.heading - path[at - HISTORY + sample - 1].heading)
        speed = signed_speed(state)
        acceleration += _RATE[sample] * speed
        jerk += _SECOND_RATE[sample] * speed
        yaw_rate += _RATE[sample] * heading
        yaw_acceleration += _SECOND_RATE[sample] * heading
    return acceleration, jerk, yaw_rate, yaw_acceleration


@inline
def whole_jerk(speed: float, rates: tuple[float, float, float, float]) -> float:
    """The size of the jerk along and across the heading, given `motion_rates`."""
    acceleration, jerk, yaw_rate, yaw_acceleration = rates
    return norm(jerk, acceleration * yaw_rate + speed * yaw_acceleration)


@kernel
def comfort_signals(memory: Record, path: Array, at: int, out: Record) -> None:
    """Fill this family's signals for the step at index `at` of the ego's path."""
    rates, speed = motion_rates(path, at), signed_speed(path[at])
    acceleration, longitudinal_jerk, yaw_rate, yaw_acceleration = rates
    out.max_acceleration, out.max_braking = max(acceleration, 0.0), max(-acceleration, 0.0)
    out.longitudinal_acceleration, out.lateral_acceleration = abs(acceleration), abs(speed * yaw_rate)
    out.jerk, out.max_yaw_rate = whole_jerk(speed, rates), abs(yaw_rate)
    out.comfortable = (
        -MOST_BRAKING < acceleration < MOST_ACCELERATION
        and out.lateral_acceleration < MOST_LATERAL
        and abs(longitudinal_jerk) < MOST_LONGITUDINAL_JERK
        and out.jerk < MOST_JERK
        and abs(yaw_rate) < MOST_YAW_RATE
        and abs(yaw_acceleration) < MOST_YAW_ACCELERATION
    )

    steering_rate = math.nan
    if abs(speed) > STEERING_SPEED:
        # The wheels' angle is atan(wheelbase * curvature), and curvature is yaw rate over speed.
        wheelbase, curvature = WHEELBASE_SHARE * path[at].length, yaw_rate / speed
        curvature_rate = (yaw_acceleration - curvature * acceleration) / speed
        steering_rate = wheelbase * curvature_rate / (1 + (wheelbase * curvature) ** 2)
    out.steering_rate = abs(steering_rate)

    pedal = _marked_sign(acceleration, MARKED_ACCELERATION, memory.pedal)
    steering = _marked_sign(steering_rate, MARKED_STEERING, memory.steering)
    out.oscillation = (int(pedal * memory.pedal < 0) + int(steering * memory.steering < 0)) / DT
    memory.pedal, memory.steering = pedal, steering


@inline
def _marked_sign(value: float, threshold: float, previous: int) -> int:
    return 1 if value > threshold else -1 if value < -threshold else previous
