"""JAX functions and Waymax actors as policies."""

import gymnasium as gym
import numpy as np
import pytest

import olcl_gym
from olcl_gym.agents.waymax import JaxPolicy
from olcl_gym.agents.waymax_actor import ActorPolicy
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios import Track
from tests.backends.waymax.scenes import drives, require_waymax, road

jax = pytest.importorskip("jax")


def final_errors(policies, scenarios, **options):
    episodes = olcl_gym.evaluate(policies, scenarios, modes=["nonreactive"], **options).episodes
    assert (episodes["status"] == "ok").all(), episodes["error"].tolist()
    episodes = episodes.sort_values("policy", kind="stable")
    return episodes["fde"][episodes["policy"] != "log_replay"].tolist()


def drive_of(policy, scenario, steps=80):
    return drives([scenario], "waymax", policy.act, steps, action=policy.env_settings["action"])[0]


def is_ego(state):
    return state.object_metadata.is_sdc


@pytest.fixture
def waymax():
    require_waymax()
    import waymax.agents

    return waymax


def test_jax_functions_see_one_observation_each():
    def accelerate(gain, observation):
        assert observation.ndim == 1
        return jax.numpy.array([gain / 6, 0.0])

    policies = {
        "jitted": jax.jit(lambda observation: accelerate(1.0, observation)),
        "params": JaxPolicy(accelerate, 2.0),
    }
    assert final_errors(policies, [road("a"), road("b")]) == pytest.approx([32, 32, 64, 64], abs=0.01)


def test_a_jax_policy_drives_a_single_env_on_named_observations():
    policy = JaxPolicy(lambda observation: observation["ego"][:2] * 0 + 0.5, observation="dict")
    env = gym.make("olcl/Drive-v0", scenarios=[road("a")], **policy.env_settings)
    assert policy.attach(env).predict(env.reset(seed=0)[0])[0].tolist() == [0.5, 0.5]


@pytest.mark.parametrize("model", ["InvertibleBicycleModel", "DeltaLocal", "DeltaGlobal", "StateDynamics"])
def test_waymaxs_expert_follows_a_bend_with_any_dynamics(waymax, model):
    angles = (np.arange(91) - 10) / 60
    bend = olcl_gym.make_scenario("bend", Track(50 * np.column_stack([np.sin(angles), 1 - np.cos(angles)])))
    dynamics = getattr(waymax.dynamics, model)()
    drive = drive_of(ActorPolicy(waymax.agents.create_expert_actor(dynamics), dynamics=dynamics), bend)
    gap = np.hypot(drive.ego["x"] - drive.scene.log["x"], drive.ego["y"] - drive.scene.log["y"])
    assert gap.max() < (0.7 if "Bicycle" in model else 0.001)  # the bicycle's inverse never corrects position


def test_evaluate_takes_actors_as_they_are(waymax):
    actors = {
        "constant": waymax.agents.create_constant_speed_actor(
            waymax.dynamics.InvertibleBicycleModel(), is_ego, 6.0
        ),
        "idm": waymax.agents.IDMRoutePolicy(is_ego, desired_vel=10.0),
    }
    # The first brakes from 10 to 6 m/s at the limit of 6 m/s², and the second is at its desired speed.
    expected = [4 * 8 - 4**2 / (2 * 6), 0]
    assert final_errors(actors, [road("a")], backend="waymax") == pytest.approx(expected, abs=0.02)


def test_an_actor_gets_its_parameters_state_and_keys(waymax):
    def select_action(gain, state, calls, key):
        data = jax.numpy.array([gain * (calls < 10), 0.01 * jax.random.normal(key)])
        action = waymax.datatypes.Action(data=data, valid=jax.numpy.ones(1, bool))
        return waymax.agents.WaymaxActorOutput(
            actor_state=calls + 1, action=action, is_controlled=is_ego(state)
        )

    actor = waymax.agents.actor_core_factory(lambda key, state: jax.numpy.int32(0), select_action)
    policy = ActorPolicy(actor, 0.5, waymax.dynamics.InvertibleBicycleModel(normalize_actions=True))
    first, again = (drive_of(policy, road("a")).commands[10:] for _ in range(2))
    assert first[:, 0].tolist() == [3] * 10 + [0] * 70
    assert len(set(first[:, 1])) == 80 and (first == again).all()


@pytest.mark.parametrize("privileged", [True, False])
def test_only_a_privileged_actor_sees_the_future(waymax, privileged):
    def select_action(params, state, actor_state, key):
        seen = (
            state.log_trajectory.valid.sum(),
            state.sim_trajectory.valid.sum() + state.object_metadata.is_valid.sum(),
        )
        action = waymax.datatypes.Action(data=jax.numpy.array(seen) / 1000, valid=jax.numpy.ones(1, bool))
        return waymax.agents.WaymaxActorOutput(actor_state=None, action=action, is_controlled=is_ego(state))

    policy = ActorPolicy(
        waymax.agents.actor_core_factory(lambda *_: None, select_action), privileged=privileged
    )
    scenario = road("late", [Track.straight(0, 30, valid=np.arange(91) >= 50)])
    seen = drive_of(policy, scenario, 2).commands[11, :2] * 1000
    assert seen == pytest.approx([91 + 41, 12 + 2] if privileged else [12, 12 + 1], abs=0.01)
    assert policy.privileged == privileged


def test_a_delta_actor_must_name_its_dynamics(waymax):
    with pytest.raises(SettingsError, match="DeltaLocal"):
        ActorPolicy(waymax.agents.create_expert_actor(waymax.dynamics.DeltaGlobal()))


def test_in_open_loop_an_actor_acts_as_it_does_on_the_log_in_waymax(waymax, real_set):
    model = waymax.dynamics.InvertibleBicycleModel()
    policy = ActorPolicy(waymax.agents.create_expert_actor(model))
    (drive,) = drives(real_set[:1], "waymax", policy.act, mode="open_loop")
    state = jax.device_put(olcl_gym.backends.waymax.to_state(real_set[0], 1))
    inverse = jax.vmap(lambda step: model.inverse(state.log_trajectory, state.object_metadata, step).data[0])
    np.testing.assert_allclose(drive.commands[10:, :2], inverse(np.arange(10, 90)), atol=1e-3)
