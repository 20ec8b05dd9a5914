"""The JAX side of `ActorPolicy`: keep an episode's Waymax state up to date, and ask an actor what to do."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from waymax import agents, datatypes, dynamics
from waymax.utils import geometry

from olcl_gym.backends.waymax.actions import SCALE
from olcl_gym.backends.waymax.stepping import rotated
from olcl_gym.conventions import START_STEP, Array
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios import Scenario, Track, make_scenario
from olcl_gym.waymax_state.convert import to_state
from olcl_gym.waymax_state.from_rows import trajectory_of
from olcl_gym.waymax_state.tables import SLOTS

# These are WOMD's sizes, except that lights need more rows, since each keeps one for the whole scene.
_padded_state = functools.partial(
    to_state, max_objects=SLOTS, max_points=30_000, max_lights=64, max_path_points=800
)
_DEFAULT_DYNAMICS = {2: dynamics.InvertibleBicycleModel, 5: dynamics.StateDynamics}


class Carried(NamedTuple):
    """What stays on the device through one episode."""

    scene: datatypes.SimulatorState
    history: datatypes.Trajectory
    actor_state: Any
    key: jax.Array


class CompiledActor:
    """An actor's `init` and `select_action`, jitted. Its actions are converted to our action kind `kind`."""

    def __init__(self, actor: agents.WaymaxActorCore, params: Any, model: Any, privileged: bool) -> None:
        self._actor, self._params, self._privileged = actor, jax.device_put(params), privileged
        self._begin, self._step = jax.jit(self._first), jax.jit(self._next)
        self._model = model or self._default_dynamics()
        self.kind = "control" if _is_our_bicycle(self._model) else "state"

    def start(self, scenario: Scenario, ego: Array, seed: int) -> Carried:
        """Begin an episode. `ego` is its history, which differs from the log's under start noise."""
        scene = _padded_state(scenario)
        history = jax.tree.map(lambda part: part.copy(), scene.log_trajectory)
        for theirs, ours in ("x", "x"), ("y", "y"), ("yaw", "heading"), ("vel_x", "vx"), ("vel_y", "vy"):
            history[theirs][0, : len(ego)] = ego[ours]
        scene = jax.device_put(scene.replace(sim_trajectory=None))
        return Carried(scene, *self._begin(scene, history, jax.random.PRNGKey(seed), len(ego) - 1))

    def act(self, carried: Carried, rows: Array, step: int) -> tuple[Carried, jax.Array]:
        """Note where everyone is, (SLOTS, COLUMNS), and return the ego's action."""
        *changed, action = self._step(self._params, carried, rows, step)
        return Carried(carried.scene, *changed), action

    def _first(self, scene: Any, history: Any, key: jax.Array, step: Any) -> tuple[Any, Any, jax.Array]:
        history, (key, used) = _until(history, step), jax.random.split(key)
        return history, self._actor.init(used, self._view(scene, history, step)), key

    def _next(self, params: Any, carried: Carried, rows: jax.Array, step: jax.Array) -> tuple:
        now = trajectory_of(rows[:, None], step)
        logged = carried.scene.log_trajectory
        now = now.replace(**{name: logged[name][:, :1] for name in ("length", "width", "height")})
        history = datatypes.dynamic_update_slice_in_dim(carried.history, now, step, -1)
        state, (key, used) = self._view(carried.scene, history, step), jax.random.split(carried.key)
        output = self._actor.select_action(params, state, carried.actor_state, used)
        data = output.action.data
        return history, output.actor_state, key, self._our_action(data.reshape(-1, data.shape[-1])[0], now)

    def _our_action(self, data: jax.Array, now: datatypes.Trajectory) -> jax.Array:
        if self.kind == "control":
            return data / self._model.action_spec().maximum
        ego = jax.tree.map(lambda part: part[:1], now)
        action = datatypes.Action(data=data[None], valid=jnp.ones((1, 1), bool))
        after = self._model.compute_update(action, ego).as_action().data[0]
        yaw = ego.yaw[0, 0]
        delta = rotated(after[:2] - ego.xy[0, 0], -yaw), geometry.wrap_yaws(after[2] - yaw)
        return jnp.hstack([*delta, rotated(after[3:], -yaw)]) / SCALE

    def _view(self, scene: Any, history: Any, step: Any) -> datatypes.SimulatorState:
        state = scene.replace(sim_trajectory=history, timestep=jnp.asarray(step, jnp.int32))
        if self._privileged:
            return state
        log = _until(scene.log_trajectory, step)
        metadata = scene.object_metadata
        return state.replace(
            log_trajectory=log,
            log_traffic_light=_until(scene.log_traffic_light, step),
            # Which objects will appear, and which WOMD found worth predicting, also tell of the future.
            object_metadata=_where(history.valid.any(axis=1), metadata.replace(is_modeled=metadata.is_sdc)),
        )

    def _default_dynamics(self) -> dynamics.DynamicsModel:
        """The model that goes with the size of the actor's actions."""
        scene = _padded_state(make_scenario("probe", Track.straight(0, 0, 1)))

        def first_action(scene: Any, key: jax.Array) -> jax.Array:
            history, actor_state, key = self._first(scene, scene.log_trajectory, key, START_STEP)
            state = self._view(scene, history, START_STEP)
            return self._actor.select_action(self._params, state, actor_state, key).action.data

        size = jax.eval_shape(first_action, scene, jax.random.PRNGKey(0)).shape[-1]
        if size not in _DEFAULT_DYNAMICS:
            raise SettingsError(
                f"The actor {self._actor.name} returns actions of {size} numbers. Name their dynamics, "
                "as in ActorPolicy(actor, dynamics=waymax.dynamics.DeltaLocal())."
            )
        return _DEFAULT_DYNAMICS[size]()


def _is_our_bicycle(model: dynamics.DynamicsModel) -> bool:
    """Whether a model is Waymax's bicycle with its default limits, on normalised actions or not."""
    return type(model) is dynamics.InvertibleBicycleModel and any(
        vars(model) == vars(dynamics.InvertibleBicycleModel(normalize_actions=flag)) for flag in (False, True)
    )


def _until(parts: Any, step: Any) -> Any:
    """Arrays over time, made invalid after a step."""
    return _where(jnp.arange(parts.shape[-1]) <= step, parts)


def _where(kept: jax.Array, parts: Any) -> Any:
    return jax.tree.map(lambda part: jnp.where(kept, part, datatypes.make_invalid_data(part)), parts)
