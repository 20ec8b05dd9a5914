"""nuplan-devkit's own metric fixtures, those that need no map. Their samples are a second apart."""

import json

import numpy as np
import pytest

from olcl_gym.conventions import DT, REAR_AXLE, START_STEP
from olcl_gym.metrics.official import smoothness
from olcl_gym.metrics.official.workspace import FORWARD, HEADING, SIDEWAYS, SPIN, workspace
from olcl_gym.scenarios import ObjectKind, Track, make_scenario
from olcl_gym.sim.drive import Drive
from olcl_gym.sim.prepare import prepare
from tests.metrics.official.road import scores

PACIFICA = (5.176, 2.297, 1.777)
KINDS = {
    "vehicles": ObjectKind.VEHICLE,
    "pedestrians": ObjectKind.PEDESTRIAN,
    "bicycles": ObjectKind.CYCLIST,
    "genericobjects": ObjectKind.OTHER,
}


@pytest.fixture
def fixture(data):
    return lambda name: json.loads(next((data / "nuplan/metric_fixtures").glob(f"{name}.json")).read_text())


def expected(case):
    found = case["expected"][0] if isinstance(case["expected"], list) else case["expected"]
    return [value for _, value in found["statistics"]]


def egos(case):
    return [case["ego"], *case.get("ego_future_states", [])]


def centres(case, states):
    """(n, 3) poses of the box centre, with the fixture's first rear axle as the origin."""
    x, y, heading = (np.array([state["pose"] for state in states]) - [*case["ego"]["pose"][:2], 0]).T
    return np.column_stack([x + REAR_AXLE * np.cos(heading), y + REAR_AXLE * np.sin(heading), heading])


def track(poses, speeds, size, **more):
    """A track that holds its first state for the second of history, and its last for one step more."""
    steps = np.clip(np.arange(-START_STEP, len(poses) + 1), 0, len(poses) - 1)
    poses, speeds = np.asarray(poses)[steps], np.asarray(speeds)[steps]
    velocity = speeds[:, None] * np.column_stack([np.cos(poses[:, 2]), np.sin(poses[:, 2])])
    more = {name: np.asarray(value)[steps] if name == "valid" else value for name, value in more.items()}
    return Track(poses[:, :2], poses[:, 2], velocity, size, **more)


def closed_loop(case):
    """Our scores of a fixture's drive, with each sample as a step. The ego is in no lane, so it straddles."""
    worlds, others = [case["world"], *case.get("world_future_states", [])], []
    for group, kind in KINDS.items():
        for name in {seen["id"] for world in worlds for seen in world.get(group, [])}:
            log = [
                next((seen for seen in world.get(group, []) if seen["id"] == name), None) for world in worlds
            ]
            valid, first = [seen is not None for seen in log], next(filter(None, log))
            poses = np.array([(seen or first)["box"]["pose"] for seen in log]) - [*case["ego"]["pose"][:2], 0]
            speeds, (width, length) = [(seen or first)["speed"] for seen in log], first["box"]["size"]
            others.append(track(poses, speeds, (length, width, 1.5), valid=valid, kind=kind))
    ego = track(centres(case, egos(case)), [np.hypot(*state["velocity"]) for state in egos(case)], PACIFICA)
    scene = prepare(make_scenario("fixture", ego, others))
    commands = np.zeros((len(scene.log) - 1, 3), np.float32)
    return scores(
        Drive(scene, "nonreactive", scene.log, scene.states, scene.frame_starts, commands), "nuplan"
    )


@pytest.mark.parametrize(
    "name",
    [
        "no_collision",
        "active_front_collision",
        "active_lateral_collision",
        "active_rear_collision",
        "stopped_ego_collision",
        "stopped_track_collision",
        "multiple_collisions",
    ],
)
def test_collisions(fixture, name):
    case = fixture(f"no_ego_at_fault_collision/{name}")
    assert closed_loop(case)["nuplan_cls_nc"] == expected(case)[0]


@pytest.mark.parametrize(
    "name",
    [
        "ego_stopped",
        "in_collision",
        "no_collisions",
        "no_relevant_tracks",
        "time_to_collision_above_threshold",
    ],
)
def test_time_to_collision(fixture, name):
    case = fixture(f"time_to_collision_within_bound/{name}")
    assert closed_loop(case)["nuplan_cls_ttc"] == expected(case)[1]


