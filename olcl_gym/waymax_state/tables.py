"""Scenes and frames as the fixed-size float32 tables that JAX steps, and back.

A row is one object at one step. Fixed sizes are what lets one compilation serve every scene.
"""

import math

import numpy as np

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import set_heading, speed_of
from olcl_gym.kernels.jit import inline, kernel
from olcl_gym.scenarios.scenario import Tracks
from olcl_gym.sim.scene import Scene, logged_frame
from olcl_gym.sim.traffic import logged_waypoint
from olcl_gym.sim.world import RUNNING, World, end_frame, next_frame_start, scene_of

SLOTS = 128  # objects, as in Waymax; slot 0 is the ego

X, Y, YAW, VX, VY, Z, LENGTH, WIDTH, HEIGHT, VALID, ARC, LAST_ARC = range(12)
COLUMNS = 12
MOTION = 5  # the first columns, which Waymax's dynamics change
# ARC is metres along the object's logged path, or NO_PATH for those that cannot react.
# LAST_ARC is where that path ends, from the last step of the object's log on, and infinite before.
NO_PATH = -1.0

# What the host sends for each env at each step: the ego's row, and then these.
STEP, IS_RUNNING, ACTION = COLUMNS, COLUMNS + 1, COLUMNS + 2
ORDER_COLUMNS = ACTION + 5


def relevant_tracks(tracks: Tracks, count: int) -> Array:
    """Up to `count` tracks, in their order: the ego, and those that come closest to its logged path."""
    if len(tracks.ids) <= count:
        return np.arange(len(tracks.ids))
    path = tracks.position[0, tracks.valid[0], :2]
    path = path[np.linspace(0, len(path) - 1, 10).astype(int)]
    x, y = np.where(tracks.valid, tracks.position[..., 0], np.inf), tracks.position[..., 1]
    closest = np.min([((x - at_x) ** 2 + (y - at_y) ** 2).min(axis=1) for at_x, at_y in path], axis=0)
    return np.sort(np.argsort(closest, kind="stable")[:count])


def slots_of(tracks: Array, scene: Scene) -> Array:
    """The slot of each of the scene's tracks, or -1, given the track of each slot."""
    slots = np.full(len(scene.state_at), -1)
    slots[tracks] = np.arange(len(tracks))
    return slots


@inline
def _write_row(state: Record, row: Array) -> None:
    row[X], row[Y], row[YAW], row[VX], row[VY] = state.x, state.y, state.heading, state.vx, state.vy
    row[Z], row[LENGTH], row[WIDTH], row[HEIGHT] = state.z, state.length, state.width, state.height
    row[VALID] = 1.0


@kernel
def write_orders(world: World, orders: Array) -> None:
    """Fill in each env's ego, step and status. Rows of envs that are not running keep stale values."""
    for index in range(len(orders)):
        env = world.envs[index]
        orders[index, IS_RUNNING] = env.status == RUNNING
        if env.status == RUNNING:
            _write_row(world.ego[index, env.step], orders[index])
            orders[index, STEP] = env.step


@kernel
def write_frame(ego: Record, frame: Array, slots: Array, rows: Array) -> None:
    """Write one step to `rows`, (SLOTS, COLUMNS), which must be zero."""
    _write_row(ego, rows[0])
    for place in range(len(frame)):
        if slots[frame[place].track] >= 0:
            _write_row(frame[place], rows[slots[frame[place].track]])


@kernel
def write_log(scene: Scene, tracks: Array, log: Array) -> None:
    """Write these tracks to `log`, (SLOTS, T, COLUMNS), which must be zero.

    Where a track is absent, its rows are invalid but still lie on its path: they hold its place in a gap,
    and coast on after its end, so that a driver can look ahead past either.
    """
    for step in range(scene.log_end + 1):
        _write_row(scene.log[step], log[0, step])
    for slot in range(1, len(tracks)):
        _write_track(scene, tracks[slot], log[slot])


@inline
def _write_track(scene: Scene, track: int, rows: Array) -> None:
    first, last = len(scene.log), -1
    for step in range(len(scene.log)):
        if scene.state_at[track, step] >= 0:
            first, last = min(first, step), step
    has_path, held = scene.path_starts[track + 1] > scene.path_starts[track], first
    for step in range(len(rows) if last >= 0 else 0):
        if step <= last and scene.state_at[track, step] >= 0:
            held = step
        state, row = scene.states[scene.state_at[track, held]], rows[step]
        _write_row(state, row)
        arc = scene.waypoints[logged_waypoint(scene, track, held)].arc if has_path else NO_PATH
        coasted = max(step - last, 0) * DT * speed_of(state) if has_path else 0.0
        row[X], row[Y] = state.x + coasted * state.cos, state.y + coasted * state.sin
        row[VALID], row[ARC] = step == held, arc + coasted
        row[LAST_ARC] = arc if step >= last else math.inf


@kernel
def place_frame(world: World, index: int, tracks: Array, slots: Array, rows: Array) -> None:
    """Set one env's coming frame: `rows`, (SLOTS, COLUMNS), and the log of the tracks without a slot."""
    env = world.envs[index]
    scene, start = scene_of(world, index), next_frame_start(world, env)
    out, count = world.traffic[index][start:], 0
    for slot in range(1, len(tracks)):
        row, seen = rows[slot], env.step + 1
        if row[VALID]:
            while seen > scene.start and scene.state_at[tracks[slot], seen] < 0:
                seen -= 1
            out[count] = scene.states[scene.state_at[tracks[slot], seen]]
            state = out[count]
            state.x, state.y, state.z, state.vx, state.vy = row[X], row[Y], row[Z], row[VX], row[VY]
            if state.heading != row[YAW]:
                set_heading(state, row[YAW])
            count += 1
    logged = logged_frame(scene, env.step + 1)
    for place in range(len(logged)):
        if slots[logged[place].track] < 0:
            out[count] = logged[place]
            count += 1
    end_frame(world, index, start, count)
