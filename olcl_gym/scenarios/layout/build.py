"""Lay a checked scenario out."""

import dataclasses
import hashlib
import math

import numpy as np

from olcl_gym.conventions import CAR_LANES, EDGES, HISTORY, PAST_GOAL, Array, FeatureKind, ObjectKind, Record
from olcl_gym.kernels.geometry import nearest_share, norm, on_same_level, set_heading, speed_of, to_frame
from olcl_gym.kernels.jit import inline, kernel, narrow
from olcl_gym.kernels.records import STATE
from olcl_gym.kernels.routes import HALF_LANE, follow_route, join_route, lane_cost
from olcl_gym.scenarios.layout.parts import ROUTE_POINT, WAYPOINT, Layout, Mission, SharedScene
from olcl_gym.scenarios.layout.stops import find_stops
from olcl_gym.scenarios.scenario import RoadMap, Scenario, Tracks
from olcl_gym.scenarios.simplify import simplify

SHORTEST_SEGMENT, LONGEST_SEGMENT = 0.01, 20.0  # m
PARKED_WITHIN = 1.0  # m: a track that moves less than this only jitters
LOOK_STRIDE = 3.0  # m between the waypoints that look-ahead visits
LEEWAY_SPAN = 8  # m along the route over which an offset of the log is allowed to the ego too
LIMIT_STRIDE = 10  # m of route that share one look at the speed limit

_LAYER_OF_KIND = np.full(256, 3)  # the order in which segments are stored; 3 is left out
_LAYER_OF_KIND[list(EDGES)], _LAYER_OF_KIND[list(CAR_LANES)], _LAYER_OF_KIND[FeatureKind.CROSSWALK] = range(3)


def lay_out(scenario: Scenario, live: bool = False, version_1: bool = False) -> Layout:
    """A scenario's arrays, which share no memory with it. `sim.prepare.prepare` explains the flags."""
    tracks, road_map, start = scenario.tracks, simplify(scenario.road_map), scenario.start_step
    log, objects = lay_out_tracks(tracks)
    ids = [name.encode(errors="replace") for name in tracks.ids]
    shared = SharedScene(
        origin=np.array(scenario.origin),
        id_text=np.frombuffer(bytearray().join(ids), np.uint8),
        id_starts=np.cumsum([0, *map(len, ids)], dtype=np.int32),
        speed_limits=np.array(road_map.speed_limits),
        light_points=np.array(scenario.lights.stop_points, order="C"),
        light_states=np.array(scenario.lights.states, order="C"),
        **objects,
        **_cut_into_segments(road_map),
    )
    shared = dataclasses.replace(shared, waypoints=shared.waypoints[: trace_paths(shared)].copy())

    route = _sample_route(scenario.route.points)
    _find_speed_limits(shared, route, version_1)
    stops, stop_lines = find_stops(road_map, scenario.lights, route, live)
    log_end = start if live else int(np.argmin(np.append(tracks.valid[0], False))) - 1
    mission = Mission(
        log=log,
        log_arcs=np.zeros(len(log), np.float32),
        own_start=start,
        log_end=log_end,
        last_step=len(log) - 1 if live else log_end,
        live=live,
        version_1=version_1,
        route=route,
        leeway=np.zeros(len(route), np.float32),
        stops=stops,
        stop_lines=stop_lines,
    )
    place_log_on_route(mission)
    if live:
        mission.log_arcs[start + 1 :] = len(route) - 1 - PAST_GOAL
    return Layout(shared, mission)


