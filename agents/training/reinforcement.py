"""PPO, SAC and DQN from Stable-Baselines3, set up for driving. Self-play is PPO on every vehicle at once."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecMonitor, VecNormalize
from torch import nn

from olcl_gym.agents.models import model_file
from olcl_gym.agents.networks import DrivingNetwork, control_scales, read_network
from olcl_gym.agents.sb3 import (
    DrivePolicy,
    DriveSACPolicy,
    DriveVecEnv,
    MultiDriveVecEnv,
    RouteExtractor,
    save_model,
)
from olcl_gym.agents.sb3.callback import EpisodeMetricsCallback
from olcl_gym.agents.sb3.normalization import thaw
from olcl_gym.agents.sb3.saving import read_extras
from olcl_gym.agents.training.attacks import FreshAttacks
from olcl_gym.agents.training.settings import Training
from olcl_gym.conventions import Array
from olcl_gym.errors import SettingsError
from olcl_gym.metrics import FAMILIES
from olcl_gym.scenarios import ScenarioSource

ALGORITHMS: dict[str, Any] = {"ppo": PPO, "sac": SAC, "dqn": DQN, "selfplay": PPO}
CACHE_MB = 2048  # holds the built-in training scenes, which would otherwise be generated over and over
MEASURE_EVERY = 32
CLONE_LOG_STD = -2.0  # a policy that can drive already needs less noise to explore
_OURS = ("self", "policy", "env", "seed", "tensorboard_log", "_init_setup_model")


class ReinforcementTrainer:
    """The `Trainer` of the SB3 algorithms."""

    file_name = "model.zip"

    def __init__(self, training: Training, scenes: ScenarioSource, device: str) -> None:
        self.training, algorithm = training, ALGORITHMS[training.algorithm]
        parameters = inspect.signature(algorithm).parameters.values()
        training.check_hyperparameters(
            {each.name: each.default for each in parameters if each.name not in _OURS}
        )
        settings = {name: getattr(training, name) for name in ("mode", "action", "observation", "reward")}
        clone = _read_clone(training) if training.clone else None
        self._attacks = [FreshAttacks(training, scenes)] if training.attack else []
        env: VecEnv = (MultiDriveVecEnv if training.algorithm == "selfplay" else DriveVecEnv)(
            training.envs,
            self._attacks[0].source if self._attacks else scenes,
            start_noise=training.start_noise,
            metrics=FAMILIES,
            measure_every=MEASURE_EVERY,
            cache_mb=CACHE_MB,
            **settings,
        )
        if self._attacks:
            env.env_method("set_scenario_weights", self._attacks[0].weights)
        # Observations are already scaled. PPO also needs scaled returns, since one optimiser minimises the
        # sum of its policy loss and its value loss.
        self.normalization = VecNormalize(
            _ClonePenalty(VecMonitor(env), clone, training.clone_penalty)
            if clone and training.clone_penalty
            else VecMonitor(env),
            norm_obs=False,
            norm_reward=algorithm is PPO,
            gamma=training.hyperparameters["gamma"],
        )
        policy, keywords = _policy(training)
        if clone:
            keywords |= _keywords_like(clone)
        arguments = {"device": device, **training.hyperparameters}
        try:
            arguments["policy_kwargs"] = keywords | arguments.get("policy_kwargs", {})
            if not callable(rate := arguments["learning_rate"]):
                arguments["learning_rate"] = LinearSchedule(float(rate), 0.0, 1.0)
            self.model = algorithm(policy, self.normalization, seed=training.seed, **arguments)
        except (AssertionError, TypeError, ValueError) as error:
            raise SettingsError(f"{algorithm.__name__} refuses these hyperparameters: {error}") from error
        if clone:
            _copy_clone(clone, self.model.policy)

    @property
    def steps(self) -> int:
        """Env steps so far."""
        return self.model.num_timesteps

    def save(self, file: Path) -> None:
        """Write the model, its optimisers and its normalisation. A replay buffer is too large to keep."""
        save_model(self.model, file)

    def load(self, file: Path) -> None:
        """Go on from a saved model, with a new seed so that the first episodes are not repeated."""
        self.normalization.ret_rms = thaw(read_extras(file)[1] or b"", file).ret_rms
        fresh: dict[str, Any] = {}
        if isinstance(self.model, OffPolicyAlgorithm):
            # The file may hold the zero gradient steps that `_Supervisor` sets while the buffer refills.
            # It also holds the buffer class that SB3 chose, of which SB3 warns when it is passed in.
            fresh["gradient_steps"] = self.model.gradient_steps
            fresh["replay_buffer_class"] = self.training.hyperparameters.get("replay_buffer_class")
        self.model = type(self.model).load(file, self.normalization, self.model.device, **fresh)
        self.model.set_random_seed((self.training.seed + self.steps) % 2**31)

    def learn(self, logger: Logger, keep_going: Callable[[], bool]) -> None:
        """Train up to the settings' steps."""
        self.model.set_logger(logger)
        self.model.learn(
            self.training.steps - self.steps,
            [EpisodeMetricsCallback(), _Supervisor(keep_going), *self._attacks],
            log_interval=1 if isinstance(self.model, PPO) else 100,
            reset_num_timesteps=False,
        )


