"""The planner's view shows what is there. Expected values are closed forms, Shapely's, or the `Drive`."""

import copy
import dataclasses
import json
import pickle

import gymnasium as gym
import numpy as np
import pytest
import shapely
from gymnasium.utils.env_checker import check_env

from olcl_gym import SceneObservation
from olcl_gym.conventions import EDGES, LANES, MODES, FeatureKind, LightState, ObjectKind
from olcl_gym.engine import guides
from olcl_gym.errors import SettingsError
from olcl_gym.scenarios import Feature, Light, Track, open_scenarios, pack_scenarios, viewpoints
from tests.helpers import TIME, along_x, road, scene

COAST, BRAKE = np.float32([0, 0]), np.float32([-0.5, 0])
LANE = FeatureKind.LANE_STREET


def make(scenarios, observation="scene", **settings):
    return gym.make(
        "olcl/Drive-v0", scenarios=scenarios, observation=observation, terminate_on=(), **settings
    )


def first_view(scenario, observation="scene", **settings):
    return make(scenario, observation, **settings).reset(seed=0)[0]


def assert_same(one, other):
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_array_equal(one[name], other[name], err_msg=name)


def into_frame(ego, points):
    offsets = (np.asarray(points, float)[..., :2] - [ego["x"], ego["y"]]) @ [1, 1j]
    turned = offsets * np.exp(-1j * ego["heading"])
    return np.stack([turned.real, turned.imag], axis=-1)


def test_a_scene_that_faces_north_is_seen_from_the_ego():
    north = np.pi / 2
    scenario = scene(
        Track.straight(-3, 30, 4, np.pi, size=(5, 2.2, 1.5)),
        Track.straight(2, 10, 0, kind=ObjectKind.PEDESTRIAN),
        Track.straight(1, 15, 0, north, size=(0.4, 0.4, 0.8), kind=ObjectKind.OTHER),
        Track.straight(0, 150, 0),
        ego=Track.straight(0, 0, 10, north),
        features=[
            Feature(LANE, [(0, -50), (0, 40)], speed_limit=12.0),
            Feature(LANE, [(0, 40), (0, 110)]),
            Feature(FeatureKind.LINE_SOLID_YELLOW, [(-1.5, -5), (-1.5, 13)]),
            Feature(FeatureKind.CROSSWALK, [(-4, 20), (4, 20), (4, 23), (-4, 23), (-4, 20)]),
        ],
        lights=[Light(1, (0, 40), LightState.STOP)],
        route=[(0, -50), (0, 110)],
    )
    view = first_view(scenario)
    assert view["ego"] == pytest.approx([10, 0, 0, 0, 0, 4.5, 2, 4.5 * 3.089 / 5.176], abs=1e-3)
    assert view["ego_history_mask"].tolist() == [False] * 10 + [True] * 11
    assert not view["ego_history"][:10].any()
    assert view["ego_history"][10] == pytest.approx([-10, 0, 1, 0, 10, 0], abs=1e-3)
    assert view["object_kinds"][:3].tolist() == [2, 1, 0]
    assert view["objects"][1, [10, 20]] == pytest.approx(
        np.array([[30, -1, 0, 1, 0, 4], [30, 3, 0, 1, 0, 4]]), abs=1e-3
    )
    assert view["object_sizes"][1] == pytest.approx([5, 2.2])
    assert view["statics"][0] == pytest.approx([15, -1, 1, 0, 0.4, 0.4], abs=1e-4)
    assert view["static_kinds"][:2].tolist() == [1, 0]
    assert view["lanes"][1, :, :, 0] == pytest.approx(np.tile(np.linspace(40, 110, 20), (3, 1)), abs=1e-3)
    assert view["lanes"][1, :, 5, 1] == pytest.approx([0, 1.8, -1.8], abs=1e-3)
    assert view["lane_lights"][:2].tolist() == [0, LightState.STOP]
    assert view["lane_speed_limits"][0] == 12 and view["lane_speed_limits_mask"][:2].tolist() == [True, False]
    assert view["lines"][0] == pytest.approx(np.column_stack([np.arange(-5, 14, 2), [1.5] * 10]), abs=1e-4)
    assert view["line_kinds"][0] == FeatureKind.LINE_SOLID_YELLOW and not view["edges_mask"].any()
    assert shapely.Polygon(view["crosswalks"][0]).area == pytest.approx(24, abs=1e-3)
    assert view["stops"][0] == pytest.approx([40, 0, 1, 0], abs=1e-4) and view["stop_on_route"][0]
    assert view["route"][:56, 0] == pytest.approx(np.arange(0, 111, 2), abs=1e-3)
    assert view["route_mask"].sum() == 56 and view["route_speed_limits"][0] == 12
    assert view["goal"] == pytest.approx([50, 0], abs=1e-3) and view["command"].tolist() == [0, 1, 0, 0]


