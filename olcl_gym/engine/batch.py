"""The state of a batch of envs, and the stages that take it through a step."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from olcl_gym.conventions import OPEN_LOOP, Array
from olcl_gym.engine.actions import ActionKind
from olcl_gym.engine.drawing import Drawing
from olcl_gym.engine.threads import Threads, useful_threads
from olcl_gym.kernels.jit import announce_compiling
from olcl_gym.sim.draws import Draws, draw_scenes
from olcl_gym.sim.execution import track_by_lqr, track_perfectly
from olcl_gym.sim.expert import EXPERT_STEPS
from olcl_gym.sim.observe import SIZE
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.stages import Stage, run_alone, stage_table
from olcl_gym.sim.step import DECIDE, JUDGE, MOVE, START, advance
from olcl_gym.sim.traffic import advance_traffic
from olcl_gym.sim.world import DRAWING, EMPTY, FAITHFUL_TRAFFIC, IDM_TRAFFIC, LOG_TRAFFIC, STARTING, World

NO_VECTORS = np.empty((0, SIZE), np.float32)
CONTROLLER_STAGES = {"lqr": track_by_lqr, "perfect": track_perfectly}


class Batch:
    """What backends move and observations read: the world, and each env's scene.

    Results of the latest step are in `world`, whose arrays are reused, and which is replaced when a
    larger scene is loaded.
    """

    def __init__(
        self, action: ActionKind, num_envs: int, traffic_kind: int, threads: int, record: bool
    ) -> None:
        self.action, self.num_envs = action, num_envs
        self.settings = settings = action.settings
        self.world = World.empty(
            num_envs,
            settings.plan_length if action.follows_plans else EXPERT_STEPS,
            open_loop=settings.mode == OPEN_LOOP,
            traffic_kind=traffic_kind,
            follows_plans=action.follows_plans,
            ends_on_collision="at_fault_collision" in settings.terminate_on,
            ends_offroad="offroad" in settings.terminate_on,
            most_steps=settings.most_steps,
            records=record,
        )
        action.make_room(self.world)
        self.drawing: Drawing | None = None  # set this before any env is to `draw`
        self._scoring: Callable[[World], Sequence[Stage]] | None = None
        self._scenes: dict[int, tuple[int, Scene]] = {}  # by env: the item that it drew or -1, and its scene
        self.thread_count = useful_threads(threads, num_envs)
        self._connect()
        announce_compiling()

    def __getstate__(self) -> dict[str, Any]:
        # A copy has no place for the scenes that were drawn, so it gets them as if they had been loaded.
        for index in np.flatnonzero(self._status != EMPTY).tolist():
            self.scene(index)
        return {**vars(self), "_threads": None, "_draws": None, "_tables": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._connect()
        for index, (_, scene) in self._scenes.items():
            self._point(index, scene)

    def _connect(self) -> None:
        """Set up what a copy cannot share with its original: threads, views and addresses."""
        self._threads = Threads(self.thread_count, self.num_envs) if self.thread_count > 1 else None
        self._status = self.world.envs["status"]
        self._draws: Draws | None = None
        self._tables: dict[int, Array] = {}  # of stages, by phases

    def load(self, index: int, scene: Scene, start_offset: Array | None = None, seed: int = 0) -> None:
        """Give one env its next scene. `start_offset` shifts the ego's start, as in `start_noise`."""
        self._scenes[index] = -1, scene
        if self.drawing:
            drawer = self.drawing.drawers[index]
            seed += drawer["seed"]
            drawer["item"], drawer["uses_left"], drawer["seed"] = -1, 0, drawer["seed"] + 1
        self._replace_world(self.world.with_room(len(scene.log), len(scene.state_at)))
        self._point(index, scene)
        env = self.world.envs[index]
        env["seed"] = seed
        env["status"], env["start_offset"] = STARTING, 0 if start_offset is None else start_offset

    def hold(self, rows: Array, scenes: Sequence[Scene], longest: Scene) -> None:
        """Make room for the viewpoints of one scene, and keep them. A kernel then points the rows at them."""
        self._scenes.update(zip(rows.tolist(), [(-1, scene) for scene in scenes], strict=True))
        self._replace_world(self.world.with_room(len(longest.log), len(longest.state_at)))

    def draw(self, indices: Any) -> None:
        """Have these envs draw their next scenes, and start them, at the next `reset` or `step`."""
        if self._draws is None:
            assert self.drawing is not None
            self._draws = self.drawing.for_kernels()
            self._tables.clear()
        self._status[indices] = DRAWING

    def reweigh(self, weights: Any) -> None:
        """Change the chances of the pool's scenes, from each env's next episode on."""
        assert self.drawing is not None
        self.drawing.pool.set_weights(weights)
        self.drawing.drawers["uses_left"], self._draws = 0, None
        self.draw([])

    def score_with(self, scoring: Callable[[World], Sequence[Stage]]) -> None:
        """Run the stages that this gives for the world after every judged step, in the same call."""
        self._scoring = scoring
        self._tables.clear()

    def unload(self, index: int) -> None:
        """Leave one env empty. It costs nothing, and its vector observation is zero."""
        self._status[index] = EMPTY

    def scene(self, index: int) -> Scene:
        """The scene of one env's latest episode."""
        item = int(self.drawing.drawers["item"][index]) if self.drawing else -1
        known, scene = self._scenes.get(index, (None, None))
        if scene is None or known != item:
            assert self.drawing is not None
            scene = self.drawing.pool.scene(item)
        scene = scene.starting_at(int(self.world.envs["start"][index]))
        self._scenes[index] = item, scene
        return scene

    def loaded_scene(self, index: int) -> Scene:
        """The scene that `load` gave one env, whatever step its episode started at. `scene` costs more."""
        return self._scenes[index][1]

    def advance(self, phases: int, vectors: Array = NO_VECTORS) -> int:
        """Run some phases of the step on the whole batch, and return how many episodes ended."""
        ended = self.run(self._table(phases), vectors)
        if self._draws is not None and self._draws.unprepared[0]:
            assert self.drawing is not None
            while self._draws.unprepared[0]:
                self._replace_world(self.drawing.prepare_drawn(self.world))
                self.run(self._table(START), vectors)
            self.drawing.finish()
        return ended

    def run(self, stages: Array, output: Array = NO_VECTORS) -> int:
        """Run a `stage_table` on all threads. Its kernels find the address of `output` in the world."""
        if self._threads is None:
            return run_alone(self.world, stages, output)
        return self._threads.run(self.world, stages, output)

    def expert_actions(self) -> Array:
        """The batch of actions that follow the log from where each ego is now."""
        return self.action.expert(self.world)

    def frame(self, index: int) -> Array:
        """The other objects in one env now, as a view that later steps may overwrite."""
        env = self.world.envs[index]
        if self.world.traffic_kind == LOG_TRAFFIC or env["step"] == env["start"]:
            return self.scene(index).frame(env["step"])
        return self.world.traffic[index, env["frame_start"] : env["frame_end"]]

    def close(self) -> None:
        """End the threads, and let go of the scorer, so that no reference cycle keeps the scenes alive."""
        self._scoring = None
        if self._threads is not None:
            self._threads.close()
            self._threads = None

    def _table(self, phases: int) -> Array:
        table = self._tables.get(phases)
        if table is None:
            before, after = self._stages_around(phases)
            stages = [*before, *self._step_stages(phases), *after]
            if phases & START and self._draws is not None:
                stages.insert(0, Stage(draw_scenes, self._draws.address))
            if phases & JUDGE and self._scoring is not None:
                stages += self._scoring(self.world)
            table = self._tables[phases] = stage_table(stages)
        return table

    def _stages_around(self, phases: int) -> tuple[list[Stage], list[Stage]]:
        return [], []

    def _step_stages(self, phases: int) -> list[Stage]:
        """The step's own kernel, cut in two where a controller or the traffic has to come between."""
        stages, movers = self.action.stages() if phases & DECIDE else [], []
        early, controller = phases & (DECIDE | MOVE), CONTROLLER_STAGES.get(self.settings.controller)
        if phases & MOVE and controller and not self.world.open_loop:
            movers, early = [Stage(controller, self.action.execution.address)], phases & DECIDE
        if phases & MOVE and self.world.traffic_kind in (FAITHFUL_TRAFFIC, IDM_TRAFFIC):
            movers.append(Stage(advance_traffic))
        if not movers:
            return [*stages, Stage(advance, phases)]
        return [*stages, Stage(advance, early), *movers, Stage(advance, phases & ~(DECIDE | MOVE))]

    def _point(self, index: int, scene: Scene) -> None:
        env = self.world.envs[index]
        env["shared"], env["mission"], env["start"] = scene.shared.address, scene.mission.address, scene.start

    def _replace_world(self, world: World) -> None:
        if world is not self.world:
            self.world = world
            self.action.make_room(world)
            self._tables.clear()
