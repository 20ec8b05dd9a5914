"""What the logged driver saw and did, for behaviour cloning and offline RL. This needs no torch."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from numbers import Integral
from types import MappingProxyType
from typing import Any

import gymnasium as gym
import numpy as np
import psutil
from gymnasium import spaces
from gymnasium.vector.utils import concatenate, create_empty_array

from olcl_gym.agents.baselines import LogReplay
from olcl_gym.agents.rollout import steps
from olcl_gym.agents.splits import TRAINING, prepared
from olcl_gym.conventions import DT, NONREACTIVE, OPEN_LOOP, Array
from olcl_gym.engine.observations import observation_of
from olcl_gym.engine.settings import POLICY_SETTINGS, Settings
from olcl_gym.engine.simulator import Simulator
from olcl_gym.envs.factory import make_simulator
from olcl_gym.errors import SettingsError, check_count, needing_extra
from olcl_gym.scenarios import Scenarios, ScenarioSource, open_scenarios
from olcl_gym.sim.scene import Scene

RECOVERY_NOISE = (1.0, 0.15, 0.0)  # m sideways, rad and m/s
RECOVERY_STEPS = 10  # after which the expert is back on its log
MOST_COPIES = 1000
_BATCH = 64
_USUAL_STEPS = 80


@dataclasses.dataclass(frozen=True, eq=False)
class Demonstrations:
    """N pairs of an observation and the expert's action. It is a map-style torch `Dataset` as it stands."""

    observations: Any  # (N, ...), or a dict of such arrays
    actions: Array  # (N, ...) in the env's action space
    seconds_left: Array  # (N,) float32 seconds of log ahead; a plan's later poses are extrapolated
    perturbed: Array  # (N,) bool: recovering from a shifted start
    scenario_ids: Array  # (N,) str objects

    def __len__(self) -> int:
        return len(self.actions)

    def __getitem__(self, index: Any) -> tuple[Any, Array]:
        return observation_of(self.observations, index), self.actions[index]


@dataclasses.dataclass(frozen=True)
class _Episode:
    scene: Scene
    observations: Any  # one more than there are actions
    actions: Array
    rewards: Array
    perturbed: bool


def demonstrations(
    scenarios: Scenarios = TRAINING,
    perturbed: int = 0,
    start_noise: tuple[float, float, float] = RECOVERY_NOISE,
    seed: int = 0,
    *,
    stream: bool = False,
    others: int = 0,
    batch_size: int = 256,
    scenes_in_memory: int = 256,
    **settings: Any,
) -> Any:
    """Every logged step of some scenes, and optionally recoveries from shifted states.

    Args:
        scenarios: Anything that `open_scenarios` takes, such as `viewpoints(...)`.
        perturbed: How many times to shift each scene's start, and keep the expert's first second. In a
            stream, how many shifted copies there are of every step.
        start_noise: The largest shift: m sideways, rad, and m/s.
        seed: Seeds the shifts, and a stream's order.
        stream: Whether to return a `DemonstrationStream` of shuffled batches, for sets of any size, which
            needs torch. Otherwise the result is `Demonstrations`, which holds all pairs in memory.
        others: In a stream, how many of the nearest road users come with their futures.
        batch_size: Of a stream.
        scenes_in_memory: How many scenes each worker of a stream holds and shuffles at a time.
        settings: `observation`, `action`, `start_step` and the settings of plans, as for an env.
    """
    source = open_scenarios(scenarios)
    for name, value, most in (
        ("perturbed", perturbed, MOST_COPIES),
        ("others", others, 1024),
        ("seed", seed, 2**63),
    ):
        if not (isinstance(value, Integral) and 0 <= int(value) <= most):
            raise SettingsError(f"{name} must be a whole number from 0 to {most:,}, not {value!r}.")
    if unfit := settings.keys() - {*POLICY_SETTINGS, "start_step"} if stream else None:
        raise SettingsError(f"A stream of demonstrations has no use for {', '.join(sorted(unfit))}.")
    if not stream:
        if others:
            raise SettingsError("Only a stream has the others' futures. Give stream=True.")
        return _in_memory(source, perturbed, start_noise, seed, settings)
    check_count("batch_size", batch_size, optional=False)
    check_count("scenes_in_memory", scenes_in_memory, optional=False)
    with needing_extra("train"):
        from olcl_gym.agents.training.stream import DemonstrationStream

    on_log = Settings(mode=OPEN_LOOP, start_noise=start_noise, **settings)
    return DemonstrationStream(source, on_log, perturbed, others, batch_size, scenes_in_memory, seed)


