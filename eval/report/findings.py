"""What the data show, in sentences that claim no more than the tests support."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import pandas as pd

from olcl_gym.conventions import CLOSED_LOOP, OPEN_LOOP, REFERENCE
from olcl_gym.eval.report.analysis import REALISM, Analysis
from olcl_gym.eval.report.text import IN_MODE, coefficient, count, gap, number, quoted, share
from olcl_gym.eval.report.traffic import name_of
from olcl_gym.eval.stats.intervals import ALPHA


@dataclass(frozen=True)
class Finding:
    """One statement. Names stand between backticks."""

    evidence: Literal["established", "not established", "observed"]  # passed a test, did not, or had none
    title: str
    text: str
    section: str  # where on the page the evidence is


def findings(analysis: Analysis) -> list[Finding]:
    """The findings that apply to these runs, most important first."""
    steps = [_leader]
    if analysis.comparable:
        steps = [_reversal, _leader, _across_scenes, _across_policies, _warnings, _wrong_way, _snowball]
    return [
        finding
        for step in [*steps, _realism, _traffic_models, _replanning, _traffic]
        for finding in step(analysis)
    ]


def _tested(passed: object, title: str, otherwise: str, text: str, section: str) -> Finding:
    return (
        Finding("established", title, text, section)
        if passed
        else Finding("not established", otherwise, text, section)
    )


def _value(analysis: Analysis, policy: str, mode: str, metric: str) -> str:
    return number(analysis.mean(policy, mode, metric).mean, analysis.table.metrics[metric], unit=True)


def _reversal(analysis: Analysis) -> Iterator[Finding]:
    table, mode = analysis.table.matched, analysis.mode
    drivers = list(analysis.standings(mode, analysis.closed_scores[0]).index)
    rivals = analysis.standings(OPEN_LOOP, analysis.open_scores[0]).index.intersection(drivers)
    if len(rivals) < 2:
        return
    reversals, score = analysis.reversals, analysis.closed_scores[0]
    reversals = reversals[(reversals["mode_a"] == OPEN_LOOP) & (reversals["mode_b"] == mode)]
    # Only the main score decides who drives better, since a policy that parks has the best failure rate.
    main = reversals["metric_a"].isin(analysis.open_scores) & (reversals["metric_b"] == score)
    found, scenes = reversals[main], f"these {count(len(table.scenes), table.unit)}"
    others = reversals["metric_b"][~main & reversals["confirmed"]].unique()
    elsewhere = f" Reversals are established on closed-loop {quoted(others)}." if len(others) else ""
    if found.empty:
        text = (
            f"On {scenes}, no two policies change places between {quoted(analysis.open_scores)} in open "
            f"loop and `{score}` {IN_MODE[mode]}. Other policies may.{elsewhere}"
        )
        yield Finding("observed", "Open and closed loop put these policies in the same order", text, "ranks")
        return

    def importance(row: Any) -> tuple:
        """Confirmed reversals first, then those on the main open-loop score, then by closed-loop rank."""
        rank = analysis.open_scores.index(row.metric_a), -round(row.share, 1), drivers.index(row.leader_b)
        return not row.confirmed, *rank, -row.lead_b

    row = min(found.itertuples(), key=importance)
    same = found[found["metric_a"] == row.metric_a]
    text = (
        f"`{row.leader_a}` leads `{row.leader_b}` on open-loop `{row.metric_a}` by "
        f"{gap(row.lead_a, table.metrics[row.metric_a])}, yet trails it on `{row.metric_b}` {IN_MODE[mode]} "
        f"by {gap(row.lead_b, table.metrics[row.metric_b])}. That holds in {share(row.share)} of resamples "
        f"of {scenes}. Between these two scores, {len(same)} of {count(math.comb(len(rivals), 2), 'pair')} "
        f"of policies changed places, {same['confirmed'].sum() or 'none'} beyond chance."
    )
    text += " The first scores short plans, and the second the whole drive."
    if not row.confirmed:
        text += elsewhere
    elif row.mixed_plans:
        text += " One of the two has its plans traced from controls, with the later log in view."
    title = f"`{row.leader_a}` beats `{row.leader_b}` on open-loop `{row.metric_a}`, and loses in closed loop"
    yield _tested(row.confirmed, title, "Ranks change between the loops, but it may be chance", text, "ranks")


def _leader(analysis: Analysis) -> Iterator[Finding]:
    mode, scores = analysis.mode, analysis.closed_scores or analysis.open_scores
    if not scores or len(standings := analysis.standings(mode, scores[0])) < 2:
        return
    score, (first, second, *_) = scores[0], standings.index
    tests = analysis.policy_tests
    won = tests[(tests["mode"] == mode) & (tests["metric"] == score) & (tests["better"] == first)]
    rivals = [name for name in standings.index[1:] if name not in {*won["first"], *won["second"]}]
    values = [number(value, analysis.table.metrics[score], unit=True) for value in standings]
    text = f"On `{score}` {IN_MODE[mode]}, `{first}` has {values[0]} and the next, `{second}`, {values[1]}. "
    if rivals:
        text += f"The corrected tests do not put `{first}` ahead of {quoted(rivals)}."
    else:
        text += "The lead over every other policy is significant."
    yield _tested(
        not rivals, f"`{first}` leads on `{score}`", f"No clear leader on `{score}`", text, "summary"
    )


def _warnings(analysis: Analysis) -> Iterator[Finding]:
    table, mode = analysis.table.single, analysis.mode
    if not (table.has(OPEN_LOOP, "failure") and table.has(mode, "failure")):
        return
    planned, driven = (table.contest(side, "failure")[:, ~table.expert_faults] for side in (OPEN_LOOP, mode))
    warned = planned > 0
    failed, passed = (planned >= 0) & (driven > 0), (planned >= 0) & (driven == 0)
    if failed.any():
        title = f"Open loop warned of {warned[failed].sum():,} of {count(int(failed.sum()), 'failure')}"
        text = (
            f"Where a policy failed {IN_MODE[mode]} and the logged drive did not, one of its open-loop "
            f"plans had failed too in {warned[failed].mean():.0%} of cases."
        )
        if passed.any():
            text += f" But so had one in {warned[passed].mean():.0%} of the scenes that it got through."
        yield Finding("observed", title, text, "failures")


def _main(analysis: Analysis, frame: pd.DataFrame) -> pd.DataFrame:
    """The coefficients with the main closed-loop outcome, highest agreement first."""
    chosen = (frame["mode"] == analysis.mode) & (frame["outcome"] == analysis.closed_scores[0])
    return frame[chosen].dropna(subset="agreement").sort_values("agreement", ascending=False, kind="stable")


def _across_scenes(analysis: Analysis) -> Iterator[Finding]:
    ranking, unit = _main(analysis, analysis.scene_ranking), analysis.table.matched.unit
    if ranking.empty:
        return
    # A metric that varies in one policy only must not win on that one coefficient.
    reliable = ranking[(2 * ranking["supported"] > ranking["defined"].max()) & (ranking["agreement"] > 0)]
    text = (
        f"Of {count(len(ranking), 'open-loop metric')}, {len(reliable) or 'none'} followed closed-loop "
        f"`{analysis.closed_scores[0]}` from {unit} to {unit} in most policies."
    )
    title = ""
    for best in reliable[:1].itertuples():
        title = f"Open-loop `{best.predictor}` is a {best.strength} predictor of which {unit}s go badly"
        text += f" The median agreement is highest for `{best.predictor}`, at {coefficient(best.agreement)}."
    others = ranking[ranking["predictor"].isin({*analysis.open_scores} - {*reliable["predictor"][:1]})]
    parts = [
        f"{coefficient(row.agreement)} for `{row.predictor}` ({row.strength})" for row in others.itertuples()
    ]
    if parts:
        text += f" {'It' if title else 'The median agreement'} is {', '.join(parts)}."
    yield _tested(title, title, f"Open loop is not shown to tell which {unit}s go badly", text, "prediction")


def _across_policies(analysis: Analysis) -> Iterator[Finding]:
    found, outcome = _main(analysis, analysis.policy_correlations), analysis.closed_scores[0]
    shown = found[found["predictor"].isin(analysis.open_scores)]
    if shown.empty:
        return
    passed = found["predictor"][(found["q"] < ALPHA) & (found["agreement"] > 0)]
    parts = [f"{coefficient(row.agreement)} for `{row.predictor}`" for row in shown.itertuples()]
    text = f"Across these {shown['n'].max()} policies, agreement with `{outcome}` is {', '.join(parts)}. "
    if len(passed):
        text += f"Significant after correction: {quoted(passed)}."
    else:
        text += (
            "No metric is significant after correction; among few policies, even a perfect order can be luck."
        )
    title = f"Across policies, closed-loop `{outcome}` follows open-loop {quoted(passed[:1])}"
    otherwise = "Open loop is not shown to rank policies in general"
    if len(perfect := shown["predictor"][shown["agreement"] > 1 - 1e-9]):
        otherwise = (
            f"These policies are in the right order by {quoted(perfect)}, but they are too few to generalise"
        )
    yield _tested(len(passed), title, otherwise, text, "prediction")


def _wrong_way(analysis: Analysis) -> Iterator[Finding]:
    ranking = _main(analysis, analysis.scene_ranking)
    wrong = ranking[ranking["wrong_way"]].sort_values(["opposed", "agreement"], ascending=[False, True])
    # The table flags a predictor that misleads for any policy. A finding needs half of the policies.
    for worst in wrong[2 * wrong["opposed"] >= ranking["defined"].max()][:1].itertuples():
        text = (
            f"The {analysis.table.matched.unit}s that look better on `{worst.predictor}` do worse on "
            f"closed-loop `{worst.outcome}`, significantly so for {worst.opposed} of "
            f"{count(worst.defined, 'policy')} (median agreement {coefficient(worst.agreement)})."
        )
        if len(wrong) > 1:
            text += f" For at least one policy, the same goes for {quoted(wrong['predictor'][1:], 4)}."
        title = f"Open-loop `{worst.predictor}` can point the wrong way"
        yield Finding("established", title, text, "prediction")


def _snowball(analysis: Analysis) -> Iterator[Finding]:
    mode, curves, tests = analysis.mode, analysis.snowball, analysis.mode_tests
    curves = curves[(curves["mode"] == mode) & (curves["policy"] != REFERENCE)]
    if curves.empty:
        return
    tests = tests[(tests["first"] == OPEN_LOOP) & (tests["second"] == mode) & (tests["policy"] != REFERENCE)]
    further, nearer = (tests[tests["better"] == side] for side in (OPEN_LOOP, mode))
    # The example is the policy whose drives stray most beyond its plans, or else the one that strays least.
    ends = curves[curves["seconds"] == curves["seconds"].max()]
    policy = (further.sort_values("difference") if len(further) else ends.sort_values("mean"))["policy"].iloc[
        0
    ]
    curve = curves[curves["policy"] == policy]
    points = curve.iloc[sorted({0, (len(curve) - 1) // 2, len(curve) - 1})].itertuples()
    steps = [f"{_value(analysis, policy, mode, row.metric)} after {row.seconds} s" for row in points]
    text = f"`{policy}` is off the log by {', '.join(steps)}. "
    if tests.empty:
        text += "No plan is known to cover the same seconds as a whole drive, so the loops are not tested."
        yield Finding("observed", "How far drives stray from the log", text, "snowball")
        return
    text += (
        f"After {ends['seconds'].iloc[0]} s, the drive is significantly further off than the open-loop plan "
        f"from the same start for {len(further) or 'none'} of {count(len(tests), 'policy')}, and nearer for "
        f"{len(nearer) or 'none'}."
    )
    if untested := sorted({*ends["policy"]} - {*tests["policy"]}):
        text += f" No plan of {quoted(untested)} reaches that far."
    # A title that speaks of all policies must not rest on a minority of those that differ.
    title = (
        "Errors snowball in closed loop" if len(further) > len(nearer) else f"Errors snowball for `{policy}`"
    )
    otherwise = "Drives are not shown to stray further than plans of equal length"
    yield _tested(len(further), title, otherwise, text, "snowball")


def _realism(analysis: Analysis) -> Iterator[Finding]:
    ranking = analysis.scene_ranking
    chosen = (
        (ranking["mode"] == analysis.mode) & (ranking["outcome"] == REALISM) & (ranking["predictor"] == "ade")
    )
    for row in ranking[chosen].dropna(subset="agreement").itertuples() if analysis.drives_all else ():
        text = (
            f"From scene to scene, the agents' mean open-loop `ade` has a median agreement of "
            f"{coefficient(row.agreement)} ({row.strength}) with `{REALISM}` {IN_MODE[analysis.mode]}. "
            f"That is significant for {row.supported or 'none'} of {count(row.defined, 'policy')}."
        )
        titles = (
            "Open-loop error tells where a policy is unrealistic",
            "Open-loop error is not shown to tell realism",
        )
        yield _tested(2 * row.supported > row.defined, *titles, text, "prediction")


def _traffic_models(analysis: Analysis) -> Iterator[Finding]:
    if analysis.traffic.empty or len(analysis.table.competitors) < 2 or not analysis.closed_scores:
        return
    score = analysis.closed_scores[0]
    found = analysis.traffic_reversals[analysis.traffic_reversals["metric"] == score]
    if found.empty:
        text = f"On `{score}`, no two policies change places from one of these traffic models to another."
        yield Finding(
            "observed", "Every traffic model puts these policies in the same order", text, "traffic"
        )
        return
    row, metric = found.iloc[0], analysis.table.metrics[score]
    text = (
        f"On `{score}`, `{row['leader_a']}` leads `{row['leader_b']}` by {gap(row['lead_a'], metric)} among "
        f"`{name_of(row['traffic_a'])}`, and trails by {gap(row['lead_b'], metric)} among "
        f"`{name_of(row['traffic_b'])}`. That holds in {share(row['share'])} of resamples. Of "
        f"{count(len(found), 'reversal')}, {found['confirmed'].sum() or 'none'} went beyond chance."
    )
    titles = (
        "The traffic model changes who leads",
        "Ranks change with the traffic model, but it may be chance",
    )
    yield _tested(row["confirmed"], *titles, text, "traffic")


def _replanning(analysis: Analysis) -> Iterator[Finding]:
    tests, mode = analysis.replanning_tests, analysis.mode
    tests = tests[(tests["mode"] == mode) & tests["metric"].isin(analysis.closed_scores[:1])]
    tests = tests[tests["policy"] != REFERENCE]
    if tests.empty:
        return
    score, worse = analysis.closed_scores[0], tests[tests["better"] == tests["second"]]
    candidates = worse if len(worse) else tests
    row = candidates.loc[(candidates["difference"] * analysis.table.direction(score)).idxmin()]
    text = (
        f"With more time between plans, `{score}` {IN_MODE[mode]} is significantly worse for "
        f"{worse['policy'].nunique() or 'none'} of {count(tests['policy'].nunique(), 'policy')} with plans."
    )
    if row["difference"] * analysis.table.direction(score) < 0:
        loss = gap(abs(row["difference"]), analysis.table.metrics[score])
        times = f"{row['first']:g} s against {row['second']:g} s"
        text += f" The largest loss is {loss}, for `{row['policy']}` at {times}."
    titles = "It matters how often a plan is renewed", "Replanning less often is not shown to do harm"
    yield _tested(len(worse), *titles, text, "replanning")


def _traffic(analysis: Analysis) -> Iterator[Finding]:
    tests = analysis.mode_tests
    tests = tests[tests["first"].isin(CLOSED_LOOP) & (tests["policy"] != REFERENCE)]
    tests = tests[tests["metric"].isin([*analysis.closed_scores, "collision"])]
    if tests.empty:
        return
    differing = tests[tests["better"] != ""]
    candidates = differing if len(differing) else tests
    row = candidates.assign(equal=candidates["difference"] == 0).sort_values(["equal", "p"]).iloc[0]
    sides = [
        f"{_value(analysis, row['policy'], mode, row['metric'])} {IN_MODE[mode]}" for mode in CLOSED_LOOP
    ]
    text = (
        f"The two closed loops differ significantly for {differing['policy'].nunique() or 'none'} of "
        f"{count(tests['policy'].nunique(), 'policy')}, on one or more of "
        f"{quoted(tests['metric'].unique())}."
    )
    if row["difference"]:
        text += f" The clearest case is `{row['metric']}` of `{row['policy']}`: {' and '.join(sides)}."
    titles = "It matters whether traffic reacts", "Reacting traffic is not shown to matter"
    yield _tested(len(differing), *titles, text, "tests")
