"""Reactive traffic: vehicles and cyclists keep their logged paths, and choose only their speed.

Faithful traffic replays the log until the ego, or someone it delayed, is in the way. A driver then
leaves the log's timing, brakes by IDM, and catches up afterwards. Plain IDM ignores the timing throughout.
"""

import math

import numpy as np

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import (
    clip,
    from_frame,
    heights_overlap,
    norm,
    on_same_level,
    project_on_segment,
    same_level,
    segment_direction,
    set_heading,
    speed_of,
    time_to_collision,
    to_frame,
    wrap_angle,
)
from olcl_gym.kernels.idm import IDM, following_acceleration, gap_on_leg, idm_acceleration, look_ahead
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.memory import prefetch
from olcl_gym.kernels.routes import HALF_LANE, is_red
from olcl_gym.sim.roads import lane_alignment, lane_of, nearest_lane, underside
from olcl_gym.sim.scene import Scene, logged_frame, segment_at, speed_limit_of
from olcl_gym.sim.types import DRIVER
from olcl_gym.sim.vehicle import follow_ground
from olcl_gym.sim.world import (
    IDM_TRAFFIC,
    RUNNING,
    World,
    current_frame,
    end_frame,
    next_frame_start,
    scene_of,
)

STYLE = IDM(min_gap=1.5, headway=0.8, acceleration=2.5, braking=3.0)
HARDEST_BRAKING = 8.0  # m/s²
# A disturber is someone so far off its log that others must react to it.
OFF_PLACE, OFF_SPEED = 0.5, 0.7  # m and m/s off the log that make one
CATCH_UP = 2.0  # m/s over the logged speed
SETTLING = 1.0  # m/s² of braking with which a driver closes in on its log
PURSUIT = 1.0  # s, and at least 4 m, ahead on the lane at which a driver past its logged path aims
SAFE_ARRIVAL = 1.0  # s: an object is held back from appearing if it would hit a disturber within this time


@kernel
def advance_traffic(world: World, unused: int, first: int, end: int) -> int:
    """The stage that writes the coming frame of envs `first` to `end`, whose egos have moved."""
    for index in range(first, end):
        env = world.envs[index]
        if env.status != RUNNING:
            continue
        scene, drivers, step = scene_of(world, index), world.drivers[index], env.step
        if step == scene.start:
            start_traffic(scene, drivers)
        prefetch(logged_frame(scene, step + 1))
        frame, start = current_frame(world, index, scene), next_frame_start(world, env)
        plain, out = world.traffic_kind == IDM_TRAFFIC, world.traffic[index][start:]
        end_frame(
            world, index, start, move_traffic(scene, drivers, plain, step, world.ego[index], frame, out)
        )
    return 0


@kernel
def retrace_traffic(scene: Scene, plain: bool, ego: Array, states: Array, frame_starts: Array) -> None:
    """Work out again how the traffic went around an ego's path, which is all that it depends on.

    `states` and `frame_starts` hold the frames up to the start, and have room for the rest.
    """
    drivers = np.empty(len(scene.state_at), DRIVER)
    start_traffic(scene, drivers)
    for step in range(scene.start, len(ego) - 1):
        end = frame_starts[step + 1]
        frame = states[frame_starts[step] : end]
        frame_starts[step + 2] = end + move_traffic(scene, drivers, plain, step, ego, frame, states[end:])


@inline
def start_traffic(scene: Scene, drivers: Array) -> None:
    """Put everyone on the log at the first step."""
    for track in range(len(scene.state_at)):
        driver = drivers[track]
        driver.delayed = driver.disturbs = False
        driver.desired_speed = 0.0
        driver.seen = scene.start if scene.state_at[track, scene.start] >= 0 else -1


