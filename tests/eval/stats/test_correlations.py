import numpy as np
import pytest
from scipy import stats

from olcl_gym.conventions import OPEN_LOOP, REACTIVE
from olcl_gym.errors import SettingsError
from olcl_gym.eval.stats import kendall, policy_correlations, rank_predictors, scene_correlations
from tests.eval.stats.tables import rows, table

SCIPY = {"pearson": stats.pearsonr, "spearman": stats.spearmanr, "kendall": stats.kendalltau}


@pytest.mark.parametrize("scenes", [60, 3000])
@pytest.mark.parametrize("method", SCIPY)
def test_coefficients_equal_scipys_with_ties_and_gaps(method, scenes):
    rng = np.random.default_rng(0)
    planned = {"ade": rng.exponential(size=scenes).round(1), "pdms": rng.random(scenes)}
    driven = {"progress": planned["pdms"] + rng.random(scenes), "failure": (rng.random(scenes) < 0.3) * 1.0}
    planned["pdms"][::7] = driven["progress"][::5] = np.nan
    found = scene_correlations(table(rows("a", OPEN_LOOP, **planned), rows("a", REACTIVE, **driven)), method)
    assert len(found) == 4
    for row in found.itertuples():
        x, y = planned[row.predictor], driven[row.outcome]
        known = ~np.isnan(x + y)
        expected = SCIPY[method](x[known], y[known])
        assert (row.r, row.n) == (pytest.approx(expected.statistic, abs=1e-6), known.sum())
        assert row.p == pytest.approx(expected.pvalue, abs=0.03)
        assert row.low < row.r < row.high


def test_kendalls_resamples_and_variance_equal_scipys():
    rng = np.random.default_rng(0)
    x, y = (np.unique(rng.integers(levels, size=50), return_inverse=True)[1] for levels in (7, 30))
    weights = rng.multinomial(50, np.full(50, 0.02), 20)
    expected = [stats.kendalltau(np.repeat(x, counts), np.repeat(y, counts)).statistic for counts in weights]
    np.testing.assert_allclose(kendall.taus(x[None], y[None], weights).ravel(), expected)
    tau, p = stats.kendalltau(x, y)
    assert abs(tau) / kendall.null_deviation(x[None], y[None]).item() == pytest.approx(stats.norm.isf(p / 2))


def test_p_of_rare_flags_is_near_fishers_exact_p():
    x, y = np.zeros((2, 200))
    x[:4], y[3:7] = 1, 1
    found = scene_correlations(table(rows("a", OPEN_LOOP, failure=x), rows("a", REACTIVE, failure=y)))
    exact = stats.fisher_exact([[1, 3], [3, 193]]).pvalue
    assert stats.spearmanr(x, y).pvalue < exact / 50  # the trap
    assert exact / 3 < found["p"].item() < exact * 3


def test_a_constant_column_is_undefined():
    episodes = table(rows("a", OPEN_LOOP, ade=np.arange(20.0)), rows("a", REACTIVE, failure=np.zeros(20)))
    found = scene_correlations(episodes)
    assert found[["r", "low", "high", "p", "q"]].isna().all(axis=None)
    assert rank_predictors(found)["strength"].item() == "undefined"


def test_the_two_levels_are_not_mixed():
    """Within each policy a larger error goes with less progress; across policies, with more."""
    error = np.linspace(0, 1, 30)
    parts = [rows("log_replay", OPEN_LOOP, ade=0 * error), rows("log_replay", REACTIVE, progress=error + 99)]
    for level, name in enumerate("abcde", 1):
        parts += [rows(name, OPEN_LOOP, ade=level + error), rows(name, REACTIVE, progress=level - error)]
    within, across = scene_correlations(table(*parts)), policy_correlations(table(*parts))
    assert list(within["policy"]) == list("abcde")
    np.testing.assert_allclose(within[["r", "agreement"]], [[-1, 1]] * 5)
    np.testing.assert_allclose(across[["r", "agreement", "n", "p"]], [[1, -1, 5, 2 / 120]])
    assert not rank_predictors(within)["wrong_way"].item()
    assert rank_predictors(across)["wrong_way"].item()


@pytest.mark.parametrize("method", SCIPY)
def test_policy_level_equals_scipy_on_the_means(method):
    x, y = np.random.default_rng(0).random((2, 6, 40))
    parts = [rows(f"p{i}", OPEN_LOOP, ade=x[i]) for i in range(6)]
    parts += [rows(f"p{i}", REACTIVE, progress=y[i]) for i in range(6)]
    found = policy_correlations(table(*parts), method)
    assert found["r"].item() == pytest.approx(SCIPY[method](x.mean(1), y.mean(1)).statistic, abs=1e-4)
    assert found["low"].item() < 0 < found["high"].item()  # these policies differ by chance alone


