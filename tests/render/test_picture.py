"""What a picture shows, read back from its pixels."""

import dataclasses

import gymnasium as gym
import numpy as np
import pytest

from olcl_gym.errors import SettingsError
from olcl_gym.render import theme
from olcl_gym.render.annotations import moment_of
from olcl_gym.render.picture import Painter, draw
from olcl_gym.scenarios import Feature, FeatureKind, Light, LightState, ObjectKind, Track
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.roads import beyond_edge
from tests.helpers import control, expert, road, run, scene


def colour_at(drive, step, x, y):
    painter = Painter(drive.scene, span=50)
    column, row = painter.pixel_of(drive, step, x, y)
    return tuple(painter.draw(drive, step)[int(row), int(column)])


def where(image, colour):
    return np.argwhere((image == colour).all(axis=2))


@pytest.mark.parametrize("heading", [0, 2.0])
def test_ahead_is_up_and_left_is_left_at_the_stated_scale(heading):
    spot = (15 + 5j) * np.exp(1j * heading)
    walker = Track.straight(spot.real, spot.imag, kind=ObjectKind.PEDESTRIAN)
    drive = run(scene(walker, ego=Track.straight(0, 0, 0, heading), features=[], route=None))[1]
    image = draw(drive, 10, size=500, span=50)
    (top, left), (bottom, right) = (extreme(where(image, theme.EGO), axis=0) for extreme in (np.min, np.max))
    assert (bottom - top, right - left) == pytest.approx((45, 20), abs=3)
    ego = np.array([top + bottom, left + right]) / 2
    assert where(image, theme.PEDESTRIAN).mean(axis=0) - ego == pytest.approx([-150, -50], abs=1.5)


def test_the_map_and_each_kind_of_road_user_are_where_they_belong():
    features = [
        *road(),
        Feature(FeatureKind.LINE_SOLID_YELLOW, [(-50, 2), (50, 2)]),
        Feature(FeatureKind.STOP_SIGN, [(12, -9)]),
        Feature(FeatureKind.CROSSWALK, [(14, -6), (17, -6), (17, 6), (14, 6)]),
    ]
    kinds = {ObjectKind.CYCLIST: theme.CYCLIST, ObjectKind.OTHER: theme.OBSTACLE}
    others = [Track.straight(2 * kind, -4, kind=kind, size=(1.8, 0.8, 1)) for kind in kinds]
    drive = run(scene(*others, features=features))[1]
    expected = {(5, 4): theme.ROAD, (5, 7): theme.PAVEMENT, (5, 11): theme.GROUND, (5, 0.8): theme.ROUTE}
    expected |= {(12, -9): theme.RED} | {(2 * kind - 0.4, -4): colour for kind, colour in kinds.items()}
    assert {point: colour_at(drive, 10, *point) for point in expected} == expected
    assert colour_at(drive, 10, 5, 2) == pytest.approx(theme.YELLOW_PAINT, abs=45)
    assert {colour_at(drive, 10, 15.5, y) for y in np.arange(3, 5, 0.25)} >= {theme.ZEBRA, theme.ROAD}


def test_lights_show_their_state_at_each_step():
    states = np.repeat([LightState.GO, LightState.CAUTION, LightState.ARROW_STOP], [15, 5, 71])
    # The log stands still and the policy drives off, since a crossing that the log makes too is excused.
    drive = run(scene(ego=Track.straight(0, 0), lights=[Light(0, (20, 0), states)]), control(6.0))[1]
    colours = [colour_at(drive, step, 20, 1) for step in (14, 15, 20)]
    assert colours == [theme.GREEN, theme.AMBER, theme.RED]
    assert [each.text for each in moment_of(drive, 90).incidents] in (
        [f"Ego runs a red light at {time} s"] for time in (2.6, 2.7)
    )


def test_a_collision_is_marked_from_its_step_on_and_at_the_point_of_contact():
    # The bumpers are 35.75 m apart, which takes 36 steps at 10 m/s.
    metrics, drive = run(scene(Track.straight(40.25, 0)))
    assert metrics["first_collision_step"] == 46
    assert not len(where(draw(drive, 45), theme.RED))
    (incident,) = moment_of(drive, 46).incidents
    assert incident.text == "Ego hits a vehicle at 3.6 s" and incident.place == pytest.approx(38.1, abs=0.2)
    assert colour_at(drive, 46, 42, 0) == theme.RED  # the car that was hit
    assert colour_at(drive, 56, 38.1, 0) == theme.RED and colour_at(drive, 56, 42, 0.6) == theme.VEHICLE


def test_leaving_the_road_is_marked_at_the_corner_that_does():
    metrics, drive = run(scene(), control(curvature=0.01))
    (incident,) = moment_of(drive, 90).incidents
    assert incident.step == metrics["first_offroad_step"] and "leaves the road" in incident.text
    assert 6 < incident.place.imag < 6.4 and incident.place.real > metrics["offroad_x"] + 1


