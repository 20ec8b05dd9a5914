"""What a reader must know before trusting the findings."""

from collections.abc import Iterator

import numpy as np

from olcl_gym.conventions import DT, OPEN_LOOP, REFERENCE
from olcl_gym.eval.report.analysis import Analysis
from olcl_gym.eval.report.text import count, quoted
from olcl_gym.eval.results.captions import UNLIKE_LOOPS, execution, perception
from olcl_gym.eval.stats.varied import REPLAN_EVERY, TRAFFIC, has_several
from olcl_gym.eval.terminal import listing
from olcl_gym.kernels.averages import mean_known
from olcl_gym.metrics import METRIC_VERSION

_FEW_SCENES = 30
_BLIND_CONTROL = "route_follower"
# Runs may differ in these settings without changing what an episode scores.
_HARMLESS = {"policies", "modes", "scenarios", "limit", "metrics", "seeds", "batch_size"}


def caveats(analysis: Analysis) -> Iterator[str]:
    """Sentences, with names between backticks."""
    table = analysis.table
    episodes = table.all_episodes
    if len(failed := episodes["policy"][episodes["status"] != "ok"]):
        names = failed.unique()
        yield (
            f"{len(failed):,} of {count(len(episodes), 'episode')} failed to run, of {quoted(names)}. "
            "Means cover the episodes that have a value; rankings leave out the scenes that any policy lost."
        )
    if unreadable := sum(len(run.info["unreadable"]) for run in analysis.runs):
        yield f"{count(unreadable, 'source')} could not be read, and had no part in the evaluation."
    yield from analysis.notes
    if len(analysis.featured) < len(table.competitors):
        yield (
            f"Of {len(table.competitors)} policies, the figures pick out {len(analysis.featured)}: the three "
            "best drivers, the median, the worst, and the leaders on the other overall scores. The tables "
            "have all, and `olcl report --policy` draws any others."
        )
    if analysis.runs[0].info["metric_version"] != METRIC_VERSION:
        yield (
            "Some metrics have changed since these episodes were scored. The page describes them as they are "
            "now, and `run.json` as they were."
        )
    yield from _settings(analysis)
    yield from _modes(analysis)
    if len(table.scenes) < _FEW_SCENES:
        yield f"With only {count(len(table.scenes), 'scene')}, tests see little and intervals are rough."
    yield from _plan_sources(analysis)
    yield from _two_stage(analysis)
    if REFERENCE in table.policies:
        yield f"`{REFERENCE}` sees the future. It is only a reference, in no ranking or correlation."
    if _BLIND_CONTROL in table.policies:
        yield (
            f"`{_BLIND_CONTROL}` sees only its speed and the route. It is ranked like any policy, and shows "
            "what a score gives away to a policy that never looks at traffic."
        )
    yield from _agents(analysis)
    if faults := int(table.single.expert_faults.sum()):
        logs = count(len(table.single.scenes), "viewpoint" if table.has_parents else "scene")
        yield (
            f"In {faults:,} of {logs} the logged drive itself collides or "
            "leaves the road. They count in all figures but the excused rates."
        )


def _agents(analysis: Analysis) -> Iterator[str]:
    table = analysis.table
    if table.has_parents:
        viewpoints, scenes = count(len(table.single.scenes), "viewpoint"), count(len(table.scenes), "scene")
        yield (
            f"The {viewpoints} belong to {scenes}. "
            "Each figure is a mean over scenes of the mean within each, and intervals and tests count scenes."
        )
    if analysis.drives_all:
        yield (
            "The policy drives every vehicle that moves and has a sound log, each with a route from "
            "its own log. Everyone else follows the log, or reacts along it, and counts in WOSAC's scores. "
            "Both give away the future, so those scores are not comparable with the challenge's."
        )


