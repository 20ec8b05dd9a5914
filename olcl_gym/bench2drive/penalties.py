"""The infraction penalties and the success rule of Bench2Drive and the CARLA Leaderboard."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from olcl_gym.errors import SettingsError

PROTOCOLS = ("bench2drive", "leaderboard-2.0", "leaderboard-2.1")


class Cost(NamedTuple):
    """What one event costs."""

    factor: float  # Bench2Drive and Leaderboard 2.0 multiply these.
    weight: float  # Leaderboard 2.1 sums these, and the penalty is 1 / (1 + sum).


COSTS = {
    "collisions_pedestrian": Cost(0.50, 1.0),
    "collisions_vehicle": Cost(0.60, 0.7),
    "collisions_layout": Cost(0.65, 0.6),
    "red_light": Cost(0.70, 0.4),
    "stop_infraction": Cost(0.80, 0.25),
    "scenario_timeouts": Cost(0.70, 0.4),
    "yield_emergency_vehicle_infractions": Cost(0.70, 0.4),
}
STANDSTILL = Cost(0.70, 0.4)  # A speed checkpoint at 0% of the traffic's speed; 100% is free.
OUTSIDE_LANES = "outside_route_lanes"
MIN_SPEED = "min_speed_infractions"


def check_protocol(protocol: str) -> None:
    """Refuse a name that is not in `PROTOCOLS`."""
    if protocol not in PROTOCOLS:
        raise SettingsError(f"unknown protocol {protocol!r}; choose from {', '.join(PROTOCOLS)}")


def penalty(
    counts: Mapping[str, float],
    protocol: str = "bench2drive",
    *,
    outside_lanes_percent: float = 0.0,
    speed_percents: Iterable[float] = (),
) -> float:
    """The factor in [0, 1] that turns route completion into Driving Score.

    Args:
        counts: Events by infraction name. Only the names in `COSTS` have a cost per event.
        protocol: One of `PROTOCOLS`.
        outside_lanes_percent: Share of the completed route driven outside its lanes.
        speed_percents: The ego's speed at each checkpoint, in percent of the traffic's.
            Bench2Drive does not penalise it.

    Example:
        >>> round(penalty({"collisions_vehicle": 1, "red_light": 1}), 2)
        0.42
    """
    check_protocol(protocol)
    in_lane = max(1 - outside_lanes_percent / 100, 0.0)
    events = [(COSTS[name], count) for name, count in counts.items() if name in COSTS]
    shortfalls = [max(1 - percent / 100, 0.0) for percent in speed_percents]
    if protocol == "leaderboard-2.1":
        weights = sum(cost.weight * count for cost, count in events) + STANDSTILL.weight * sum(shortfalls)
        return in_lane / (1 + weights)
    product = in_lane * math.prod(cost.factor**count for cost, count in events)
    if protocol == "leaderboard-2.0":
        product *= math.prod(1 - (1 - STANDSTILL.factor) * shortfall for shortfall in shortfalls)
    return product


def is_success(completed: bool, counts: Mapping[str, float]) -> bool:
    """Whether a drive reached its goal with no infraction other than low speed."""
    return bool(completed) and not any(count for name, count in counts.items() if name != MIN_SPEED)
