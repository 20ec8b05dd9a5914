"""The live env, with the bridge in a real process under the evaluator double."""

import math
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from olcl_gym.agents.baselines import baseline
from olcl_gym.backends.bench2drive import rig
from olcl_gym.conventions import START_STEP, FeatureKind, LightState, ObjectKind
from olcl_gym.errors import SettingsError
from olcl_gym.wrappers import ClosedLoopReactive, OpenLoopReplay, RecordMetrics, TensorBoardMetrics
from tests.backends.bench2drive import town
from tests.backends.bench2drive.driving import drive

CAMERA = rig.mounted(rig.CAMERA, "left", yaw=-60, width=32, height=16, fov=90)
SMALL_RIG = [CAMERA, rig.mounted(rig.LIDAR, "lidar"), *rig.INSTRUMENTS]


def test_idm_waits_at_a_red_light_and_then_turns_left(make):
    idm = baseline("idm")
    env = RecordMetrics(ClosedLoopReactive(make(**idm.env_settings, metrics=["carla"])))
    info = drive(env, idm.attach(env), town.LIGHT)
    assert (info["record"]["status"], info["terminated"], info["is_success"]) == ("Completed", True, True)
    metrics, episode = info["metrics"], env.unwrapped.drive()
    assert (metrics["carla_driving_score"], metrics["offroad"], metrics["red_light"]) == (100, 0, 0)
    assert metrics["progress"] > 0.97 and math.isnan(metrics["ade"])  # there is no log to compare with

    green = START_STEP + 100  # the light changes at tick 200
    assert set(episode.scene.light_states[green - 1]) == {LightState.STOP}
    assert set(episode.scene.light_states[green]) == {LightState.GO}
    x, y = episode.scenario.origin[:2, None] + [episode.ego["x"], episode.ego["y"]]
    assert town.JUNCTION_X - 10 < x[green] < town.JUNCTION_X - 2.45  # its nose is behind the line
    assert (x[-1], episode.ego["heading"][-1]) == pytest.approx(
        (140 + town.TURN_RADIUS, math.pi / 2), abs=0.3
    )
    assert y[-1] > 72


def test_actors_and_map_are_in_our_frame(recorded):
    _, episode = recorded
    scenario, origin = episode.scenario, episode.scenario.origin
    assert origin == pytest.approx([115, town.LANE_Y, 0.75], abs=0.01)
    assert {"type:T_Junction", "traffic_signs"} <= set(scenario.tags)

    car, walker, cone = episode.frame(START_STEP + 5)  # the debris lies flat, and is no obstacle
    assert [each["kind"] for each in (car, walker, cone)] == [
        ObjectKind.VEHICLE,
        ObjectKind.PEDESTRIAN,
        ObjectKind.OTHER,
    ]
    assert (car["y"], abs(car["heading"]), car["length"], car["width"]) == pytest.approx(
        (3.5, math.pi, 4.9, 1.84)
    )
    assert car["vx"] == pytest.approx(-4.8, abs=0.1)
    assert (walker["y"], walker["vx"]) == pytest.approx((44.5 - town.LANE_Y, 1.0))

    road = scenario.road_map
    lines = {
        kind: [road.polyline(f) + origin for f in np.flatnonzero(road.kinds == kind)]
        for kind in set(road.kinds)
    }
    assert len(lines[FeatureKind.LANE_STREET]) == 10
    assert road.speed_limits[0] == pytest.approx(30 / 3.6)
    assert len(lines[FeatureKind.LINE_BROKEN_YELLOW]) == 3  # one for each road, though two lanes share it
    (edge,) = lines[FeatureKind.EDGE_BOUNDARY]
    beside = edge[(105 < edge[:, 0]) & (edge[:, 0] < 135)]
    assert np.abs(beside[:, 1] - 50) == pytest.approx(3.5 + 0.5, abs=0.11)  # the lane and its shoulder
    assert (
        np.diff(beside[beside[:, 1] < 50, 0]) > 0
    ).sum() >= 2  # eastwards on the south side: road on the left
    # The stop sign stands by the southbound lane, and applies where that lane enters the junction.
    assert lines[FeatureKind.STOP_SIGN][0][0, :2] == pytest.approx([150.25, 62], abs=0.01)
    assert scenario.route.points[-1, 1] + origin[1] > 250  # on past the goal


@pytest.mark.parametrize("curvature", [0.04, -0.04])
def test_controls_give_the_acceleration_and_curvature_asked_for(make, curvature):
    env = make()
    env.reset(options={"scenario": town.TURN})
    for step in range(42):
        env.step([1.2 / 6, (step >= 20) * curvature / 0.3])
    ego = env.unwrapped.drive().ego[-11:]
    speed = np.hypot(ego["vx"], ego["vy"])
    assert speed[-1] - speed[0] == pytest.approx(1.2, rel=0.05)
    turned = (ego["heading"][-1] - ego["heading"][0]) / np.hypot(np.diff(ego["x"]), np.diff(ego["y"])).sum()
    assert turned == pytest.approx(curvature, rel=0.1)


