"""Which policies a report covers, and the groups and families that they form."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from olcl_gym.agents.baselines import BASELINES
from olcl_gym.conventions import REFERENCE
from olcl_gym.eval.report.text import count, quoted
from olcl_gym.eval.results.finished_run import Results
from olcl_gym.eval.stats.groups import Patterns, matching, membership
from olcl_gym.eval.stats.table import SceneTable
from olcl_gym.eval.terminal import listing

_BUILT_IN, _REST = "baselines", "others"


@dataclass(frozen=True)
class Selection:
    """The chosen policies."""

    table: SceneTable
    groups: dict[str, str]  # every competitor's group, or nothing if there is only one
    families: dict[str, str]  # of the competitors that have one
    notes: list[str]  # what was chosen, in sentences


def select(
    runs: Sequence[Results],
    table: SceneTable,
    policies: Patterns | None,
    groups: Mapping[str, Patterns] | None,
    families: Mapping[str, Patterns] | None,
) -> Selection:
    """Apply those options of `write_report` to the table that `combine_runs` made of the runs."""
    group_of = membership(table, groups, "group") if groups else _baselines(runs, table)
    family_of, notes = membership(table, families or {}, "family"), []
    if policies:
        everyone, table = table.competitors, table.only([REFERENCE, *matching(table, policies)])
        if left_out := [policy for policy in everyone if policy not in table.policies]:
            notes.append(f"This report leaves out {count(len(left_out), 'policy')}: {quoted(left_out)}.")
    group_of = {policy: group_of.get(policy, _REST) for policy in table.competitors}
    family_of = {policy: name for policy, name in family_of.items() if policy in table.policies}
    if len(set(group_of.values())) < 2:
        group_of = {}
    if sizes := [f"`{name}` ({size})" for name, size in Counter(group_of.values()).items()]:
        notes.append(f"The policies form the groups {listing(sizes)}. The summary gives each one's group.")
    if family_of:
        notes.append(
            "Intervals and tests across policies count each of these families once: "
            f"{quoted(dict.fromkeys(family_of.values()), 20)}."
        )
    return Selection(table, group_of, family_of, notes)


def _baselines(runs: Sequence[Results], table: SceneTable) -> dict[str, str]:
    """The built-in baselines as a group, whatever the runs call them."""
    names = table.episodes[["policy", "run", "run_policy"]].drop_duplicates().to_numpy()
    return {
        policy: _BUILT_IN
        for policy, run, own in names
        if str(runs[run].info["settings"].get("policies", {}).get(own, own)) in BASELINES
    }
