"""The Intelligent Driver Model, and what counts as being in a driver's way."""

import math
from typing import NamedTuple

from olcl_gym.conventions import Record
from olcl_gym.kernels.geometry import half_extent, norm, overlap_window
from olcl_gym.kernels.jit import inline, kernel

ANTICIPATION = 1.5  # s: something that will enter the path this soon is treated as on it
PASSING_TIME = 1.0  # s of margin at a crossing, before and after
BEND_SLACK = 0.75  # m: legs are stretched by this, or an object outside a bend would fall between two


class IDM(NamedTuple):
    """A driving style."""

    min_gap: float  # m between bumpers at standstill
    headway: float  # s
    acceleration: float  # m/s²
    braking: float  # m/s², comfortable
    exponent: float = 4.0


@inline
def desired_gap(style: IDM, speed: float, leader_speed: float) -> float:
    """The gap that a driver wants to its leader."""
    closing = speed * (speed - leader_speed) * (0.5 / math.sqrt(style.acceleration * style.braking))
    return style.min_gap + max(0.0, speed * style.headway + closing)


@inline
def following_acceleration(style: IDM, speed: float, gap: float, leader_speed: float) -> float:
    """IDM without a desired speed: the most that the leader allows. The gap may be infinite."""
    return style.acceleration * (1 - (desired_gap(style, speed, leader_speed) / max(gap, 0.01)) ** 2)


@inline
def idm_acceleration(
    style: IDM, speed: float, desired_speed: float, gap: float, leader_speed: float
) -> float:
    """The full model, with unlimited braking."""
    too_fast = style.acceleration * (speed / max(desired_speed, 0.01)) ** style.exponent
    return following_acceleration(style, speed, gap, leader_speed) - too_fast


@inline
def look_ahead(style: IDM, speed: float) -> float:
    """How far ahead a driver looks: a whole comfortable braking distance, and a margin."""
    return 10.0 + speed * style.headway + speed * speed * (0.5 / style.braking)


@kernel
def gap_on_leg(
    driver: Record, speed: float, covered: float, x0: float, y0: float, x1: float, y1: float, other: Record
) -> tuple[float, float]:
    """Whether `other` is in the way on one straight leg of a driver's path.

    Args:
        driver: The driver's box, for its size.
        speed: The driver's speed.
        covered: Path distance from the driver's centre to the leg's start.
        x0, y0, x1, y1: The leg.
        other: A box that may stand on the leg, or be about to cross it.

    Returns:
        The gap between bumpers, infinite if the leg is free, and the other's speed along the leg.
    """
    length = norm(x1 - x0, y1 - y0)
    cos, sin = (x1 - x0) / length, (y1 - y0) / length
    along = (other.x - x0) * cos + (other.y - y0) * sin
    if not (max(-BEND_SLACK, -covered) < along < length + BEND_SLACK):
        return math.inf, 0.0
    enters, leaves = overlap_window(
        (other.y - y0) * cos - (other.x - x0) * sin,
        other.vy * cos - other.vx * sin,
        0.5 * driver.width + half_extent(other, -sin, cos),
    )
    gap = covered + along - 0.5 * driver.length - half_extent(other, cos, sin)
    arrives = max(gap, 0.0) / max(speed, 2.0)
    if enters > min(arrives + PASSING_TIME, ANTICIPATION) or leaves < max(arrives - PASSING_TIME, 0.0):
        return math.inf, 0.0
    return gap, other.vx * cos + other.vy * sin
