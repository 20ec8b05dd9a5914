"""The default reactive traffic: log playback, and Waymax's `IDMRoutePolicy` for whoever is disturbed.

It shares its driving style, thresholds and look-ahead with `olcl_gym.sim.traffic`, but it is another model:
Waymax's IDM ignores traffic lights and brakes without limit, and drivers are disturbed by a different test.

Waymax's policy tests every box against every other at every look-ahead point. So each driver is stepped in
a scene of three, with the ego and the first other object in its way, and with settings from its own log.
Arrays of rows are (B, SLOTS, COLUMNS), and `logs` is (B, SLOTS, T, COLUMNS).
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from waymax import agents
from waymax.utils import geometry

from olcl_gym.backends.waymax.stepping import speed_of, step_egos, step_objects
from olcl_gym.conventions import DT
from olcl_gym.kernels.geometry import on_same_level
from olcl_gym.kernels.idm import look_ahead
from olcl_gym.sim.traffic import (
    CATCH_UP,
    HARDEST_BRAKING,
    OFF_PLACE,
    OFF_SPEED,
    SAFE_ARRIVAL,
    SETTLING,
    STYLE,
)
from olcl_gym.waymax_state.tables import (
    ARC,
    COLUMNS,
    IS_RUNNING,
    LAST_ARC,
    LENGTH,
    MOTION,
    STEP,
    VALID,
    WIDTH,
    YAW,
    X,
    Y,
    Z,
)

# Uncompiled, the engine's kernels take JAX arrays.
_on_same_level = on_same_level.py_func  # type: ignore[attr-defined]
_look_ahead = look_ahead.py_func  # type: ignore[attr-defined]

WAYPOINTS = 14  # over one braking distance
# To notice a disturber, a replayed object tests its own logged box at WATCHES steps, WATCH_STRIDE apart.
WATCH_STRIDE, WATCHES = 3, 14
ARRIVAL_WATCHES = math.ceil(SAFE_ARRIVAL / (WATCH_STRIDE * DT))  # that must be clear for an object to appear
BACK_ON_PLACE, BACK_ON_SPEED = 0.05, 0.3  # m and m/s from its log at which a driver rejoins it


def step_faithful(kind: str, orders: jax.Array, now: jax.Array, logs: jax.Array) -> jax.Array:
    """Every env's rows one step on."""
    envs, steps = jnp.arange(len(now)), orders[:, STEP].astype(jnp.int32)
    now, logged, following = (
        now.at[:, 0].set(orders[:, :COLUMNS]),
        logs[envs, :, steps],
        logs[envs, :, steps + 1],
    )
    present = (now[..., VALID] > 0) & (orders[:, IS_RUNNING, None] > 0)
    off_place = jnp.abs(logged[..., ARC] - now[..., ARC]).at[:, 0].set(jnp.hypot(*(now - logged)[:, 0, :2].T))
    off_speed = jnp.abs(speed_of(now) - speed_of(logged))

    def note_meetings(soonest: jax.Array, env: jax.Array, slot: jax.Array) -> jax.Array:
        meetings = jax.vmap(lambda env, slot: _meetings(now[env, slot], slot, logs, env, steps[env]))
        return soonest.at[env].min(meetings(env, slot))

    def drive(after: jax.Array, env: jax.Array, slot: jax.Array) -> jax.Array:
        driven = jax.vmap(lambda env, slot: _drive(kind, orders[env], now[env], slot, logs[env, slot]))
        return after.at[env, slot].set(driven(env, slot))

    disturbs = present & ((off_place > OFF_PLACE) | (off_speed > OFF_SPEED))
    soonest = _for_each(disturbs, note_meetings, jnp.full(present.shape, WATCHES, jnp.int32))
    # Whoever is absent now waits, unseen, until it has room.
    after = following.at[..., VALID].multiply(present | (soonest >= ARRIVAL_WATCHES))
    reacts = (off_place > BACK_ON_PLACE) | (off_speed > BACK_ON_SPEED) | (soonest < WATCHES)
    after = _for_each((reacts & present & (now[..., ARC] >= 0)).at[:, 0].set(False), drive, after)
    return after.at[:, 0, :MOTION].set(step_egos(kind, orders))


