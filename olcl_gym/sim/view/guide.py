"""What the planner's view needs of one scenario besides its map: the route's lanes, lights and object ids."""

import dataclasses
import math
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from olcl_gym.conventions import Array, FeatureKind
from olcl_gym.kernels.bundle import Bundle, array_field
from olcl_gym.kernels.geometry import nearest_share, norm, on_same_level, rotate_into
from olcl_gym.kernels.jit import inline, kernel, narrow
from olcl_gym.kernels.routes import HALF_LANE, lane_cost
from olcl_gym.scenarios.details import static_kinds
from olcl_gym.scenarios.scenario import Scenario, Tracks
from olcl_gym.sim.view.atlas import DX, DY, DZ, Atlas, X, Y, Z

FOLLOWED_METRES, FOLLOWED_SHARE = 10.0, 0.6  # the route must follow a lane for one of these to be in it
ROAD_WIDTH = 15.0  # m from the route, beyond which a lane belongs to another road
PARALLEL = math.cos(math.radians(30))
TOUCHING = 1.0  # m between the end of one lane and the start of the next
_BATCH = 16  # route points that share one search of the map


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Guide(Bundle):
    """For a scenario with N tracks, on an atlas with L lanes."""

    atlas: Atlas
    on_route: Array = array_field("?")  # (L,)
    onward: Array = array_field("i4")  # (L,) the lane in which one on the route goes on along it, or -1
    light_lanes: Array = array_field("i4")  # the lane of each light, or -1
    ids: Array = array_field("i4")  # (N,)
    static_kinds: Array = array_field("u1")  # (N,) StaticKind

    PARTS: ClassVar = {"atlas": Atlas}

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @property
    def nbytes(self) -> int:
        """The memory that it holds, with its atlas."""
        values = (*vars(self).values(), *vars(self.atlas).values())
        return sum(value.nbytes for value in values if isinstance(value, np.ndarray))


def make_guide(scenario: Scenario, route: Array, atlas: Atlas) -> Guide:
    """The guide to a scenario, given the `ROUTE_POINT`s of its scene."""
    count = len(atlas.lanes)
    followed = _metres_followed(atlas, route)
    on_route = _lanes_on_route(atlas, route, followed)
    _add_connectors(atlas, route, on_route)
    lane_ids = scenario.road_map.ids[atlas.shapes["feature"][:count]].tolist()
    lanes = dict(zip(reversed(lane_ids), reversed(range(count)), strict=True))
    return Guide(
        atlas=atlas,
        on_route=on_route,
        onward=_onward_lanes(atlas, on_route, followed),
        light_lanes=np.array([lanes.get(name, -1) for name in scenario.lights.lane_ids.tolist()], np.int32),
        ids=_ids_by_arrival(scenario.tracks),
        static_kinds=np.array(static_kinds(scenario.tracks), np.uint8),
    )


def _ids_by_arrival(tracks: Tracks) -> Array:
    """(N,) numbers in the order of first appearance. A track's index would count those still to come."""
    first, ids = tracks.valid.argmax(axis=1), np.empty(len(tracks.ids), np.int32)
    x, y, _ = tracks.position[np.arange(len(ids)), first].T
    arrival = np.where(tracks.valid.any(axis=1), first, tracks.valid.shape[1])
    arrival[0] = -1
    ids[np.lexsort((y, x, arrival))] = np.arange(len(ids))
    return ids


