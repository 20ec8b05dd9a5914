"""What the cards say, on episode tables with a known truth."""

import numpy as np
import pandas as pd
import pytest

from olcl_gym.conventions import OPEN_LOOP, REACTIVE
from olcl_gym.errors import SettingsError
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.answer import answer
from olcl_gym.eval.report.prediction import across_policies
from tests.eval.stats.tables import rows, run

BASELINES = ["constant_velocity", "brake", "ego_status", "route_follower", "idm", "nuplan_idm", "pdm"]


def episodes(**means):
    """Policies given as (ade, pdms, nuplan_cls), in 40 scenes. Each has exactly those means."""
    rng, parts = np.random.default_rng(0), []
    for name, (ade, pdms, score) in means.items():
        noise = rng.normal(0, 0.01, (3, 40))
        noise -= noise.mean(1, keepdims=True)
        parts.append(rows(name, OPEN_LOOP, ade=ade + noise[0], pdms=pdms + noise[1]))
        parts.append(rows(name, REACTIVE, nuplan_cls=score + noise[2]))
    return pd.concat(parts, ignore_index=True)


def first_card(table):
    card = answer(Analysis([run(table)]))
    return card.evidence, card.title.replace("`", ""), card.text.replace("`", "")


@pytest.mark.parametrize(
    ("rival", "evidence", "title"),
    [
        ((2, 0.5, 0.5), "established", "a drives best, and open loop would have picked it too"),
        ((0.5, 0.9, 0.5), "established", "a drives best, but open loop would have picked b"),
        (
            (0.5, 0.5, 0.5),
            "established",
            "a drives best, and open loop would have picked it by pdms but not by ade",
        ),
        ((1.0001, 0.5, 0.5), "not established", "a drives best, and open loop would have picked it too"),
        ((1, 0.8, 0.5), "not established", "a drives best, but open loop cannot tell it from b"),
        (
            (2, 0.5, 0.7999),
            "not established",
            "a drives best, and open loop would have picked it too; the lead over b may be chance",
        ),
        (
            (2, 0.5, 0.8),
            "not established",
            "a and b tie for first place as drivers, and open loop would have picked one of them too",
        ),
    ],
)
def test_the_first_card_says_who_drives_best_and_what_open_loop_would_have_said(rival, evidence, title):
    assert first_card(episodes(a=(1, 0.8, 0.8), b=rival, c=(3, 0.1, 0.1)))[:2] == (evidence, title)


def test_the_first_card_says_what_is_missing():
    both = episodes(a=(2, 0.5, 0.8), b=(1, 0.8, 0.5))
    assert "a is 2nd of 2 on ade and 2nd of 2 on pdms" in first_card(both)[2]
    assert first_card(both[both["mode"] == REACTIVE])[1] == (
        "a drives best, and there is no open-loop ranking to set against that"
    )
    _, title, text = first_card(episodes(a=(2, 0.8, 0.5), b=(1, 0.5, 0.5)).query("mode == @OPEN_LOOP"))
    assert (
        title == "a does best on open-loop pdms, but without a closed-loop score the best driver is unknown"
    )
    assert "do not let any open-loop score stand in for closed loop" in text
    evidence, title, text = first_card(both[both["policy"] == "a"])
    assert evidence == "observed" and title.startswith("a is the only policy with a score")
    assert "0.800 on nuplan_cls among reactive traffic, 2.00 m on ade in open loop" in text


def test_a_policy_does_not_become_the_best_driver_by_failing_to_run_the_hard_scenes():
    table = episodes(steady=(1, 0.8, 0.8), quitter=(2, 0.5, 0.7), broken=(3, 0.1, 0.9))
    is_hard = table["scenario_id"].isin([f"s{i}" for i in range(10)])
    table.loc[is_hard, "nuplan_cls"] -= 0.7  # which puts the mean of steady at 0.625
    lost = (is_hard & (table["policy"] == "quitter")) | (table["policy"] == "broken")
    table.loc[lost, ["status", "ade", "pdms", "nuplan_cls"]] = "policy_error", np.nan, np.nan, np.nan
    _, title, text = first_card(table)
    assert title.startswith("Of the drives that ran to the end, steady drives best")
    assert "50 episodes of quitter and broken failed to run" in text and "on 30 of 40 scenes" in text
    assert "There is no such score for broken" in text


def two_groups(order):
    """Seven baselines, and seven policies that beat them on both axes. `order` ranks each group's drivers."""
    names = {0.0: BASELINES, 0.5: [f"ppo_{i}" for i in range(7)]}
    return episodes(
        **{
            name: (1, lead + 0.05 * place, lead + 0.05 * order[place])
            for lead, group in names.items()
            for place, name in enumerate(group)
        }
    ).drop(columns="ade")


