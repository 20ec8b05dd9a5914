import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from olcl_gym.conventions import NONREACTIVE, OPEN_LOOP, REACTIVE
from olcl_gym.errors import SettingsError
from olcl_gym.eval.stats import compare_modes, compare_policies, correct, paired_test, rank_reversals
from tests.eval.stats.tables import rows, table

NOISE = np.random.default_rng(0).random((6, 60))


def test_wilcoxon_on_darwins_maize():
    gaps = [6, 8, 14, 16, 23, 24, 28, 29, 41, -48, 49, 56, 60, -67, 75]
    test = paired_test(gaps, np.zeros(15))
    assert test.p == pytest.approx(0.041259765625)  # the textbook value
    assert test.effect == pytest.approx((96 - 24) / 120)
    assert paired_test(np.zeros(15), gaps).effect == -test.effect


def test_flags_get_mcnemars_exact_test():
    first, second = [1] * 7 + [0] + [1] * 20 + [np.nan], [0] * 7 + [1] + [1] * 20 + [0]
    test = paired_test(first, second, flag=True)
    assert (test.p, test.effect, test.scenes) == (pytest.approx(2 * 9 / 256), 0.75, 28)


@pytest.mark.parametrize("scenes", [3, 20, 50, 200])
def test_p_is_scipys_with_ties_zeros_and_gaps(scenes):
    rng = np.random.default_rng(scenes)
    for gaps in rng.normal(0.3, 1, (20, scenes)).round(1):
        padded, differing = np.r_[gaps, np.nan, 0], gaps[gaps != 0]
        expected = stats.wilcoxon(differing, method="exact" if len(differing) <= 50 else "asymptotic")
        assert paired_test(padded, 0 * padded).p == pytest.approx(expected.pvalue)
        expected = stats.binomtest(int((gaps > 0).sum()), len(differing))
        assert paired_test(padded > 0, padded < 0, flag=True).p == pytest.approx(expected.pvalue)


def test_rounding_is_no_difference():
    test = paired_test(NOISE[0] * (1 + 1e-7), NOISE[0])
    assert (test.difference, test.p) == (0, 1)


def test_corrections():
    p = [0.01, np.nan, 0.04, 0.03, 0.005]
    np.testing.assert_allclose(correct(p, "holm"), [0.03, np.nan, 0.06, 0.06, 0.02])
    np.testing.assert_allclose(correct(p, "bh"), [0.02, np.nan, 0.04, 0.04, 0.02])
    with pytest.raises(SettingsError, match="holm"):
        correct(p, "none")


def test_policies_are_paired_by_scene_not_by_row():
    hard = 50 * NOISE[0]
    episodes = table(
        rows("log_replay", REACTIVE, ade=0 * hard),
        rows("a", REACTIVE, ade=hard),
        rows("b", REACTIVE, ade=hard + NOISE[1] - 0.2).sample(frac=1, random_state=0),
    )
    (found,) = compare_policies(episodes).itertuples()
    assert (found.first, found.second, found.better) == ("a", "b", "a")
    assert found.p == pytest.approx(stats.wilcoxon(NOISE[1] - 0.2).pvalue)
    assert found.low < 0.2 - NOISE[1].mean() < found.high < 0


def test_nobody_is_better_when_ranks_and_means_disagree():
    mostly_lower = np.r_[np.full(59, 0.9), 100]
    found = compare_policies(
        table(rows("a", REACTIVE, ade=mostly_lower), rows("b", REACTIVE, ade=[1.0] * 60))
    )
    assert found["q"].item() < 0.001
    assert found["better"].item() == ""


def test_crashes_count_although_most_scenes_go_a_little_better():
    reckless = np.r_[np.full(140, 1.0), np.zeros(60)]
    episodes = table(rows("a", REACTIVE, nuplan_cls=reckless), rows("b", REACTIVE, nuplan_cls=[0.95] * 200))
    (found,) = compare_policies(episodes).itertuples()
    assert (found.q > 0.05, found.q_mean < 0.001, found.better) == (True, True, "b")


