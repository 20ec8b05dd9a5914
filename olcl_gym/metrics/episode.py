"""The four families' values for a whole episode, from its signals.

One kernel computes them, for a `Drive` and for the envs of a batch alike.
"""

import ctypes
import math
from typing import Any

import numba
import numpy as np

from olcl_gym.conventions import CLOSED_LOOP, DT, HISTORY, OPEN_LOOP, Array, ObjectKind, Record
from olcl_gym.kernels.geometry import norm, speed_of
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.kernels.memory import pointer
from olcl_gym.kernels.records import record
from olcl_gym.metrics.progress import LEAST_DISTANCE, STATIONARY
from olcl_gym.metrics.registry import Metric, declare
from olcl_gym.metrics.safety import MOVING
from olcl_gym.metrics.signals import SIGNAL_NAMES, STEPWISE, reduce_all, scored_paths
from olcl_gym.metrics.stepwise import TRAFFIC
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.scene import Scene

SPEED_BINS = 40  # of 1 m/s; the last takes anything faster
PSEUDO_COUNT = 0.1  # in every bin, so that an empty one does not make the divergence infinite
DRIFT_SECONDS = range(1, 9)

# fmt: off
_OF_WHOLE_EPISODES = (
    Metric("collision_with", "safety", "", None, "This is the id of the object that the ego first collides with.", kind="text"),
    Metric("collision_kind", "safety", "", None, "This is the kind of object that the ego first collides with.", kind="text"),
    Metric("collision_x", "safety", "m", None, "This is the ego's x at its first collision, in the source's coordinates."),
    Metric("collision_y", "safety", "m", None, "This is the ego's y at its first collision, in the source's coordinates."),
    Metric("offroad_x", "safety", "m", None, "This is the ego's x where it first leaves the road, in the source's coordinates."),
    Metric("offroad_y", "safety", "m", None, "This is the ego's y where it first leaves the road, in the source's coordinates."),
    Metric("start_step", "progress", "step", None, "The policy takes over at this step of the log."),
    Metric("termination_reason", "progress", "", None, "This names the drive's first failure, `at_fault_collision` or `offroad`. Without a failure it is `log_end`, `route_end` in CARLA, or `cut_short` if a limit or another flag ended the drive.", CLOSED_LOOP, "text"),
    Metric("termination_step", "progress", "step", None, "The drive's first failure happens at this step of the log. Without a failure, this is its last step.", CLOSED_LOOP),
    Metric("time_efficiency", "progress", "", "higher", "This is the time that the logged drive takes to get as far as the ego does, up to its goal, divided by the ego's time.", CLOSED_LOOP),
    Metric("speed_kl", "realism", "nats", "lower", "This is the Kullback-Leibler divergence of the logged drive's speeds from the ego's, in bins of 1 m/s with 0.1 added to each."),
    Metric("stop_position_error", "realism", "m", "lower", "The ego first stops, or else ends, this far along the route from where the logged drive first stops."),
    Metric("traffic_ade", "realism", "m", None, "On average, the other vehicles are this far from their own logs.", CLOSED_LOOP),
    *(Metric(f"drift_{seconds}s", "realism", "m", "lower", f"The ego is this far from the logged drive {seconds} s after the start of the drive or plan.") for seconds in DRIFT_SECONDS),
)
# fmt: on
EPISODE_METRICS = {
    each.name: each for each in (*(entry.metric for entry in STEPWISE.values()), *_OF_WHOLE_EPISODES)
}
# One episode's values. Texts are numbers here: a track, a kind or a reason. `texts_of` spells them out.
VALUES = record(**dict.fromkeys([*EPISODE_METRICS, "id_address", "id_length"], "f8"))
PLACES = {name: place for place, name in enumerate(VALUES.names or ())}

_REASONS = np.array(["at_fault_collision", "offroad", "route_end", "log_end", "cut_short", ""], object)
_AT_FAULT, _OFFROAD, _ROUTE_END, _LOG_END, _CUT_SHORT = range(5)
_KINDS = np.array([*("", *(kind.name.lower() for kind in ObjectKind)), ""], object)
_COLUMNS = np.array([SIGNAL_NAMES.index(entry.signal) for entry in STEPWISE.values()])
_REDUCTIONS = np.array([entry.reduce for entry in STEPWISE.values()])
_SIGNAL_COUNT, _VALUE_COUNT, _DRIFTS = len(SIGNAL_NAMES), len(PLACES), len(DRIFT_SECONDS)
_FIRST_DRIFT, _STEPS_PER_SECOND = PLACES["drift_1s"], round(1 / DT)


