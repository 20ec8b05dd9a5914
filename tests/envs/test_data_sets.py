"""Drawing from whole data sets: ready stores, reuse, weights and threads."""

import multiprocessing
from collections import Counter

import gymnasium as gym
import numpy as np
import pytest

import olcl_gym  # noqa: F401
from olcl_gym.engine import scene_pool, threads
from olcl_gym.errors import SettingsError
from olcl_gym.metrics import FAMILIES
from olcl_gym.scenarios import open_scenarios, pack_scenarios
from olcl_gym.scenarios.layout import blocks, build
from olcl_gym.sim import prepare
from tests.helpers import scene

EVERYTHING = {"mode": "reactive", "reward": "progress", "metrics": FAMILIES, "start_noise": (0.5, 0.05, 1)}


@pytest.fixture(scope="module")
def store(scenes, tmp_path_factory):
    path = tmp_path_factory.mktemp("store") / "scenes.olcl"
    pack_scenarios(scenes, path)
    return path


def results_of(scenarios, num_envs=4, steps=120, **settings):
    envs = gym.make_vec("olcl/Drive-v0", num_envs, scenarios=scenarios, **settings)
    actions = np.random.default_rng(0).normal(0, [0.3, 0.03], (200, steps, 2))[:num_envs]
    results = [envs.reset(seed=0), *(envs.step(action) for action in actions.swapaxes(0, 1))]
    envs.close()
    return results


def comparable(result):
    """A result as nested tuples, dicts and bytes, which compare exactly."""
    if isinstance(result, dict):
        return {name: comparable(value) for name, value in result.items()}
    if isinstance(result, tuple) or getattr(result, "dtype", None) == np.dtype(object):
        return tuple(map(comparable, result))
    return result.tobytes() if isinstance(result, np.ndarray) else result


def ids_drawn(env, count):
    return [env.reset()[1]["scenario_id"] for _ in range(count)]


def test_a_store_is_driven_in_place_and_gives_what_its_scenes_do(scenes, store, monkeypatch):
    expected = results_of(scenes, **EVERYTHING)
    monkeypatch.setattr(prepare, "lay_out", None)
    np.testing.assert_equal(results_of(store, **EVERYTHING), expected)
    chosen = open_scenarios(store)[::-1].filter(ids=[scenes[1].id, scenes[4].id])
    assert set(results_of(chosen)[-1][4]["scenario_id"]) <= {scenes[1].id, scenes[4].id}


def test_a_small_cache_changes_no_result(scenes):
    np.testing.assert_equal(results_of(scenes, cache_mb=0, **EVERYTHING), results_of(scenes, **EVERYTHING))


def test_a_damaged_block_is_laid_out_anew(scenes, store, tmp_path):
    content, rng = bytearray(store.read_bytes()), np.random.default_rng(0)
    for entry in open_scenarios(store).parts[0].index.entries:
        content[int(entry["block_offset"]) + rng.integers(int(entry["block_size"]))] ^= 1 << rng.integers(8)
    (tmp_path / "damaged.olcl").write_bytes(content)
    np.testing.assert_equal(results_of(tmp_path / "damaged.olcl"), results_of(scenes))


def test_a_forged_block_is_refused_or_else_safe_to_drive(scenes):
    """Each has a right checksum. With NUMBA_BOUNDSCHECK=1, any index that got through would raise."""
    original, rng, accepted = blocks.to_block(build.lay_out(scenes[0])), np.random.default_rng(0), 0
    mission = int(np.frombuffer(original, np.int64)[-2])
    env = gym.make("olcl/Drive-v0", scenarios=scenes[0], terminate_on=(), **EVERYTHING).unwrapped
    for trial in range(600):
        block = np.frombuffer(bytearray(original), np.uint8)
        start, size = [(0, 320), (mission, 160), (0, len(block) - 16)][trial % 3]
        block.view(np.int32)[(start + rng.integers(size)) // 4] = rng.choice(
            [-1, 0, 70_000, 2**31 - 1, 0x7F800000]
        )
        block.view(np.int64)[-1] = blocks._checksum(block.view(np.int64))
        if layout := blocks.from_block(block):
            accepted += 1
            env.reset(seed=0)
            env.simulator.load(0, prepare.Scene(scenes[0], *layout, layout.mission.own_start))
            env.simulator.reset()
            for _ in range(80 if trial % 5 == 0 else 0):
                env.simulator.step(np.array([[-0.3, 0.01]]))
    assert 100 < accepted < 450


