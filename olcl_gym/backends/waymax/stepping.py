"""One call of Waymax's `PlanningAgentEnvironment`, on the rows of `tables`. Slot 0 is the ego."""

from typing import Any

import jax
import jax.numpy as jnp
from waymax import agents, config, datatypes, dynamics, env

from olcl_gym.backends.waymax import tables
from olcl_gym.backends.waymax.tables import ACTION, COLUMNS, MOTION, VALID, VX, VY, YAW, X, Y
from olcl_gym.conventions import DT

# Waymax keeps -1 in the rows of absent objects, and its test for objects that start in contact counts those.
# In its own coordinates that point is far from everything, but in ours it would be beside the ego.
NOWHERE = -1e5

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


def step_objects(
    kind: str, order: jax.Array, now: jax.Array, log: jax.Array, step: Any, traffic: Any = None
) -> tuple[jax.Array, jax.Array]:
    """Have Waymax take one step. Returns the objects' new motion, (N, MOTION), and whether each is there.

    Args:
        kind: The action kind.
        order: (ORDER_COLUMNS,) the ego and its action.
        now: (N, COLUMNS) the objects. The first row is replaced by the ego's.
        log: (N, T, COLUMNS) what Waymax plays back, and what its drivers follow.
        step: The index of `now` in `log`.
        traffic: A Waymax actor for the others, if they do not all replay.
    """
    now = now.at[0].set(order[:COLUMNS])
    state = state_of(jnp.broadcast_to(now[:, None], log.shape), log, step)
    logged = state.log_trajectory
    state = state.replace(log_trajectory=logged.replace(x=jnp.where(logged.valid, logged.x, NOWHERE)))
    actors: list[agents.WaymaxActorCore] = [] if traffic is None else [traffic]
    model, action = _ego_action(kind, order)
    simulator = env.PlanningAgentEnvironment(
        model, config.EnvironmentConfig(max_num_objects=len(now)), actors, [None] * len(actors)
    )
    after = simulator.step(
        state.replace(sim_agent_actor_states=[None] * len(actors)),
        datatypes.Action(data=action, valid=jnp.ones(1, bool)),
    ).current_sim_trajectory
    return after.stack_fields(list(FIELDS)[:MOTION])[:, 0], after.valid[:, 0]


def _ego_action(kind: str, order: jax.Array) -> tuple[dynamics.DynamicsModel, jax.Array]:
    """The dynamics of an action kind, and the action in their terms."""
    action = order[ACTION:]
    if kind == "delta":
        return dynamics.DeltaLocal(), action[:3]
    if kind == "state":
        place = order[:2] + rotated(action[:2], order[YAW])
        velocity = rotated(action[3:], order[YAW])
        return dynamics.StateDynamics(), jnp.hstack([place, order[YAW] + action[2], velocity])
    # Waymax's bicycle would go on to reverse, and then flip its speed's sign at each step.
    acceleration = jnp.maximum(action[0], -speed_of(order) / DT)
    return dynamics.InvertibleBicycleModel(), jnp.stack([acceleration, action[1]])


def speed_of(rows: jax.Array) -> jax.Array:
    """The speed of each row."""
    return jnp.sqrt(rows[..., VX] ** 2 + rows[..., VY] ** 2)


def rotated(vector: jax.Array, angle: jax.Array) -> jax.Array:
    """A 2D vector, turned counter-clockwise."""
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return jnp.stack([cos * vector[0] - sin * vector[1], sin * vector[0] + cos * vector[1]])


@jax.jit(static_argnames="kind")
def step_egos(kind: str, orders: jax.Array) -> jax.Array:
    """The motion of each env's ego one step on, (B, MOTION). Replayed objects need no stepping."""

    def step_ego(order: jax.Array) -> jax.Array:
        now = order[None, :COLUMNS]
        return step_objects(kind, order, now, jnp.stack([now, now], axis=1), 0)[0][0]

    return jax.vmap(step_ego)(orders)
