"""Every statistic that a report shows, each computed once."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from olcl_gym.conventions import OPEN_LOOP, REFERENCE
from olcl_gym.eval import stats
from olcl_gym.eval.results.captions import CLOSED_SCORES, OPEN_SCORES
from olcl_gym.eval.results.finished_run import Results
from olcl_gym.eval.stats.coefficients import Method
from olcl_gym.eval.stats.varied import REPLAN_EVERY, TRAFFIC, has_several

_EXCUSED = ("failure", "at_fault_collision", "collision", "offroad")
_MOST_TAGS = 60
REALISM = "wosac_2025"
# The metrics of the logged drive's episode that judge a traffic model, and what each says of it.
TRAFFIC_CARD = {
    "traffic_ade": "distance from the log (m)",
    "traffic_collision_rate": "share that collides",
    "traffic_offroad_rate": "share that leaves the road",
    "collision": "scenes where it meets the logged ego",
}


class Analysis:
    """The tables behind a report. `olcl_gym.eval.stats` documents their columns."""

    def __init__(self, runs: Sequence[Results], method: Method, all_outcomes: bool) -> None:
        self.runs, self.method = runs, method
        combined = stats.combine_runs(runs)
        self.names, self.notes = combined.names, combined.notes
        table = self.table = combined.table
        matched = table.matched

        # Findings speak of the most realistic closed loop that was run, if any.
        self.mode = table.modes[-1]
        self.open_scores = self._scores(OPEN_LOOP, OPEN_SCORES)
        self.closed_scores = self._scores(self.mode, CLOSED_SCORES) if table.closed_modes else []
        self.comparable = bool(self.open_scores and self.closed_scores)
        self.headlines = list(dict.fromkeys([*self.closed_scores, *self.open_scores, *table.headlines]))
        # Where a policy drives every vehicle, the scene's realism is an outcome of that policy.
        self.drives_all = any(run.info["settings"].get("agents") == "all" for run in runs)
        self.headlines += [
            name for name in (REALISM, "scene_failure") if self.drives_all and name in table.metrics
        ]

        self.summary = stats.summarize(table)
        self._means = {(row.policy, row.mode, row.metric): row for row in self.summary.itertuples()}
        self.excused = stats.summarize(table, [n for n in _EXCUSED if n in table.metrics], excuse_expert=True)
        self.snowball = stats.snowball(table)
        self.failures = stats.closed_loop_failures(table)
        tags = sorted(table.single.tags, key=lambda tag: -table.single.tags[tag].sum())[:_MOST_TAGS]
        by_tag = [*self.closed_scores[:1], *self.open_scores[:1], *{"failure"} & table.metrics.keys()]
        self.breakdown = stats.breakdown(table, by_tag, tags)

        self.policy_tests = stats.compare_policies(table, self.headlines)
        last_drift = table.names(self.mode, table.drift_seconds)[-1:]
        self.mode_tests = stats.compare_modes(table, [*self.headlines, *last_drift])
        tests = self.policy_tests if matched is table else stats.compare_policies(matched, self.headlines)
        self.reversals = self._disagreements(stats.rank_reversals(table, tests))

        is_varied = has_several(table.all_episodes, REPLAN_EVERY)
        self.replanning = stats.summarize_by(table, REPLAN_EVERY, None if is_varied else ())
        self.replanning_tests = stats.compare_values(table, REPLAN_EVERY, self.headlines if is_varied else ())

        by_traffic = self.headlines if has_several(table.all_episodes, TRAFFIC) else ()
        self.traffic = stats.summarize_traffic(table, by_traffic)
        self.traffic_reversals = stats.traffic_reversals(table, by_traffic)
        is_judged = "traffic_collision_rate" in table.metrics
        card = stats.summarize_traffic(
            table, [name for name in TRAFFIC_CARD if is_judged and name in table.metrics]
        )
        self.traffic_card = card[card["policy"] == REFERENCE]

        outcomes = None if all_outcomes else self.headlines
        self.scene_correlations = stats.scene_correlations(table, method, outcomes=outcomes)
        self.policy_correlations = stats.policy_correlations(table, method, outcomes=outcomes)
        self.scene_ranking = stats.rank_predictors(self.scene_correlations)

    def mean(self, policy: str, mode: str, metric: str) -> Any:
        """That row of the summary, or None."""
        return self._means.get((policy, mode, metric))

    def standings(self, mode: str, metric: str) -> pd.Series:
        """The competitors' means, best first, on the scenes that none of them failed to run."""
        means = pd.DataFrame(self.table.contest(mode, metric), self.table.competitors).mean(axis=1)
        return means.dropna().sort_values(ascending=self.table.direction(metric) < 0, kind="stable")

    def _scores(self, mode: str, preferred: tuple[str, ...]) -> list[str]:
        table = self.table
        scores = [name for name in preferred if table.has(mode, name)]
        return scores or table.names(mode, table.headlines)[:1]

    def _disagreements(self, reversals: pd.DataFrame) -> pd.DataFrame:
        """The reversals between the loops' overall scores, and those of one metric between closed loops.

        One metric is not set against itself in open loop, where it covers another stretch of driving.
        """
        first, second = reversals["metric_a"], reversals["metric_b"]
        overall = first.isin(self.open_scores) & second.isin(self.closed_scores)
        kept = reversals[overall | (reversals["mode_a"] != OPEN_LOOP)]
        return kept.sort_values(["confirmed", "mode_b", "share"], ascending=False)  # reactive first
