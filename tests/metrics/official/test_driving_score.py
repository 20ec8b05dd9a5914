import numpy as np
import pandas as pd
import pytest

from olcl_gym.errors import SettingsError
from olcl_gym.metrics.official import ability_table
from olcl_gym.scenarios import ObjectKind, Track
from tests.metrics.official.layout import LENGTH, LEVER, WIDTH
from tests.metrics.official.road import car, cone, driven, ego, road, scores

WALKER = Track.straight(60, 0, kind=ObjectKind.PEDESTRIAN)
RUNS_RED = {"red": (45, 0), "path": ego(10), "log": ego(5)}  # the log stays short of the line


def row_of(path=None, **scene):
    return scores(driven(road(**scene), path), "bench2drive_style")


def swerving(left, first, last):
    """At 10 m/s, with steps `first` to `last` this far to the left."""
    steps = np.arange(91)
    position = np.column_stack([LEVER + steps - 10.0, np.where((first <= steps) & (steps <= last), left, 0)])
    return Track(position, 0.0, (10.0, 0.0), (LENGTH, WIDTH, 1.8))


@pytest.mark.parametrize(
    ("scene", "score"),
    [
        ({}, 100),
        ({"others": [car(30)]}, 60),
        ({"others": [cone(30)]}, 65),
        ({"others": [WALKER]}, 50),
        ({"others": [car(30), WALKER], **RUNS_RED}, 100 * 0.6 * 0.5 * 0.7),
        ({"others": [car(-20, speed=15)]}, 60),  # CARLA does not ask whose fault it was
        ({"others": [cone(30), cone(30.5)]}, 65),
        ({"others": [cone(3)]}, 100),  # inside the ego from the start
    ],
)
def test_penalties_multiply(scene, score):
    row = row_of(**scene)
    assert (row["driving_score"], row["success"]) == pytest.approx((score, float(score == 100)))


def test_infractions_name_their_step_and_object():
    faults = row_of(others=[car(30)], **RUNS_RED)["driving_score_faults"]
    assert faults == "collisions_vehicle 0.6 at step 34 with 1; red_light 0.7 at step 54"


def test_completion_is_the_share_of_the_way_to_the_goal():
    row = row_of(ego(5))
    assert (row["driving_score"], row["success"]) == pytest.approx((100 * 40 / 63, 0))
    assert row_of(ego(8))["success"] == 1


def test_a_standing_ego_is_not_charged_for_being_hit():
    row = row_of(ego(0), others=[car(-20, speed=15)])
    assert (row["driving_score"], row["driving_score_penalty"]) == (0, 1)
    assert (row["driving_score_zero_cause"], row["driving_score_zero_step"]) == ("completion", 90)


def test_leaderboard_2_also_penalises_low_speed():
    row = row_of(others=[car(0, 3.7, 20), car(40, -5)], oncoming=False)
    assert (row["driving_score"], row["driving_score_lb2"], row["success"]) == pytest.approx((100, 85, 1))


def test_travel_in_the_oncoming_lane_costs_its_share_unless_the_log_needs_it():
    row, step = row_of(swerving(3.7, 41, 60)), np.hypot(1, 3.7)
    assert row["driving_score"] == pytest.approx(100 * (1 - (19 + step) / (78 + 2 * step)), abs=1e-3)
    assert row["success"] == 0
    assert row_of(swerving(3.7, 41, 60), log=swerving(3.7, 45, 55))["success"] == 1
    assert row_of(swerving(3.7, 41, 60), oncoming=False)["success"] == 1


def test_the_route_ends_30_m_from_it():
    row = row_of(swerving(31, 31, 40))
    assert row["driving_score_completion"] == pytest.approx(21 / 63, abs=1e-3)
    assert "route_dev" in row["driving_score_faults"]


def test_ability_table_counts_a_failed_episode_as_zero():
    episodes = pd.DataFrame(
        [
            ("a", "reactive", "ok", "merging;give_way", 1.0),
            ("a", "reactive", "policy_error", "merging", np.nan),
            ("a", "reactive", "ok", "overtaking;emergency_brake;traffic_signs", 0.0),
            ("a", "open_loop", "ok", "merging", np.nan),
            ("b", "reactive", "ok", None, 1.0),
        ],
        columns=["policy", "mode", "status", "tags", "success"],
    )
    table = ability_table(episodes)
    assert table.loc["reactive", "a"].tolist() == [50, 0, 0, 100, 0, 30]
    assert table.loc["reactive", "b"].isna().all()
    with pytest.raises(SettingsError, match="driving_score"):
        ability_table(episodes, "driving_score")
