"""Open loop: clips are replayed, and the plans get Bench2Drive's L2."""

from typing import Any

import numpy as np

from olcl_gym.backends.bench2drive.base import Bench2DriveBackend, Options
from olcl_gym.backends.bench2drive.clip_sensors import SensorReplay
from olcl_gym.backends.bench2drive.rig import SensorObserver
from olcl_gym.conventions import PLAN_EVERY, START_STEP, Array
from olcl_gym.engine.actions import ActionKind, Trajectory
from olcl_gym.engine.batch import Batch
from olcl_gym.engine.settings import Settings
from olcl_gym.errors import ScenarioError, SettingsError
from olcl_gym.scenarios.readers.carla.clips import Clip, find_clips
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.step import MOVE
from olcl_gym.sim.world import World


class OptionalTrajectory(Trajectory):
    """A trajectory, or all NaN from a policy that makes no plan at this step."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.made: dict[int, Array] = {}  # this episode's (H, 3) plans at 10 Hz, by step
        self.is_new = False  # the coming step takes in a plan

    def apply(self, world: World, actions: Array) -> None:
        if world.envs["step"][0] == START_STEP:
            self.made, self.execution.given[...] = {}, 0
        self.is_new = not np.isnan(self._batch(world, actions)).all()
        if self.is_new:
            super().apply(world, actions)

    def plan_starts(self) -> Array:
        """The steps of the plans that our own metrics score: each is at least 0.5 s after the one before."""
        steps: list[int] = []
        for step in self.made:
            if not steps or step >= steps[-1] + PLAN_EVERY:
                steps.append(step)
        return np.array(steps, np.int64)

    def record(self, world: World, index: int) -> dict[str, Any]:
        starts = self.plan_starts()
        planned = np.array([self.made[step] for step in starts], np.float32).reshape(
            -1, *world.plan.shape[1:]
        )
        return {"planned": planned, "plan_starts": starts}


class ReplayBackend(Bench2DriveBackend):
    """Step 10 is a clip's first frame, so that every frame is a sample, as in the official L2."""

    def __init__(self, settings: Settings, options: Options) -> None:
        super().__init__(settings, options)
        if settings.action == "pedals":
            raise SettingsError(
                "Open loop scores plans, and pedals make none without CARLA's physics. "
                'Use action="trajectory"; a Leaderboard agent has a .planner for it.'
            )
        if options.scenarios is None:
            raise SettingsError("Open loop replays clips: give their folder as scenarios=.")
        self._clips = {path.name: path for path in find_clips(options.scenarios)}

    @property
    def episode_ids(self) -> list[str]:
        return list(self._clips)

    def own_actions(self) -> dict[str, type[ActionKind]]:
        return {"trajectory": OptionalTrajectory}

    def begin(self, index: int, episode_id: str) -> Scene:
        clip = Clip(self._clips[episode_id], self.options.maps or self.options.carla_root)
        if len(clip.annotations) < 2:
            raise ScenarioError(f"{clip.path} has a single frame, and so no future to score a plan against.")
        self._frame = 0
        self._extras: dict[str, Any] = {"plan_origin": self.options.plan_origin}
        if self.settings.observation == "sensors":
            self._replay, self._observer = (
                SensorReplay(clip, self.sensors),
                SensorObserver(self.sensors, clip.route),
            )
        return prepare(clip.scenario(history=START_STEP))

    def move(self, batch: Batch) -> None:
        batch.advance(MOVE)
        self._frame += 1

    def judge(self, batch: Batch, vectors: Array) -> int:
        """The reward is a plan's error, so a frame at which the policy made no plan pays nothing."""
        if isinstance(action := batch.action, OptionalTrajectory):
            self._extras["plans_by_step"] = action.made
            if action.is_new:
                action.made[int(batch.world.envs["step"][0])] = batch.world.plan[0].copy()
            else:
                batch.world.rewards[0] = 0
            action.is_new = False
        return super().judge(batch, vectors)

    def extras(self, index: int) -> dict[str, Any]:
        return dict(self._extras)

    def sense(self) -> dict[str, Any]:
        return self._observer.observe(self._replay.tick(self._frame))
