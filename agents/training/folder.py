"""The files of a training folder, and what must stay the same for its run to be resumed."""

import hashlib
import inspect
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from olcl_gym.agents.models import model_file
from olcl_gym.agents.rollout import keeping_random_state, seed_everything
from olcl_gym.agents.training.settings import CLONERS, Training
from olcl_gym.agents.user_code import changed_modules, user_modules
from olcl_gym.files import Claim, FolderFormat, plain_json
from olcl_gym.metrics.custom import CUSTOM_STEPWISE
from olcl_gym.metrics.registry import COMPUTED_BY
from olcl_gym.scenarios import ScenarioSource

CHECKPOINTS, TENSORBOARD = "checkpoints", "tensorboard"
LOGS = rf"{TENSORBOARD}/events\.out\.tfevents\..+"
_REWARD_SAMPLES = 256


def _outputs(info: dict[str, Any]) -> tuple[str, ...]:
    if "settings" not in info:
        return (LOGS,)
    suffix = "pt" if info["settings"]["algorithm"] in CLONERS else "zip"
    return rf"model\.{suffix}", rf"{CHECKPOINTS}/\d+\.{suffix}", LOGS


TRAINING_FOLDER = FolderFormat("training", 2, "training.json", _outputs)


def describe(training: Training, scenes: ScenarioSource, held_out: ScenarioSource) -> dict[str, Any]:
    """What training.json says."""
    identity = {"the scenarios": scenes.fingerprint(), "the held-out scenarios": held_out.fingerprint()}
    if callable(training.reward):
        identity["the reward function"] = _reward_hash(training.reward)
    if training.clone:
        identity["the clone"] = hashlib.sha256(
            model_file(Path(training.clone).expanduser()).read_bytes()
        ).hexdigest()
    modules = user_modules() if _runs_users_code(training) else {}
    return {"settings": plain_json(vars(training)), "identity": identity, "modules": modules}


def check_same_run(claim: Claim, info: dict[str, Any]) -> None:
    """Refuse to resume if anything but the number of steps has changed."""
    # The identity judges the scenes, which can be spelled in several ways. Version 1 kept only settings.
    has_identity = "identity" in claim.resumed
    may_differ = ("steps", "scenarios", "held_out", "clone") if has_identity else ("steps",)
    settings = {name: value for name, value in info["settings"].items() if name not in may_differ}
    claim.check_same(settings, info["identity"] if has_identity else {})
    claim.refuse(f"{file} changed" for file in changed_modules(claim.resumed.get("modules", {})))


def _runs_users_code(training: Training) -> bool:
    """Whether the reward or a hyperparameter is an object of the user's, or a weighed metric is theirs."""
    weighed = training.reward if isinstance(training.reward, Mapping) else ()
    try:
        json.dumps([training.reward, training.hyperparameters])
    except TypeError:
        return True
    return any(
        name in CUSTOM_STEPWISE or not COMPUTED_BY[name].__module__.startswith("olcl_gym.")
        for name in weighed
    )


def _reward_hash(reward: Callable[..., dict[str, Any]]) -> str:
    """A hash of what the function pays for fixed values of its metrics, which shows a changed closure too."""
    rng, parameters = np.random.default_rng(0), inspect.signature(reward).parameters.values()
    values = {
        each.name: rng.choice([0, 0, 1, 1, 0.01, 0.1, 0.5, -0.5, 2, 5, 20], _REWARD_SAMPLES)
        for each in parameters
        if each.default is each.empty
    }
    with keeping_random_state(), np.errstate(all="ignore"):
        seed_everything(0)
        terms = reward(**values)
    # Terms that are no dict get their error from the env, at its first step.
    paid = np.hstack([0.0, *terms.values()]) if isinstance(terms, dict) else []
    return hashlib.sha256(" ".join(f"{value:.5g}" for value in paid).encode()).hexdigest()[:32]
