"""What a learner should have planned from wherever its ego is, and what the others went on to do."""

import dataclasses
import math
from typing import Any

import numpy as np

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.engine.batch import NO_VECTORS
from olcl_gym.engine.scene_observation import SceneObservation
from olcl_gym.engine.scene_view import SceneView
from olcl_gym.engine.simulator import Simulator
from olcl_gym.kernels.geometry import from_frame, norm, signed_speed, to_frame, wrap_angle
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.sim.contacts import AXLE_SHARE
from olcl_gym.sim.vehicle import ego_speed, track_plan
from olcl_gym.sim.view.objects import past_frame
from olcl_gym.sim.world import RUNNING, World, scene_of

REJOIN_TIME, REJOIN_DISTANCE = 3.0, 12.0  # s of driving, and at least m, in which a plan is back on the path
SETTLING_TIME = 2.0  # s: the time constant with which it gets back on the log's schedule
SEARCHED = 50  # steps before and after the present, among which the ego's place on the logged path is found
STEEPEST = 0.7  # rad: a larger angle to the path counts as this
_ONLY_OBJECTS = SceneObservation(
    history=0, statics=0, lanes=0, edges=0, lines=0, crosswalks=0, stops=0, route_points=0, goal_distance=None
)


def recovery_actions(simulator: Simulator) -> Array:
    """For each env, the action that starts from the ego's pose and speed and eases back into the log.

    The plan's offset from the logged path shrinks with the distance driven, so a car can follow it: one
    that stands does not slide sideways.
    """
    world = simulator.world
    plans, commands = np.zeros_like(world.expert_plan), np.zeros((len(world.envs), 2), np.float32)
    _recover(world, np.empty(2 * SEARCHED + plans.shape[1] + 1), plans, commands)
    return simulator.action.encode(world, plans, commands)


class Targets:
    """The masks of a simulator's targets, and the futures of the `others` road users nearest each ego."""

    def __init__(self, simulator: Simulator, others: int) -> None:
        self.simulator, self.others, settings = simulator, others, simulator.settings
        self._aheads = np.arange(1, settings.plan_steps + 1) * round(settings.plan_dt / DT)
        # The scene view chooses the road users, so that their rows are those of its `objects`.
        self._view: Any = simulator.observation
        if others and not (isinstance(self._view, SceneView) and self._view.view.objects >= others):
            view = dataclasses.replace(_ONLY_OBJECTS, objects=others)
            if isinstance(self._view, SceneView):
                view = dataclasses.replace(view, object_range=self._view.view.object_range)
            self._view = SceneView(view, simulator.num_envs, settings.rear_axle)

    def masks_and_others(self) -> dict[str, Array]:
        """Those arrays, for the simulator's latest observations."""
        simulator, world = self.simulator, self.simulator.world
        left = np.zeros(len(world.envs), np.int64)
        _count_steps_left(world, left)
        arrays = {"action_mask": self._aheads <= left[:, None] if world.follows_plans else left > 0}
        if not self.others:
            return arrays
        if self._view is not simulator.observation:
            self._view.observe(simulator, NO_VECTORS)
        tracks = np.ascontiguousarray(self._view.tracks[:, : self.others])
        poses = np.zeros((*tracks.shape, len(self._aheads), 3), np.float32)
        mask, sizes = np.zeros(poses.shape[:-1], bool), np.zeros((*tracks.shape, 2), np.float32)
        _fill_futures(
            world, tracks, self._aheads, AXLE_SHARE * simulator.settings.rear_axle, poses, mask, sizes
        )
        return arrays | {"others": poses, "others_mask": mask, "others_sizes": sizes}

    def driven_futures(self, rows: Array, steps: Array, tracks: Array) -> dict[str, Array]:
        """Once episodes have ended: what (N, others) `tracks` really did after these steps of these envs."""
        poses = np.zeros((*tracks.shape, len(self._aheads), 3), np.float32)
        mask = np.zeros(poses.shape[:-1], bool)
        _fill_driven(self.simulator.world, rows, steps, tracks, self._aheads, poses, mask)
        return {"others": poses, "others_mask": mask}


@kernel
def _fill_driven(
    world: World, rows: Array, steps: Array, tracks: Array, aheads: Array, poses: Array, mask: Array
) -> None:
    places = np.empty(world.drivers.shape[1] + 1, np.int64)  # by track, and last for -1, which is none
    for example in range(len(rows)):
        index, step = rows[example], steps[example]
        scene, ego = scene_of(world, index), world.ego[index, step]
        places[:] = -1
        for place in range(tracks.shape[1]):
            places[tracks[example, place]] = place
        for pose in range(len(aheads)):
            if step + aheads[pose] > world.envs[index].step:
                break
            frame = past_frame(world, index, scene, step + aheads[pose])
            for number in range(len(frame)):
                other = frame[number]
                place = places[other.track]
                if place >= 0:
                    out, mask[example, place, pose] = poses[example, place, pose], True
                    out[0], out[1] = to_frame(ego, other.x, other.y)
                    out[2] = wrap_angle(other.heading - ego.heading)


@kernel
def _count_steps_left(world: World, left: Array) -> None:
    for index in range(len(world.envs)):
        if world.envs[index].status == RUNNING:
            left[index] = scene_of(world, index).log_end - world.envs[index].step


