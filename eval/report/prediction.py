"""The findings on what predicts closed loop. All of them speak of the same predictor, as the figures do."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from olcl_gym.eval.report.analysis import REALISM, Analysis
from olcl_gym.eval.report.finding import Finding, tested
from olcl_gym.eval.report.text import IN_MODE, agreement_span, coefficient, count, quoted
from olcl_gym.eval.stats.correlations import strength
from olcl_gym.eval.stats.intervals import ALPHA
from olcl_gym.eval.terminal import listing

# The only advice that reaches beyond the run at hand. It must say what docs/findings.md shows, and no more.
ADVICE = (
    "For other policies, do not let any open-loop score stand in for closed loop: none held up in olcl-gym's "
    "own study. If you can run only open loop, `pdms` ranked policies better there than `ade` did."
)


def across_policies(analysis: Analysis) -> Iterator[Finding]:
    """Which overall score ranks the policies most like closed loop, and whether that is established."""
    found, name = analysis.of_main_outcome(analysis.policy_correlations), analysis.predictor
    rows = {row.predictor: row for row in found.itertuples() if row.predictor in analysis.open_scores}
    if name not in rows:
        return
    best = rows.pop(name)
    text = f"Across these {best.n} policies, its agreement with `{best.outcome}` is {_with_interval(best)}"
    others = listing(f"{coefficient(row.agreement)} for `{other}`" for other, row in rows.items())
    text += f", against {others}." if others else "."
    groups = analysis.of_main_outcome(analysis.group_correlations)
    if within := [
        f"{_with_interval(row)} among the {row.n} policies in `{row.group}`"
        for row in groups[groups["predictor"] == name].itertuples()
    ]:
        text += f" It is {listing(within, 6)}."

    is_established = best.established and best.agreement > 0
    otherwise = f"No open-loop score is shown to rank policies; `{name}` comes closest"
    if is_established:
        text += "" if analysis.families else " The test takes the policies to be unrelated to each other."
    elif best.agreement <= 0:
        otherwise = f"No open-loop score ranks these policies as closed loop does, not even `{name}`"
    elif best.between_groups:
        otherwise = f"Open-loop `{name}` tells the groups apart, but is not shown to rank within them"
        text += " The pooled figure is significant, but the groups' own do not bear it out."
    else:
        text += (
            " Its interval holds 0."
            if best.q < ALPHA
            else " That is not significant after correcting for all the metrics that were tried."
        )
        if best.agreement > 1 - 1e-9:
            otherwise = f"Open-loop `{name}` ranks these policies right, but they are too few to generalise"
            text += " Among so few policies, even a perfect order can be luck."
    title = f"Open-loop `{name}` is a {strength(best.r)} predictor of which policy drives better"
    yield tested(is_established, title, otherwise, f"{text} {ADVICE}", "prediction")


def _with_interval(row: Any) -> str:
    return coefficient(row.agreement) + ("" if np.isnan(row.low) else f" ({agreement_span(row)})")


def across_scenes(analysis: Analysis) -> Iterator[Finding]:
    """Whether that score also tells which scenes go badly."""
    ranking, unit = analysis.of_main_outcome(analysis.scene_ranking), analysis.table.matched.unit
    rows = {row.predictor: row for row in ranking.itertuples() if row.predictor in analysis.open_scores}
    if (name := analysis.predictor) not in rows:
        return
    best = rows.pop(name)
    text = (
        f"From {unit} to {unit}, its agreement with `{best.outcome}` is {coefficient(best.agreement)} in the "
        f"median policy, and significant in {best.supported or 'none'} of {count(best.defined, 'policy')}."
    )
    if rows:
        others = (f"{coefficient(row.agreement)} for `{other}`" for other, row in rows.items())
        text += f" The median is {listing(others)}."
    # A metric that varies in one policy only must not pass on that one coefficient.
    is_reliable = 2 * best.supported > ranking["defined"].max() and best.agreement > 0
    title = f"Open-loop `{name}` is a {best.strength} predictor of which {unit}s go badly"
    otherwise = f"Open-loop `{name}` is not shown to tell which {unit}s go badly"
    yield tested(is_reliable, title, otherwise, text, "prediction")


def wrong_way(analysis: Analysis) -> Iterator[Finding]:
    """The open-loop metric that misleads most."""
    for worst in analysis.misleading[:1].itertuples():
        text = (
            f"The {analysis.table.matched.unit}s that look better on `{worst.predictor}` do worse on "
            f"closed-loop `{worst.outcome}`, significantly so for {worst.opposed} of "
            f"{count(worst.defined, 'policy')} (median agreement {coefficient(worst.agreement)})."
        )
        if len(analysis.misleading) > 1:
            text += f" The same goes for {quoted(analysis.misleading['predictor'][1:], 4)}."
        title = f"Open-loop `{worst.predictor}` can point the wrong way"
        yield Finding("established", title, text, "prediction")


def realism(analysis: Analysis) -> Iterator[Finding]:
    """Where a policy drives every vehicle, whether its open-loop error tells how realistic a scene is."""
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
        yield tested(2 * row.supported > row.defined, *titles, text, "prediction")
