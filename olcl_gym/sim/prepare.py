"""Turn a scenario into a scene."""

import math

import numpy as np

from olcl_gym.conventions import CAR_LANES, EDGES, START_STEP, Array, FeatureKind, ObjectKind, Record
from olcl_gym.scenarios.scenario import RoadMap, Scenario, Tracks
from olcl_gym.scenarios.simplify import simplify
from olcl_gym.sim.geometry import norm, set_heading, speed_of, to_frame
from olcl_gym.sim.jit import inline, kernel, wide
from olcl_gym.sim.observe import CROSSWALK_LABEL, EDGE_LABEL, LANE_LABEL
from olcl_gym.sim.roads import HALF_LANE, nearest_lane
from olcl_gym.sim.route import follow_route, join_route
from olcl_gym.sim.scene import Scene, working_memory
from olcl_gym.sim.stops import find_stops
from olcl_gym.sim.types import ROUTE_POINT, SEGMENT, STATE, WAYPOINT

LONGEST_SEGMENT = 20.0  # m
PARKED_WITHIN = 1.0  # m: a track that moves less than this only jitters
LOOK_STRIDE = 3.0  # m between the waypoints that look-ahead visits
LIMIT_STRIDE = 10  # m of route that share one look at the speed limit

_LAYER_OF_KIND = np.full(256, 3)  # the order in which segments are stored; 3 is left out
_LAYER_OF_KIND[list(EDGES)], _LAYER_OF_KIND[list(CAR_LANES)], _LAYER_OF_KIND[FeatureKind.CROSSWALK] = range(3)
_LABELS = np.array([EDGE_LABEL, LANE_LABEL, CROSSWALK_LABEL], np.float32)


def prepare(scenario: Scenario, live: bool = False) -> Scene:
    """Lay a checked scenario out for the kernels.

    Args:
        scenario: The scene to drive.
        live: Whether a simulator supplies the future, so that episodes go on past the ego's log.
    """
    tracks, road_map = scenario.tracks, simplify(scenario.road_map)
    log_end = int(np.argmin(np.append(tracks.valid[0], False))) - 1
    objects = _lay_out_tracks(tracks)
    segments, edges_end, lanes_end = _cut_into_segments(road_map)
    route = _sample_route(scenario.route.points)
    scene = Scene(
        scenario=scenario,
        log_arcs=np.zeros(scenario.num_steps, np.float32),
        log_end=log_end,
        last_step=scenario.num_steps - 1 if live else log_end,
        segments=segments,
        edges_end=edges_end,
        lanes_end=lanes_end,
        speed_limits=np.ascontiguousarray(road_map.speed_limits),
        route=route,
        stops=find_stops(road_map, scenario.lights, route),
        light_points=np.ascontiguousarray(scenario.lights.stop_points),
        light_states=np.array(scenario.lights.states, order="C"),
        **objects,
        **working_memory(max(len(segments), len(tracks.ids))),
    )
    _finish(scene)
    return scene


def _lay_out_tracks(tracks: Tracks) -> dict:
    count, steps = tracks.valid.shape
    frame_starts = np.append(0, np.cumsum(np.count_nonzero(tracks.valid[1:], axis=0)))
    arrays = {
        "log": np.zeros(steps, STATE),
        "states": np.empty(frame_starts[-1], STATE),
        "frame_starts": frame_starts,
        "state_at": np.full((count, steps), -1, np.int32),
        "waypoints": np.empty(frame_starts[-1], WAYPOINT),
        "path_starts": np.zeros(count + 1, np.int64),
        "waypoint_at": np.full((count, steps), -1, np.int32),
    }
    # One layout and writability, whatever the reader made, keeps the kernel to one compilation.
    columns = (tracks.kinds, tracks.position, tracks.heading, tracks.velocity, tracks.size, tracks.valid)
    columns = tuple(np.require(column, requirements="CW") for column in columns)
    _fill_states(columns, arrays["log"], arrays["states"], frame_starts.copy(), arrays["state_at"])
    return arrays


@kernel
def _fill_states(columns: tuple, log: Array, states: Array, next_free: Array, state_at: Array) -> None:
    kinds, position, heading, velocity, size, valid = columns
    for track in range(len(kinds)):
        for step in range(len(log)):
            if not valid[track, step]:
                continue
            state = states[next_free[step]] if track else log[step]
            if track:
                state_at[track, step] = next_free[step]
                next_free[step] += 1
            state.x, state.y, state.z = (
                position[track, step, 0],
                position[track, step, 1],
                position[track, step, 2],
            )
            state.length, state.width, state.height = (
                size[track, step, 0],
                size[track, step, 1],
                size[track, step, 2],
            )
            state.vx, state.vy = velocity[track, step, 0], velocity[track, step, 1]
            state.track, state.kind = track, kinds[track]
            set_heading(state, heading[track, step])