def _for_each(chosen: jax.Array, update: Callable, result: jax.Array) -> jax.Array:
    """Apply `update(result, envs, slots)` to the chosen (B, SLOTS) places, a fixed number at a time.

    The work then grows with their count, and the shapes do not. The last round repeats its last place.
    """
    size, counts = max(len(chosen) // 2, 2), chosen.ravel().cumsum()

    def round_of(index: jax.Array, result: jax.Array) -> jax.Array:
        places = jnp.searchsorted(counts, jnp.minimum(index * size + 1 + jnp.arange(size), counts[-1]))
        return update(result, *jnp.divmod(places, chosen.shape[1]))

    return jax.lax.fori_loop(0, -(-counts[-1] // size), round_of, result)


def _meetings(row: jax.Array, slot: jax.Array, logs: jax.Array, env: jax.Array, step: jax.Array) -> jax.Array:
    """(SLOTS,): the first watch at which each object's log runs into a disturber's row, or WATCHES."""
    watches = jnp.arange(WATCHES, dtype=jnp.int32)
    watched = logs[env, :, jnp.minimum(step + 1 + WATCH_STRIDE * watches, logs.shape[2] - 1)]
    margin = STYLE.min_gap + speed_of(watched) * WATCH_STRIDE * DT / 2
    soonest = jnp.where(_touch(watched, row, margin), watches[:, None], WATCHES).min(axis=0)
    return soonest.at[slot].set(WATCHES)


def _drive(kind: str, order: jax.Array, now: jax.Array, slot: jax.Array, log: jax.Array) -> jax.Array:
    """One driver's row one step on, from its env's rows and its own (T, COLUMNS) log."""
    row, step = now[slot], order[STEP].astype(jnp.int32)
    path = _path_ahead(row, log)
    others = (now[:, VALID] > 0).at[0].set(False).at[slot].set(False)
    blocked_at = jnp.where(
        _touch(path[:, None], now, 0.0) & others, jnp.arange(WAYPOINTS)[:, None], WAYPOINTS
    )
    leader = now[blocked_at.min(axis=0).argmin()].at[VALID].set(blocked_at.min() < WAYPOINTS)
    # Waymax's boxes have no height, so an ego on another level is left out.
    distances = jnp.hypot(order[X] - path[:, X], order[Y] - path[:, Y])
    order = order.at[VALID].set(_on_same_level(order[Z] - path[distances.argmin(), Z], distances.min()))

    # Waymax never drives objects that touch at the log's first step, so the path starts at its second.
    paths = jnp.pad(path[None], ((1, 1), (1, 0), (0, 0)))
    paths = paths.at[:, 0, VALID].set(1).at[:, 0, X].set(jnp.arange(3, dtype=paths.dtype))
    policy = _idm(speed_of(row), _target_speed(row, log[step], log[step + 1], path[0]))
    motion = step_objects(kind, order, jnp.stack([now[0], row, leader]), paths, 0, policy)[0][1]

    moved = row.at[:MOTION].set(motion).at[Z].set(path[0, Z])
    arc = row[ARC] + (speed_of(row) + speed_of(moved)) / 2 * DT
    return moved.at[ARC].set(arc).at[VALID].set(arc < log[step, LAST_ARC])


def _idm(speed: jax.Array, target: jax.Array) -> agents.IDMRoutePolicy:
    """Waymax's IDM for slot 1, set so that on a free road it goes from `speed` to `target` in one step."""
    # Solve IDM's free-road term for the desired speed. At rest it vanishes, so set the acceleration instead.
    share = jnp.maximum(1 - (target - speed) / (STYLE.acceleration * DT), 1e-4)
    starting = jnp.clip(target / DT, 1e-3, STYLE.acceleration)
    return agents.IDMRoutePolicy(
        lambda _: jnp.arange(3) == 1,
        desired_vel=jnp.maximum(speed, 1e-3) / share**0.25,
        max_accel=jnp.where(speed < 1e-3, starting, STYLE.acceleration),
        max_decel=STYLE.braking,
        min_spacing=STYLE.min_gap,
        safe_time_headway=STYLE.headway,
        max_lookahead=WAYPOINTS,
        lookahead_from_current_position=False,
        additional_lookahead_points=0,
    )


def _target_speed(row: jax.Array, logged: jax.Array, following: jax.Array, place: jax.Array) -> jax.Array:
    """The logged speed, plus what makes up lost ground without overshooting or rushing a bend."""
    speed, lag = speed_of(following), logged[ARC] - row[ARC]
    target = jnp.minimum(speed + lag, jnp.sqrt(speed**2 + 2 * SETTLING * jnp.maximum(lag, 0)))
    target = jnp.minimum(target, speed_of(place) + CATCH_UP)
    return jnp.maximum(target, jnp.maximum(speed_of(row) - HARDEST_BRAKING * DT, 0))


def _path_ahead(row: jax.Array, log: jax.Array) -> jax.Array:
    """(WAYPOINTS, COLUMNS) rows along a logged path, from one step ahead to a braking distance ahead."""
    speed = speed_of(row)
    reach = _look_ahead(STYLE, speed)
    # Closer together nearby, since Waymax takes the gap to be the distance to the first blocked waypoint.
    arcs = row[ARC] + speed * DT + reach * jnp.linspace(0, 1, WAYPOINTS, dtype=row.dtype) ** 1.5
    upper = jnp.clip((log[:, ARC] <= arcs[:, None]).sum(axis=1), 1, len(log) - 1)
    before, after = log[upper - 1, :LAST_ARC], log[upper, :LAST_ARC]
    share = jnp.clip((arcs - before[:, ARC]) / jnp.maximum(after[:, ARC] - before[:, ARC], 1e-6), 0, 1)
    change = (after - before).at[:, YAW].set(geometry.wrap_yaws(after[:, YAW] - before[:, YAW]))
    rows = before + share[:, None] * change
    beyond = arcs - rows[:, ARC]  # past the path's end, it goes straight on
    rows = rows.at[:, X].add(beyond * jnp.cos(rows[:, YAW])).at[:, Y].add(beyond * jnp.sin(rows[:, YAW]))
    return jnp.pad(rows.at[:, VALID].set(1), ((0, 0), (0, 1)))


def _touch(first: jax.Array, second: jax.Array, margin: jax.Array | float) -> jax.Array:
    """Whether the boxes of rows overlap, if the first is `margin` longer at each end."""
    angles = first[..., YAW], second[..., YAW]
    # The barrier makes XLA compute these once for each row, and not again for each pair.
    cos, other_cos, sin, other_sin = jax.lax.optimization_barrier(
        (*map(jnp.cos, angles), *map(jnp.sin, angles))
    )
    parallel, crossed = jnp.abs(cos * other_cos + sin * other_sin), jnp.abs(cos * other_sin - sin * other_cos)
    dx, dy = second[..., X] - first[..., X], second[..., Y] - first[..., Y]
    size, other_size = (
        (first[..., LENGTH] + 2 * margin, first[..., WIDTH]),
        (second[..., LENGTH], second[..., WIDTH]),
    )

    def overlap_in_frame(cos: jax.Array, sin: jax.Array, own: tuple, other: tuple) -> jax.Array:
        along = 2 * jnp.abs(cos * dx + sin * dy) < own[0] + parallel * other[0] + crossed * other[1]
        return along & (2 * jnp.abs(cos * dy - sin * dx) < own[1] + crossed * other[0] + parallel * other[1])

    level = _on_same_level(second[..., Z] - first[..., Z], jnp.sqrt(dx * dx + dy * dy))
    return (
        level
        & overlap_in_frame(cos, sin, size, other_size)
        & overlap_in_frame(other_cos, other_sin, other_size, size)
    )
