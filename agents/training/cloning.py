"""Behaviour cloning: a small network, fitted to the expert's actions."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from stable_baselines3.common.logger import Logger
from torch import Tensor, nn

from olcl_gym.agents.networks import DrivingNetwork, network_bytes, read_network
from olcl_gym.agents.training.demonstrations import demonstrations
from olcl_gym.agents.training.settings import Training
from olcl_gym.files import writing
from olcl_gym.scenarios import ScenarioSource

PLAN_STEPS, PLAN_DT = 8, 0.5
LOG_EVERY = 50  # batches
WARM_UP = 0.03  # of the run


class CloningTrainer:
    """The `Trainer` of "bc"."""

    file_name = "model.pt"

    def __init__(self, training: Training, scenes: ScenarioSource, device: str) -> None:
        self.training, self.steps, chosen = training, 0, training.hyperparameters
        training.check_hyperparameters({})
        torch.manual_seed(training.seed)
        self.model = DrivingNetwork(training.action, PLAN_STEPS, PLAN_DT, chosen["width"]).to(device)
        self.device = device
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), weight_decay=chosen["weight_decay"], fused=True
        )
        self.data = demonstrations(
            scenes, training.perturbed, training.start_noise, training.seed, **self.model.env_settings
        )

    def save(self, file: Path) -> None:
        """Write the network, its settings and the optimiser."""
        with writing(file) as stream:
            stream.write(network_bytes(self.model, optimizer=self.optimizer.state_dict(), steps=self.steps))

    def load(self, file: Path) -> None:
        """Go on from a saved network."""
        saved = read_network(file)[1]
        self.model.load_state_dict(saved["weights"])
        self.optimizer.load_state_dict(saved["optimizer"])
        self.steps = saved["steps"]

    def learn(self, logger: Logger, keep_going: Callable[[], bool]) -> None:
        """Train on random batches. They depend on the step alone, so resuming changes nothing."""
        size, rate = (self.training.hyperparameters[name] for name in ("batch_size", "learning_rate"))
        while self.steps < self.training.steps and keep_going():
            done = self.steps / self.training.steps
            self.optimizer.param_groups[0]["lr"] = rate * min(done / WARM_UP + 0.1, 1 - done)
            chosen = np.random.default_rng([self.training.seed, self.steps]).integers(
                len(self.data), size=size
            )
            batch = *self.data[chosen], self.data.seconds_left[chosen]
            loss = self._loss(*(torch.as_tensor(array, device=self.device) for array in batch))
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            self.steps += size
            logger.record_mean("train/loss", loss.item())
            if self.steps // size % LOG_EVERY == 0:
                logger.dump(self.steps)
        keep_going()

    def _loss(self, observations: Tensor, actions: Tensor, seconds_left: Tensor) -> Tensor:
        output = self.model(observations)
        if self.training.action == "discrete":
            return nn.functional.cross_entropy(output, actions)
        # The L1 loss fits the median of what drivers do. Their mean may be a manoeuvre that nobody makes.
        errors = (output - actions).abs() / self.model.action_frame(observations)[1]
        if self.training.action == "control":
            return errors.mean()
        is_logged = (
            PLAN_DT * torch.arange(1, PLAN_STEPS + 1, device=self.device) <= seconds_left[:, None] + 1e-3
        )
        return (errors * is_logged[..., None]).mean()
