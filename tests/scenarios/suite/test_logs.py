"""The logs of the suite are safe, lawful, smooth and drivable, and their hazards are real."""

import numpy as np
import pytest
import shapely
from scipy.signal import savgol_filter

from olcl_gym.conventions import DT, LightState, ObjectKind
from olcl_gym.scenarios.suite import SITUATIONS
from tests.scenarios.suite.shapes import all_scenes, boxes, logged_boxes, road, scenes_of, speeds


@pytest.fixture(params=SITUATIONS)
def scenes(request):
    return scenes_of(request.param)


def test_nothing_overlaps_and_vehicles_keep_to_the_road(scenes):
    for scene in scenes:
        shapes = logged_boxes(scene)
        for frame in shapes.T:
            first, second = shapely.STRtree(frame).query(frame, "intersects")
            assert (first == second).all(), scene.id
        assert shapely.contains(road(scene), shapes[scene.tracks.kinds == ObjectKind.VEHICLE]).all(), scene.id


def test_vehicles_move_like_bicycles(scenes):
    for scene in scenes:
        tracks, vehicles = scene.tracks, scene.tracks.kinds == ObjectKind.VEHICLE
        speed, heading = speeds(scene)[vehicles], np.unwrap(tracks.heading[vehicles].astype(float))
        moves, velocity = np.diff(tracks.position[vehicles, :, :2], axis=1), tracks.velocity[vehicles]
        assert np.allclose(velocity, np.dstack([speed * np.cos(heading), speed * np.sin(heading)]), atol=1e-3)
        assert np.allclose(moves, (velocity[:, 1:] + velocity[:, :-1]) / 2 * DT, atol=0.02), scene.id
        assert np.abs(np.diff(speed)).max() < 6 * DT
        assert (np.abs(np.diff(heading)) <= 0.3 * np.linalg.norm(moves, axis=2) + 1e-4).all(), scene.id


def is_comfortable(scene):
    """nuPlan's six bounds, with its filters, from the start of the episode."""
    speed, heading = speeds(scene)[0, 10:], np.unwrap(scene.tracks.heading[0, 10:].astype(float))
    yaw_rate, yaw_accel = savgol_filter(heading, 5, 2, 1, DT), savgol_filter(heading, 5, 3, 2, DT)
    along, across = np.gradient(speed, DT), speed * yaw_rate
    accel = savgol_filter(along + 1.461 * (yaw_rate**2 + yaw_accel), 8, 2)
    jerks = savgol_filter([accel, savgol_filter(np.hypot(along, across), 8, 2)], 15, 2, 1, DT)
    peaks = np.abs([across, *jerks, yaw_rate, yaw_accel]).max(axis=1)
    return accel.min() > -4.05 and accel.max() < 2.4 and (peaks < [4.89, 4.13, 8.37, 0.95, 1.93]).all()


def test_drives_are_comfortable_outside_emergencies():
    calm = [scene for scene in all_scenes() if "emergency_brake" not in scene.tags]
    assert np.mean([is_comfortable(scene) for scene in calm]) > 0.98


def line_crossings(scene, lane):
    """The track and step of each front bumper that passes the start of a lane, going its way."""
    tracks, (start, second) = scene.tracks, scene.road_map.polyline(lane)[:2, :2]
    forwards = (second - start) / np.linalg.norm(second - start)
    facing = np.dstack([np.cos(tracks.heading), np.sin(tracks.heading)])
    front = tracks.position[..., :2] + facing * tracks.size[..., :1] / 2 - start
    beyond, near = front @ forwards > 0, np.linalg.norm(front, axis=2) < 2.2
    return np.argwhere(~beyond[:, :-1] & beyond[:, 1:] & near[:, 1:] & (facing[:, 1:] @ forwards > 0.8))


def test_only_the_red_light_runner_runs_a_red_light():
    for scene in all_scenes():
        runners = {
            track
            for lane, states in zip(scene.lights.lane_ids, scene.lights.states.T, strict=True)
            for track, step in line_crossings(scene, lane)
            if states[step + 1] == LightState.STOP
        }
        assert len(runners) == (scene.tags[0] == "red_light_runner"), scene.id
        assert 0 not in runners


@pytest.mark.parametrize("situation", ["all_way_stop", "t_junction_merge", "crossing_cyclists"])
def test_ego_stands_at_the_stop_sign_and_then_drives_on(situation):
    for scene in scenes_of(situation):
        lanes = scene.road_map.stop_lanes[:, 1]
        crossed = min(step for lane in lanes for track, step in line_crossings(scene, lane) if track == 0)
        standing = np.flatnonzero(speeds(scene)[0, :crossed] == 0)
        assert len(standing) >= 5 and standing[0] > 20
        assert np.linalg.norm(np.diff(scene.tracks.position[0, [standing[-1], crossed]], axis=0)) < 2


def collides_along_the_log(scene, distances):
    """Whether an ego that is `distances` along the logged path, from step 10, would hit anything."""
    tracks = scene.tracks
    path = shapely.LineString(np.vstack([tracks.position[0, 10:, :2], scene.route.points[-1, :2]]))
    here, ahead = (shapely.get_coordinates(path.interpolate(distances + more)) for more in (0, 0.1))
    ego = boxes(here, np.arctan2(*(ahead - here).T[::-1]), tracks.size[0, 10:])
    return shapely.intersects(ego, logged_boxes(scene)[1:, 10:]).any()


@pytest.mark.parametrize(
    "situation", [name for name, tags in SITUATIONS.items() if "emergency_brake" in tags]
)
def test_not_braking_in_an_emergency_ends_in_a_crash(situation):
    times = np.arange(81) * DT
    crashes = [collides_along_the_log(s, speeds(s)[0, 10] * times) for s in scenes_of(situation)]
    assert np.mean(crashes) >= 0.5


def test_braking_for_no_reason_gets_the_ego_hit_from_behind():
    crashes = []
    for scene in all_scenes():
        speed = speeds(scene)[0, 10]
        times = np.minimum(np.arange(81) * DT, speed / 3)
        crashes.append(collides_along_the_log(scene, speed * times - 1.5 * times**2))
    assert np.mean(crashes) > 0.5
