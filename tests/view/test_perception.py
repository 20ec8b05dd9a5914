"""Perception changes observations alone, as its settings say."""

import gymnasium as gym
import numpy as np
import pytest
import shapely
from shapely import affinity

from olcl_gym import SceneObservation
from olcl_gym.conventions import ObjectKind
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios import Track
from olcl_gym.wrappers import (
    DropObjects,
    Occlusion,
    PerceptionNoise,
    RecordMetrics,
    VectorDropObjects,
    VectorOcclusion,
    VectorPerceptionNoise,
)
from tests.helpers import scene
from tests.view.test_scene_view import BRAKE, COAST, assert_same, make

PARKED = [Track.straight(x, y) for x in range(-40, 41, 10) for y in (-20, -10, 10, 20)]
STANDING = scene(*PARKED, ego=Track.straight(0, 0, 0))
ALL = SceneObservation(objects=64)


def episode(env, seed=0, action=COAST, steps=60):
    return [env.reset(seed=seed)[0], *(env.step(action)[0] for _ in range(steps))]


def by_id(view, step=-1):
    seen = view["objects_mask"][:, step]
    return dict(zip(view["object_ids"][seen].tolist(), view["objects"][seen, step], strict=True))


def test_noise_has_its_spread_and_the_past_keeps_its_errors():
    true, views = (
        by_id(episode(make(STANDING, ALL))[0]),
        episode(PerceptionNoise(make(STANDING, ALL), 0.5, 0.1, 2)),
    )
    errors = np.array([[by_id(view)[id] - state for id, state in true.items()] for view in views])
    scaled = errors[..., [0, 1, 3, 4, 5]] / [0.5, 0.5, 0.1, 2, 2]
    assert np.cov(scaled.reshape(-1, 5).T) == pytest.approx(np.eye(5), abs=0.1)
    assert abs(scaled.mean()) < 0.05
    assert (
        abs((scaled[1:] * scaled[:-1]).mean()) < 0.05 and abs((scaled[:, 1:] * scaled[:, :-1]).mean()) < 0.05
    )
    np.testing.assert_equal(by_id(views[30], 0), by_id(views[10]))


def test_drops_have_their_chance_and_follow_the_seed():
    env = DropObjects(make(STANDING, ALL), 0.3)
    views = episode(env)
    assert np.mean([len(by_id(view)) for view in views]) == pytest.approx(0.7 * 36, abs=1)
    assert by_id(views[21], -2).keys() == by_id(views[20]).keys() & by_id(views[21]).keys()
    assert_same(episode(env)[-1], views[-1])
    assert (
        by_id(episode(env, None)[-1]).keys() != by_id(views[-1]).keys() != by_id(episode(env, 1)[-1]).keys()
    )


@pytest.mark.parametrize("seed", range(8))
def test_occlusion_is_shapelys(seed):
    rng = np.random.default_rng(seed)
    places, headings = rng.uniform(-35, 35, (60, 2)), rng.uniform(-3, 3, 60)
    sizes, is_vehicle = rng.uniform([1, 1], [10, 3], (60, 2)), rng.random(60) < 0.7
    tracks, boxes = [], []
    for place, heading, size, vehicle in zip(places, headings, sizes, is_vehicle, strict=True):
        kind = ObjectKind.VEHICLE if vehicle else ObjectKind.CYCLIST
        tracks.append(Track.straight(*place, 0, heading, size=(*size, 1.5), kind=kind))
        boxes.append(
            affinity.rotate(shapely.box(*place - size / 2, *place + size / 2), heading, use_radians=True)
        )
    blocks = is_vehicle & ~shapely.contains(boxes, shapely.Point(0, 0))
    visible = []
    for index, box in enumerate(boxes):
        rays = shapely.linestrings([[(0, 0), point] for point in [places[index], *box.exterior.coords]])
        cut = shapely.intersects(rays[:, None], np.array(boxes)[blocks & (np.arange(60) != index)])
        visible.append(not cut.any(axis=1).all())
    view = Occlusion(make(scene(*tracks), ALL)).reset()[0]
    assert 5 < sum(visible) < 55
    assert np.sort(view["objects"][view["objects_mask"][:, -1], -1, 0]) == pytest.approx(
        np.sort(places[visible, 0]), abs=1e-4
    )


@pytest.mark.parametrize("observation", ["vector", "dict", "bev", "scene"])
def test_a_hidden_car_is_as_good_as_absent_in_every_observation(observation):
    lorry, car = Track.straight(12, 0, 10, size=(8, 2.5, 3)), Track.straight(25, 0, 10)
    hidden, absent, shown = (
        episode(make(scene(*others), observation, occlusion=occlusion), steps=3)[-1]
        for others, occlusion in (([lorry, car], True), ([lorry], False), ([lorry, car], False))
    )
    np.testing.assert_equal(hidden, absent)
    with pytest.raises(AssertionError):
        np.testing.assert_equal(hidden, shown)


@pytest.mark.parametrize("mode", ["nonreactive", "reactive"])
def test_the_world_and_the_metrics_stay_true(scenes, mode):
    def outcome(wrap):
        env, steps = wrap(RecordMetrics(make(scenes, "vector", mode=mode))), []
        env.reset(seed=3)
        for _ in range(2):
            while not steps or "metrics" not in steps[-1][-1]:
                steps.append(env.step(BRAKE / 5)[1:])
            steps.append((env.unwrapped.drive().states.tobytes(), env.reset()[1]))
        return steps

    np.testing.assert_equal(
        outcome(lambda env: Occlusion(DropObjects(PerceptionNoise(env)))), outcome(lambda env: env)
    )


def test_vector_wrappers_give_what_single_ones_give(scenes):
    batch = gym.make_vec("olcl/Drive-v0", 3, scenarios=scenes, autoreset_mode="SameStep", max_episode_steps=2)
    batch = VectorOcclusion(VectorDropObjects(VectorPerceptionNoise(batch)))
    single = Occlusion(DropObjects(PerceptionNoise(make(scenes, "vector"))))
    expected = [*episode(single, 7, steps=1), *episode(single, None, steps=1)]
    np.testing.assert_equal([each[2] for each in episode(batch, 5, np.zeros((3, 2)), 3)], expected)
    np.testing.assert_equal(episode(gym.make(single.spec), 7, steps=1), expected[:2])


def test_a_wrong_chance_is_named():
    with pytest.raises(SettingsError, match="from 0 to 1"):
        DropObjects(make(STANDING), 10)
