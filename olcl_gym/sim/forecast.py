"""A scene as it can be imagined from one step: the log up to then, and a forecast from that step alone."""

import dataclasses

import numpy as np

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import to_frame, wrap_angle
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.sim.scene import Scene, logged_frame
from olcl_gym.sim.world import EMPTY, RUNNING, World, scene_of


def blank_scene(scene: Scene, steps: int) -> Scene:
    """A scene with the same map and route, and room for a forecast of so many steps in place of the log."""
    room = len(scene.states) + steps * int(np.diff(scene.frame_starts).max())
    shared = dataclasses.replace(
        scene.shared,
        states=np.empty(room, scene.states.dtype),
        frame_starts=np.zeros_like(scene.frame_starts),
        state_at=np.full_like(scene.state_at, -1),
        waypoints=scene.waypoints[:0],
        path_starts=np.zeros_like(scene.path_starts),
        light_states=np.zeros_like(scene.light_states),
    )
    blanks = {name: np.zeros_like(getattr(scene, name)) for name in ("log", "log_arcs", "leeway")}
    return Scene(scene.scenario, shared, dataclasses.replace(scene.mission, **blanks), scene.start)


@kernel
def branch_off(world: World, imagined: World, known: Array, steps: int) -> None:
    """Put each row of `imagined`, which holds a `blank_scene`, where that of an open-loop `world` is now.

    Args:
        known: (B,) how many steps of the log each blank scene has been given. It is brought up to date.
        steps: How far ahead to forecast.
    """
    for index in range(len(known)):
        env, twin = world.envs[index], imagined.envs[index]
        if env.status != RUNNING:
            twin.status = EMPTY
            continue
        twin.status, twin.step, twin.seed, twin.failed = RUNNING, env.step, env.seed, False
        imagined.events[index] = world.events[index]
        scene, blank = scene_of(world, index), scene_of(imagined, index)
        for step in range(known[index], min(env.step + steps + 1, len(scene.log))):
            source, elapsed = min(step, env.step), max(step - env.step, 0) * DT
            _write_step(scene, source, elapsed, blank, step)
            imagined.ego[index, step] = blank.log[step]
        known[index] = env.step + 1


@inline
def _write_step(scene: Scene, source: int, elapsed: float, blank: Scene, step: int) -> None:
    """Write a logged step as it will be `elapsed` seconds later, if velocities and lights stay the same."""
    frame, first = logged_frame(scene, source), blank.frame_starts[step]
    blank.frame_starts[step + 1] = first + len(frame)
    for track in range(len(blank.state_at)):
        blank.state_at[track, step] = -1
    for place in range(len(frame)):
        blank.states[first + place] = frame[place]
        _move_on(blank.states[first + place], elapsed)
        blank.state_at[frame[place].track, step] = first + place
    blank.log[step], blank.log_arcs[step] = scene.log[source], scene.log_arcs[source]
    _move_on(blank.log[step], elapsed)
    for light in range(scene.light_states.shape[1]):
        blank.light_states[step, light] = scene.light_states[source, light]


@inline
def _move_on(state: Record, elapsed: float) -> None:
    state.x, state.y = state.x + state.vx * elapsed, state.y + state.vy * elapsed


@kernel
def poses_since(imagined: World, known: Array, plans: Array) -> None:
    """Fill `plans`, (B, H, 3), with each ego's path since `branch_off`, in the frame that it had then.

    Where the scene has ended, a path goes on at its last velocity.
    """
    for index in range(len(known)):
        env, ego = imagined.envs[index], imagined.ego[index]
        for ahead in range(0 if env.status == EMPTY else plans.shape[1]):
            step, start, pose = known[index] + ahead, ego[known[index] - 1], plans[index, ahead]
            state, coasted = ego[min(step, env.step)], max(step - env.step, 0) * DT
            pose[0], pose[1] = to_frame(start, state.x + state.vx * coasted, state.y + state.vy * coasted)
            pose[2] = wrap_angle(state.heading - start.heading)
