"""Turn a scenario into a scene."""

import math

import numpy as np

from olcl_gym.conventions import (
    CAR_LANES,
    EDGES,
    PAST_GOAL,
    START_STEP,
    Array,
    FeatureKind,
    ObjectKind,
    Record,
)
from olcl_gym.kernels.geometry import norm, set_heading, speed_of, to_frame
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.records import STATE
from olcl_gym.scenarios.scenario import RoadMap, Scenario, Tracks
from olcl_gym.scenarios.simplify import simplify
from olcl_gym.sim.roads import HALF_LANE, nearest_lane
from olcl_gym.sim.route import follow_route, join_route
from olcl_gym.sim.rules import excuse_logged_crossings
from olcl_gym.sim.scene import Scene, working_memory
from olcl_gym.sim.stops import find_stops
from olcl_gym.sim.types import ROUTE_POINT, SEGMENT, WAYPOINT

SHORTEST_SEGMENT, LONGEST_SEGMENT = 0.01, 20.0  # m
PARKED_WITHIN = 1.0  # m: a track that moves less than this only jitters
LOOK_STRIDE = 3.0  # m between the waypoints that look-ahead visits
LEEWAY_SPAN = 8  # m along the route over which an offset of the log is allowed to the ego too
LIMIT_STRIDE = 10  # m of route that share one look at the speed limit

_LAYER_OF_KIND = np.full(256, 3)  # the order in which segments are stored; 3 is left out
_LAYER_OF_KIND[list(EDGES)], _LAYER_OF_KIND[list(CAR_LANES)], _LAYER_OF_KIND[FeatureKind.CROSSWALK] = range(3)


def prepare(scenario: Scenario, live: bool = False, version_1: bool = False) -> Scene:
    """Lay a checked scenario out for the kernels.

    Args:
        scenario: The scene to drive.
        live: Whether a simulator supplies the future, so that there is no log after step 10. The goal,
            `log_arcs[-1]` in any scene, is then `PAST_GOAL` before the route's end.
        version_1: Whether to move things as the engine did for version 1 runs. Those runs keep no
            states, so their drives are replayed.
    """
    tracks, road_map = scenario.tracks, simplify(scenario.road_map)
    log_end = START_STEP if live else int(np.argmin(np.append(tracks.valid[0], False))) - 1
    objects = _lay_out_tracks(tracks)
    roads = _cut_into_segments(road_map)
    route = _sample_route(scenario.route.points)
    stops, stop_lines = find_stops(road_map, scenario.lights, route, live)
    scene = Scene(
        scenario=scenario,
        log_arcs=np.zeros(scenario.num_steps, np.float32),
        log_end=log_end,
        last_step=scenario.num_steps - 1 if live else log_end,
        live=live,
        version_1=version_1,
        speed_limits=np.ascontiguousarray(road_map.speed_limits),
        route=route,
        stops=stops,
        stop_lines=stop_lines,
        leeway=np.zeros(len(route), np.float32),
        light_points=np.ascontiguousarray(scenario.lights.stop_points),
        light_states=np.array(scenario.lights.states, order="C"),
        **objects,
        **roads,
        **working_memory(max(len(roads["segments"]), len(tracks.ids))),
    )
    _finish(scene)
    if live:
        scene.log_arcs[START_STEP + 1 :] = len(route) - 1 - PAST_GOAL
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
    columns: tuple = (
        tracks.kinds,
        tracks.position,
        tracks.heading,
        tracks.velocity,
        tracks.size,
        tracks.valid,
    )
    columns = tuple(np.require(column, requirements=["C", "W"]) for column in columns)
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


def _cut_into_segments(road_map: RoadMap) -> dict:
    points = np.require(road_map.points, requirements=["C", "W"])
    layers = _LAYER_OF_KIND[road_map.kinds]
    features = np.argsort(layers, kind="stable")[: np.count_nonzero(layers < 3)]
    starts = road_map.starts.astype(np.int64)
    segments = np.empty(_cut(points, starts, features, np.empty(0, SEGMENT)), SEGMENT)
    _cut(points, starts, features, segments)

    columns = np.array([segments[name] for name in ("x0", "y0", "z0", "x1", "y1", "z1")])
    columns[3:] -= columns[:3]
    edges_end, lanes_end = np.searchsorted(layers[segments["feature"]], [1, 2]).tolist()
    return {"segments": segments, "columns": columns, "edges_end": edges_end, "lanes_end": lanes_end}


@kernel
def _cut(points: Array, starts: Array, features: Array, segments: Array) -> int:
    """Count the segments of these features, and write them if there is room."""
    count = 0
    for feature in features:
        for index in range(starts[feature], starts[feature + 1] - 1):
            x, y, z = points[index, 0], points[index, 1], points[index, 2]
            dx, dy, dz = points[index + 1, 0] - x, points[index + 1, 1] - y, points[index + 1, 2] - z
            pieces = math.ceil((norm(dx, dy) - SHORTEST_SEGMENT) / LONGEST_SEGMENT)
            for piece in range(pieces if len(segments) else 0):
                segment, start, end = segments[count + piece], piece / pieces, (piece + 1) / pieces
                segment.x0, segment.y0, segment.z0 = x + start * dx, y + start * dy, z + start * dz
                segment.x1, segment.y1, segment.z1 = x + end * dx, y + end * dy, z + end * dz
                segment.feature = feature
            count += pieces
    return count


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
        arc, offset = follow_route(scene.route, arc, scene.log[min(step, scene.log_end)])
        scene.log_arcs[step] = arc
        for index in range(max(int(arc) - LEEWAY_SPAN, 0), min(int(arc) + LEEWAY_SPAN + 1, len(scene.route))):
            scene.leeway[index] = max(scene.leeway[index], abs(offset))
    excuse_logged_crossings(scene)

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
