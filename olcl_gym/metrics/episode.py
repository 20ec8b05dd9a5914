"""Metrics of the four families that need a whole drive, and not one step at a time."""

import math

import numpy as np

from olcl_gym.conventions import CLOSED_LOOP, DT, START_STEP, Array, ObjectKind
from olcl_gym.metrics.progress import LEAST_DISTANCE, STATIONARY
from olcl_gym.metrics.realism import traffic_error
from olcl_gym.metrics.registry import Metric, declare
from olcl_gym.metrics.safety import MOVING
from olcl_gym.metrics.signals import scored_paths
from olcl_gym.sim.drive import Drive

SPEED_BINS = 40  # of 1 m/s; the last takes anything faster
PSEUDO_COUNT = 0.1  # in every bin, so that an empty one does not make the divergence infinite
DRIFT_SECONDS = range(1, 9)


@declare(
    Metric("collision_with", "safety", "", None, "The id of the object in the first collision.", kind="text"),
    Metric("collision_kind", "safety", "", None, "The kind of object in the first collision.", kind="text"),
    Metric(
        "collision_x", "safety", "m", None, "The ego's x at the first collision, in the source's coordinates."
    ),
    Metric(
        "collision_y", "safety", "m", None, "The ego's y at the first collision, in the source's coordinates."
    ),
    Metric("offroad_x", "safety", "m", None, "The ego's x where it first left the road."),
    Metric("offroad_y", "safety", "m", None, "The ego's y where it first left the road."),
)
def _places(drive: Drive) -> dict[str, float | str]:
    scored, values = drive.shared(scored_paths), dict[str, float | str]()
    for event in "collision", "offroad":
        paths, aheads = (scored.signals[event] > 0).nonzero()
        if not len(paths):
            continue
        steps = scored.starts[paths] + 1 + aheads
        first = steps.argmin()
        signal, origin = scored.signals[paths[first], aheads[first]], drive.scenario.origin
        values[f"{event}_x"], values[f"{event}_y"] = (
            float(origin[0] + signal["x"]),
            float(origin[1] + signal["y"]),
        )
        if event == "collision":
            track, ids, frame = int(signal["other"]), drive.scenario.tracks.ids, drive.frame(steps[first])
            values["collision_with"] = ids[track] if track < len(ids) else str(track)
            values["collision_kind"] = ObjectKind(frame["kind"][frame["track"] == track][0]).name.lower()
    return values


@declare(
    Metric(
        "termination_reason",
        "progress",
        "",
        None,
        "The first failure, `at_fault_collision` or `offroad`; or else `log_end`, in CARLA `route_end`.",
        CLOSED_LOOP,
        "text",
    ),
    Metric(
        "termination_step",
        "progress",
        "step",
        None,
        "The log step of the first failure, or else the last one.",
        CLOSED_LOOP,
    ),
    Metric(
        "time_efficiency",
        "progress",
        "",
        "higher",
        "The time that the log takes to get as far as the ego does, up to its goal, over the ego's time.",
        CLOSED_LOOP,
    ),
)
def _ending(drive: Drive) -> dict[str, float | str]:
    signals = drive.shared(scored_paths).signals[0]
    if not len(signals):
        return {}
    failures = signals["failure"].nonzero()[0]
    end = int(failures[0]) if len(failures) else len(signals) - 1
    failure = "at_fault_collision" if signals["at_fault_collision"][end] else "offroad"
    logged = drive.scene.log_arcs[START_STEP : drive.scene.log_end + 1]
    return {
        "termination_reason": failure if len(failures) else "route_end" if drive.live else "log_end",
        "termination_step": float(START_STEP + 1 + end),
        "time_efficiency": _time_efficiency(signals["arc"], end, logged),
    }


def _time_efficiency(arcs: Array, end: int, logged: Array) -> float:
    """`arcs` run from step 11, and count up to index `end`. `logged` runs from step 10."""
    # Near enough is there, or a last few centimetres of creeping would decide the time.
    goal = logged[-1] - LEAST_DISTANCE
    if goal <= logged[0]:
        return math.nan
    reached = min(arcs[: end + 1].max(), goal)
    steps = (arcs >= goal).argmax() + 1 if reached == goal else len(arcs)
    return float((logged >= reached).argmax() / steps)


