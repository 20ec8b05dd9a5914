"""What the data show, in sentences that claim no more than the tests support."""

import math
from collections.abc import Iterator
from typing import Any

from olcl_gym.conventions import CLOSED_LOOP, OPEN_LOOP, REFERENCE
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.answer import answer
from olcl_gym.eval.report.finding import Finding, tested
from olcl_gym.eval.report.prediction import across_policies, across_scenes, realism, wrong_way
from olcl_gym.eval.report.text import IN_MODE, count, gap, number, quoted, share
from olcl_gym.eval.report.traffic import name_of


def findings(analysis: Analysis) -> list[Finding]:
    """The answer, and then the other findings that apply to these runs, most important first."""
    steps = [realism, _traffic_models, _replanning, _traffic]
    if analysis.comparable:
        steps = [across_policies, _reversal, across_scenes, _warnings, wrong_way, _snowball, *steps]
    return [answer(analysis), *(finding for step in steps for finding in step(analysis))]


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
    yield tested(row.confirmed, title, "Ranks change between the loops, but it may be chance", text, "ranks")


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
            text += f" In the scenes that it got through, that share was {warned[passed].mean():.0%}."
        yield Finding("observed", title, text, "failures")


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
    yield tested(len(further), title, otherwise, text, "snowball")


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
    yield tested(row["confirmed"], *titles, text, "traffic")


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
    yield tested(len(worse), *titles, text, "replanning")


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
    yield tested(len(differing), *titles, text, "tests")
