"""The state of a batch of envs, as kernels see it. Each row is one controlled agent."""

import dataclasses
from typing import Any, ClassVar

import numpy as np

from olcl_gym.conventions import Array, Record
from olcl_gym.kernels.bundle import array_field, bundle_at, integer_field
from olcl_gym.kernels.jit import inline
from olcl_gym.kernels.records import STATE, record
from olcl_gym.sim.scene import Scene, Scratch, UsesScratch, logged_frame, scene_at
from olcl_gym.sim.types import DRIVER, EVENTS

# An env is empty, has a scene to start, is under way, holds an episode that has ended, is to draw its
# next scene, or has drawn one that Python must first prepare.
EMPTY, STARTING, RUNNING, ENDED, DRAWING, UNPREPARED = range(6)
# Who moves the other road users.
LOG_TRAFFIC, FAITHFUL_TRAFFIC, IDM_TRAFFIC, EXTERNAL_TRAFFIC, NUPLAN_TRAFFIC = range(5)
# The events that every step's info holds.
INFO_FLAGS = ("collision", "at_fault_collision", "offroad", "off_route")

ENV = record(
    shared="i8",  # the addresses of its scene's two parts
    mission="i8",
    start="i8",  # the log step at which its episode began
    seed="i8",  # of its episode's errors of perception
    status="i8",
    step="i8",
    frame_start="i8",  # the latest frame is traffic[env, frame_start:frame_end]
    frame_end="i8",
    start_offset=("f4", 3),  # m to the left, rad and m/s, added to the logged start
    wrong_way="f4",  # m of progress made in the wrong lane
    failed="?",  # it has had a failure, or run a red light or a stop sign
    succeeded="?",  # it has not, and has made most of the logged progress
    restored="?",  # it was set to a saved state, so what was recorded of earlier steps is another episode's
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class World(UsesScratch):
    """B envs, with room for scenes of up to T steps and N tracks. Steps index the log."""

    PARTS: ClassVar = {"scratch": Scratch}

    open_loop: int = integer_field()  # the ego stays on its log
    traffic_kind: int = integer_field()
    follows_plans: int = integer_field()  # actions are plans, and not commands
    ends_on_collision: int = integer_field()
    ends_offroad: int = integer_field()
    most_steps: int = integer_field()  # of an episode, however long the log is
    records: int = integer_field()  # keep every frame of traffic, for drives and pictures

    envs: Array = array_field(ENV)  # (B,)
    events: Array = array_field(EVENTS)  # (B,) as of the latest step
    rewards: Array = array_field("f8")  # (B,) of the latest step
    terminated: Array = array_field("?")  # (B,)
    truncated: Array = array_field("?")  # (B,)
    flags: Array = array_field("f8", 2)  # (INFO_FLAGS, B) 0 or 1
    output: Array = array_field("i8")  # (1,) the address of the array that this call observes into, or 0
    command: Array = array_field("f4", 2)  # (B, 3) m/s² and 1/m, unless the backend has its own action kind
    plan: Array = array_field("f4", 3)  # (B, H, 3) the plan in force: ego-frame x, y and heading at 10 Hz
    expert_plan: Array = array_field("f4", 3)  # (B, H, 3) working space

    ego: Array = array_field(STATE, 2)  # (B, T)
    commands: Array = array_field("f4", 3)  # (B, T, 3) the command given at each step
    traffic: Array = array_field(STATE, 2)  # the frames after the start, or only the latest two
    frame_ends: Array = array_field("i8", 2)  # (B, T) where each step's frame ends in `traffic`
    drivers: Array = array_field(DRIVER, 2)  # (B, N)

    @classmethod
    def empty(cls, count: int, plan_steps: int, **flags: Any) -> "World":
        """A batch with no room for any scene yet."""
        plans = (count, plan_steps, 3)
        return cls(
            envs=np.zeros(count, ENV),
            events=np.zeros(count, EVENTS),
            rewards=np.zeros(count),
            terminated=np.zeros(count, bool),
            truncated=np.zeros(count, bool),
            flags=np.zeros((len(INFO_FLAGS), count)),
            output=np.zeros(1, np.int64),
            command=np.zeros((count, 3), np.float32),
            plan=np.zeros(plans, np.float32),
            expert_plan=np.zeros(plans, np.float32),
            **_episode_arrays(count, 0, 0, flags),
            **flags,
        )

    def with_room(self, steps: int, tracks: int) -> "World":
        """This world, or a copy with longer arrays if a scene of that size needs them."""
        if steps <= self.ego.shape[1] and tracks <= self.drivers.shape[1]:
            return self
        steps, tracks = max(steps, self.ego.shape[1]), max(-(-tracks // 64) * 64, self.drivers.shape[1])
        arrays = _episode_arrays(len(self.envs), steps, tracks, vars(self))
        for name, array in arrays.items():
            old = getattr(self, name)
            array[:, : old.shape[1]] = old
        return dataclasses.replace(self, **arrays)


def _episode_arrays(count: int, steps: int, tracks: int, flags: dict) -> dict:
    frames = 0 if flags["traffic_kind"] == LOG_TRAFFIC else steps if flags["records"] else 3
    return {
        "ego": np.zeros((count, steps), STATE),
        "commands": np.zeros((count, steps, 3), np.float32),
        "traffic": np.zeros((count, frames * tracks), STATE),
        "frame_ends": np.zeros((count, steps), np.int64),
        "drivers": np.zeros((count, tracks), DRIVER),
    }


world_at = bundle_at(World)


@inline
def scene_of(world: World, index: int) -> Scene:
    """The scene that one env drives, with the calling thread's working memory."""
    env = world.envs[index]
    return scene_at((env.shared, env.mission, world.scratch_address, env.start))


@inline
def current_frame(world: World, index: int, scene: Scene) -> Array:
    """The other objects around one env's ego, now."""
    env = world.envs[index]
    if world.traffic_kind == LOG_TRAFFIC or env.step == env.start:
        return logged_frame(scene, env.step)
    return world.traffic[index][env.frame_start : env.frame_end]


@inline
def next_frame_start(world: World, env: Record) -> int:
    """Where the next frame goes: after this one, or, when not recording, back at the front if it fits."""
    return env.frame_end if world.records or env.frame_start < world.drivers.shape[1] else 0


@inline
def end_frame(world: World, index: int, start: int, length: int) -> None:
    """Note where the frame of the coming step was written."""
    env = world.envs[index]
    env.frame_start, env.frame_end = start, start + length
    world.frame_ends[index, env.step + 1] = env.frame_end