def groups_needed(name: str) -> int:
    """The groups of signals that one of `EPISODE_METRICS` is computed from."""
    return STEPWISE[name].needs if name in STEPWISE else TRAFFIC if name == "traffic_ade" else 0


@declare(*EPISODE_METRICS.values())
def episode_values(drive: Drive) -> dict[str, Any]:
    """The values of all four families for a drive."""
    scored, values = drive.shared(scored_paths), np.empty(1, VALUES)
    measure_paths(drive.scene, scored.paths, scored.starts, scored.signals, drive.last_step, values)
    found = dict(zip(EPISODE_METRICS, values.item(), strict=False))
    if drive.mode == OPEN_LOOP and scored.signals.shape[1] < drive.horizon:
        # Errors grow with time, so those of a short plan would flatter it.
        found["ade"] = found["fde"] = math.nan
    return found | {name: texts[0] for name, texts in texts_of(values).items()}


def texts_of(values: Array) -> dict[str, Any]:
    """The text metrics of an array of `VALUES`, whose scenes must still be in memory."""
    tracks, ids = values["collision_with"], np.full(len(values), "", object)
    hit = (tracks >= 0).nonzero()[0]
    places = zip(
        tracks[hit].tolist(),
        values["id_address"][hit].tolist(),
        values["id_length"][hit].tolist(),
        strict=True,
    )
    ids[hit] = [
        ctypes.string_at(int(address), int(length)).decode(errors="replace") if address else str(int(track))
        for track, address, length in places
    ]
    return {
        "collision_with": ids,
        "collision_kind": _KINDS[values["collision_kind"].astype(np.intp)],
        "termination_reason": _REASONS[values["termination_reason"].astype(np.intp)],
    }


@kernel
def measure_paths(
    scene: Scene, paths: Array, starts: Array, signals: Array, last_step: int, out: Array
) -> None:
    """Fill `out`, (1,) `VALUES`, for paths and their signals as `Scored` describes them."""
    numbers, values = numba.carray(pointer(out.ctypes.data), _VALUE_COUNT, np.float64), out[0]
    numbers[:] = math.nan
    table = numba.carray(pointer(signals.ctypes.data), (*signals.shape, _SIGNAL_COUNT), np.float32)
    reduce_all(table, starts, _COLUMNS, _REDUCTIONS, numbers)
    if values.progress > 1 or values.progress < 0:  # by rounding in the sum
        values.progress = values.progress > 1
    _first_places(scene, starts, signals, values)
    values.start_step, values.termination_reason = scene.start, -1
    if signals.size:
        _ending(scene, signals[0], values)
        _compare_speeds(scene, starts, signals, values)
    for second in range(_DRIFTS):
        total, count = 0.0, 0
        for path in range(len(paths)):
            distance = distance_from_log(
                scene, paths[path], starts[path], (second + 1) * _STEPS_PER_SECOND, last_step
            )
            total, count = (total, count) if math.isnan(distance) else (total + distance, count + 1)
        numbers[_FIRST_DRIFT + second] = total / count if count else math.nan


@inline
def distance_from_log(scene: Scene, path: Array, start: int, ahead: int, last_step: int) -> float:
    """A path's distance from the log this many steps after its start. NaN past the end of either."""
    if start + ahead > min(scene.log_end, last_step) or HISTORY + ahead >= len(path):
        return math.nan
    state, logged = path[HISTORY + ahead], scene.log[start + ahead]
    return norm(state.x - logged.x, state.y - logged.y)


