"""Write the map of any scenario as layers of a nuPlan GeoPackage. Nothing here uses our nuPlan reader."""

import collections
import dataclasses
import itertools
import sqlite3
import struct

import numpy as np
import pyproj
import shapely
from shapely.ops import substring

from olcl_gym.conventions import LANES
from olcl_gym.scenarios import FeatureKind

# Each layer's columns besides its id and geometry.
LAYERS = {
    "lanes_polygons": "lane_fid INTEGER, lane_group_fid INTEGER, lane_index INTEGER, lane_type_fid INTEGER, "
    "left_boundary_fid INTEGER, right_boundary_fid INTEGER, speed_limit_mps REAL",
    "lane_connectors": "exit_lane_fid INTEGER, entry_lane_fid INTEGER, lane_group_connector_fid INTEGER, "
    "speed_limit_mps REAL, traffic_light_stop_line_fids TEXT",
    "gen_lane_connectors_scaled_width_polygons": "lane_connector_fid INTEGER, left_boundary_fid INTEGER, "
    "right_boundary_fid INTEGER",
    "baseline_paths": "lane_fid INTEGER, lane_connector_fid INTEGER",
    "boundaries": "boundary_type_fid INTEGER",
    "lane_group_connectors": "from_lane_group_fid INTEGER, to_lane_group_fid INTEGER, "
    "intersection_fid INTEGER",
    "stop_polygons": "stop_polygon_type_fid INTEGER",
} | dict.fromkeys(
    [
        "lane_groups_polygons",
        "intersections",
        "road_segments",
        "generic_drivable_areas",
        "carpark_areas",
        "crosswalks",
        "walkways",
    ],
    "creator_id TEXT",
)
_LINES = ("lane_connectors", "baseline_paths", "boundaries")
STOP_SIGN, LIGHT = 1, 2
_SAME_ENDS = 8.0  # m between the ends of lanes that share a roadblock
_FORK_OVERLAP = 0.15  # share of a lane's area; in nuPlan only connectors overlap


@dataclasses.dataclass
class Strip:
    """A centre line and its borders, each (n, 2)."""

    centre: np.ndarray
    left: np.ndarray
    right: np.ndarray

    def cut(self, start, end):
        """The part between two shares of the length."""
        lines = (shapely.LineString(line) for line in (self.centre, self.left, self.right))
        return Strip(
            *(shapely.get_coordinates(substring(line, start, end, normalized=True)) for line in lines)
        )

    def polygon(self):
        return largest(shapely.make_valid(shapely.Polygon(np.vstack([self.left, self.right[::-1]]))))


def joined(strips):
    sides = zip(*((strip.centre, strip.left, strip.right) for strip in strips), strict=True)
    return Strip(*(without_repeats(np.vstack(lines)) for lines in sides))


def without_repeats(line):
    return line[np.append(True, np.hypot(*np.diff(line, axis=0).T) > 1e-3)]


def polygons(shape):
    return [part for part in shapely.get_parts(shapely.get_parts(shape)) if part.geom_type == "Polygon"]


def largest(shape):
    return max(polygons(shape), key=lambda part: part.area, default=shapely.Polygon())


def merged(shapes, gap):
    """One polygon around these, which closes gaps of up to `gap` between them."""
    union = shapely.union_all(shapes)
    closed = union.buffer(gap, join_style="mitre").buffer(-gap, join_style="mitre").union(union)
    return closed if closed.geom_type == "Polygon" else union.convex_hull


class City:
    """The rows of one map, in projected coordinates."""

    def __init__(self, epsg):
        self.epsg, self.rows, self._ids = epsg, {name: {} for name in LAYERS}, itertools.count(1000)

    def add(self, layer, geometry, **columns):
        fid = next(self._ids)
        self.rows[layer][fid] = {"geom": geometry, **columns}
        return fid

    def save(self, path):
        """Write a GeoPackage, whose geometry is in longitude and latitude as nuPlan's is."""
        path.parent.mkdir(parents=True, exist_ok=True)
        to_degrees = pyproj.Transformer.from_crs(self.epsg, 4326, always_xy=True)
        db = sqlite3.connect(path)
        db.executescript(_GEOPACKAGE)
        db.execute(
            "INSERT INTO gpkg_spatial_ref_sys VALUES ('WGS 84', 4326, 'EPSG', 4326, ?, NULL)",
            [pyproj.CRS(4326).to_wkt("WKT1_GDAL")],
        )
        db.execute("INSERT INTO meta VALUES (1, 'projectedCoordSystem', ?)", [f"epsg:{self.epsg}"])
        for name, columns in LAYERS.items():
            kind = "LINESTRING" if name in _LINES else "POLYGON"
            db.execute(f"CREATE TABLE {name} (fid INTEGER PRIMARY KEY AUTOINCREMENT, geom {kind}, {columns})")
            db.execute(
                "INSERT INTO gpkg_contents (table_name, data_type, srs_id) VALUES (?, 'features', 4326)",
                [name],
            )
            db.execute("INSERT INTO gpkg_geometry_columns VALUES (?, 'geom', ?, 4326, 0, 0)", [name, kind])
            names, rows = [column.split()[0] for column in columns.split(",")], self.rows[name]
            shapes = shapely.transform(
                np.array([row["geom"] for row in rows.values()], object),
                to_degrees.transform,
                interleaved=False,
            )
            db.executemany(
                f"INSERT INTO {name} VALUES (?, ?{', ?' * len(names)})",
                [
                    (fid, _blob(shape), *map(row.get, names))
                    for (fid, row), shape in zip(rows.items(), shapes, strict=True)
                ],
            )
        db.commit()
        db.close()


