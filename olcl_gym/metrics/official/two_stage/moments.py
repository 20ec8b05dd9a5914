"""The moments at which the two-stage score asks for a plan: a scene as it is after the ego's way there."""

import dataclasses

import numpy as np

from olcl_gym.conventions import DT, HISTORY, PLAN_EVERY, Array
from olcl_gym.kernels.jit import kernel, wide
from olcl_gym.kernels.routes import follow_route
from olcl_gym.metrics.official.navsim import Tracked, logged_accelerations, planner_progress, simulate_plans
from olcl_gym.metrics.official.plan_checks import track_reference
from olcl_gym.metrics.official.workspace import HORIZON, Workspace, workspace
from olcl_gym.sim.contacts import AXLE_SHARE
from olcl_gym.sim.lqr import place_axles
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.traffic import retrace_traffic
from olcl_gym.sim.vehicle import follow_ground


class Moment:
    """A copy of a scene that starts where the ego's way ends, with traffic that has reacted to that way.

    The copy holds nobody else's later states until `drive` works them out, so ask the policy first.

    Args:
        logged: The scene. The ego and the traffic leave its log at its start step.
        way: STATE of the ego at each step after that. It may be empty.
    """

    def __init__(self, logged: Scene, way: Array) -> None:
        self.logged, self.step = logged, logged.start + len(way)
        end, tracks, history = (
            self.step + HORIZON + 1,
            len(logged.state_at),
            logged.frame_starts[logged.start + 1],
        )
        shared = dataclasses.replace(
            logged.shared,
            states=np.empty(history + (end - logged.start) * tracks, logged.states.dtype),
            frame_starts=logged.frame_starts[: end + 1].copy(),
            state_at=np.full((tracks, end), -1, logged.state_at.dtype),
            waypoints=logged.waypoints[:0],
            path_starts=np.zeros_like(logged.path_starts),
            light_states=logged.light_states[:end],
        )
        mission = dataclasses.replace(
            logged.mission,
            log=logged.log[:end].copy(),
            log_arcs=logged.log_arcs[:end].copy(),
            own_start=self.step,
            log_end=end - 1,
            last_step=end - 1,
        )
        mission.log[logged.start + 1 : self.step + 1] = way
        self.scene = Scene(logged.scenario, shared, mission, self.step)
        self.acceleration = float(logged_accelerations(self.scene, mission.log, np.array([self.step]))[0])
        _set_present(logged, self.scene)

    def drive(self, plan: Array) -> Array:
        """Track a plan, (40, 3), have the traffic react, and return the ego's STATE at each of its steps."""
        _drive(self.logged, self.scene, workspace(), self.acceleration, plan)
        return self.scene.log[self.step + 1 :].copy()

    def check(self, plans: Array) -> Tracked:
        """Check plans, (K, 40, 3), in the traffic of the latest `drive`."""
        return simulate_plans(self.scene, self.scene.log, np.full(len(plans), self.step), plans, self.logged)

    def reference(self) -> Array:
        """(2,) the PDM planner's gated progress, in the traffic of the latest `drive`."""
        return planner_progress(self.scene, np.array([self.step]), self.logged)[0]


def rear_axles(states: Array) -> Array:
    """(..., 2) m: where the rear axle is in each STATE."""
    lever = AXLE_SHARE * states["length"].astype(float)
    return np.stack([states["x"] - lever * states["cos"], states["y"] - lever * states["sin"]], axis=-1)


def half_a_second_earlier(scene: Scene) -> Scene:
    """The scene with an earlier start. If that leaves too little history, empty steps go before its log.

    In those the ego has the velocity of its first state, and the lights their first colours.
    """
    padding = HISTORY + PLAN_EVERY - scene.start
    if padding <= 0:
        return scene.starting_at(scene.start - PLAN_EVERY)
    source = np.maximum(np.arange(-padding, len(scene.log)), 0)  # the step that each is a copy of
    log, log_arcs, waypoints = scene.log[source], scene.log_arcs[source], scene.waypoints.copy()
    for place, velocity in ("x", "vx"), ("y", "vy"):
        log[place][:padding] += log[velocity][0] * np.arange(-padding, 0) * DT
    for step in reversed(range(HISTORY + padding)):
        log_arcs[step] = follow_route(scene.route, float(log_arcs[step + 1]), log[step])[0]
    waypoints["step"] += padding
    shared = dataclasses.replace(
        scene.shared,
        frame_starts=np.append(np.zeros(padding, np.int64), scene.frame_starts),
        state_at=np.hstack([np.full((len(scene.state_at), padding), -1, np.int32), scene.state_at]),
        waypoints=waypoints,
        light_states=scene.light_states[source],
    )
    steps = {name: getattr(scene, name) + padding for name in ("own_start", "log_end", "last_step")}
    mission = dataclasses.replace(scene.mission, log=log, log_arcs=log_arcs, **steps)
    return Scene(scene.scenario, shared, mission, HISTORY)


@kernel
def track_from(work: Workspace, ego: Array, step: int, acceleration: float, plan: Array) -> None:
    """Fill `work.path` with a plan as NAVSIM's checks track it from `ego[step]`."""
    place_axles(work.rows, HORIZON, plan, AXLE_SHARE * ego[step].length)
    track_reference(work, ego, step, acceleration)


@kernel
def _set_present(logged: Scene, scene: Scene) -> None:
    """Fill a moment's scene up to its start, and leave the later frames empty."""
    for index in range(logged.frame_starts[logged.start + 1]):
        scene.states[index] = logged.states[index]
    retrace_traffic(logged, False, scene.log[: scene.start + 1], scene.states, scene.frame_starts)
    for step in range(scene.start + 1):
        for index in range(scene.frame_starts[step], scene.frame_starts[step + 1]):
            scene.state_at[scene.states[index].track, step] = index
        if step > logged.start:
            scene.log_arcs[step] = follow_route(scene.route, wide(scene.log_arcs[step - 1]), scene.log[step])[
                0
            ]
    for step in range(scene.start + 2, len(scene.frame_starts)):
        scene.frame_starts[step] = scene.frame_starts[step - 1]


@kernel
def _drive(logged: Scene, scene: Scene, work: Workspace, acceleration: float, plan: Array) -> None:
    track_from(work, scene.log, scene.start, acceleration, plan)
    for ahead in range(1, HORIZON + 1):
        follow_ground(scene, work.path[ahead - 1], work.path[ahead])
        scene.log[scene.start + ahead] = work.path[ahead]
    retrace_traffic(logged, False, scene.log, scene.states, scene.frame_starts)
