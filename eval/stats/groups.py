"""Groups of policies, such as baselines and learned planners, and correlations within them.

Where one group is better than another on both axes, a correlation across all policies is high even if open
loop cannot rank the policies of either group.
"""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd
from scipy import special

from olcl_gym.errors import SettingsError, check_choice
from olcl_gym.eval.stats.coefficients import Method
from olcl_gym.eval.stats.correlations import policy_correlations
from olcl_gym.eval.stats.intervals import ALPHA
from olcl_gym.eval.stats.paired import correct
from olcl_gym.eval.stats.table import Episodes, SceneTable, as_table
from olcl_gym.eval.terminal import listing

Patterns = str | Iterable[str]  # names of policies, in which * and ? are wildcards
_KEYS = ["predictor", "mode", "outcome"]


def matching(table: SceneTable, patterns: Patterns) -> list[str]:
    """The policies that the patterns name. One that has gained its run's name also answers to its own."""
    names = table.episodes.filter(["policy", "run_policy"]).drop_duplicates().to_numpy().tolist()
    found = set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        exact = {both[0] for both in names if pattern in both}
        named = exact or {policy for policy in table.policies if fnmatchcase(policy, pattern)}
        if not named:
            raise SettingsError(f"No policy matches {pattern!r}. There are {listing(table.policies, 60)}.")
        found |= named
    return [policy for policy in table.policies if policy in found]


def membership(table: SceneTable, named: Mapping[str, Patterns], kind: str) -> dict[str, str]:
    """For each policy that is in one of the `named` sets, that set's name. `kind` says what the sets are."""
    found: dict[str, str] = {}
    for name, patterns in named.items():
        for policy in matching(table, patterns):
            if policy in table.competitors and found.setdefault(policy, name) != name:
                raise SettingsError(
                    f"The policy {policy!r} is in both {found[policy]!r} and {name!r}. "
                    f"Put it in one {kind} only."
                )
    return found


def group_correlations(
    episodes: Episodes,
    groups: Mapping[str, str],
    method: Method = "spearman",
    predictors: Iterable[str] | None = None,
    outcomes: Iterable[str] | None = None,
    families: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """`policy_correlations` within each group. `groups` maps policies to the names of their groups.

    Adds the column group, and established: q, which is corrected over all the groups, passes, and the
    interval, if there is one, leaves out 0.
    """
    table = as_table(episodes)
    predictors, outcomes = (None if names is None else list(names) for names in (predictors, outcomes))
    for policy in groups:
        check_choice("policy", policy, table.policies)
    frames = []
    for group in dict.fromkeys(groups.values()):
        members = [policy for policy in groups if groups[policy] == group]
        related = {policy: name for policy, name in (families or {}).items() if policy in members}
        found = policy_correlations(table.only(members), method, predictors, outcomes, families=related)
        frames.append(found.assign(group=group))
    frame = pd.concat(frames or [policy_correlations(table, method, (), ()).assign(group="")])
    return frame.assign(q=correct(frame["p"], "bh"), established=_passes).reset_index(drop=True)


def _passes(correlations: pd.DataFrame) -> pd.Series:
    # The test takes the means as exact. The interval also knows how few scenes they may rest on.
    return (correlations["q"] < ALPHA) & ~(correlations["low"] * correlations["high"] <= 0)


def beyond_groups(pooled: pd.DataFrame, within: pd.DataFrame) -> pd.DataFrame:
    """Judge the result of `policy_correlations` by that of `group_correlations`.

    Adds q_within, which tests whether the groups together show a correlation of the pooled one's sign;
    established (q and q_within pass, and the interval, if there is one, leaves out 0); and between_groups
    (only q_within fails). Without any group, q_within is missing and plays no part.
    """
    if within.empty:
        return pooled.assign(q_within=np.nan, established=_passes(pooled), between_groups=False)
    # Stouffer's method, with each group weighted by the precision of its coefficient.
    known = within.dropna(subset="p")
    z = -special.ndtri(known["p"].astype(float) / 2) * np.sign(known["r"].astype(float))
    parts = known[_KEYS].assign(total=z * np.sqrt(known["n"] - 1), variance=known["n"] - 1)
    sums = pooled[_KEYS].join(parts.groupby(_KEYS).sum(), on=_KEYS)
    combined = sums["total"] / np.sqrt(sums["variance"]) * np.sign(pooled["r"])
    q = correct(np.minimum(2 * special.ndtr(-combined.to_numpy(float)), 1), "bh")
    passes = _passes(pooled)
    return pooled.assign(q_within=q, established=passes & (q < ALPHA), between_groups=passes & ~(q < ALPHA))
