"""What happens to the ego step by step: contact, leaving the road, progress, lights and signs.

Envs end episodes and pay rewards by these events, and metrics are built on them.
"""

import math

from olcl_gym.conventions import Array, Record
from olcl_gym.kernels.geometry import rotate_into, speed_of
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.routes import HALF_LANE, follow_route, route_index, route_point, route_position
from olcl_gym.sim.contacts import update_contacts
from olcl_gym.sim.roads import drives_against, edge_between, lane_of, offroad_depth
from olcl_gym.sim.rules import STOP_AFTER, stop_before, stop_speed, update_rules
from olcl_gym.sim.scene import Scene

EXCUSED_DEPTH = 0.5  # m
SUCCESS_PROGRESS = 0.8  # of the logged drive's route distance, less a metre for drives that hardly move

# Distances from the route, in m, beyond the log's own.
ON_ROUTE = 1.0  # nearer than this, the ego follows the route whichever way it points
LANE_CHANGE = 5.0  # further than this, it cannot be changing lanes at a steep angle
ROAD_WIDTH = 15.0  # further than this, it is on another road
PARALLEL, STEEP = math.cos(math.radians(20)), math.cos(math.radians(35))


@kernel
def update_events(
    scene: Scene,
    events: Record,
    before: Record,
    ego: Record,
    frame: Array,
    crowds: Array,
    step: int,
    first: bool,
) -> None:
    """Bring `events` up to a step. At the `first` step of a drive, nothing is the ego's fault."""
    if first:
        events.contact_count = 0
        events.arc = scene.log_arcs[step]
    update_contacts(scene, events, before, ego, frame, crowds, step, first)

    events.offroad_depth = offroad_depth(scene, ego)
    events.offroad = events.offroad_depth > 0
    if first:
        events.start_depth = events.offroad_depth
    events.excused = events.offroad and (first or (events.excused and not _goes_deeper(scene, events, step)))
    events.failure = events.at_fault_collision or (events.offroad and not events.excused)

    previous = events.arc
    events.arc, events.offset = follow_route(scene.route, wide(previous), ego)
    _update_progress(scene, events, ego, first)
    note_stop(scene, events, events.arc if first else previous, speed_of(ego), first)
    update_rules(scene, events, before, ego, step, first)


@inline
def needed_arc(scene: Scene) -> float:
    """The arc that counts as arriving."""
    return arc_needed_by(scene, scene.log_end)


@inline
def arc_needed_by(scene: Scene, step: int) -> float:
    """The same for an episode that ends at this step."""
    start = scene.log_arcs[scene.start]
    return start + SUCCESS_PROGRESS * (scene.log_arcs[step] - start) - 1.0


@inline
def _goes_deeper(scene: Scene, events: Record, step: int) -> bool:
    logged = offroad_depth(scene, scene.log[min(step, scene.log_end)])
    return events.offroad_depth > max(events.start_depth, logged) + EXCUSED_DEPTH


@inline
def _update_progress(scene: Scene, events: Record, ego: Record, first: bool) -> None:
    """Count the way made along the route, or along a parallel lane of its road.

    While the ego points away from the route, it may be changing lanes or missing a turn. That stretch
    counts only once it follows the route again.
    """
    apart = abs(events.offset) - scene.leeway[route_index(scene.route, events.arc)]
    events.off_route = events.wrong_lane = False
    follows = apart < ON_ROUTE
    if not follows:
        facing = rotate_into(route_point(scene.route, events.arc), ego.cos, ego.sin)[0]
        if apart > 0.8 * HALF_LANE:
            _judge_other_lane(scene, events, ego, apart, facing)
        follows = facing > PARALLEL and not events.off_route
    reached = events.arc if follows or first else min(events.reached, events.arc)
    events.advance = 0.0 if first else reached - events.reached
    events.reached = reached


@kernel
def _judge_other_lane(scene: Scene, events: Record, ego: Record, apart: float, facing: float) -> None:
    """Judge an ego that is outside the route's own lane."""
    x, y = route_position(scene.route, events.arc, 0.0)
    events.off_route = (
        apart > ROAD_WIDTH
        or (apart > LANE_CHANGE and facing < STEEP)
        or edge_between(scene, ego, wide(x), wide(y))
    )
    events.wrong_lane = facing > STEEP and drives_against(scene, lane_of(scene, ego), ego)


@inline
def note_stop(scene: Scene, events: Record, previous: float, speed: float, first: bool) -> None:
    """Keep `has_stopped` for the policies that see it."""
    at_sign = False
    for index in range(len(scene.stops)):
        stop = scene.stops[index]
        if stop.light >= 0:
            continue
        if previous < stop.arc + STOP_AFTER <= events.arc:
            events.has_stopped = False
        elif stop.arc - stop_before(scene) <= events.arc < stop.arc + STOP_AFTER:
            at_sign = True
    events.has_stopped = at_sign and (first or events.has_stopped or speed < stop_speed(scene))
