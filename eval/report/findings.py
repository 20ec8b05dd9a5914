"""What the data show, in sentences that claim no more than the tests support."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from olcl_gym.conventions import CLOSED_LOOP, OPEN_LOOP
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.text import IN_MODE, coefficient, count, listing, number, probability, share
from olcl_gym.eval.stats.correlations import FEWEST_POLICIES
from olcl_gym.eval.stats.intervals import ALPHA
from olcl_gym.eval.stats.table import REFERENCE


@dataclass(frozen=True)
class Finding:
    """One statement. Names stand between backticks."""

    evidence: Literal["established", "not established", "observed"]  # tested and passed, failed, or a count
    title: str
    text: str
    section: str  # where on the page the evidence is


def findings(analysis: Analysis) -> list[Finding]:
    """The findings that apply to these runs, most important first."""
    steps = [_leader, _traffic]
    if analysis.comparable:
        steps = [
            _reversal,
            _leader,
            _unwarned,
            _scene_predictors,
            _policy_predictors,
            _wrong_way,
            _snowball,
            _traffic,
        ]
    return [finding for step in steps for finding in step(analysis)]


def _verdict(passed: object) -> Literal["established", "not established"]:
    return "established" if passed else "not established"


def _value(analysis: Analysis, policy: str, mode: str, metric: str) -> str:
    return number(analysis.mean(policy, mode, metric).mean, analysis.table.metrics[metric], unit=True)


def _reversal(analysis: Analysis) -> Iterator[Finding]:
    table, mode = analysis.table.matched, analysis.mode
    tested = analysis.policy_tests
    if not {OPEN_LOOP, mode} <= set(tested["mode"]) or analysis.policy_correlations["n"].max() < 2:
        return
    found = analysis.reversals
    found = found[(found["mode_a"] == OPEN_LOOP) & (found["mode_b"] == mode)]
    found = found[
        found["metric_a"].isin(analysis.open_scores) & found["metric_b"].isin(analysis.closed_scores)
    ]
    scenes = f"these {count(len(table.scenes), table.unit)}"
    if found.empty:
        yield Finding(
            "observed",
            "Open and closed loop put these policies in the same order",
            f"On {scenes}, no two policies change places between {listing(analysis.open_scores)} in open "
            f"loop and {listing(analysis.closed_scores)} {IN_MODE[mode]}. Other policies may.",
            "ranks",
        )
        return

    def importance(row: Any) -> tuple:
        scores = analysis.closed_scores.index(row.metric_b), analysis.open_scores.index(row.metric_a)
        return not row.confirmed, *scores, -row.share, -row.lead_b

    row = min(found.itertuples(), key=importance)
    same = found[(found["metric_a"] == row.metric_a) & (found["metric_b"] == row.metric_b)]
    metric_a, metric_b = table.metrics[row.metric_a], table.metrics[row.metric_b]
    sentences = [
        f"`{row.leader_a}` leads `{row.leader_b}` on open-loop `{row.metric_a}` by "
        f"{_gap(row.lead_a, metric_a)}, yet trails it on `{row.metric_b}` {IN_MODE[mode]} by "
        f"{_gap(row.lead_b, metric_b)}. That holds in {share(row.share)} of resamples of {scenes}"
        + ("." if row.confirmed else ", but the two leads do not both pass the corrected tests."),
        f"Between these two scores, {len(same)} of {count(math.comb(len(table.competitors), 2), 'pair')} "
        f"of policies changed places, {same['confirmed'].sum() or 'none'} beyond chance.",
    ]
    if row.mixed_plans:
        sentences.append("One of the two plans by controls, and so sees the later log in open loop.")
    title = (
        f"`{row.leader_a}` looks better in open loop, but `{row.leader_b}` drives better"
        if row.confirmed
        else "Ranks change between open and closed loop, but within chance"
    )
    yield Finding(_verdict(row.confirmed), title, " ".join(sentences), "ranks")


def _gap(lead: float, metric: Any) -> str:
    return number(lead, metric, unit=True).replace("%", " points")


def _leader(analysis: Analysis) -> Iterator[Finding]:
    mode, scores = analysis.mode, analysis.closed_scores or analysis.open_scores
    if not scores or len(standings := analysis.standings(mode, scores[0])) < 2:
        return
    score, (first, second, *_) = scores[0], standings.index
    tests = analysis.policy_tests
    won = tests[(tests["mode"] == mode) & (tests["metric"] == score) & (tests["better"] == first)]
    rivals = [name for name in standings.index[1:] if name not in {*won["first"], *won["second"]}]
    values = [number(value, analysis.table.metrics[score], unit=True) for value in standings]
    text = f"On `{score}` {IN_MODE[mode]}, `{first}` has {values[0]} and `{second}` has {values[1]}. "
    if rivals:
        text += f"The corrected tests do not tell it apart from {listing(rivals)}."
    else:
        text += "Its lead over each other policy passes the corrected test."
    title = f"No clear leader on `{score}`" if rivals else f"`{first}` leads on `{score}`"
    yield Finding(_verdict(not rivals), title, text, "summary")


def _unwarned(analysis: Analysis) -> Iterator[Finding]:
    failures = analysis.failures
    failures = failures[(failures["mode"] == analysis.mode) & ~failures["expert_fault"]]
    failures = failures[failures["open_loop_failure"].notna()]
    if len(failures):
        silent = (failures["open_loop_failure"] == 0).sum()
        yield Finding(
            "observed",
            f"Open loop gave no warning of {silent:,} of {count(len(failures), 'failure')}",
            f"Of the drives {IN_MODE[analysis.mode]} that failed where the logged drive did not, "
            f"{silent / len(failures):.0%} had no failing plan in open loop. In "
            f"{failures['looked_good'].sum():,}, the open-loop error was also in the policy's better half.",
            "failures",
        )


def _main(analysis: Analysis, frame: Any) -> Any:
    """The rows about the main closed-loop outcome that have a coefficient."""
    chosen = (frame["mode"] == analysis.mode) & (frame["outcome"] == analysis.closed_scores[0])
    return frame[chosen & frame["agreement"].notna()]


def _scene_predictors(analysis: Analysis) -> Iterator[Finding]:
    ranking = _main(analysis, analysis.scene_ranking).sort_values("agreement", ascending=False, kind="stable")
    if ranking.empty:
        return
    outcome, unit = analysis.closed_scores[0], analysis.table.matched.unit
    # A metric that varies in one policy only must not win on that one coefficient.
    reliable = ranking[(2 * ranking["supported"] > ranking["defined"].max()) & (ranking["agreement"] > 0)]
    shown = dict.fromkeys([*reliable["predictor"][:1], *analysis.open_scores[:2]])
    rows = [row for name in shown for row in ranking[ranking["predictor"] == name].itertuples()]
    parts = [
        f"`{row.predictor}` {coefficient(row.agreement)} ({row.strength}; significant in "
        f"{row.supported} of {row.defined})"
        for row in rows
    ]
    title = f"No open-loop metric is shown to tell which {unit}s go badly for most policies"
    if len(reliable):
        title = f"Open-loop `{rows[0].predictor}` is a {rows[0].strength} predictor of which {unit}s go badly"
    text = (
        f"Of {count(len(ranking), 'open-loop metric')}, {len(reliable) or 'none'} went with `{outcome}` "
        f"across {unit}s, significantly, in most policies."
    )
    if parts:
        text += f" The median {analysis.method.capitalize()} agreement over policies: {', '.join(parts)}."
    yield Finding(_verdict(len(reliable)), title, text, "prediction")


def _policy_predictors(analysis: Analysis) -> Iterator[Finding]:
    found = _main(analysis, analysis.policy_correlations)
    shown = found[found["predictor"].isin(analysis.open_scores)]
    if shown.empty or (policies := shown["n"].max()) < FEWEST_POLICIES:
        return
    passed = found[(found["q"] < ALPHA) & (found["agreement"] > 0)].sort_values("agreement", ascending=False)
    parts = [
        f"`{row.predictor}` {coefficient(row.agreement)} (q {probability(row.q)})"
        for row in shown.itertuples()
    ]
    outcome = analysis.closed_scores[0]
    text = f"Across {policies} policies, agreement with `{outcome}` is: {', '.join(parts)}. "
    if len(passed):
        title = f"Across policies, `{passed['predictor'].iloc[0]}` follows `{outcome}`"
        text += f"Significant after correction: {listing(passed['predictor'])}."
    else:
        title = "Open loop is not shown to rank policies in general"
        text += (
            "None is significant after correction, and with few policies even a perfect order can be luck."
        )
    yield Finding(_verdict(len(passed)), title, text, "prediction")


def _wrong_way(analysis: Analysis) -> Iterator[Finding]:
    ranking = _main(analysis, analysis.scene_ranking)
    wrong = ranking[ranking["wrong_way"]].sort_values(["opposed", "agreement"], ascending=[False, True])
    if len(wrong):
        worst, unit = wrong.iloc[0], analysis.table.matched.unit
        yield Finding(
            "established",
            f"Pointing the wrong way: {count(len(wrong), 'open-loop metric')}",
            f"For at least one policy, the {unit}s that look better on {listing(wrong['predictor'], 4)} "
            f"get a worse `{analysis.closed_scores[0]}`. For `{worst['predictor']}` the median agreement is "
            f"{coefficient(worst['agreement'])}, significant in {worst['opposed']} of "
            f"{count(worst['defined'], 'policy')}.",
            "prediction",
        )


def _snowball(analysis: Analysis) -> Iterator[Finding]:
    tests, mode = analysis.mode_tests, analysis.mode
    tests = tests[tests["metric"].isin(analysis.snowball["metric"]) & (tests["policy"] != REFERENCE)]
    tests = tests[(tests["first"] == OPEN_LOOP) & (tests["second"] == mode)]
    if tests.empty:
        return
    further = tests[tests["better"] == OPEN_LOOP]
    row = (further if len(further) else tests).sort_values("difference").iloc[0]
    curve = analysis.snowball
    curve = curve[(curve["policy"] == row["policy"]) & (curve["mode"] == mode)].set_index("metric")["seconds"]
    text = (
        f"After {curve[row['metric']]} s, `{row['policy']}`'s plans are "
        f"{_value(analysis, row['policy'], OPEN_LOOP, row['metric'])} from the log, and its drives "
        f"{_value(analysis, row['policy'], mode, row['metric'])}"
    )
    if curve.index[-1] != row["metric"]:
        text += (
            f", reaching {_value(analysis, row['policy'], mode, curve.index[-1])} after {curve.iloc[-1]} s"
        )
    text += (
        f". Drives stray significantly further than plans for {len(further) or 'none'} of "
        f"{count(len(tests), 'policy')}."
    )
    title = (
        "Errors snowball in closed loop" if len(further) else "Drives are not shown to stray more than plans"
    )
    yield Finding(_verdict(len(further)), title, text, "snowball")


def _traffic(analysis: Analysis) -> Iterator[Finding]:
    tests = analysis.mode_tests
    tests = tests[tests["first"].isin(CLOSED_LOOP) & (tests["policy"] != REFERENCE)]
    tests = tests[tests["metric"].isin([*analysis.closed_scores, "collision"])]
    if tests.empty:
        return
    differing = tests[tests["better"] != ""].sort_values("q")
    row = (differing if len(differing) else tests.sort_values("p")).iloc[0]
    sides = [
        f"{_value(analysis, row['policy'], mode, row['metric'])} {IN_MODE[mode]}" for mode in CLOSED_LOOP
    ]
    text = (
        f"{differing['policy'].nunique() or 'None'} of {count(tests['policy'].nunique(), 'policy')} scored "
        f"significantly differently on {listing(dict.fromkeys(tests['metric']))}. The clearest case is "
        f"`{row['metric']}` of `{row['policy']}`: {' and '.join(sides)}."
    )
    title = (
        "It matters whether traffic reacts" if len(differing) else "Reacting traffic is not shown to matter"
    )
    yield Finding(_verdict(len(differing)), title, text, "tests")
