"""The last steps of every reader: from arrays as a file holds them to a checked `Scenario`."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from olcl_gym.conventions import LANES, POLYGONS, START_STEP, Array, FeatureKind, LightState, ObjectKind
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.check import check_ego, check_scenario, check_world
from olcl_gym.scenarios.mending import mend_tracks
from olcl_gym.scenarios.readers.formats import READING_AS
from olcl_gym.scenarios.route import Course, derive_route, supplied_route
from olcl_gym.scenarios.scenario import Lights, Polylines, RoadMap, Scenario, StaticKind, Tracks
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
    start_step: int = START_STEP,
    mend: bool = True,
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
        origin: Subtracted from all coordinates. By default, the ego's position at the start step.
        start_step: The step at which a policy takes over, 10 or later.
        mend: Whether to repair the ends of tracks whose velocities contradict their positions.

    Raises:
        ScenarioError: if the scene cannot be driven.
    """
    if not 0 <= ego < len(tracks.ids):
        raise ScenarioError(
            f"there is no ego: its index is {ego}, and the scene has {len(tracks.ids)} tracks"
        )
    check_ego(np.asarray(tracks.valid[ego], bool), start_step)
    centre = np.array(tracks.position[ego, start_step] if origin is None else origin, np.float64)
    if not np.isfinite(centre).all():
        raise ScenarioError(f"the ego's position at step {start_step} is NaN or infinite")
    with np.errstate(all="ignore"):  # values that overflow are reported by the check below
        tracks = _tidy_tracks(tracks, ego, centre)
        road_map = _recentred_map(road_map, centre)
        lights = Lights(
            np.array(lights.lane_ids, np.int64),
            _recentred(lights.stop_points, centre),
            known_codes(lights.states, LightState, LightState.UNKNOWN),
        )
        check_world(tracks, road_map, lights, start_step)
        if mend and READING_AS.get() > 1:
            tracks = mend_tracks(tracks)
        if route is None:
            course = derive_route(tracks, road_map, [_recentred(path, centre) for path in paths])
        else:
            course = supplied_route(tracks, road_map, _recentred(route, centre))
    tags = tuple(dict.fromkeys([*tags, *_logged_tags(tracks, road_map, lights, course, start_step)]))
    scenario = Scenario(id, tracks, road_map, lights, course.route, centre, tags, int(start_step))
    check_scenario(scenario)
    return scenario


def mended(scenario: Scenario) -> Scenario:
    """Give a checked scene that version 1 of the readers made the repairs that `assemble` now makes."""
    tracks = mend_tracks(scenario.tracks)
    if tracks is scenario.tracks:
        return scenario
    roads, lights, start_step = scenario.road_map, scenario.lights, scenario.start_step
    before, after = derive_route(scenario.tracks, roads), derive_route(tracks, roads)
    outdated = _logged_tags(scenario.tracks, roads, lights, before, start_step)
    tags = [tag for tag in scenario.tags if tag not in outdated]
    tags += _logged_tags(tracks, roads, lights, after, start_step)
    return dataclasses.replace(scenario, tracks=tracks, tags=tuple(dict.fromkeys(tags)))


