"""`Scenario` to Waymax's `SimulatorState`, and back."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from waymax import datatypes

from olcl_gym.conventions import HISTORY, Array, LightState
from olcl_gym.errors import ScenarioError, SettingsError
from olcl_gym.kernels.polylines import arc_lengths
from olcl_gym.scenarios.assemble import assemble
from olcl_gym.scenarios.readers.sightings import lights_from_sightings
from olcl_gym.scenarios.readers.womd_example import sampled_map
from olcl_gym.scenarios.scenario import Lights, RoadMap, Route, Scenario, Tracks
from olcl_gym.scenarios.segments import Segments, segments_of
from olcl_gym.waymax_state.tables import relevant_tracks

# Waymax measures to the nearest point, so lines with longer gaps than WOMD's are filled in.
WIDEST_GAP, SPACING = 1.5, 0.5  # m


def to_state(
    scenario: Scenario,
    max_objects: int | None = None,
    max_points: int | None = None,
    max_lights: int | None = None,
    max_path_points: int | None = None,
) -> datatypes.SimulatorState:
    """The scenario as Waymax's loader would give it: NumPy arrays at step 0, ready for `env.reset`.

    Coordinates are the scenario's, relative to its `origin`, and the ego is object 0. The route is the one
    SDC path. A size that is given is met by padding, or by keeping what is nearest to the ego's drive.
    """
    sizes = (max_objects, max_points, max_lights, max_path_points)
    if any(size is not None and size < 1 for size in sizes):
        raise SettingsError(f"The sizes of a Waymax state must be at least 1, not {sizes}.")
    tracks = scenario.tracks
    kept = relevant_tracks(tracks, max_objects or len(tracks.ids))
    log = padded(_trajectory(tracks, kept), max_objects)
    points, lights = road_points(scenario.road_map), _traffic_lights(scenario.lights)
    return datatypes.SimulatorState(
        log_trajectory=log,
        sim_trajectory=jax.tree.map(lambda part: part * (np.arange(part.shape[1]) == 0), log),
        object_metadata=padded(_metadata(tracks, kept), max_objects),
        roadgraph_points=_nearest(points, points.x, points.y, tracks, max_points),
        log_traffic_light=_nearest(lights, lights.x[:, 0], lights.y[:, 0], tracks, max_lights),
        sdc_paths=route_path(scenario.route, max_path_points),
        timestep=np.zeros((), np.int32),
    )


def from_state(state: datatypes.SimulatorState, ids: Sequence[str]) -> list[Scenario]:
    """The logs of a Waymax state as scenarios, one for each of its batch, in row-major order.

    Args:
        state: With or without batch dimensions.
        ids: A name for each scene, since Waymax's state holds none.
    """
    state, ids = jax.device_get(state), [ids] if isinstance(ids, str) else list(ids)
    places = list(np.ndindex(state.shape))
    if len(ids) != len(places):
        raise SettingsError(
            f"This state holds {len(places)} scenes, so it needs as many ids, not {len(ids)}."
        )
    scenarios = []
    for id, place in zip(ids, places, strict=True):
        try:
            scenarios.append(
                _scenario(id, jax.tree.map(lambda part, at=place: part[at], state.replace(timestep=None)))
            )
        except ScenarioError as error:
            raise ScenarioError(f"Waymax state {id!r}: {error}") from None
    return scenarios


def road_points(road_map: RoadMap) -> datatypes.RoadgraphPoints:
    """The map's points in order, each with the direction to the next of its feature, or zero."""
    xyz, directions, features = _sampled(segments_of(road_map), road_map.points[road_map.starts[1:] - 1])
    return datatypes.RoadgraphPoints(
        **dict(zip(("x", "y", "z", "dir_x", "dir_y", "dir_z"), [*xyz.T, *directions.T], strict=True)),
        types=road_map.kinds[features].astype(np.int32),
        ids=_numbers(road_map.ids.tolist())[features],
        valid=np.ones(len(xyz), bool),
    )


def route_path(route: Route, size: int | None = None) -> datatypes.Paths:
    """The route as one on-route path, padded or cut to `size` points."""
    segments = Segments(np.zeros(len(route.points) - 1, int), route.points[:-1], route.points[1:])
    xyz = _sampled(segments, route.points[-1:])[0][:size]
    arcs = arc_lengths(xyz).astype(np.float32)
    columns = dict(zip("xyz", xyz.T, strict=True), arc_length=arcs)
    columns |= {"ids": np.zeros(len(xyz), np.int32), "valid": np.ones(len(xyz), bool)}
    parts = {name: part[None] for name, part in padded(columns, size).items()}
    return datatypes.Paths(on_route=np.ones((1, 1), bool), **parts)


def mean_sizes(tracks: Tracks) -> Array:
    """(N, 3) m. Waymax's loader gives each object its mean size, since Waymax's step never updates one."""
    return tracks.size.sum(axis=1, dtype=np.float64) / np.maximum(tracks.valid.sum(axis=1), 1)[:, None]


