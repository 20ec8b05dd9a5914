"""A recorded episode: what metrics score and pictures show."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from olcl_gym.conventions import DT, HISTORY, PLAN_EVERY, Array
from olcl_gym.kernels.geometry import from_frame, set_heading
from olcl_gym.kernels.jit import kernel, wide
from olcl_gym.kernels.records import STATE
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.vehicle import follow_ground, move_ego

LONGEST_TRACE = 80  # steps for which a control policy's commands are traced or rolled out

Value = TypeVar("Value")


@dataclasses.dataclass(frozen=True, eq=False)
class Plans:
    """P plans, as states in the scene's frame.

    One is kept every half second, unless they are made less often.
    """

    source: str  # as `Drive.plan_source`
    starts: Array  # (P,) int64: the step at which each was made
    lengths: Array  # (P,) int64: how many steps each looks ahead
    states: Array  # (P, 11 + H) STATE: a second of history, the start at column 10, then the plan


@dataclasses.dataclass(frozen=True, eq=False)
class Drive:
    """One episode up to its latest step. Arrays are indexed by log step, history included."""

    scene: Scene
    mode: str
    ego: Array  # (last_step + 1,) STATE; in open loop, the log
    states: Array  # STATE of the other objects, frame after frame
    frame_starts: Array  # (last_step + 2,) int64: frame t is states[frame_starts[t]:frame_starts[t + 1]]
    commands: Array  # (last_step, 3) float32: acceleration and curvature asked for from the start on
    planned: Array | None = None  # (P, H, 3) float32 ego-frame plans at 10 Hz, returned or rolled out
    horizon: int = 40  # steps over which open loop scores a plan
    extras: dict[str, Any] = dataclasses.field(default_factory=dict)  # what only one backend knows
    traced: bool = False  # `planned` and `commands` come from a backend's own kind of one-step action
    plan_starts: Array | None = None  # (P,) int64: the steps of `planned`, if not every half second
    rolled_out: bool = False  # `planned` holds the paths that a control policy drove in a forecast
    candidates: Array | None = None  # (P, K, H, 3) float32: all the plans of which `planned` has the best
    candidate_scores: Array | None = None  # (P, K) float32
    _shared: dict[Callable, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @property
    def scenario(self) -> Scenario:
        """The scenario that was driven."""
        return self.scene.scenario

    @property
    def live(self) -> bool:
        """Whether a simulator such as CARLA supplied the future, so that there is no log to compare with."""
        return bool(self.scene.live)

    @property
    def start_step(self) -> int:
        """The log step at which the policy took over."""
        return self.scene.start

    @property
    def last_step(self) -> int:
        """The latest step reached."""
        return len(self.ego) - 1

    @property
    def plan_source(self) -> str:
        """Where the plans come from.

        "trajectory" if the policy returned them, "rollout" if it drove them in a forecast from the present,
        and "control" if they trace its commands without feedback.
        """
        if self.rolled_out:
            return "rollout"
        return "control" if self.planned is None or self.traced else "trajectory"

    @property
    def plans(self) -> Plans:
        """The policy's plans, in any mode."""
        return self.shared(_plans)

    def frame(self, step: int) -> Array:
        """The other objects at a step."""
        return self.states[self.frame_starts[step] : self.frame_starts[step + 1]]

    def shared(self, compute: Callable[["Drive"], Value]) -> Value:
        """`compute(self)`, worked out once for all the metrics that ask for it."""
        if compute not in self._shared:
            self._shared[compute] = compute(self)
        return self._shared[compute]


def _plans(episode: Drive) -> Plans:
    starts = episode.plan_starts
    if starts is None:
        starts = np.arange(episode.start_step, episode.last_step, PLAN_EVERY)
    if episode.planned is None or episode.rolled_out:
        lengths = np.minimum(episode.last_step - starts, LONGEST_TRACE)
    else:
        lengths = np.full(len(starts), episode.planned.shape[1])
    width = lengths.max(initial=0) if episode.planned is None else episode.planned.shape[1]
    states = np.zeros((len(starts), HISTORY + 1 + width), STATE)
    states[:, : HISTORY + 1] = episode.ego[starts[:, None] + np.arange(-HISTORY, 1)]
    if episode.planned is None:
        _trace_commands(episode.scene, episode.commands, starts, lengths, states)
    else:
        place_plans(episode.scene, episode.planned[: len(starts)], states)
    return Plans(episode.plan_source, starts, lengths, states)


@kernel
def _trace_commands(scene: Scene, commands: Array, starts: Array, lengths: Array, states: Array) -> None:
    for plan in range(len(starts)):
        path = states[plan][HISTORY:]
        for ahead in range(lengths[plan]):
            command = commands[starts[plan] + ahead]
            path[ahead + 1] = path[ahead]
            move_ego(scene, path[ahead], wide(command[0]), wide(command[1]), path[ahead + 1])


@kernel
def place_plans(scene: Scene, planned: Array, states: Array) -> None:
    """Turn ego-frame plans, (P, H, 3), into the columns of `states`, (P, 11 + H), after the start."""
    for plan in range(len(planned)):
        path, poses = states[plan][HISTORY:], planned[plan]
        for ahead in range(len(poses)):
            path[ahead + 1] = path[ahead]
            state = path[ahead + 1]
            state.x, state.y = from_frame(path[0], poses[ahead, 0], poses[ahead, 1])
            set_heading(state, path[0].heading + poses[ahead, 2])
            follow_ground(scene, path[ahead], state)
        # Central differences, and a one-sided one of the same order at the end.
        for ahead in range(1, len(poses)):
            path[ahead].vx = (path[ahead + 1].x - path[ahead - 1].x) / (2 * DT)
            path[ahead].vy = (path[ahead + 1].y - path[ahead - 1].y) / (2 * DT)
        last, before = path[len(poses)], path[len(poses) - 1]
        last.vx, last.vy = 2 * (last.x - before.x) / DT - before.vx, 2 * (last.y - before.y) / DT - before.vy
