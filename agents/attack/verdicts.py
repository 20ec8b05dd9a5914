"""Judge a drive by the metrics that `olcl eval` reports, and name the kind of a crash."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from olcl_gym.agents.attack.screening import SLOWEST_CRASH, is_in_time, runs_into
from olcl_gym.agents.attack.variants import Variant
from olcl_gym.conventions import Array, ObjectKind
from olcl_gym.metrics.episode import episode_values
from olcl_gym.metrics.signals import scored_paths
from olcl_gym.sim.drive import Drive

LEAST_PROGRESS = 0.5  # of the logged drive's, for a witness
IN_LANE = 1.2  # m from the ego's way, within which a vehicle is ahead of it in its lane
WEAKNESSES = {
    "braking": "A vehicle ahead slows down.",
    "cut_in": "A vehicle moves into the ego's way from beside it.",
    "pulling_out": "A standing vehicle sets off into the ego's way.",
    "crossing": "A vehicle crosses the ego's way.",
    "oncoming": "A vehicle comes from the opposite direction.",
    "pedestrian": "A pedestrian steps into the ego's way.",
    "cyclist": "A cyclist rides into the ego's way.",
}


def values_of(drive: Drive) -> Mapping[str, Any]:
    """The drive's metrics of the four families."""
    return drive.shared(episode_values)


def passes(drive: Drive) -> bool:
    """Whether `failure` is 0. In open loop, it is missing if the log is too short to score a plan."""
    return values_of(drive)["failure"] == 0


def plans_failed(drive: Drive) -> int:
    """How many of an open loop's plans have a failure."""
    return int(drive.shared(scored_paths).signals["failure"].any(axis=1).sum())


def is_safe(drive: Drive) -> bool:
    """Whether a drive has no failure, and no collision whoever is at fault."""
    return passes(drive) and not values_of(drive)["collision"]


def is_witness(drive: Drive) -> bool:
    """Whether a drive is safe, keeps to its route, runs no red light, and makes enough progress."""
    values = values_of(drive)
    is_lawful = not values["off_route"] and values["red_light"] != 1
    return is_safe(drive) and is_lawful and not values["progress"] < LEAST_PROGRESS


def collides(variant: Variant, drive: Drive) -> bool:
    """Whether the drive's first collision is with the changed road user."""
    return values_of(drive)["collision_with"] == drive.scenario.tracks.ids[variant.course.track]


def crash_step(variant: Variant, drive: Drive) -> int | None:
    """The step at which the moving ego runs into the changed road user, if that is its first mishap."""
    values = values_of(drive)
    step = values["first_at_fault_step"]
    if not (
        collides(variant, drive) and step == values["first_collision_step"] == values["termination_step"]
    ):
        return None
    step = int(step)
    is_fair = is_in_time(step, variant.first, drive.last_step)
    return step if is_fair and runs_into(drive.ego[step], met_at(variant, drive, step)) else None


def met_at(variant: Variant, drive: Drive, step: int) -> Array:
    """The changed road user's state at the step of a collision with it."""
    frame = drive.frame(step)
    return frame[frame["track"] == variant.course.track][0]


def closing_speed(variant: Variant, drive: Drive, step: int) -> float:
    """The speed of the ego against the changed road user, at the step of a collision with it."""
    ego, other = drive.ego[step], met_at(variant, drive, step)
    return math.hypot(ego["vx"] - other["vx"], ego["vy"] - other["vy"])


def weakness(variant: Variant, drive: Drive, step: int) -> str:
    """Which of `WEAKNESSES` a crash at this step shows."""
    if variant.course.kind != ObjectKind.VEHICLE:
        return ObjectKind(variant.course.kind).name.lower()
    facing = math.cos(met_at(variant, drive, step)["heading"] - drive.ego[step]["heading"])
    if facing < math.cos(math.radians(45)):
        return "oncoming" if facing < math.cos(math.radians(135)) else "crossing"
    before, route = variant.states[variant.first], drive.scene.route
    nearest = route[np.hypot(route["x"] - before["x"], route["y"] - before["y"]).argmin()]
    aside = (before["y"] - nearest["y"]) * nearest["cos"] - (before["x"] - nearest["x"]) * nearest["sin"]
    if abs(aside) < IN_LANE:
        return "braking"
    return "pulling_out" if _speed(before) < SLOWEST_CRASH else "cut_in"


def _speed(state: Array) -> float:
    return math.hypot(state["vx"], state["vy"])
