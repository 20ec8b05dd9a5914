"""The first card: who drives best, and whether open loop would have said so."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from olcl_gym.conventions import OPEN_LOOP
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.finding import Finding, tested
from olcl_gym.eval.report.prediction import ADVICE
from olcl_gym.eval.report.text import IN_MODE, count, number, ordinal, quoted
from olcl_gym.eval.results.captions import CLOSED_SCORES
from olcl_gym.eval.terminal import listing

_DRIVING_SCORES = {*CLOSED_SCORES} - {"failure"}


class _Pick(NamedTuple):
    """Whom one open-loop score would have chosen."""

    score: str
    instead: list[str]  # its leaders that are not the best drivers; none if it picks the right one
    is_tied: bool  # the best driver is among its leaders
    is_sure: bool  # the tests bear out that it picks the best driver, or that it prefers another
    place: str  # the best driver's, such as "2nd of 6"


def answer(analysis: Analysis) -> Finding:
    """The page's own question, answered as far as these runs allow."""
    if analysis.main is None or (standings := analysis.standings(*analysis.main)).empty:
        text = "No policy has a value of an overall score on the scenes that all of them finished."
        return Finding("observed", "These runs cannot tell who drives best", text, "summary")
    if len(standings) == 1:
        return _only_one(analysis, standings.index[0])

    (mode, score), (best, second, *_) = analysis.main, standings.index
    tied = list(standings.index[standings["rank"] == 1])
    rivals = [name for name in standings.index[1:] if not analysis.beats(mode, score, best, name)]
    values = [number(value, analysis.table.metrics[score], unit=True) for value in standings["mean"]]
    text = f"On `{score}` {IN_MODE[mode]}, `{best}` has {values[0]} and the next, `{second}`, {values[1]}. "
    if rivals:
        text += f"The corrected tests do not put `{best}` ahead of {quoted(rivals, 4)}."
    else:
        text += "Its lead over every other policy is significant."
    for other in (name for name in analysis.closed_scores[1:] if name in _DRIVING_SCORES):
        if (ranks := analysis.standings(mode, other)["rank"]).get(best, 1) > 1:
            text += f" On `{other}`, `{ranks.index[0]}` leads instead."
    if score == "failure":
        text += " A policy that stands still never fails, so check its progress too."

    title = _leader(mode, score, tied)
    if gaps := _gaps(analysis, standings):
        title = f"Of the drives that ran to the end, {title}" if mode != OPEN_LOOP else title
    picks = _picks(analysis, standings, tied) if mode != OPEN_LOOP else []
    if mode == OPEN_LOOP:
        title += ", but without a closed-loop score the best driver is unknown"
        text += f" {ADVICE}"
    elif not picks:
        title += ", and there is no open-loop ranking to set against that"
    else:
        title += _verdict(picks, "it" if len(tied) == 1 else "one of them")
        places = listing(f"{pick.place} on `{pick.score}`" for pick in picks)
        text += f" In open loop, `{best}` is {places}."
        if unsure := [pick.score for pick in picks if not pick.is_sure]:
            text += f" The choice that open loop makes by {quoted(unsure)} may be chance."
    if rivals and len(tied) == 1:
        over = quoted(rivals) if len(rivals) < 3 else f"{len(rivals)} others"
        title += f"; the lead over {over} may be chance"
    is_sure = not rivals and all(pick.is_sure for pick in picks)
    return tested(is_sure, title, title, f"{text} {gaps}".strip(), "summary")


def _only_one(analysis: Analysis, policy: str) -> Finding:
    stages = [(analysis.mode, name) for name in analysis.closed_scores[:1]]
    stages += [(OPEN_LOOP, name) for name in analysis.open_scores]
    values = [
        f"{number(row.mean, analysis.table.metrics[name], unit=True)} on `{name}` {IN_MODE[mode]}"
        for mode, name in stages
        if (row := analysis.mean(policy, mode, name)) and not np.isnan(row.mean)
    ]
    text = (
        f"It has {listing(values)}. Evaluate it beside others, such as `idm` and `pdm`, to see whether "
        f"open loop ranks them as closed loop does. {_gaps(analysis, pd.DataFrame(index=[policy]))}"
    )
    title = f"`{policy}` is the only policy with a score, so there is no best driver to name"
    return Finding("observed", title, text.strip(), "summary")


def _leader(mode: str, score: str, tied: list[str]) -> str:
    is_driving = mode != OPEN_LOOP and score in _DRIVING_SCORES
    measure = f"on {'open' if mode == OPEN_LOOP else 'closed'}-loop `{score}`"
    if len(tied) > 1:
        return f"{quoted(tied, 3)} tie for first place {'as drivers' if is_driving else measure}"
    return f"`{tied[0]}` {'drives best' if is_driving else f'does best {measure}'}"


def _picks(analysis: Analysis, drivers: pd.DataFrame, tied: list[str]) -> list[_Pick]:
    best, picks = tied[0], []
    for score in analysis.open_scores:
        ranks = analysis.standings(OPEN_LOOP, score)["rank"]
        ranks = ranks[ranks.index.isin(drivers.index)].rank(method="min")
        if best not in ranks or len(ranks) < 2:
            continue
        leaders = list(ranks.index[ranks == 1])
        instead = [name for name in leaders if name not in tied]
        pairs = [(instead[0], best)] if instead else [(leaders[0], name) for name in ranks.index[1:]]
        is_sure = all(analysis.beats(OPEN_LOOP, score, *pair) for pair in pairs)
        place = f"{ordinal(int(ranks[best]))} of {len(ranks)}"
        picks.append(_Pick(score, instead, len(instead) < len(leaders), is_sure, place))
    return picks


def _verdict(picks: list[_Pick], driver: str) -> str:
    """The second half of the sentence, in which `driver` stands for the best one."""
    right, wrong = ([pick for pick in picks if bool(pick.instead) == side] for side in (False, True))
    if not wrong:
        return f", and open loop would have picked {driver} too"
    others = quoted(dict.fromkeys(name for pick in wrong for name in pick.instead), 3, "or")
    if right:
        by_right, by_wrong = (quoted(pick.score for pick in side) for side in (right, wrong))
        return f", and open loop would have picked {driver} by {by_right} but not by {by_wrong}"
    if all(pick.is_tied for pick in wrong):
        return f", but open loop cannot tell {driver} from {others}"
    return f", but open loop would have picked {others}"


def _gaps(analysis: Analysis, standings: pd.DataFrame) -> str:
    """What the ranking leaves out, in sentences."""
    assert analysis.main
    table, mode, sentences = analysis.table, analysis.main[0], []
    failed = {name: table.failed[mode][table.policies.index(name)].sum() for name in table.competitors}
    if losers := [name for name in failed if failed[name]]:
        scenes = int((~np.isnan(table.contest(*analysis.main))).any(0).sum())
        sentences.append(
            f"{count(sum(failed.values()), 'episode')} of {quoted(losers, 4)} failed to run "
            f"{IN_MODE[mode]}, and the ranking rests on {scenes:,} of {count(len(table.scenes), 'scene')}."
        )
    if unranked := [name for name in table.competitors if name not in standings.index]:
        sentences.append(f"There is no such score for {quoted(unranked, 4)}.")
    return " ".join(sentences)
