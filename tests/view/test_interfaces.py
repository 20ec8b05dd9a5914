"""The planner's view through every backend, through Stable-Baselines3, and through the runner."""

import gymnasium as gym
import numpy as np
import pytest

import olcl_gym
from olcl_gym import SceneObservation
from olcl_gym.agents.adapters import as_policy, policy
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios import Track, pack_scenarios
from tests.backends.test_contract import backend, followed, make, replay  # noqa: F401
from tests.helpers import TIME, along_x, scene
from tests.view.test_scene_view import BRAKE, gap_and_speed

SMALL = SceneObservation(history=0.5, objects=2, lanes=2, lane_points=3, edges=0, lines=0, route_points=2)


def test_a_backend_shows_its_own_traffic(make):  # noqa: F811
    env = make(followed(), observation="scene", mode="reactive")
    env.reset()
    view, drive = [env.step(BRAKE)[0] for _ in range(40)][-1], env.unwrapped.drive()
    behind = [drive.frame(step)["x"].min() - drive.ego["x"][-1] for step in range(30, 51)]
    assert view["objects"][:2, :, 0].min(axis=0) == pytest.approx(behind, abs=1e-3)
    assert behind[-1] < -4.5 and view["ego"][0] == 0 and view in env.observation_space


def test_a_replay_shows_the_log(replay):  # noqa: F811
    env = replay(observation="scene", action="trajectory")
    env.reset(options={"scenario": "long"})
    view = [env.step(env.unwrapped.expert_action())[0] for _ in range(25)][-1]
    assert view["ego_history"][:, 0] == pytest.approx(np.arange(-20, 1), abs=1e-3)
    assert view["objects"][:2, :, 0].min(axis=0) == pytest.approx(np.arange(-40, -19), abs=1e-3)


@policy(observation=gap_and_speed)
def keep_distance(observation):
    gap, speed = observation
    return np.clip([(min(10, (gap - 8) / 2 if gap else 10) - speed) / 2, 0], -1, 1)


def test_the_runner_gives_a_policy_its_view_and_degrades_it():
    stopping = scene(Track.straight(50, 0), ego=along_x(30 * np.tanh(TIME / 3)))

    def collisions(**settings):
        results = olcl_gym.evaluate(keep_distance, stopping, metrics="collision", progress=False, **settings)
        assert results.ok
        return results.episodes.query("policy == 'keep_distance'").set_index("mode")["collision"].to_dict()

    assert collisions() == {"open_loop": 0, "nonreactive": 0, "reactive": 0}
    blind = collisions(drop_objects=1.0)
    assert blind["nonreactive"] == blind["reactive"] == 1


def test_a_class_can_declare_a_function_of_the_view():
    @policy(observation=gap_and_speed)
    class Driver:
        def predict(self, observation):
            return keep_distance(observation)

    assert as_policy(Driver).env_settings["observation"] == SceneObservation(function=gap_and_speed)


@pytest.mark.parametrize("observation", [SMALL, gap_and_speed], ids=["sizes", "function"])
def test_an_sb3_model_keeps_its_view(observation, scenes, tmp_path):
    sb3 = pytest.importorskip("stable_baselines3")
    from olcl_gym.agents.sb3 import DriveVecEnv, save_model

    envs = DriveVecEnv(2, scenes, observation=observation, rear_axle=True, max_episode_steps=5)
    kind = "MultiInputPolicy" if observation is SMALL else "MlpPolicy"
    model = sb3.PPO(kind, envs, n_steps=8, batch_size=16, n_epochs=1).learn(16)
    save_model(model, path := tmp_path / "model.zip")
    if observation is SMALL:
        loaded = as_policy(path)
    else:
        with pytest.raises(SettingsError, match="Give it again"):
            as_policy(path)
        loaded = as_policy(path, observation=observation)
    env = gym.make("olcl/Drive-v0", scenarios=scenes, **loaded.env_settings)
    view = env.reset(seed=0)[0]
    assert env.unwrapped.settings.rear_axle and env.observation_space == envs.observation_space
    assert loaded.attach(env).predict(view)[0] == pytest.approx(model.predict(view, deterministic=True)[0])


def test_prepared_maps_stay_within_the_cache(scenes, tmp_path):
    pack_scenarios(scenes, tmp_path / "scenes.olcl")
    kept = {}
    for megabytes in 0, 100:
        env = gym.make(
            "olcl/Drive-v0", scenarios=tmp_path / "scenes.olcl", observation="scene", cache_mb=megabytes
        )
        for seed in range(30):
            env.reset(seed=seed)
        kept[megabytes] = len(env.unwrapped.pool.attached)
    assert kept == {0: 1, 100: 6}