def _blob(shape):
    west, south, east, north = shape.bounds
    return struct.pack("<2sBBi4d", b"GP", 0, 0b11, 4326, west, east, south, north) + shapely.to_wkb(
        shape, flavor="iso"
    )


_GEOPACKAGE = """
PRAGMA application_id = 0x47504B47; PRAGMA user_version = 10200; PRAGMA synchronous = OFF;
CREATE TABLE gpkg_spatial_ref_sys (srs_name TEXT, srs_id INTEGER PRIMARY KEY, organization TEXT,
    organization_coordsys_id INTEGER, definition TEXT, description TEXT);
CREATE TABLE gpkg_contents (table_name TEXT PRIMARY KEY, data_type TEXT, identifier TEXT, description TEXT,
    last_change DATETIME, min_x DOUBLE, min_y DOUBLE, max_x DOUBLE, max_y DOUBLE, srs_id INTEGER);
CREATE TABLE gpkg_geometry_columns (table_name TEXT, column_name TEXT, geometry_type_name TEXT,
    srs_id INTEGER, z TINYINT, m TINYINT);
CREATE TABLE meta (fid INTEGER PRIMARY KEY, key TEXT, value TEXT);
INSERT INTO gpkg_contents (table_name, data_type) VALUES ('meta', 'attributes');
"""


