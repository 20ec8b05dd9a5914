from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from olcl_gym.conventions import OPEN_LOOP, REACTIVE
from olcl_gym.errors import SettingsError
from olcl_gym.eval.stats import (
    breakdown,
    closed_loop_failures,
    combine_runs,
    mean_interval,
    snowball,
    summarize,
)
from tests.eval.stats.tables import DECLARED, rows, run, simulate, table


@pytest.mark.parametrize("events", [0, 3, 50])
def test_rates_get_wilsons_interval(events):
    expected = stats.binomtest(events, 50).proportion_ci(method="wilson")
    assert mean_interval(np.arange(50) < events, flag=True)[1:3] == pytest.approx(expected)


def test_means_get_the_bca_interval():
    values = np.random.default_rng(0).lognormal(size=300)
    expected = stats.bootstrap((values,), np.mean, rng=0).confidence_interval
    assert mean_interval(values)[1:3] == pytest.approx(expected, rel=0.015)


def test_too_few_scenes_have_no_interval():
    assert np.isnan(mean_interval(np.arange(30.0), np.arange(30) % 3)[1:3]).all()


def test_scenes_weigh_the_same_and_failed_episodes_are_counted():
    episodes = rows("a", REACTIVE, "xxxyz", ade=[1, 1, 1, 5, np.nan], status=["ok"] * 4 + ["error"])
    (found,) = summarize(table(episodes)).itertuples()
    assert (found.mean, found.scenes, found.episodes, found.failed) == (3, 2, 5, 1)


def test_the_order_of_rows_does_not_matter():
    episodes = simulate({"a": (1, 0.2)}, 30)
    found = [
        summarize(table(part), ["ade"]).set_index(["policy", "mode"]).sort_index()
        for part in (episodes, episodes[::-1])
    ]
    np.testing.assert_allclose(*(frame[["mean", "low", "high"]] for frame in found))


def test_expert_faults_are_excused():
    episodes = table(
        rows("log_replay", REACTIVE, collision=[1, 0, 0, 0], offroad=[0, 1, 0, 0]),
        rows("a", REACTIVE, collision=[1, 1, 1, 0], offroad=[0, 0, 0, 0]),
    )
    assert list(summarize(episodes, ["collision"])["mean"]) == [0.25, 0.75]
    assert list(summarize(episodes, ["collision"], excuse_expert=True)["mean"]) == [0, 0.5]


def test_breakdown_by_tag():
    found = breakdown(
        table(rows("a", REACTIVE, ade=[1, 3, 8, 9], tags=["merging;wet", "merging", "wet", ""]))
    )
    assert found[["tag", "mean", "ability"]].to_numpy().tolist() == [
        ["merging", 2, True],
        ["wet", 4.5, False],
    ]


def test_snowball_stops_where_the_plans_do():
    episodes = simulate({"a": (1, 0.2)}, 20)
    episodes.loc[episodes["mode"] == "open_loop", [f"drift_{t}s" for t in range(5, 9)]] = np.nan
    found = snowball(table(episodes)).query("policy == 'a'").groupby("mode")["seconds"]
    assert found.max().to_dict() == {"open_loop": 4, "nonreactive": 8, "reactive": 8}


def test_failures_that_looked_good_come_first():
    ids = ["expert", "hidden_crash", "hidden_kerb", "warned", "poor", "fine", "fine2", "fine3"]
    episodes = table(
        rows("log_replay", REACTIVE, ids, collision=[1] + [0] * 7, failure=[1] + [0] * 7),
        rows("a", OPEN_LOOP, ids, ade=[1, 3, 2, 4, 9, 8, 7, 6], failure=[0, 0, 0, 1, 0, 0, 0, 0]),
        rows("a", REACTIVE, ids, failure=[1] * 5 + [0] * 3, at_fault_collision=[1, 1, 0, 1, 1, 0, 0, 0]),
    )
    found = closed_loop_failures(episodes)
    assert list(found["scenario_id"]) == ["hidden_crash", "hidden_kerb", "warned", "poor", "expert"]
    assert list(found["looked_good"]) == [True, True, False, False, True]


def test_runs_are_compared_on_shared_scenes_and_keep_their_policies_apart():
    first = run(simulate({"a": (1, 0.2), "b": (1, 0.2)}, 30), Path("old"))
    second = run(simulate({"a": (2, 0.1)}, 20), Path("new"))
    combined = combine_runs([first, second])
    assert combined.table.policies == ["log_replay", "a (old)", "b", "a (new)"]
    assert (combined.table.counts(REACTIVE) == np.ones((4, 20))).all()
    assert "leaves out 10 of the 30 scenes of old" in combined.notes[0]


def test_one_policy_may_take_its_modes_from_two_runs():
    planned = run(simulate({"a": (1, 0.2)}, 30, modes=[OPEN_LOOP]))
    driven = run(simulate({"a": (1, 0.2)}, 20, modes=[REACTIVE]))
    combined = combine_runs([planned, driven]).table
    assert (combined.competitors, len(combined.scenes)) == (["a"], 20)


def test_runs_that_cannot_be_compared_are_refused():
    episodes = simulate({"a": (1, 0.2)}, 10)
    upside_down = DECLARED | {"ade": replace(DECLARED["ade"], better="higher")}
    for other, message in [
        (run(episodes, metric_version=2), "different metric versions"),
        (run(episodes.assign(scenario_id=episodes["scenario_id"] + "x")), "no scene in common"),
        (run(episodes, declared=upside_down), "'ade' has another"),
    ]:
        with pytest.raises(SettingsError, match=message):
            combine_runs([run(episodes), other])


def test_a_route_without_success_has_failed():
    found = closed_loop_failures(table(rows("a", REACTIVE, carla_success=[1, 0, np.nan])))
    assert list(found["scenario_id"]) == ["s1"]
