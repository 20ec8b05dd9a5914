"""A Driving Score in the style of Bench2Drive, for any closed-loop drive. It is not a CARLA result."""

import math
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from olcl_gym.bench2drive.penalties import COSTS, OUTSIDE_LANES, is_success, penalty
from olcl_gym.conventions import ABILITIES, CLOSED_LOOP, DT, Array, ObjectKind
from olcl_gym.errors import SettingsError
from olcl_gym.kernels.geometry import boxes_overlap, norm, speed_of
from olcl_gym.kernels.jit import kernel
from olcl_gym.metrics.official.faults import Fault, object_id, trace_metrics, trace_values
from olcl_gym.metrics.official.map_areas import driven_places, logged_places
from olcl_gym.metrics.registry import Metric, declare
from olcl_gym.metrics.safety import MOVING
from olcl_gym.metrics.signals import scored_paths
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.events import needed_arc

if TYPE_CHECKING:
    import pandas as pd

FAMILY = "bench2drive_style"

DEVIATION = 30.0  # m from the route, which ends it
LIVE_FINISH = 0.99  # of the way to a live drive's goal
# CARLA ignores a collision of an ego slower than STANDING, one within SAME_PLACE of the last one, and one
# with the same object within SAME_TIME of the last one.
STANDING, SAME_PLACE, SAME_TIME = 0.1, 5.0, 5.0  # m/s, m, s
NEARBY = 100.0  # m: CARLA keeps its traffic around the ego, so vehicles further away do not set the pace
DETOUR_MARGIN = 15.0  # m around where the log leaves the route's lanes, in which the ego may too

_COLLISIONS = {
    ObjectKind.VEHICLE: "collisions_vehicle",
    ObjectKind.CYCLIST: "collisions_vehicle",
    ObjectKind.PEDESTRIAN: "collisions_pedestrian",
    ObjectKind.OTHER: "collisions_layout",
}
_SIGNALS = {"red_light": "red_light", "stop_infraction": "stop_sign"}
_COUNTED = {
    "collisions_vehicle": "collisions with vehicles and cyclists",
    "collisions_pedestrian": "collisions with pedestrians",
    "collisions_layout": "collisions with static objects",
    "red_light": "red lights run",
    "stop_infraction": "stop signs run",
}


def _metric(name: str, description: str, **more: object) -> Metric:
    settings: dict = {"better": "higher", "modes": CLOSED_LOOP, **more}
    return Metric(name, FAMILY, "", description=description, **settings)


@declare(
    _metric(
        "driving_score",
        "Route completion is multiplied by an infraction penalty, from 0 to 100, in Bench2Drive's style. "
        "It is not a CARLA result.",
        headline=True,
    ),
    _metric(
        "success",
        "The ego completes the route with no infraction, in Bench2Drive's style. It is not a CARLA result.",
        kind="flag",
        headline=True,
    ),
    _metric(
        "driving_score_lb2", "This is `driving_score` under Leaderboard 2.0, which penalises low speed too."
    ),
    _metric(
        "driving_score_completion", "The ego covers this share of the way to the goal of `driving_score`."
    ),
    _metric("driving_score_penalty", "The factors of all infractions multiply to this penalty."),
    _metric("driving_score_in_lanes", "The ego drives this share of its distance within the route's lanes."),
    _metric(
        "driving_score_speed",
        "The ego keeps this share of the speed of moving traffic within 100 m, up to 1.",
    ),
    *(
        _metric(
            f"driving_score_{name}",
            f"This counts {words}, each of which multiplies `driving_score` by {COSTS[name].factor}.",
            better="lower",
        )
        for name, words in _COUNTED.items()
    ),
    *trace_metrics("driving_score", FAMILY, CLOSED_LOOP),
)
def _driving_score(drive: Drive) -> dict[str, float | str]:
    signals, places = drive.shared(scored_paths).signals[0], drive.shared(driven_places)
    if not len(signals):
        return {}
    lost = np.flatnonzero(np.abs(places["offset"]) > DEVIATION)
    end = max(int(lost[0]), 1) if len(lost) else len(signals)
    signals, places = signals[:end], places[: end + 1]

    faults = _collisions(drive, signals) + [
        Fault(name, COSTS[name].factor, drive.start_step + 1 + index)
        for name, signal in _SIGNALS.items()
        for index in np.flatnonzero(signals[signal] > 0).tolist()
    ]
    faults += _outside_lanes(drive, places, signals["distance"])
    in_lanes = faults[-1].value if faults and faults[-1].cause == OUTSIDE_LANES else 1.0
    counts, completion = Counter(fault.cause for fault in faults), _completion(drive, places["arc"])
    if completion < 1:
        faults.append(Fault("route_dev" if len(lost) else "completion", completion, drive.start_step + end))

    speed, outside = _speed_share(drive, signals), 100 * (1 - in_lanes)
    factor = penalty(counts, outside_lanes_percent=outside)
    strict = penalty(counts, "leaderboard-2.0", outside_lanes_percent=outside, speed_percents=[100 * speed])
    return {
        "driving_score": 100 * completion * factor,
        "success": float(is_success(completion == 1 and not len(lost), counts)),
        "driving_score_lb2": 100 * completion * strict,
        "driving_score_completion": completion,
        "driving_score_penalty": factor,
        "driving_score_in_lanes": in_lanes,
        "driving_score_speed": speed,
        **{f"driving_score_{name}": float(counts[name]) for name in _COUNTED},
        **trace_values("driving_score", faults, ("route_dev", "completion", OUTSIDE_LANES)),
    }