@kernel
def _metres_followed(atlas: Atlas, route: Array) -> Array:
    """(L,) for how many of the route's points each lane is the one that fits best."""
    followed, segments = np.zeros(len(atlas.lanes), np.int64), atlas.segments
    nearby = np.empty(atlas.segment_starts[len(atlas.lanes)], np.int64)
    for first in range(0, len(route), _BATCH):
        middle, count = route[min(first + _BATCH // 2, len(route) - 1)], 0
        for index in range(len(nearby)):
            x, y = middle.x - segments[X, index], middle.y - segments[Y, index]
            nearby[count] = index
            count += nearest_share(x, y, segments[DX, index], segments[DY, index])[1] < _BATCH**2
        for point in route[first : first + _BATCH]:
            least, best = math.inf, -1
            for index in nearby[:count]:
                x, y = point.x - segments[X, index], point.y - segments[Y, index]
                dx, dy, lane = segments[DX, index], segments[DY, index], atlas.owners[index]
                share, squared = nearest_share(x, y, dx, dy)
                is_along = rotate_into(point, dx, dy)[0] > PARALLEL * norm(dx, dy)
                if squared < HALF_LANE**2 and is_along:
                    rise = segments[Z, index] + share * segments[DZ, index] - point.z
                    # A bike lane, or one on another level, serves only where there is no other.
                    is_bike = atlas.shapes[lane].kind == FeatureKind.LANE_BIKE.value
                    is_last_resort = is_bike or not on_same_level(rise, HALF_LANE)
                    cost = lane_cost(x, y, dx, dy, point.cos, point.sin) + 100.0 * is_last_resort
                    if cost < least:
                        least, best = cost, lane
            if best >= 0:
                followed[best] += 1
    return followed


@kernel
def _lanes_on_route(atlas: Atlas, route: Array, followed: Array) -> Array:
    """(L,) the lanes that the route follows, and those beside them that stay with it."""
    on_route, is_judged = np.zeros(len(followed), np.bool_), np.zeros(len(followed), np.bool_)
    for lane in range(len(followed)):
        length = 0.0
        for segment in range(atlas.segment_starts[lane], atlas.segment_starts[lane + 1]):
            length += norm(atlas.segments[DX, segment], atlas.segments[DY, segment])
        on_route[lane] = is_judged[lane] = followed[lane] >= min(FOLLOWED_METRES, FOLLOWED_SHARE * length)
    grew = True
    while grew:
        grew = False
        for pair in range(len(atlas.neighbours)):
            for side in range(2):
                lane = atlas.neighbours[pair, side]
                if on_route[atlas.neighbours[pair, 1 - side]] and not is_judged[lane]:
                    is_judged[lane], on_route[lane] = True, _stays_with(atlas, route, lane)
                    grew |= on_route[lane]
    return on_route


@inline
def _end_of(atlas: Atlas, lane: int, end: int) -> tuple[float, float, float, float]:
    """The position and the span of the segment at a lane's start, if `end` is 0, or at its end if 1."""
    segments, index = atlas.segments, atlas.segment_starts[lane + end] - end
    dx, dy = segments[DX, index], segments[DY, index]
    return segments[X, index] + narrow(end) * dx, segments[Y, index] + narrow(end) * dy, dx, dy


@inline
def _leads_into(atlas: Atlas, lane: int, other: int) -> bool:
    """Many formats do not say which lane follows which, so this goes by where lanes begin and end."""
    (x, y, dx, dy), (next_x, next_y, next_dx, next_dy) = _end_of(atlas, lane, 1), _end_of(atlas, other, 0)
    touches = abs(next_x - x) < TOUCHING and abs(next_y - y) < TOUCHING
    return touches and lane != other and dx * next_dx + dy * next_dy > 0


@kernel
def _stays_with(atlas: Atlas, route: Array, lane: int) -> bool:
    """Whether a lane begins beside the route and ends further along it, as far as the route reaches."""
    stays, before = True, 0
    for end in range(2):
        (x, y, dx, dy), least, nearest = _end_of(atlas, lane, end), math.inf, 0
        for place in range(len(route)):
            squared = (route[place].x - x) ** 2 + (route[place].y - y) ** 2
            if squared < least:
                least, nearest = squared, place
        if least < ROAD_WIDTH**2:
            stays &= nearest >= before and rotate_into(route[nearest], dx, dy)[0] > PARALLEL * norm(dx, dy)
        else:
            stays &= nearest == end * (len(route) - 1)
        before = nearest
    return stays


@kernel
def _add_connectors(atlas: Atlas, route: Array, on_route: Array) -> None:
    """Add the lanes that lead from one of the route's into another, as through a turn that it cuts."""
    lanes: Array = np.flatnonzero(on_route)
    for lane in range(len(on_route)):
        leaves = joins = False
        for other in lanes:
            leaves |= _leads_into(atlas, other, lane)
            joins |= _leads_into(atlas, lane, other)
        on_route[lane] |= leaves and joins and _stays_with(atlas, route, lane)


@kernel
def _onward_lanes(atlas: Atlas, on_route: Array, followed: Array) -> Array:
    """(L,) where the route's lanes fork, the one that it follows furthest counts."""
    onward = np.full(len(on_route), -1, np.int32)
    lanes: Array = np.flatnonzero(on_route)
    for lane in lanes:
        for other in lanes:
            if _leads_into(atlas, lane, other) and (
                onward[lane] < 0 or followed[other] > followed[onward[lane]]
            ):
                onward[lane] = other
    return onward
