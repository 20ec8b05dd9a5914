"""A scenario laid out for kernels. `olcl_gym.sim.prepare` builds one."""

import dataclasses
import functools

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.kernels.bundle import Bundle, array_field, bundle_at, integer_field
from olcl_gym.kernels.jit import inline
from olcl_gym.kernels.memory import CACHE_LINE
from olcl_gym.kernels.nearest import RANKING
from olcl_gym.kernels.records import STATE
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.sim.types import CELL, ROUTE_POINT, SEGMENT, STOP, STOP_LINE, WAYPOINT

CELL_SLOTS = 4096  # a power of two
CELLS_KEPT = 256


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Scene(Bundle):
    """T steps of N tracks on a map.

    Map queries remember their answers in the scene, so it belongs to one thread at a time: other
    threads take a `twin`.
    """

    scenario: Scenario

    log: Array = array_field(STATE)  # (T,) the logged ego
    log_arcs: Array = array_field("f4")  # (T,) m: where that is along the route
    log_end: int = integer_field()  # the last step at which the ego's log is valid
    last_step: int = integer_field()  # where an episode is truncated: log_end, unless the drive is live
    live: int = integer_field()  # a simulator supplies the future, so there is no log after the start
    version_1: int = integer_field()  # things move as they did in version 1 runs, which are replayed

    states: Array = array_field(STATE)  # every other object's log, frame after frame
    frame_starts: Array = array_field("i8")  # (T + 1,) frame t is states[frame_starts[t]:frame_starts[t + 1]]
    state_at: Array = array_field("i4", 2)  # (N, T) index into states, -1 where absent and for the ego

    waypoints: Array = array_field(WAYPOINT)  # the paths of those who can react, path after path
    path_starts: Array = array_field("i8")  # (N + 1,) as frame_starts; other tracks have empty paths
    waypoint_at: Array = array_field("i4", 2)  # (N, T) the latest waypoint at each step, or -1

    segments: Array = array_field(SEGMENT)  # road edges, then lanes for cars, then crosswalks
    columns: Array = array_field("f4", 2)  # (6, S) the same for vector loops: x0, y0, z0, dx, dy, dz
    edges_end: int = integer_field()
    lanes_end: int = integer_field()
    speed_limits: Array = array_field("f4")  # (F,) m/s by map feature, NaN where unknown

    route: Array = array_field(ROUTE_POINT)
    stops: Array = array_field(STOP)  # in the order that the route meets them
    stop_lines: Array = array_field(STOP_LINE)  # of every lane that has a light or a sign
    leeway: Array = array_field("f4")  # (R,) m: how far the log is from the route, around each route point
    light_points: Array = array_field("f4", 2)  # (L, 3) m
    light_states: Array = array_field("u1", 2)  # (T, L) LightState

    cell_slots: Array = array_field("i2")  # (CELL_SLOTS + 1,) index into cells by hash, then the newest cell
    cells: Array = array_field(CELL)  # (CELLS_KEPT,) reused in turn; cell 0 is never filled
    distances: Array = array_field("f4")  # working space, for every segment or object
    ranking: Array = array_field(RANKING)  # (1,) working space

    def frame(self, step: int) -> Array:
        """`logged_frame`, for Python: a kernel cannot hand a bundle's arrays back."""
        return self.states[self.frame_starts[step] : self.frame_starts[step + 1]]

    def twin(self, thread: int) -> "Scene":
        """The same scene with working memory of its own. Twin 0 is the scene itself."""
        if thread and thread not in self._twins:
            self._twins[thread] = dataclasses.replace(self, **working_memory(len(self.distances)))
        return self._twins[thread] if thread else self

    @functools.cached_property
    def _twins(self) -> dict[int, "Scene"]:
        return {}


def working_memory(items: int) -> dict:
    """Empty caches for a scene with this many segments or objects."""
    memory = np.empty(CELLS_KEPT * CELL.itemsize + CACHE_LINE, np.uint8)
    cells = np.frombuffer(memory, CELL, CELLS_KEPT, -memory.ctypes.data % CACHE_LINE)
    cells["key"][0] = -1
    return {
        "cell_slots": np.zeros(CELL_SLOTS + 1, np.int16),
        "cells": cells,
        "distances": np.empty(items, np.float32),
        "ranking": np.zeros(1, RANKING),
    }


scene_at = bundle_at(Scene)


@inline
def logged_frame(scene: Scene, step: int) -> Array:
    """The other objects as the log has them at a step."""
    return scene.states[scene.frame_starts[step] : scene.frame_starts[step + 1]]