def _plan_sources(analysis: Analysis) -> Iterator[str]:
    sources = {name: source for name, source in analysis.table.plan_sources.items() if name != REFERENCE}
    if rolled := [name for name, source in sources.items() if source == "rollout"]:
        yield (
            f"The open-loop plans of {quoted(rolled)} are rolled out: the policy drives on from the logged "
            "state with its own feedback, among road users that keep their velocity, and sees no later log."
        )
    if traced := [name for name, source in sources.items() if source == "control"]:
        unlike = "The open-loop plans differ in kind. " if len(traced) < len(sources) else ""
        yield (
            f"{unlike}The plans of {quoted(traced)} are traced from controls, with no feedback, while the "
            "policy goes on seeing the log."
        )


def _two_stage(analysis: Analysis) -> Iterator[str]:
    table = analysis.table
    if "epdms_two_stage" not in table.metrics or OPEN_LOOP not in table.modes:
        return
    text = "`epdms_two_stage` uses olcl-gym's own second-stage starts, so it is not comparable with NAVSIM's."
    if lacking := int(np.isnan(table.values(OPEN_LOOP, "epdms_two_stage")).all(axis=0).sum()):
        text += (
            f" It is missing in {lacking:,} of {count(len(table.scenes), 'scene')}: it needs 8 s of log, "
            "road edges and 5 usable starts."
        )
    if table.has(OPEN_LOOP, "epdms_two_stage_fallback"):
        shares = zip(
            table.policies, mean_known(table.values(OPEN_LOOP, "epdms_two_stage_fallback")), strict=True
        )
        parts = listing((f"{share:.0%} for `{name}`" for name, share in shares if share >= 0), 8)
        text += f" Where a plan ends far from every start, all starts weigh the same. That share is {parts}."
    yield text


def _settings(analysis: Analysis) -> Iterator[str]:
    settings = [run.info["settings"] for run in analysis.runs]
    if protocols := sorted({own["protocol"] for own in settings if own.get("protocol")}):
        yield (
            f"The {quoted(protocols)} protocol set the controller, traffic, horizon and duration. "
            "Figures compare with that benchmark's in kind, and in value only on its own scenes."
        )
    if analysis.table.closed_modes and (sentences := execution(analysis.table, settings)):
        yield " ".join(sentences)
    yield from perception(settings)
    if has_several(analysis.table.all_episodes, REPLAN_EVERY):
        yield (
            "The Replanning section compares the values of `replan_every`. Every other figure, test, "
            "failure and video is of each policy's shortest."
        )
    if has_several(analysis.table.all_episodes, TRAFFIC):
        yield (
            "The Traffic section compares the traffic models. Every other reactive figure, test, failure and "
            f"video is among the first, {quoted(analysis.table.episodes[TRAFFIC].dropna().unique())}."
        )
    settings = [own | {REPLAN_EVERY: own.get(REPLAN_EVERY, [DT])[0]} for own in settings]
    if any(own.get("stop_on_failure") for own in settings):
        yield "Drives were stopped at their first failure, so failing early can improve a mean such as `ade`."
    if any(own.get("scenarios") != settings[0].get("scenarios") for own in settings):
        yield "The runs read their scenes from different places. Scenes with the same id are taken as equal."
    keys = {key for own in settings for key in own} - _HARMLESS
    if differing := sorted(
        key for key in keys if any(own.get(key) != settings[0].get(key) for own in settings)
    ):
        yield f"The runs differ in {quoted(differing)}, which may explain differences in their results."


def _modes(analysis: Analysis) -> Iterator[str]:
    table = analysis.table
    if OPEN_LOOP not in table.modes or not table.closed_modes:
        yield "Open and closed loop were not both run, so this report cannot compare them."
        return
    yield UNLIKE_LOOPS
    if table.matched is not table:
        yield (
            "Open and closed loop share no scene, so they are compared by scenario type: each of "
            f"{count(len(table.matched.scenes), 'type')} counts once, with its scenes averaged."
        )
    elif not (table.counts(OPEN_LOOP).any(0) & table.counts(analysis.mode).any(0)).any():
        yield "Open and closed loop share no scene and no scenario type, so only ranks can be compared."
