"""The study's figure: each policy's closed-loop score against its open-loop ones."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from olcl_gym.conventions import REFERENCE
from olcl_gym.files import writing
from olcl_gym.metrics import METRICS
from study.predictors import TARGET
from study.roster import RULE_BASED

_REINFORCED = ("ppo", "off_policy", "selfplay", "ppo_from_clone")
_STYLES = {"rule-based": ("#6b7280", "s"), "imitation": ("#0072b2", "o"), "reinforcement": ("#d55e00", "^")}


def draw(file: Path, policies: pd.DataFrame, agreements: pd.DataFrame, panels: Mapping[str, str]) -> None:
    """Write an SVG file with a panel for each of the predictors that `panels` gives a label."""
    policies = policies.drop(index=REFERENCE)
    kinds = policies["family"].map(_kind)
    figure = Figure(figsize=(3.1 * len(panels), 3.7), layout="constrained")
    for axes, (name, label) in zip(figure.subplots(1, len(panels), sharey=True), panels.items(), strict=True):
        for kind, group in policies.groupby(kinds):
            colour, marker = _STYLES[kind]
            axes.scatter(group[name], group[TARGET], 24, colour, marker=marker, alpha=0.8, label=kind, lw=0)
        found = agreements.loc[name]
        lines = [
            "{}: {:z.2f} ({:z.2f} to {:z.2f})".format(who, *found.filter(like=f"Pearson, {who}"))
            for who in ("all", "learned")
        ]
        axes.set_title(
            "\n".join(line.removesuffix(" (nan to nan)").replace("-", "−") for line in lines), fontsize=10
        )
        axes.set(xlabel=label, ylim=(0, 1))
        axes.xaxis.set_inverted(METRICS[name].better == "lower")  # so that better is always to the right
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(color="#e4e7ec")
        axes.set_axisbelow(True)
    figure.axes[0].set_ylabel(f"Closed loop: {TARGET}")
    figure.suptitle(
        f"Agreement of open with closed loop across {len(policies)} policies (Pearson, 95% interval)"
    )
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    # Without a date and with fixed ids, the same results give the same file.
    with matplotlib.rc_context({"svg.hashsalt": "study"}), writing(file) as stream:
        figure.savefig(stream, format="svg", metadata={"Date": None})


def _kind(family: str) -> str:
    return "rule-based" if family in RULE_BASED else "reinforcement" if family in _REINFORCED else "imitation"