def test_the_test_of_the_mean_is_near_scipys_permutation_test():
    gaps = NOISE[0] - 0.45
    expected = stats.permutation_test((gaps,), np.mean, permutation_type="samples", rng=0).pvalue
    assert paired_test(gaps, 0 * gaps).p_mean == pytest.approx(expected, abs=0.01)


def test_open_loop_is_tested_only_where_one_plan_covers_the_whole_drive():
    def distances(values):
        return {
            "ade": values / 2,
            "failure": values > 1,
            "drift_4s": values / 3,
            "drift_8s": values,
            "fde": values,
        }

    driven = distances(NOISE[0] + NOISE[1])
    driven["fde"] = driven["fde"] + (np.arange(60) < 20)  # these scenes go on after 8 s
    episodes = table(
        rows("a", OPEN_LOOP, **distances(NOISE[0])),
        rows("short", OPEN_LOOP, **distances(NOISE[0]) | {"drift_8s": np.nan}),
        *(rows(name, mode, **driven) for name in ("a", "short") for mode in (NONREACTIVE, REACTIVE)),
    )
    for found in compare_modes(episodes), compare_modes(episodes, episodes.metrics):
        across = found[found["first"] == OPEN_LOOP]
        assert (
            across[["policy", "metric", "scenes", "better"]].to_numpy().tolist()
            == [["a", "drift_8s", 40, OPEN_LOOP]] * 2
        )
        np.testing.assert_allclose(across["difference"], -NOISE[1, 20:].mean())
        closed = found[found["first"] == NONREACTIVE]
        assert {"ade", "failure"} <= set(closed["metric"]) and set(closed["better"]) == {""}
    assert OPEN_LOOP not in set(compare_modes(episodes, ["ade", "failure"])["first"])


def test_a_reversal_respects_each_direction():
    episodes = table(
        rows("mimic", OPEN_LOOP, ade=NOISE[0], pdms=NOISE[1] / 2, plan_source="control"),
        rows("driver", OPEN_LOOP, ade=NOISE[2] + 1, pdms=NOISE[3] / 2 + 0.5, plan_source="trajectory"),
        rows("mimic", REACTIVE, nuplan_cls=NOISE[4] / 2),
        rows("driver", REACTIVE, nuplan_cls=NOISE[5] / 2 + 0.5),
    )
    (found,) = rank_reversals(episodes).itertuples()  # pdms agrees with closed loop; ade does not
    assert (found.metric_a, found.leader_a, found.leader_b) == ("ade", "mimic", "driver")
    assert (found.share, found.confirmed, found.mixed_plans) == (1, True, True)


def test_a_reversal_that_rests_on_one_scene_is_not_confirmed():
    one_failure = np.r_[1.0, np.zeros(59)]
    episodes = table(
        rows("a", OPEN_LOOP, failure=np.zeros(60)),
        rows("b", OPEN_LOOP, failure=np.ones(60)),
        rows("a", REACTIVE, failure=one_failure),
        rows("b", REACTIVE, failure=np.zeros(60)),
    )
    (found,) = rank_reversals(episodes).itertuples()
    assert found.share == pytest.approx(1 - (59 / 60) ** 60, abs=0.03)  # how often that scene is drawn
    assert not found.confirmed


def test_one_policy_has_nothing_to_compare():
    episodes = table(rows("a", OPEN_LOOP, ade=NOISE[0]), rows("a", REACTIVE, ade=NOISE[1]))
    assert compare_policies(episodes).empty
    assert rank_reversals(episodes).empty


def test_a_table_without_the_keys_is_refused():
    with pytest.raises(SettingsError, match="scenario_id"):
        compare_policies(pd.DataFrame({"policy": ["a"], "mode": [REACTIVE]}))


def test_importing_the_statistics_loads_neither_numba_nor_the_engine():
    code = "import sys, olcl_gym.eval.stats; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "olcl_gym.eval.stats.comparisons" in loaded
    assert not loaded & {"numba", "olcl_gym.engine", "olcl_gym.sim", "olcl_gym.eval.results"}
