"""One call of Waymax's `PlanningAgentEnvironment`, on the rows of `tables`. Slot 0 is the ego."""

from typing import Any

import jax
import jax.numpy as jnp
from waymax import agents, config, datatypes, dynamics, env

from olcl_gym.conventions import DT
from olcl_gym.sim.vehicle import REVERSING
from olcl_gym.waymax_state.from_rows import FIELDS, state_of
from olcl_gym.waymax_state.tables import ACTION, COLUMNS, MOTION, VX, VY, YAW

# Waymax keeps -1 in the rows of absent objects, and its test for objects that start in contact counts those.
# In its own coordinates that point is far from everything, but in ours it would be beside the ego.
NOWHERE = -1e5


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
    order, turn = _facing_forwards(order) if kind == "control" else (order, 0.0)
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
    return after.stack_fields(list(FIELDS)[:MOTION])[:, 0].at[0, YAW].add(-turn), after.valid[:, 0]


def _facing_forwards(order: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Turn an ego that starts in reverse round, and return the angle, since Waymax would flip its speed.

    As in the built-in engine, both pedals slow it until it stands.
    """
    reverses = rotated(order[VX : VY + 1], -order[YAW])[0] < -REVERSING
    turned = order.at[YAW].add(jnp.pi).at[ACTION].set(-jnp.abs(order[ACTION])).at[ACTION + 1].multiply(-1)
    return jnp.where(reverses, turned, order), jnp.where(reverses, jnp.pi, 0.0).astype(order.dtype)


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
