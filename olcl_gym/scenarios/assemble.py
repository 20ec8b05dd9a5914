"""The last steps of every reader: from arrays as a file holds them to a checked `Scenario`."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from olcl_gym.conventions import LANES, POLYGONS, START_STEP, Array, FeatureKind, LightState, ObjectKind
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.check import check_ego, check_scenario, check_world
from olcl_gym.scenarios.route import derive_route, supplied_route
from olcl_gym.scenarios.scenario import Lights, RoadMap, Scenario, Tracks
from olcl_gym.scenarios.tags import derive_tags

TYPICAL_SIZES = {
    ObjectKind.VEHICLE: (4.5, 2.0, 1.6),
    ObjectKind.PEDESTRIAN: (0.8, 0.8, 1.8),
    ObjectKind.CYCLIST: (1.8, 0.8, 1.8),
    ObjectKind.OTHER: (0.4, 0.4, 0.8),
}
MPH = 0.44704  # m/s


def assemble(
    id: str,
    tracks: Tracks,
    road_map: RoadMap,
    lights: Lights,
    *,
    ego: int = 0,
    route: ArrayLike | None = None,
    paths: Sequence[Array] = (),
    tags: Sequence[str] = (),
    origin: ArrayLike | None = None,
) -> Scenario:
    """Recentre, tidy and check a scene, and give it a route and tags.

    Args:
        id: The scene's name.
        tracks: In the source's coordinates and any numeric types. Headings may be unwrapped, and invalid
            slots may hold anything.
        road_map: In the same coordinates, as `stack_map` returns it.
        lights: In the same coordinates.
        ego: The ego's index among the tracks. It moves to the front; the others keep their order.
        route: (R, 3) points to use as the route. Without them, a route is derived.
        paths: (n, 3) paths that the data set offers for the ego. The one that the ego drove is used.
        tags: Added to the tags that are derived from the log.
        origin: Subtracted from all coordinates. By default, the ego's position at step 10.

    Raises:
        ScenarioError: if the scene cannot be driven.
    """
    if not 0 <= ego < len(tracks.ids):
        raise ScenarioError(
            f"there is no ego: its index is {ego}, and the scene has {len(tracks.ids)} tracks"
        )
    check_ego(np.asarray(tracks.valid[ego], bool))
    centre = np.array(tracks.position[ego, START_STEP] if origin is None else origin, np.float64)
    if not np.isfinite(centre).all():
        raise ScenarioError(f"the ego's position at step {START_STEP} is NaN or infinite")
    with np.errstate(all="ignore"):  # the check names whatever overflows
        tracks = _tidy_tracks(tracks, ego, centre)
        road_map = dataclasses.replace(road_map, points=_recentred(road_map.points, centre))
        lights = Lights(
            np.array(lights.lane_ids, np.int64),
            _recentred(lights.stop_points, centre),
            known_codes(lights.states, LightState, LightState.UNKNOWN),
        )
        check_world(tracks, road_map, lights)
        if route is None:
            course = derive_route(tracks, road_map, [_recentred(path, centre) for path in paths])
        else:
            course = supplied_route(tracks, road_map, _recentred(route, centre))
    tags = tuple(dict.fromkeys([*tags, *derive_tags(tracks, road_map, lights, course)]))
    scenario = Scenario(id, tracks, road_map, lights, course.route, centre, tags)
    check_scenario(scenario)
    return scenario


def stack_map(
    points: Array,
    counts: ArrayLike,
    kinds: ArrayLike,
    ids: ArrayLike,
    speed_limits: ArrayLike = np.nan,
    links: ArrayLike = (),
) -> RoadMap:
    """A map for `assemble`, with polygons closed and without what cannot be used.

    That is features without points or of an unknown kind, and links to lanes that the map lacks.

    Args:
        points: (P, 3) all features' points, end to end.
        counts: (F,) how many points each feature has.
        kinds: (F,) FeatureKind codes.
        ids: (F,) whole numbers.
        speed_limits: (F,) m/s, 0 or NaN where unknown.
        links: (C, 2) ids: a lane and one that follows it, or a stop sign and a lane that it controls.
    """
    counts, kinds, ids = (np.asarray(column, np.int64) for column in (counts, kinds, ids))
    links = np.asarray(links, np.int64).reshape(-1, 2)
    limits.check_map_size(len(counts), len(points), len(links))
    usable = (counts > 0) & np.isin(kinds, list(FeatureKind))
    speed_limits = np.broadcast_to(np.asarray(speed_limits, np.float64), len(counts))[usable]
    if not usable.all():
        points = points[np.repeat(usable, counts)]
    counts, kinds, ids = counts[usable], kinds[usable], ids[usable]
    ends = np.cumsum(counts)
    firsts = points[ends - counts]
    open_ring = np.isin(kinds, POLYGONS) & (firsts != points[ends - 1]).any(axis=1)
    order = np.insert(np.arange(len(points)), ends[open_ring], (ends - counts)[open_ring])
    is_lane = np.isin(kinds, LANES)
    return RoadMap(
        points.take(order, axis=0),
        np.append(0, np.cumsum(counts + open_ring)).astype(np.int32),
        kinds.astype(np.uint8),
        ids,
        np.where(is_lane & (speed_limits > 0), speed_limits, np.nan).astype(np.float32),
        _link_indices(links, ids, is_lane, is_lane),
        _link_indices(links, ids, kinds == FeatureKind.STOP_SIGN, is_lane),
    )


def join_lines(lines: Sequence[Array]) -> tuple[Array, list[int]]:
    """The `points` and `counts` that `stack_map` takes, from one (n, 3) array for each feature."""
    counts = [len(line) for line in lines]
    limits.check_map_size(len(counts), sum(counts), 0)
    return np.concatenate([np.empty((0, 3), np.float32), *lines]), counts


def known_codes(codes: ArrayLike, known: type[ObjectKind | LightState], default: int) -> Array:
    """Codes as uint8, with `default` for those that are not members of `known`."""
    return np.where(np.isin(codes, list(known)), codes, default).astype(np.uint8, order="C")


def _link_indices(links: Array, ids: Array, sources: Array, targets: Array) -> Array:
    """The links that lead from one of `sources` to one of `targets`, as feature indices."""
    links = links[np.isin(links[:, 0], ids[sources]) & np.isin(links[:, 1], ids[targets])]
    indices = np.empty(links.shape, np.int32)
    for column, among in enumerate((sources, targets)):
        features = np.flatnonzero(among)
        features = features[np.argsort(ids[features], kind="stable")]
        indices[:, column] = features[np.searchsorted(ids[features], links[:, column])]
    return indices


def _recentred(points: ArrayLike, origin: Array) -> Array:
    return (np.asarray(points) - origin).astype(np.float32, order="C")


def _tidy_tracks(tracks: Tracks, ego: int, origin: Array) -> Tracks:
    order = [ego, *range(ego), *range(ego + 1, len(tracks.ids))]
    valid = np.asarray(tracks.valid, bool).take(order, axis=0)

    def tidy(values: Array) -> Array:
        values = np.asarray(values, np.float32).take(order, axis=0)
        values[~valid] = 0
        return values

    heading = np.asarray(tracks.heading, np.float64)
    scored = np.asarray(tracks.scored, bool)[order]
    scored[0] = True
    return Tracks(
        tuple(tracks.ids[index] for index in order),
        known_codes(tracks.kinds, ObjectKind, ObjectKind.OTHER)[order],
        tidy(_recentred(tracks.position, origin)),
        tidy(heading - 2 * np.pi * np.round(heading / (2 * np.pi))),
        tidy(tracks.velocity),
        tidy(tracks.size),
        valid,
        scored,
    )
