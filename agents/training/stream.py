"""Demonstrations that are made as they are asked for, in shuffled batches and in bounded memory."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from olcl_gym.agents.splits import readable
from olcl_gym.agents.training.targets import Targets, recovery_actions
from olcl_gym.conventions import Array
from olcl_gym.engine.settings import Settings
from olcl_gym.engine.simulator import Simulator
from olcl_gym.envs.factory import make_simulator
from olcl_gym.errors import ScenarioError
from olcl_gym.kernels.geometry import speed_of
from olcl_gym.kernels.jit import kernel
from olcl_gym.scenarios import ScenarioSource
from olcl_gym.sim.events import note_stop
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.step import START
from olcl_gym.sim.world import RUNNING, STARTING, World, scene_of

MOST_DRIFT = 1.0  # m/s sideways that a shifted heading may cause. A turn that is mild in town is not at speed
MOST_WORKERS = 1024


@dataclasses.dataclass(eq=False)
class DemonstrationStream(IterableDataset):
    """What `demonstrations(stream=True)` returns: batches of examples, as dicts of arrays.

    A pass gives every example once. Each worker of a `DataLoader` takes its own share of the scenes, and
    shuffles the steps of `scenes_in_memory` of them at a time. Every pass has a new order and new shifts.
    """

    source: ScenarioSource
    settings: Settings
    perturbed: int
    others: int
    batch_size: int
    scenes_in_memory: int
    seed: int

    def __post_init__(self) -> None:
        # Workers are copies, so they count their passes in memory that they share with the original.
        self._passes = torch.zeros(MOST_WORKERS, dtype=torch.int64).share_memory_()
        self._held: dict[int, Scene] = {}
        self._errors: dict[int, ScenarioError] = {}
        make_simulator(self.settings)  # which refuses unknown kinds here, and not later in a worker
        len(self.source)  # viewpoints are found once, and not by each worker

    @property
    def scenes(self) -> list[Scene]:
        """The scenes that this process holds now."""
        return list(self._held.values())

    def __iter__(self) -> Iterator[dict[str, Any]]:
        info = get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        self._passes[worker] += 1
        rng = np.random.default_rng([self.seed, worker, int(self._passes[worker])])
        return self._batches(rng.permutation(np.arange(worker, len(self.source), workers)), rng)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_held": {}}

    def _batches(self, share: Array, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
        targets = Targets(make_simulator(self.settings, self.batch_size, record=False), self.others)
        for group in np.array_split(share, -(-len(share) // self.scenes_in_memory)) if len(share) else ():
            self._hold(sorted(group.tolist()))
            examples = rng.permutation(self._examples())
            for first in range(0, len(examples), self.batch_size):
                yield self._batch(targets, examples[first : first + self.batch_size], rng)

    def _hold(self, indices: list[int]) -> None:
        """Keep these scenes, and no others. A share that fits in memory is therefore read only once."""
        self._held = {index: self._held[index] for index in indices if index in self._held}
        new = [index for index in indices if index not in self._held and index not in self._errors]
        self._held |= readable(self.source, new, self._errors)
        if len(self._errors) == len(self.source):
            raise self._errors[0]

    def _examples(self) -> Array:
        """(N, 3) each example's scene, its step, and which copy of that step it is. Copy 0 is the log's."""
        parts = [np.empty((0, 3), np.int64)]
        for index, scene in sorted(self._held.items()):
            first = scene.starting_at(self.settings.start_step).start
            grid = np.mgrid[index : index + 1, first : scene.log_end, : self.perturbed + 1]
            parts.append(grid.reshape(3, -1).T)
        return np.concatenate(parts)

    def _batch(self, targets: Targets, examples: Array, rng: np.random.Generator) -> dict[str, Any]:
        indices, steps, copies = examples.T
        simulator, count, shifted = targets.simulator, len(indices), copies > 0
        offsets = rng.uniform(-1, 1, (count, 3)) * self.settings.start_noise * shifted[:, None]
        _start_at(simulator, [self._held[index] for index in indices.tolist()], steps, offsets)
        batch = {"observation": simulator.reset(), "action": simulator.expert_actions()}
        if shifted.any():
            batch["action"][:count][shifted] = recovery_actions(simulator)[:count][shifted]
        batch = rows_of(batch | targets.masks_and_others(), slice(count))
        return batch | {"perturbed": shifted, "scene": indices.copy(), "step": steps.copy()}


def _start_at(simulator: Simulator, scenes: Sequence[Scene], steps: Array, offsets: Array) -> None:
    """Start the first envs at these steps, shifted by (B, 3) m sideways, rad and m/s. Empty the rest."""
    for row, scene in enumerate(scenes):
        simulator.load(row, scene)
    for row in range(len(scenes), simulator.num_envs):
        simulator.unload(row)
    envs = simulator.world.envs[: len(scenes)]
    envs["start"], envs["start_offset"] = steps, offsets
    _limit_drift(simulator.world)
    simulator.advance(START)
    _recall_stops(simulator.world, simulator.settings.start_step or 0)


@kernel
def _limit_drift(world: World) -> None:
    for index in range(len(world.envs)):
        env = world.envs[index]
        if env.status == STARTING:
            drift = abs(env.start_offset[1]) * speed_of(scene_of(world, index).log[env.start])
            env.start_offset[1] /= max(drift / MOST_DRIFT, 1.0)


@kernel
def _recall_stops(world: World, start_step: int) -> None:
    """An episode that starts at a stop sign counts as having stopped. An example has the log's own past."""
    for index in range(len(world.envs)):
        events = world.events[index]
        if world.envs[index].status == RUNNING and events.has_stopped:
            scene, arc = scene_of(world, index), events.arc
            first = start_step or scene.own_start
            for step in range(first, scene.start + 1):
                events.arc, before = scene.log_arcs[step], scene.log_arcs[max(step - 1, first)]
                note_stop(scene, events, before, speed_of(scene.log[step]), step == first)
            events.arc = arc


def rows_of(batch: Any, rows: Any) -> Any:
    """Some rows of an array, or of each array in nested dicts."""
    return (
        {name: rows_of(part, rows) for name, part in batch.items()}
        if isinstance(batch, dict)
        else batch[rows]
    )
