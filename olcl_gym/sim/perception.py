"""The other objects as an imperfect sensor reports them: some hidden, some missed, and the rest with errors.

Each error is a hash of the episode's seed, the step and the track. So it is the same whenever it is looked
at, in any batch, and after a state is restored.
"""

import dataclasses
import math

import numpy as np

from olcl_gym.conventions import Array, ObjectKind, Record
from olcl_gym.kernels.bundle import Bundle, array_field, bundle_at, integer_field
from olcl_gym.kernels.geometry import corner, overlap_window, rotate_into, same_level, set_heading, to_frame
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.records import STATE
from olcl_gym.sim.view.objects import past_frame
from olcl_gym.sim.world import ENDED, ENV, RUNNING, World, scene_of


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Sensor(Bundle):
    """What is wrong with perception, and the arrays of a second `World` that holds what B envs perceive."""

    noise: Array = array_field("f8")  # (3,) standard deviations: m, rad and m/s
    drop_chance: Array = array_field("f8")  # (1,)
    occlusion: int = integer_field()
    past_steps: int = integer_field()  # that the observation shows besides the present
    fingerprints: Array = array_field("f8")  # (B,) of the true world at the latest step perceived
    envs: Array = array_field(ENV)
    traffic: Array = array_field(STATE, 2)
    frame_ends: Array = array_field("i8", 2)


_sensor_at = bundle_at(Sensor)


@kernel
def perceive(world: World, address: int, first: int, end: int) -> int:
    """The stage that brings the frames of the `Sensor` at an address up to each env's step."""
    sensor = _sensor_at(address)
    for index in range(first, end):
        env, seen, ends = world.envs[index], sensor.envs[index], sensor.frame_ends[index]
        is_under_way = env.status == RUNNING or env.status == ENDED
        goes_on = is_under_way and _goes_on(sensor, world, index)
        step, place = (
            (seen.step + 1, seen.frame_end) if goes_on else (max(env.step - sensor.past_steps, 0), 0)
        )
        sensor.envs[index] = env
        if not is_under_way:
            continue
        scene = scene_of(world, index)
        ends[max(step - 1, 0)] = place
        for at in range(step, env.step + 1):
            frame = past_frame(world, index, scene, at)
            place += _report(sensor, world.ego[index, at], frame, env.seed, at, sensor.traffic[index][place:])
            ends[at] = place
        # With no start, kernels take every frame from this world, and none from the log.
        seen.start, seen.frame_start, seen.frame_end = -1, ends[env.step - 1], ends[env.step]
        sensor.fingerprints[index] = _fingerprint(world, index, env.step)
    return 0


@inline
def _goes_on(sensor: Sensor, world: World, index: int) -> bool:
    """Whether an env has only moved on since it was last perceived, so that the earlier frames still hold."""
    env, seen = world.envs[index], sensor.envs[index]
    is_later = seen.status == RUNNING and seen.seed == env.seed and seen.step <= env.step
    return (
        is_later
        and sensor.past_steps > 0
        and sensor.fingerprints[index] == _fingerprint(world, index, seen.step)
    )


@kernel
def _fingerprint(world: World, index: int, step: int) -> float:
    """A sum of all positions at a step, which tells a restored or imagined episode from the one before."""
    ego = world.ego[index, step]
    total = wide(ego.x) + wide(ego.y)
    for other in past_frame(world, index, scene_of(world, index), step):
        total += wide(other.x) + wide(other.y)
    return total


@kernel
def _report(sensor: Sensor, ego: Record, frame: Array, seed: int, step: int, out: Array) -> int:
    """Write the objects of a frame that are perceived, and return how many there are."""
    count, (metres, radians, speed) = 0, sensor.noise
    for place in range(len(frame)):
        key = _mix(_mix(_mix(np.uint64(seed), 0), step), frame[place].track)
        if _uniform(key, 0) < sensor.drop_chance[0] or (sensor.occlusion and is_hidden(ego, frame, place)):
            continue
        out[count] = frame[place]
        other, count = out[count], count + 1
        if metres:
            dx, dy = _normals(key, 1)
            other.x, other.y = other.x + metres * dx, other.y + metres * dy
        if radians:
            set_heading(other, other.heading + radians * _normals(key, 3)[0])
        if speed:
            dx, dy = _normals(key, 5)
            other.vx, other.vy = other.vx + speed * dx, other.vy + speed * dy
    return count


@inline
def _mix(key: np.uint64, number: int) -> np.uint64:
    """The output of the SplitMix64 generator after `number + 1` steps from a state."""
    key = key + np.uint64(number + 1) * np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ (key >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return key ^ (key >> np.uint64(31))


@inline
def _uniform(key: np.uint64, number: int) -> float:
    return wide(_mix(key, number) >> np.uint64(11)) * 2.0**-53


@inline
def _normals(key: np.uint64, number: int) -> tuple[float, float]:
    """Two independent standard normal values, from this number and the next, by Box and Muller's method."""
    radius = math.sqrt(-2 * math.log(1 - _uniform(key, number)))
    angle = 2 * math.pi * _uniform(key, number + 1)
    return radius * math.cos(angle), radius * math.sin(angle)


@kernel
def is_hidden(ego: Record, frame: Array, place: int) -> bool:
    """Whether other vehicles cut the lines from the ego's centre to an object's centre and to each corner."""
    target = frame[place]
    for point in range(5):
        x, y = corner(target, point - 1) if point else (wide(target.x), wide(target.y))
        for other in range(len(frame)):
            if other != place and _blocks(frame[other], ego, x - ego.x, y - ego.y):
                break
        else:
            return False
    return True


@inline
def _blocks(box: Record, ego: Record, dx: float, dy: float) -> bool:
    """Whether a box is in the way of the line from the ego's centre along (dx, dy)."""
    aside, reach = dx * (box.y - ego.y) - dy * (box.x - ego.x), 0.5 * (box.length + box.width)
    if aside * aside > reach * reach * (dx * dx + dy * dy) or box.kind != ObjectKind.VEHICLE.value:
        return False
    (forward, left), (along, across) = to_frame(box, ego.x, ego.y), rotate_into(box, dx, dy)
    first, last = overlap_window(forward, along, 0.5 * box.length)
    enters, leaves = overlap_window(left, across, 0.5 * box.width)
    # A box that the ego has driven into would otherwise hide everything.
    return 0 < max(first, enters) < min(last, leaves, 1.0) and same_level(ego, box)
