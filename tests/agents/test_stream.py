import gc
import weakref

import gymnasium as gym
import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from olcl_gym import SceneObservation
from olcl_gym.agents.training import demonstrations
from olcl_gym.errors import ScenarioError, SettingsError
from olcl_gym.scenarios import Feature, FeatureKind, Track, pack_scenarios, viewpoints
from tests.helpers import TIME, along_x, road, scene

PLANS = {"action": "trajectory", "plan_steps": 40}


def whole(scenarios, **arguments):
    """One pass as one batch, in the order of scenes and steps."""
    (batch,) = DataLoader(demonstrations(scenarios, stream=True, batch_size=1024, **arguments), None)
    order = np.lexsort([batch["step"], batch["scene"]])
    return torch.utils._pytree.tree_map(lambda part: part.numpy()[order], batch)


def visits(batches):
    return [
        pair
        for batch in batches
        for pair in zip(batch["scene"].tolist(), batch["step"].tolist(), strict=True)
    ]


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"observation": "dict", "action": "discrete"},
        {"observation": "scene", "action": "trajectory", "rear_axle": True, "candidates": 2},
        {"observation": lambda view: view["route"][:, 5], "start_step": 60},
        {"observation": "bev", "start_step": 80},
    ],
    ids=["vector", "dict", "scene", "function", "bev"],
)
def test_examples_are_the_steps_of_an_open_loop_env(scenes, settings):
    batch = whole(scenes[1], **settings)
    env = gym.make("olcl/Drive-v0", scenarios=scenes[1], mode="open_loop", **settings)
    observation, _ = env.reset()
    for index, action in enumerate(batch["action"]):
        seen = torch.utils._pytree.tree_map(lambda part, index=index: part[index], batch["observation"])
        torch.testing.assert_close(
            (seen, action), (observation, env.unwrapped.expert_action()), check_dtype=False, atol=1e-4, rtol=0
        )
        observation, _, _, ended, _ = env.step(action)
    assert ended


def test_an_example_knows_whether_the_log_has_stopped_for_a_sign():
    sign = Feature(FeatureKind.STOP_SIGN, [(17, -3)], leads_to=[1])
    lanes = [Feature(FeatureKind.LANE_STREET, ends) for ends in ([(-100, 0), (17, 0)], [(17, 0), (700, 0)])]
    braking = np.minimum(TIME, 5)
    stopping = scene(ego=along_x(6 * braking - 0.6 * braking**2), features=[*lanes, sign, *road()[1:]])
    signs = whole(stopping, observation="dict")["observation"]["stop_sign"]
    np.testing.assert_array_equal(
        signs[:, -1], demonstrations(stopping, observation="dict").observations["stop_sign"][:, -1]
    )
    assert not signs[:40, -1].any() and signs[55:, -1].all()


@pytest.mark.parametrize("observation", ["vector", "scene"])
@pytest.mark.parametrize("rear_axle", [False, True])
def test_masks_and_the_futures_of_others_in_closed_form(observation, rear_axle):
    leaving = along_x(20 + 12 * TIME, 3.0, valid=TIME < 3.05, size=(6, 2, 1.5))
    batch = whole(
        scene(Track.straight(60, 0, 10), leaving),
        observation=observation,
        others=3,
        action="trajectory",
        plan_steps=4,
        plan_dt=1.0,
        rear_axle=rear_axle,
    )
    assert batch["action_mask"][[0, 40, 41, 70, 71]].sum(axis=1).tolist() == [4, 4, 3, 1, 0]
    assert batch["others_mask"][0].sum(axis=1).tolist() == [3, 4, 0]
    lever = rear_axle * 4.5 * 1.461 / 5.176
    np.testing.assert_allclose(
        batch["others"][0, 0, :3], [[x + lever, 3, 0] for x in (32, 44, 56)], atol=1e-3
    )
    np.testing.assert_allclose(batch["others"][50, 0, :3, 0], np.array([70, 80, 90]) + lever, atol=1e-3)
    assert batch["others_sizes"][0, :, 0].tolist() == [6, 4.5, 0]
    assert not batch["others"][~batch["others_mask"]].any()


