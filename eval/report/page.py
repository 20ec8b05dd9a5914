"""Lays out the report: which figures and tables each section gets."""

import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

import olcl_gym
from olcl_gym.conventions import OPEN_LOOP
from olcl_gym.eval.report import (
    correlation_figures,
    episodes,
    figures,
    replanning,
    tables,
    text,
    traffic,
)
from olcl_gym.eval.report.analysis import REALISM, Analysis
from olcl_gym.eval.report.caveats import caveats
from olcl_gym.eval.report.cells import MOST_ROWS, Table
from olcl_gym.eval.report.clips import FailureVideo
from olcl_gym.eval.report.findings import findings
from olcl_gym.eval.report.svg import Canvas
from olcl_gym.eval.report.text import MODE_NAMES
from olcl_gym.eval.results.captions import coverage, metric_notes


def render_page(analysis: Analysis, clips: list[FailureVideo], folder: str) -> tuple[str, dict[str, str]]:
    """The whole page, and its figures by file name. The page says that its files are in `folder`."""
    saved: dict[str, str] = {}

    def show(figure: Canvas, kind: str) -> Markup:
        # Titles hold users' names, so only their letters and digits reach the file's name.
        words = "-".join(re.findall(r"[a-z0-9]+", f"{kind} {figure.title}".lower()))
        markup = saved[f"figure-{len(saved) + 1:02}-{words[:80]}.svg"] = figure.markup()
        return Markup(markup)

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"names": _names, "counted": text.count, "show": show}
    page = environment.get_template("report.html").render(
        analysis=analysis,
        version=olcl_gym.__version__,
        files=folder,
        most_rows=MOST_ROWS,
        findings=findings(analysis),
        caveats=list(caveats(analysis)),
        in_mode=text.IN_MODE[analysis.mode],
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
    return page, saved


def _names(sentence: str) -> Markup:
    """The sentence, escaped, with what is between backticks set as code."""
    return Markup(re.sub(r"`([^`]*)`", r"<code>\1</code>", str(escape(sentence))))


def _summaries(analysis: Analysis) -> dict[str, Any]:
    table = analysis.table
    modes = {MODE_NAMES[mode]: mode for mode in table.modes}
    settings = [run.info["settings"] for run in analysis.runs]
    excusable = set(analysis.excused["mode"]) if table.single.expert_faults.any() else set()
    by_tag = dict(list(analysis.breakdown.dropna(subset="mean").groupby(["mode", "metric"], sort=False)))
    return {
        "coverage": {name: coverage(table, mode, settings) for name, mode in modes.items()},
        "metric_notes": metric_notes(analysis.headlines),
        "summaries": {name: tables.summary(analysis, mode) for name, mode in modes.items()},
        "all_metrics": {name: tables.all_metrics(analysis, mode) for name, mode in modes.items()},
        "excused": {
            name: tables.excused(analysis, m) for name, m in reversed(modes.items()) if m in excusable
        },
        "abilities": tables.abilities(analysis, analysis.mode),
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
    pairs = [(name, score) for score in analysis.closed_scores[:1] for name in analysis.open_scores]
    if modes and "failure" in analysis.closed_scores[1:]:
        pairs.append((analysis.open_scores[0], "failure"))
    if modes and REALISM in analysis.headlines and table.has(analysis.mode, REALISM):
        pairs.append((analysis.open_scores[0], REALISM))
    return {
        "heat_maps": {MODE_NAMES[mode]: correlation_figures.heat_maps(analysis, mode) for mode in modes},
        "predictors": {
            f"{outcome}, {MODE_NAMES[mode]}": tables.predictors(analysis, mode, outcome)
            for mode in modes
            for outcome in table.matched.names(mode, analysis.headlines)
        },
        "scatters": {" → ".join(pair): correlation_figures.scatter_plots(analysis, *pair) for pair in pairs},
    }


def _comparisons(analysis: Analysis) -> dict[str, Any]:
    table = analysis.table
    overall = [(OPEN_LOOP, name) for name in analysis.open_scores]
    overall += [(mode, name) for mode in table.closed_modes for name in analysis.closed_scores[:1]]
    contests = {"overall scores": overall}
    contests |= {name: [(mode, name) for mode in table.modes] for name in analysis.headlines}
    charts = {}
    for name, stages in contests.items():
        stages = [stage for stage in stages if table.has(*stage) and len(analysis.standings(*stage)) > 1]
        if len(stages) > 1:
            charts[name] = figures.rank_changes(analysis, f"Ranks by {name}", stages)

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
