"""The stages that score a closed-loop batch inside its step: signals, endings, presets and episodes."""

import dataclasses

import numba
import numpy as np

from olcl_gym.conventions import HISTORY, Array
from olcl_gym.kernels.bundle import Bundle, array_field, bundle_at, integer_field
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.memory import pointer, prefetch
from olcl_gym.kernels.records import record
from olcl_gym.metrics.episode import PLACES, VALUES, measure_paths
from olcl_gym.metrics.reward_presets import pay
from olcl_gym.metrics.signals import SIGNAL_NAMES, SIGNALS, begin_signals, step_signals
from olcl_gym.metrics.stepwise import HUMAN_JERK, LANE, MEMORY, MOTION, NEAR_MISSES, NEIGHBOURS
from olcl_gym.sim.cells import LANE_LAYER, prefetch_cell
from olcl_gym.sim.crowds import gather
from olcl_gym.sim.roads import underside
from olcl_gym.sim.world import ENDED, RUNNING, World, current_frame, scene_of

# A flag that ends an episode.
ENDING = record(column="i8", value="f8")  # its place among the signals, and the value at which it does

_SIGNAL_COUNT, _VALUE_COUNT = len(SIGNAL_NAMES), len(PLACES)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Scores(Bundle):
    """What is scored of B envs, whose episodes have at most T steps."""

    groups: int = integer_field()  # of signals
    preset: int = integer_field()  # its number, or -1
    duration: int = integer_field()  # steps of the log against which progress is judged, at most
    endings: Array = array_field(ENDING)
    memories: Array = array_field(MEMORY)  # (B,)
    latest: Array = array_field(SIGNALS)  # (B,) of the latest step, for envs that took one
    stepped: Array = array_field("?")  # (B,) whether each did, and did not only start
    terms: Array = array_field("f8", 2)  # (terms, B) of the preset
    rewards: Array = array_field("f8")  # (B,) their sums
    history: Array = array_field(SIGNALS, 2)  # (B, T) from each episode's start, or (B, 0) if not wanted
    values: Array = array_field(VALUES)  # (B,) of the latest episode that ended
    measured: Array = array_field("?")  # (B,) whether those are of the episode that has just ended


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Choice(Bundle):
    """Which of the values of `Scores` to report."""

    values: Array = array_field(VALUES)  # (B,)
    rows: Array = array_field("?")  # (B,)
    places: Array = array_field("i8")  # (columns,) in `VALUES`


_scores_at, _choice_at = bundle_at(Scores), bundle_at(Choice)


@kernel
def score_steps(world: World, address: int, first: int, end: int) -> int:
    """The stage that scores the step just judged. It returns how many further episodes that ended."""
    scores, ended = _scores_at(address), 0
    for index in range(first, end):
        env, memory = world.envs[index], scores.memories[index]
        if index + 1 < end:
            _prefetch_env(world, index + 1, scores)
        scores.measured[index], scores.rewards[index] = False, 0.0
        scores.stepped[index] = (env.status == RUNNING or env.status == ENDED) and env.step > env.start
        if not scores.stepped[index]:
            for term in range(len(scores.terms)):
                scores.terms[term, index] = 0.0
            continue
        scene, out, ahead = scene_of(world, index), scores.latest[index], env.step - env.start - 1
        if ahead == 0:
            begin_signals(scene, memory, env.start, min(scene.last_step, env.start + scores.duration))
        path, frame = world.ego[index][: env.step + 1], current_frame(world, index, scene)
        crowds = gather(
            scene, path[env.step], frame if scores.groups & (NEAR_MISSES | NEIGHBOURS) else frame[:0]
        )
        step_signals(scene, world.events[index], memory, path, frame, crowds, env.step, scores.groups, out)
        if scores.history.shape[1] and memory.steps == ahead:
            scores.history[index, ahead], memory.steps = out, ahead + 1
        if scores.preset >= 0:
            scores.rewards[index] = pay(scores.preset, out, scores.terms, index)
        if _raises_a_flag(scores, index):
            ended += env.status == RUNNING
            env.status, env.succeeded, world.terminated[index] = ENDED, False, True
    return ended


@kernel
def score_episodes(world: World, address: int, first: int, end: int) -> int:
    """The stage after that one, which measures the episodes that have just ended."""
    scores = _scores_at(address)
    for index in range(first, end):
        env, steps = world.envs[index], scores.memories[index].steps
        if env.status == ENDED and steps == env.step - env.start and not env.restored:
            path = world.ego[index][env.start - HISTORY : env.step + 1]
            paths, signals = path.reshape(1, len(path)), scores.history[index][:steps].reshape(1, steps)
            starts, out = np.full(1, env.start), scores.values[index : index + 1]
            measure_paths(scene_of(world, index), paths, starts, signals, env.step, out)
            scores.measured[index] = True
    return 0


@inline
def _prefetch_env(world: World, index: int, scores: Scores) -> None:
    env = world.envs[index]
    if env.status == RUNNING:
        scene, ego, steps = scene_of(world, index), world.ego[index, env.step], env.step - env.start
        prefetch(scores.latest[index : index + 1])
        prefetch(scores.history[index][steps - 1 : steps])
        if scores.groups & LANE:
            prefetch_cell(scene, LANE_LAYER, wide(ego.x), wide(ego.y), underside(ego))
        if scores.groups & MOTION:
            prefetch(world.ego[index][env.step - HISTORY : env.step])
        if scores.groups & HUMAN_JERK:
            prefetch(scene.log[env.step - HISTORY : env.step + 1])


@inline
def _raises_a_flag(scores: Scores, index: int) -> bool:
    signals = numba.carray(pointer(scores.latest[index:].ctypes.data), _SIGNAL_COUNT, np.float32)
    for place in range(len(scores.endings)):
        if signals[scores.endings[place].column] == scores.endings[place].value:
            return True
    return False


@kernel
def spread_values(world: World, address: int, first: int, end: int) -> int:
    """The stage that fills the output, (columns, B), with the chosen values, and elsewhere with NaN."""
    choice, count = _choice_at(address), len(world.envs)
    table = numba.carray(pointer(world.output[0]), (len(choice.places), count), np.float64)
    numbers = numba.carray(pointer(choice.values.ctypes.data), (count, _VALUE_COUNT), np.float64)
    for column in range(len(table)):
        table[column][first:end] = np.nan
    for row in range(first, end):
        for column in range(len(table) if choice.rows[row] else 0):
            table[column, row] = numbers[row, choice.places[column]]
    return 0
