"""One step of a batch. Backends with a simulator of their own do the moving between two calls."""

import math

import numba
import numpy as np

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import from_frame, norm, set_heading, speed_of, to_frame
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.memory import pointer, prefetch
from olcl_gym.kernels.routes import route_index, route_point
from olcl_gym.sim.cells import EDGE_LAYER, WHOLE_MAP, prefetch_cell, prefetch_slot
from olcl_gym.sim.crowds import gather
from olcl_gym.sim.events import (
    arc_needed_by,
    update_events,
)
from olcl_gym.sim.expert import command_distance, logged_command, logged_plan
from olcl_gym.sim.observe import SIZE, observe
from olcl_gym.sim.roads import underside
from olcl_gym.sim.scene import Scene, logged_frame
from olcl_gym.sim.vehicle import ego_speed, move_ego, track_plan
from olcl_gym.sim.world import (
    ENDED,
    LOG_TRAFFIC,
    RUNNING,
    STARTING,
    World,
    current_frame,
    scene_of,
)

# The phases of a step, as bits.
DECIDE = 1  # turn actions into commands
MOVE = 2  # move the ego
JUDGE = 4  # go to the next step, and work out its events, reward and ending
START = 8  # start, and observe, the episodes that wait
OBSERVE = 16  # observe every env
EVERYTHING = DECIDE | MOVE | JUDGE | START | OBSERVE

_TABLE_BYTES = 256  # about the size of a shared scene's table, and twice that of a mission's

REWARD_PER_METRE = 0.1
FAILURE_PENALTY = 5.0
LONGEST_OVERTAKE = 50.0  # m in an oncoming lane that neither the route nor the log takes, in a success


@kernel
def advance(world: World, phases: int, first: int, end: int) -> int:
    """The stage that runs these phases for envs `first` to `end`. It returns how many episodes ended."""
    # There are no rows if the vector observation is not wanted.
    observations = numba.carray(
        pointer(world.output[0]), (len(world.envs) if world.output[0] else 0, SIZE), np.float32
    )
    ended = 0
    for index in range(first, end):
        env = world.envs[index]
        if phases & JUDGE:
            _prefetch_ahead(world, index, end)
            prefetch(observations[index + 1 : min(index + 2, end)])
        starts = env.status == STARTING and phases & START != 0
        if not (env.status == RUNNING or env.status == ENDED or starts):
            for place in range(SIZE if len(observations) and phases & OBSERVE else 0):
                observations[index, place] = 0.0
            continue
        judged = env.status == RUNNING and phases & JUDGE != 0
        if not (starts or phases & ~START):
            continue
        scene = scene_of(world, index)
        if env.status == RUNNING:
            if phases & DECIDE:
                _decide(world, index, scene)
            if phases & MOVE:
                _move(world, index, scene)
            env.step += judged
        elif starts:
            _start(world, index, scene)
        if not phases & (JUDGE | START | OBSERVE):
            continue
        step, ego, events = env.step, world.ego[index], world.events[index]
        frame = current_frame(world, index, scene)
        crowds = gather(scene, ego[step], frame)
        if starts or judged:
            update_events(scene, events, ego[step - 1], ego[step], frame, crowds, step, starts)
            for place, flag in enumerate(
                (events.collision, events.at_fault_collision, events.offroad, events.off_route)
            ):
                world.flags[place, index] = flag
            ended += judged and _judge(world, index, scene)
        if len(observations) and (starts or phases & OBSERVE):
            observe(scene, events, ego[step - 1], ego[step], frame, crowds, step, observations[index])
    return ended


