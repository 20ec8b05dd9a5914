"""Any policy as traffic, and one shared policy for all agents under Stable-Baselines3."""

import gymnasium as gym
import numpy as np
import pytest

from olcl_gym.agents.adapters import policy
from olcl_gym.agents.traffic import PolicyTraffic
from olcl_gym.errors import OlclError, SettingsError
from olcl_gym.scenarios import Track
from olcl_gym.wrappers import ClosedLoopReactive
from tests.helpers import control, run, scene, track_states

SUITE = "builtin:train:12"


def followed():
    return scene(Track.straight(-25, 0, 10), Track.straight(30, 4.5, 0))


@policy(batched=True)
def keeps_its_distance(observations):
    """Brakes for the nearest object if that is ahead, in its lane and within 20 m."""
    nearest = observations[:, 42:53]
    return np.column_stack(
        [-1.0 * ((nearest[:, 1] > 0) & (nearest[:, 1] < 1) & (abs(nearest[:, 2]) < 0.1)), 0 * nearest[:, 0]]
    )


@pytest.mark.parametrize(
    ("traffic", "is_hit"), [("constant_velocity", 1), ("pdm", 0), (["idm"], 0), (keeps_its_distance, 0)]
)
def test_a_car_behind_does_what_its_policy_makes_of_the_ego(traffic, is_hit):
    metrics, drive = run(followed(), control(-3.0), mode="reactive", traffic=traffic)
    assert metrics["collision"] == is_hit
    assert {state["x"] for state in track_states(drive, 2).values()} == {30}


def test_cars_drive_their_policys_commands_from_the_start():
    _, drive = run(followed(), mode="reactive", traffic="brake")
    states = track_states(drive, 1)
    assert [states[step]["x"] for step in (10, 20, 90)] == pytest.approx([-25, -16.5, -25 + 50 / 3], abs=0.02)
    env = ClosedLoopReactive(gym.make("olcl/Drive-v0", scenarios=followed()), traffic="brake")
    env.reset()
    env.step(np.zeros(2))
    assert env.unwrapped.drive().frame(11)["vx"][0] == pytest.approx(9.7)


def test_a_mix_gives_each_car_one_policy_for_good():
    cars = scene(*(Track.straight(40 * number, 3, 10) for number in range(1, 13)))

    def speeds(mix):
        _, drive = run(cars, mode="reactive", traffic=mix, max_episode_steps=10)
        return np.sort(drive.frame(20), order="track")["vx"].round(2).tolist()

    assert set(speeds(["brake", "constant_velocity"])) == {7, 10}
    assert speeds(["brake", "constant_velocity"]) == speeds(["brake", "faithful"])
    assert speeds(["brake"] * 7 + ["faithful"]).count(7) > speeds(["brake", "faithful"]).count(7)


class Counting:
    """Each car brakes in the second half second of its episode, which it must remember."""

    batched = True

    def predict(self, observations, state, episode_start):
        state = np.where(episode_start, 0, 0 if state is None else state + 1)
        return np.column_stack([-0.5 * (state // 5 == 1), 0 * state]), state


def test_a_batch_gives_what_single_envs_give():
    settings = {"scenarios": SUITE, "mode": "reactive", "traffic": [Counting(), "idm"]}
    fast, slow = (
        gym.make_vec("olcl/Drive-v0", 3, **settings),
        gym.make_vec("olcl/Drive-v0", 3, "sync", **settings),
    )
    fast.reset(seed=0), slow.reset(seed=0)
    rng, endings = np.random.default_rng(0), 0
    for _ in range(150):
        actions = rng.normal(0, [0.5, 0.05], (3, 2))
        results = fast.step(actions)[:4]
        np.testing.assert_equal(results, slow.step(actions)[:4])
        endings += (results[2] | results[3]).sum()
    assert endings > 3


def test_a_broken_traffic_policy_is_named():
    @policy(action="control")
    def broken(observation):
        return [np.nan, 0.0]

    with pytest.raises(OlclError, match=r"traffic policy broken failed.*finite"):
        run(followed(), mode="reactive", traffic=broken)
    with pytest.raises(SettingsError, match="Unknown traffic 'fathful'"):
        run(followed(), mode="reactive", traffic="fathful")
    with pytest.raises(SettingsError, match="at least one"):
        PolicyTraffic()


def test_sb3_sees_only_live_agents_and_whole_episodes():
    sb3 = pytest.importorskip("olcl_gym.agents.sb3")
    env = sb3.MultiDriveVecEnv(5, SUITE, reward="progress", metrics="safety")
    env.seed(0)
    observations, rng = env.reset(), np.random.default_rng(0)
    agents, ended = [(each["scenario_id"], each["agent_id"]) for each in env.reset_infos], set()
    for _ in range(300):
        actions = rng.normal(0, [0.5, 0.1], (5, 2)).clip(-1, 1).astype(np.float32)
        before = observations
        observations, rewards, dones, infos = env.step(actions)
        for row, info in enumerate(infos):
            after = info["terminal_observation"] if dones[row] else observations[row]
            # The row's own agent took its action: its speed changed by that much.
            assert after[0] == pytest.approx(max(before[row, 0] + 0.06 * actions[row, 0], 0), abs=1e-4)
            assert (info["scenario_id"], info["agent_id"]) == agents[row] and ("metrics" in info) == dones[
                row
            ]
            assert sum(info["reward_terms"].values()) == pytest.approx(rewards[row], abs=1e-5)
            if dones[row]:
                ended.add(agents[row])
                agents[row] = env.reset_infos[row]["scenario_id"], env.reset_infos[row]["agent_id"]
                assert env.reset_infos[row]["active"]
    assert len(ended) > 15


def test_stock_ppo_trains_on_all_agents_and_its_model_drives_one():
    sb3 = pytest.importorskip("olcl_gym.agents.sb3")
    from stable_baselines3 import PPO

    model = PPO("MlpPolicy", sb3.MultiDriveVecEnv(8, SUITE), n_steps=32, n_epochs=1, seed=0).learn(256)
    assert np.abs(model.rollout_buffer.observations).max(axis=-1).min() > 0
    metrics, drive = run(followed(), mode="reactive", traffic=model)
    assert drive.last_step == 90 and metrics["traffic_ade"] > 0
