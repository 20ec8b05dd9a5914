"""Every statistic that a report shows, each computed once."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pandas as pd

from olcl_gym.conventions import ABILITIES, OPEN_LOOP, REFERENCE
from olcl_gym.eval import stats
from olcl_gym.eval.report.selection import select
from olcl_gym.eval.report.svg import FAINT, GREY, PALETTE
from olcl_gym.eval.results.captions import overall_scores
from olcl_gym.eval.results.finished_run import Results
from olcl_gym.eval.stats.coefficients import Method
from olcl_gym.eval.stats.groups import Patterns
from olcl_gym.eval.stats.varied import REPLAN_EVERY, TRAFFIC, VARIED, has_several
from olcl_gym.metrics.official import ability_table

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
    """The tables behind a report.

    `olcl_gym.eval.stats` documents their columns, and `write_report` the arguments.
    """

    def __init__(
        self,
        runs: Sequence[Results],
        method: Method = "spearman",
        all_outcomes: bool = False,
        policies: Patterns | None = None,
        groups: Mapping[str, Patterns] | None = None,
        families: Mapping[str, Patterns] | None = None,
    ) -> None:
        self.runs, self.method = runs, method
        combined = stats.combine_runs(runs)
        chosen = select(runs, combined.table, policies, groups, families)
        self.names, self.notes = combined.names, [*combined.notes, *chosen.notes]
        self.groups, self.families = chosen.groups, chosen.families
        table = self.table = chosen.table
        matched = table.matched

        # Findings speak of the most realistic closed loop that was run, if any.
        self.mode = table.modes[-1]
        self.open_scores = overall_scores(table, OPEN_LOOP)
        self.closed_scores = overall_scores(table, self.mode) if table.closed_modes else []
        # The modes and metrics by which policies are ranked overall. The last is the nearest to driving.
        self.stages = [(OPEN_LOOP, name) for name in self.open_scores]
        self.stages += [(mode, name) for name in self.closed_scores[:1] for mode in table.closed_modes]
        self.main = self.stages[-1 if self.closed_scores else 0] if self.stages else None
        if self.main == (OPEN_LOOP, "ade") and "pdms" in self.open_scores:
            self.main = OPEN_LOOP, "pdms"  # without closed loop, this is the better guide to who drives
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
        self.scene_ranking = stats.rank_predictors(self.scene_correlations)
        self.group_correlations = stats.group_correlations(
            table, self.groups, method, None, outcomes, self.families
        )
        pooled = stats.policy_correlations(table, method, None, outcomes, families=self.families)
        self.policy_correlations = stats.beyond_groups(pooled, self.group_correlations)

    def mean(self, policy: str, mode: str, metric: str) -> Any:
        """That row of the summary, or None."""
        return self._means.get((policy, mode, metric))

    def standings(self, mode: str, metric: str) -> pd.DataFrame:
        """The competitors' means and ranks, best first."""
        return stats.standings(self.table, mode, metric)

    def beats(self, mode: str, metric: str, winner: str, loser: str) -> bool:
        """Whether the corrected tests put one policy ahead of another."""
        return (mode, metric, winner, frozenset([winner, loser])) in self._wins

    @cached_property
    def _wins(self) -> set[tuple]:
        tests = self.policy_tests[["mode", "metric", "better", "first", "second"]].to_numpy()
        return {(mode, metric, better, frozenset(pair)) for mode, metric, better, *pair in tests if better}

    @cached_property
    def policies(self) -> list[str]:
        """All policies from the best driver down, then those without a rank, and then the reference."""
        ranked = self.standings(*self.main).index if self.main else []
        return list(dict.fromkeys([*ranked, *self.table.competitors, *self.table.policies]))

    @cached_property
    def featured(self) -> list[str]:
        """The competitors that get a colour and figures of their own, best first. That is all of a few.

        Of many, they are each overall score's leader, the three best drivers, the median and the worst.
        """
        ranked = [name for name in self.policies if name != REFERENCE]
        if len(ranked) <= len(PALETTE):
            return ranked
        leaders = [name for stage in self.stages for name in self.standings(*stage).index[:1]]
        chosen = [*dict.fromkeys([*ranked[:3], ranked[len(ranked) // 2], ranked[-1], *leaders])]
        return [name for name in ranked if name in chosen[: len(PALETTE)]]

    @cached_property
    def colours(self) -> dict[str, str]:
        """Each policy's colour in every figure and table, in the order of `policies`."""
        own = dict(
            zip([name for name in self.table.competitors if name in self.featured], PALETTE, strict=False)
        )
        return {name: GREY if name == REFERENCE else own.get(name, FAINT) for name in self.policies}

    def of_main_outcome(self, correlations: pd.DataFrame) -> pd.DataFrame:
        """The coefficients with the main closed-loop score, highest agreement first."""
        chosen = (correlations["mode"] == self.mode) & correlations["outcome"].isin(self.closed_scores[:1])
        found = correlations[chosen].dropna(subset="agreement")
        return found.sort_values("agreement", ascending=False, kind="stable")

    @cached_property
    def predictor(self) -> str:
        """The one open-loop score that the findings name and that the figures open with, or "".

        It is the overall score that ranks the policies most like closed loop, with established ones first.
        In a tie, or among too few policies, the one that ranks the scenes best wins. Single terms do not
        compete: the best of eighty on the same data is a matter of luck.
        """
        across = {
            row.predictor: (row.established and row.agreement > 0, round(row.agreement, 6))
            for row in self.of_main_outcome(self.policy_correlations).itertuples()
        }
        within = self.of_main_outcome(self.scene_ranking).set_index("predictor")["agreement"]
        merits = {name: (across.get(name, (False, -1)), within.get(name, -1)) for name in self.open_scores}
        return max(merits, key=merits.__getitem__, default="")

    @cached_property
    def misleading(self) -> pd.DataFrame:
        """The rows of `scene_ranking` that point the wrong way for half of the policies, worst first."""
        ranking = self.of_main_outcome(self.scene_ranking)
        wrong = ranking[ranking["wrong_way"] & (2 * ranking["opposed"] >= ranking["defined"].max())]
        return wrong.sort_values(["opposed", "agreement"], ascending=[False, True])

    @cached_property
    def ranks(self) -> pd.DataFrame:
        """Rows of policy, mode, metric, mean and rank, for the headline metrics."""
        rows = [
            (policy, mode, name, mean, int(rank))
            for mode in self.table.modes
            for name in self.table.names(mode, self.headlines)
            for policy, mean, rank in self.standings(mode, name).itertuples()
        ]
        return pd.DataFrame(rows, columns=["policy", "mode", "metric", "mean", "rank"])

    @cached_property
    def abilities(self) -> pd.DataFrame:
        """Rows of mode, policy, and success in percent by ability, if the scenes have abilities."""
        table = self.table
        if not (table.has(self.mode, "success") and table.tags.keys() & ABILITIES):
            return pd.DataFrame(columns=["mode", "policy", *ABILITIES, "mean"])
        return ability_table(table.episodes[["policy", "mode", "status", "tags", "success"]]).reset_index()

    @cached_property
    def not_run(self) -> pd.DataFrame:
        """The episodes that failed to run."""
        rows = self.table.all_episodes.filter(
            ["policy", "mode", "scenario_id", "seed", *VARIED, "status", "error"]
        )
        return rows[rows["status"] != "ok"]

    def _disagreements(self, reversals: pd.DataFrame) -> pd.DataFrame:
        """The reversals between the loops' overall scores, and those of one metric between closed loops.

        One metric is not set against itself in open loop, where it covers another stretch of driving.
        """
        first, second = reversals["metric_a"], reversals["metric_b"]
        overall = first.isin(self.open_scores) & second.isin(self.closed_scores)
        kept = reversals[overall | (reversals["mode_a"] != OPEN_LOOP)]
        return kept.sort_values(["confirmed", "mode_b", "share"], ascending=False)  # reactive first