class Roads:
    """One scenario's map, added to a city. The scenario must have its details.

    nuPlan's lanes and connectors alternate. So each way through junction lanes becomes one connector, and
    where a lane leads straight into another, its last metre becomes one. NAVSIM counts a connector as
    drivable only within an intersection, so `all_junctions` draws one around those outside junctions too.
    """

    def __init__(self, city, scenario, shift, all_junctions=False):
        self.city, self.map, self.shift, self.all_junctions = city, scenario.road_map, shift, all_junctions
        self.lanes = {}  # feature: its lane's id
        self.block_of = {}  # lane or connector id: its roadblock's or roadblock connector's id
        self.strip_of = {}  # lane or connector id: its lines
        self.following = collections.defaultdict(list)  # lane or connector id: the ids after it
        self.connectors_from = collections.defaultdict(list)  # source lane id: connectors that start with it
        self.strips = {int(f): self._strip(f) for f in np.flatnonzero(np.isin(self.map.kinds, LANES))}
        self.strips = {f: strip for f, strip in self.strips.items() if strip}
        self.after, self.before = collections.defaultdict(list), collections.defaultdict(list)
        for first, second in self.map.successors.tolist():
            if first in self.strips and second in self.strips:
                self.after[first].append(second)
                self.before[second].append(first)
        self.lit = {f for f in self.strips if self.map.ids[f] in scenario.lights.lane_ids}
        self.linking = self._linking_lanes()
        tails = self._cut_tails()
        self._add_lanes()
        self._add_connectors(tails)
        self._add_areas()

    def _line(self, points):
        return without_repeats(points[:, :2] + self.shift) if len(points) else points

    def _strip(self, f):
        roads = self.map
        lines = [
            self._line(line) for line in (roads.polyline(f), roads.left_borders[f], roads.right_borders[f])
        ]
        return Strip(*lines) if min(map(len, lines)) > 1 and Strip(*lines).polygon().area > 0.1 else None

    def _linking_lanes(self):
        """The features that become connectors: junction lanes, lanes with lights, forks and merges."""
        features = list(self.strips)
        shapes = np.array([self.strips[f].polygon() for f in features], object)
        linking = self.lit | {f for f in features if self.map.in_junction[f]}
        for a, b in shapely.STRtree(shapes).query(shapes, "intersects").T:
            is_plain = a != b and not self.map.in_junction[features[b]]
            if is_plain and shapes[a].intersection(shapes[b]).area > _FORK_OVERLAP * shapes[a].area:
                linking.add(features[a])
        linking -= {f for lit in self.lit for f in self.before[lit]} - self.lit
        return {f for f in linking if self.before[f] and self.after[f]}

    def _cut_tails(self):
        tails = {}
        for f in self.strips.keys() - self.linking:
            if set(self.after[f]) - self.linking:
                share = 1 - min(1 / shapely.LineString(self.strips[f].centre).length, 1 / 3)
                self.strips[f], tails[f] = self.strips[f].cut(0, share), [self.strips[f].cut(share, 1)]
        return tails

    def _rows_of_lanes(self):
        """Lanes that run side by side from end to end, from left to right."""
        plain = [f for f in self.strips if f not in self.linking]
        right_of = {}
        pairs = [*self.map.right_neighbours.tolist(), *self.map.left_neighbours[:, ::-1].tolist()]
        for left, right in pairs:
            if left in plain and right in plain and left not in right_of and right not in right_of.values():
                ends = self.strips[left].centre[[0, -1]] - self.strips[right].centre[[0, -1]]
                if 2 < np.hypot(*ends.T).min() and np.hypot(*ends.T).max() < _SAME_ENDS:
                    right_of[left] = right
        for first in (f for f in plain if f not in right_of.values()):
            row = [first]
            while row[-1] in right_of:
                row.append(right_of[row[-1]])
            yield row

    def _add_lanes(self):
        city, taken = self.city, []
        for row in self._rows_of_lanes():
            shapes = []
            for f in row:  # the devkit fails where a point lies in two lanes
                shape = self.strips[f].polygon()
                overlapping = np.array(taken, object)[shapely.intersects(taken, shape)] if taken else []
                if len(overlapping):
                    shape = largest(shape.difference(shapely.union_all(overlapping).buffer(1e-4)))
                if not shape.is_empty:
                    shapes.append((f, shape))
                    taken.append(shape)
            if not shapes:
                continue
            outline = merged([self.strips[f].polygon() for f, _ in shapes], 0.5)
            block = city.add("lane_groups_polygons", outline)
            city.add("road_segments", outline)
            for index, (f, shape) in enumerate(shapes, 1):
                borders = self._add_borders(self.strips[f], index > 1, index < len(shapes))
                fid = self.lanes[f] = city.add(
                    "lanes_polygons",
                    shape,
                    lane_group_fid=block,
                    lane_index=index,
                    lane_type_fid=int(self.map.kinds[f] == FeatureKind.LANE_BIKE),
                    speed_limit_mps=self._speed_limit(f),
                    **borders,
                )
                city.rows["lanes_polygons"][fid]["lane_fid"] = fid
                city.add("baseline_paths", shapely.LineString(self.strips[f].centre), lane_fid=fid)
                self.block_of[fid], self.strip_of[fid] = block, self.strips[f]

    def _add_borders(self, strip, left_dashed, right_dashed, solid=2):
        # In nuPlan's maps a border can run against its lane, so every third one here does.
        left = strip.left[::-1] if len(self.block_of) % 3 == 0 else strip.left
        sides = {"left_boundary_fid": (left, left_dashed), "right_boundary_fid": (strip.right, right_dashed)}
        return {
            name: self.city.add(
                "boundaries", shapely.LineString(line), boundary_type_fid=0 if dashed else solid
            )
            for name, (line, dashed) in sides.items()
        }

    def _speed_limit(self, f):
        return None if np.isnan(self.map.speed_limits[f]) else float(self.map.speed_limits[f])

    def _ways_on(self, way):
        """Each way from the end of `way` through linking lanes to a lane."""
        for f in self.after[way[-1]]:
            if f in self.lanes:
                yield [*way, f]
            elif f in self.linking and f not in way and len(way) < 8:
                yield from self._ways_on([*way, f])

    def _add_connectors(self, tails):
        groups = collections.defaultdict(list)
        for first, *through, last in (way for f in self.lanes for way in self._ways_on([f])):
            strip = joined([*tails.get(first, []), *(self.strips[f] for f in through)])
            blocks = self.block_of[self.lanes[first]], self.block_of[self.lanes[last]]
            if not strip.polygon().is_empty:
                groups[blocks].append((first, through, last, strip))
        outlines = {
            blocks: merged([way[3].polygon() for way in ways], 0.5) for blocks, ways in groups.items()
        }
        crossing = [
            outlines[blocks]
            for blocks, ways in groups.items()
            if self.all_junctions or any(self.map.in_junction[way[1]].any() for way in ways)
        ]
        junctions = {
            self.city.add("intersections", shapely.Polygon(shape.exterior)): shape
            for shape in polygons(shapely.union_all(crossing))
        }
        for blocks, ways in groups.items():
            inside = outlines[blocks].representative_point()
            block = self.city.add(
                "lane_group_connectors",
                outlines[blocks],
                from_lane_group_fid=blocks[0],
                to_lane_group_fid=blocks[1],
                intersection_fid=next(
                    (fid for fid, shape in junctions.items() if shape.contains(inside)), None
                ),
            )
            if outlines[blocks] not in crossing:
                self.city.add("road_segments", outlines[blocks])
            for way in ways:
                self._add_connector(block, *way)

    def _add_connector(self, block, first, through, last, strip):
        city, centre = self.city, shapely.LineString(strip.centre)
        is_lit = bool(through) and through[0] in self.lit
        fid = city.add(
            "lane_connectors",
            centre,
            exit_lane_fid=self.lanes[first],
            entry_lane_fid=self.lanes[last],
            lane_group_connector_fid=block,
            speed_limit_mps=self._speed_limit([*through, first][0]),
            traffic_light_stop_line_fids=str(self._add_stop(strip, LIGHT)) if is_lit else "",
        )
        borders = self._add_borders(strip, False, False, solid=3)
        city.add(
            "gen_lane_connectors_scaled_width_polygons", strip.polygon(), lane_connector_fid=fid, **borders
        )
        city.add("baseline_paths", centre, lane_connector_fid=fid)
        self.block_of[fid], self.strip_of[fid] = block, strip
        self.following[self.lanes[first]].append(fid)
        self.following[fid].append(self.lanes[last])
        if through:
            self.connectors_from[int(self.map.ids[through[0]])].append(fid)
            if through[0] in self.map.stop_lanes[:, 1]:
                self._add_stop(strip, STOP_SIGN)

    def _add_stop(self, strip, kind):
        line = shapely.LineString([strip.left[0], strip.right[0]])
        return self.city.add("stop_polygons", line.buffer(0.25, cap_style="flat"), stop_polygon_type_fid=kind)

    def _add_areas(self):
        for f in np.flatnonzero(np.isin(self.map.kinds, [FeatureKind.CROSSWALK, FeatureKind.DRIVEWAY])):
            if len(ring := self._line(self.map.polyline(f))) > 3:
                layer = "crosswalks" if self.map.kinds[f] == FeatureKind.CROSSWALK else "carpark_areas"
                for shape in polygons(shapely.make_valid(shapely.Polygon(ring))):
                    self.city.add(layer, shape)
        rings = [shapely.LinearRing(ring[:, :2] + self.shift) for ring in self.map.drivable_areas]
        area = shapely.Polygon()
        for ring in sorted(rings, key=lambda ring: -shapely.Polygon(ring).area):
            inside = shapely.Polygon(ring).buffer(0)
            area = area.union(inside) if ring.is_ccw else area.difference(inside)
        for shape in polygons(area):
            self.city.add("generic_drivable_areas", shape)

    def roadblocks_along(self, route):
        """The roadblocks and roadblock connectors that a route's (n, 2) points lead through."""
        if not self.strip_of:
            return []
        ids = list(self.strip_of)
        lines = np.array([shapely.LineString(self.strip_of[fid].centre) for fid in ids], object)[:, None]
        points = shapely.points(route)
        distances = shapely.distance(lines, points)
        advance = np.gradient(shapely.line_locate_point(lines, points), axis=1)
        costs = np.minimum(distances, 5) ** 2 + 5 * (advance < 0.3)
        # The cheapest sequence of lanes, by Viterbi's algorithm.
        blocks = np.array([self.block_of[fid] for fid in ids])
        moves = np.where(blocks[:, None] == blocks, 5.0, 100.0)
        np.fill_diagonal(moves, 0)
        for row, fid in enumerate(ids):
            moves[row, [ids.index(after) for after in self.following[fid]]] = 0.1
        totals, origins = costs[:, 0], []
        for column in costs.T[1:]:
            options = totals[:, None] + moves
            origins.append(options.argmin(axis=0))
            totals = options.min(axis=0) + column
        picks = [totals.argmin()]
        for origin in reversed(origins):
            picks.append(origin[picks[-1]])
        near = [blocks[row] for station, row in enumerate(picks[::-1]) if distances[row, station] < 3]
        return [int(block) for block in dict.fromkeys(near)]
