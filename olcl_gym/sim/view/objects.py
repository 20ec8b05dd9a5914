"""The ego and the other objects in the planner's view. `origin` is the state whose frame the view is in."""

import math

import numpy as np

from olcl_gym.conventions import DT, Array, ObjectKind, Record
from olcl_gym.kernels.geometry import on_same_level, rotate_into, to_frame, wrap_angle
from olcl_gym.kernels.jit import inline, kernel, narrow, wide
from olcl_gym.scenarios.scenario import StaticKind
from olcl_gym.sim.contacts import WHEELBASE_SHARE
from olcl_gym.sim.scene import Scene, logged_frame
from olcl_gym.sim.vehicle import ego_speed
from olcl_gym.sim.view.arrays import OBJECT_RANGE, Viewer, Views, clear, rank
from olcl_gym.sim.view.guide import Guide
from olcl_gym.sim.world import LOG_TRAFFIC, World, current_frame

STEERING_SPEED = 0.2  # m/s, below which a change of heading says nothing about the wheels


@inline
def past_frame(world: World, index: int, scene: Scene, step: int) -> Array:
    """The other objects at a step of one env's episode, as driven. Earlier ones must have been recorded."""
    start = world.envs[index].start
    if step == world.envs[index].step:
        return current_frame(world, index, scene)
    if world.traffic_kind == LOG_TRAFFIC or step <= start:
        return logged_frame(scene, step)
    ends = world.frame_ends[index]
    return world.traffic[index][(ends[step - 1] if step > start + 1 else 0) : ends[step]]


@inline
def _write_motion(origin: Record, state: Record, out: Array) -> None:
    x, y = to_frame(origin, state.x, state.y)
    cos, sin = rotate_into(origin, state.cos, state.sin)
    vx, vy = rotate_into(origin, state.vx, state.vy)
    out[0], out[1], out[2], out[3], out[4], out[5] = x, y, cos, sin, vx, vy


@kernel
def view_ego(
    views: Views, index: int, scene: Scene, states: Array, origin: Record, lever: float, stride: int
) -> None:
    """Write the ego's motion and history, given its `states` up to now and the m from centre to origin."""
    now, before, out = states[-1], states[-2], views.ego[index]
    speed, wheelbase = ego_speed(scene, now), WHEELBASE_SHARE * now.length
    yaw_rate = wrap_angle(now.heading - before.heading) / DT
    out[0], out[1], out[2], out[3] = (
        speed,
        (speed - ego_speed(scene, before)) / DT,
        speed * yaw_rate,
        yaw_rate,
    )
    out[4] = math.atan(wheelbase * yaw_rate / speed) if abs(speed) > STEERING_SPEED else 0.0
    out[5], out[6], out[7] = now.length, now.width, wheelbase

    history, mask = views.ego_history[index], views.ego_history_mask[index]
    for place in range(len(history)):
        step, row = len(states) - 1 - (len(history) - 1 - place) * stride, history[place]
        mask[place] = step >= 0
        if step < 0:
            clear(row)
        else:
            _write_motion(origin, states[step], row)
            row[0], row[1] = row[0] - lever * row[2], row[1] - lever * row[3]
    history[-1, 0], history[-1, 1], history[-1, 2], history[-1, 3] = 0.0, 0.0, 1.0, 0.0  # without rounding


@inline
def _measure(frame: Array, origin: Record, static: bool, squared: Array) -> None:
    """Each object's squared distance, or infinity if it is of the other sort or on another level."""
    for place in range(len(frame)):
        other = frame[place]
        distance = (other.x - origin.x) ** 2 + (other.y - origin.y) ** 2
        is_shown = ((other.kind == ObjectKind.OTHER.value) == static) & on_same_level(
            other.z - origin.z, math.sqrt(distance)
        )
        squared[place] = distance if is_shown else narrow(np.inf)


@kernel
def view_objects(
    views: Views,
    viewer: Viewer,
    world: World,
    index: int,
    scene: Scene,
    guide: Guide,
    origin: Record,
    work: tuple,
) -> None:
    """Write the nearest road users that are present now, and their histories."""
    squared, buckets, order = work
    now, tracks = world.envs[index].step, viewer.tracks[index]
    frame = past_frame(world, index, scene, now)
    _measure(frame, origin, False, squared)
    count = rank(squared[: len(frame)], wide(viewer.metres[OBJECT_RANGE]), len(tracks), buckets, order)

    sizes, kinds, ids = views.object_sizes[index], views.object_kinds[index], views.object_ids[index]
    rows = buckets[: len(guide.ids)]  # by track, one more than its row, or 0
    clear(rows)
    for row in range(count):
        other = frame[order[row]]
        sizes[row, 0], sizes[row, 1], kinds[row] = other.length, other.width, other.kind
        tracks[row], ids[row], rows[other.track] = other.track, guide.ids[other.track], row + 1
    for row in range(count, len(tracks)):
        sizes[row, 0], sizes[row, 1], kinds[row], ids[row], tracks[row] = 0.0, 0.0, 0, 0, -1

    histories, masks = views.objects[index], views.objects_mask[index]
    clear(histories)
    clear(masks)
    for place in range(masks.shape[1] if count else 0):
        step = now - (masks.shape[1] - 1 - place) * viewer.stride
        if step >= 0:
            for other in past_frame(world, index, scene, step):
                row = rows[np.uint16(other.track)]
                if row:
                    masks[np.uint64(row - 1), place] = True
                    _write_motion(origin, other, histories[np.uint64(row - 1), place])


@kernel
def view_statics(
    views: Views, viewer: Viewer, index: int, frame: Array, guide: Guide, origin: Record, work: tuple
) -> None:
    """Write the nearest cones, barriers and the like."""
    squared, buckets, order = work
    rows, mask, kinds = views.statics[index], views.statics_mask[index], views.static_kinds[index]
    _measure(frame, origin, True, squared)
    count = rank(squared[: len(frame)], wide(viewer.metres[OBJECT_RANGE]), len(rows), buckets, order)
    for row in range(len(rows)):
        mask[row], kinds[row] = row < count, 0
        if row < count:
            other = frame[order[row]]
            _write_motion(origin, other, rows[row])
            rows[row, 4], rows[row, 5] = other.length, other.width
            # A live simulator adds objects that the scenario has not described.
            kinds[row] = guide.static_kinds[other.track] or StaticKind.GENERIC.value
    clear(rows[count:])
