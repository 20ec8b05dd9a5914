"""Lays out the report: which figures and tables each section gets."""

from pathlib import Path
from typing import Any

from olcl_gym.eval.report import episodes, figures, replanning, tables, traffic
from olcl_gym.eval.report.analysis import REALISM, Analysis
from olcl_gym.eval.report.caveats import caveats
from olcl_gym.eval.report.cells import Table
from olcl_gym.eval.report.clips import FailureVideo
from olcl_gym.eval.report.findings import findings
from olcl_gym.eval.report.heat_maps import heat_maps, in_order
from olcl_gym.eval.report.rank_chart import rank_chart
from olcl_gym.eval.report.scatter_plots import scatter_plots
from olcl_gym.eval.report.templates import render
from olcl_gym.eval.report.text import MODE_NAMES


def render_page(analysis: Analysis, clips: list[FailureVideo], folder: str) -> tuple[str, dict[str, str]]:
    """The whole page, and its figures by file name. The page says that its files are in `folder`."""
    return render(
        Path(__file__).with_name("report.html"),
        analysis.table.metrics,
        analysis=analysis,
        files=folder,
        findings=findings(analysis),
        caveats=list(caveats(analysis)),
        episodes=episodes.section(analysis, clips),
        snowballs=figures.snowballs(analysis),
        replanning=replanning.panels(analysis),
        traffic_tables=traffic.planners(analysis),
        traffic_reversals=traffic.reversals(analysis),
        traffic_card=traffic.report_card(analysis),
        **_summaries(analysis),
        **_prediction(analysis),
        **_comparisons(analysis),
    )


def _summaries(analysis: Analysis) -> dict[str, Any]:
    table = analysis.table
    modes = {MODE_NAMES[mode]: mode for mode in reversed(table.modes)}
    excusable = set(analysis.excused["mode"]) if table.single.expert_faults.any() else set()
    by_tag = dict(list(analysis.breakdown.dropna(subset="mean").groupby(["mode", "metric"], sort=False)))
    return {
        "headlines": [table.metrics[name] for name in analysis.headlines],
        "summaries": {name: tables.summary(analysis, mode) for name, mode in modes.items()},
        "all_metrics": {name: tables.all_metrics(analysis, mode) for name, mode in modes.items()},
        "excused": {name: tables.excused(analysis, m) for name, m in modes.items() if m in excusable},
        "abilities": tables.abilities(analysis),
        "radars": figures.radars(analysis),
        "breakdowns": {
            f"{metric}, {MODE_NAMES[mode]}": tables.breakdown(analysis, part)
            for wanted in reversed(table.modes)
            for (mode, metric), part in by_tag.items()
            if mode == wanted
        },
    }


def _prediction(analysis: Analysis) -> dict[str, Any]:
    table = analysis.table
    modes = table.closed_modes[::-1] if analysis.comparable else []
    named = in_order(analysis, [*analysis.open_scores, *analysis.misleading["predictor"][:1]])
    pairs = [(name, score) for score in analysis.closed_scores[:1] for name in named]
    if modes and "failure" in analysis.closed_scores[1:]:
        pairs.append((analysis.predictor, "failure"))
    if modes and REALISM in analysis.headlines and table.has(analysis.mode, REALISM):
        pairs.append((analysis.open_scores[0], REALISM))
    return {
        "heat_maps": {MODE_NAMES[mode]: heat_maps(analysis, mode) for mode in modes},
        "predictors": {
            f"{outcome}, {MODE_NAMES[mode]}": tables.predictors(analysis, mode, outcome)
            for mode in modes
            for outcome in table.matched.names(mode, analysis.headlines)
        },
        "scatters": {
            " → ".join(pair): {
                "metrics": [table.metrics[name] for name in dict.fromkeys(pair)],
                "plots": scatter_plots(analysis, *pair),
            }
            for pair in pairs
        },
    }


def _comparisons(analysis: Analysis) -> dict[str, Any]:
    table = analysis.table
    contests = {"overall scores": analysis.stages}
    contests |= {name: [(mode, name) for mode in table.modes] for name in analysis.headlines}
    charts = {}
    for name, stages in contests.items():
        stages = [stage for stage in stages if table.has(*stage) and len(analysis.standings(*stage)) > 1]
        if len(stages) > 1:
            charts[name] = rank_chart(analysis, f"Ranks by {name}", stages)

    def by_metric(tests: Any, within: str) -> dict[str, Table]:
        parts = {
            name: tests[tests["metric"] == name] for name in [*analysis.headlines, *tests["metric"].unique()]
        }
        return {name: tables.paired(analysis, part, within) for name, part in parts.items() if len(part)}

    return {
        "rank_charts": charts,
        "reversals": tables.reversals(analysis),
        "policy_tests": by_metric(analysis.policy_tests, "mode"),
        "mode_tests": by_metric(analysis.mode_tests, "policy"),
    }
