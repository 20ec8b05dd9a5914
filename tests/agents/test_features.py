import gymnasium as gym
import numpy as np
import pytest
import shapely
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from olcl_gym.agents.features import KEPT_OBJECTS, route_features
from olcl_gym.agents.sb3 import DrivePolicy, DriveVecEnv
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios import Track
from olcl_gym.sim.observe import BOUND, SIZE
from tests.helpers import road, scene


def features(scenario):
    ego, objects = route_features(gym.make("olcl/Drive-v0", scenarios=scenario).reset(seed=0)[0][None])
    return ego[0], objects[0]


def metres(squashed, scale):
    return scale * squashed / (2 - abs(squashed))


@pytest.mark.parametrize("seed", range(5))
def test_objects_are_placed_along_and_across_a_bend_as_shapely_does(seed):
    rng = np.random.default_rng(seed)
    radius, along, side = rng.choice([-1, 1]) * rng.uniform(30, 80), rng.uniform(8, 25), rng.uniform(-4, 4)
    angles = np.arange(-20, 90) / radius
    route = np.column_stack([radius * np.sin(angles), radius * (1 - np.cos(angles))])
    x, y = (radius - side) * np.sin(along / radius), radius - (radius - side) * np.cos(along / radius)
    found = features(scene(Track.straight(x, y, 0), route=route, features=road(90)))[1]
    line, point = shapely.LineString(route[20:]), shapely.Point(x, y)
    assert metres(found[0, 3], 15) == pytest.approx(line.project(point), abs=0.5)
    assert metres(found[0, 6], 3) == pytest.approx(np.sign(side) * line.distance(point), abs=0.2)
    assert not found[1:].any()


def test_the_room_is_the_distance_from_the_route_to_each_edge():
    ego = features(scene(route=[(-50, 1), (600, 1)], features=road(4)))[0]
    np.testing.assert_allclose(4 * ego[-8:], [3, 5] * 4, atol=1e-3)


def test_a_far_car_in_the_way_is_kept_before_near_parked_ones():
    parked = [Track.straight(x, y, 0) for x in range(-18, 19, 6) for y in (-5, 5)]
    objects = features(scene(*parked, Track.straight(45, 0, 0)))[1]
    assert objects[:, 0].sum() == KEPT_OBJECTS and metres(objects[0, 3], 15) == pytest.approx(45, abs=0.01)


def test_features_are_bounded_for_any_observation_and_ignore_the_rest_of_the_batch():
    observations = np.random.default_rng(0).uniform(-BOUND, BOUND, (200, SIZE)).astype(np.float32)
    observations[0] = 0  # an empty env
    for whole, backwards in zip(
        route_features(observations), route_features(observations[::-1]), strict=True
    ):
        assert np.isfinite(whole).all() and np.array_equal(whole, backwards[::-1])


def test_the_policy_steers_less_when_faster_and_knows_its_own_density():
    slow, fast = (DriveVecEnv(1, scene(ego=Track.straight(0, 0, speed))).reset() for speed in (4, 28))
    policy = PPO(DrivePolicy, DriveVecEnv(1, scene()), seed=0).policy
    observations = torch.from_numpy(np.concatenate([slow, fast]))
    with torch.no_grad():
        actions, _, log_density = policy(observations)
        spread = policy.get_distribution(observations).distribution.stddev
        assert torch.equal(policy.evaluate_actions(observations, actions)[1], log_density)
    np.testing.assert_allclose(0.3 * spread[:, 1], [4 / 32, 4 / 800], rtol=1e-4)


@pytest.mark.parametrize("settings", [{"observation": "none"}, {"action": "discrete"}], ids=str)
def test_the_policy_names_the_setting_that_it_needs(settings):
    with pytest.raises(SettingsError, match=f"needs {next(iter(settings))}="):
        PPO(DrivePolicy, DriveVecEnv(1, **settings))


def test_training_on_normalised_observations_is_refused(scenes):
    with pytest.raises(SettingsError, match="norm_obs=False"):
        PPO(DrivePolicy, VecNormalize(DriveVecEnv(2, scenes)), n_steps=32).learn(1)