def test_a_turning_ego_is_seen_from_its_rear_axle():
    angle, lever = 5 * TIME / 25, 4.5 * 1.461 / 5.176  # 5 m/s on a circle of 25 m
    ego = Track(25 * np.column_stack([np.sin(angle), 1 - np.cos(angle)]), heading=angle)
    view = first_view(scene(Track.straight(20, 3), ego=ego, route=None, features=[]), rear_axle=True)
    assert view["ego"][:5] == pytest.approx([5, 0, 1, 0.2, np.arctan(2.6856 / 25)], abs=0.01)
    assert view["objects"][0, -1, :2] == pytest.approx([20 + lever, 3], abs=1e-3)
    before = [25 * np.sin(-0.2) - lever * np.cos(0.2) + lever, 25 * (1 - np.cos(0.2)) + lever * np.sin(0.2)]
    assert view["ego_history"][[10, 20], :2] == pytest.approx(np.array([before, [0, 0]]), abs=1e-3)
    assert view["route"][0, 0] == pytest.approx(0, abs=0.1) and view["command"].tolist() == [1, 0, 0, 0]


def test_a_bridge_and_its_traffic_are_left_out():
    bridge = Feature(LANE, [(5, -50, 8), (5, 50, 8)])
    view = first_view(scene(Track(np.tile([5, 0, 8.8], (91, 1)), heading=0.0), features=[*road(), bridge]))
    assert view["lanes_mask"].sum() == 1 and not view["objects_mask"].any()


def junction(route, ego_y=0.0):
    """Two lanes along x up to a junction at x = 30. The left one turns left, and the right one goes on."""
    turn = np.linspace(0, np.pi / 2, 12)
    lanes = {
        "left": [(-60, 3.6), (30, 3.6)],
        "right": [(-60, 0), (30, 0)],
        "oncoming": [(30, 7.2), (-60, 7.2)],
        "turn": np.column_stack([30 + 12 * np.sin(turn), 15.6 - 12 * np.cos(turn)]),
        "through": [(30, 0), (55, 0)],
        "north": [(42, 15.6), (42, 200)],
        "east": [(55, 0), (200, 0)],
    }
    features = [Feature(LANE, points, speed_limit=index + 1.0) for index, points in enumerate(lanes.values())]
    points = np.concatenate([lanes[part] if isinstance(part, str) else part for part in route])
    view = first_view(scene(ego=Track.straight(20, ego_y, 0), features=features, route=points))
    return {list(lanes)[int(limit) - 1] for limit in view["lane_speed_limits"][view["lane_on_route"]]}, view


def test_parallel_lanes_are_on_the_route_and_other_ways_are_not():
    lanes, view = junction(["left", "turn", "north"], 3.6)
    assert lanes == {"left", "right", "turn", "north"} and view["command"].argmax() == 0
    lanes, view = junction(["right", "through", "east"])
    assert lanes == {"left", "right", "through", "east"} and view["command"].argmax() == 1
    assert junction(["right", "through", "east"], -30)[1]["command"].argmax() == 3


def test_without_the_route_line_and_the_goal_a_lane_change_does_not_show():
    features = [Feature(LANE, [(-100, y), (700, y)]) for y in (0, 3.6)]
    sizes = SceneObservation(route_points=0, goal_distance=None)
    keeps = first_view(scene(features=features), sizes)
    changes = first_view(scene(features=features, route=[(-50, 0), (3, 0), (18, 3.6), (600, 3.6)]), sizes)
    assert_same(keeps, changes)
    assert not {"route", "route_mask", "goal"} & keeps.keys()


