"""Compute the signals of one step, or of all steps of a drive or its plans, and reduce them."""

import dataclasses
import math

import numpy as np

from olcl_gym.conventions import HISTORY, OPEN_LOOP, Array, Record
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.kernels.records import record
from olcl_gym.metrics.comfort import COMFORT, comfort_signals
from olcl_gym.metrics.progress import PROGRESS, progress_signals, speed_limit_signal
from olcl_gym.metrics.realism import REALISM, logged_jerk, realism_signals, traffic_signals
from olcl_gym.metrics.safety import (
    LONGEST_TTC,
    NEAR_MISS,
    SAFETY,
    event_signals,
    least_time_to_collision,
    neighbour_signals,
    note_stops,
    wrong_way_signal,
)
from olcl_gym.metrics.stepwise import (
    EVERY_GROUP,
    FROM_LOG,
    HUMAN_JERK,
    LANE,
    MEMORY,
    MOTION,
    NEAR_MISSES,
    NEIGHBOURS,
    TRAFFIC,
    Reduce,
)
from olcl_gym.sim.crowds import gather
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.events import update_events
from olcl_gym.sim.roads import lane_of
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.types import EVENTS

STEPWISE = {entry.metric.name: entry for entry in (*SAFETY, *COMFORT, *PROGRESS, *REALISM)}

# Beside the metrics' own signals: the track in contact and its kind, how far the ego has come along the
# route, where it is, and how far the traffic is from its log.
_FURTHER = "other", "other_kind", "arc", "x", "y", "traffic_error", "traffic_count"
SIGNAL_NAMES = [*dict.fromkeys(entry.signal for entry in STEPWISE.values()), *_FURTHER]
SIGNALS = record(**dict.fromkeys(SIGNAL_NAMES, "f4"))


@dataclasses.dataclass(frozen=True)
class Scored:
    """The P paths that a drive is judged on: the drive itself, or in open loop its plans."""

    starts: Array  # (P,) the step before each path's first signal
    paths: Array  # (P, 11 + H or more) STATE, with the start at column 10
    signals: Array  # (P, H) SIGNALS


def scored_paths(drive: Drive) -> Scored:
    """Compute a drive's signals. Use it as `drive.shared(scored_paths)`."""
    start = drive.start_step
    if drive.mode == OPEN_LOOP:
        plans = drive.plans
        count = np.count_nonzero(plans.starts + drive.horizon <= min(drive.last_step, drive.scene.log_end))
        starts, paths = plans.starts[:count], plans.states[:count]
        steps = int(plans.lengths[:count].min(initial=drive.horizon))
    else:
        starts, paths, steps = np.array([start]), drive.ego[None, start - HISTORY :], drive.last_step - start
    signals = np.empty((len(starts), steps), SIGNALS)
    scratch = np.empty(1, EVENTS), np.empty(1, MEMORY)
    _path_signals(
        drive.scene,
        paths,
        starts,
        drive.mode == OPEN_LOOP,
        drive.states,
        drive.frame_starts,
        scratch,
        signals,
    )
    return Scored(starts, paths, signals)


@inline
def begin_signals(scene: Scene, memory: Record, start: int, end: int) -> None:
    """Clear `memory` for a path whose goal is where the log is at step `end`."""
    memory.start_arc, memory.goal_arc = scene.log_arcs[start], scene.log_arcs[end]
    memory.progress = memory.wrong_way = 0.0
    memory.failed, memory.pedal, memory.steering, memory.steps = False, 0, 0, 0
    note_stops(scene, memory)


@kernel
def step_signals(
    scene: Scene,
    events: Record,
    memory: Record,
    path: Array,
    frame: Array,
    crowds: Array,
    step: int,
    groups: int,
    out: Record,
) -> None:
    """Fill the signals of the step that `path` ends at: those of these `groups`, and all that are in none."""
    before, ego = path[len(path) - 2], path[len(path) - 1]
    event_signals(scene, events, memory, out)
    progress_signals(scene, events, memory, before, ego, out)
    if groups & LANE:
        lane = lane_of(scene, ego)
        out.lane_deviation = lane[1]
        wrong_way_signal(scene, events, memory, ego, lane, out)
        speed_limit_signal(scene, ego, lane, out)
    if groups & (NEAR_MISSES | NEIGHBOURS):
        ttc = least_time_to_collision(
            scene, ego, frame, crowds, LONGEST_TTC if groups & NEIGHBOURS else NEAR_MISS
        )
        out.min_ttc, out.near_miss = ttc, ttc < NEAR_MISS
    if groups & NEIGHBOURS:
        neighbour_signals(scene, events, ego, frame, crowds, out)
    if groups & MOTION:
        comfort_signals(memory, path, len(path) - 1, out)
    if groups & FROM_LOG:
        realism_signals(scene, before, ego, step, out)
    if groups & HUMAN_JERK:
        out.jerk_vs_human = out.jerk - logged_jerk(scene, step)
    out.traffic_error = out.traffic_count = 0.0
    if groups & TRAFFIC:
        traffic_signals(scene, frame, step, out)


@kernel
def _path_signals(
    scene: Scene,
    paths: Array,
    starts: Array,
    plans: bool,
    states: Array,
    frame_starts: Array,
    scratch: tuple,
    out: Array,
) -> None:
    events, memory, steps = scratch[0][0], scratch[1][0], out.shape[1]
    groups = EVERY_GROUP & ~TRAFFIC if plans else EVERY_GROUP
    for index in range(len(starts)):
        path, start = paths[index], starts[index]
        begin_signals(scene, memory, start, start + steps if plans else scene.last_step)
        for ahead in range(steps + 1):
            step, at = start + ahead, HISTORY + ahead
            frame = states[frame_starts[step] : frame_starts[step + 1]]
            crowds = gather(scene, path[at], frame)
            update_events(scene, events, path[at - 1], path[at], frame, crowds, step, ahead == 0)
            if ahead:
                step_signals(
                    scene, events, memory, path[: at + 1], frame, crowds, step, groups, out[index, ahead - 1]
                )


@kernel
def reduce_all(table: Array, starts: Array, columns: Array, reductions: Array, results: Array) -> None:
    """Reduce these columns of `table`, (P, H, signals), over steps and then over paths."""
    for metric in range(len(columns)):
        how, combined, count = reductions[metric], math.nan, 0
        for path in range(len(table)):
            value = _reduce_path(table, path, columns[metric], how, starts[path] + 1)
            if not math.isnan(value):
                combined, count = _combine(how, combined, value) if count else value, count + 1
        results[metric] = combined / count if how >= Reduce.MEAN.value and count else combined


@inline
def _reduce_path(table: Array, path: int, column: int, how: int, first_step: int) -> float:
    combined, count = math.nan, 0
    for ahead in range(table.shape[1]):
        value = np.float64(table[path, ahead, column])
        if how == Reduce.FIRST.value:
            if value > 0:
                return first_step + ahead
        elif not math.isnan(value):
            combined, count = (
                _combine(how, combined, value) if count and how != Reduce.LAST.value else value,
                count + 1,
            )
    return combined / count if how == Reduce.MEAN.value and count else combined


@inline
def _combine(how: int, a: float, b: float) -> float:
    return a + b if how >= Reduce.MEAN.value else max(a, b) if how == Reduce.MAX.value else min(a, b)
