"""The planner's view as a kind of observation."""

import collections
import dataclasses
import functools
import math
import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from olcl_gym.conventions import DT, Array, FeatureKind, LightState, ObjectKind
from olcl_gym.engine.batch import Batch
from olcl_gym.engine.guides import Guides
from olcl_gym.engine.observations import ObservationKind
from olcl_gym.engine.scene_observation import SceneObservation
from olcl_gym.errors import SettingsError, describe
from olcl_gym.kernels.memory import CACHE_LINE, aligned_zeros
from olcl_gym.scenarios.limits import MAX_OBJECTS
from olcl_gym.scenarios.scenario import StaticKind
from olcl_gym.sim.stages import Stage, stage_table
from olcl_gym.sim.view.arrays import Viewer, Views
from olcl_gym.sim.view.atlas import Resolution
from olcl_gym.sim.view.stage import fill_views
from olcl_gym.sim.world import ENDED, RUNNING

BOUND = 1e6  # no value of a scene within the limits on input lies further from zero
MOST_BYTES = 8 * 2**30  # of one batch of views


def part_spaces(view: SceneObservation) -> dict[str, spaces.Box]:
    """The space of each array of one view, empty ones included."""

    def values(*shape: int) -> spaces.Box:
        return spaces.Box(-BOUND, BOUND, shape, np.float32)

    def flags(*shape: int) -> spaces.Box:
        return spaces.Box(0, 1, shape, np.bool_)  # type: ignore[arg-type]

    def codes(count: int, highest: int) -> spaces.Box:
        return spaces.Box(0, int(highest), (count,), np.int64)

    states = view.history_states
    return {
        "ego": values(8),
        "ego_history": values(states, 6),
        "ego_history_mask": flags(states),
        "objects": values(view.objects, states, 6),
        "objects_mask": flags(view.objects, states),
        "object_sizes": values(view.objects, 2),
        "object_kinds": codes(view.objects, ObjectKind.CYCLIST),
        "object_ids": codes(view.objects, MAX_OBJECTS),
        "statics": values(view.statics, 6),
        "statics_mask": flags(view.statics),
        "static_kinds": codes(view.statics, max(StaticKind)),
        "lanes": values(view.lanes, 3, view.lane_points, 2),
        "lanes_mask": flags(view.lanes),
        "lane_kinds": codes(view.lanes, FeatureKind.LANE_BIKE),
        "lane_lights": codes(view.lanes, max(LightState)),
        "lane_speed_limits": values(view.lanes),
        "lane_speed_limits_mask": flags(view.lanes),
        "lane_on_route": flags(view.lanes),
        "lane_in_junction": flags(view.lanes),
        "edges": values(view.edges, view.line_points, 2),
        "edges_mask": flags(view.edges),
        "lines": values(view.lines, view.line_points, 2),
        "lines_mask": flags(view.lines),
        "line_kinds": codes(view.lines, FeatureKind.LINE_PASSING_YELLOW),
        "crosswalks": values(view.crosswalks, view.crosswalk_points, 2),
        "crosswalks_mask": flags(view.crosswalks),
        "stops": values(view.stops, 4),
        "stops_mask": flags(view.stops),
        "stop_lights": codes(view.stops, max(LightState)),
        "stop_on_route": flags(view.stops),
        "route": values(view.route_points, 4),
        "route_mask": flags(view.route_points),
        "route_speed_limits": values(view.route_points),
        "route_speed_limits_mask": flags(view.route_points),
        "goal": values(0 if view.goal_distance is None else 2),
        "command": spaces.Box(0, 1, (4,), np.float32),
    }