def check_map(scenario, sizes):
    """The rows are the nearest shapes in order, and lie on the map's own lines."""
    env = make(scenario, sizes)
    view, ego, road_map = env.reset()[0], env.unwrapped.drive().ego[-1], scenario.road_map

    def logged(kinds):
        lines = (road_map.polyline(each) for each in np.flatnonzero(np.isin(road_map.kinds, kinds)))
        return np.array(
            [shapely.LineString(into_frame(ego, line)) for line in lines if np.ptp(line[:, :2], 0).any()]
        )

    lanes, shown = logged(LANES), shapely.linestrings(view["lanes"][view["lanes_mask"], 0])
    distances = np.sort(shapely.distance(lanes, shapely.Point(0, 0)))
    assert shapely.distance(shown, shapely.Point(0, 0)) == pytest.approx(
        distances[distances < sizes.map_range][: sizes.lanes], abs=1
    )
    for line in shown:
        assert (shapely.distance(lanes, shapely.Point(line.coords[0])) < 0.01).any()
        assert np.abs(shapely.length(lanes) - line.length).min() < 0.2
    pieces, edges = (
        shapely.linestrings(view["edges"][view["edges_mask"]]),
        shapely.MultiLineString(list(logged(EDGES))),
    )
    reach = shapely.distance(pieces, shapely.Point(0, 0))
    assert (np.diff(reach) > -1).all() and (shapely.length(pieces) < 20.01).all()
    assert edges.buffer(0.05).contains(shapely.MultiLineString(list(pieces)))
    near = edges.intersection(shapely.Point(0, 0).buffer(reach.max() - 1))
    assert near.difference(shapely.MultiLineString(list(pieces)).buffer(0.05)).length < 0.01


def test_the_map_is_shapelys_nearest(scenes):
    for scenario in scenes:
        check_map(scenario, SceneObservation(lanes=5, lane_points=200, edges=6))


def test_real_maps_are_shapelys_nearest(real_set):
    flat = [each for each in real_set[:30] if np.ptp(each.road_map.points[:, 2]) < 3]
    assert len(flat) > 3
    for scenario in flat[:6]:
        check_map(scenario, SceneObservation(lanes=70, lane_points=200))


@pytest.mark.parametrize("seed", range(10))
def test_odd_maps_give_sound_views(seed):
    """Single points, repeated points, rings and tangles, with the fewest points that a shape can have."""
    rng = np.random.default_rng(seed)
    features = []
    for kind in rng.choice(
        [*LANES, *EDGES, FeatureKind.LINE_SOLID_WHITE, FeatureKind.CROSSWALK], 3 * seed + 1
    ):
        line = rng.normal(0, 9, 2) + rng.normal(0, rng.choice([0.004, 0.2, 30]), (rng.integers(1, 30), 2))
        line = np.repeat(line, rng.integers(1, 3), axis=0)
        features.append(
            Feature(FeatureKind(kind), np.vstack([line, line[:1]]) if rng.random() < 0.4 else line)
        )
    sizes = SceneObservation(lane_points=2 + seed % 3, line_points=2 + seed % 2, crosswalk_points=2 + seed)
    env = make(scene(features=features), sizes)
    for view in env.reset()[0], env.step(COAST)[0]:
        assert view in env.observation_space
        for name in "lanes", "edges", "lines", "crosswalks":
            assert (view[name].reshape(len(view[name]), -1).any(axis=1) == view[f"{name}_mask"]).all()


