"""Compute every signal, for a drive, for its plans, or for the latest step of a batch, and reduce them."""

import dataclasses
import math

import numpy as np

from olcl_gym.conventions import OPEN_LOOP, START_STEP, Array, Record
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.kernels.records import record
from olcl_gym.metrics.comfort import COMFORT, comfort_signals
from olcl_gym.metrics.progress import PROGRESS, progress_signals
from olcl_gym.metrics.realism import REALISM, realism_signals
from olcl_gym.metrics.registry import declare
from olcl_gym.metrics.safety import SAFETY, safety_signals
from olcl_gym.metrics.stepwise import MEMORY, Reduce
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.events import update_events
from olcl_gym.sim.roads import lane_of
from olcl_gym.sim.scene import Scene, scene_at
from olcl_gym.sim.types import EVENTS
from olcl_gym.sim.world import ENDED, RUNNING, World, current_frame

STEPWISE = {entry.metric.name: entry for entry in (*SAFETY, *COMFORT, *PROGRESS, *REALISM)}

# Beside the metrics' signals: the track in contact, and the ego's place on the route and in the scene.
_NAMES = [*dict.fromkeys(entry.signal for entry in STEPWISE.values()), "other", "arc", "x", "y"]
SIGNALS = record(**dict.fromkeys(_NAMES, "f4"))
_COLUMNS = np.array([_NAMES.index(entry.signal) for entry in STEPWISE.values()])
_REDUCTIONS = np.array([entry.reduce for entry in STEPWISE.values()])


@dataclasses.dataclass(frozen=True)
class Scored:
    """The P paths that a drive is judged on: the drive itself, or in open loop its plans."""

    starts: Array  # (P,) the step before each path's first signal
    paths: Array  # (P, 11 + H or more) STATE, with the start at column 10
    signals: Array  # (P, H) SIGNALS


def scored_paths(drive: Drive) -> Scored:
    """Compute a drive's signals. Use it as `drive.shared(scored_paths)`."""
    if drive.mode == OPEN_LOOP:
        plans = drive.plans
        count = np.count_nonzero(plans.starts + drive.horizon <= min(drive.last_step, drive.scene.log_end))
        starts, paths = plans.starts[:count], plans.states[:count]
        steps = int(plans.lengths[:count].min(initial=drive.horizon))
    else:
        starts, paths, steps = np.array([START_STEP]), drive.ego[None], drive.last_step - START_STEP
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


@declare(*(entry.metric for entry in STEPWISE.values()))
def _reduced(drive: Drive) -> dict[str, float]:
    scored = drive.shared(scored_paths)
    table = scored.signals.view(np.float32).reshape(*scored.signals.shape, len(_NAMES))
    results = np.empty(len(STEPWISE))
    reduce_all(table, scored.starts, _COLUMNS, _REDUCTIONS, results)
    values = dict(zip(STEPWISE, results.tolist(), strict=True))
    if drive.mode == OPEN_LOOP and table.shape[1] < drive.horizon:
        # Errors grow with time, so those of a short plan would flatter it.
        values["ade"] = values["fde"] = math.nan
    if values["progress"] > 1 or values["progress"] < 0:  # by rounding in the sum
        values["progress"] = float(values["progress"] > 1)
    return values


@inline
def _begin(scene: Scene, memory: Record, start: int, end: int) -> None:
    memory.start_arc, memory.goal_arc = scene.log_arcs[start], scene.log_arcs[end]
    memory.progress = memory.wrong_way = 0.0
    memory.failed, memory.pedal, memory.steering = False, 0, 0


@kernel
def _step_signals(
    scene: Scene, events: Record, memory: Record, path: Array, at: int, frame: Array, step: int, out: Record
) -> None:
    before, ego = path[at - 1], path[at]
    lane = lane_of(scene, ego)
    safety_signals(scene, events, memory, ego, frame, lane, out)
    comfort_signals(memory, path, at, lane[1], out)
    progress_signals(scene, events, memory, before, ego, lane, out)
    realism_signals(scene, before, ego, step, out)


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
    for index in range(len(starts)):
        path, start = paths[index], starts[index]
        _begin(scene, memory, start, start + steps if plans else scene.last_step)
        for ahead in range(steps + 1):
            step, at = start + ahead, START_STEP + ahead
            frame = states[frame_starts[step] : frame_starts[step + 1]]
            update_events(scene, events, path[at - 1], path[at], frame, step, ahead == 0)
            if ahead:
                _step_signals(scene, events, memory, path, at, frame, step, out[index, ahead - 1])


@kernel
def latest_signals(world: World, memories: Array, out: Array) -> None:
    """The signals of the step that each closed-loop env just took. Call it once after every step.

    `memories`, (B,) MEMORY, is kept between calls. Rows of `out`, (B,) SIGNALS, are left alone for
    envs that only started.
    """
    for index in range(len(world.envs)):
        env = world.envs[index]
        if (env.status == RUNNING or env.status == ENDED) and env.step > START_STEP:
            scene, step = scene_at(env.scene), env.step
            if step == START_STEP + 1:
                _begin(scene, memories[index], START_STEP, scene.last_step)
            frame = current_frame(world, index, scene)
            _step_signals(
                scene, world.events[index], memories[index], world.ego[index], step, frame, step, out[index]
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
