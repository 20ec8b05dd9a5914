"""Make a `Scenario` of an excerpt of a log and the part of the city around it."""

import numpy as np
import shapely

from olcl_gym.conventions import DT, REAR_AXLE, Array, FeatureKind, ObjectKind
from olcl_gym.errors import ScenarioError
from olcl_gym.kernels.polylines import arc_lengths, resample, unit_vectors
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.assemble import assemble, stack_map
from olcl_gym.scenarios.outlines import NO_BORDER
from olcl_gym.scenarios.readers.formats import Names
from olcl_gym.scenarios.readers.nuplan.centre_line import centre_line
from olcl_gym.scenarios.readers.nuplan.city import NONE, City, rows_of
from olcl_gym.scenarios.readers.nuplan.excerpt import Excerpt, rotated
from olcl_gym.scenarios.readers.rings import oriented_rings, without_sides
from olcl_gym.scenarios.readers.sightings import lights_from_sightings
from olcl_gym.scenarios.scenario import Lights, RoadMap, Scenario, StaticKind, Tracks

EGO_SIZE = (5.176, 2.297, 1.777)  # m: the Chrysler Pacifica that recorded every log
_MARGIN = 100.0  # m of map around the route and the log
_WITHOUT_ROUTE = 250.0  # m of map around the log where there is no logged route to follow
_NAVSIM_MAPPED = 300.0  # m of a NAVSIM scene's route, which may run on for kilometres, that get a map
_GRID = 25.0  # m: the map is cut along these lines, so that its extent says little about the log
_EGO = (ObjectKind.VEHICLE, StaticKind.NONE)
_GENERIC = (ObjectKind.OTHER, StaticKind.GENERIC)
_CATEGORIES = Names(
    {
        "vehicle": _EGO,
        "pedestrian": (ObjectKind.PEDESTRIAN, StaticKind.NONE),
        "bicycle": (ObjectKind.CYCLIST, StaticKind.NONE),
        "traffic_cone": (ObjectKind.OTHER, StaticKind.CONE),
        "barrier": (ObjectKind.OTHER, StaticKind.BARRIER),
        "czone_sign": (ObjectKind.OTHER, StaticKind.SIGN),
    }
)


def nuplan_scenario(token: str, excerpt: Excerpt, city: City, navsim: bool) -> Scenario:
    """The scene, on flat ground: nuPlan's maps have no heights, and its scores use none."""
    if not np.isfinite(excerpt.ego).all():
        raise ScenarioError("the ego's pose or velocity is incomplete, NaN or infinite")
    limits.at_most(round(arc_lengths(excerpt.ego)[-1]), round(limits.MAX_DRIVE), "m that the ego drives")
    try:
        if not len(city.block_tree.query(shapely.box(*_bounds(excerpt.ego[:, :2], _WITHOUT_ROUTE)))):
            raise ScenarioError(f"the ego is nowhere near a road of the map {excerpt.map_name}")
        route = centre_line(city, excerpt, navsim)
        if route is None:
            bounds = _bounds(excerpt.ego[:, :2], _WITHOUT_ROUTE)
        else:
            mapped = resample(route, np.linspace(0, _NAVSIM_MAPPED, 30)) if navsim else route
            bounds = _bounds(np.vstack([excerpt.ego[:, :2], mapped]), _MARGIN)
        road_map = _road_map(city, bounds, navsim)
    except shapely.errors.ShapelyError as error:
        raise ScenarioError(
            f"a geometry of the map {excerpt.map_name} is damaged ({error!s:.200})"
        ) from error
    return assemble(
        token,
        _tracks(excerpt),
        road_map,
        _lights(excerpt, road_map, city.lane_ids[city.has_light]),
        route=None if route is None else _on_the_ground(route),
        tags=excerpt.types,
        start_step=excerpt.start_step,
        mend=False,
    )