def _in_memory(
    source: ScenarioSource, perturbed: int, start_noise: Any, seed: int, settings: dict[str, Any]
) -> Demonstrations:
    on_log = make_simulator(Settings(mode=OPEN_LOOP, **settings), _BATCH, record=False)
    shifted = make_simulator(
        Settings(start_noise=start_noise, terminate_on=(), **settings), _BATCH, record=False
    )
    _check_memory(on_log.observation.space, len(source) * (_USUAL_STEPS + perturbed * RECOVERY_STEPS))
    parts: list[tuple] = []
    for scenes in _batches(prepared(source)):
        parts += map(_pairs, _episodes(on_log, scenes, seed))
        for copy in range(perturbed):
            parts += map(_pairs, _episodes(shifted, scenes, seed * perturbed + copy, RECOVERY_STEPS))
    return Demonstrations(*map(joined, zip(*parts, strict=True)))


def export_minari(dataset_id: str, scenarios: Scenarios = TRAINING, **settings: Any) -> Any:
    """Save the expert's closed-loop drives, with the env's default reward, as a local Minari dataset.

    Args:
        dataset_id: Such as "olcl/expert-v0".
        scenarios: Anything that `open_scenarios` takes. If it is text, Minari can recover the env.
        settings: Any of `Settings`. Episodes run to the log's end.
    """
    with needing_extra("minari"):
        import minari
        from minari.data_collector import EpisodeBuffer

    settings = {"mode": NONREACTIVE, **settings, "terminate_on": ()}
    simulator = make_simulator(Settings(**settings), _BATCH, record=False)
    episodes = (
        episode
        for scenes in _batches(prepared(open_scenarios(scenarios)))
        for episode in _episodes(simulator, scenes, seed=0)
    )
    buffers: Any = (
        EpisodeBuffer(
            options={"scenario": episode.scene.scenario.id},
            observations=episode.observations,
            actions=episode.actions,
            rewards=episode.rewards.tolist(),
            terminations=[False] * len(episode.actions),
            truncations=[False] * (len(episode.actions) - 1) + [True],
        )
        for episode in episodes
    )
    is_named = isinstance(scenarios, str | os.PathLike)
    env = gym.make("olcl/Drive-v0", scenarios=str(scenarios), **settings) if is_named else None
    return minari.create_dataset_from_buffers(
        dataset_id,
        buffers,
        env,
        eval_env=env,
        algorithm_name="log_replay",
        description="Logged drives, followed by olcl-gym's tracker.",
        observation_space=simulator.observation.space,
        action_space=simulator.action.space,
        jpeg_encoding=False,
    )


def _episodes(
    simulator: Simulator, scenes: Sequence[Scene], seed: int, most_steps: int | None = None
) -> Iterator[_Episode]:
    """Let the expert drive a batch of scenes."""
    expert = LogReplay()
    expert.env_settings = MappingProxyType({"action": simulator.settings.action})
    observations, actions, rewards = list[Any](), list[Array](), list[Array]()
    for step in itertools.islice(steps(simulator, expert, scenes, seed), most_steps):
        observations.append(step.observations)
        actions.append(step.actions)
        rewards.append(simulator.world.rewards.copy())
    observations.append(step.next_observations)
    space, perturbed = simulator.observation.space, any(simulator.settings.start_noise)
    all_actions, all_rewards = np.stack(actions, axis=1), np.stack(rewards, axis=1)
    for index in range(len(scenes)):
        scene = simulator.scene(index)
        count = simulator.world.envs["step"][index] - scene.start
        seen = [observation_of(batch, index) for batch in observations[: count + 1]]
        room: Any = create_empty_array(space, len(seen), np.empty)
        stacked = concatenate(space, seen, room)
        yield _Episode(scene, stacked, all_actions[index, :count], all_rewards[index, :count], perturbed)


def _pairs(episode: _Episode) -> tuple:
    """An episode as the fields of `Demonstrations`."""
    count = len(episode.actions)
    return (
        observation_of(episode.observations, slice(count)),  # type: ignore[arg-type]
        episode.actions,
        (DT * (episode.scene.log_end - episode.scene.start - np.arange(count))).astype(np.float32),
        np.full(count, episode.perturbed),
        np.full(count, episode.scene.scenario.id, object),
    )


def joined(batches: Sequence[Any]) -> Any:
    """Arrays end to end. Dicts of arrays are joined by the keys of the first."""
    if isinstance(batches[0], dict):
        return {name: joined([batch[name] for batch in batches]) for name in batches[0]}
    return np.concatenate(batches)


def _batches(scenes: Iterable[Scene]) -> Iterator[list[Scene]]:
    scenes = iter(scenes)
    return iter(lambda: list(itertools.islice(scenes, _BATCH)), [])


def _check_memory(space: spaces.Space, pairs: int) -> None:
    parts: Any = space.values() if isinstance(space, spaces.Dict) else [space]
    needed = 2 * pairs * sum(part.low.nbytes for part in parts)  # joining holds everything twice
    if needed > (memory := psutil.virtual_memory().total):
        raise SettingsError(
            f"These demonstrations need about {needed / 1e9:,.0f} GB, and this machine has "
            f"{memory / 1e9:,.0f}. Give stream=True, or fewer scenes; `olcl train bc` takes --limit."
        )
