"""A whole nuPlan map, parsed once. Each scene takes the part around its route."""

import dataclasses
import functools
import hashlib
import io
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely

from olcl_gym.conventions import Array, FeatureKind
from olcl_gym.errors import ScenarioError
from olcl_gym.scenarios.index_cache import remembered
from olcl_gym.scenarios.locations import File
from olcl_gym.scenarios.readers import sqlite
from olcl_gym.scenarios.readers.nuplan.geopackage import Layers

NONE = -1  # in place of a row
_TOLERANCE = 0.003  # m by which a line may move when its points are thinned
_CRACK = 0.1  # m: a narrower gap between two polygons is a fault of the drawing, and no road edge
_BIKE_LANE, _STOP_SIGN = 1, 1  # values of lane_type_fid and stop_polygon_type_fid
_PAINT = {0: FeatureKind.LINE_BROKEN_WHITE, 2: FeatureKind.LINE_SOLID_WHITE}  # by boundary_type_fid
_AT_ENTRY = 3.0  # m into a connector, within which a stop line that it crosses is its own
Table = dict[str, Array]


@dataclasses.dataclass(frozen=True, eq=False)
class City:
    """L lanes and lane connectors, which are the first of F features, in B roadblocks and their connectors.

    Coordinates are the logs' metres. Shapes are Shapely's, and pairs hold rows of these arrays.
    """

    shapes: Array  # (F,) centre lines, then painted lines, outlines and the points of stop signs
    kinds: Array  # (F,) FeatureKind
    lane_ids: Array  # (L,)
    baselines: Array  # (L,) the centre lines with all their points
    left_borders: Array  # (L,) in the direction of travel; empty where the map lacks one
    right_borders: Array
    lane_outlines: Array  # (L,)
    speed_limits: Array  # (L,) m/s or NaN
    is_connector: Array  # (L,)
    has_light: Array  # (L,)
    lane_blocks: Array  # (L,) the row of each one's block, or NONE
    successors: Array  # (C, 2) lanes
    side_by_side: Array  # (K, 2) lanes: left, right
    stop_lanes: Array  # (S, 2) a stop sign's feature, and a lane that it controls
    block_ids: Array  # (B,)
    block_outlines: Array  # (B,)
    is_block_connector: Array  # (B,)
    block_successors: Array  # (D, 2) blocks
    areas: Array  # (2,) what is drivable in nuPlan, and in NAVSIM

    @cached_property
    def feature_tree(self) -> shapely.STRtree:
        """Finds features by place."""
        return shapely.STRtree(self.shapes)

    @cached_property
    def block_tree(self) -> shapely.STRtree:
        """Finds blocks by place."""
        return shapely.STRtree(self.block_outlines)

    @cached_property
    def lane_lengths(self) -> list[float]:
        """In metres."""
        return shapely.length(self.baselines).tolist()

    @cached_property
    def lanes_of_block(self) -> list[list[int]]:
        """The lanes of each block."""
        placed = np.flatnonzero(self.lane_blocks != NONE)
        return _listed(np.column_stack([self.lane_blocks[placed], placed]), len(self.block_ids))

    @cached_property
    def next_lanes(self) -> dict[int, list[list[int]]]:
        """The lanes after each lane under the key 1, and those before it under -1."""
        return {sign: _listed(self.successors[:, ::sign], len(self.lane_ids)) for sign in (1, -1)}

    @cached_property
    def next_blocks(self) -> dict[int, list[list[int]]]:
        """The same for blocks."""
        return {sign: _listed(self.block_successors[:, ::sign], len(self.block_ids)) for sign in (1, -1)}


def load_city(path: str) -> City:
    """A map, from memory or the cache folder unless its file has changed."""
    return _loaded(File(path), File(path).stamp())


def rows_of(ids: Array, wanted: Array) -> Array:
    """The first row at which each wanted id is among `ids`, or NONE."""
    if not len(ids):
        return np.full(len(wanted), NONE)
    order = np.argsort(ids, kind="stable")
    rows = order[np.minimum(np.searchsorted(ids[order], wanted), len(ids) - 1)]
    return np.where(ids[rows] == wanted, rows, NONE)


@functools.lru_cache(maxsize=4)  # nuPlan has four maps
def _loaded(file: File, _stamp: str) -> City:
    code = b"".join(Path(__file__).with_name(name).read_bytes() for name in ("city.py", "geopackage.py"))
    content = remembered(
        "nuplan-maps", file, hashlib.sha256(code).hexdigest(), lambda: _packed(_parsed(file))
    )
    return _unpacked(content)


def _unpacked(content: bytes) -> City:
    with np.load(io.BytesIO(content)) as saved:
        arrays = dict(saved)
    for name in [name for name in arrays if name.startswith("wkb_")]:
        arrays[name.removeprefix("wkb_")] = shapely.get_parts(shapely.from_wkb(arrays.pop(name).tobytes()))
    return City(**arrays)