def test_a_drawn_scene_is_reused(scenes):
    env = gym.make("olcl/Drive-v0", scenarios=scenes, episodes_per_scene=3)
    plain = gym.make("olcl/Drive-v0", scenarios=scenes)
    for _ in range(2):  # a seed starts afresh
        drawn, expected = (
            [each.reset(seed=0)[1]["scenario_id"], *ids_drawn(each, 13)] for each in (env, plain)
        )
        assert drawn == np.repeat(expected, 3)[:14].tolist()


def test_weights_set_the_chances_and_can_change():
    env = gym.make("olcl/Drive-v0", scenarios=[scene(id=name) for name in "abc"])
    env.reset(seed=0)
    for weights, expected in ([3, 0, 1], [0.75, 0, 0.25]), ({"b": 2.0}, [0, 1, 0]), (None, [1 / 3] * 3):
        env.unwrapped.set_scenario_weights(weights)
        counts = Counter(ids_drawn(env, 2000))
        assert [counts[name] / 2000 for name in "abc"] == pytest.approx(expected, abs=0.04)
        assert all(counts[name] == 0 for name, share in zip("abc", expected, strict=True) if not share)
    for weights in [1, 2], [0, 0, 0], [1, -1, 1], [1, np.nan, 1], ["a", "b", "c"]:
        with pytest.raises(SettingsError, match=r"one number for each|finite and at least 0"):
            env.unwrapped.set_scenario_weights(weights)


def test_weights_change_through_sb3s_wrappers():
    pytest.importorskip("stable_baselines3")
    from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

    from olcl_gym.agents.sb3 import DriveVecEnv

    env = VecNormalize(VecMonitor(DriveVecEnv(4, [scene(id=name) for name in "abc"], max_episode_steps=1)))
    env.reset()
    for name, change in (
        ("a", env.set_scenario_weights),
        ("c", lambda to: env.env_method("set_scenario_weights", to)),
    ):
        change({name: 1})
        env.step(np.zeros((4, 2)))
        assert {info["scenario_id"] for info in env.step(np.zeros((4, 2)))[3]} == {name}


@pytest.mark.parametrize("autoreset", ["NextStep", "SameStep"])
def test_results_depend_on_neither_threads_nor_batch_size(store, monkeypatch, autoreset):
    monkeypatch.setattr(threads, "usable_cores", lambda: 8)
    settings = {"autoreset_mode": autoreset, **EVERYTHING}
    alone = results_of(store, 170, **settings)
    assert comparable(tuple(results_of(store, 170, threads=5, **settings))) == comparable(tuple(alone))
    for few, many in zip(results_of(store, 3, **settings)[1:], alone[1:], strict=True):
        np.testing.assert_equal(few[:4], [part[:3] for part in many[:4]])


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_a_threaded_env_steps_on_after_a_fork(scenes):
    envs = gym.make_vec("olcl/Drive-v0", 128, scenarios=scenes, threads=2)
    envs.reset(seed=0)
    envs.step(np.zeros((128, 2)))
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(envs.step(np.ones((128, 2)))[0]), daemon=True)
    child.start()
    np.testing.assert_equal(results.get(timeout=60), envs.step(np.ones((128, 2)))[0])
    child.join()


def test_an_env_that_mostly_reads_files_says_once_how_to_pack_them(data, monkeypatch):
    monkeypatch.setattr(scene_pool, "PACK_AFTER", 0.0)
    env = gym.make("olcl/Drive-v0", scenarios=data / "womd" / "scenarionet", cache_mb=0)
    with pytest.warns(UserWarning, match="olcl scenarios pack") as caught:
        ids_drawn(env, 60)
    assert len(caught) == 1


def test_an_open_env_outlives_the_replacement_of_its_store(scenes, tmp_path):
    path = tmp_path / "scenes.olcl"
    pack_scenarios(scenes, path)
    env = gym.make("olcl/Drive-v0", scenarios=path).unwrapped
    env.reset(seed=0)
    pack_scenarios([scene()], path, overwrite=True)
    for seed in range(4):
        _, info = env.reset(seed=seed)
        assert env.drive().scenario.id == info["scenario_id"]
        assert info["scenario_id"] in {each.id for each in scenes}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("threads", 2.0),
        ("threads", None),
        ("cache_mb", "2GB"),
        ("cache_mb", float("nan")),
        ("terminate_on", True),
        ("episodes_per_scene", None),
        ("episodes_per_scene", 2**70),
    ],
)
def test_a_bad_argument_is_named(name, value):
    with pytest.raises(SettingsError, match=name):
        gym.make_vec("olcl/Drive-v0", 2, **{name: value})
