"""Training the reference planner: on the log, on shifted copies of it, and on its own closed-loop states."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from olcl_gym.agents.planner.losses import planner_losses
from olcl_gym.agents.planner.mirror import mirror_example, mirror_poses
from olcl_gym.agents.planner.network import PlannerNetwork, as_action
from olcl_gym.agents.training.cloning import NetworkTrainer
from olcl_gym.agents.training.demonstrations import demonstrations, joined
from olcl_gym.agents.training.settings import Training
from olcl_gym.agents.training.stream import DemonstrationStream
from olcl_gym.agents.training.targets import Targets, recovery_actions
from olcl_gym.conventions import Array
from olcl_gym.engine.settings import Settings
from olcl_gym.envs.factory import make_simulator
from olcl_gym.scenarios import ScenarioSource, viewpoints
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.world import RUNNING

FLEETS = 8  # of closed-loop envs, which take turns, so that one batch does not repeat the last
SHORTEST_DRIVE = 30  # steps that a closed-loop episode has before it, where its log allows
_SIZES = ("candidates", "plan_steps", "lanes", "width", "layers", "state_dropout")


class PlannerTrainer(NetworkTrainer):
    """The `Trainer` of "planner"."""

    largest_gradient = 1.0

    def __init__(self, training: Training, scenes: ScenarioSource, device: str) -> None:
        super().__init__(training, device)
        self.scenes = viewpoints(scenes) if training.viewpoints else scenes

    def make_network(self) -> PlannerNetwork:
        return PlannerNetwork(**self.network_arguments())

    def network_arguments(self) -> dict[str, Any]:
        """The switches and the sizes."""
        switches = {name: getattr(self.training, name) for name in ("ego_state", "history", "route_line")}
        return switches | {name: self.training.hyperparameters[name] for name in _SIZES}

    def stream(self, batch_size: int, rng: np.random.Generator) -> DemonstrationStream:
        """The logged examples and their shifted copies."""
        training, settings = self.training, self.model.env_settings
        return demonstrations(
            self.scenes,
            training.perturbed,
            training.start_noise,
            int(rng.integers(2**31)),
            stream=True,
            others=settings["observation"].objects,
            batch_size=batch_size,
            scenes_in_memory=training.hyperparameters["scenes_in_memory"],
            **settings,
        )

    def weighed(self, losses: dict[str, Tensor]) -> dict[str, Tensor]:
        """The losses and their total. Imitation has a weight of 1, and the others that of their name."""
        weights = {"imitation": 1.0, **self.training.hyperparameters}
        return losses | {"loss": torch.stack([weights[name] * loss for name, loss in losses.items()]).sum()}

    def losses(self) -> Iterator[dict[str, Tensor]]:
        training, chosen = self.training, self.training.hyperparameters
        rng, own = (
            np.random.default_rng([training.seed, self.steps]),
            int(training.closed_loop * chosen["batch_size"]),
        )
        stream, closed = (
            self.stream(chosen["batch_size"] - own, rng),
            Settings(mode=training.mode, **self.model.env_settings),
        )
        fleets = itertools.cycle([_Fleet(closed, own, rng) for _ in range(FLEETS)] if own else [None])
        for logged in passes(stream):
            fleet = next(fleets)
            example = as_tensors(
                joined([fleet.example(stream.scenes), logged]) if fleet else logged, self.device
            )
            if is_mirrored := rng.random() < chosen["mirrored"]:
                example = mirror_example(example)
            plans = self.model.plan(example["observation"])
            if fleet:  # the plans that it learns from also drive, so closed loop needs no pass of its own
                actions = as_action(plans)[:own].detach()
                fleet.actions = (mirror_poses(actions) if is_mirrored else actions).cpu().numpy()
            yield self.weighed(planner_losses(plans, example))


class _Fleet:
    """Envs that the planner drives. The target in each of their states is the way back to the log."""

    def __init__(self, settings: Settings, count: int, rng: np.random.Generator) -> None:
        self.simulator, self.rng = make_simulator(settings, count, record=False), rng
        self.targets = Targets(self.simulator, settings.observation.objects)
        self.actions: Array | None = None  # of the next step

    def example(self, scenes: Sequence[Scene]) -> dict[str, Any]:
        """Take a step. Ended episodes start anew, in one of these scenes."""
        simulator = self.simulator
        for row in np.flatnonzero(simulator.world.envs["status"] != RUNNING).tolist():
            scene = scenes[int(self.rng.integers(len(scenes)))]
            latest = max(scene.log_end - SHORTEST_DRIVE, scene.start)
            simulator.load(row, scene.starting_at(int(self.rng.integers(scene.start, latest + 1))))
        view = simulator.reset() if self.actions is None else simulator.step(self.actions)
        return {"observation": view, "action": recovery_actions(simulator), **self.targets.masks_and_others()}


def passes(stream: DemonstrationStream) -> Iterator[dict[str, Any]]:
    """The batches of one pass after another, without end."""
    return itertools.chain.from_iterable(itertools.repeat(stream))


def as_tensors(batch: Any, device: str) -> Any:
    """A batch with tensors in place of its arrays."""
    if isinstance(batch, dict):
        return {name: as_tensors(part, device) for name, part in batch.items()}
    return torch.as_tensor(batch, device=device)
