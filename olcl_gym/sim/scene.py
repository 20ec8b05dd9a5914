"""A scene as one driver's kernels see it. `olcl_gym.sim.prepare` makes one."""

import dataclasses
import threading
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from olcl_gym.conventions import HISTORY, Array
from olcl_gym.errors import ScenarioError
from olcl_gym.kernels.bundle import Bundle, array_field, bundle_at
from olcl_gym.kernels.jit import inline
from olcl_gym.kernels.memory import aligned_zeros
from olcl_gym.kernels.nearest import LANES, RANKING
from olcl_gym.scenarios.layout.parts import MAX_SEGMENTS, Mission, SharedScene
from olcl_gym.scenarios.limits import MAX_OBJECTS
from olcl_gym.scenarios.scenario import Scenario
from olcl_gym.sim.types import CELL, CROWD

CELLS_KEPT = 2**16  # by one thread: 88 MB once all are filled, or the roads of some 500 scenes
SLOTS_PER_CELL = 8


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Scratch(Bundle):
    """One thread's cache of map cells, and its working space. Memory is taken only as it is filled."""

    cells: Array = array_field(CELL)  # reused in turn; cell 0 is never filled
    cell_slots: Array = array_field("i4")  # by hash, an index into cells. The length is a power of two
    newest_cell: Array = array_field("i8")  # (1,)
    distances: Array = array_field("f4")  # for every segment or object
    crowds: Array = array_field(CROWD)  # enough for any frame
    ranking: Array = array_field(RANKING)  # (1,)

    @classmethod
    def empty(cls, cells: int = CELLS_KEPT) -> Self:
        """Room for this many cells, a power of two."""
        aligned, crowds = aligned_zeros(cells, CELL), aligned_zeros(MAX_OBJECTS // LANES, CROWD)
        aligned["key"][0] = -1
        slots, distances = np.zeros(cells * SLOTS_PER_CELL, np.int32), aligned_zeros(MAX_SEGMENTS, np.float32)
        return cls(aligned, slots, np.zeros(1, np.int64), distances, crowds, aligned_zeros(1, RANKING))


class _OfThisThread(threading.local):
    def __init__(self) -> None:
        self.scratch = Scratch.empty()


_of_this_thread = _OfThisThread()


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class UsesScratch(Bundle):
    """A bundle that brings the calling thread's `Scratch` to each kernel that it is passed to."""

    scratch_address: ClassVar[int]  # in kernels

    @property
    def scratch(self) -> Scratch:
        """This thread's."""
        return _of_this_thread.scratch


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Scene(UsesScratch):
    """A shared scene, a mission in it, and the step at which the drive starts.

    The fields of `SharedScene` and `Mission` read as its own. Only a live simulator writes to them, so
    any number of envs and threads can drive one scene.
    """

    PARTS: ClassVar = {"shared": SharedScene, "mission": Mission, "scratch": Scratch, "start": int}

    scenario: Scenario
    shared: SharedScene
    mission: Mission
    start: int

    def __post_init__(self) -> None:
        for part in self.shared, self.mission:
            vars(self).update(part.__getstate__())

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __reduce__(self) -> tuple:
        return Scene, (self.scenario, self.shared, self.mission, self.start)

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def frame(self, step: int) -> Array:
        """`logged_frame`, for Python: a kernel cannot hand a bundle's arrays back."""
        return self.states[self.frame_starts[step] : self.frame_starts[step + 1]]

    def starting_at(self, step: int | None) -> "Scene":
        """The same scene, with the policy taking over at this log step. None changes nothing."""
        if step is None or step == self.start:
            return self
        if not HISTORY <= step < self.log_end:
            raise ScenarioError(
                f"{self.scenario.id}: start_step must be from {HISTORY} to {self.log_end - 1}, "
                f"since the ego's log ends at step {self.log_end}. It is {step}."
            )
        return dataclasses.replace(self, start=int(step))

    def ending_at(self, step: int) -> "Scene":
        """The same scene, as if the ego's log ended at this step, unless it ends sooner."""
        if step >= self.last_step or self.live:
            return self
        return dataclasses.replace(
            self, mission=dataclasses.replace(self.mission, log_end=step, last_step=step)
        )


class Segment(NamedTuple):
    """A straight piece of a road edge, a lane or a crosswalk, in metres."""

    x0: float
    y0: float
    z0: float
    x1: float
    y1: float
    z1: float
    feature: int  # index into the scenario's road map


scene_at = bundle_at(Scene)


@inline
def logged_frame(scene: Scene, step: int) -> Array:
    """The other objects as the log has them at a step."""
    return scene.states[scene.frame_starts[step] : scene.frame_starts[step + 1]]


@inline
def segment_at(scene: Scene, index: int) -> Segment:
    """One segment of the map."""
    ends = scene.segments
    x0, y0, z0, x1, y1, z1 = (
        ends[0, index],
        ends[1, index],
        ends[2, index],
        ends[3, index],
        ends[4, index],
        ends[5, index],
    )
    return Segment(x0, y0, z0, x1, y1, z1, scene.segment_features[index])


@inline
def speed_limit_of(scene: Scene, segment: int) -> float:
    """A lane segment's limit in m/s, or NaN."""
    return scene.speed_limits[scene.segment_features[segment]]