@kernel
def move_traffic(
    scene: Scene, drivers: Array, plain: bool, step: int, ego: Array, frame: Array, out: Array
) -> int:
    """Write the frame after `frame` to `out`, and return its length. `ego` already holds that step."""
    logged = scene.log[step]
    ego_disturbs = plain or is_off_log(ego[step], logged.x, logged.y, speed_of(logged))
    # Map queries share this array, but only plain IDM makes any, and it lists no disturbers.
    disturbers, count = scene.ranking[0].items, 0
    for index in range(len(frame)):
        disturbers[count] = index
        count += drivers[frame[index].track].disturbs & (count < len(disturbers) - 1)
    disturbers = disturbers[:count]

    written = 0
    for index in range(len(frame)):
        state = frame[index]
        driver = drivers[state.track]
        if (
            not driver.delayed
            and _has_path(scene, state.track)
            and (plain or _sees_any(state, ego[step], ego_disturbs, frame, disturbers))
        ):
            _join_log(scene, driver, state, step)
            driver.delayed = plain or _is_disturbed(
                scene, driver, state, step, ego[step], ego_disturbs, frame, disturbers
            )
            if plain:
                driver.desired_speed = _desired_speed(scene, state)
        if driver.delayed and _drive_on(scene, driver, state, plain, step, ego[step], frame):
            if plain and not scene.version_1 and _is_past_path(scene, driver, state.track):
                out[written] = state
                follow_lane(scene, state, wide(driver.speed), out[written])
            else:
                out[written] = scene.states[scene.waypoints[driver.waypoint].state]
                _place(scene, driver, out[written])
            driver.seen = step + 1
            written += 1

    delayed, following = out[:written], logged_frame(scene, step + 1)
    for index in range(len(following)):
        state = following[index]
        driver = drivers[state.track]
        if not driver.delayed and (
            driver.seen == step or may_appear(scene, state, ego[step + 1], ego_disturbs, delayed)
        ):
            out[written] = state
            driver.seen = step + 1
            written += 1
    return written


@inline
def is_off_log(state: Record, x: float, y: float, speed: float) -> bool:
    return norm(state.x - x, state.y - y) > OFF_PLACE or abs(speed_of(state) - speed) > OFF_SPEED


@inline
def _has_path(scene: Scene, track: int) -> bool:
    return scene.path_starts[track + 1] > scene.path_starts[track]


@inline
def logged_waypoint(scene: Scene, track: int, step: int) -> int:
    """A track's latest waypoint at a step. Only a gap in its log makes this search."""
    first, last = scene.path_starts[track], scene.path_starts[track + 1] - 1
    index = max(min(first + step - scene.waypoints[first].step, last), first)
    while index > first and scene.waypoints[index].step > step:
        index -= 1
    return index


@inline
def _join_log(scene: Scene, driver: Record, state: Record, step: int) -> None:
    driver.waypoint = logged_waypoint(scene, state.track, step)
    driver.arc, driver.speed = scene.waypoints[driver.waypoint].arc, speed_of(state)


@kernel
def may_appear(scene: Scene, state: Record, ego: Record, ego_disturbs: bool, delayed: Array) -> bool:
    """An object that the log brings in waits, unseen, until it has room."""
    if _time_to_hit(scene, state, ego) <= (SAFE_ARRIVAL if ego_disturbs else 0.0):
        return False
    for index in range(len(delayed)):
        if _time_to_hit(scene, state, delayed[index]) <= SAFE_ARRIVAL:
            return False
    return True


@inline
def _time_to_hit(scene: Scene, state: Record, other: Record) -> float:
    level = heights_overlap(state, other) if scene.version_1 else same_level(state, other)
    return time_to_collision(state, other) if level else math.inf


@inline
def _sees(state: Record, sight: float, other: Record) -> bool:
    """Whether another object is ahead of a driver who looks this far, and on its level."""
    forward, left = to_frame(state, other.x, other.y)
    reach = sight + 0.5 * (state.length + other.length)
    return (forward > 0) & (forward * forward + left * left <= reach * reach) and on_same_level(
        other.z - state.z, forward
    )


@inline
def _sees_any(state: Record, ego: Record, ego_disturbs: bool, frame: Array, disturbers: Array) -> bool:
    """Whether a driver on its log sees anyone who is off theirs. Most do not, and their paths stay unread."""
    if not (ego_disturbs or len(disturbers)):
        return False
    sight = look_ahead(STYLE, speed_of(state))
    for place in range(len(disturbers)):
        if _sees(state, sight, frame[disturbers[place]]):
            return True
    return ego_disturbs and _sees(state, sight, ego)


@inline
def _is_disturbed(
    scene: Scene,
    driver: Record,
    state: Record,
    step: int,
    ego: Record,
    ego_disturbs: bool,
    frame: Array,
    disturbers: Array,
) -> bool:
    """Whether someone who is off the log keeps this driver from its next logged speed."""
    allowed = _allowed_by(scene, driver, state, ego) if ego_disturbs else STYLE.acceleration
    for place in range(len(disturbers)):
        allowed = min(allowed, _allowed_by(scene, driver, state, frame[disturbers[place]]))
    return (
        allowed < 0.5
        and max(driver.speed + allowed * DT, 0.0) < _logged_progress(scene, state.track, step + 1)[1] - 0.02
    )