def _packed(city: City) -> bytes:
    arrays: dict = {}
    for name, array in vars(city).items():
        if array.dtype == object:
            arrays[f"wkb_{name}"] = np.frombuffer(shapely.GeometryCollection(list(array)).wkb, np.uint8)
        else:
            arrays[name] = array
    np.savez(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def _parsed(file: File) -> City:
    try:
        with sqlite.opened(file, "nuPlan map") as database:
            return _city(Layers(database))
    except shapely.errors.ShapelyError as error:
        raise ScenarioError(f"a geometry is damaged ({error!s:.200}); download the map again") from error


def _city(layers: Layers) -> City:
    blocks = layers.polygons("lane_groups_polygons")
    links = layers.polygons("lane_group_connectors", "from_lane_group_fid", "to_lane_group_fid")
    boundaries = layers.lines("boundaries", optional="boundary_type_fid")
    boundaries["geometry"] = _thinned(_single_lines(boundaries["geometry"]))
    lanes, successors = _lanes(layers, blocks["fid"], links["fid"])
    centres = _thinned(lanes["baseline"])
    sides = [rows_of(boundaries["fid"], lanes[f"{side}_boundary_fid"]) for side in ("left", "right")]
    borders = [_running_with(_taken(boundaries["geometry"], rows), centres) for rows in sides]
    crossings, car_parks = (layers.polygons(name)["geometry"] for name in ("crosswalks", "carpark_areas"))
    stops = layers.polygons("stop_polygons", "stop_polygon_type_fid")
    signs = stops["geometry"][
        (stops["stop_polygon_type_fid"] == _STOP_SIGN) & ~shapely.is_empty(stops["geometry"])
    ]

    is_marking = np.isin(np.arange(len(boundaries["fid"])), [rows[~lanes["is_connector"]] for rows in sides])
    others = {
        **{
            kind: boundaries["geometry"][is_marking & (boundaries["boundary_type_fid"] == code)]
            for code, kind in _PAINT.items()
        },
        FeatureKind.CROSSWALK: _outlines(crossings),
        FeatureKind.DRIVEWAY: _outlines(car_parks),
        FeatureKind.STOP_SIGN: shapely.centroid(signs),
    }
    shapes = np.concatenate([centres, *others.values()])
    lane_kinds = np.where(lanes["is_for_bikes"], FeatureKind.LANE_BIKE, FeatureKind.LANE_STREET)
    ends = [rows_of(blocks["fid"], links[f"{end}_lane_group_fid"]) for end in ("from", "to")]
    return City(
        shapes=shapes,
        kinds=np.append(lane_kinds, np.repeat(list(others), list(map(len, others.values())))),
        lane_ids=lanes["fid"],
        baselines=lanes["baseline"],
        left_borders=borders[0],
        right_borders=borders[1],
        lane_outlines=lanes["geometry"],
        speed_limits=lanes["speed_limit_mps"],
        is_connector=lanes["is_connector"],
        has_light=lanes["is_connector"]
        & np.isin(lanes["fid"], layers.filled("lane_connectors", "traffic_light_stop_line_fids")),
        lane_blocks=lanes["block"],
        successors=successors,
        side_by_side=_side_by_side(lanes),
        stop_lanes=np.add(_stop_lanes(signs, centres, lanes["is_connector"]), [len(shapes) - len(signs), 0]),
        block_ids=np.append(blocks["fid"], links["fid"]),
        block_outlines=np.append(blocks["geometry"], links["geometry"]),
        is_block_connector=np.arange(len(blocks["fid"]) + len(links["fid"])) >= len(blocks["fid"]),
        block_successors=_through(ends[0], ends[1], len(blocks["fid"])),
        areas=_areas(layers, [blocks["geometry"], car_parks], lanes["geometry"]),
    )


def _lanes(layers: Layers, block_ids: Array, link_ids: Array) -> tuple[Table, Array]:
    """One table of the lanes and then the connectors that have a centre line, and which follows which."""
    borders = ("left_boundary_fid", "right_boundary_fid")
    paths = layers.lines("baseline_paths", "lane_fid", "lane_connector_fid")
    baselines = _single_lines(paths["geometry"])
    lanes = layers.polygons(
        "lanes_polygons",
        "lane_group_fid",
        "lane_index",
        "speed_limit_mps",
        *borders,
        optional="lane_type_fid",
    )
    connectors = layers.lines(
        "lane_connectors", "exit_lane_fid", "entry_lane_fid", "lane_group_connector_fid", "speed_limit_mps"
    )
    for table, key in ((lanes, "lane_fid"), (connectors, "lane_connector_fid")):
        table["baseline"] = _taken(baselines, rows_of(paths[key], table["fid"]))
        has_line = shapely.length(table["baseline"]) > 0
        table |= {name: column[has_line] for name, column in table.items()}
    lanes["is_for_bikes"] = lanes["lane_type_fid"] == _BIKE_LANE
    lanes["block"] = rows_of(block_ids, lanes["lane_group_fid"])
    lanes["is_connector"] = np.zeros(len(lanes["fid"]), bool)

    widened = layers.polygons("gen_lane_connectors_scaled_width_polygons", "lane_connector_fid", *borders)
    rows = rows_of(widened["lane_connector_fid"], connectors["fid"])
    connectors |= {name: _taken(widened[name], rows) for name in ("geometry", *borders)}
    before, after = (rows_of(lanes["fid"], connectors[f"{end}_lane_fid"]) for end in ("exit", "entry"))
    is_for_bikes = np.append(lanes["is_for_bikes"], False)
    connectors["is_for_bikes"] = is_for_bikes[before] | is_for_bikes[after]
    # This orders a block's connectors from left to right: by the lane before, and then the lane after.
    connectors["lane_index"] = 1000 * _taken(lanes["lane_index"], before) + _taken(lanes["lane_index"], after)
    rows = rows_of(link_ids, connectors["lane_group_connector_fid"])
    connectors["block"] = np.where(rows == NONE, NONE, rows + len(block_ids))
    connectors["is_connector"] = np.ones(len(rows), bool)
    both = {name: np.append(lanes[name], connectors[name]) for name in lanes if name in connectors}
    return both, _through(before, after, len(lanes["fid"]))


def _through(before: Array, after: Array, first: int) -> Array:
    """The links into and out of connectors, which are the rows from `first` on."""
    rows = first + np.arange(len(before))
    links = np.vstack([np.column_stack([before, rows]), np.column_stack([rows, after])])
    return links[(links != NONE).all(axis=1)]


def _side_by_side(lanes: Table) -> Array:
    order = np.lexsort([lanes["lane_index"], lanes["block"]])
    left, right = order[:-1], order[1:]
    is_next = lanes["is_connector"][left] | (lanes["lane_index"][right] == lanes["lane_index"][left] + 1)
    share_block = (lanes["block"][left] == lanes["block"][right]) & (lanes["block"][left] != NONE)
    return np.column_stack([left, right])[is_next & share_block]


def _stop_lanes(signs: Array, centres: Array, is_connector: Array) -> Array:
    """The map does not say which lanes a stop sign's line is for, so they are those that cross it."""
    sign, lane = shapely.STRtree(centres).query(signs, "intersects")
    is_at_entry = shapely.distance(signs[sign], shapely.get_point(centres[lane], 0)) < _AT_ENTRY
    return np.column_stack([sign, lane])[is_at_entry | ~is_connector[lane]]


def _areas(layers: Layers, shared: list[Array], lanes: Array) -> Array:
    """NAVSIM's scorer counts only roadblocks, junctions and car parks as drivable. The devkit counts more."""
    shapes = np.concatenate([*shared, layers.polygons("intersections")["geometry"]])
    navsim = shapely.union_all(shapes[shapely.area(shapes) > 0])
    further = [layers.polygons(name)["geometry"] for name in ("road_segments", "generic_drivable_areas")]
    nuplan = shapely.simplify(shapely.union_all([navsim, *lanes, *np.concatenate(further)]), _TOLERANCE)
    closed = nuplan.buffer(_CRACK / 2, join_style="mitre").buffer(-_CRACK / 2, join_style="mitre")
    return shapely.simplify([closed, navsim], _TOLERANCE)


def _taken(column: Array, rows: Array) -> Array:
    """Some rows of a column. NONE gives NaN, or an empty line."""
    return np.append(column, shapely.LineString() if column.dtype == object else np.nan)[rows]


def _single_lines(shapes: Array) -> Array:
    """Join the parts of any line that is stored in several."""
    several = np.flatnonzero(shapely.get_type_id(shapes) != shapely.GeometryType.LINESTRING)
    shapes[several] = [shapely.LineString(shapely.get_coordinates(shape)) for shape in shapes[several]]
    return shapes


def _thinned(lines: Array) -> Array:
    return shapely.simplify(lines, _TOLERANCE, preserve_topology=False)


def _outlines(polygons: Array) -> Array:
    return _thinned(shapely.get_exterior_ring(shapely.get_parts(polygons)))


def _running_with(borders: Array, centres: Array) -> Array:
    """Reverse the borders that are drawn against their lane."""
    first, last = (shapely.get_point(borders, end) for end in (0, -1))
    start, finish = (shapely.get_point(centres, end) for end in (0, -1))
    along = shapely.distance(first, start) + shapely.distance(last, finish)
    against = shapely.distance(first, finish) + shapely.distance(last, start)
    return np.where(against < along, shapely.reverse(borders), borders)


def _listed(pairs: Array, count: int) -> list[list[int]]:
    lists: list[list[int]] = [[] for _ in range(count)]
    for first, second in pairs.tolist():
        lists[first].append(second)
    return lists
