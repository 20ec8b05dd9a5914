"""The layers of a nuPlan map, which is a GeoPackage in longitude and latitude, projected to metres."""

import re
from collections.abc import Callable

import numpy as np
import shapely

from olcl_gym.conventions import Array
from olcl_gym.errors import ScenarioError, needing_extra
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.readers.sqlite import Database

MAX_ROWS = 500_000  # in one layer; Boston has 3,019 centre lines
MAX_GEOMETRY_BYTES = 2**29  # in all layers
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)  # by bits 1 to 3 of a geometry's flags
_HEADER_BYTES = 8
_EPSG = re.compile(r"epsg:\d{4,5}", re.IGNORECASE)  # PROJ's other notations can name files to open
_MAX_SPAN = 200_000.0  # m across one layer
_LINE, _POLYGON, _SEVERAL = 2, 3, 3  # WKB's type codes, and what is added to them for several parts
_POINT_BYTES = (16, 24, 24, 32)  # by the thousands of a type code


class Layers:
    """Reads layers as columns. `fid` holds the ids and `geometry` the shapes; a null number is NaN."""

    def __init__(self, database: Database) -> None:
        self._database, self._bytes = database, 0
        self._geometry_columns = dict(
            database.rows("gpkg_geometry_columns", ["table_name", "column_name"], MAX_ROWS)
        )
        self._project = _projection(database)

    def lines(self, layer: str, *columns: str, optional: str | None = None) -> dict[str, Array]:
        """A layer of lines. The `optional` column, which the devkit does not use either, may be absent."""
        return self._read(layer, _LINE, columns, optional)

    def filled(self, layer: str, column: str) -> list[int]:
        """The ids of the rows that have some text in a column."""
        return [fid for fid, text in self._database.rows(layer, ["rowid", column], MAX_ROWS) if text]

    def polygons(self, layer: str, *columns: str, optional: str | None = None) -> dict[str, Array]:
        """A layer of polygons, all of them valid."""
        table = self._read(layer, _POLYGON, columns, optional)
        faulty = ~shapely.is_valid(table["geometry"])
        table["geometry"][faulty] = shapely.make_valid(
            table["geometry"][faulty], method="structure", keep_collapsed=False
        )
        return table

    def _read(
        self, layer: str, kind: int, columns: tuple[str, ...], optional: str | None
    ) -> dict[str, Array]:
        if layer not in self._geometry_columns:
            raise ScenarioError(f"this is no nuPlan map: it lacks the layer {layer}")
        names = [*columns, *(name for name in self._database.columns(layer) if name == optional)]
        geometry = self._geometry_columns[layer].lower()
        rows = [row for row in self._database.rows(layer, [geometry, "rowid", *names], MAX_ROWS) if row[0]]
        self._bytes += sum(len(row[0]) for row in rows)
        limits.at_most(self._bytes, MAX_GEOMETRY_BYTES, "or more bytes of geometry")
        numbers = np.array([row[2:] for row in rows], float).reshape(len(rows), len(names))
        table = {optional: np.full(len(rows), np.nan)} if optional else {}
        table |= dict(zip(names, numbers.T, strict=True))
        shapes = shapely.from_wkb(np.array([_wkb(layer, row[0], kind) for row in rows], object))
        shapes = shapely.transform(shapes, self._project)
        points = shapely.get_coordinates(shapes)
        if len(points) and not np.ptp(points, axis=0).max() < _MAX_SPAN:
            raise ScenarioError(
                f"the layer {layer} holds points that are no longitude and latitude of one city"
            )
        return table | {"fid": np.array([row[1] for row in rows], np.int64), "geometry": shapes}


def _wkb(layer: str, blob: bytes, kind: int) -> bytes:
    """A geometry without its GeoPackage header."""
    if type(blob) is not bytes or not blob.startswith(b"GP") or len(blob) < _HEADER_BYTES:
        raise ScenarioError(f"the layer {layer} holds a damaged geometry; download the map again")
    wkb = blob[_HEADER_BYTES + _ENVELOPE_BYTES[blob[3] >> 1 & 7] :]
    found = _number(wkb, 0, 1)
    if found % 1000 != kind and not (found % 1000 == kind + _SEVERAL and _has_plain_parts(wkb, kind)):
        raise ScenarioError(f"the layer {layer} holds a geometry that is damaged or of the wrong type")
    return wkb


def _has_plain_parts(wkb: bytes, kind: int) -> bool:
    """Whether all parts of a geometry are of one kind. Parts within parts could overflow GEOS's stack."""
    at = 9
    for _ in range(_number(wkb, 0, 5)):
        start, (axes, found) = at, divmod(_number(wkb, at, at + 1), 1000)
        if found != kind:
            return False
        lines, at = (_number(wkb, start, at + 5), at + 9) if kind == _POLYGON else (1, at + 5)
        for _ in range(lines):
            at += 4 + _number(wkb, start, at) * _POINT_BYTES[axes]
    return True


def _number(wkb: bytes, start: int, at: int) -> int:
    """A count or a type code of the geometry that begins at `start`."""
    if at + 4 > len(wkb) or wkb[start] > 1:
        raise ScenarioError("a geometry is cut short or damaged; download the map again")
    number = int.from_bytes(wkb[at : at + 4], "little" if wkb[start] else "big")
    if at == start + 1 and number >= 1000 * len(_POINT_BYTES):
        raise ScenarioError("a geometry is of an unknown type; download the map again")
    return number


def _projection(database: Database) -> Callable[[Array], Array]:
    with needing_extra("nuplan"):
        import pyproj

    named = database.rows_with("meta", ["value"], MAX_ROWS, "key", ["projectedCoordSystem"])
    if not named or not _EPSG.fullmatch(target := str(named[0][0])):
        raise ScenarioError("the table meta lacks a plain projectedCoordSystem, such as epsg:32611")
    try:
        transformer = pyproj.Transformer.from_crs("EPSG:4326", target, always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise ScenarioError(f"the map's projection {target} is unknown") from error
    return lambda points: np.column_stack(transformer.transform(*points.T))