@inline
def _allowed_by(scene: Scene, driver: Record, state: Record, other: Record) -> float:
    """The highest acceleration at which a driver keeps a safe gap to one other object."""
    sight = look_ahead(STYLE, driver.speed)
    if not _sees(state, sight, other):
        return STYLE.acceleration
    forward, left = to_frame(state, other.x, other.y)
    reach = sight + 0.5 * (state.length + other.length)
    gap, speed = _gap_to(scene, driver, state, other, min(reach, 1.6 * norm(forward, left) + 2.0))
    return following_acceleration(STYLE, driver.speed, gap, speed)


@kernel
def _gap_to(scene: Scene, driver: Record, state: Record, other: Record, reach: float) -> tuple[float, float]:
    """The gap to `other` along a driver's path, and its speed that way. The path runs on past its end."""
    waypoints, last = scene.waypoints, scene.path_starts[state.track + 1] - 1
    # Parked objects are ignored, since the log shows that the path passes them.
    is_fixture = other.track > 0 and not _has_path(scene, other.track) and speed_of(other) < 0.3
    x, y, covered, index = wide(state.x), wide(state.y), 0.0, driver.waypoint
    while covered < reach:
        if index < last:
            index = waypoints[index].ahead
            next_x, next_y = wide(waypoints[index].x), wide(waypoints[index].y)
            next_covered = wide(waypoints[index].arc - driver.arc)
        else:
            past = driver.desired_speed > 0 and not scene.version_1 and driver.arc > waypoints[last].arc
            end = state if past else scene.states[waypoints[last].state]
            next_x, next_y, next_covered = x + reach * end.cos, y + reach * end.sin, covered + reach
            is_fixture = False
        if next_covered > covered + 0.5:
            if not is_fixture:
                gap, speed = gap_on_leg(state, wide(driver.speed), covered, x, y, next_x, next_y, other)
                if gap < math.inf:
                    return gap, speed
            x, y, covered = next_x, next_y, next_covered
    return math.inf, 0.0


@kernel
def _drive_on(
    scene: Scene, driver: Record, state: Record, plain: bool, step: int, ego: Record, frame: Array
) -> bool:
    """Advance a delayed driver. Returns false once it is back on its log, or has left the scene."""
    allowed = min(_allowed_by(scene, driver, state, ego), _allowed_by_lights(scene, driver, state, step))
    for index in range(len(frame)):
        allowed = min(allowed, _allowed_by(scene, driver, state, frame[index]))
    logged_arc, logged_speed = _logged_progress(scene, state.track, step + 1)
    last = scene.path_starts[state.track + 1] - 1
    end = scene.waypoints[last]
    if plain:
        # A log that ends at a standstill has reached a queue, a junction or a parking place.
        gap = end.arc - driver.arc + STYLE.min_gap if end.speed < 0.5 else math.inf
        wanted = idm_acceleration(STYLE, driver.speed, driver.desired_speed, gap, 0.0)
    else:
        wanted = (_catch_up_speed(scene, driver, logged_arc, logged_speed) - driver.speed) / DT
    acceleration = clip(min(max(wanted, -2 * STYLE.braking), allowed), -HARDEST_BRAKING, STYLE.acceleration)
    speed = max(driver.speed + acceleration * DT, 0.0)
    arc = driver.arc + 0.5 * (driver.speed + speed) * DT
    driver.arc, driver.speed = (arc if plain else min(arc, max(logged_arc, driver.arc))), speed
    while driver.waypoint < last and scene.waypoints[driver.waypoint + 1].arc <= driver.arc:
        driver.waypoint += 1

    lag, unhindered = logged_arc - driver.arc, allowed > 0.5
    if plain or step >= end.step:
        # With no log to go back to, it stays marked as delayed, and leaves at the end of its path.
        driver.disturbs = not plain
        stays = plain and (end.speed < 0.5 or (step < end.step and not scene.version_1))
        return driver.arc < end.arc or not unhindered or stays
    driver.delayed = lag > 0.02 or abs(speed - logged_speed) > OFF_SPEED or not unhindered
    driver.disturbs = driver.delayed and (lag > OFF_PLACE or logged_speed - speed > OFF_SPEED)
    return driver.delayed


@inline
def _logged_progress(scene: Scene, track: int, step: int) -> tuple[float, float]:
    """A track's arc and speed in the log. It coasts through steps that the log lacks."""
    waypoint = scene.waypoints[logged_waypoint(scene, track, step)]
    return waypoint.arc + waypoint.speed * (step - waypoint.step) * DT, wide(waypoint.speed)


