"""Sentences that say what a run's figures mean, for the terminal and the report. Names are in backticks."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from olcl_gym.conventions import DT, NONREACTIVE, OPEN_LOOP
from olcl_gym.eval.stats import SceneTable
from olcl_gym.eval.stats.varied import REPLAN_EVERY, TRAFFIC, VARIED, has_several
from olcl_gym.eval.terminal import listing
from olcl_gym.kernels.averages import mean_known

if TYPE_CHECKING:
    from olcl_gym.metrics import Metric

# The metrics that stand for driving as a whole, in order of preference. Only a reversal between these is a
# disagreement about who drives better: a policy that leads in comfort and trails in progress has traded off.
OPEN_SCORES = ("b2d_l2", "ade", "pdms", "epdms_two_stage", "epdms_two_stage_own", "nuplan_ols")
CLOSED_SCORES = ("carla_driving_score", "nuplan_cls", "driving_score", "failure")
UNLIKE_LOOPS = (
    "A metric covers different stretches of driving in open and closed loop, so compare policies within a "
    "mode, and not one loop's figure with the other's."
)


def overall_scores(table: SceneTable, mode: str) -> list[str]:
    """The metrics that stand for driving in a mode, the main one first, or else its first headline metric."""
    scores = [name for name in (OPEN_SCORES if mode == OPEN_LOOP else CLOSED_SCORES) if table.has(mode, name)]
    return scores or table.names(mode, table.headlines)[:1]


def description(metric: "Metric") -> str:
    """What a metric means. A built-in one gets today's words, since older runs hold only fragments."""
    from olcl_gym.metrics import METRICS

    declared = METRICS.get(metric.name)
    return (declared if declared and declared.family == metric.family else metric).description


def coverage(table: SceneTable, mode: str, settings: Sequence[Mapping[str, Any]]) -> str:
    """What the figures of one mode cover, given the settings of the runs in the table."""
    settings = [each for each in settings if mode in each.get("modes", [mode])]
    if mode != OPEN_LOOP:
        stops = any(each.get("stop_on_failure") for each in settings)
        end = "its end or first failure" if stops else "its end"
        if durations := sorted({each["duration"] for each in settings if each.get("duration")}):
            end += f" and for at most {_either(durations)} s"
        traffic = "replayed" if mode == NONREACTIVE else "reactive"
        if mode != NONREACTIVE and has_several(table.all_episodes, TRAFFIC):
            traffic = listing(f"`{name}`" for name in table.episodes[TRAFFIC].dropna().unique())
        text = f"Each figure covers one drive through the scene, to {end}, among {traffic} traffic."
        return " ".join([text, *execution(table, settings)])
    horizons = sorted({each["horizon"] for each in settings if "horizon" in each})
    length = f"the first {_either(horizons)} s" if horizons else "the start"
    text = (
        f"Each figure covers {length} of several plans per scene, each made from the logged state. Errors "
        "are means over those plans, and flags and peaks take the worst one. Official scores keep their own "
        "horizons."
    )
    if horizons and table.has(mode, "plan_seconds"):
        seconds = mean_known(table.values(mode, "plan_seconds"))
        short = np.flatnonzero(seconds < horizons[0] - 1e-3)
        if names := [f"`{table.policies[row]}` ({seconds[row]:.2g} s)" for row in short]:
            text += f" Shorter plans have less time in which to fail: {listing(names, 6)}."
    return text


def execution(table: SceneTable, settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """How closed loop carried actions out, where that was not in the default way."""
    intervals = sorted({each.get(REPLAN_EVERY, [DT])[0] for each in settings})
    controllers = sorted({each.get("controller", "default") for each in settings})
    latencies = sorted({each.get("latency", 0) for each in settings})
    parts = []
    if any(value != DT for value in intervals) or has_several(table.all_episodes, REPLAN_EVERY):
        parts.append(f"made every {_either(intervals)} s")
    if any(name != "default" for name in controllers):
        parts.append(f"followed by the {' or '.join(f'`{name}`' for name in controllers)} controller")
    sentences = [f"Plans are {' and '.join(parts)}."] if parts else []
    is_unlike_commands = intervals != [DT] or controllers != ["default"]
    if parts and is_unlike_commands and (names := [f"`{name}`" for name in table.control_policies]):
        sentences.append(
            f"That does not apply to {listing(names, 6)}, whose commands are asked for at every step."
        )
    if any(latencies):
        sentences.append(f"Every action takes effect after {_either(latencies)} s.")
    return sentences


def perception(settings: Sequence[Mapping[str, Any]]) -> list[str]:
    """A sentence for each way in which these runs degraded observations."""
    sentences = []
    for each in settings:
        noise, dropped = each.get("perception_noise", ()), each.get("drop_objects")
        parts = ["have noise of {:g} m, {:g} rad and {:g} m/s".format(*noise)] if any(noise) else []
        parts += [f"miss each object with a chance of {dropped:g}"] if dropped else []
        parts += ["leave out hidden objects"] if each.get("occlusion") else []
        if parts:
            sentences.append(
                f"Observations {listing(parts)}. Policies that read the simulator, as the baselines do, "
                "still see the true scene."
            )
    return list(dict.fromkeys(sentences))


def _either(values: Iterable[float]) -> str:
    return " or ".join(f"{value:g}" for value in values)


def modes_with_values(episodes: pd.DataFrame) -> pd.Series:
    """Each row's mode, followed by its value of each setting that has several."""
    labels = episodes["mode"]
    for name in (name for name in VARIED if has_several(episodes, name)):
        labels = labels.where(episodes[name].isna(), labels + f", {name} " + episodes[name].astype(str))
    return labels
