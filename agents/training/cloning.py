"""Behaviour cloning: a network, fitted to the expert's actions."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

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


class NetworkTrainer(ABC):
    """A `Trainer` that fits one torch network to demonstrations. A step is one example."""

    file_name = "model.pt"
    largest_gradient = math.inf

    def __init__(self, training: Training, device: str) -> None:
        self.training, self.device, self.steps = training, device, 0
        training.check_hyperparameters({})
        torch.manual_seed(training.seed)
        self.model = self.make_network().to(device)
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), weight_decay=training.hyperparameters["weight_decay"], fused=True
        )

    @abstractmethod
    def make_network(self) -> Any:
        """The untrained network."""

    @abstractmethod
    def losses(self) -> Iterator[dict[str, Tensor]]:
        """For batch after batch, the "loss" to minimise, and any of its parts that are worth a curve."""

    def rate_share(self) -> float:
        """The share of the learning rate for the coming batch."""
        return self.schedule(self.steps / self.training.steps)

    @staticmethod
    def schedule(done: float) -> float:
        """That share over a run: it warms up, and then falls to zero."""
        return min(done / WARM_UP + 0.1, 1 - done)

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
        """Train up to the settings' steps."""
        size, rate = (self.training.hyperparameters[name] for name in ("batch_size", "learning_rate"))
        batches = self.losses()
        while self.steps < self.training.steps and keep_going():
            self.optimizer.param_groups[0]["lr"] = rate * self.rate_share()
            losses = next(batches)
            self.optimizer.zero_grad()
            losses["loss"].backward()
            if self.largest_gradient < math.inf:
                nn.utils.clip_grad_norm_(self.model.parameters(), self.largest_gradient, foreach=True)
            self.optimizer.step()
            self.steps += size
            for name, loss in losses.items():
                logger.record_mean(f"train/{name}", loss.item())
            if self.steps // size % LOG_EVERY == 0:
                logger.dump(self.steps)
        keep_going()


class CloningTrainer(NetworkTrainer):
    """The `Trainer` of "bc"."""

    def __init__(self, training: Training, scenes: ScenarioSource, device: str) -> None:
        super().__init__(training, device)
        self.data = demonstrations(
            scenes, training.perturbed, training.start_noise, training.seed, **self.model.env_settings
        )

    def make_network(self) -> DrivingNetwork:
        return DrivingNetwork(
            self.training.action, PLAN_STEPS, PLAN_DT, self.training.hyperparameters["width"]
        )

    def losses(self) -> Iterator[dict[str, Tensor]]:
        # Batches depend on the step alone, so resuming changes nothing.
        while True:
            rng = np.random.default_rng([self.training.seed, self.steps])
            chosen = rng.integers(len(self.data), size=self.training.hyperparameters["batch_size"])
            batch = *self.data[chosen], self.data.seconds_left[chosen]
            yield {"loss": self._loss(*(torch.as_tensor(array, device=self.device) for array in batch))}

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
