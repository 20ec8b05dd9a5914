"""The comfort checks of nuPlan and NAVSIM, on Savitzky–Golay filters that equal SciPy's."""

import math

import numpy as np

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import norm
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.kernels.records import record
from olcl_gym.metrics.comfort import (
    MOST_ACCELERATION,
    MOST_BRAKING,
    MOST_JERK,
    MOST_LATERAL,
    MOST_LONGITUDINAL_JERK,
    MOST_YAW_ACCELERATION,
    MOST_YAW_RATE,
)
from olcl_gym.metrics.official.workspace import FORWARD, HEADING, HORIZON, SIDEWAYS, SPIN, Workspace

_ALONG, _ACROSS, _MAGNITUDE, _YAW, _SMOOTH_ALONG, _SMOOTH_MAGNITUDE, _RESULT = range(7)  # workspace rows
_FILTER = record(source="i8", target="i8", window="i8", degree="i8", order="i8", low="f8", high="f8")


def _filters(acceleration_window: int, jerk_window: int) -> Array:
    return np.array(
        [
            (_ALONG, _RESULT, acceleration_window, 2, 0, -MOST_BRAKING, MOST_ACCELERATION),
            (_ACROSS, _RESULT, acceleration_window, 2, 0, -MOST_LATERAL, MOST_LATERAL),
            (_ALONG, _SMOOTH_ALONG, 8, 2, 0, -math.inf, math.inf),
            (_SMOOTH_ALONG, _RESULT, jerk_window, 2, 1, -MOST_LONGITUDINAL_JERK, MOST_LONGITUDINAL_JERK),
            (_MAGNITUDE, _SMOOTH_MAGNITUDE, 8, 2, 0, -math.inf, math.inf),
            (_SMOOTH_MAGNITUDE, _RESULT, jerk_window, 2, 1, -MOST_JERK, MOST_JERK),
            # The official code declares a longer window for yaw, but never passes it on.
            (_YAW, _RESULT, 5, 2, 1, -MOST_YAW_RATE, MOST_YAW_RATE),
            (_YAW, _RESULT, 5, 3, 2, -MOST_YAW_ACCELERATION, MOST_YAW_ACCELERATION),
        ],
        _FILTER,
    )


NUPLAN_FILTERS = _filters(8, 15)  # also NAVSIM v2's
PDM_FILTERS = _filters(HORIZON + 1, HORIZON + 1)  # NAVSIM v1's, much more lenient

# NAVSIM's extended comfort. `high` bounds the root mean square of the difference between two plans.
CHANGE_FILTERS = np.array(
    [
        (_MAGNITUDE, _SMOOTH_MAGNITUDE, 8, 2, 0, 0.0, 0.7),
        (_SMOOTH_MAGNITUDE, _RESULT, 15, 2, 1, 0.0, 0.5),
        (_YAW, _RESULT, 5, 2, 1, 0.0, 0.1),
        (_YAW, _RESULT, 5, 2, 2, 0.0, 0.1),
    ],
    _FILTER,
)


@kernel
def savgol(values: Array, window: int, degree: int, order: int, out: Array) -> None:
    """Derivative `order`, up to 2, of polynomials of `degree` 2 or 3 fitted to windows of 10 Hz `values`.

    The ends come from the first and last windows. Elsewhere a fit is read at its window's middle,
    which for an even window is half a step late, as in SciPy.
    """
    count = len(values)
    window = min(window, count)
    # Gram's polynomials 1, u, u² - square and u³ - cube * u are orthogonal on the window.
    half, square, cube = (window - 1) / 2, (window**2 - 1) / 12, (3 * window**2 - 7) / 20
    norm1 = window * square
    norm2 = norm1 * (window**2 - 4) / 15
    norm3 = norm2 * (window**2 - 9) * 9 / 140
    scale0, scale1 = 1 / window, 1 / norm1 if window > 1 else 0.0
    scale2, scale3 = 1 / norm2 if window > 2 else 0.0, 1 / norm3 if window > 3 and degree > 2 else 0.0
    fitted, c0, c1, c2, c3 = -1, 0.0, 0.0, 0.0, 0.0
    for index in range(count):
        first = 0 if index < window // 2 else min(index - (window - 1) // 2, count - window)
        if first != fitted:
            fitted, c0, c1, c2, c3 = first, 0.0, 0.0, 0.0, 0.0
            u = -half
            for place in range(first, first + window):
                value = values[place]
                c0, c1 = c0 + value, c1 + value * u
                c2, c3 = c2 + value * (u * u - square), c3 + value * u * (u * u - cube)
                u += 1.0
            c0, c1, c2, c3 = c0 * scale0, c1 * scale1, c2 * scale2, c3 * scale3
        u = 0.0 if window // 2 <= index < count - window // 2 else index - first - half
        if order == 0:
            out[index] = c0 + c1 * u + c2 * (u * u - square) + c3 * u * (u * u - cube)
        elif order == 1:
            out[index] = (c1 + 2 * c2 * u + c3 * (3 * u * u - cube)) / DT
        else:
            out[index] = (2 * c2 + 6 * c3 * u) / (DT * DT)


@inline
def _apply(work: Workspace, stage: Record, count: int) -> Array:
    out = work.rows[stage.target]
    savgol(work.rows[stage.source][:count], stage.window, stage.degree, stage.order, out)
    return out


@kernel
def first_discomfort(work: Workspace, first: int, end: int, filters: Array, lever: float) -> int:
    """The first column of `work.motion`, from `first` to `end`, that breaks a bound, or else `end`.

    `lever` is the distance from the rear axle to the centre, by which nuPlan shifts the acceleration.
    """
    motion, rows, count = work.motion, work.rows, end - first
    for index in range(count):
        forward, sideways = motion[FORWARD, first + index], motion[SIDEWAYS, first + index]
        rows[_ALONG, index], rows[_ACROSS, index] = forward + lever * motion[SPIN, first + index], sideways
        rows[_MAGNITUDE, index], rows[_YAW, index] = norm(forward, sideways), motion[HEADING, first + index]
    broken = count
    for place in range(len(filters)):
        stage = filters[place]
        filtered = _apply(work, stage, count)
        for index in range(broken):
            if not stage.low < filtered[index] < stage.high:
                broken = index
                break
    return first + broken


@kernel
def changes_gently(
    work: Workspace, now: Array, before: Array, shift: int, filters: Array, out: Array
) -> None:
    """NAVSIM's extended comfort, 0 or 1, of K tracked plans against those made `shift` steps earlier.

    `now` and `before` are (K, 2, HORIZON + 1): the size of the acceleration, and the heading.
    """
    count = HORIZON + 1 - shift
    for plan in range(len(now)):
        # The filters are linear, so the difference can be taken first.
        for index in range(count):
            work.rows[_MAGNITUDE, index] = now[plan, 0, index] - before[plan, 0, index + shift]
            work.rows[_YAW, index] = now[plan, 1, index] - before[plan, 1, index + shift]
        out[plan] = 1.0
        for place in range(len(filters)):
            filtered, squares = _apply(work, filters[place], count), 0.0
            for index in range(count):
                squares += filtered[index] * filtered[index]
            if math.sqrt(squares / count) > filters[place].high:
                out[plan] = 0.0