def _tracks(excerpt: Excerpt) -> Tracks:
    ego, boxes = excerpt.ego, excerpt.boxes
    kinds, static_kinds = np.array([_EGO, *(_CATEGORIES.get(name, _GENERIC) for name in boxes.categories)]).T
    shape = len(kinds), len(ego)
    valid, position, heading = np.zeros(shape, bool), np.zeros((*shape, 3)), np.zeros(shape)
    velocity, size = np.zeros((*shape, 2), np.float32), np.zeros((*shape, 3), np.float32)
    seen = boxes.tracks + 1, boxes.steps
    valid[seen], heading[seen], size[seen] = True, boxes.values[:, 2], boxes.values[:, 5:]
    position[seen] = np.column_stack([boxes.values[:, :2], boxes.values[:, 7] / 2])
    velocity[seen] = np.where((kinds[seen[0]] == ObjectKind.OTHER)[:, None], 0, boxes.values[:, 3:5])
    # Where a velocity was not estimated, the last step's motion stands in for it.
    track, step = (index[np.isnan(velocity[seen]).any(axis=1)] for index in seen)
    before = np.where(valid[track, np.maximum(step - 1, 0)], np.maximum(step - 1, 0), step)
    velocity[track, step] = (position[track, step, :2] - position[track, before, :2]) / DT

    # The centre of a turning car moves sideways, though its rear axle does not.
    turns = np.diff(np.unwrap(ego[:, 2]))
    swing = np.append(turns[0], turns) / DT * REAR_AXLE
    valid[0], heading[0], size[0] = True, ego[:, 2], EGO_SIZE
    position[0, :, :2], position[0, :, 2] = ego[:, :2] + REAR_AXLE * unit_vectors(ego[:, 2]), EGO_SIZE[2] / 2
    velocity[0] = rotated(np.column_stack([ego[:, 3], ego[:, 4] + swing]), ego[:, 2])
    scored = np.zeros(len(kinds), bool)
    return Tracks(
        ("ego", *boxes.ids), kinds, position, heading, velocity, size, valid, scored, static_kinds, ego[:, 5]
    )


def _lights(excerpt: Excerpt, road_map: RoadMap, signalled: Array) -> Lights:
    """The lights of the connectors on this part of the map. Each stands at its connector's start."""
    # A light that the log never reports is still there, and unknown.
    unseen = np.setdiff1d(signalled, excerpt.lights[:, 1])
    sightings = np.vstack([excerpt.lights, unseen[:, None] * [0, 1, 0]])
    features = rows_of(road_map.ids, sightings[:, 1])
    steps, lanes, states = sightings[features != NONE].T
    points = road_map.points[road_map.starts[features[features != NONE]]]
    return lights_from_sightings(len(excerpt.ego), steps, lanes, states, points)


def _bounds(points: Array, margin: float) -> Array:
    """West, south, east and north."""
    corners = np.floor((points.min(axis=0) - margin) / _GRID), np.ceil((points.max(axis=0) + margin) / _GRID)
    return np.concatenate(corners) * _GRID


def _road_map(city: City, bounds: Array, navsim: bool) -> RoadMap:
    """The features that reach into a rectangle, whole, and the road's outline cut to it."""
    rectangle = shapely.box(*bounds)
    features = np.sort(city.feature_tree.query(rectangle))
    lanes = features[features < len(city.lane_ids)]
    outline = oriented_rings(shapely.intersection(city.areas[0], rectangle))
    drivable = oriented_rings(shapely.intersection(city.areas[1], rectangle)) if navsim else outline
    edges = [edge for ring in outline for edge in _road_edges(ring, bounds)]
    others = len(features) - len(lanes) + len(edges)
    # Only lanes keep their ids, since each layer counts its own. The others' are negative.
    ids = np.append(city.lane_ids, -1 - np.arange(len(city.shapes) - len(city.lane_ids)))
    pairs = ids[_among(city.side_by_side, lanes)]
    return stack_map(
        _on_the_ground(np.vstack([shapely.get_coordinates(city.shapes[features]), *edges])),
        [*shapely.get_num_coordinates(city.shapes[features]), *map(len, edges)],
        np.append(city.kinds[features], [FeatureKind.EDGE_BOUNDARY] * len(edges)),
        np.append(ids[features], -len(ids) - 1 - np.arange(len(edges))),
        np.pad(city.speed_limits[lanes], (0, others)),
        ids[np.vstack([_among(city.successors, lanes), _among(city.stop_lanes, features)])],
        neighbours=(pairs[:, ::-1], pairs),
        borders=(
            _lines(city.left_borders[lanes]) + [NO_BORDER] * others,
            _lines(city.right_borders[lanes]) + [NO_BORDER] * others,
        ),
        in_junction=np.pad(city.is_connector[lanes], (0, others)),
        drivable_areas=list(map(_on_the_ground, drivable)),
    )


def _among(pairs: Array, rows: Array) -> Array:
    return pairs[np.isin(pairs, rows).all(axis=1)]


def _lines(shapes: Array) -> list[Array]:
    points = _on_the_ground(shapely.get_coordinates(shapes))
    ends = np.cumsum(shapely.get_num_coordinates(shapes)).tolist()
    return [points[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _road_edges(ring: Array, bounds: Array) -> list[Array]:
    on_side = np.abs(ring[:, [0, 1, 0, 1]] - bounds) < 1e-6
    return without_sides(ring, (on_side[:-1] & on_side[1:]).any(axis=1))


def _on_the_ground(points: Array) -> Array:
    return np.column_stack([points, np.zeros(len(points))])
