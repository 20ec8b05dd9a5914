"""The planner's view of a live route, against the stand-in for CARLA."""

import numpy as np
import pytest

from olcl_gym.conventions import LightState
from olcl_gym.errors import SettingsError
from tests.backends.bench2drive import town


def test_the_view_holds_what_was_driven(make):
    env = make(observation="scene")
    env.reset(options={"scenario": town.TURN})
    view, drive = [env.step(np.float32([0.3, 0]))[0] for _ in range(25)][-1], env.unwrapped.drive()
    ego, steps = drive.ego[-1], range(drive.last_step - 20, drive.last_step + 1)

    def distances(states):
        return np.hypot(states["x"] - ego["x"], states["y"] - ego["y"])

    assert view in env.observation_space and view["ego"][0] > 1
    assert np.hypot(*view["ego_history"][:, :2].T) == pytest.approx(distances(drive.ego[-21:]), abs=1e-3)
    now = drive.frame(drive.last_step)
    now = now[now["kind"] < 4]
    track = now["track"][distances(now).argmin()]
    past = np.concatenate([frame[frame["track"] == track] for frame in map(drive.frame, steps)])
    assert np.hypot(*view["objects"][0, :, :2].T) == pytest.approx(distances(past), abs=1e-3)
    assert view["lane_on_route"][0]


def test_a_live_light_shows_on_its_lane_and_at_its_line(make):
    env = make(observation="scene")
    view = env.reset(options={"scenario": town.LIGHT})[0]
    assert view["stop_on_route"][0] and view["stop_lights"][0] == LightState.STOP
    assert LightState.STOP in view["lane_lights"][view["lane_on_route"]]


def test_cameras_have_no_list_of_objects_to_degrade(make):
    with pytest.raises(SettingsError, match="has none"):
        make(observation="sensors", occlusion=True)