def _cut_into_segments(road_map: RoadMap) -> tuple[Array, int, int]:
    """The map's segments, and where the edges and the lanes end among them."""
    feature_of_point = np.repeat(np.arange(len(road_map.kinds)), np.diff(road_map.starts))
    layers = _LAYER_OF_KIND[road_map.kinds][feature_of_point[:-1]]
    spans = np.diff(road_map.points, axis=0)
    lengths = np.hypot(spans[:, 0], spans[:, 1])
    usable = np.flatnonzero((np.diff(feature_of_point) == 0) & (layers < 3) & (lengths > 0.01))
    usable = usable[np.argsort(layers[usable], kind="stable")]

    pieces = np.ceil(lengths[usable] / LONGEST_SEGMENT).astype(np.int64)
    source = np.repeat(usable, pieces)
    place = np.arange(len(source)) - np.repeat(np.cumsum(pieces) - pieces, pieces)
    span = spans[source] / np.repeat(pieces, pieces)[:, None]
    first = road_map.points[source] + place[:, None] * span

    segments = np.empty(len(source), SEGMENT)
    segments["x0"], segments["y0"], segments["z0"] = first.T
    segments["x1"], segments["y1"], segments["z1"] = (first + span).T
    segments["feature"], segments["label"] = feature_of_point[source], _LABELS[layers[source]]
    edges_end, lanes_end = np.searchsorted(layers[source], [1, 2]).tolist()
    return segments, edges_end, lanes_end


def _sample_route(points: Array) -> Array:
    arcs = np.append(0, np.cumsum(np.hypot(*np.diff(points[:, :2].astype(np.float64), axis=0).T)))
    samples = np.arange(max(math.floor(arcs[-1]), 1) + 1)
    x, y, z = (np.interp(samples, arcs, column) for column in points.T)
    heading = np.arctan2(np.diff(y), np.diff(x))
    heading = np.append(heading, heading[-1])
    route = np.empty(len(samples), ROUTE_POINT)
    route["x"], route["y"], route["z"], route["cos"], route["sin"] = x, y, z, np.cos(heading), np.sin(heading)
    return route


@kernel
def _finish(scene: Scene) -> None:
    """Fill in what takes the rest of the scene to work out."""
    arc = join_route(scene.route, scene.log[min(START_STEP, scene.log_end)])
    for step in range(START_STEP, len(scene.log)):
        arc = follow_route(scene.route, arc, scene.log[min(step, scene.log_end)])[0]
        scene.log_arcs[step] = arc

    limit = math.nan
    for index in range(len(scene.route)):
        point = scene.route[index]
        if index % LIMIT_STRIDE == 0:
            segment, distance = nearest_lane(
                scene, wide(point.x), wide(point.y), wide(point.z), wide(point.cos), wide(point.sin)
            )
            if distance < 2 * HALF_LANE:
                limit = scene.speed_limits[scene.segments[segment].feature]
        point.speed_limit = limit

    for track in range(len(scene.state_at)):
        scene.path_starts[track + 1] = _trace_path(scene, track, scene.path_starts[track])


@inline
def _trace_path(scene: Scene, track: int, first: int) -> int:
    """Write a track's waypoints from index `first`, if it can react. Returns where they end."""
    waypoints, end, forward, arc = scene.waypoints, first, 0.0, 0.0
    for step in range(len(scene.log)):
        index = scene.state_at[track, step]
        if index >= 0:
            state = scene.states[index]
            if not _can_react(state):
                return first
            if end > first:
                last = waypoints[end - 1]
                # Jitter at a standstill goes both ways, and cancels out of a signed sum.
                along, across = to_frame(state, last.x, last.y)
                forward -= math.copysign(norm(along, across), along) if abs(along) > abs(across) else along
            arc = max(arc, forward)
            waypoint = waypoints[end]
            waypoint.x, waypoint.y, waypoint.arc, waypoint.speed = state.x, state.y, arc, speed_of(state)
            waypoint.state, waypoint.step = index, step
            end += 1
        scene.waypoint_at[track, step] = end - 1 if end > first else -1
    if arc < PARKED_WITHIN:
        return first
    ahead = first
    for index in range(first, end):
        while ahead < end - 1 and waypoints[ahead].arc < waypoints[index].arc + LOOK_STRIDE:
            ahead += 1
        waypoints[index].ahead = ahead
    return end


@inline
def _can_react(state: Record) -> bool:
    return state.kind == ObjectKind.VEHICLE.value or state.kind == ObjectKind.CYCLIST.value