def _sampled(segments: Segments, last_points: Array) -> tuple[Array, Array, Array]:
    """Each feature's points with wide gaps filled, their directions, and the feature of each."""
    lengths = segments.lengths
    pieces = np.where(lengths > WIDEST_GAP, np.round(lengths / SPACING), 1).astype(np.int64)
    features, starts, ends = segments.split(pieces)
    spans = np.concatenate([ends - starts, np.zeros_like(last_points)])
    directions = spans / np.maximum(np.linalg.norm(spans, axis=1, keepdims=True), 1e-9)
    features = np.append(features, np.arange(len(last_points)))
    order = np.argsort(features, kind="stable")
    return np.concatenate([starts, last_points])[order], directions[order], features[order]


def _trajectory(tracks: Tracks, kept: Array) -> datatypes.Trajectory:
    valid = tracks.valid[kept]
    columns = [*np.moveaxis(tracks.position[kept], -1, 0), *np.moveaxis(tracks.velocity[kept], -1, 0)]
    columns += [tracks.heading[kept]]
    times = np.arange(valid.shape[1], dtype=np.int32) * datatypes.TIMESTEP_MICROS_INTERVAL
    return datatypes.Trajectory(
        valid=valid,
        timestamp_micros=np.where(valid, times, -1),
        **{
            name: np.where(valid, column, -1)
            for name, column in zip(("x", "y", "z", "vel_x", "vel_y", "yaw"), columns, strict=True)
        },
        **{
            name: np.broadcast_to(size[:, None], valid.shape).astype(np.float32)
            for name, size in zip(("length", "width", "height"), mean_sizes(tracks)[kept].T, strict=True)
        },
    )


def _metadata(tracks: Tracks, kept: Array) -> datatypes.ObjectMetadata:
    return datatypes.ObjectMetadata(
        ids=_numbers(tracks.ids)[kept],
        object_types=tracks.kinds[kept].astype(np.int32),
        is_sdc=kept == 0,
        is_modeled=tracks.scored[kept],
        is_valid=np.ones(len(kept), bool),
        objects_of_interest=np.zeros(len(kept), bool),
        is_controlled=np.zeros(len(kept), bool),
    )


def _traffic_lights(lights: Lights) -> datatypes.TrafficLights:
    states = lights.states.T.astype(np.int32)
    x, y, z, lanes = (
        np.repeat(column[:, None], states.shape[1], axis=1)
        for column in (*lights.stop_points.T, lights.lane_ids.astype(np.int32))
    )
    return datatypes.TrafficLights(
        x=x, y=y, z=z, state=states, lane_ids=lanes, valid=states != LightState.UNKNOWN
    )


def _numbers(ids: Sequence[Any]) -> Array:
    """The source's ids if all fit Waymax's 32-bit integers, and otherwise their places."""
    fit = all(str(id).isdecimal() and int(id) < 2**31 for id in ids)
    return np.array([int(id) for id in ids] if fit else range(len(ids)), np.int32)


def _nearest(parts: Any, x: Array, y: Array, tracks: Tracks, size: int | None) -> Any:
    """Exactly `size` entries, in their order: padded, or those nearest to the ego's logged drive."""
    if size is not None and len(x) > size:
        path = tracks.position[0, HISTORY:][tracks.valid[0, HISTORY:]][::10]
        closest = np.min([np.hypot(x - at[0], y - at[1]) for at in path], axis=0)
        kept = np.sort(np.argpartition(closest, size)[:size])
        return jax.tree.map(lambda part: part[kept], parts)
    return padded(parts, size)


def padded(parts: Any, size: int | None) -> Any:
    """Lengthen the first axis of each array with Waymax's invalid values. It needs at least one entry."""

    def pad(part: Array) -> Array:
        shape = (max((size or 1) - len(part), 0), *part.shape[1:])
        return np.concatenate([part, np.full(shape, False if part.dtype == bool else -1, part.dtype)])

    return jax.tree.map(pad, parts)


def _scenario(id: str, state: datatypes.SimulatorState) -> Scenario:
    log, metadata, points = state.log_trajectory, state.object_metadata, state.roadgraph_points
    if not metadata.is_sdc.any():
        raise ScenarioError("there is no ego: no object has is_sdc set. A low max_num_objects can cut it off")
    used = log.valid.any(axis=1) | metadata.is_sdc

    def columns(parts: Any, *names: str) -> Array:
        return np.stack([parts[name] for name in names], axis=-1)

    tracks = Tracks(
        tuple(map(str, metadata.ids[used].tolist())),
        metadata.object_types[used],
        position=columns(log, "x", "y", "z")[used],
        heading=log.yaw[used],
        velocity=columns(log, "vel_x", "vel_y")[used],
        size=columns(log, "length", "width", "height")[used],
        valid=log.valid[used],
        scored=metadata.is_modeled[used],
    )
    if points is None:
        road_map = sampled_map(np.empty((0, 3)), *np.empty((3, 0), int))
    else:
        road_map = sampled_map(columns(points, *"xyz"), points.ids, points.types, points.valid)
    lamps = state.log_traffic_light
    seen = tuple(lamps.valid.T.nonzero()[::-1])  # in order of time
    lights = lights_from_sightings(
        log.num_timesteps, seen[1], lamps.lane_ids[seen], lamps.state[seen], columns(lamps, *"xyz")[seen]
    )
    paths = []
    if (offered := state.sdc_paths) is not None:
        xyz = columns(offered, *"xyz")
        paths = [xyz[path, offered.valid[path]] for path in np.flatnonzero(offered.on_route)]
    return assemble(id, tracks, road_map, lights, ego=int(metadata.is_sdc[used].argmax()), paths=paths)
