"""The bev observation, against the layout that the manual gives."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from olcl_gym.conventions import MODES
from olcl_gym.scenarios import Feature, FeatureKind, Light, LightState, ObjectKind, Track
from tests.helpers import TIME, along_x, road, scene

ROAD, ROUTE, OBJECTS, MOTION = range(4)


def make(scenarios, **settings):
    return gym.make("olcl/Drive-v0", scenarios=scenarios, observation="bev", **settings)


def first(scenario):
    return make(scenario).reset()[0]


def at(layer, forward, left):
    return layer[int(48 - forward), int(32 - left)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.filterwarnings("error::UserWarning")
def test_check_env_passes(mode):
    check_env(make("builtin", mode=mode).unwrapped, skip_render_check=True)


def test_road_and_route():
    crosswalk = Feature(FeatureKind.CROSSWALK, [(10.5, -6), (14.5, -6), (14.5, 6), (10.5, 6)])
    overhead = Feature(FeatureKind.EDGE_BOUNDARY, [(5.5, -9, 9), (5.5, 9, 9)])
    image = first(scene(features=[*road(6.5), crosswalk, overhead]))
    assert [at(image[ROAD], 5.5, left) for left in (0.5, 4.5, 6.5, -6.5, 9.5)] == [80, 0, 255, 255, 0]
    assert at(image[ROAD], 10.5, 3.5) == 160
    assert (image[ROUTE][:, 31:33] == 60).all() and image[ROUTE].sum() == 60 * 2 * 64


@pytest.mark.parametrize("seed", range(6))
def test_an_object_s_place_shows_to_a_tenth_of_a_pixel_whichever_way_the_ego_faces(seed):
    rng = np.random.default_rng(seed)
    (heading, turn), place = rng.uniform(-3, 3, 2), complex(rng.uniform(10, 40), rng.uniform(-25, 25))
    spot = 50 + 20j + place * np.exp(1j * heading)
    other, ego = Track.straight(spot.real, spot.imag, 0, turn), Track.straight(50, 20, 0, heading)
    layer = first(scene(other, ego=ego, features=[], route=None))[OBJECTS][:44] / 160
    rows, columns = np.mgrid[:44, :64] + 0.5
    centre = complex(48 - np.average(rows, weights=layer), 32 - np.average(columns, weights=layer))
    assert abs(centre - place) < 0.1 and layer.sum() == pytest.approx(4.5 * 2, rel=0.08)


def test_kinds_have_their_own_values():
    others = [Track.straight(10 * kind + 0.5, 4.5, kind=kind) for kind in ObjectKind]
    layer = first(scene(*others))[OBJECTS]
    assert [at(layer, 10 * kind + 0.5, 4.5) for kind in ObjectKind] == [160, 255, 210, 110]
    assert at(layer, 0.5, 0.5) == 60


def test_motion_shows_speed_and_direction_and_the_ego_s_speed():
    oncoming, parked = Track.straight(47, 4.5, 15, np.pi), Track.straight(20, -4.5)
    layer = first(scene(oncoming, parked, ego=Track.straight(0, 0, 7)))[MOTION]
    assert (layer[:2] == 6 * 7).all()
    assert [at(layer, forward, 4.5) for forward in (45.5, 32.5, 30.5)] == [6 * 15, 6 * 15, 0]
    assert not layer[2:, 32:].any()


@pytest.mark.parametrize(
    ("state", "value"),
    [(LightState.GO, 110), (LightState.CAUTION, 210), (LightState.STOP, 255), (LightState.UNKNOWN, 0)],
)
def test_a_light_is_a_bar_across_the_route(state, value):
    assert at(first(scene(lights=[Light(0, (20, 0), state)]))[ROUTE], 20.5, 1.5) == value


def test_a_stop_sign_shows_until_the_ego_has_stopped_for_it():
    lanes = [
        Feature(FeatureKind.LANE_STREET, [(-50, 0), (20, 0)], leads_to=[1]),
        Feature(FeatureKind.LANE_STREET, [(20, 0), (600, 0)]),
    ]
    env = make(scene(features=[*lanes, Feature(FeatureKind.STOP_SIGN, [(20, -4)], leads_to=[1])]))
    seen = [env.reset()[0]] + [env.step(np.array([-0.5, 0]))[0] for _ in range(35)]  # stops after 16.7 m
    assert [image[ROUTE].max() for image in (seen[0], seen[30], seen[35])] == [160, 160, 60]


@pytest.mark.parametrize("mode", MODES)
def test_the_future_is_not_in_it(mode):
    def future(swerve):
        aside = swerve * np.maximum(TIME, 0) ** 2
        velocity = np.tile([10.0, 0.0], (91, 1))
        ego, other = (
            along_x(10 * TIME, aside, velocity=velocity),
            along_x(20 + 10 * TIME, -aside, velocity=velocity),
        )
        states = np.where(TIME * swerve > 0, LightState.STOP, LightState.GO)
        return scene(other, ego=ego, lights=[Light(0, (30, 0), states)])

    assert np.array_equal(make(future(0), mode=mode).reset()[0], make(future(0.5), mode=mode).reset()[0])


@pytest.mark.parametrize("autoreset_mode", ["NextStep", "SameStep"])
def test_a_threaded_batch_sees_what_single_envs_see(autoreset_mode):
    settings = {"observation": "bev", "mode": "reactive"}
    ours = gym.make_vec("olcl/Drive-v0", 3, threads=2, autoreset_mode=autoreset_mode, **settings)
    singles = gym.make_vec("olcl/Drive-v0", 3, "sync", {"autoreset_mode": autoreset_mode}, **settings)
    assert np.array_equal(ours.reset(seed=0)[0], singles.reset(seed=0)[0])
    for actions in np.random.default_rng(0).uniform(-0.3, 0.3, (90, 3, 2)).astype(np.float32):
        assert np.array_equal(ours.step(actions)[0], singles.step(actions)[0])
