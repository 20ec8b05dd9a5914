import copy
import dataclasses
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import olcl_gym
from olcl_gym.errors import ScenarioError
from olcl_gym.eval.results import series, traces
from olcl_gym.scenarios import pack_scenarios
from tests.eval.run.samples import ROOT, road, run


def test_compression_is_exact_for_any_bits_and_small_for_smooth_motion():
    bits = np.random.default_rng(0).integers(2**32, size=(500, 3), dtype=np.uint32)
    bits[:6, 0] = np.float32([np.inf, -np.inf, np.nan, -0.0, 3e38, -3e38]).view(np.uint32)
    for count in 0, 1, 2, 500:
        data = series.compress(bits[:count].view(np.float32))
        assert np.array_equal(series.expand(data, count, 3).view(np.uint32), bits[:count])
    with pytest.raises(ValueError, match="shape"):
        series.expand(data[:-1], 500, 3)
    seconds = np.arange(100)[:, None] / 10
    assert len(series.compress(100 + 8 * seconds + seconds**2)) < 120


def test_stored_bytes_keep_their_meaning():
    # Order 2. The bits of 1.0 in zigzag, the 2**23 from there to 2.0, and no surprise in 3.0 and 4.0.
    data = np.uint8([2, 128, 128, 128, 248, 7, 128, 128, 128, 8, 0, 0])
    assert series.expand(data, 4, 1).ravel().tolist() == [1, 2, 3, 4]


def test_a_scenes_digest_stays_what_run_folders_hold():
    scenario = olcl_gym.open_scenarios(ROOT / "tests/released/f5c491f/scenes.olcl")[0]
    stored = "f691d6a01a156eba", "18624024178fb4cf", "845e4cfc43c6ba89", "aa1eedffeb37617d"
    assert traces.digest(scenario) == dict(zip(("tracks", "map", "lights", "route"), stored, strict=True))


def reversed_and_late(view):
    moved = view.logged[::-1][: view.step % 5].copy()
    moved["x"] -= 0.3
    return moved


@pytest.mark.parametrize("traffic", ["faithful", "idm", reversed_and_late])
def test_a_trace_gives_back_every_state_command_and_plan(traffic):
    scenario = max(olcl_gym.open_scenarios("builtin:test:6"), key=lambda each: len(each.tracks.ids))
    settings = {"mode": "reactive", "action": "trajectory", "terminate_on": (), "record": True}
    env = gym.make("olcl/Drive-v0", scenarios=scenario, traffic=traffic, **settings).unwrapped
    env.reset(seed=0)
    for step in range(47):
        env.step(np.linspace((0.2, 0, 0), (10, step / 20, 0.1), 40, dtype=np.float32))
    driven = env.drive()
    stored = traces.replay(traces.record(driven), scenario)
    for name in "ego", "states", "frame_starts", "commands", "planned":
        assert np.array_equal(getattr(stored, name), getattr(driven, name)), name
    assert stored.plans.starts.tolist() == list(range(10, 57, 5))


def test_a_drive_is_shown_without_the_engine_and_a_table_without_numba(tmp_path):
    run("idm", road(0), out=tmp_path)
    script = f"""if True:
        import sys, olcl_gym
        results = olcl_gym.load_run({str(tmp_path)!r})
        assert results.ok and len(results.episodes) == 6 and "numba" not in sys.modules
        assert results.drive("idm", "reactive", "road-0").last_step == 90
        assert not {{"olcl_gym.sim.step", "olcl_gym.eval.run"}} & set(sys.modules)"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.fixture(scope="module")
def crossing():
    scenario = next(each for each in olcl_gym.open_scenarios("builtin") if len(each.lights.lane_ids))
    return scenario, run("brake", scenario, modes="nonreactive", metrics="ade")


@pytest.mark.parametrize(
    ("part", "field", "where", "named"),
    [
        ("tracks", "position", np.s_[1:, 11:80], "tracks"),
        ("tracks", "size", np.s_[1:, 40], "tracks"),
        ("road_map", "points", np.s_[1], "map"),
        ("lights", "stop_points", np.s_[0], "lights"),
        ("route", "points", np.s_[-1], "route"),
    ],
)
def test_a_drive_is_refused_in_a_scene_that_changed_anywhere(crossing, part, field, where, named):
    scenario, results = copy.deepcopy(crossing[0]), crossing[1]
    values = getattr(getattr(scenario, part), field)[where]
    values += values != 0
    with pytest.raises(ScenarioError, match=f"scenario's {named} changed"):
        results.drive("brake", "nonreactive", scenario.id, scenarios=scenario)


def test_a_packed_or_retagged_scene_is_the_same_scene(crossing, tmp_path):
    scenario, results = crossing
    pack_scenarios(dataclasses.replace(scenario, tags=("other",)), tmp_path / "a.olcl")
    assert results.drive("brake", "nonreactive", scenario.id, scenarios=tmp_path / "a.olcl").last_step == 90