def test_sensors_and_pedals_run_at_twenty_hertz(make):
    env = make(observation="sensors", action="pedals", sensors=SMALL_RIG)
    first, _ = env.reset(options={"scenario": town.TURN})
    assert first["left"].shape == (16, 32, 4) and first["left"][0, 0, 0] == -30 % 256
    assert first["command"] == 1 and first["target"] == pytest.approx(
        [25, 0], abs=0.01
    )  # left, at the junction
    rewards = []
    for _ in range(40):
        observation, reward, *_ = env.step(np.array([1, 0.3, 0], np.float32))
        assert observation in env.observation_space
        rewards.append(reward)
    assert observation["time"] - first["time"] == pytest.approx(2.0)
    assert (
        observation["SPEED"] > 4 and observation["target"][1] > 1
    )  # it steered right, so the target is left
    assert env.unwrapped.drive().last_step == START_STEP + 20
    assert not any(rewards[::2]) and rewards[19] > 0
    for _ in range(60):
        observation, *_ = env.step([1, 0, 0, 1, 0])
    assert observation["SPEED"] < -1


def test_a_collision_is_seen_by_the_evaluator_and_by_our_metrics(make):
    env = RecordMetrics(make(observation="dict"))
    info = drive(env, lambda _: [0.3, 0], town.PARKED)
    assert len(info["record"]["infractions"]["collisions_vehicle"]) == 1
    assert info["metrics"]["at_fault_collision"] == 1 and not info["is_success"]
    assert info["warning"] == "Skipping scenario 'ParkedObstacle_1' due to setup error: no room"


def test_terminate_on_ends_the_route_with_a_record(make):
    info = drive(make(terminate_on=["at_fault_collision"]), lambda _: [0.3, 0], town.PARKED)
    assert info["terminated"] and 30 < info["record"]["scores"]["score_route"] < 50


def test_running_out_of_ticks_truncates(make):
    env = make(action="discrete")
    info = drive(env, lambda _: 6, town.SHORT)
    assert (info["record"]["status"], info["terminated"], info["steps"]) == (
        "Failed - TickRuntime",
        False,
        50,
    )
    with pytest.raises(gym.error.ResetNeeded):
        env.step(6)


def test_success_is_the_evaluators_and_not_a_car_that_only_brakes(make, tmp_path):
    env = TensorBoardMetrics(make(), tmp_path)
    assert not drive(env, lambda _: [-1, 0], town.SHORT)["is_success"]
    assert drive(env, lambda _: [0.3, 0], town.SHORT)["is_success"]
    cut = gym.wrappers.TimeLimit(env.env, 3)
    drive(cut, lambda _: [-1, 0], town.SHORT)
    assert not cut.unwrapped.successes()[0]
    logged = EventAccumulator(str(tmp_path)).Reload().Scalars("episode/success")
    assert [point.value for point in logged] == [0, 1]


def test_l2_takes_the_frames_that_vad_takes(make, recorded):
    """B2D_vad_dataset.py keeps a frame only if those from 10 before it to 30 after it are in its clip."""
    env = make(mode="open_loop", scenarios=recorded[0]["clip"], action="trajectory", metrics=["carla"])
    metrics = drive(env, lambda _: np.zeros((40, 3)))["metrics"]  # a plan to stand still
    ego = env.unwrapped.drive().ego[START_STEP:]
    path = ego["x"] + 1j * ego["y"]
    kept = [frame for frame in range(len(path)) if frame - 10 >= 0 and frame + 30 < len(path)]
    errors = [abs(path[frame + ahead] - path[frame]) for frame in kept for ahead in (5, 10, 15, 20)]
    assert (metrics["b2d_l2"], metrics["b2d_l2_samples"]) == pytest.approx((np.mean(errors), len(kept)))


def test_spaces_are_those_of_the_built_in_env_and_routes_are_drawn_by_seed(make):
    env, builtin = make(route_ids="1-4"), gym.make("olcl/Drive-v0")
    assert (env.observation_space, env.action_space) == (builtin.observation_space, builtin.action_space)
    drawn = [env.reset(seed=seed)[1]["scenario_id"] for seed in (0, 1, 0)]  # each reset is mid-route
    assert drawn[0] == drawn[2] != drawn[1]
    assert len(town.descendants("olcl-guard")) == 4  # two shells each, for one server and one evaluator
    with pytest.raises(SettingsError, match="'5' is none of"):
        env.reset(options={"scenario": 5})


def test_gymnasiums_checker_passes_in_open_loop(make, recorded):
    env = make(
        mode="open_loop", scenarios=recorded[0]["clip"], observation="sensors", sensors=rig.INSTRUMENTS
    )
    with warnings.catch_warnings(action="error"):
        check_env(env.unwrapped, skip_render_check=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mode": "nonreactive"}, "no nonreactive mode"),
        ({"mode": "open_loop"}, "give their folder"),
        ({"mode": "open_loop", "action": "pedals"}, "pedals make none"),
        ({"traffic": "idm"}, "do not apply"),
        ({"sensors": [{"type": "sensor.camera.depth"}]}, "needs a type"),
        ({"sensors": [{"type": rig.CAMERA, "id": "a"}]}, "lacks x"),
        ({"sensors": [CAMERA, CAMERA]}, "already in use"),
        ({"server": "2000"}, "localhost:2000"),
        ({"root": "/nowhere"}, "BENCH2DRIVE_ROOT"),
        ({"python": "no-such-python"}, "not a program"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(make, arguments, message):
    with pytest.raises(SettingsError, match=message):
        make(**arguments).reset()


def test_mode_wrappers_do_not_stack(make, recorded):
    with pytest.raises(SettingsError, match="already in reactive"):
        OpenLoopReplay(ClosedLoopReactive(make(scenarios=recorded[0]["clip"])))