def lay_out_tracks(tracks: Tracks) -> tuple[Array, dict]:
    """The ego's log, and the arrays of the others."""
    count, steps = tracks.valid.shape
    log, frame_starts = (
        np.zeros(steps, STATE),
        np.append(0, np.cumsum(np.count_nonzero(tracks.valid[1:], axis=0))),
    )
    arrays = {
        "states": np.empty(frame_starts[-1], STATE),
        "frame_starts": frame_starts,
        "state_at": np.full((count, steps), -1, np.int32),
        "waypoints": np.empty(frame_starts[-1], WAYPOINT),
        "path_starts": np.zeros(count + 1, np.int64),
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
    _fill_states(columns, log, arrays["states"], frame_starts.copy(), arrays["state_at"])
    return log, arrays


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
    count = _cut(points, starts, features, np.empty((6, 0), np.float32), np.empty(0, np.int32))
    segments, owners = np.empty((6, count), np.float32), np.empty(count, np.int32)
    _cut(points, starts, features, segments, owners)
    edges_end, lanes_end = np.searchsorted(layers[owners], [1, 2]).tolist()
    digest = hashlib.sha256(segments.tobytes() + f"{edges_end} {lanes_end}".encode()).digest()
    return {
        "segments": segments,
        "segment_features": owners,
        "edges_end": edges_end,
        "lanes_end": lanes_end,
        "map_key": int.from_bytes(digest[:8], signed=True),
    }


@kernel
def _cut(points: Array, starts: Array, features: Array, segments: Array, owners: Array) -> int:
    """Count the segments of these features, and write them if there is room."""
    count = 0
    for feature in features:
        for index in range(starts[feature], starts[feature + 1] - 1):
            length = norm(points[index + 1, 0] - points[index, 0], points[index + 1, 1] - points[index, 1])
            pieces = math.ceil((length - SHORTEST_SEGMENT) / LONGEST_SEGMENT)
            for piece in range(pieces if len(owners) else 0):
                owners[count + piece] = feature
                for axis in range(3):
                    first, span = points[index, axis], points[index + 1, axis] - points[index, axis]
                    segments[axis, count + piece] = first + piece / pieces * span
                    segments[3 + axis, count + piece] = first + (piece + 1) / pieces * span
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
def _find_speed_limits(scene: SharedScene, route: Array, version_1: bool) -> None:
    """Give each route point the limit of the last lane that the route was in."""
    limit, segments = math.nan, scene.segments
    for place in range(len(route)):
        point, least = route[place], math.inf
        # Where two lanes meet, the one ahead counts. Version 1 took the one nearer to a 4 m cell's centre.
        lean_x, lean_y = (2 - point.x % 4, 2 - point.y % 4) if version_1 else (point.cos, point.sin)
        at_x, at_y = narrow(point.x + 1e-3 * lean_x), narrow(point.y + 1e-3 * lean_y)
        for index in range(scene.edges_end, scene.lanes_end if place % LIMIT_STRIDE == 0 else 0):
            x, y = at_x - segments[0, index], at_y - segments[1, index]
            dx, dy = segments[3, index] - segments[0, index], segments[4, index] - segments[1, index]
            if abs(x) + abs(y) > abs(dx) + abs(dy) + 3 * HALF_LANE:
                continue
            share, squared = nearest_share(x, y, dx, dy)
            rise = segments[2, index] + share * (segments[5, index] - segments[2, index]) - point.z
            # A lane on another level serves only where the map's heights do not match the route's.
            cost = lane_cost(x, y, dx, dy, point.cos, point.sin) + (
                0.0 if on_same_level(rise, 2 * HALF_LANE) else 100.0
            )
            if squared < (2 * HALF_LANE) ** 2 and cost < least:
                least, limit = cost, scene.speed_limits[scene.segment_features[index]]
        point.speed_limit = limit


@kernel
def place_log_on_route(mission: Mission) -> None:
    """Follow the log along the route from the scenario's start, onwards and then back."""
    route, start = mission.route, min(mission.own_start, mission.log_end)
    for direction, end in (1, len(mission.log)), (-1, HISTORY - 1):
        arc = join_route(route, mission.log[start])
        for step in range(start, end, direction):
            arc, offset = follow_route(route, arc, mission.log[min(step, mission.log_end)])
            mission.log_arcs[step] = arc
            for index in range(max(int(arc) - LEEWAY_SPAN, 0), min(int(arc) + LEEWAY_SPAN + 1, len(route))):
                mission.leeway[index] = max(mission.leeway[index], abs(offset))


@kernel
def trace_paths(scene: SharedScene) -> int:
    """Write the waypoints of all who can react, and return how many there are."""
    for track in range(len(scene.state_at)):
        scene.path_starts[track + 1] = _trace_path(scene, track, scene.path_starts[track])
    return scene.path_starts[-1]


@inline
def _trace_path(scene: SharedScene, track: int, first: int) -> int:
    """Write a track's waypoints from index `first`, if it can react. Returns where they end."""
    waypoints, end, forward, arc = scene.waypoints, first, 0.0, 0.0
    for step in range(scene.state_at.shape[1]):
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