def open_loop(case):
    """Our scores of the devkit's simple planner, which goes straight on and slows to 5 m/s by the second."""
    seconds = np.arange(-1, 12.05, DT)
    logged = centres(case, case["expert_ego_states"])
    logged = np.column_stack([np.interp(seconds, np.arange(len(logged)), column) for column in logged.T])
    scene = prepare(make_scenario("fixture", Track(logged[:, :2], logged[:, 2], size=PACIFICA)))
    starts = START_STEP + 10 * np.arange(len(egos(case)))
    ego, plans = scene.log[: starts[-1] + 2].copy(), np.zeros((len(starts), 80, 3), np.float32)
    for start, state, (x, y, heading), plan in zip(
        starts, egos(case), centres(case, egos(case)), plans, strict=True
    ):
        ego[["x", "y", "heading", "cos", "sin"]][start] = x, y, heading, np.cos(heading), np.sin(heading)
        (forward, sideways), acceleration, distances = state["velocity"], 0.0, [0.0]
        for _ in range(8):
            speed = np.hypot(forward, sideways)
            acceleration = 5 - speed if speed > 5 else acceleration
            distances.append(distances[-1] + forward)
            forward, sideways = forward + acceleration, 0.0
        plan[:, 0] = np.interp(DT * np.arange(1, 81), np.arange(9), distances)
    commands = np.zeros((len(ego) - 1, 3), np.float32)
    return scores(
        Drive(scene, "open_loop", ego, scene.states, scene.frame_starts, commands, plans, plan_starts=starts),
        "nuplan",
    )


@pytest.mark.parametrize(
    ("name", "part"),
    [("average_l2", "ade"), ("final_l2", "fde"), ("average_heading", "ahe"), ("final_heading", "fhe")],
)
def test_errors_from_the_expert(fixture, monkeypatch, name, part):
    case = fixture(f"planner_expert_{name}_error_within_bound/*")
    *_, within_bound, error = expected(case)
    assert (open_loop(case)[f"nuplan_ols_{part}"] > 0) == within_bound
    # The score stops at 0, so a wider limit is needed to read a large error from it.
    monkeypatch.setattr("olcl_gym.metrics.official.nuplan.ERROR_LIMITS", np.array([100.0, 100.0]))
    assert 100 * (1 - open_loop(case)[f"nuplan_ols_{part}"]) == pytest.approx(error, abs=0.01)


def test_miss_rate(fixture):
    case = fixture("planner_miss_rate_within_bound/*")
    assert open_loop(case)["nuplan_ols_mr"] == expected(case)[-1]


def filtered(case, stages):
    """What the last of some of our comfort filters makes of a fixture, with time in the fixture's seconds."""
    states, filters = egos(case), smoothness.NUPLAN_FILTERS[stages]
    work, count = workspace(), len(states)
    work.motion[[FORWARD, SIDEWAYS], :count] = np.transpose([state["acceleration"] for state in states])
    work.motion[HEADING, :count], work.motion[SPIN] = np.unwrap([state["pose"][2] for state in states]), 0
    smoothness.first_discomfort(work, 0, count, filters, REAR_AXLE)
    return work.rows[filters[-1]["target"], :count] * DT ** filters[-1]["order"]


@pytest.mark.parametrize(
    ("name", "stages"),
    [
        ("lon_acceleration", [0]),
        ("lat_acceleration", [1]),
        ("lon_jerk", [2, 3]),
        ("acceleration", [4]),
        ("jerk", [4, 5]),
        ("yaw_rate", [6]),
        ("yaw_acceleration", [7]),
    ],
)
def test_comfort_signals(fixture, name, stages):
    case = fixture(f"ego_{name}/*")
    assert filtered(case, stages) == pytest.approx(case["expected"]["time_series"]["values"], abs=0.00501)


def test_comfort(fixture):
    """The fixture expects False only because the devkit's test never computes the six checks.

    With those computed, the devkit finds it comfortable.
    """
    case = fixture("ego_is_comfortable/*")
    for stage, bound in enumerate(smoothness.NUPLAN_FILTERS):
        signal = filtered(case, list(range(stage + 1)))
        assert bound["low"] < signal.min() <= signal.max() < bound["high"]


def path_metrics(case):
    """Our metrics of a drive whose steps are the fixture's samples. One of those is 6,000 km away."""
    speeds = [np.hypot(*state["velocity"]) for state in egos(case)]
    tracks = (
        track(centres(case, [states[0], *states]).clip(-1e3, 1e3), [0, *speeds], PACIFICA)
        for states in (case.get("expert_ego_states", egos(case)), egos(case))
    )
    scene, driven = (prepare(make_scenario("fixture", each)) for each in tracks)
    ego, commands = driven.log[:-1], np.zeros((len(driven.log) - 2, 3), np.float32)
    return scores(Drive(scene, "nonreactive", ego, scene.states, scene.frame_starts, commands), "default")


def test_mean_speed(fixture):
    case = fixture("ego_mean_speed/*")
    assert path_metrics(case)["mean_speed"] == pytest.approx(expected(case)[0], abs=0.01)


def test_mean_distance_from_the_expert(fixture):
    case = fixture("ego_expert_l2_error/*")
    assert path_metrics(case)["ade"] == pytest.approx(expected(case)[1], abs=0.01)
