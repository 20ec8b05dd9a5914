"""Reactive traffic on JAX's device: each scene is sent once, and only the current rows come back."""

import functools
import inspect
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from waymax import agents

from olcl_gym.backends.waymax.faithful import step_faithful
from olcl_gym.backends.waymax.stepping import step_objects
from olcl_gym.conventions import Array
from olcl_gym.engine.batch import Batch
from olcl_gym.errors import SettingsError, check_choice
from olcl_gym.sim.scene import Scene
from olcl_gym.waymax_state.convert import mean_sizes
from olcl_gym.waymax_state.tables import (
    COLUMNS,
    HEIGHT,
    IS_RUNNING,
    LENGTH,
    MOTION,
    SLOTS,
    STEP,
    VALID,
    Z,
    place_frame,
    relevant_tracks,
    slots_of,
    write_log,
)

STEPS = 208  # room for logs of 20 s. A longer one doubles it, which compiles again
STOCK_SIZES = (0, 40, 72, SLOTS)  # the cost of stock traffic grows with the square of the slots that it steps
STOCK_GROUP = 64  # envs that an accelerator steps at once. Each tests up to 180,000 pairs of boxes

# With invalidate_on_end, Waymax keeps the objects that it ends, and moves them to (-1, -1).
_NOT_OFFERED = {"is_controlled_func", "invalidate_on_end"}

IDMArguments = tuple[tuple[str, Any], ...]


def idm_arguments(traffic: Any) -> IDMArguments | None:
    """The `IDMRoutePolicy` arguments that the `traffic` setting stands for, or None for "faithful"."""
    if not isinstance(traffic, Mapping):
        check_choice("traffic", traffic, ("faithful", "stock"))
        return None if traffic == "faithful" else ()
    known = inspect.signature(agents.IDMRoutePolicy).parameters.keys() - _NOT_OFFERED
    for name, value in traffic.items():
        check_choice("IDMRoutePolicy argument", name, sorted(known))
        if not isinstance(value, int | float) or not 0 <= value < np.inf:
            raise SettingsError(f"The IDM argument {name} must be a number from 0 up, not {value!r}.")
        if value == 0 and name in ("desired_vel", "max_accel", "max_decel", "max_lookahead"):
            raise SettingsError(f"The IDM argument {name} must be above 0.")
    return tuple(sorted(traffic.items()))


class DeviceTraffic:
    """The logs and the current rows of a batch of scenes."""

    def __init__(self, num_envs: int, kind: str, idm: IDMArguments | None) -> None:
        self._kind, self._idm = kind, idm
        self._together = jax.default_backend() != "cpu"
        self._logs = jnp.zeros((num_envs, SLOTS, STEPS, COLUMNS), jnp.float32)
        self._now = jnp.zeros((num_envs, SLOTS, COLUMNS), jnp.float32)
        self._slots: dict[int, tuple[Array, Array]] = {}  # by env: tracks by slot, and slots by track

    def step(self, batch: Batch, orders: Array) -> Array:
        """Write every running env's coming frame, and return the egos' motion, (B, MOTION)."""
        running = np.flatnonzero(orders[:, IS_RUNNING]).tolist()
        for index in running:
            if orders[index, STEP] == batch.world.envs["start"][index]:
                self._load(index, batch.scene(index))
        self._now = step_traffic(self._kind, self._idm, self._together, orders, self._now, self._logs)
        rows = np.array(self._now)
        for index in running:
            place_frame(batch.world, index, *self._slots[index], rows[index])
        return np.array(rows[:, 0, :MOTION])

    def _load(self, index: int, scene: Scene) -> None:
        while (steps := self._logs.shape[2]) < len(scene.log):
            # Repeating the last row keeps the paths of the episodes under way in order.
            self._logs = jnp.pad(self._logs, ((0, 0), (0, 0), (0, steps), (0, 0)), mode="edge")
            self._logs = self._logs.at[:, :, steps:, VALID].set(0)
        tracks = relevant_tracks(scene.scenario.tracks, SLOTS)
        self._slots[index] = tracks, slots_of(tracks, scene)
        log = np.zeros(self._logs.shape[1:], np.float32)
        write_log(scene, tracks, log)
        if self._idm is not None:
            log[: len(tracks), :, LENGTH : HEIGHT + 1] = mean_sizes(scene.scenario.tracks)[tracks, None]
        self._logs, self._now = _replace_scene(self._logs, self._now, index, log, scene.start)


@jax.jit(donate_argnums=(0, 1))
def _replace_scene(
    logs: jax.Array, now: jax.Array, index: int, log: Array, start: int
) -> tuple[jax.Array, jax.Array]:
    return logs.at[index].set(log), now.at[index].set(log[:, start])


@jax.jit(static_argnames=("kind", "idm", "together"), donate_argnames="now")
def step_traffic(
    kind: str, idm: IDMArguments | None, together: bool, orders: jax.Array, now: jax.Array, logs: jax.Array
) -> jax.Array:
    """Every env's rows one step on, (B, SLOTS, COLUMNS).

    With `together`, stock traffic steps its envs at once, all at the size of the fullest, which suits an
    accelerator. A CPU is faster stepping each in turn at its own size.
    """
    if idm is None:
        return step_faithful(kind, orders, now, logs)

    def step_env(size: int, env: tuple[jax.Array, ...]) -> jax.Array:
        order, now, log = env
        return now.at[:size].set(_step_stock(kind, idm, order, now[:size], log[:size])) if size else now

    envs, running = (orders, now, logs), orders[:, IS_RUNNING] > 0
    by_size = [functools.partial(step_env, size) for size in STOCK_SIZES]
    used = (logs[..., VALID].any(axis=2) * jnp.arange(1, SLOTS + 1)).max(axis=1)
    # One slot stays empty, as some do in Waymax's data: that decides who counts as starting in contact.
    sizes = jnp.where(running, jnp.searchsorted(jnp.array(STOCK_SIZES), used, side="right"), 0)
    if together:
        batched = [functools.partial(jax.lax.map, step, batch_size=STOCK_GROUP) for step in by_size]
        return jnp.where(running[:, None, None], jax.lax.switch(sizes.max(), batched, envs), now)
    return jax.lax.map(lambda each: jax.lax.switch(each[0], by_size, each[1]), (sizes, envs))


def _step_stock(kind: str, idm: IDMArguments, order: jax.Array, now: jax.Array, log: jax.Array) -> jax.Array:
    """Waymax's own traffic: its IDM drives every object that is present, parked cars and pedestrians too."""
    step = order[STEP].astype(jnp.int32)
    present, following = (now[:, VALID] > 0).at[0].set(False), log[:, step + 1]
    policy = agents.IDMRoutePolicy(lambda _: present, **dict(idm))
    motion, valid = step_objects(kind, order, now, log, step, policy)
    # Waymax keeps heights fixed. The nearest logged pose gives the road's, which our overlap test needs.
    distance = jnp.where(log[..., VALID] > 0, jnp.square(log[..., :2] - motion[:, None, :2]).sum(-1), jnp.inf)
    height = log[jnp.arange(len(log)), distance.argmin(axis=1), Z]
    return following.at[:, :MOTION].set(motion).at[:, Z].set(height).at[:, VALID].set(valid)
