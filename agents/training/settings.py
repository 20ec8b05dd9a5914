"""What a training run is asked to do, and each algorithm's defaults."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from olcl_gym.agents.splits import TRAINING
from olcl_gym.agents.training.demonstrations import RECOVERY_NOISE
from olcl_gym.conventions import CLOSED_LOOP, REACTIVE
from olcl_gym.engine.settings import MOST_CANDIDATES
from olcl_gym.errors import SettingsError, check_choice, check_count

GAMMA = 0.98  # a horizon of about five seconds, in an episode of eight
CLONERS = ("bc", "planner", "sim-agent")  # the algorithms that learn from demonstrations
ATTACK_SHARE = 0.2
SWITCHES = ("ego_state", "history", "route_line", "viewpoints")  # of the planner
_OFF_POLICY = {
    "gamma": GAMMA,
    "buffer_size": 200_000,
    "learning_starts": 5_000,
    "n_steps": 5,
    "train_freq": 1,
}
_PPO = {
    "envs": 256,
    "clone": None,
    "action": "control",
    "hyperparameters": {
        "gamma": GAMMA,
        "learning_rate": 1e-3,
        "n_steps": 32,
        "batch_size": 1024,
        "n_epochs": 4,
        "gae_lambda": 0.9,
    },
}
_PLANNING = {
    "action": "trajectory",
    "observation": "scene",
    "perturbed": 1,
    "start_noise": (0.75, 0.1, 1.5),
    "closed_loop": 0.5,
    **dict.fromkeys(SWITCHES, True),
}
_TRANSFORMER = {
    "learning_rate": 3e-3,
    "batch_size": 256,
    "weight_decay": 0.2,
    "width": 64,
    "layers": 2,
    "lanes": 12,
    "plan_steps": 20,
    "mirrored": 0.5,
    "scenes_in_memory": 2048,
}

DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": {**_PPO, "steps": 1_500_000, "attack": None},
    "sac": {
        "steps": 400_000,
        "envs": 64,
        "attack": None,
        "action": "control",
        "hyperparameters": {
            **_OFF_POLICY,
            "learning_rate": 1e-3,
            "batch_size": 256,
            "tau": 0.02,
            "ent_coef": "auto_0.02",
            "target_entropy": -4.0,
        },
    },
    "dqn": {
        "steps": 400_000,
        "envs": 64,
        "attack": None,
        "action": "discrete",
        "hyperparameters": {
            **_OFF_POLICY,
            "learning_rate": 1e-3,
            "batch_size": 256,
            "target_update_interval": 6_400,
            "exploration_fraction": 0.1,
            "exploration_final_eps": 0.01,
        },
    },
    "bc": {
        "steps": 2_000_000,
        "action": "trajectory",
        "hyperparameters": {"learning_rate": 2e-3, "batch_size": 512, "weight_decay": 0.01, "width": 256},
    },
    "planner": {
        **_PLANNING,
        "steps": 600_000,
        "hyperparameters": {
            **_TRANSFORMER,
            "candidates": 4,
            "state_dropout": 0.3,
            "collision": 14.0,
            "lagging": 0.7,
            "speeding": 0.2,
            "discomfort": 1.0,
        },
    },
    "selfplay": {**_PPO, "steps": 2_000_000, "clone_penalty": 0.0},
    "sim-agent": {
        **_PLANNING,
        "steps": 600_000,
        "start_noise": (0.5, 0.05, 0.5),
        "reward": {"ade": -0.3, "collision": -4.0, "offroad": -2.0},
        "hyperparameters": {
            **_TRANSFORMER,
            "candidates": 6,
            "state_dropout": 0.1,
            "collision": 14.0,
            "lagging": 0.5,
            "policy_gradient": 1.0,
        },
    },
}
# SB3 has no n-step returns for dicts, and an image is eight times the size of a vector.
_BUFFERS = {"dict": {"n_steps": 1}, "bev": {"buffer_size": 25_000}}
_FINE_TUNING = {"learning_rate": 2e-4}  # the usual rate would undo a clone in a few updates
_REINFORCEMENT: dict[str, Any] = {"reward": "progress", "start_noise": (0.0, 0.0, 0.0)}
_CLONING: dict[str, Any] = {"perturbed": 4, "start_noise": RECOVERY_NOISE}
# The settings that only some algorithms have.
_OPTIONAL = ("reward", "envs", "perturbed", "clone", "clone_penalty", "closed_loop", "attack", *SWITCHES)
_COUNTS = (
    "batch_size",
    "buffer_size",
    "n_epochs",
    "n_steps",
    "train_freq",
    "width",
    "lanes",
    "scenes_in_memory",
)
_LEAST = {"gradient_steps": -1, "target_entropy": -math.inf} | dict.fromkeys(_COUNTS, 1)
# A plan covers from the 4 s that open loop scores to nuPlan's 8 s.
_PLANNER_SIZES = {
    "plan_steps": (20, 40),
    "candidates": (1, MOST_CANDIDATES),
    "width": (1, 4096),
    "layers": (1, 64),
}
_ACTIONS = {
    "ppo": ("control", "discrete"),
    "sac": ("control",),
    "dqn": ("discrete",),
    "bc": ("trajectory", "control", "discrete"),
    "planner": ("trajectory",),
    "selfplay": ("control", "discrete"),
    "sim-agent": ("trajectory",),
}


@dataclasses.dataclass(frozen=True)
class Training:
    """The settings of `train`. Those left as None take the algorithm's default.

    Attributes:
        algorithm: "ppo", "sac", "dqn", "bc", "planner", "selfplay" or "sim-agent".
        scenarios: The scenes to train on.
        held_out: Other scenes to evaluate on, or how many to take off the end of `scenarios`.
        limit: Train on only this many scenes, from the first.
        steps: Env steps in all; for those in `CLONERS`, examples shown.
        seed: Of the network, the scenes' order and exploration.
        mode: The closed loop to train and evaluate in.
        action: As for an env. A cloned trajectory has 8 poses, half a second apart.
        observation: As for an env. Kinds other than "vector" get SB3's stock networks.
        reward: A preset's name, weights by metric, or a function. A sim agent takes only weights.
        envs: The size of the batch. Only for the SB3 algorithms.
        start_noise: The largest shift of the ego's start: m sideways, rad, and m/s.
        perturbed: For "bc", the shifted starts of each scene from which the expert shows how to recover.
            For "planner", the shifted copies of every step.
        hyperparameters: Arguments of the SB3 algorithm, or else those in `DEFAULTS`.
        clone: For "ppo" and "selfplay", the folder or model of a "bc" run, which the policy starts from.
        clone_penalty: For "selfplay", the weight of a penalty on actions that differ from the clone's.
        closed_loop: For "planner", the share of each batch that is states of its own driving. For
            "sim-agent", the share of the steps, at the end, in which it is tuned.
        ego_state: Whether the planner sees the ego's speed, acceleration and yaw rate.
        history: Whether the planner sees the past.
        route_line: Whether the planner sees the route's line.
        viewpoints: Whether the planner learns from every moving vehicle of a scene, or only from its ego.
        attack: For "ppo", "sac" and "dqn", the share of episodes that are fresh attacks on the learner.
            True stands for `ATTACK_SHARE`.
    """

    algorithm: str = "ppo"
    scenarios: Any = TRAINING
    held_out: Any = None
    limit: int | None = None
    steps: Any = None
    seed: int = 0
    mode: str = REACTIVE
    action: Any = None
    observation: Any = None
    reward: Any = None
    envs: Any = None
    start_noise: Any = None
    perturbed: Any = None
    hyperparameters: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    clone: Any = None
    clone_penalty: Any = None
    closed_loop: Any = None
    ego_state: Any = None
    history: Any = None
    route_line: Any = None
    viewpoints: Any = None
    attack: Any = None

    def __post_init__(self) -> None:
        check_choice("algorithm", self.algorithm, DEFAULTS)
        if self.attack is True or self.attack == 0:
            object.__setattr__(self, "attack", ATTACK_SHARE if self.attack else None)
        clones = self.algorithm in CLONERS
        defaults = {
            "observation": "vector",
            **(_CLONING if clones else _REINFORCEMENT),
            **DEFAULTS[self.algorithm],
        }
        for name in _OPTIONAL:
            if name not in defaults and getattr(self, name) is not None:
                raise SettingsError(f"{self.algorithm} has no use for {name}.")
        for name, default in defaults.items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, default)
        fitted: Mapping = (
            _BUFFERS.get(self.observation, {}) if "buffer_size" in defaults["hyperparameters"] else {}
        )
        fitted = _FINE_TUNING if self.clone else fitted
        hyperparameters = {**defaults["hyperparameters"], **fitted, **self.hyperparameters}
        object.__setattr__(self, "hyperparameters", hyperparameters)

        check_choice("mode", self.mode, CLOSED_LOOP)
        check_choice(f"{self.algorithm} action", self.action, _ACTIONS[self.algorithm])
        observations = (defaults["observation"],) if clones or self.clone else ("vector", "dict", "bev")
        check_choice(f"{self.algorithm} observation", self.observation, observations)
        for name in "steps", "envs", "limit":
            check_count(name, getattr(self, name))
        if not 0 <= self.seed < 2**31 or (self.perturbed or 0) < 0:
            raise SettingsError("seed must be from 0 to 2**31 - 1, and perturbed at least 0.")
        if self.clone_penalty is not None:
            if not (isinstance(self.clone_penalty, int | float) and 0 <= self.clone_penalty < math.inf):
                raise SettingsError(f"clone_penalty must be a number from 0, not {self.clone_penalty!r}.")
            if self.clone_penalty and not self.clone:
                raise SettingsError(
                    "clone_penalty needs a clone: the folder of `olcl train bc --action control`."
                )
        if self.attack is not None and not (isinstance(self.attack, float) and 0 < self.attack < 1):
            raise SettingsError(f"attack is True, or a share from 0 to under 1, not {self.attack!r}.")
        if self.observation == "scene":
            self._check_planner()

    def _check_planner(self) -> None:
        for name in SWITCHES:
            if not isinstance(getattr(self, name), bool):
                raise SettingsError(f"{name} must be True or False, not {getattr(self, name)!r}.")
        self.check_hyperparameters({})
        chosen = self.hyperparameters
        if not (isinstance(self.closed_loop, int | float) and 0 <= self.closed_loop < 1):
            raise SettingsError(f"closed_loop is a share from 0 to under 1, not {self.closed_loop!r}.")
        for name in "state_dropout", "mirrored":
            if chosen[name] > 1:
                raise SettingsError(f"{name} is a share from 0 to 1, not {chosen[name]}.")
        for name, (least, most) in _PLANNER_SIZES.items():
            if not least <= chosen[name] <= most:
                raise SettingsError(f"{name} must be from {least} to {most}, not {chosen[name]}.")

    def check_hyperparameters(self, others: Mapping[str, Any]) -> None:
        """Refuse unknown names and unfit numbers. `others` are the algorithm's other names and defaults."""
        defaults = {**others, **DEFAULTS[self.algorithm]["hyperparameters"]}
        for name, value in self.hyperparameters.items():
            check_choice(f"{self.algorithm} hyperparameter", name, defaults)
            if type(usual := defaults[name]) in (int, float) and not callable(value):
                least = _LEAST.get(name, 0)
                if not isinstance(value, int | type(usual)) or not least <= value < math.inf:
                    raise SettingsError(f"{name} must be a number like {usual}, not {value!r}.")