@kernel
def _fill_futures(
    world: World, tracks: Array, aheads: Array, axle_share: float, poses: Array, mask: Array, sizes: Array
) -> None:
    for index in range(len(world.envs)):
        env = world.envs[index]
        if env.status != RUNNING:
            continue
        scene, ego = scene_of(world, index), world.ego[index, env.step]
        for row in range(tracks.shape[1]):
            if tracks[index, row] < 0:
                continue
            states, out = scene.state_at[tracks[index, row]], poses[index, row]
            for pose in range(len(aheads)):
                step = env.step + aheads[pose]
                if step < len(states) and states[step] >= 0:
                    other, mask[index, row, pose] = scene.states[states[step]], True
                    forward, left = to_frame(ego, other.x, other.y)
                    out[pose, 0], out[pose, 1] = forward + axle_share * ego.length, left
                    out[pose, 2] = wrap_angle(other.heading - ego.heading)
                    sizes[index, row, 0], sizes[index, row, 1] = other.length, other.width


@kernel
def _recover(world: World, arcs: Array, plans: Array, commands: Array) -> None:
    for index in range(len(world.envs)):
        env = world.envs[index]
        if env.status == RUNNING:
            scene, ego = scene_of(world, index), world.ego[index, env.step]
            first = max(env.step - SEARCHED, 0)
            log = scene.log[first : min(env.step + plans.shape[1] + SEARCHED, scene.log_end) + 1]
            _plan_recovery(log, env.step - first, ego, arcs[: len(log)], plans[index])
            commands[index, 0], commands[index, 1] = track_plan(plans[index], ego_speed(scene, ego))


@kernel
def _plan_recovery(log: Array, now: int, ego: Record, arcs: Array, plan: Array) -> None:
    """Fill `plan`, (H, 3). `log` is a stretch of the ego's log, in which the present has the index `now`."""
    _measure_path(log, arcs)
    nearest = _nearest_state(log, now, ego)
    beyond, offset = to_frame(log[nearest], ego.x, ego.y)
    slope = math.tan(min(max(wrap_angle(ego.heading - log[nearest].heading), -STEEPEST), STEEPEST))
    start, speed = arcs[nearest] + beyond, wide(signed_speed(ego))
    lead, extra_speed = start - arcs[now], speed - signed_speed(log[now])
    length = max(REJOIN_TIME * speed, REJOIN_DISTANCE)
    arc, index = start, 0
    for ahead in range(len(plan)):
        step, time = min(now + 1 + ahead, len(log) - 1), (ahead + 1) * DT
        scheduled = arcs[step] + (now + 1 + ahead - step) * DT * max(signed_speed(log[step]), 0.0)
        # The lead over the log dies away as a critically damped spring's does. The plan never reverses.
        decay = math.exp(-time / SETTLING_TIME)
        arc = max(arc, scheduled + (lead + (extra_speed + lead / SETTLING_TIME) * time) * decay)
        while index + 1 < len(log) and arcs[index + 1] <= arc:
            index += 1
        x, y, heading = _pose_on_path(log, arcs, index, arc)
        # A cubic in the distance driven takes the offset and its slope to zero.
        done = min((arc - start) / length, 1.0)
        left = (1 - done) ** 2 * (offset * (1 + 2 * done) + slope * length * done)
        rise = (1 - done) * (slope * (1 - 3 * done) - 6 * offset * done / length)
        plan[ahead, 0], plan[ahead, 1] = to_frame(
            ego, x - left * math.sin(heading), y + left * math.cos(heading)
        )
        plan[ahead, 2] = wrap_angle(heading + math.atan(rise) - ego.heading)


@inline
def _measure_path(log: Array, arcs: Array) -> None:
    """The distance driven up to each state. Steps count with their sign, so noise at rest cancels."""
    arcs[0] = driven = 0.0
    for index in range(1, len(log)):
        driven += to_frame(log[index - 1], log[index].x, log[index].y)[0]
        arcs[index] = max(arcs[index - 1], driven)


@inline
def _nearest_state(log: Array, now: int, ego: Record) -> int:
    nearest, least = now, math.inf
    for index in range(min(now + SEARCHED + 1, len(log))):
        # Where the log stands still, the state that is nearest in time wins.
        cost = norm(log[index].x - ego.x, log[index].y - ego.y) + 0.002 * abs(index - now)
        if cost < least:
            nearest, least = index, cost
    return nearest


@inline
def _pose_on_path(log: Array, arcs: Array, index: int, arc: float) -> tuple[float, float, float]:
    """The pose at an arc at or after that of `log[index]`. The path runs straight on past its ends."""
    before = log[index]
    if index + 1 == len(log) or arc < arcs[index]:
        x, y = from_frame(before, arc - arcs[index], 0.0)
        return x, y, wide(before.heading)
    after, share = log[index + 1], (arc - arcs[index]) / (arcs[index + 1] - arcs[index])
    turn = wrap_angle(after.heading - before.heading)
    return (
        before.x + share * (after.x - before.x),
        before.y + share * (after.y - before.y),
        before.heading + share * turn,
    )
