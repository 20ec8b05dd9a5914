"""Clips: one written here as the data set's collector writes them, and one that the env recorded."""

import gzip
import json
import math
import random
from pathlib import Path

import cv2
import gymnasium as gym
import numpy as np
import pytest

from olcl_gym.agents.baselines import baseline
from olcl_gym.backends.bench2drive import rig
from olcl_gym.conventions import LightState, ObjectKind
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import open_scenarios
from olcl_gym.scenarios.readers.carla.boxes import Follower
from olcl_gym.scenarios.readers.carla.clips import Clip, find_clips
from tests.backends.bench2drive import town
from tests.backends.bench2drive.driving import drive

carla = pytest.importorskip("carla")
pytestmark = pytest.mark.filterwarnings("ignore:Clips are being read without")

FRAMES, SPEED, RADIUS = 50, 5.0, 20.0
FRONT = rig.mounted(rig.CAMERA, "mine", x=0.8, z=1.6, width=32, height=18, fov=70)


def pose_at(frame):
    """On a circle, turning to the right, which in CARLA is towards +y."""
    angle = SPEED * frame / 10 / RADIUS
    place = carla.Location(3000 + RADIUS * math.sin(angle), 500 + RADIUS * (1 - math.cos(angle)), 300)
    return carla.Transform(place, carla.Rotation(yaw=math.degrees(angle)))


def box(category, id, pose, extent, **more):
    at = [pose.location.x, pose.location.y, pose.location.z]
    placed = {"location": at, "center": [*at[:2], at[2] + extent[2]], "rotation": [0, 0, pose.rotation.yaw]}
    return {"class": category, "id": id, "type_id": category, "extent": extent, **placed, **more}


