"""Waymax's trajectories and states, from the rows of `tables`."""

from typing import Any

import jax
import jax.numpy as jnp
from waymax import datatypes, env

from olcl_gym.waymax_state import tables
from olcl_gym.waymax_state.tables import VALID, VX, VY, YAW, X, Y

FIELDS = {
    "x": X,
    "y": Y,
    "yaw": YAW,
    "vel_x": VX,
    "vel_y": VY,
    "z": tables.Z,
    "length": tables.LENGTH,
    "width": tables.WIDTH,
    "height": tables.HEIGHT,
}


def trajectory_of(rows: jax.Array, first_step: Any = 0) -> datatypes.Trajectory:
    """A trajectory from (N, T, COLUMNS) rows."""
    valid = rows[..., VALID] > 0
    times = (first_step + jnp.arange(rows.shape[1])) * datatypes.TIMESTEP_MICROS_INTERVAL
    return datatypes.Trajectory(
        valid=valid,
        timestamp_micros=jnp.where(valid, times, -1).astype(jnp.int32),
        **{name: jnp.where(valid, rows[..., column], -1.0) for name, column in FIELDS.items()},
    )


def state_of(sim: jax.Array, log: jax.Array, step: Any, **more: Any) -> Any:
    """A state without lights, from simulated and logged (N, T, COLUMNS) rows."""
    slots = jnp.arange(len(sim), dtype=jnp.int32)
    return env.PlanningAgentSimulatorState(
        sim_trajectory=trajectory_of(sim),
        log_trajectory=trajectory_of(log),
        log_traffic_light=None,
        object_metadata=datatypes.ObjectMetadata(
            ids=slots,
            object_types=jnp.ones_like(slots),
            is_sdc=slots == 0,
            is_modeled=slots == 0,
            is_valid=slots >= 0,
            objects_of_interest=slots < 0,
            is_controlled=slots == 0,
        ),
        timestep=jnp.asarray(step, jnp.int32),
        **more,
    )
