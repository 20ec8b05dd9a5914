"""The backend against Waymax's own loop, and against the built-in engine."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env

import olcl_gym
from olcl_gym.errors import SettingsError
from olcl_gym.metrics import measure, select
from olcl_gym.scenarios import Track
from olcl_gym.scenarios.assemble import assemble
from olcl_gym.wrappers import RecordMetrics
from tests.backends.waymax.scenes import constant, drives, path_of, require_waymax, road
from tests.helpers import TIME, along_x, scene

require_waymax()
# ruff: noqa: E402

import jax
from waymax import agents, config, datatypes, dynamics, env

from olcl_gym.backends.waymax import to_state
from olcl_gym.backends.waymax.stepping import step_egos
from olcl_gym.backends.waymax.traffic import step_traffic


def expert(simulator):
    return simulator.expert_actions()


def table(episodes, *names):
    return pd.DataFrame([measure(drive, select(names)) for drive in episodes])


def own_loop(scenario, action, steps, actors=(), metrics=()):
    """Waymax's usual loop on the whole scene. Yields each step's objects and metrics."""
    state = to_state(scenario, len(scenario.tracks.ids) + 2)
    settings = config.EnvironmentConfig(state.num_objects, metrics=config.MetricsConfig(metrics))
    model = dynamics.InvertibleBicycleModel(normalize_actions=True)
    simulator = env.PlanningAgentEnvironment(model, settings, actors, [None] * len(actors))
    state, step, score = jax.jit(simulator.reset)(state), jax.jit(simulator.step), jax.jit(simulator.metrics)
    for _ in range(steps):
        state = step(state, datatypes.Action(data=np.float32(action), valid=np.ones(1, bool)))
        now = jax.tree.map(lambda part: np.asarray(part)[:, 0], state.current_sim_trajectory)
        yield now, {name: float(result.value) for name, result in score(state).items()}


@pytest.mark.parametrize("traffic", [None, {}, {"desired_vel": 8.0}], ids=["replay", "stock", "slower"])
def test_the_world_moves_as_in_waymaxs_own_loop(real_set, traffic):
    scenario = next(one for one in real_set if 25 < len(one.tracks.ids) < 38)
    # As in Waymax's own data, the scene is far from (-1, -1), where it keeps absent objects.
    scenario = assemble("moved", scenario.tracks, scenario.road_map, scenario.lights, origin=(-300, 0, 0))
    actors, settings = [], {}
    if traffic is not None:
        present = lambda state: state.current_sim_trajectory.valid[:, 0] & ~state.object_metadata.is_sdc  # noqa: E731
        actors, settings = (
            [agents.IDMRoutePolicy(present, **traffic)],
            {"mode": "reactive", "traffic": traffic or "stock"},
        )
    (drive,) = drives([scenario], "waymax", constant(0.1, 0.02), 30, **settings)
    for step, (now, _) in enumerate(own_loop(scenario, (0.1, 0.02), 30, actors), 11):
        ours = np.sort(np.append(drive.ego[step], drive.frame(step)), order="track")
        np.testing.assert_array_equal(ours["track"], np.flatnonzero(now.valid))
        np.testing.assert_allclose(ours["x"], now.x[now.valid], atol=0.002)
        np.testing.assert_allclose(ours["y"], now.y[now.valid], atol=0.002)


@pytest.mark.parametrize("policy", ["expert", "zero", "random"])
def test_recorded_controls_give_the_same_drives_on_both_backends(real_set, policy):
    rng, recorded = np.random.default_rng(0), []

    def record(simulator):
        noise = rng.normal(0, [0.5, 0.1], (len(real_set), 2)) * (policy == "random")
        recorded.append(expert(simulator) if policy == "expert" else noise)
        return recorded[-1]

    ours, theirs = drives(real_set, "builtin", record), drives(real_set, "waymax", lambda _: recorded.pop(0))
    gaps = [
        np.hypot(a.ego["x"] - b.ego["x"], a.ego["y"] - b.ego["y"]).max()
        for a, b in zip(ours, theirs, strict=True)
    ]
    agree = (table(ours, "collision", "offroad") == table(theirs, "collision", "offroad")).mean()
    assert max(gaps) < 0.15 and agree.min() >= 0.98


def test_waymaxs_metrics_equal_its_recorded_verdicts(real_set, data):
    expected = pd.read_csv(data / "expected" / "waymax_verdicts.csv", dtype={"scenario_id": str})
    expected = expected[expected["policy"] == "constant_velocity"].set_index("scenario_id")
    expected = expected.loc[[scenario.id for scenario in real_set]]
    got = table(drives(real_set, "waymax", constant(0, 0)), "waymax", "collision", "offroad").set_index(
        expected.index
    )
    np.testing.assert_array_equal(got["waymax_overlap"], expected["first_overlap_step"].notna())
    np.testing.assert_array_equal(got["waymax_offroad"], expected["first_offroad_step"].notna())
    np.testing.assert_allclose(got["waymax_log_divergence"], expected["ade"], atol=0.005)
    assert got["waymax_sdc_progression"].isna().all()  # these scenes come without paths
    differs = (got["collision"] != got["waymax_overlap"]) | (got["offroad"] != got["waymax_offroad"])
    assert differs.mean() <= 0.02


def test_waymaxs_metrics_equal_those_of_its_own_loop():
    scenario = road("routed", [Track.straight(28, 2)], route=[(-50, 0), (300, 0)])
    names = [metric.name.removeprefix("waymax_") for metric in select(["waymax"])]
    steps = pd.DataFrame([values for _, values in own_loop(scenario, (0.1, 0.02), 80, metrics=tuple(names))])
    got = table(drives([scenario], "builtin", constant(0.1, 0.02)), "waymax").iloc[0]
    expected = steps.mean()
    expected[["overlap", "offroad"]] = steps[["overlap", "offroad"]].max()
    expected["sdc_progression"] = steps["sdc_progression"].iloc[-1]
    assert (expected.drop("kinematic_infeasibility") > 0).all()
    np.testing.assert_allclose(got, expected[names], atol=0.01)


def test_waymaxs_offroad_is_missing_without_edges_and_jumps_are_infeasible():
    bare = olcl_gym.make_scenario("bare", Track.straight(0, 0, 10))
    got = table(drives([bare], "waymax", constant(0.5, 0, 0), action="delta"), "waymax").iloc[0]
    assert np.isnan(got["waymax_offroad"])
    assert got["waymax_kinematic_infeasibility"] == pytest.approx(1 / 80)  # from 10 to 30 m/s, once


def test_default_traffic_is_sane_on_the_real_set(real_set):
    logged = table(drives(real_set, "waymax", expert, mode="reactive"), "collision", "traffic_ade")
    assert logged["collision"].sum() == 0 and logged["traffic_ade"].mean() < 0.05
    braking = table(
        drives(real_set, "waymax", constant(-0.5, 0), mode="reactive"), "collision", "traffic_ade"
    )
    assert braking["collision"].mean() < 0.05 and braking["traffic_ade"].mean() < 1


def test_a_fast_follower_stops_although_its_log_ends():
    follower = Track.straight(-60, 0, 20, valid=np.arange(91) <= 38)
    (drive,) = drives([road("ends", [follower], speed=3)], "waymax", constant(-1, 0), mode="reactive")
    assert table([drive], "collision")["collision"][0] == 0
    assert path_of(drive, 1)["vx"][-1] < 0.5


def test_a_queue_forms_in_a_crowded_scene_and_catches_up_afterwards():
    far = [Track.straight(7 * place, 80) for place in range(150)]
    scenario = road("queue", far + [Track.straight(-12 * place, 0, 8) for place in range(1, 16)], speed=8)
    stop_and_go = lambda simulator: np.float32([[-1 if simulator.world.envs["step"][0] < 45 else 0.6, 0]])  # noqa: E731
    (drive,) = drives([scenario], "waymax", stop_and_go, mode="reactive")
    queue = np.array([path_of(drive, track)["x"] for track in range(151, 166)])
    assert {len(drive.frame(step)) for step in range(91)} == {165}
    assert -np.diff(queue, axis=0).max() > 4.5
    speed = path_of(drive, 151)["vx"]
    assert speed.min() < 2 and 8 < speed[-1] <= 10.01


def test_stock_traffic_is_the_same_when_an_accelerator_steps_envs_together(monkeypatch):
    def queue(count, **more):
        return road(
            f"{count}", [Track.straight(-12 * (1 + place), 0, 8, **more) for place in range(count)], **more
        )

    scenes, settings = [queue(2), queue(45), queue(3, steps=16)], {"mode": "reactive", "traffic": "stock"}
    in_turn = drives(scenes, "waymax", constant(-0.5, 0.01), 12, **settings)
    compiled = step_traffic._cache_size()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("olcl_gym.backends.waymax.traffic.STOCK_GROUP", 2)
    together = drives(scenes, "waymax", constant(-0.5, 0.01), 12, **settings)
    assert step_traffic._cache_size() == compiled + 1
    assert abs(path_of(in_turn[0], 1)["vx"][-1] - 8) > 0.5  # the traffic has left its log
    for one, other in zip(in_turn, together, strict=True):
        for part in "ego", "states":
            np.testing.assert_allclose(getattr(one, part).tolist(), getattr(other, part).tolist(), atol=1e-4)


@pytest.mark.parametrize("traffic", ["faithful", "stock"])
def test_traffic_that_is_logged_to_the_end_never_vanishes(traffic):
    others = [Track.straight(30, 0, 8), Track.straight(-15, 0, 10)]
    (drive,) = drives([road("stays", others)], "waymax", constant(-0.1, 0), mode="reactive", traffic=traffic)
    assert [len(path_of(drive, track)) for track in (1, 2)] == [81, 81]


def test_nobody_appears_inside_the_ego_or_brakes_for_one_on_a_bridge():
    arrival = Track.straight(-15, 0, 8, valid=np.arange(91) >= 50)
    below = Track(np.column_stack([np.arange(91) - 30.0, np.zeros(91), np.full(91, -6.0)]))
    (drive,) = drives([road("levels", [arrival, below])], "waymax", constant(-0.5, 0), mode="reactive")
    assert table([drive], "collision")["collision"][0] == 0
    assert path_of(drive, 2)["x"][-1] == 60


@pytest.mark.parametrize(("mode", "step"), [("nonreactive", step_egos), ("reactive", step_traffic)])
def test_one_compilation_serves_every_scene(data, mode, step):
    sources = [
        "builtin",
        data / "nuscenes",
        *(data / "womd" / name for name in ("scenarionet", "scenarionet_other")),
    ]
    envs, seen = gym.make_vec("olcl/Waymax-v0", 5, scenarios=sources, mode=mode), set()
    before = step._cache_size()
    ids = [scenario.id for source in (sources[1], sources[3]) for scenario in olcl_gym.open_scenarios(source)]
    for chosen in [None] * 5 + [ids[:5], ids[-5:]] + [None] * 5:
        seen |= set(envs.reset(seed=len(seen), options={"scenario": chosen})[1]["scenario_id"])
        assert np.isfinite(envs.step(np.zeros((5, 2)))[0]).all()
    assert len(seen) >= 50 and step._cache_size() == before + 1


@pytest.mark.parametrize("action", ["delta", "state"])
@pytest.mark.parametrize("mode", ["open_loop", "nonreactive"])
def test_experts_of_waymaxs_action_kinds_retrace_the_log(action, mode):
    single = RecordMetrics(gym.make("olcl/Waymax-v0", action=action, mode=mode, terminate_on=()))
    check_env(single.unwrapped, skip_render_check=True)
    single.reset(seed=3)
    info = {}
    while "metrics" not in info:
        _, reward, *_, info = single.step(single.unwrapped.expert_action())
    if mode == "nonreactive":
        assert info["metrics"]["ade"] < 1e-3
    else:
        assert reward == pytest.approx(0, abs=1e-4) and info["metrics"]["ade"] < 1e-3
        assert single.unwrapped.drive().plans.source == "control" and np.isnan(
            info["metrics"]["action_error"]
        )


def test_an_ego_that_starts_in_reverse_rolls_back_and_does_not_flip():
    scenario = scene(ego=along_x(-3 * TIME))
    (drive,) = drives([scenario], "waymax", constant(-1 / 6, 0.1), 10)  # braking at 1 m/s², steering left
    assert drive.ego[["x", "vx", "heading"]][-1].tolist() == pytest.approx((-2.5, -2, -0.075), abs=0.01)


def test_a_delta_is_in_the_egos_frame():
    (drive,) = drives([road("square")], "waymax", constant(1 / 6, 0, 0.5), 4, action="delta")
    np.testing.assert_allclose(
        drive.ego[["x", "y"]][11:].tolist(), [(1, 0), (1, 1), (0, 1), (0, 0)], atol=1e-5
    )
    assert np.abs(drive.ego["heading"]).max() <= np.pi + 1e-6


@pytest.mark.parametrize(
    ("traffic", "message"),
    [({"speed": 3}, "desired_vel"), ({"desired_vel": 0}, "above 0"), ({"delta": "4"}, "number")],
)
def test_bad_idm_arguments_are_refused(traffic, message):
    with pytest.raises(SettingsError, match=message):
        gym.make("olcl/Waymax-v0", traffic=traffic)