@inline
def _prefetch_ahead(world: World, index: int, end: int) -> None:
    """Scenes outgrow the processor's cache, so fetch what the next envs need during this env's turn.

    Each fetch needs what the one before it brought, so three envs are under way at once.
    """
    if index + 3 < end and world.envs[index + 3].status == RUNNING:
        env = world.envs[index + 3]
        prefetch(world.ego[index + 3][env.step : env.step + 2])
        prefetch(world.commands[index + 3, env.step])
        prefetch(world.events[index + 3 : index + 4])
        prefetch(numba.carray(pointer(env.shared), _TABLE_BYTES, np.uint8))
        prefetch(numba.carray(pointer(env.mission), _TABLE_BYTES // 2, np.uint8))
    if index + 2 < end and world.envs[index + 2].status == RUNNING:
        scene, step = scene_of(world, index + 2), world.envs[index + 2].step
        ego, arc = world.ego[index + 2, step], route_index(scene.route, world.events[index + 2].arc)
        prefetch_slot(scene, ego.x + ego.vx * DT, ego.y + ego.vy * DT, underside(ego))
        prefetch(scene.frame_starts[step + 1 : step + 3])
        prefetch(scene.route[arc : arc + 15])
        prefetch(scene.leeway[arc : arc + 1])
        prefetch(scene.stops)
    if index + 1 < end and world.envs[index + 1].status == RUNNING:
        scene, step = scene_of(world, index + 1), world.envs[index + 1].step
        if world.traffic_kind == LOG_TRAFFIC:
            prefetch(logged_frame(scene, step + 1))
        ego = world.ego[index + 1, step]
        x, y = ego.x + ego.vx * DT, ego.y + ego.vy * DT
        prefetch_cell(scene, WHOLE_MAP, x, y, underside(ego))
        prefetch_cell(scene, EDGE_LAYER, x, y, underside(ego))


@inline
def _start(world: World, index: int, scene: Scene) -> None:
    env, ego = world.envs[index], world.ego[index]
    env.status, env.step, env.frame_start, env.frame_end = RUNNING, scene.start, 0, 0
    env.failed = env.succeeded = env.restored = False
    env.wrong_way = 0.0
    world.rewards[index], world.terminated[index], world.truncated[index] = 0.0, False, False
    for step in range(scene.start + 1):
        ego[step] = scene.log[step]
        if env.start_offset[0] or env.start_offset[1] or env.start_offset[2]:
            _perturb(scene, env.start_offset, (step - scene.start) * DT, ego[step])


@inline
def _perturb(scene: Scene, offset: Array, time: float, state: Record) -> None:
    """Apply the start's offset, turn and extra speed to a state of the history, which keeps it smooth."""
    start, cos, sin = scene.log[scene.start], math.cos(offset[1]), math.sin(offset[1])
    direction = -1.0 if ego_speed(scene, start) < 0 else 1.0
    extra_speed = max(offset[2], -speed_of(start))
    forward, left = to_frame(start, state.x, state.y)
    forward += direction * extra_speed * time
    state.x, state.y = from_frame(start, forward * cos - left * sin, forward * sin + left * cos + offset[0])
    speed = direction * max(speed_of(state) + extra_speed, 0.0)
    set_heading(state, state.heading + offset[1])
    state.vx, state.vy = speed * state.cos, speed * state.sin


@inline
def _decide(world: World, index: int, scene: Scene) -> None:
    step, command = world.envs[index].step, world.command[index]
    ego = world.ego[index, step]
    if world.follows_plans:
        command[0], command[1] = track_plan(world.plan[index], ego_speed(scene, ego))
    for part in range(3):
        world.commands[index, step, part] = command[part]
    if world.open_loop:
        world.rewards[index] = -_action_error(world, index, scene, step)


@inline
def _action_error(world: World, index: int, scene: Scene, step: int) -> float:
    """A plan's mean distance from the log, or a command's distance from the expert's in action units."""
    plan, expert = world.plan[index], world.expert_plan[index]
    if not world.follows_plans:
        return command_distance(world.command[index], logged_command(scene, step))
    logged_plan(scene, scene.log[step], step, expert)
    total, covered = 0.0, min(len(plan), scene.log_end - step)
    for ahead in range(covered):
        total += norm(plan[ahead, 0] - expert[ahead, 0], plan[ahead, 1] - expert[ahead, 1])
    return total / covered


@inline
def _move(world: World, index: int, scene: Scene) -> None:
    env, ego, command = world.envs[index], world.ego[index], world.command[index]
    step = env.step
    if world.open_loop:
        ego[step + 1] = scene.log[step + 1]
        return
    ego[step + 1] = ego[step]
    move_ego(scene, ego[step], wide(command[0]), wide(command[1]), ego[step + 1])


@inline
def _judge(world: World, index: int, scene: Scene) -> bool:
    """Pay for the step, and end the episode if it is over."""
    env, events = world.envs[index], world.events[index]
    last_step = min(scene.last_step, scene.start + world.most_steps)
    if not world.open_loop:
        offends = events.failure or events.red_light or events.stop_sign
        env.failed |= offends
        env.wrong_way += events.advance if events.wrong_lane else 0.0
        paid = 0.0 if env.failed else _paid_metres(scene, events, world.ego[index, env.step])
        world.rewards[index] = -FAILURE_PENALTY if offends else REWARD_PER_METRE * paid
        world.terminated[index] = (world.ends_on_collision and events.at_fault_collision) or (
            world.ends_offroad and events.offroad and not events.excused
        )
        arrived = events.reached >= arc_needed_by(scene, min(last_step, scene.log_end))
        env.succeeded = arrived and not (env.failed or events.off_route or env.wrong_way > LONGEST_OVERTAKE)
    world.truncated[index] = env.step >= last_step
    if world.terminated[index] or world.truncated[index]:
        env.status = ENDED
    return env.status == ENDED


@inline
def _paid_metres(scene: Scene, events: Record, ego: Record) -> float:
    """The step's progress. Speeding earns nothing extra, and the oncoming lane nothing at all."""
    if events.advance <= 0:
        return events.advance
    limit = route_point(scene.route, events.arc).speed_limit
    return (
        0.0
        if events.wrong_lane
        else events.advance * (limit / speed_of(ego) if speed_of(ego) > limit else 1.0)
    )
