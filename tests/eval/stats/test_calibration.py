"""On simulated data, intervals cover the truth and false findings stay rare."""

import numpy as np
import pytest
from scipy import stats

from olcl_gym.conventions import OPEN_LOOP, REACTIVE
from olcl_gym.eval.stats import (
    compare_policies,
    correct,
    mean_interval,
    policy_correlations,
    rank_reversals,
    scene_correlations,
)
from olcl_gym.eval.stats.coefficients import across_families, varies, with_intervals
from olcl_gym.eval.stats.intervals import (
    bootstrap_intervals,
    draw_counts,
    rate_difference_intervals,
    rate_intervals,
)
from tests.eval.stats.tables import rows, table


def coverage(low, high, truth):
    return np.mean((low <= truth) & (truth <= high))


def true_coefficient(method, rho):
    """Of two normal variables whose Pearson correlation is rho."""
    return {
        "pearson": rho,
        "spearman": np.arcsin(rho / 2) * 6 / np.pi,
        "kendall": np.arcsin(rho) * 2 / np.pi,
    }[method]


@pytest.mark.parametrize(
    ("draw", "truth", "scenes"),
    [
        (lambda rng, size: rng.normal(3, 2, size), 3, 20),
        (lambda rng, size: rng.exponential(2, size), 2, 120),
        (lambda rng, size: (rng.random(size) > 0.1) * rng.beta(8, 2, size), 0.72, 200),
        (lambda rng, size: rng.lognormal(0, 1, size), np.exp(0.5), 2500),
    ],
    ids=["normal", "skewed", "score with zeros", "grouped scenes"],
)
def test_intervals_of_means(draw, truth, scenes):
    _, low, high = bootstrap_intervals(draw(np.random.default_rng(0), (2000, scenes)))
    assert 0.93 <= coverage(low, high, truth) <= 0.97


def test_seeds_of_one_scene_do_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    scenes = np.repeat(np.arange(40), 5)
    trials = [rng.normal(size=40)[scenes] + rng.normal(0, 0.3, 200) for _ in range(600)]
    _, low, high, _ = np.array([mean_interval(values, scenes) for values in trials]).T
    assert 0.93 <= coverage(low, high, 0) <= 0.97


@pytest.mark.parametrize("rate", [0.01, 0.1, 0.5, 0.97])
@pytest.mark.parametrize("seeds", [1, 3])
def test_intervals_of_rates(rate, seeds):
    rng = np.random.default_rng(0)
    risk = rng.beta(rate, 1 - rate, (8000, 200))  # some scenes are much harder than others
    _, low, high = rate_intervals(rng.binomial(seeds, risk) / seeds, 200 * seeds)
    assert 0.93 <= coverage(low, high, rate) <= 0.97


def test_intervals_of_differences_of_rates():
    gaps = np.random.default_rng(0).choice([-1.0, 0, 1], (8000, 200), p=[0.03, 0.89, 0.08])
    assert 0.93 <= coverage(*rate_difference_intervals(gaps)[1:], 0.05) <= 0.97


@pytest.mark.parametrize("method", ["pearson", "spearman", "kendall"])
def test_intervals_of_correlations(method):
    rng = np.random.default_rng(0)
    rho = np.tile([0, 0.3, 0.6, 0.8], 2)[:, None]
    ys = rng.normal(size=(250, 1, 80))
    found = [with_intervals(rho * y + np.sqrt(1 - rho**2) * rng.normal(size=(8, 80)), y, method) for y in ys]
    _, low, high, _ = np.stack(found, axis=1)
    assert 0.93 <= coverage(low, high, true_coefficient(method, rho)) <= 0.97


@pytest.mark.parametrize("method", ["pearson", "spearman", "kendall"])
@pytest.mark.parametrize(("families", "members", "most"), [(6, 1, 1), (7, 3, 0.99), (14, 3, 0.99)])
def test_intervals_across_policies_cover_the_choice_of_families(method, families, members, most):
    rng, rho = np.random.default_rng(0), np.array([0, 0.3, 0.6, 0.9])[:, None]
    family = np.arange(families).repeat(members)
    resamples = np.vstack([np.ones(60), draw_counts(20, 60)]) / 60
    found = []
    for _ in range(150):
        # A family shares 80% of the variance between policies, and scenes differ more than policies do.
        shared, own = rng.normal(size=(5, families))[:, family], rng.normal(size=(5, len(family)))
        y, *others = np.sqrt(0.8) * shared + np.sqrt(0.2) * own
        truth = np.vstack([y, rho * y + np.sqrt(1 - rho**2) * others])
        means = np.moveaxis((truth[..., None] + rng.normal(0, 1.5, (*truth.shape, 60))) @ resamples.T, -1, 0)
        found.append(across_families(means[:, 1:], means[:, :1], family, method))
    _, low, high = np.stack(found, axis=1)
    assert 0.93 <= coverage(low, high, true_coefficient(method, rho)) <= most


def test_identical_policies_yield_few_false_findings():
    rng = np.random.default_rng(0)
    found = []
    for _ in range(150):
        difficulty = rng.lognormal(0, 0.5, 60)
        # The modes have unrelated scene difficulties, so no correlation is true either.
        episodes = table(
            *(
                rows(name, mode, ade=hard * rng.lognormal(0, 0.5, 60), failure=rng.random(60) < 0.2 * hard)
                for mode, hard in ((OPEN_LOOP, difficulty), (REACTIVE, rng.permutation(difficulty)))
                for name in "abcd"
            )
        )
        comparisons = compare_policies(episodes)
        found.append(
            [
                comparisons["better"].any(),
                rank_reversals(episodes, comparisons)["confirmed"].any(),
                (scene_correlations(episodes, predictors=["ade"], outcomes=["failure"])["q"] < 0.05).any(),
                (policy_correlations(episodes)["q"] < 0.05).any(),
            ]
        )
    # A true rate of 5% exceeds this count once in a hundred times.
    assert (np.sum(found, axis=0) <= stats.binom.ppf(0.99, len(found), 0.05)).all()


def test_rare_flags_that_coincide_by_chance_are_no_finding():
    rng = np.random.default_rng(0)
    false = []
    for _ in range(60):
        x, y = (flags[varies(flags)] for flags in (rng.random((2, 12, 150)) < 0.015) * 1.0)
        false.append((correct(with_intervals(x, y, "pearson")[3].ravel(), "bh") < 0.05).any())
    assert np.mean(false) <= 0.05