def test_being_hit_is_no_failure_and_traffic_that_brakes_instead_is_picked_out():
    followed = scene(Track.straight(-12, 0, 10))
    (incident,) = moment_of(run(followed, control(-4))[1], 90).incidents
    assert "is hit by a vehicle" in incident.text and not incident.failure
    drive = run(followed, control(-4), mode="reactive")[1]
    assert (
        not len(where(draw(drive, 10), theme.REACTING)) and len(where(draw(drive, 60), theme.REACTING)) > 50
    )


def test_the_ghost_is_the_log_and_the_readings_are_the_metrics():
    metrics, drive = run(scene(), control(-0.5))
    readings = moment_of(drive, 90).readings
    assert readings["speed"] == "6.0 m/s" and readings["from log"] == "16.0 m"
    assert readings["progress"] == f"{metrics['progress']:.0%}" == "80%"
    assert min(colour_at(drive, 90, 80, 0.9)) > 180 > min(colour_at(drive, 90, 75, 0.9))


@pytest.mark.parametrize("action", ["control", "trajectory"])
def test_open_loop_shows_the_plan_that_is_scored(action):
    ahead = np.arange(1, 41) / 100  # rad along a circle of 100 m at 10 m/s
    arc = np.column_stack([100 * np.sin(ahead), 100 * (1 - np.cos(ahead)), ahead]).astype(np.float32)
    policy = control(curvature=0.01) if action == "control" else lambda env: arc
    metrics, drive = run(scene(), policy, mode="open_loop", action=action)
    assert colour_at(drive, 22, 10 + arc[19, 0], arc[19, 1]) == theme.PLAN
    assert moment_of(drive, 22).incidents[0].text.startswith("Plan leaves the road")
    readings = moment_of(drive, 90).readings
    assert (readings["plan ADE"], readings["plan FDE"]) == (
        f"{metrics['ade']:.1f} m",
        f"{metrics['fde']:.1f} m",
    )
    assert readings["failed plans"] == "9 of 9"


def test_a_road_that_passes_overhead_does_not_cut_the_ego_s():
    bridge = [Feature(FeatureKind.EDGE_BOUNDARY, [(x, -y, 9), (x, y, 9)]) for x, y in ((20, 8), (12, -8))]
    drive = run(scene(features=road() + bridge))[1]
    assert colour_at(drive, 10, 21, 3) == colour_at(drive, 10, 11, 3) == theme.ROAD


def test_a_live_drive_has_no_ghost_and_keeps_few_tiles():
    steps = 601
    drive = run(scene(ego=Track.straight(0, 0, 10, steps=steps)))[1]
    live = prepare(drive.scenario, live=True)
    drive = dataclasses.replace(drive, scene=live)
    painter = Painter(live, 128, 20)
    for step in range(10, steps, 10):
        assert len(where(painter.draw(drive, step), theme.EGO))
    assert len(painter._backdrop._tiles) <= 36
    assert moment_of(drive, 300).ghost_step is None and moment_of(drive, 300).readings["from log"] == "-"


def test_a_frame_does_not_depend_on_those_drawn_before():
    drive = run(scene(Track.straight(40, 0)), expert)[1]
    painter = Painter(drive.scene)
    for step in 90, 0, 47:
        assert np.array_equal(painter.draw(drive, step), draw(drive, step))


@pytest.mark.parametrize("caption", ["a\nb\0", "é 路 \U0001f697", "x" * 10_000])
def test_any_caption_stays_in_the_header(caption):
    drive = run(scene())[1]
    assert np.array_equal(draw(drive, caption=caption)[60:], draw(drive)[60:])


@pytest.mark.parametrize(
    "arguments",
    [
        {"size": 50},
        {"size": 10**6},
        {"size": 300.5},
        {"span": 0},
        {"span": np.nan},
        {"step": 91},
        {"step": -1},
    ],
)
def test_bad_arguments_are_named(arguments):
    with pytest.raises(SettingsError, match=next(iter(arguments))):
        draw(run(scene())[1], **arguments)


def test_on_real_maps_the_road_is_where_the_offroad_metric_says(real_set):
    rng, agree = np.random.default_rng(0), []
    for scenario in real_set[::6]:
        env = gym.make("olcl/Drive-v0", scenarios=scenario)
        env.reset()
        drive = env.unwrapped.drive()
        ego, painter = drive.ego[10], Painter(drive.scene, span=80)
        image = painter.draw(drive)
        for x, y in rng.uniform(-14, 14, (100, 2)) + np.array([ego["x"], ego["y"]]):
            column, row = painter.pixel_of(drive, 10, x, y)
            colour, beyond = (
                tuple(image[int(row), int(column)]),
                beyond_edge(drive.scene, x, y, float(ego["z"])),
            )
            if colour in (theme.ROAD, theme.PAVEMENT, theme.GROUND) and abs(beyond) > 0.3:
                agree.append((colour == theme.ROAD) == (beyond < 0))
    assert len(agree) > 1000 and np.mean(agree) > 0.99
