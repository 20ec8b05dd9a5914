"""Open loop only: the plan errors that papers on nuScenes report, and the error of each command.

UniAD reports the value at a horizon. ST-P3 and VAD report the mean of the half-second waypoints up to
it, which is lower for the same plans. Those names carry `avg`.
"""

import math

import numpy as np

from olcl_gym.conventions import DT, HISTORY, OPEN_LOOP, Array, ObjectKind, Record
from olcl_gym.kernels.averages import mean_known
from olcl_gym.kernels.geometry import boxes_overlap, speed_of
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.metrics.episode import distance_from_log
from olcl_gym.metrics.registry import Metric, declare
from olcl_gym.metrics.signals import scored_paths
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.expert import EXPERT_STEPS, command_distance, logged_command, logged_plan
from olcl_gym.sim.scene import Scene, logged_frame
from olcl_gym.sim.vehicle import track_plan

MISS = 2.0  # m
SECONDS = (1, 2, 3)
WAYPOINTS = np.arange(5, 31, 5)  # steps ahead

_BY_HORIZON = {
    "l2": ("m", "On average, a plan is this far from the logged drive {} s ahead."),
    "l2_avg": ("m", "This is a plan's mean distance from the logged drive over its waypoints up to {} s."),
    "plan_collision": (
        "",
        "This share of plans overlaps a vehicle {} s ahead, where the logged drive does not.",
    ),
    "plan_collision_avg": (
        "",
        "At this share of its waypoints up to {} s, a plan overlaps a road user and the log does not.",
    ),
}


@declare(
    Metric(
        "miss_rate",
        "plan",
        "",
        "lower",
        "This share of plans ends more than 2 m from the logged drive.",
        (OPEN_LOOP,),
        headline=True,
    ),
    Metric(
        "plan_seconds", "plan", "s", None, "The plans cover this many seconds of the horizon.", (OPEN_LOOP,)
    ),
    *(
        Metric(f"{name}_{seconds}s", "plan", unit, "lower", description.format(seconds), (OPEN_LOOP,))
        for name, (unit, description) in _BY_HORIZON.items()
        for seconds in SECONDS
    ),
)
def _plan_errors(drive: Drive) -> dict[str, float]:
    scored = drive.shared(scored_paths)
    errors = _distances_from_log(
        drive.scene, scored.paths, scored.starts, np.append(WAYPOINTS, drive.horizon), drive.last_step
    )
    unknown = np.where(np.isnan(errors), np.nan, 0.0)  # where the plan or the log falls short
    hits = np.zeros((2, len(errors), len(WAYPOINTS)))
    _waypoint_collisions(drive.scene, scored.paths, scored.starts, hits)
    columns = [errors[:, :-1], *(hits + unknown[:, :-1]), (errors[:, -1:] > MISS) + unknown[:, -1:]]
    *means, miss_rate = mean_known(np.hstack(columns), axis=0).tolist()
    l2, vehicles, road_users = np.reshape(means, (3, -1)).tolist()

    values = {
        "miss_rate": miss_rate,
        "plan_seconds": round(scored.signals.shape[1] * DT, 1) if len(errors) else math.nan,
    }
    for seconds in SECONDS:
        count = 2 * seconds
        values[f"l2_{seconds}s"], values[f"l2_avg_{seconds}s"] = l2[count - 1], sum(l2[:count]) / count
        values[f"plan_collision_{seconds}s"] = vehicles[count - 1]
        values[f"plan_collision_avg_{seconds}s"] = sum(road_users[:count]) / count
    return values


@declare(
    Metric(
        "min_ade",
        "plan",
        "m",
        "lower",
        "The candidate plan that stays closest to the logged drive is this far from it on average. With one "
        "candidate, this equals `ade`.",
        (OPEN_LOOP,),
    ),
    Metric(
        "min_fde",
        "plan",
        "m",
        "lower",
        "The candidate plan that ends closest to the logged drive ends this far from it. With one "
        "candidate, this equals `fde`.",
        (OPEN_LOOP,),
    ),
)
def _closest_candidates(drive: Drive) -> dict[str, float]:
    scored = drive.shared(scored_paths)
    count, steps = scored.signals.shape
    if not scored.signals.size:
        return {}
    if drive.candidates is None:
        errors = scored.signals["ade"][:, None]
    else:
        log = drive.scene.log[scored.starts[:, None] + np.arange(steps + 1)]
        places = log["x"] + 1j * log["y"]
        logged = (places[:, 1:] - places[:, :1]) * (log["cos"] - 1j * log["sin"])[:, :1]
        plans = drive.candidates[:count, :, :steps]
        errors = np.abs(plans[..., 0] + 1j * plans[..., 1] - logged[:, None])
    return {
        "min_ade": float(errors.mean(axis=2, dtype=float).min(axis=1).mean()),
        "min_fde": float(errors[..., -1].min(axis=1).mean(dtype=float)),
    }


@kernel
def _distances_from_log(scene: Scene, paths: Array, starts: Array, aheads: Array, last_step: int) -> Array:
    """(P, A) each plan's distance from the log, this many steps on."""
    distances = np.empty((len(paths), len(aheads)))
    for plan in range(len(paths)):
        for place in range(len(aheads)):
            distances[plan, place] = distance_from_log(
                scene, paths[plan], starts[plan], aheads[place], last_step
            )
    return distances


@kernel
def _waypoint_collisions(scene: Scene, paths: Array, starts: Array, hits: Array) -> None:
    """Fill `hits`, (2, P, waypoints): with vehicles and cyclists, and with pedestrians too."""
    for plan in range(len(paths)):
        for place in range(len(WAYPOINTS)):
            step, column = starts[plan] + WAYPOINTS[place], HISTORY + WAYPOINTS[place]
            if step <= scene.log_end and column < paths.shape[1]:
                frame = logged_frame(scene, step)
                for kinds in range(2):
                    planned = _hits(paths[plan, column], frame, kinds == 1)
                    hits[kinds, plan, place] = planned and not _hits(scene.log[step], frame, kinds == 1)


@inline
def _hits(ego: Record, frame: Array, pedestrians: bool) -> bool:
    for index in range(len(frame)):
        kind = frame[index].kind
        counts = kind != ObjectKind.OTHER.value and (pedestrians or kind != ObjectKind.PEDESTRIAN.value)
        if counts and boxes_overlap(ego, frame[index]):
            return True
    return False


@declare(
    Metric(
        "action_error",
        "plan",
        "",
        "lower",
        "This is the mean distance between the policy's command and the logged driver's, in control units. "
        "For a plan, the command is the one that its tracker gives.",
        (OPEN_LOOP,),
    )
)
def _action_error(drive: Drive) -> dict[str, float]:
    if drive.traced or drive.last_step == drive.start_step:
        return {}
    plan = np.empty((EXPERT_STEPS if drive.plan_source == "trajectory" else 0, 3), np.float32)
    return {"action_error": _mean_command_error(drive.scene, drive.commands, plan)}


@kernel
def _mean_command_error(scene: Scene, commands: Array, plan: Array) -> float:
    """If `plan` has rows, the policy gave plans, so both sides' commands come from the tracker."""
    total = 0.0
    for step in range(scene.start, len(commands)):
        expert = logged_command(scene, step)
        if len(plan):
            logged_plan(scene, scene.log[step], step, plan)
            expert = track_plan(plan, wide(speed_of(scene.log[step])))
        total += command_distance(commands[step], expert)
    return total / (len(commands) - scene.start)