UNRELATED = [2, 6, 1, 4, 0, 3, 5]  # its squared differences from 0..6 sum to 52, so Spearman's is 1 - 52/56


def test_a_correlation_that_only_separates_baselines_from_the_rest_is_not_established():
    runs = [run(two_groups(UNRELATED))]
    analysis = Analysis(runs)
    assert analysis.group_correlations.set_index("group")["r"].to_dict() == pytest.approx(
        {"baselines": 1 - 52 / 56, "others": 1 - 52 / 56}
    )
    (pooled,) = analysis.policy_correlations.itertuples()
    assert (
        pooled.r == pytest.approx(1 - 6 * 104 / (14**3 - 14)) and pooled.q < 0.01 and not pooled.established
    )
    (card,) = across_policies(analysis)
    assert card.evidence == "not established" and "tells the groups apart" in card.title
    assert (
        "0.77" in card.text
        and "among the 7 policies in `baselines`" in card.text
        and card.text.count("0.07 (") == 2
    )

    (as_one_group,) = across_policies(Analysis(runs, groups={"all": "*"}))
    assert as_one_group.evidence == "established"


@pytest.mark.parametrize(
    ("order", "evidence"), [(range(7), "established"), (range(6, -1, -1), "not established")]
)
def test_the_groups_must_agree_with_the_pooled_correlation(order, evidence):
    (card,) = across_policies(Analysis([run(two_groups(order))]))
    assert card.evidence == evidence


def test_an_order_that_other_scenes_could_upset_is_not_established():
    # The means differ by far less than their noise, and happen to have a correlation of about 0.6.
    means = {f"p{i}": (1, 0.5 + 1e-5 * i, 0.5 + 1e-5 * (i + 50 * (i % 2))) for i in range(16)}
    analysis = Analysis([run(episodes(**means).drop(columns="ade"))])
    (card,) = across_policies(analysis)
    assert analysis.policy_correlations["q"].item() < 0.05
    assert card.evidence == "not established" and "Its interval holds 0." in card.text


@pytest.mark.parametrize(("predictor", "sign"), [("ade", -1), ("pdms", 1)])
def test_of_two_scores_that_rank_policies_alike_the_one_that_also_ranks_scenes_is_named(predictor, sign):
    table = episodes(a=(1, 0.8, 0.8), b=(2, 0.5, 0.5), c=(3, 0.1, 0.1))
    is_planned = table["mode"] == OPEN_LOOP
    table.loc[is_planned, predictor] = 1 + sign * table["nuplan_cls"][~is_planned].to_numpy()
    assert Analysis([run(table)]).predictor == predictor


def test_baselines_are_known_by_what_they_are_and_not_by_their_names():
    settings = {"policies": {"mine": "idm", "idm": "my/model.zip"}}
    analysis = Analysis([run(episodes(mine=(1, 1, 1), idm=(2, 0, 0)), settings=settings)])
    assert analysis.groups == {"mine": "baselines", "idm": "others"}


def test_the_checkpoints_of_one_model_count_once():
    runs = [run(two_groups(range(7)))]
    (card,) = across_policies(
        Analysis(runs, groups={"all": "*"}, families={"ppo": "ppo_*", "rules": BASELINES})
    )
    assert card.evidence == "not established" and "is 1.00." in card.text  # two families have no interval


def test_a_subset_is_ranked_and_correlated_alone():
    analysis = Analysis(
        [run(two_groups(UNRELATED))], policies=["ppo_[0-4]", "ppo_5"], groups={"rules": "*idm"}
    )
    assert analysis.policies == ["ppo_1", "ppo_3", "ppo_5", "ppo_0", "ppo_2", "ppo_4"] and not analysis.groups
    assert analysis.policy_correlations["n"].tolist() == [6]
    assert "leaves out 8 policies" in analysis.notes[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"policies": "pop*"}, r"No policy matches 'pop\*'. There are a and b"),
        ({"groups": {"x": "a", "y": "*"}}, "'a' is in both 'x' and 'y'. Put it in one group"),
        ({"families": {"x": ["a", "c"]}}, "No policy matches 'c'"),
    ],
)
def test_a_choice_that_cannot_be_meant_is_refused(options, message):
    with pytest.raises(SettingsError, match=message):
        Analysis([run(episodes(a=(1, 1, 1), b=(2, 0, 0)))], **options)