class SceneView(ObservationKind):
    """The arrays that a `SceneObservation` describes, or the user's function of them.

    Attributes:
        tracks: (B, objects) the scene's track in each row of the latest `objects`, or -1.
    """

    uses_vector = False

    def __init__(self, view: SceneObservation, num_envs: int, rear_axle: bool) -> None:
        self.view, self._arguments = view, (view, num_envs, rear_axle)
        self.past_steps = round(view.history / DT) if view.objects else 0
        parts = part_spaces(view)
        shown: dict[str, Any] = {name: space for name, space in parts.items() if space.shape[0]}
        self.space = spaces.Dict(shown) if view.function is None else view.space or _derive_space(view, shown)
        # One allocation holds a batch: the table by which kernels find the arrays, and then the arrays.
        self._table, places, self._size = _lay_out(parts, num_envs)
        self._spare: collections.deque[memoryview] = collections.deque(maxlen=2)
        self._parts = [
            (name, (num_envs, *shown[name].shape), shown[name].dtype, places[name]) for name in shown
        ]
        resolution = Resolution(view.lane_points, view.line_points, view.line_length, view.crosswalk_points)
        self._guides, self.tracks = Guides(resolution, num_envs), np.full((num_envs, view.objects), -1)
        metres = view.object_range, view.map_range, view.route_spacing, view.goal_distance or 0
        self._viewer = Viewer(
            self._guides.addresses, self.tracks, np.array(metres, np.float32), view.stride, rear_axle
        )

    def __reduce__(self) -> tuple:
        # Addresses mean nothing to a copy, which finds its own guides.
        return SceneView, self._arguments

    @functools.cached_property
    def _stages(self) -> Array:
        return stage_table([Stage(fill_views, self._viewer.address)])

    def _new_block(self) -> Array:
        """Memory for a batch. The system would clear fresh pages, which takes as long as filling them.

        So the memory of an earlier batch is used again, once the last array in it has been dropped.
        """
        memory = self._spare.pop() if self._spare else aligned_zeros(self._size, np.uint8).data
        block = np.frombuffer(memory, np.uint8)
        block[: len(self._table)] = self._table
        weakref.finalize(block, self._spare.append, memory)
        return block

    def observe(self, batch: Batch, vectors: Array) -> Any:
        self._guides.update(batch)
        self.recover_past(batch)
        block = self._new_block()
        batch.run(self._stages, block)
        views = {name: np.ndarray(shape, dtype, block, place) for name, shape, dtype, place in self._parts}
        status = batch.world.envs["status"]
        if len(idle := ((status != RUNNING) & (status != ENDED)).nonzero()[0]):
            self.tracks[idle] = -1
            for part in views.values():
                part[idle] = 0
        if self.view.function is None:
            return views
        return _fitted(self.view.function(views), self.space, batch.num_envs, "")


def _lay_out(parts: dict[str, spaces.Box], num_envs: int) -> tuple[Array, dict[str, int], int]:
    """The table of a packed `Views`, the byte at which each array starts, and the bytes of the whole."""
    shapes = {name: (num_envs, *space.shape) for name, space in parts.items()}
    size, places, words = 8 * sum(1 + len(shape) for shape in shapes.values()), {}, []
    for name, shape in shapes.items():
        places[name] = -(-size // CACHE_LINE) * CACHE_LINE
        size = places[name] + math.prod(shape) * np.dtype(parts[name].dtype).itemsize
        words += [places[name], *shape]
    if size > MOST_BYTES:
        raise SettingsError(
            f"{num_envs:,} views of this size take {size / 2**30:.0f} GB at each step, and the limit is "
            f"{MOST_BYTES // 2**30}. Use fewer envs, or a SceneObservation with fewer rows or points."
        )
    assert list(parts) == [field.name for field in dataclasses.fields(Views)]
    return np.array(words, np.int64).view(np.uint8), places, size


def _derive_space(view: SceneObservation, parts: dict[str, spaces.Box]) -> spaces.Space:
    """The space of what a user's function returns for a batch of two empty views."""
    assert view.function is not None
    try:
        with np.errstate(all="ignore"):
            returned = view.function({name: np.zeros((2, *x.shape), x.dtype) for name, x in parts.items()})
    except Exception as error:
        raise SettingsError(
            f"The observation function fails on a batch of empty views: {describe(error)}. Each array has "
            "a first axis for the envs, and the views of envs without an episode are all zero."
        ) from error
    if isinstance(returned, Mapping):
        return spaces.Dict({name: _box_around(part) for name, part in returned.items()})
    return _box_around(returned)


def _box_around(batch: Any) -> spaces.Box:
    batch = np.asarray(batch)
    if batch.shape[:1] != (2,) or batch.dtype.kind not in "biuf":
        raise SettingsError(
            "The observation function must return an array of numbers with a row for each env, or a dict of "
            f"such arrays. For 2 envs it returned {batch.dtype} of shape {batch.shape}."
        )
    dtype: Any = np.float32 if batch.dtype.kind == "f" else batch.dtype
    if batch.dtype.kind == "b":
        return spaces.Box(0, 1, batch.shape[1:], dtype)
    bounds: Any = np.finfo(dtype) if batch.dtype.kind == "f" else np.iinfo(dtype)
    return spaces.Box(bounds.min, bounds.max, batch.shape[1:], dtype)


def _fitted(batch: Any, space: spaces.Space, num_envs: int, where: str) -> Any:
    """What a user's function returned, in the types of its space."""
    if isinstance(space, spaces.Dict):
        if not isinstance(batch, Mapping) or batch.keys() != space.keys():
            raise SettingsError(f"The observation function must return a dict of {', '.join(space)}{where}.")
        return {name: _fitted(batch[name], part, num_envs, f" in {name!r}") for name, part in space.items()}
    batch, shape = np.asarray(batch, space.dtype), (num_envs, *(space.shape or ()))
    if batch.shape != shape:
        raise SettingsError(
            f"The observation function returned shape {batch.shape}{where}, and its space needs {shape}."
        )
    return batch