@inline
def _first_places(scene: Scene, starts: Array, signals: Array, values: Record) -> None:
    """Where the ego first collided, and with what, and where it first left the road."""
    values.collision_with = values.collision_kind = -1
    for path in range(len(signals) - 1, -1, -1):
        for ahead in range(signals.shape[1]):
            signal, step = signals[path, ahead], starts[path] + 1 + ahead
            if step == values.first_collision_step and signal.collision > 0:
                values.collision_x, values.collision_y = (
                    scene.origin[0] + signal.x,
                    scene.origin[1] + signal.y,
                )
                values.collision_with, values.collision_kind = signal.other, signal.other_kind
            if step == values.first_offroad_step and signal.offroad > 0:
                values.offroad_x, values.offroad_y = scene.origin[0] + signal.x, scene.origin[1] + signal.y
    track, values.id_address = int(values.collision_with), 0.0
    if 0 <= track < len(scene.state_at):  # a live simulator may bring in further tracks
        values.id_address = scene.id_text.ctypes.data + scene.id_starts[track]
        values.id_length = scene.id_starts[track + 1] - scene.id_starts[track]


@inline
def _ending(scene: Scene, signals: Array, values: Record) -> None:
    """How a closed-loop drive ended, how long it took, and what became of its traffic."""
    end, error, vehicles = len(signals) - 1, 0.0, 0.0
    is_whole = scene.start + len(signals) >= scene.last_step
    values.termination_reason = _ROUTE_END if scene.live else _LOG_END if is_whole else _CUT_SHORT
    for ahead in range(len(signals) - 1, -1, -1):
        signal = signals[ahead]
        error, vehicles = error + signal.traffic_error, vehicles + signal.traffic_count
        if signal.failure > 0:
            end, values.termination_reason = ahead, _AT_FAULT if signal.at_fault_collision > 0 else _OFFROAD
    values.termination_step = scene.start + 1 + end
    values.time_efficiency = _time_efficiency(signals, end, scene.log_arcs[scene.start : scene.log_end + 1])
    values.traffic_ade = error / vehicles if vehicles else math.nan


@inline
def _time_efficiency(signals: Array, end: int, logged: Array) -> float:
    """`signals` count up to index `end`. `logged` are the log's arcs, from the start itself."""
    # The goal has a tolerance, since a last few centimetres of creeping would decide the time.
    goal = logged[-1] - LEAST_DISTANCE
    if goal <= logged[0]:
        return math.nan
    reached, steps = -math.inf, len(signals)
    for ahead in range(end + 1):
        reached = min(max(reached, signals[ahead].arc), goal)
        if reached == goal:
            steps = ahead + 1
            break
    logged_steps = 0
    while logged_steps < len(logged) - 1 and logged[logged_steps] < reached:
        logged_steps += 1
    return logged_steps / steps


@inline
def _compare_speeds(scene: Scene, starts: Array, signals: Array, values: Record) -> None:
    """The divergence between the paths' speeds and the log's, and the distance between their first stops."""
    steps = min(signals.shape[1], scene.log_end - starts[-1])
    if steps <= 0:
        return
    counts, error, stops = np.full((2, SPEED_BINS), PSEUDO_COUNT), 0.0, 0
    for path in range(len(signals)):
        logged_stop = own_stop = -1
        logged_top = own_top = 0.0
        for ahead in range(steps):
            logged, own = speed_of(scene.log[starts[path] + 1 + ahead]), signals[path, ahead].mean_speed
            counts[0, _speed_bin(logged)] += 1
            counts[1, _speed_bin(own)] += 1
            logged_top, own_top = max(logged_top, logged), max(own_top, own)
            logged_stop = (
                ahead if logged_stop < 0 and logged < STATIONARY and logged_top > MOVING else logged_stop
            )
            own_stop = ahead if own_stop < 0 and own < STATIONARY and own_top > MOVING else own_stop
        if logged_stop >= 0:
            arc = signals[path, own_stop if own_stop >= 0 else steps - 1].arc
            error, stops = error + abs(arc - scene.log_arcs[starts[path] + 1 + logged_stop]), stops + 1
    values.stop_position_error = error / stops if stops else math.nan
    values.speed_kl, total = 0.0, len(signals) * steps + PSEUDO_COUNT * SPEED_BINS
    for place in range(SPEED_BINS):
        if counts[0, place] != counts[1, place]:
            values.speed_kl += counts[0, place] / total * math.log(counts[0, place] / counts[1, place])


@inline
def _speed_bin(speed: float) -> int:
    # Bins are centred on whole speeds, so that rounding does not split a steady 10 m/s between two.
    return int(speed + 0.5) if speed < SPEED_BINS - 1 else SPEED_BINS - 1
