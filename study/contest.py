"""Choose the best open-loop predictor on half of the families, and test it on other families and scenes."""

from collections.abc import Iterable, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from olcl_gym.conventions import OPEN_LOOP, REACTIVE
from olcl_gym.eval.stats import SceneTable, coefficients
from olcl_gym.eval.stats.correlations import contest_means
from study.agreement import agreement, table_of
from study.predictors import AIM, CANDIDATES, PUBLISHED, ROLLOUT_CALLS, TARGET, split
from study.roster import LEARNED, members

RIVALS = ("pdms", "epdms_stage_one", "epdms_two_stage_own", "epdms_two_stage")  # shown beside the choice
_PREDICTORS = list(dict.fromkeys([*CANDIDATES, *RIVALS]))


class Contest:
    """The contest, given the episodes of the training scenes and of the judging ones."""

    def __init__(self, choosing: pd.DataFrame, judging: pd.DataFrame, families: Sequence[str]) -> None:
        self._judging, self._families = judging, families
        self._means = {"choosing": _means(table_of(choosing)), "judging": _means(table_of(judging))}
        self._choosers, self._testers = split(families)
        self.choice = self._best(self._choosers)

    def test(self) -> pd.DataFrame:
        """The choice and its rivals on the fixed split, with their calls of a policy in a scene."""
        names = self._shown()
        tested = table_of(self._judging, members(self._testers))
        learned = table_of(self._judging, members(each for each in self._testers if each in LEARNED))
        columns = [
            self._pearson("choosing", self._choosers)[names].rename("Choosing"),
            agreement(tested, names, "Test"),
            agreement(tested, names, "Test, Spearman", "spearman"),
            agreement(learned, names, "Test, learned"),
            pd.DataFrame([_calls(tested, name) for name in names], names),
        ]
        return pd.concat(columns, axis=1).rename_axis("predictor")

    def splits(self) -> pd.DataFrame:
        """For each split with as many choosing families: the choice, and the results of the test."""
        rows = {}
        for choosers in combinations(self._families, len(self._choosers)):
            choice = self._best(choosers)
            tested = self._pearson("judging", [each for each in self._families if each not in choosers])
            rows[" ".join(choosers)] = {
                "choice": choice,
                "the choice": tested[choice],
                **tested[list(RIVALS)],
            }
        return pd.DataFrame.from_dict(rows, orient="index").rename_axis("choosing families")

    def fifths(self) -> pd.DataFrame:
        """Closed loop as its own predictor at a fifth of the calls: every fifth scene, against the others."""
        groups = {"All": self._families, "Test": self._testers, "Learned": LEARNED}
        found = {name: _fifths(table_of(self._judging, members(each))) for name, each in groups.items()}
        return pd.DataFrame(found, pd.RangeIndex(1, 6, name="fifth"))

    def outlier(self) -> str:
        """The policy whose closed-loop score lies furthest from the line that the choice predicts."""
        planned, driven = (self._means["judging"][name] for name in (self.choice, TARGET))
        return (driven - np.polyval(np.polyfit(planned, driven, 1), planned)).abs().idxmax()

    def without(self, policy: str) -> pd.DataFrame:
        """The agreement of the choice and its rivals without one policy. This was added after the test."""
        names, others = self._shown(), self._judging[self._judging["policy"] != policy]
        tables = {"All": table_of(others), "Test": table_of(others, members(self._testers))}
        found = pd.concat([agreement(table, names, name) for name, table in tables.items()], axis=1)
        return found.rename_axis(f"Without {policy}")

    def _shown(self) -> list[str]:
        return list(dict.fromkeys([self.choice, *RIVALS]))

    def _best(self, families: Iterable[str]) -> str:
        return self._pearson("choosing", families)[list(CANDIDATES)].idxmax()

    def _pearson(self, scenes: str, families: Iterable[str]) -> pd.Series:
        values = self._means[scenes].loc[list(members(families))].to_numpy().T
        return pd.Series(coefficients.few(values[:-1], values[-1:], "pearson")[:, 0], _PREDICTORS)


def over_splits(splits: pd.DataFrame) -> pd.DataFrame:
    """How the test's result varies with the split."""
    results = splits.drop(columns="choice")
    columns = {
        "Lowest": results.min(),
        "5th percentile": results.quantile(0.05),
        "Median": results.median(),
        "95th percentile": results.quantile(0.95),
        **{f"Reaches {bar} (%)": 100 * (results >= bar).mean() for bar in (PUBLISHED, AIM)},
    }
    return pd.DataFrame(columns).rename_axis("predictor")


def _fifths(table: SceneTable) -> list[float]:
    scores = pd.DataFrame(table.contest(REACTIVE, TARGET))
    parts = [scores.columns % 5 == first for first in range(5)]
    return [scores.loc[:, part].mean(axis=1).corr(scores.loc[:, ~part].mean(axis=1)) for part in parts]


def _means(table: SceneTable) -> pd.DataFrame:
    """[policy, predictor], signed so that higher is better. The last column is the target."""
    columns = {name: contest_means(table, OPEN_LOOP, name)[0] * table.direction(name) for name in _PREDICTORS}
    return pd.DataFrame(columns | {TARGET: contest_means(table, REACTIVE, TARGET)[0]}, table.competitors)


def _calls(table: SceneTable, name: str) -> dict[str, float]:
    """The calls in a scene, as a mean over the policies that return plans, commands, or either."""
    if name in CANDIDATES:
        plans = np.full(len(table.competitors), float(CANDIDATES[name]))
    else:  # two of the plans that were asked for serve only `epdms_two_stage_own`
        plans = contest_means(table, OPEN_LOOP, "epdms_two_stage_plans")[0] - 2
    has_commands = np.isin(table.competitors, table.control_policies)
    calls = pd.Series(plans * np.where(has_commands, ROLLOUT_CALLS, 1))
    return {
        "Calls, plans": calls[~has_commands].mean(),
        "Calls, commands": calls[has_commands].mean(),
        "Calls, all": calls.mean(),
    }
