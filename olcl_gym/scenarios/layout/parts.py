"""The two parts of a scene that never change: what all its drivers share, and one driver's mission."""

import dataclasses
from typing import NamedTuple

from olcl_gym.conventions import Array
from olcl_gym.kernels.bundle import Bundle, array_field, integer_field
from olcl_gym.kernels.records import STATE, record

# Raise this when the same scenario gives other arrays. Stores of another layout are then laid out anew.
LAYOUT_VERSION = 1
MAX_SEGMENTS = 2**22  # more than a map within the limits on points and length can have


# The route, sampled every metre, so that an index is also a distance along it.
ROUTE_POINT = record(
    x="f4",  # m
    y="f4",
    z="f4",
    cos="f4",  # of the direction to the next point
    sin="f4",
    speed_limit="f4",  # m/s, NaN where unknown
)


# A line on the route where a light or a stop sign applies.
STOP = record(
    arc="f4",  # m along the route
    light="i4",  # index into the scenario's lights, or -1 for a stop sign
    turn="i4",  # the route turns here: 1 to the left, -1 to the right, or 0
)


# The stop line of one lane, on the route or not, in the order of the map.
STOP_LINE = record(
    x="f4",  # m: where it crosses the lane's centre
    y="f4",
    z="f4",
    cos="f4",  # of the lane's direction
    sin="f4",
    light="i2",  # index into the scenario's lights, or -1 for a stop sign
    on_route="?",  # it is one of the route's stops
    turn_on_red="?",  # the route turns towards the kerb here, which a plain red light allows
)


# One logged pose of a road user that can react, on the path that it keeps to.
WAYPOINT = record(
    x="f4",  # m
    y="f4",
    arc="f4",  # m along the path, never decreasing
    speed="f4",  # m/s
    state="i4",  # index into the scene's states
    step="i4",
    ahead="i4",  # the first waypoint a few metres on, or else the last: look-ahead strides by it
)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SharedScene(Bundle):
    """The map, and the logs of N tracks over T steps. Threads and processes share one."""

    origin: Array = array_field("f8")  # (3,) m: add it to get the source's coordinates
    id_text: Array = array_field("u1")  # the tracks' ids in UTF-8, end to end
    id_starts: Array = array_field("i4")  # (N + 1,) where each begins

    states: Array = array_field(STATE)  # the log of every object but the ego, frame after frame
    frame_starts: Array = array_field("i8")  # (T + 1,) frame t is states[frame_starts[t]:frame_starts[t + 1]]
    state_at: Array = array_field("i4", 2)  # (N, T) index into states, -1 where absent and for the ego
    waypoints: Array = array_field(WAYPOINT)  # the paths of those who can react, path after path
    path_starts: Array = array_field("i8")  # (N + 1,) as frame_starts; other tracks have empty paths

    # Straight pieces of road edges, then of lanes for cars, then of crosswalks.
    segments: Array = array_field("f4", 2)  # (6, S) m: x0, y0, z0, x1, y1, z1, as rows for vector loops
    segment_features: Array = array_field("i4")  # (S,) index into the scenario's road map
    edges_end: int = integer_field()
    lanes_end: int = integer_field()
    map_key: int = integer_field()  # a hash of the segments, under which threads remember map queries
    speed_limits: Array = array_field("f4")  # (F,) m/s by map feature, NaN where unknown
    light_points: Array = array_field("f4", 2)  # (L, 3) m
    light_states: Array = array_field("u1", 2)  # (T, L) LightState


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Mission(Bundle):
    """What the controlled track is to do: its log, its start, its route of R points, and its stops."""

    log: Array = array_field(STATE)  # (T,)
    log_arcs: Array = array_field("f4")  # (T,) m: where that is along the route
    own_start: int = integer_field()  # the scenario's start step
    log_end: int = integer_field()  # the last step at which the log is valid
    last_step: int = integer_field()  # where an episode is truncated: log_end, unless the drive is live
    live: int = integer_field()  # a simulator supplies the future, so there is no log after the start
    version_1: int = integer_field()  # things move as they did in version 1 runs, which are replayed

    route: Array = array_field(ROUTE_POINT)  # (R,)
    leeway: Array = array_field("f4")  # (R,) m: how far the log is from the route, around each point
    stops: Array = array_field(STOP)  # in the order that the route meets them
    stop_lines: Array = array_field(STOP_LINE)  # of every lane that has a light or a sign


class Layout(NamedTuple):
    """A scenario, laid out."""

    shared: SharedScene
    mission: Mission