def annotation(frame):
    pose, shift = pose_at(frame), np.array([7.0, -3.0])  # the GNSS estimate is off
    gnss, near, far = (
        pose.transform(carla.Location(-1.4)),
        pose_at(frame // 2 * 2 + 8).location,
        pose_at(70).location,
    )
    parked = carla.Transform(carla.Location(3010, 495, 300), carla.Rotation(yaw=30))
    walker = carla.Transform(carla.Location(3005, 490 + 0.1 * frame, 300))
    signal = {"trigger_volume_location": [3000, 500, 300], "trigger_volume_extent": [1, 1, 1]}
    light = {"type_id": "traffic.traffic_light", "state": 0 if frame < 20 else 2, **signal}
    points = {"": gnss, "_command_near": near, "_command_far": far}
    return {
        **{
            f"{axis}{name}": getattr(p, axis) + shift[i]
            for name, p in points.items()
            for i, axis in enumerate("xy")
        },
        "theta": None if frame == 3 else math.radians(pose.rotation.yaw + 90),
        "speed": None if frame == 3 else SPEED,
        "command_near": 2,
        "command_far": 4,
        "acceleration": [0, SPEED**2 / RADIUS, 9.81],
        "angular_velocity": [0, 0, SPEED / RADIUS],
        "sensors": {
            "CAM_FRONT": {
                "cam2ego": carla.Transform(carla.Location(0.8, 0, 1.6)).get_matrix(),
                "intrinsic": [[22.85, 0, 16], [0, 22.85, 9], [0, 0, 1]],
                "fov": 70.0,
                "image_size_x": 32,
                "image_size_y": 18,
            },
            "LIDAR_TOP": {"lidar2ego": []},
        },
        "bounding_boxes": [
            box("ego_vehicle", "1", pose, [2.45, 0.92, 0.75], speed=SPEED),
            box(
                "vehicle",
                "2",
                parked,
                [2, 1, 0.8],
                rotation=[0, 0, 99],
                world2vehicle=parked.get_inverse_matrix(),
            ),
            box("walker", "3", walker, [0.2, 0.2, 0.9], speed=0),
            box("traffic_light", "4", parked, [1, 1, 1], affects_ego=frame > 5, **light),
            box("traffic_light", "5", parked, [1, 1, 1], affects_ego=False, **light),
            box("traffic_sign", "6", parked, [1, 1, 1], type_id="traffic.speed_limit.30", **signal),
        ],
    }


def write(path, content):
    path.write_bytes(gzip.compress(json.dumps(content).encode()))


@pytest.fixture
def clip(tmp_path, monkeypatch):
    monkeypatch.delenv("CARLA_ROOT", raising=False)
    folder = tmp_path / "v1" / "TJunction_Town12_Route7_Weather0"
    (folder / "anno").mkdir(parents=True)
    (folder / "camera/rgb_front").mkdir(parents=True)
    for frame in range(FRAMES):
        write(folder / f"anno/{frame:05}.json.gz", annotation(frame))
        cv2.imwrite(
            str(folder / f"camera/rgb_front/{frame:05}.jpg"),
            np.full((18, 32, 3), (5 * frame, 0, 250), np.uint8),
        )
    return folder


def replay(clip, **arguments):
    return gym.make(
        "olcl/Bench2Drive-v0", mode="open_loop", scenarios=clip.parent, metrics=["carla"], **arguments
    )


def test_a_clip_opens_as_a_scenario(clip):
    with pytest.warns(UserWarning, match="without their town's map"):
        (scenario,) = open_scenarios(clip.parent)
    tracks = scenario.tracks
    assert (scenario.id, scenario.num_steps, tracks.ids) == (clip.name, FRAMES, ("1", "2", "3"))
    assert {"type:T_Junction", "traffic_signs"} <= set(scenario.tags)
    assert tracks.kinds[2] == ObjectKind.PEDESTRIAN
    assert tracks.heading[0, 20] == pytest.approx(-0.5) and tracks.position[0, 20, 1] < 0  # a right turn
    assert tracks.position[1, 0] + scenario.origin == pytest.approx([3010, -495, 300.8], abs=0.001)
    assert tracks.heading[1, 0] == pytest.approx(-math.radians(30))
    assert tracks.velocity[2, 5] == pytest.approx([0, -1], abs=0.01)
    assert scenario.lights.states[[19, 20]].tolist() == [[LightState.STOP], [LightState.GO]]
    on_the_way = scenario.route.points[1:-1, :2]
    assert np.hypot(on_the_way[:, 0], on_the_way[:, 1] + RADIUS) == pytest.approx(RADIUS, abs=0.01)


def test_l2_is_the_zoos(clip):
    """Their targets are the lidar's later places in its present frame, found here by CARLA's own matrices."""
    lidar = [
        np.array(pose_at(f).get_matrix()) @ carla.Transform(carla.Location(-0.39, 0, 1.84)).get_matrix()
        for f in range(FRAMES)
    ]
    errors = np.zeros((FRAMES, 4))
    for frame, horizon in np.ndindex(FRAMES, 4):
        if (later := frame + 5 * (horizon + 1)) < FRAMES:
            forward, right = (np.linalg.inv(lidar[frame]) @ lidar[later])[:2, 3]
            errors[frame, horizon] = math.hypot(forward - 2.0 * (horizon + 1), right)
    plan = np.array([[2.0 * point, 0, 0] for point in range(1, 7)], np.float32)
    env = replay(clip, action="trajectory", plan_steps=6, plan_dt=0.5, plan_origin=-0.39)
    metrics = drive(env, lambda _: plan)["metrics"]
    for_vad = errors[10:-30]  # it needs 1 s of past and 3 s of future
    expected = {"b2d_l2": for_vad.mean(), "b2d_l2_samples": len(for_vad), "b2d_l2_uniad": errors.mean()}
    assert metrics == pytest.approx(expected, abs=1e-3)


def test_control_policies_are_scored_on_the_path_that_they_trace(clip):
    metrics = drive(replay(clip), lambda _: [0.0, 0.0])["metrics"]
    angles = SPEED * np.array([0.5, 1, 1.5, 2]) / RADIUS
    straight_on = RADIUS * np.hypot(angles - np.sin(angles), 1 - np.cos(angles))
    assert (metrics["b2d_l2"], metrics["b2d_l2_samples"]) == pytest.approx((straight_on.mean(), 2), abs=1e-3)


def test_sensors_are_replayed_whatever_the_action(clip):
    env = replay(clip, observation="sensors", sensors=[FRONT, *rig.INSTRUMENTS])
    first, _ = env.reset()
    for _ in range(20):
        observation, *_ = env.step([-1.0, 1.0])
    assert observation["mine"][9, 16].tolist() == pytest.approx([100, 0, 250, 255], abs=3)
    assert observation["IMU"][-1] == pytest.approx(math.pi / 2 + 0.5) and observation["SPEED"] == SPEED
    # The antenna, against the route's first point, in metres east and north.
    east, north = np.radians(observation["GPS"][1::-1] - first["route"][0, 7:5:-1]) * 6378137
    antenna = pose_at(20).transform(carla.Location(-1.4))
    assert (east, -north) == pytest.approx((antenna.x - 3000, antenna.y - 500), abs=0.01)
    assert observation["target"][1] < 0  # to the right


@pytest.mark.parametrize(
    ("sensor", "message"),
    [
        ({**FRONT, "yaw": 10}, "no camera .CAM_FRONT. has the mount"),
        (rig.mounted(rig.LIDAR, "top"), "closed loop only"),
    ],
)
def test_a_rig_that_the_clip_lacks_is_refused(clip, sensor, message):
    with pytest.raises(ValueError, match=message):
        replay(clip, observation="sensors", sensors=[sensor]).reset()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("anno/00007.json.gz", None),
        ("anno/00007.json.gz", b"version https://git-lfs"),
        ("anno/00007.json.gz", gzip.compress(b"{}")[:-5]),
        ("anno/00007.json.gz", gzip.compress(b"[1]")),
        ("camera/rgb_front/00000.jpg", b""),
        ("camera/rgb_front/00000.jpg", None),
    ],
    ids=["gap", "pointer", "cut short", "not an annotation", "empty image", "no image"],
)
def test_a_damaged_file_is_named(clip, name, content):
    (clip / name).unlink() if content is None else (clip / name).write_bytes(content)
    with pytest.raises(ScenarioError, match=name):
        replay(clip, observation="sensors", sensors=[FRONT]).reset()


