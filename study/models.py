"""The study's training runs."""

import dataclasses
import math
from functools import partial
from typing import Any

from olcl_gym.agents.splits import MOST_HELD_OUT
from olcl_gym.agents.training import Training, train
from olcl_gym.errors import OlclError
from olcl_gym.scenarios import open_scenarios
from study.jobs import Job
from study.plan import Study
from study.roster import Model, members

# What differs from each algorithm's defaults. A clone is named by its key here.
TRAININGS: dict[str, dict[str, Any]] = {
    "ppo_0": {"algorithm": "ppo", "seed": 0},
    "ppo_1": {"algorithm": "ppo", "seed": 1},
    "ppo_2": {"algorithm": "ppo", "seed": 2},
    "planner": {"algorithm": "planner"},
    "no_ego_state": {"algorithm": "planner", "seed": 1, "ego_state": False},
    "no_history": {"algorithm": "planner", "seed": 2, "history": False},
    "no_route_line": {"algorithm": "planner", "seed": 3, "route_line": False},
    "no_own_states": {"algorithm": "planner", "seed": 4, "closed_loop": 0.0},
    "log_only": {"algorithm": "planner", "seed": 5, "closed_loop": 0.0, "perturbed": 0},
    "sim_agent": {"algorithm": "sim-agent", "seed": 6},
    "bc_plan": {"algorithm": "bc"},
    "bc_plan_log_only": {"algorithm": "bc", "seed": 1, "perturbed": 0},
    "bc_control": {"algorithm": "bc", "seed": 2, "action": "control"},
    "bc_control_log_only": {"algorithm": "bc", "seed": 3, "action": "control", "perturbed": 0},
    "bc_discrete": {"algorithm": "bc", "seed": 4, "action": "discrete"},
    "sac": {"algorithm": "sac"},
    "dqn": {"algorithm": "dqn"},
    "selfplay": {"algorithm": "selfplay"},
    "ppo_from_clone": {"algorithm": "ppo", "steps": 400_000, "clone": "bc_control"},
}


def training_jobs(study: Study) -> list[dict[str, Job]]:
    """The jobs that the study's families need, in two rounds: those that start from a clone come second."""
    needed = {spec.training for spec in members(study.families).values() if isinstance(spec, Model)}
    later = [name for name in TRAININGS if name in needed and "clone" in TRAININGS[name]]
    needed |= {TRAININGS[name]["clone"] for name in later}
    first = [name for name in TRAININGS if name in needed and name not in later]
    return [{name: partial(_train, study, name) for name in names} for names in (first, later)]


def _train(study: Study, name: str) -> None:
    settings = dict(TRAININGS[name])
    if "clone" in settings:
        settings["clone"] = str(study.models / settings["clone"])
    held_out = min(math.ceil(len(open_scenarios(study.training)) / 10), MOST_HELD_OUT)
    training = Training(scenarios=study.training, held_out=held_out, **settings)
    training = dataclasses.replace(training, steps=round(training.steps * study.effort))
    if not train(training, study.models / name, resume=True, video=False, progress=False).finished:
        raise OlclError(f"The training of {name} was stopped. Run the same command to go on.")