@declare(
    Metric(
        "speed_kl",
        "realism",
        "nats",
        "lower",
        "KL divergence of the log's speeds from the ego's, in bins of 1 m/s with 0.1 added to each.",
    ),
    Metric(
        "stop_position_error",
        "realism",
        "m",
        "lower",
        "Route distance between where the log first comes to a stop and where the ego does, or else ends.",
    ),
)
def _speeds(drive: Drive) -> dict[str, float]:
    scored, scene = drive.shared(scored_paths), drive.scene
    signals = scored.signals[:, : max(scene.log_end - START_STEP, 0)]
    if not signals.size:
        return {}
    steps = scored.starts[:, None] + np.arange(1, signals.shape[1] + 1)
    speeds, logged = signals["mean_speed"], np.hypot(scene.log["vx"], scene.log["vy"])[steps]
    human, policy = _speed_shares(logged), _speed_shares(speeds)
    values = {"speed_kl": float(human @ np.log(human / policy))}

    logged_stops = _stopped(logged)
    paths = np.flatnonzero(logged_stops.any(axis=1))
    if len(paths):
        stops = _stopped(speeds[paths])
        stops[:, -1] = True
        logged_arcs = scene.log_arcs[steps[paths, logged_stops[paths].argmax(axis=1)]]
        values["stop_position_error"] = float(
            np.abs(signals["arc"][paths, stops.argmax(axis=1)] - logged_arcs).mean()
        )
    return values


def _speed_shares(speeds: Array) -> Array:
    # Bins are centred on whole speeds, so that rounding does not split a steady 10 m/s between two.
    counts = np.bincount(
        np.minimum(speeds.ravel() + 0.5, SPEED_BINS - 1).astype(np.intp), minlength=SPEED_BINS
    )
    return (counts + PSEUDO_COUNT) / (speeds.size + PSEUDO_COUNT * SPEED_BINS)


def _stopped(speeds: Array) -> Array:
    """Which steps, (P, H), stand still after having moved."""
    return (speeds < STATIONARY) & (np.maximum.accumulate(speeds, axis=1) > MOVING)


@declare(
    Metric(
        "traffic_ade",
        "realism",
        "m",
        None,
        "Mean distance of the other vehicles from their logs.",
        CLOSED_LOOP,
    )
)
def _traffic(drive: Drive) -> dict[str, float]:
    return {
        "traffic_ade": traffic_error(
            drive.scene, drive.states, drive.frame_starts, START_STEP + 1, drive.last_step
        )
    }


@declare(
    *(
        Metric(f"drift_{seconds}s", "realism", "m", "lower", f"Distance from the log after {seconds} s.")
        for seconds in DRIFT_SECONDS
    )
)
def _drift(drive: Drive) -> dict[str, float]:
    errors = distances_from_log(drive, np.array(DRIFT_SECONDS) * round(1 / DT))
    return {
        f"drift_{seconds}s": error for seconds, error in zip(DRIFT_SECONDS, mean_known(errors), strict=True)
    }


def distances_from_log(drive: Drive, aheads: Array) -> Array:
    """For each scored path, its distance from the log this many steps on. NaN past the end of either."""
    scored, scene = drive.shared(scored_paths), drive.scene
    steps, columns = scored.starts[:, None] + aheads, START_STEP + aheads
    known = (steps <= min(scene.log_end, drive.last_step)) & (columns < scored.paths.shape[1])
    x, y = (
        scored.paths[axis].take(columns, axis=1, mode="clip") - scene.log[axis].take(steps, mode="clip")
        for axis in "xy"
    )
    return np.where(known, np.hypot(x, y), np.nan)


def mean_known(values: Array) -> list[float]:
    """The mean of each column's values that are not NaN, or NaN."""
    known = ~np.isnan(values)
    totals, counts = np.where(known, values, 0.0).sum(axis=0).tolist(), known.sum(axis=0).tolist()
    return [total / count if count else math.nan for total, count in zip(totals, counts, strict=True)]
