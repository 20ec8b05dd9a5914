"""What other closed loops change: slower replanning, other traffic, and every vehicle driven."""

from collections.abc import Iterable, Mapping

import pandas as pd

from olcl_gym.conventions import DT, NONREACTIVE, OPEN_LOOP, REACTIVE, REFERENCE
from olcl_gym.eval import stats
from study.agreement import agreement, means, table_of
from study.predictors import TARGET

LOG = "the log"  # as a traffic model


def changes(
    planned: pd.DataFrame, loops: Mapping[str, pd.DataFrame], predictors: Iterable[str]
) -> pd.DataFrame:
    """For each closed loop: its mean score and failures, and its Pearson agreement with others.

    Those are the first of the `loops`, and each of the predictors in the episodes `planned`.
    """
    planned, scores, rows = planned[planned["mode"] == OPEN_LOOP], {}, {}
    for name, driven in loops.items():
        driven = driven[driven["policy"] != REFERENCE].assign(mode=REACTIVE)
        scores[name] = means(driven, REACTIVE, [TARGET, "failure"])
        same_scenes = planned[planned["scenario_id"].isin(driven["scenario_id"])]
        table = table_of(pd.concat([same_scenes, driven]), scores[name].index)
        rows[name] = {
            "Policies": len(scores[name]),
            "Scenes": len(table.scenes),
            TARGET: scores[name][TARGET].mean(),
            "failure (%)": 100 * scores[name]["failure"].mean(),
            "With the first row": scores[name][TARGET].corr(next(iter(scores.values()))[TARGET]),
        }
        for predictor in predictors:
            rows[name] |= agreement(table, [predictor], predictor).iloc[0].to_dict()
    return pd.DataFrame.from_dict(rows, orient="index")


def by_interval(judging: pd.DataFrame, replanning: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The closed-loop episodes of the policies that return plans, by the time between their plans."""
    usual = judging[(judging["mode"] == REACTIVE) & judging["policy"].isin(replanning["policy"])]
    return {f"{seconds:g} s": rows for seconds, rows in [(DT, usual), *replanning.groupby("replan_every")]}


def by_traffic(traffic: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The episodes of each traffic model, and last those among the replayed log."""
    return dict(list(traffic.groupby("traffic", sort=False))) | {LOG: traffic[traffic["mode"] == NONREACTIVE]}


def scores(loops: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Each policy's score in each closed loop."""
    return pd.DataFrame(
        {name: means(rows.assign(mode=REACTIVE), REACTIVE, [TARGET])[TARGET] for name, rows in loops.items()}
    )


def traffic_cards(loops: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """What each traffic model does while the ego follows its log."""
    shares = ["traffic_collision_rate", "traffic_offroad_rate", "collision"]
    cards = pd.DataFrame(
        {
            name: rows[rows["policy"] == REFERENCE][["traffic_ade", *shares]].mean()
            for name, rows in loops.items()
        }
    )
    return in_percent(cards.T, shares).rename_axis("traffic")


def every_vehicle(episodes: pd.DataFrame) -> pd.DataFrame:
    """Each policy's means when it drives all agents, and how well `ade` tells which scenes are realistic."""
    within = stats.scene_correlations(episodes, predictors=["ade"], outcomes=["wosac_2025"])
    driven = means(episodes, NONREACTIVE, ["failure", "scene_failure", "wosac_2025"])
    columns = [
        means(episodes, OPEN_LOOP, ["ade"]),
        in_percent(driven, ["failure", "scene_failure"]),
        within.set_index("policy")["agreement"].rename("ade with wosac_2025, across scenes"),
    ]
    return pd.concat(columns, axis=1)


def in_percent(frame: pd.DataFrame, shares: list[str]) -> pd.DataFrame:
    """The frame with these columns multiplied by 100, and named accordingly."""
    scaled = frame.assign(**{name: 100 * frame[name] for name in shares})
    return scaled.rename(columns={name: f"{name} (%)" for name in shares})