def ladder(planned, driven):
    """Policies p0, p1... with these means, which are the same in all of ten scenes."""
    parts = [rows(f"p{i}", OPEN_LOOP, pdms=np.full(10, mean)) for i, mean in enumerate(planned)]
    return table(*parts, *(rows(f"p{i}", REACTIVE, progress=np.full(10, y)) for i, y in enumerate(driven)))


@pytest.mark.parametrize("method", ["spearman", "kendall"])
def test_an_order_that_no_scene_changes_still_leaves_doubt_about_other_policies(method):
    five, six, twenty = (policy_correlations(ladder(range(n), range(n)), method) for n in (5, 6, 20))
    assert five["r"].item() == pytest.approx(1) and five[["low", "high"]].isna().all(axis=None)
    assert six["low"].item() < 0.7 and 0.95 < twenty["low"].item() < 1


def test_copies_of_a_policy_are_no_further_evidence_once_their_family_is_named():
    x, y = np.array([[1, 2, 3, 4, 5, 6, 7], [2, 1, 5, 3, 7, 4, 6]], float)
    copies, families = ladder(x.repeat(4), y.repeat(4)), {f"p{i}": f"f{i // 4}" for i in range(28)}
    named, unnamed = (policy_correlations(copies, "pearson", families=each) for each in (families, None))
    exact = stats.permutation_test((x,), lambda x: np.corrcoef(x, y)[0, 1], permutation_type="pairings")
    assert named["r"].item() == pytest.approx(np.corrcoef(x, y)[0, 1])
    assert named["p"].item() == pytest.approx(
        np.mean(np.abs(exact.null_distribution) > exact.statistic - 1e-9)
    )
    assert unnamed["p"].item() < 0.001 and named["low"].item() < unnamed["low"].item() - 0.1

    two = policy_correlations(copies, families={f"p{i}": f"f{i // 14}" for i in range(28)})
    assert two[["low", "high"]].isna().all(axis=None) and two["p"].item() == 1
    one = policy_correlations(copies, "kendall", families=dict.fromkeys(families, "f"))
    assert one[["low", "high", "p"]].isna().all(axis=None)
    with pytest.raises(SettingsError, match="p99"):
        policy_correlations(copies, families={"p99": "f"})


def test_raising_in_hard_scenes_does_not_lift_a_policy():
    hard = np.arange(20) < 10
    parts = [rows(name, OPEN_LOOP, ade=np.full(20, level)) for level, name in enumerate("abc", 1)]
    parts += [rows(name, REACTIVE, ade=level + 50.0 * hard) for level, name in enumerate("ab", 1)]
    parts.append(rows("c", REACTIVE, ade=np.where(hard, np.nan, 3), status=np.where(hard, "error", "ok")))
    assert policy_correlations(table(*parts))["r"].item() == pytest.approx(1)


def test_predictors_are_ranked_and_the_wrong_way_is_flagged():
    truth, *noise = np.random.default_rng(0).normal(size=(4, 2000))
    planned = rows("a", OPEN_LOOP, progress=noise[0], ade=truth + 2 * noise[1], pdms=truth + noise[2] / 2)
    ranked = rank_predictors(scene_correlations(table(planned, rows("a", REACTIVE, nuplan_cls=truth))))
    assert ranked[["predictor", "strength", "wrong_way"]].to_numpy().tolist() == [
        ["pdms", "strong", False],
        ["ade", "moderate", True],
        ["progress", "negligible", False],
    ]


def test_modes_without_a_common_scene_are_compared_by_type():
    kinds = np.arange(24) % 8
    tags = [f"merging;type:T{kind}" for kind in kinds]
    episodes = table(
        rows("a", OPEN_LOOP, [f"clip{i}" for i in range(24)], ade=kinds * 1.0, tags=tags),
        rows("a", REACTIVE, [f"route{i}" for i in range(24)], progress=-kinds / 8, tags=tags),
    )
    assert episodes.matched.unit == "scenario type"
    np.testing.assert_allclose(scene_correlations(episodes)[["r", "n"]], [[-1, 8]])


def test_unknown_names_are_refused():
    episodes = table(rows("a", OPEN_LOOP, ade=[1.0]), rows("a", REACTIVE, ade=[1.0]))
    with pytest.raises(SettingsError, match="spearman"):
        scene_correlations(episodes, "spearmann")
    with pytest.raises(SettingsError, match="'adee'"):
        scene_correlations(episodes, predictors=["adee"])
