"""The study's evaluations. Each is a run folder, which `olcl report` and `olcl view` open too."""

from functools import partial
from typing import Any

import pandas as pd

import olcl_gym
from olcl_gym.agents.adapters import as_policy
from olcl_gym.conventions import NONREACTIVE, OPEN_LOOP, REACTIVE
from study.jobs import Job
from study.plan import Study

INTERVALS = (0.5, 1.0, 2.0, 4.0)  # s between plans, besides the usual 0.1
BOTH_LOOPS = {"modes": [OPEN_LOOP, REACTIVE], "metrics": "default,epdms_two_stage"}
IN_EVERY_VEHICLE = ("idm", "route_follower", "constant_velocity", "ego_status", "selfplay", "ppo_0")
_BATCH = 64  # scenes, since a network is faster for each of many


def driving_jobs(study: Study) -> dict[str, Job]:
    """The jobs, longest first. Each drives only what its question needs."""
    policies = study.policies()
    traffic = {"faithful": "faithful", "idm": "idm", "nuplan": "nuplan", "idm_planner": ["idm", "idm"]}
    runs: dict[str, dict[str, Any]] = {
        "choosing": {"scenarios": study.training, **BOTH_LOOPS},
        "traffic": {
            "modes": [NONREACTIVE, REACTIVE],
            "metrics": "nuplan,safety,realism,traffic",
            "traffic": traffic | study.policies(["ppo_0"]),
        },
        "judging": BOTH_LOOPS,
        "replanning": {
            "policies": {name: spec for name, spec in policies.items() if _returns_plans(spec)},
            "modes": REACTIVE,
            "metrics": "nuplan,safety",
            "replan_every": INTERVALS,
        },
        "every_vehicle": {
            "policies": study.policies(IN_EVERY_VEHICLE),
            "modes": [OPEN_LOOP, NONREACTIVE],
            "metrics": "safety,realism,scene,wosac",
            "agents": "all",
        },
    }
    usual = {"policies": policies, "scenarios": study.judging}
    return {name: partial(drive, study, name, **usual | settings) for name, settings in runs.items()}


def drive(study: Study, name: str, **settings: Any) -> None:
    """Make the run of this name, or go on with it."""
    quietly = {"report": False, "progress": False}
    olcl_gym.evaluate(out=study.runs / name, resume=True, workers=1, batch_size=_BATCH, **quietly, **settings)


def episodes(study: Study, name: str) -> pd.DataFrame:
    """The table of a finished run."""
    return olcl_gym.load_run(study.runs / name).episodes


def _returns_plans(spec: str) -> bool:
    return as_policy(spec).env_settings.get("action") == "trajectory"
