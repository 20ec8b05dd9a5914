import gymnasium as gym
import numpy as np
import pytest
import torch

from olcl_gym.agents.training import demonstrations, export_minari
from olcl_gym.errors import SettingsError
from olcl_gym.sim.observe import LAYOUT, OFFSET_SCALE
from tests.helpers import TIME, along_x, scene


def test_the_actions_of_a_steady_acceleration_in_closed_form():
    speeding_up = scene(ego=along_x(10 * TIME + 0.6 * TIME**2))
    controls = demonstrations(speeding_up)
    assert len(controls) == 80 and controls.seconds_left[[0, -1]] == pytest.approx([8, 0.1])
    np.testing.assert_allclose(controls.actions[:70], [[1.2 / 6, 0]] * 70, atol=1e-3)
    plans = demonstrations(speeding_up, action="trajectory", plan_steps=2, plan_dt=1.0)
    np.testing.assert_allclose(plans.actions[0], [[10.6, 0, 0], [22.4, 0, 0]], atol=1e-3)


@pytest.mark.parametrize("settings", [{}, {"observation": "dict", "action": "discrete"}], ids=str)
def test_pairs_are_those_of_an_open_loop_env_and_load_in_torch(scenes, settings):
    data = demonstrations(scenes[:2], **settings)
    env = gym.make("olcl/Drive-v0", scenarios=scenes[1], mode="open_loop", **settings)
    observation, _ = env.reset()
    for index in np.flatnonzero(data.scenario_ids == scenes[1].id):
        np.testing.assert_equal(data[index], (observation, env.unwrapped.expert_action()))
        observation, _, _, ended, _ = env.step(data.actions[index])
    assert ended
    _, actions = next(iter(torch.utils.data.DataLoader(data, batch_size=7)))
    assert np.array_equal(actions, data.actions[:7])


def test_shifted_starts_show_the_way_back():
    data = demonstrations(scene(), perturbed=20, start_noise=(1.0, 0.0, 0.0))
    offsets = OFFSET_SCALE * data.observations[data.perturbed, LAYOUT["ego"][1].index("route_offset")]
    offsets, steering = offsets.reshape(20, -1), data.actions[data.perturbed, 1].reshape(20, -1)
    assert (~data.perturbed).sum() == 80 and len(set(offsets[:, 0])) == 20
    assert 0.5 < abs(offsets[:, 0]).max() <= 1 and (abs(offsets[:, -1]) < 0.3 * abs(offsets[:, 0])).all()
    assert (np.sign(steering[:, 0]) == -np.sign(offsets[:, 0])).all()


def test_more_than_memory_holds_is_refused_at_once():
    with pytest.raises(SettingsError, match="--limit"):
        demonstrations("builtin:train:99999999")


@pytest.mark.filterwarnings("ignore:`.*` is set to None")
@pytest.mark.parametrize("observation", ["vector", "dict"])
def test_minari_replays_the_export(tmp_path, monkeypatch, observation):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    export_minari("olcl/expert-v0", "builtin:train:2", mode="reactive", observation=observation)
    dataset = minari.load_dataset("olcl/expert-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (2, 160)

    env, episode = dataset.recover_environment(), dataset[1]
    env.reset(options=next(iter(dataset.storage.get_episode_metadata([1])))["options"])
    steps = [env.step(action) for action in episode.actions]
    assert [step[1:4] for step in steps] == list(
        zip(episode.rewards, episode.terminations, episode.truncations, strict=True)
    )
    last = episode.observations
    last = {name: part[-1] for name, part in last.items()} if observation == "dict" else last[-1]
    np.testing.assert_equal(steps[-1][0], last)
