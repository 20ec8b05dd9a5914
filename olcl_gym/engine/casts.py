"""Which vehicles of a scene are agents, and the scene as each of them sees it."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from olcl_gym.conventions import Array, ObjectKind
from olcl_gym.engine.drawing import Drawing
from olcl_gym.engine.scene_pool import memory_of
from olcl_gym.errors import ScenarioError, SettingsError
from olcl_gym.scenarios.followable import followable_stretches
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.scenarios.viewpoint import viewpoint
from olcl_gym.sim.groups import AGENT
from olcl_gym.sim.prepare import prepare
from olcl_gym.sim.scene import Scene

MAX_AGENTS = 64  # of one scene, by default
# "all", "ego", the ids of some tracks, or a function of the scenario that returns such ids.
Agents = str | Iterable[str] | Callable[[Scenario], Iterable[str]]


@dataclasses.dataclass
class _Viewpoints:
    """What has been worked out for one scenario."""

    ends: dict[int, int]  # by track, for each vehicle that moves and can be followed from step 0 to this step
    scenes: dict[int, Scene] = dataclasses.field(default_factory=dict)  # by track


_KNOWN: weakref.WeakKeyDictionary[Scenario, _Viewpoints] = weakref.WeakKeyDictionary()


@dataclasses.dataclass(frozen=True, eq=False)
class Cast:
    """The A agents of one scene, in the order of its tracks."""

    scenario: Scenario
    tracks: Array  # (A,) into the scenario's
    scenes: tuple[Scene, ...]  # each one's viewpoint, all with the same start. The ego's is the scene itself

    def __reduce__(self) -> tuple:
        # Addresses mean nothing to a copy.
        return Cast, (self.scenario, self.tracks, self.scenes)

    @functools.cached_property
    def ids(self) -> list[str]:
        """Each agent's id, as in the source file."""
        return [self.scenario.tracks.ids[track] for track in self.tracks]

    @functools.cached_property
    def agents(self) -> Array:
        """(A,) `AGENT`, for kernels."""
        pairs = zip(self.scenes, self.tracks.tolist(), strict=True)
        return np.array(
            [(scene.shared.address, scene.mission.address, track) for scene, track in pairs], AGENT
        )

    @functools.cached_property
    def lead(self) -> int:
        """The first agent whose viewpoint lasts longest. The background moves in that one."""
        return int(np.argmax([len(scene.log) for scene in self.scenes]))

    @functools.cached_property
    def nbytes(self) -> int:
        """The memory that it holds, with the map counted once."""
        return memory_of(*self.scenes)


def check_agents(agents: Any) -> Agents:
    """A choice of agents that can be used any number of times."""
    if callable(agents) or (isinstance(agents, str) and agents in ("all", "ego")):
        return agents
    if isinstance(agents, str) or not isinstance(agents, Iterable):
        raise SettingsError(
            f'agents must be "all", "ego", a list of track ids, or a function of the scenario that returns '
            f"one. It is {agents!r}."
        )
    return tuple(map(str, agents))


def cast_of(scene: Scene, agents: Agents = "all", max_agents: int = MAX_AGENTS) -> Cast:
    """The agents of a scene.

    Args:
        scene: With the start step that all are to have.
        agents: "all" is the ego, and each vehicle that moves and has a sound log from the first step on.
        max_agents: Of more agents than this, those nearest to the ego are kept.

    Raises:
        ScenarioError: If the scene has none of the chosen tracks, or one of them cannot be driven.
    """
    scenario = scene.scenario
    if agents == "ego":
        return Cast(scenario, np.zeros(1, np.int64), (scene,))
    if scenario not in _KNOWN:
        stretches = followable_stretches(scenario)
        _KNOWN[scenario] = _Viewpoints({track: end for track, first, end in stretches if first == 0})
    known = _KNOWN[scenario]
    if agents == "all":
        tracks = [0, *(track for track, end in known.ends.items() if track and end - 1 > scene.start)]
    else:
        tracks = _tracks_named(scenario, agents(scenario) if callable(agents) else agents)
    places = scenario.tracks.position[:, scene.start, :2]
    nearest = np.linalg.norm(places[tracks] - places[0], axis=1).argsort(kind="stable")[:max_agents]
    tracks = sorted(tracks[place] for place in nearest)
    for track in set(tracks) - {0, *known.scenes}:
        known.scenes[track] = _seen_from(scene, track, known.ends.get(track, scenario.num_steps))
    scenes = (known.scenes[track].starting_at(scene.start) if track else scene for track in tracks)
    return Cast(scenario, np.array(tracks), tuple(scenes))


def pooled_cast(drawing: Drawing, item: int, start: int | None, agents: Agents, max_agents: int) -> Cast:
    """The cast of a pool's scene, which the pool keeps within its budget. A pool has one choice of agents."""
    pool, key = drawing.pool, ("cast", item, start)
    cast = pool.attached.get(key)
    if cast is None:
        cast = cast_of(pool.scene(item).starting_at(start), agents, max_agents)
        pool.attach(key, cast, drawing.drawers["item"])
    return cast


def _tracks_named(scenario: Scenario, names: Iterable[str]) -> list[int]:
    wanted, tracks = set(map(str, [names] if isinstance(names, str) else names)), scenario.tracks
    found = [track for track, name in enumerate(tracks.ids) if name in wanted]
    if not found:
        raise ScenarioError(
            f"{scenario.id} has none of the agents {sorted(wanted)}. Its ego, for one, is {tracks.ids[0]!r}."
        )
    for track in found:
        if track and tracks.kinds[track] != ObjectKind.VEHICLE:
            raise ScenarioError(
                f"{scenario.id}: {tracks.ids[track]} is no vehicle, so it cannot be an agent."
            )
    return found


def _seen_from(scene: Scene, track: int, end: int) -> Scene:
    """A track's viewpoint. It shares the scene's map, to save memory and room in the processor's cache."""
    scenario = scene.scenario
    try:
        seen = prepare(viewpoint(scenario, track, 0, end))
    except ScenarioError as error:
        raise ScenarioError(
            f"{scenario.id}: {scenario.tracks.ids[track]} cannot be an agent: {error}"
        ) from error
    if seen.map_key != scene.map_key:
        return seen
    shared = dataclasses.replace(
        seen.shared, segments=scene.segments, segment_features=scene.segment_features
    )
    return Scene(seen.scenario, shared, seen.mission, seen.start)