class _Supervisor(BaseCallback):
    """Reports each step. After a resume, it also holds updates back until the replay buffer has refilled."""

    def __init__(self, keep_going: Callable[[], bool]) -> None:
        super().__init__()
        self._keep_going = keep_going

    def _on_training_start(self) -> None:
        self._began, self._gradient_steps = self.num_timesteps, getattr(self.model, "gradient_steps", None)

    def _on_step(self) -> bool:
        if self._began and isinstance(self.model, OffPolicyAlgorithm):
            is_refilled = self.num_timesteps - self._began > self.model.learning_starts
            self.model.gradient_steps = self._gradient_steps if is_refilled else 0  # type: ignore[assignment, unused-ignore]
        return self._keep_going()


class _ClonePenalty(VecEnvWrapper):
    """Lowers each reward by how unlikely the clone finds the action, which keeps self-play near to people."""

    def __init__(self, env: VecEnv, clone: DrivingNetwork, weight: float) -> None:
        super().__init__(env)
        self._clone, self._weight = clone, weight

    def reset(self) -> Any:
        self._observations: Any = self.venv.reset()
        return self._observations

    @torch.no_grad()
    def step_async(self, actions: Array) -> None:
        seen, taken = torch.from_numpy(self._observations), torch.from_numpy(actions)
        if self._clone.env_settings["action"] == "discrete":
            self._surprise = nn.functional.cross_entropy(self._clone(seen), taken, reduction="none")
        else:  # this is the error that cloning minimised
            self._surprise = ((taken - self._clone(seen)).abs() / control_scales(seen)).sum(dim=1)
        self.venv.step_async(actions)

    def step_wait(self) -> Any:
        self._observations, rewards, dones, infos = self.venv.step_wait()
        return self._observations, rewards - self._weight * self._surprise.numpy(), dones, infos


def _policy(training: Training) -> tuple[Any, dict[str, Any]]:
    """The policy class, and its keyword arguments."""
    if training.observation != "vector":
        return "CnnPolicy" if training.observation == "bev" else "MultiInputPolicy", {}
    keywords = {
        "features_extractor_class": RouteExtractor,
        "net_arch": [128, 64],
        "activation_fn": nn.ReLU,
        "optimizer_kwargs": {"eps": 1e-5, "fused": True},
    }
    if training.algorithm == "sac":
        return DriveSACPolicy, keywords
    if training.action == "control":
        return DrivePolicy, keywords | {"log_std_init": -1.4}
    return "MlpPolicy", keywords


def _read_clone(training: Training) -> DrivingNetwork:
    file = model_file(Path(training.clone).expanduser())
    network = read_network(file)[0] if file.suffix == ".pt" else None
    if not isinstance(network, DrivingNetwork) or network.env_settings["action"] != training.action:
        raise SettingsError(
            f"PPO with {training.action} actions cannot start from {file}. "
            f"Clone a policy with `olcl train bc --action {training.action}`."
        )
    return network


def _keywords_like(clone: DrivingNetwork) -> dict[str, Any]:
    """The actor gets the clone's shape. The critic shares nothing with it, lest its first errors undo it."""
    layers = {"pi": [clone.arguments["width"]] * 2, "vf": [128, 64]}
    return {"net_arch": layers, "share_features_extractor": False, "log_std_init": CLONE_LOG_STD}


def _copy_clone(clone: DrivingNetwork, policy: Any) -> None:
    """Make the policy's mean action the clone's own."""
    actor = nn.Sequential(
        policy.pi_features_extractor.encoder, *policy.mlp_extractor.policy_net, policy.action_net
    )
    try:
        actor.load_state_dict(clone.layers.state_dict())
    except RuntimeError as error:
        raise SettingsError(
            "The clone decides the actor's shape, so policy_kwargs cannot change it."
        ) from error
    policy.vf_features_extractor.load_state_dict(policy.pi_features_extractor.state_dict())
