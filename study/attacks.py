"""Attack a few policies in the judging scenes, and drive all policies in the variants that were found."""

from functools import partial

import pandas as pd

import olcl_gym
from olcl_gym.conventions import NONREACTIVE, OPEN_LOOP, REFERENCE
from olcl_gym.eval import stats
from olcl_gym.eval.attack.finished import Attacks
from study.agreement import ENDS
from study.driving import drive, episodes
from study.jobs import Job
from study.plan import Study

ATTACKED = ("planner", "ppo_0", "pdm", "idm")
BUDGET = 64  # candidates for a scene. The study needs many variants, and not the smallest or all of them.
RUN = "attacked"


def attack_jobs(study: Study) -> list[dict[str, Job]]:
    """The searches, and in a second round the evaluation of their variants."""
    searches = {name: partial(_attack, study, name) for name in study.policies(ATTACKED)}
    return [dict(searches), {RUN: partial(_drive_variants, study)}]


def attacked_loops(study: Study, replayed: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Closed-loop episodes in the scenes that have a variant, as logged and as attacked.

    The attacked policies are left out, since the variants were chosen for their failing.
    """
    variants = episodes(study, RUN)
    originals = pd.concat(attack.finds["scenario_id"] for attack in _attacks(study).values())
    loops = {
        "as logged": replayed[replayed["scenario_id"].isin(originals)],
        "attacked": variants[variants["mode"] == NONREACTIVE],
    }
    return {name: rows[~rows["policy"].isin(ATTACKED)] for name, rows in loops.items()}


def finds(study: Study) -> pd.DataFrame:
    """For each attack: how often it found a variant, and how the policy and the others fare in those."""
    variants, rows = episodes(study, RUN), {}
    for name, attack in _attacks(study).items():
        rate = stats.mean_interval(attack.attacked["found"].to_numpy(float), flag=True)
        own = variants[variants["scenario_id"].isin(attack.finds["variant_id"])]
        failures = 100 * own.pivot_table("failure", "policy", "mode").reindex(
            columns=[OPEN_LOOP, NONREACTIVE]
        )
        rows[name] = {
            "Scenes attacked": len(attack.attacked),
            "Failed to run": int((attack.table["status"] != "ok").sum()),
            **{f"With a variant (%){end}": 100 * value for end, value in zip(ENDS, rate[:3], strict=True)},
            "It fails there in open loop (%)": failures[OPEN_LOOP].get(name),
            "The logged driver fails there (%)": failures[NONREACTIVE].get(REFERENCE),
            "Other policies fail there (%)": failures[NONREACTIVE]
            .drop([name, REFERENCE], errors="ignore")
            .mean(),
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("attacked policy")


def has_variants(study: Study) -> bool:
    """Whether any attack found one."""
    return any(attack.scenes for attack in _attacks(study).values())


def _attack(study: Study, name: str) -> None:
    search = {"goal": "crash", "mode": NONREACTIVE, "budget": BUDGET, "shrink": False}
    running = {"resume": True, "workers": 1, "report": False, "progress": False}
    olcl_gym.attack(study.policies([name]), study.judging, out=study.attacks / name, **search, **running)


def _drive_variants(study: Study) -> None:
    if stores := [attack.scenes for attack in _attacks(study).values() if attack.scenes]:
        asked = {"modes": [OPEN_LOOP, NONREACTIVE], "metrics": "nuplan_cls,failure,ade,pdms,epdms_two_stage"}
        drive(study, RUN, policies=study.policies(), scenarios=stores, **asked)


def _attacks(study: Study) -> dict[str, Attacks]:
    return {name: olcl_gym.load_attack(study.attacks / name) for name in study.policies(ATTACKED)}