@pytest.mark.parametrize("speed", [0, 3, 12, 30])
def test_a_car_can_drive_the_way_back_from_any_step(speed):
    batch = whole(
        scene(ego=Track.straight(0, 0, speed)),
        perturbed=3,
        start_noise=(1, 0.15, 1),
        observation="scene",
        **PLANS,
    )
    assert np.bincount(batch["step"][batch["perturbed"]])[10:].tolist() == [3] * 80
    shifted = batch["perturbed"]
    plans, ego = batch["action"][shifted], batch["observation"]["ego"][shifted]
    moves = np.diff(plans, axis=1, prepend=np.zeros_like(plans[:, :1]))
    strides, middle = np.hypot(moves[..., 0], moves[..., 1]), plans[..., 2] - moves[..., 2] / 2
    slips = moves[..., 1] * np.cos(middle) - moves[..., 0] * np.sin(middle)
    accelerations = np.diff(strides / 0.1, axis=1, prepend=ego[:, :1]) / 0.1
    assert abs(slips).max() < 3e-3 and (moves[..., 0] > -1e-4).all()
    assert abs(accelerations).max() < 3 and abs(moves[..., 2] * strides / 0.01).max() < 2.5
    assert (abs(moves[..., 2]) <= 0.1 * strides + 1e-4).all()

    x, y, cos, sin = batch["observation"]["route"][shifted, 0].T
    before, after = x * sin - y * cos, (plans[:, -1, 1] - y) * cos - (plans[:, -1, 0] - x) * sin
    assert 0.9 < abs(before).max() <= 1.001
    assert abs(after - (0 if speed else before)).max() < 0.15


def test_shifted_commands_steer_back():
    batch = whole(scene(), perturbed=1, start_noise=(1, 0, 0), observation="scene")
    to_route = batch["observation"]["route"][batch["perturbed"], 0, 1]
    assert (np.sign(batch["action"][batch["perturbed"], 1]) == np.sign(to_route)).all()


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
def test_workers_share_a_store_without_repeats_in_a_seeded_order(scenes, tmp_path):
    pack_scenarios(scenes, tmp_path / "scenes.olcl")

    def loader(seed):
        data = demonstrations(
            tmp_path / "scenes.olcl", seed=seed, stream=True, batch_size=50, scenes_in_memory=2
        )
        return DataLoader(data, batch_size=None, num_workers=2)

    twice = loader(1)
    first, second = visits(twice), visits(twice)
    assert sorted(first) == sorted(second) == [(index, step) for index in range(6) for step in range(10, 90)]
    assert first == visits(loader(1)) and first != second and first != visits(loader(2))
    assert len({index for index, _ in first[:10]}) == 2


def test_every_viewpoint_is_served_as_its_own_ego():
    batch = whole(viewpoints(scene(Track.straight(30, 0, 7))), observation="scene", **PLANS)
    np.testing.assert_allclose(batch["action"][[0, 80], -1, 0], [40, 28], atol=1e-3)
    np.testing.assert_allclose(batch["observation"]["objects"][[0, 80], 0, -1, 0], [30, -30], atol=1e-3)


def test_scenes_are_let_go_as_the_stream_moves_on():
    view = SceneObservation(lanes=2)
    data = demonstrations(
        "builtin:train:12", stream=True, batch_size=80, scenes_in_memory=2, observation=view
    )
    alive = weakref.WeakSet()
    for _ in data:
        alive |= {each.scenario for each in data.scenes}
    gc.collect()
    assert len(alive) == 2


def test_an_unreadable_scene_is_named_once_and_skipped(scenes, tmp_path):
    pack_scenarios(scenes[:1], tmp_path / "a.olcl")
    (tmp_path / "b.json").write_text("{")
    data = demonstrations([tmp_path / "a.olcl", tmp_path / "b.json"], stream=True)
    with pytest.warns(UserWarning, match="b.json"):
        assert len(visits(data)) == 80
    assert len(visits(data)) == 80
    with pytest.raises(ScenarioError, match=r"b\.json"):
        list(demonstrations(tmp_path / "b.json", stream=True))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"others": 4}, "stream=True"),
        ({"perturbed": 0.5, "stream": True}, "whole number"),
        ({"batch_size": 0, "stream": True}, "batch_size"),
        ({"replan_every": 0.5, "stream": True}, "no use for replan_every"),
        ({"observation": "lidar", "stream": True}, "Unknown observation"),
    ],
)
def test_a_mistake_is_explained_at_once(arguments, message):
    with pytest.raises(SettingsError, match=message):
        demonstrations("builtin:train:1", **arguments)
