"""Save one env's episode, and put it back into any env of the same kind."""

import dataclasses
from typing import Any

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.engine.simulator import Simulator
from olcl_gym.errors import SettingsError
from olcl_gym.sim.scene import Scene
from olcl_gym.sim.world import ENDED, EXTERNAL_TRAFFIC, LOG_TRAFFIC, RUNNING, World


@dataclasses.dataclass(frozen=True, eq=False)
class EpisodeState:
    """An episode at one step. It never changes, so it can be restored any number of times.

    It refers to its scene without copying it. Pickled, it holds only the scene's id, and the env that
    it is restored into looks that up.
    """

    scenario_id: str
    step: int
    start_step: int
    fits: tuple = dataclasses.field(repr=False)  # the settings and the scene that it belongs to
    rows: list[bytes] = dataclasses.field(repr=False)  # the contents of the arrays that `_rows` lists
    scoring: bytes = dataclasses.field(repr=False)  # what rewards carry from one step to the next
    scene: Scene | None = dataclasses.field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"scene": None}

    def __deepcopy__(self, memo: dict) -> "EpisodeState":
        return self


def save_state(simulator: Simulator, index: int, scoring: bytes) -> EpisodeState:
    """The state of one env."""
    env = simulator.world.envs[index]
    if not simulator.backend.restorable:
        raise SettingsError("This backend keeps part of an episode's state itself, so it cannot be saved.")
    if env["status"] not in (RUNNING, ENDED):
        raise SettingsError("No episode has begun. Call reset() first.")
    scene = simulator.scene(index)
    rows = [row.tobytes() for row in (_record(simulator.world.envs, index), *_rows(simulator, index, scene))]
    return EpisodeState(
        scene.scenario.id, int(env["step"]), scene.start, _fits(simulator, scene), rows, scoring, scene
    )


def restore_state(simulator: Simulator, index: int, state: EpisodeState, scene: Scene) -> None:
    """Put a state into one env. `scene` is the state's own, or the same one read again."""
    if _fits(simulator, scene) != state.fits:
        raise SettingsError(
            f"This state was saved in an env with other settings, or in another scene called "
            f"{state.scenario_id}. Restore it into an env that was made like that one."
        )
    simulator.load(index, scene)
    env = simulator.world.envs[index]
    addresses = env["shared"], env["mission"]
    _record(simulator.world.envs, index).data[:] = state.rows[0]
    env["shared"], env["mission"], env["restored"] = *addresses, True
    if not _saves_frames(simulator.world):
        env["frame_start"], env["frame_end"] = 0, env["frame_end"] - env["frame_start"]
    for row, content in zip(_rows(simulator, index, scene), state.rows[1:], strict=True):
        row.data[:] = content


def _saves_frames(world: World) -> bool:
    """Whether a state holds all frames so far. Those of a traffic policy cannot be worked out again."""
    return bool(world.traffic_kind == EXTERNAL_TRAFFIC and world.records)


def _record(array: Array, index: int) -> Array:
    return array[index : index + 1].view(np.uint8)


def _rows(simulator: Simulator, index: int, scene: Scene) -> list[Array]:
    """All that an env's later steps and its `Drive` depend on, as views of bytes.

    Earlier frames of the engine's own traffic follow from the ego's path, and are left out.
    """
    world, env = simulator.world, simulator.world.envs[index]
    step, end = int(env["step"]), int(env["frame_end"])
    rows = [
        world.events[index : index + 1],
        world.ego[index, : step + 1],
        world.commands[index, scene.start : step],
        *simulator.action.state_rows(world, index),
        *simulator.backend.own_state(simulator, index),
    ]
    if _saves_frames(world):
        rows += [world.traffic[index, :end], world.frame_ends[index, : step + 1]]
    elif world.traffic_kind != LOG_TRAFFIC:
        rows += [world.traffic[index, env["frame_start"] : end], world.drivers[index, : len(scene.state_at)]]
    return [row.ravel().view(np.uint8) for row in rows]


def _fits(simulator: Simulator, scene: Scene) -> tuple:
    world = simulator.world
    of_env = (
        world.open_loop,
        world.traffic_kind,
        _saves_frames(world),
        world.follows_plans,
        world.plan.shape[1],
        simulator.action.execution.kept.shape[2],
        simulator.settings.steps_per_action,
        simulator.settings.latency_steps,
        simulator.settings.controller,
    )
    return (
        *of_env,
        scene.map_key,
        scene.state_at.shape,
        len(scene.states),
        len(scene.waypoints),
        scene.log_end,
    )