def stack_map(
    points: Array,
    counts: ArrayLike,
    kinds: ArrayLike,
    ids: ArrayLike,
    speed_limits: ArrayLike = np.nan,
    links: ArrayLike = (),
    *,
    neighbours: tuple[ArrayLike, ArrayLike] | None = None,
    borders: tuple[Sequence[Array], Sequence[Array]] | None = None,
    in_junction: ArrayLike | None = None,
    drivable_areas: Sequence[Array] | None = None,
) -> RoadMap:
    """Build a map for `assemble`. Leave out the keyword arguments that the source does not have.

    Polygons are closed. Features without points or of an unknown kind are dropped, and so are links to lanes
    that the map lacks.

    Args:
        points: (P, 3) all features' points, end to end.
        counts: (F,) how many points each feature has.
        kinds: (F,) FeatureKind codes.
        ids: (F,) whole numbers.
        speed_limits: (F,) m/s, 0 or NaN where unknown.
        links: (C, 2) ids: a lane and one that follows it, or a stop sign and a lane that it controls.
        neighbours: Left and right (K, 2) ids: a lane, and one beside it that goes the same way.
        borders: Left and right lists of F (n, 3) lines in the direction of travel, empty where unknown.
        in_junction: (F,) whether each feature is a lane that leads through a junction.
        drivable_areas: (n, 3) rings with the road on their left: outlines anticlockwise, holes clockwise.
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
    details: dict = {}
    for side, name in enumerate(("left", "right")):
        if neighbours is not None:
            pairs = np.asarray(neighbours[side], np.int64).reshape(-1, 2)
            details[f"{name}_neighbours"] = _link_indices(pairs, ids, is_lane, is_lane)
        if borders is not None:
            details[f"{name}_borders"] = Polylines.join(list(itertools.compress(borders[side], usable)))
    if in_junction is not None:
        details["in_junction"] = np.asarray(in_junction, bool)[usable]
    if drivable_areas is not None:
        details["drivable_areas"] = Polylines.join([_closed(ring) for ring in drivable_areas])
    return RoadMap(
        points.take(order, axis=0),
        np.append(0, np.cumsum(counts + open_ring)).astype(np.int32),
        kinds.astype(np.uint8),
        ids,
        np.where(is_lane & (speed_limits > 0), speed_limits, np.nan).astype(np.float32),
        _link_indices(links, ids, is_lane, is_lane),
        _link_indices(links, ids, kinds == FeatureKind.STOP_SIGN, is_lane),
        **details,
    )


def join_lines(lines: Sequence[Array]) -> tuple[Array, list[int]]:
    """The `points` and `counts` that `stack_map` takes, from one (n, 3) array for each feature."""
    counts = [len(line) for line in lines]
    limits.check_map_size(len(counts), sum(counts), 0)
    return np.concatenate([np.empty((0, 3), np.float32), *lines]), counts


def cut_log(tracks: Tracks, lights: Lights, steps: slice) -> tuple[Tracks, Lights]:
    """Views of the tracks and the lights at some steps only."""
    names = ("position", "heading", "velocity", "size", "valid")
    tracks = dataclasses.replace(tracks, **{name: getattr(tracks, name)[:, steps] for name in names})
    if tracks.ego_acceleration is not None:
        tracks = dataclasses.replace(tracks, ego_acceleration=tracks.ego_acceleration[steps])
    return tracks, dataclasses.replace(lights, states=lights.states[steps])


def known_codes(codes: ArrayLike, known: type[ObjectKind | LightState | StaticKind], default: int) -> Array:
    """Codes as uint8, with `default` for those that are not members of `known`."""
    return np.where(np.isin(codes, list(known)), codes, default).astype(np.uint8, order="C")


def _closed(ring: Array) -> Array:
    return ring if np.array_equal(ring[:1], ring[-1:]) else np.concatenate([ring, ring[:1]])


def _logged_tags(tracks: Tracks, road_map: RoadMap, lights: Lights, course: Course, start: int) -> list[str]:
    """The tags that the log earns from `start` on. `derive_tags` expects exactly a second of history."""
    tracks, lights = cut_log(tracks, lights, slice(start - START_STEP, None))
    return derive_tags(tracks, road_map, lights, course)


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


def _recentred_map(road_map: RoadMap, origin: Array) -> RoadMap:
    moved: dict = {
        name: Polylines(_recentred(lines.points, origin), lines.starts)
        for name, lines in vars(road_map).items()
        if isinstance(lines, Polylines)
    }
    return dataclasses.replace(road_map, points=_recentred(road_map.points, origin), **moved)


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
    static_kinds = tracks.static_kinds
    return Tracks(
        tuple(tracks.ids[index] for index in order),
        known_codes(tracks.kinds, ObjectKind, ObjectKind.OTHER)[order],
        tidy(_recentred(tracks.position, origin)),
        tidy(heading - 2 * np.pi * np.round(heading / (2 * np.pi))),
        tidy(tracks.velocity),
        tidy(tracks.size),
        valid,
        scored,
        None if static_kinds is None else known_codes(static_kinds, StaticKind, StaticKind.GENERIC)[order],
        None if ego or tracks.ego_acceleration is None else np.array(tracks.ego_acceleration, np.float32),
    )
