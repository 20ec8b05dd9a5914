"""The records and the working memory that the official scores' kernels share."""

import dataclasses
import threading
from typing import Any, ClassVar

import numpy as np

from olcl_gym.conventions import Array, Record
from olcl_gym.kernels.bundle import Bundle, array_field, bundle_at
from olcl_gym.kernels.jit import inline
from olcl_gym.kernels.records import STATE, record
from olcl_gym.metrics.official.polygons import NO_POLYGONS, Polygons

HORIZON = 40  # steps for which NAVSIM and the PDM planner simulate a plan
HISTORY = 14  # logged states that NAVSIM's history comfort puts before them
FORECAST_FRAMES = HORIZON + 10  # time to collision looks 0.9 s past the horizon
MOST_FORECAST = 128  # objects
GLANCE = 5  # steps between the `pdm` baseline's looks for a leader
GLANCES = HORIZON // GLANCE + 1
LOOK = 2  # steps between those of NAVSIM's reference planner
LOOKS = HORIZON // LOOK
PATHS, SPEEDS = 3, 5  # of its proposals
TRACK_NUMBERS = 2**15  # STATE holds them as int16
# For flags that kernels pass on: Numba would compile the callee again for Python's own True or False.
YES: Any = np.True_
NO: Any = np.False_

# A sub-score, and what last lowered it.
FINDING = record(
    value="f8",
    step="i4",  # steps after the start, or -1
    other="i4",  # the track involved, or -1
)

# Where a state is on the map.
PLACE = record(
    arc="f8",  # m along the route
    offset="f8",  # m to its left
    depth="f8",  # m by which the worst corner is off the road; NaN without road edges
    on_route="?",  # the centre is in a lane of the route's road
)

# A forecast object near the route, in the route's coordinates.
OBSTACLE = record(
    arc="f8",  # m, of its centre
    rear="f8",  # m, the arc of its nearest end
    right="f8",  # m to the left of the route, of its two sides
    left="f8",
    speed="f8",  # m/s along the route
)

# Something in the way of one of the reference planner's paths.
LEADER = record(
    arc="f8",  # m along that path, of its centre
    index="i8",  # its place in each frame of the forecast, or -1 minus its number among the lanes with lights
)

# Rows of `Workspace.motion`: rear-axle accelerations in m/s², yaw rate squared plus yaw acceleration
# in 1/s², and unwrapped heading.
FORWARD, SIDEWAYS, SPIN, HEADING = range(4)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Workspace(Bundle):
    """Room for one path of up to S states at a time, and the polygons of the map that it is judged on."""

    PARTS: ClassVar = {"polygons": Polygons}
    polygons: Polygons  # kernels get them from `polygons_in`

    path: Array = array_field(STATE)  # (HORIZON + 1,) the latest tracked plan
    places: Array = array_field(PLACE)  # (HORIZON + 1,) where that is
    motion: Array = array_field("f8", 2)  # (4, S); a tracked plan starts at column HISTORY
    rows: Array = array_field("f8", 2)  # (8, S) for any kernel's own use
    probes: Array = array_field(STATE)  # (2,) boxes to move about
    marks: Array = array_field("u1")  # (TRACK_NUMBERS,) flags by track
    findings: Array = array_field(FINDING)  # (3,) of the planner's latest proposal

    forecast: Array = array_field(STATE)  # frame after frame, as in a scene
    forecast_starts: Array = array_field("i8")  # (FORECAST_FRAMES + 1,)
    obstacles: Array = array_field(OBSTACLE, 2)  # (GLANCES, MOST_FORECAST)
    obstacle_counts: Array = array_field("i8")  # (GLANCES,)
    seen_plan: Array = array_field("f4", 2)  # (HORIZON, 3) what is left of a proposal, as the ego sees it

    corridors: Array = array_field("f8", 2)  # (PATHS, 2) m: the arcs between which leaders are sought
    leaders: Array = array_field(LEADER, 3)  # (PATHS, LOOKS, MOST_FORECAST)
    leader_counts: Array = array_field("i8", 2)  # (PATHS, LOOKS)
    proposed_paths: Array = array_field(STATE, 2)  # (PATHS * SPEEDS, HORIZON + 1) as `path`
    proposed_places: Array = array_field(PLACE, 2)  # and as `places`


_OWN = threading.local()
_polygons_at = bundle_at(Polygons)


def workspace(states: int = 0, polygons: Polygons = NO_POLYGONS) -> Workspace:
    """This thread's workspace, with room for at least this many states."""
    if not hasattr(_OWN, "work") or _OWN.work.rows.shape[1] < states:
        columns = max(states, 256)
        _OWN.work = Workspace(
            polygons=NO_POLYGONS,
            path=np.zeros(HORIZON + 1, STATE),
            places=np.zeros(HORIZON + 1, PLACE),
            motion=np.zeros((4, columns)),
            rows=np.zeros((8, columns)),
            probes=np.zeros(2, STATE),
            marks=np.zeros(TRACK_NUMBERS, np.uint8),
            findings=np.zeros(3, FINDING),
            forecast=np.zeros(FORECAST_FRAMES * MOST_FORECAST, STATE),
            forecast_starts=np.zeros(FORECAST_FRAMES + 1, np.int64),
            obstacles=np.zeros((GLANCES, MOST_FORECAST), OBSTACLE),
            obstacle_counts=np.zeros(GLANCES, np.int64),
            seen_plan=np.zeros((HORIZON, 3), np.float32),
            corridors=np.zeros((PATHS, 2)),
            leaders=np.zeros((PATHS, LOOKS, MOST_FORECAST), LEADER),
            leader_counts=np.zeros((PATHS, LOOKS), np.int64),
            proposed_paths=np.zeros((PATHS * SPEEDS, HORIZON + 1), STATE),
            proposed_places=np.zeros((PATHS * SPEEDS, HORIZON + 1), PLACE),
        )
    if _OWN.work.polygons is not polygons:
        _OWN.work = dataclasses.replace(_OWN.work, polygons=polygons)
    return _OWN.work


@inline
def polygons_in(work: Workspace) -> Polygons:
    """The workspace's polygons."""
    return _polygons_at(work.polygons_address)  # type: ignore[attr-defined]


@inline
def clear(findings: Array) -> None:
    """Reset findings to a score of 1, with no step and no other object."""
    for index in range(len(findings)):
        findings[index].value, findings[index].step, findings[index].other = 1.0, -1, -1


@inline
def lower(finding: Record, value: float, step: int) -> None:
    """Note a sub-score's value at a step, if that is its worst so far."""
    if value < finding.value:
        finding.value, finding.step = value, step


@inline
def blame(finding: Record, value: float, step: int, other: Record) -> None:
    """Like `lower`, and also note the other object that caused it."""
    if value < finding.value:
        finding.value, finding.step, finding.other = value, step, other.track