def _completion(drive: Drive, arcs: Array) -> float:
    scene, start = drive.scene, float(arcs[0])
    needed = LIVE_FINISH * (float(scene.log_arcs[-1]) - start) if drive.live else needed_arc(scene) - start
    return min((float(arcs.max()) - start) / needed, 1.0) if needed > 0 else 1.0


def _collisions(drive: Drive, signals: Array) -> list[Fault]:
    """Every collision counts, whoever is at fault, unless it only continues the previous one."""
    faults, last_place, last_track, last_step = [], (math.inf, math.inf), -1, 0
    for index in np.flatnonzero((signals["collision"] > 0) & (signals["mean_speed"] >= STANDING)).tolist():
        signal, step = signals[index], drive.start_step + 1 + index
        place, track = (signal["x"], signal["y"]), int(signal["other"])
        repeated = track == last_track and (step - last_step) * DT <= SAME_TIME
        if not repeated and math.dist(place, last_place) > SAME_PLACE and not _began_touching(drive, track):
            frame, last_place, last_track, last_step = drive.frame(step), place, track, step
            name = _COLLISIONS[frame["kind"][frame["track"] == track][0]]
            faults.append(Fault(name, COSTS[name].factor, step, object_id(drive.scenario, track)))
    return faults


def _began_touching(drive: Drive, track: int) -> bool:
    """An overlap that the drive starts with is the scene's fault."""
    frame = drive.frame(drive.start_step)
    return any(boxes_overlap(drive.ego[drive.start_step], other) for other in frame[frame["track"] == track])


def _outside_lanes(drive: Drive, places: Array, distances: Array) -> list[Fault]:
    """Travel off the road or outside the route's lanes, except where the logged driver had to as well."""
    logged, outside = logged_places(drive.scene), np.zeros(len(places), bool)
    for driven, detours in zip(_strays(places), _strays(logged), strict=True):
        if driven.any():
            arcs = np.append(np.sort(logged["arc"][detours]), math.inf)
            nearest = arcs[np.searchsorted(arcs, places["arc"] - DETOUR_MARGIN)]
            outside |= driven & (nearest > places["arc"] + DETOUR_MARGIN)
    steps = np.flatnonzero(outside[1:] & (distances > 0))
    if not len(steps):
        return []
    in_lanes = max(1 - float(distances[steps].sum() / distances.sum()), 0.0)
    return [Fault(OUTSIDE_LANES, in_lanes, drive.start_step + 1 + int(steps[0]))]


def _strays(places: Array) -> tuple[Array, Array]:
    return ~places["on_route"], places["depth"] > 0


def _speed_share(drive: Drive, signals: Array) -> float:
    steps = slice(drive.start_step + 1, drive.start_step + 1 + len(signals))
    totals = np.zeros((int(drive.states["track"].max(initial=0)) + 1, 3))
    _sum_nearby_speeds(drive.ego[steps], drive.states, drive.frame_starts[steps.start :], totals)
    speeds, count, _ = totals[totals[:, 2] > MOVING].sum(axis=0)  # parked cars do not count
    return min(float(signals["mean_speed"].mean() * count / speeds), 1.0) if count else 1.0


@kernel
def _sum_nearby_speeds(path: Array, states: Array, starts: Array, totals: Array) -> None:
    """For each vehicle near the ego, write the sum, count and maximum of its speeds to `totals[track]`."""
    for step in range(len(path)):
        for index in range(starts[step], starts[step + 1]):
            ego, other = path[step], states[index]
            if other.kind == ObjectKind.VEHICLE.value and norm(other.x - ego.x, other.y - ego.y) < NEARBY:
                own, speed = totals[other.track], speed_of(other)
                own[0], own[1], own[2] = own[0] + speed, own[1] + 1, max(own[2], speed)


def ability_table(episodes: "pd.DataFrame", metric: str = "success") -> "pd.DataFrame":
    """Bench2Drive's table of abilities, from the tags of the built-in suite's scenes.

    Args:
        episodes: The episode table of a run.
        metric: "success", which gives percentages, or "driving_score".

    Returns:
        A row for each closed-loop mode and policy, and a column for each ability and for their mean.
        An episode that failed to run counts as 0. An ability without scenes is NaN, and so is the mean.
    """
    if metric not in episodes or "tags" not in episodes:
        raise SettingsError(
            f"The ability table needs the columns {metric!r} and 'tags' of a closed-loop run."
        )
    rows = episodes[episodes["mode"].isin(CLOSED_LOOP)]
    scores = rows[metric].where(rows["status"] == "ok", 0.0) * (100 if metric == "success" else 1)
    tags = rows["tags"].astype("string").fillna("").str.split(";")
    columns = {name: scores.where(tags.map(lambda own, name=name: name in own)) for name in ABILITIES}
    table = rows[["mode", "policy"]].assign(**columns).groupby(["mode", "policy"], sort=False).mean()
    return table.assign(mean=table.mean(axis=1, skipna=False))
