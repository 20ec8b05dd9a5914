import numpy as np
import pytest

from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import (
    Feature,
    FeatureKind,
    Light,
    Track,
    make_scenario,
    open_scenarios,
    pack_scenarios,
)

EGO = Track.straight(0, 0, 10)
LINE = [(0, 0), (9, 0)]


def test_heading_and_velocity_follow_from_the_valid_positions():
    y = np.clip(np.arange(91) - 20, 0, 40) * 0.5  # waits, drives north at 5 m/s, and waits again
    position, valid = np.column_stack([0 * y + 5, y]), np.arange(91) != 40
    position[40] = np.nan
    tracks = make_scenario("a", EGO, [Track(position, valid=valid)]).tracks
    np.testing.assert_allclose(tracks.heading[1, valid], np.pi / 2)
    np.testing.assert_allclose(
        tracks.velocity[1, [0, 39, 41, 90]], [(0, 0), (0, 5), (0, 5), (0, 0)], atol=1e-5
    )
    assert tracks.position[1, 30].tolist() == pytest.approx([5, 5, 0.8])


def test_coordinates_stay_as_given_unless_they_would_lose_precision():
    near, far = (make_scenario("a", Track.straight(x, 0, 0.1)) for x in (500, 4_500_000.123))
    assert near.tracks.position[0, 10, 0] == 500 and not near.origin.any()
    assert far.origin[0] == 4_500_000.123 and far.tracks.position[0, 11, 0] == pytest.approx(0.01, abs=1e-6)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"others": [Track.straight(9, 0, steps=50)]}, "track '1' has 50 steps, and the ego has 91"),
        ({"others": [Track(np.zeros((91, 4)))]}, r"position of track '1' must have shape \(n, 2\)"),
        ({"others": [Track.straight(9, 0, size=(4, 2))]}, "size of track '1'"),
        ({"others": [Track.straight(9, 0, kind="car")]}, "must be an ObjectKind"),
        ({"features": [Feature("lane", LINE)]}, "must be a FeatureKind"),
        ({"features": [Feature(FeatureKind.LANE_STREET, LINE, leads_to=[4])]}, "leads to 4"),
        ({"features": [Feature(FeatureKind.LANE_STREET, LINE, id=3)] * 2}, "two map features have the id 3"),
        ({"features": [Feature(FeatureKind.LANE_STREET, LINE, speed_limit=-5)]}, "speed limit"),
        ({"lights": [Light(0, (5, 0), [4, 6])]}, "does not fit"),
        ({"lights": [Light(0, (5, 0), "red")]}, "must be LightStates"),
        ({"others": [Track.straight(9, 0, size=4)]}, r"size of track '1' has shape \(\)"),
        ({"others": [Track.straight(9, 0, size=(4, 2, 0))]}, "height of track '1' must be above 0"),
        ({"others": [Track(EGO.position, velocity=10)]}, r"velocity of track '1' has shape \(\)"),
        ({"others": [Track.straight(9, 0, heading=90)]}, "is 90; give it in radians"),
        ({"others": EGO}, "others must be a list of Tracks"),
        ({"others": [Feature(FeatureKind.LANE_STREET, LINE)]}, "others must be a list of Tracks"),
        ({"features": [Feature(FeatureKind.LANE_STREET, LINE, id="a")]}, "whole number, not 'a'"),
        ({"features": [Feature(FeatureKind.LANE_STREET, LINE, leads_to=0)]}, "must be a list of ids"),
        ({"features": [Feature(FeatureKind.LANE_STREET, LINE, speed_limit=None)]}, "NaN if unknown"),
        ({"features": [Feature(FeatureKind.LANE_STREET, [(0, 0), (9, 0, 1)])]}, "rows of equal length"),
        ({"route": [(1, 1), (1, 1)]}, "two different points"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(ScenarioError, match=message):
        make_scenario("a", EGO, **options)


def test_a_later_start_step_is_followed_by_the_tags_the_checks_and_the_store(tmp_path):
    speed = np.interp(np.arange(120), [12, 20], [12, 6])  # brakes hard, and only before step 20
    ego = Track(np.column_stack([np.cumsum(speed) / 10, np.zeros(120)]))
    leader = Track.straight(50, 0, 6, steps=120, start_step=25)
    early, late = make_scenario("a", ego, [leader]), make_scenario("b", ego, [leader], start_step=25)
    assert (early.start_step, early.tags, late.start_step, late.tags) == (10, ("hard_braking",), 25, ())
    assert late.tracks.position[1, 25, 0] == 50
    pack_scenarios(late, tmp_path / "a.olcl")
    assert open_scenarios(tmp_path / "a.olcl")[0].start_step == 25
    for start_step, message in ((9, "from 10"), (20.0, "whole number"), (119, "no future")):
        with pytest.raises(ScenarioError, match=message):
            make_scenario("c", ego, start_step=start_step)
    with pytest.raises(ScenarioError, match="missing at step 21"):
        make_scenario("d", Track.straight(0, 0, 5, valid=np.arange(91) != 21), start_step=20)