@pytest.mark.parametrize("mode", MODES)
def test_histories_are_as_driven_with_stable_ids(mode):
    rng = np.random.default_rng(0)
    crowd = [
        Track.straight(*rng.uniform([-60, 8], [90, 60]), *rng.uniform(-3, 3, 2), valid=rng.random(91) < 0.8)
        for _ in range(80)
    ]
    scenario = scene(Track.straight(-12, 0, 10), *crowd)
    env, ids = make(scenario, SceneObservation(objects=70, history_dt=0.2), mode=mode), {}
    env.reset()
    for step in range(11, 50):
        view, drive = env.step(BRAKE)[0], env.unwrapped.drive()
        ego, now = drive.ego[-1], drive.frame(step)
        distances = np.hypot(now["x"] - ego["x"], now["y"] - ego["y"])
        tracks = now["track"][np.argsort(distances)][: min(70, (distances < 100).sum())]
        expected, valid = np.zeros((70, 11, 2)), np.zeros((70, 11), bool)
        for place, past in enumerate(range(step - 20, step + 1, 2)):
            frame = drive.frame(past) if past >= 0 else now[:0]
            rows, found = np.nonzero(tracks[:, None] == frame["track"])
            expected[rows, place] = into_frame(ego, np.column_stack([frame["x"], frame["y"]])[found])
            valid[rows, place] = True
        assert (view["objects_mask"] == valid).all()
        np.testing.assert_allclose(view["objects"][..., :2], expected, atol=1e-3)
        assert view["ego_history"][-6, 0] == pytest.approx(drive.ego["x"][step - 10] - ego["x"], abs=1e-4)
        for track, number in zip(tracks, view["object_ids"], strict=False):
            assert ids.setdefault(track, number) == number
    assert len(set(ids.values())) == len(ids) and min(ids.values()) > 0
    follower = view["objects"][view["object_ids"] == ids[1]][0]
    assert (follower[-1, 4] < 5) == (mode == "reactive")


@pytest.mark.parametrize("mode", MODES)
def test_the_later_log_changes_no_view(mode):
    def views(changed):
        later = np.maximum(TIME - 2.0, 0) * changed  # after step 30
        is_later = later > 0
        others = [
            along_x(
                30 + 4 * TIME + 3 * later, 4, size=np.add([4.5, 2, 1.5], is_later[:, None]), velocity=(4, 0)
            ),
            along_x(15 + 5 * later, -4, velocity=np.outer(is_later, [5, 0])),  # parked, or about to leave
            Track.straight(9, 5, 1, valid=~is_later, kind=ObjectKind.PEDESTRIAN),
            Track.straight(
                40, -5, size=np.add([0.4, 0.4, 0.8], 2 * is_later[:, None]), kind=ObjectKind.OTHER
            ),
        ]
        newcomers = [Track.straight(25, -3, valid=is_later)] * changed
        lights = [
            Light(0, (60, 0), np.where(is_later, LightState.STOP, LightState.GO)),
            *[Light(3, (50, -3.6), np.where(is_later, LightState.STOP, LightState.UNKNOWN))] * changed,
        ]
        ego = along_x(10 * TIME - 4 * later, later / 2, velocity=(10, 0), valid=later < 3)
        features = [*road(), Feature(LANE, [(-100, -3.6), (700, -3.6)])]
        env = make(scene(*newcomers, *others, ego=ego, features=features, lights=lights), mode=mode)
        return [env.reset()[0], *(env.step(COAST)[0] for _ in range(21))]

    *same, differing = zip(views(False), views(True), strict=True)
    for one, other in same:
        assert_same(one, other)
    assert all(
        (differing[0][name] != differing[1][name]).any() for name in ("objects", "lane_lights", "statics")
    )


@pytest.mark.parametrize("more", [{}, {"occlusion": True, "perception_noise": (0.3, 0.1, 0.2)}])
def test_a_restored_or_copied_env_has_the_same_history(more):
    scenario = scene(Track.straight(-12, 0, 10), Track.straight(-24, 0, 10))
    env, other = (make(scenario, mode="reactive", **more).unwrapped for _ in range(2))
    env.reset(seed=0)
    views = [env.step(BRAKE)[0] for _ in range(25)]
    state, twin = pickle.loads(pickle.dumps(env.get_state())), copy.deepcopy(env)
    following = env.step(BRAKE)[0]
    other.reset(seed=1)
    for _ in range(20):
        other.step(COAST)
    for each in env, other:
        assert_same(each.set_state(state), views[-1])
    for each in env, other, twin:
        assert_same(each.step(BRAKE)[0], following)