@inline
def _catch_up_speed(scene: Scene, driver: Record, logged_arc: float, logged_speed: float) -> float:
    """A delayed driver's desired speed: a little over the log's here, but never overtaking the log."""
    lag = max(logged_arc - driver.arc - driver.speed * DT, 0.0)
    cruising = max(scene.waypoints[driver.waypoint].speed + CATCH_UP, min(logged_speed, 5.0))
    return min(cruising, logged_speed + math.sqrt(2 * SETTLING * lag))


@kernel
def _desired_speed(scene: Scene, state: Record) -> float:
    """The lane's limit for a vehicle that the log shows near it, and otherwise its own top speed."""
    top = 1.0
    for index in range(scene.path_starts[state.track], scene.path_starts[state.track + 1]):
        top = max(top, scene.waypoints[index].speed)
    segment = lane_of(scene, state)[0]
    limit = speed_limit_of(scene, segment) if segment >= 0 else math.nan
    return limit if top < limit < 1.5 * top else top


@inline
def _allowed_by_lights(scene: Scene, driver: Record, state: Record, step: int) -> float:
    """A driver stops for a red light on its path, unless its log also passed that light on red."""
    allowed, reach = STYLE.acceleration, look_ahead(STYLE, driver.speed)
    for light in range(len(scene.light_points)):
        x, y = scene.light_points[light, 0], scene.light_points[light, 1]
        if not is_red(scene.light_states[step, light]) or not 0 < to_frame(state, x, y)[0] < reach:
            continue
        for index in range(driver.waypoint + 1, scene.path_starts[state.track + 1]):
            waypoint = scene.waypoints[index]
            forward, left = to_frame(scene.states[waypoint.state], x, y)
            if forward <= 0:
                gap = waypoint.arc + forward - driver.arc - 0.5 * state.length
                can_stop = driver.speed**2 < 2 * HARDEST_BRAKING * (gap + 0.5 * state.length)
                if abs(left) < 1.5 and can_stop and not is_red(scene.light_states[waypoint.step, light]):
                    allowed = min(allowed, following_acceleration(STYLE, driver.speed, gap + 1.0, 0.0))
                break
    return allowed


@inline
def _place(scene: Scene, driver: Record, state: Record) -> None:
    """Slide `state`, a copy of the last waypoint passed, along the path to the driver's arc."""
    waypoint = scene.waypoints[driver.waypoint]
    if driver.waypoint + 1 < scene.path_starts[state.track + 1]:
        following = scene.waypoints[driver.waypoint + 1]
        share, ahead = (
            (driver.arc - waypoint.arc) / (following.arc - waypoint.arc),
            scene.states[following.state],
        )
        state.x += share * (ahead.x - state.x)
        state.y += share * (ahead.y - state.y)
        state.z += share * (ahead.z - state.z)
        set_heading(state, state.heading + share * wrap_angle(ahead.heading - state.heading))
    else:
        state.x, state.y = from_frame(state, driver.arc - waypoint.arc, 0.0)
    state.vx, state.vy = driver.speed * state.cos, driver.speed * state.sin


@inline
def _is_past_path(scene: Scene, driver: Record, track: int) -> bool:
    """Whether a driver was already beyond the end of its logged path a step ago."""
    return driver.arc - driver.speed * DT > scene.waypoints[scene.path_starts[track + 1] - 1].arc


@kernel
def follow_lane(scene: Scene, now: Record, speed: float, after: Record) -> None:
    """Move on a driver who has outrun its log: along its lane by pure pursuit, or else straight."""
    reach, curvature = max(PURSUIT * speed, 4.0), 0.0
    x, y = from_frame(now, 0.5 * reach, 0.0)
    index, distance = nearest_lane(scene, wide(x), wide(y), underside(now), wide(now.cos), wide(now.sin))
    if distance < HALF_LANE and lane_alignment(scene, index, now) > 0.5:
        segment = segment_at(scene, index)
        share, (cos, sin) = project_on_segment(segment, x, y)[0], segment_direction(segment)
        x, y = segment.x0 + share * (segment.x1 - segment.x0), segment.y0 + share * (segment.y1 - segment.y0)
        forward, left = to_frame(now, x + 0.5 * reach * cos, y + 0.5 * reach * sin)
        curvature = 2 * left / (forward * forward + left * left)
    after.x, after.y = from_frame(now, 0.5 * (speed_of(now) + speed) * DT, 0.0)
    set_heading(after, now.heading + curvature * speed * DT)
    after.vx, after.vy = speed * after.cos, speed * after.sin
    follow_ground(scene, now, after)