def test_mutated_annotations_load_or_are_refused(clip):
    rng, refused = random.Random(0), 0
    for _ in range(60):
        content = annotation(0)
        holder = rng.choice([content, *content["bounding_boxes"][:4]])
        holder[rng.choice(list(holder))] = rng.choice(
            [None, "x", [], {}, math.nan, 1e300, [math.inf] * 3, [[1]]]
        )
        write(clip / "anno/00000.json.gz", content)
        try:
            assert np.isfinite(Clip(clip).scenario().route.points).all()
        except ScenarioError as error:
            assert clip.name in str(error)
            refused += 1
    assert refused > 10


def test_two_clips_of_one_name_are_refused(clip, tmp_path):
    assert find_clips([clip, tmp_path]) == [clip]
    (tmp_path / "copy" / clip.name / "anno").mkdir(parents=True)
    with pytest.raises(ScenarioError, match="have one name"):
        find_clips(tmp_path)


@pytest.mark.timeout(20)
def test_links_in_a_circle_among_clips_are_followed_once(clip):
    for name in "abc":
        (clip.parent / name).symlink_to(clip.parent)
    assert find_clips(clip.parent) == [clip]


def test_lane_change_clips_have_the_type_of_their_routes(clip):
    scenario = Clip(clip.rename(clip.with_name("LaneChange_Town06_Route307_Weather21"))).scenario()
    assert {"type:SequentialLaneChange", "merging"} <= set(scenario.tags)


def test_a_real_clips_warning_sign_gets_its_own_shape(data):
    """It stands on a slope at a yaw of 90°. Its centre is half its true height above its origin."""
    boxes = json.loads((data / "bench2drive/clip_frame/00000.json").read_text())["bounding_boxes"]
    sign = Follower(boxes, 10).frame(boxes)[-1]
    assert boxes[-1]["extent"][0] < boxes[-1]["extent"][1] and sign["length"] > sign["width"]
    assert sign["height"] / 2 == pytest.approx(boxes[-1]["bbx_loc"][2], abs=0.002)


def test_a_recorded_clip_holds_the_live_drive(recorded, doubles, tmp_path):
    info, live = recorded
    assert Path(info["clip"]).name == "T_Junction_Town99_Route1_Weather3"
    scenario = Clip(Path(info["clip"])).scenario()
    assert scenario.tracks.position[0, :, 1] == pytest.approx(live.ego["y"][10:])
    np.testing.assert_array_equal(scenario.road_map.points, live.scenario.road_map.points)

    # Without a map of its own, like the data set's clips, it gets the town's from CARLA's folder.
    bare = tmp_path / Path(info["clip"]).name
    bare.mkdir()
    (bare / "anno").symlink_to(Path(info["clip"], "anno"))
    np.testing.assert_array_equal(Clip(bare).scenario().road_map.points, scenario.road_map.points)

    idm = baseline("idm")
    env = gym.make("olcl/Drive-v0", scenarios=bare, mode="reactive", **idm.env_settings)
    assert not drive(env, idm.attach(env))["offroad"]
    assert env.unwrapped.drive().ego["y"][-1] > 62 - town.LANE_Y


def test_tracks_are_reused_once_all_are_taken():
    def boxes(*ids):
        return [box("vehicle", str(id), carla.Transform(carla.Location(id)), [1, 1, 1]) for id in ids]

    follower = Follower(boxes(0), most_tracks=3)
    frames = [follower.frame(boxes(*ids)) for ids in [(0, 1), (0, 2), (0, 3, 2), (0, 9, 2, 3)]]
    assert [dict(frame[["x", "track"]].tolist()) for frame in frames[2:]] == [{0: 0, 3: 1, 2: 2}] * 2


def test_pose_matrices_are_carlas():
    for x, y, z, roll, pitch, yaw in np.random.default_rng(0).uniform(-180, 180, (20, 6)).tolist():
        expected = carla.Transform(carla.Location(x, y, z), carla.Rotation(pitch, yaw, roll)).get_matrix()
        np.testing.assert_allclose(rig.pose_matrix(x, y, z, roll, pitch, yaw), expected, atol=1e-4)