@pytest.mark.parametrize("cache_mb", [0, 100])
def test_a_batch_from_a_store_gives_what_single_envs_give(scenes, tmp_path, cache_mb):
    pack_scenarios(scenes, tmp_path / "scenes.olcl")
    settings = {"mode": "reactive", "max_episode_steps": 4, "drop_objects": 0.2, "observation": "scene"}
    batch = gym.make_vec(
        "olcl/Drive-v0", 64, scenarios=tmp_path / "scenes.olcl", threads=2, cache_mb=cache_mb, **settings
    )
    single = gym.make("olcl/Drive-v0", scenarios=scenes, **settings)
    kept, expected = [batch.reset(seed=0)[0]], [single.reset(seed=40)[0]]
    for step in range(1, 12):
        kept.append(batch.step(np.zeros((64, 2), np.float32))[0])
        expected.append(single.step(COAST)[0] if step % 5 else single.reset()[0])
    for views, view in zip(kept, expected, strict=True):
        assert_same({name: part[40] for name, part in views.items()}, view)


def test_one_array_that_is_kept_is_never_overwritten(scenes):
    env = make(scenes[0])
    row = env.reset()[0]["lanes"][0]
    saved = row.copy()
    for _ in range(5):
        env.step(COAST)
    assert (row == saved).all()


def test_viewpoints_share_one_prepared_map(scenes, monkeypatch):
    made, make_atlas = [], guides.make_atlas
    monkeypatch.setattr(guides, "make_atlas", lambda *arguments: made.append(1) or make_atlas(*arguments))
    source = viewpoints(open_scenarios(scenes[:1]))
    env = make(source, SceneObservation(lane_points=7))
    for each in source:
        env.reset(options={"scenario": each.id})
    assert len(source) > 1 and len(made) == 1


def test_the_view_passes_gymnasiums_check_even_with_no_map():
    check_env(
        make([scene(Track.straight(20, 0)), scene(features=[], id="bare")]).unwrapped, skip_render_check=True
    )
    assert not first_view(scene(features=[]))["lanes_mask"].any()


def gap_and_speed(views):
    return np.column_stack([views["objects"][:, 0, -1, 0], views["ego"][:, 0]]).astype(np.float64)


def test_a_function_of_the_view_is_the_observation():
    scenario, space = scene(Track.straight(20, 0)), gym.spaces.Box(0, 100, (2,))
    env = make(scenario, gap_and_speed)
    assert env.reset()[0] == pytest.approx([20, 10], abs=1e-3) and env.step(COAST)[0] in env.observation_space
    assert make(scenario, SceneObservation(function=gap_and_speed, space=space)).observation_space == space
    assert first_view(scenario, lambda views: {"seen": views["objects_mask"][:, :2, -1]})[
        "seen"
    ].tolist() == [1, 0]
    with pytest.raises(SettingsError, match=r"shape \(1, 2\), and its space needs \(1, 3\)"):
        first_view(scenario, SceneObservation(function=gap_and_speed, space=gym.spaces.Box(0, 1, (3,))))
    with pytest.raises(SettingsError, match="a row for each env"):
        make(scenario, lambda view: view["ego"][0])
    with pytest.raises(SettingsError, match="KeyError: 'agents'"):
        make(scenario, lambda view: view["agents"])


def test_sizes_can_be_stored_and_a_file_never_names_code_to_run():
    sizes = SceneObservation(lanes=np.int64(3), history=np.float32(0.3), goal_distance=None)
    assert {SceneObservation.from_json(json.loads(json.dumps(sizes.to_json())))} == {
        pickle.loads(pickle.dumps(sizes))
    }
    with pytest.raises(SettingsError, match=r"gap_and_speed.*Give it again"):
        SceneObservation.from_json(dataclasses.replace(sizes, function=gap_and_speed).to_json())


@pytest.mark.parametrize(
    "wrong",
    [
        {"lanes": -1},
        {"lanes": 2.5},
        {"lane_points": 1},
        {"map_range": np.nan},
        {"history": 0.25},
        {"history_dt": 0.15},
        {"objects": "8"},
    ],
)
def test_wrong_sizes_are_named(wrong):
    with pytest.raises(SettingsError, match=f"^{next(iter(wrong))} must be"):
        SceneObservation(**wrong)


def test_a_batch_too_large_for_memory_is_refused():
    with pytest.raises(SettingsError, match="Use fewer envs"):
        gym.make_vec("olcl/Drive-v0", 1024, observation=SceneObservation(lanes=4096, lane_points=256))
