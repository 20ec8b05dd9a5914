"""Argoverse 2's vector maps, which forecasting scenes and sensor logs share."""

import itertools
import operator

import numpy as np

from olcl_gym.conventions import Array, FeatureKind
from olcl_gym.errors import ScenarioError
from olcl_gym.kernels.polylines import interpolate
from olcl_gym.scenarios import limits
from olcl_gym.scenarios.assemble import join_lines, stack_map
from olcl_gym.scenarios.outlines import NO_BORDER
from olcl_gym.scenarios.readers.formats import HEAD_BYTES, Format, Names, format_of, unknown_format
from olcl_gym.scenarios.readers.gpudrive import parse_json
from olcl_gym.scenarios.readers.rings import without_sides
from olcl_gym.scenarios.readers.road_outline import road_outline
from olcl_gym.scenarios.scenario import Polylines, RoadMap

_SIDES = ("left", "right")
_LANE_KINDS = Names(
    {"VEHICLE": FeatureKind.LANE_STREET, "BUS": FeatureKind.LANE_STREET, "BIKE": FeatureKind.LANE_BIKE}
)
_MARKS = Names[FeatureKind | None](
    {
        "NONE": None,
        "DASHED_WHITE": FeatureKind.LINE_BROKEN_WHITE,
        "DOUBLE_DASH_WHITE": FeatureKind.LINE_BROKEN_WHITE,
        "SOLID_WHITE": FeatureKind.LINE_SOLID_WHITE,
        "DASH_SOLID_WHITE": FeatureKind.LINE_SOLID_WHITE,
        "SOLID_DASH_WHITE": FeatureKind.LINE_SOLID_WHITE,
        "DOUBLE_SOLID_WHITE": FeatureKind.LINE_DOUBLE_WHITE,
        "DASHED_YELLOW": FeatureKind.LINE_BROKEN_YELLOW,
        "DOUBLE_DASH_YELLOW": FeatureKind.LINE_DOUBLE_BROKEN_YELLOW,
        "SOLID_YELLOW": FeatureKind.LINE_SOLID_YELLOW,
        "DOUBLE_SOLID_YELLOW": FeatureKind.LINE_DOUBLE_YELLOW,
        "DASH_SOLID_YELLOW": FeatureKind.LINE_PASSING_YELLOW,
        "SOLID_DASH_YELLOW": FeatureKind.LINE_PASSING_YELLOW,
    }
)
_SHORTEST_STEP = 0.02  # m between a centre line's points; a shorter step has no reliable direction
_TILE = 30.0  # m: drivable areas are cut along a grid of this spacing
_XYZ = operator.itemgetter(*"xyz")


def read_map(content: bytes) -> RoadMap:
    """The map in a `log_map_archive` file. Its road edges are the outline of its drivable areas."""
    if format_of(content[:HEAD_BYTES]) is not Format.JSON:
        raise unknown_format(content[:HEAD_BYTES], "a map in JSON")
    archive = parse_json(content)
    if not isinstance(archive, dict) or not {"lane_segments", "drivable_areas"} <= archive.keys():
        raise ScenarioError("this JSON is no Argoverse 2 map: it lacks lane_segments or drivable_areas")
    lanes = list(archive["lane_segments"].values())
    crossings = list(archive.get("pedestrian_crossings", {}).values())
    limits.check_map_size(len(lanes) + len(crossings) + len(archive["drivable_areas"]), 0, 0)
    left, right = ([_line(lane[f"{side}_lane_boundary"]) for lane in lanes] for side in _SIDES)
    outline = road_outline([_line(area["area_boundary"]) for area in archive["drivable_areas"].values()])
    centres = _centre_lines(left, right)
    features = [
        *(
            (_LANE_KINDS.get(lane["lane_type"], FeatureKind.LANE_UNKNOWN), line)
            for lane, line in zip(lanes, centres, strict=True)
        ),
        *((FeatureKind.CROSSWALK, _line(item["edge1"] + item["edge2"][::-1])) for item in crossings),
        *_painted_lines(lanes, left, right),
        *((FeatureKind.EDGE_BOUNDARY, edge) for ring in outline for edge in _road_edges(ring)),
    ]
    ids = [int(item["id"]) for item in lanes + crossings]
    links = [(lane["id"], later) for lane in lanes for later in lane["successors"]]
    links += [(earlier, lane["id"]) for lane in lanes for earlier in lane["predecessors"]]
    others = len(features) - len(lanes)
    return stack_map(
        *join_lines([line for _, line in features]),
        [kind for kind, _ in features],
        [*ids, *range(-1, len(ids) - len(features) - 1, -1)],  # made-up ids are negative
        links=list(dict.fromkeys(links)),
        neighbours=(_neighbours(lanes, centres, "left"), _neighbours(lanes, centres, "right")),
        borders=(left + [NO_BORDER] * others, right + [NO_BORDER] * others),
        in_junction=[bool(lane["is_intersection"]) for lane in lanes] + [False] * others,
        drivable_areas=outline or None,
    )


def _line(points: list[dict]) -> Array:
    return np.fromiter(itertools.chain.from_iterable(map(_XYZ, points)), np.float64).reshape(-1, 3)


def _centre_lines(left: list[Array], right: list[Array]) -> list[Array]:
    """Midway between points at equal shares of the two borders' lengths, as Argoverse defines a centre line.

    The files' own lines are not used: sensor logs have none, and in forecasting scenes they may lack heights.
    """
    if not left:
        return []
    if min(map(len, left + right)) < 2:
        raise ScenarioError("a lane's boundary has fewer than two points")
    borders = Polylines.join(left), Polylines.join(right)
    places = [_places_along(border) for border in borders]
    at = np.union1d(*places)
    points = (
        interpolate(at, places[0], borders[0].points) + interpolate(at, places[1], borders[1].points)
    ) / 2
    steps = np.linalg.norm(np.diff(points, axis=0), axis=1)
    to_lane_end = np.isin(at[1:], 2 * np.arange(len(left)) + 1)
    crowded = np.append(False, steps < _SHORTEST_STEP) | np.append(
        to_lane_end & (steps < _SHORTEST_STEP), False
    )
    keep = ~crowded | (at % 1 == 0)
    return np.split(points[keep], np.searchsorted(at[keep], 2 * np.arange(1, len(left))))


def _places_along(lines: Polylines) -> Array:
    """For each point, twice the number of its line plus the share of that line's length that it is along."""
    steps = np.linalg.norm(np.diff(lines.points, axis=0), axis=1)
    if not np.isfinite(steps).all():
        raise ScenarioError("a lane's boundary holds a value that is NaN or infinite")
    arcs = np.append(0, np.cumsum(np.maximum(steps, 1e-6)))
    line = np.repeat(np.arange(len(lines)), np.diff(lines.starts))
    first, last = arcs[lines.starts[:-1]][line], arcs[lines.starts[1:] - 1][line]
    return 2 * line + (arcs - first) / (last - first)


def _road_edges(ring: Array) -> list[Array]:
    """A ring of the road's outline, without the sides at which the map was cut and the road goes on."""
    on_grid = ring[:-1, :2] % _TILE == 0
    return without_sides(ring, (on_grid & (ring[1:, :2] == ring[:-1, :2])).any(axis=1))


def _painted_lines(lanes: list[dict], *borders: list[Array]) -> list[tuple[FeatureKind, Array]]:
    """The borders that are marked. One that two lanes share is given once."""
    painted: dict[bytes, tuple[FeatureKind, Array]] = {}
    for side, lines in zip(_SIDES, borders, strict=True):
        for lane, line in zip(lanes, lines, strict=True):
            if kind := _MARKS.get(lane[f"{side}_lane_mark_type"], FeatureKind.LINE_UNKNOWN):
                painted.setdefault(min(line.tobytes(), line[::-1].tobytes()), (kind, line))
    return list(painted.values())


def _neighbours(lanes: list[dict], centres: list[Array], side: str) -> list[tuple[int, int]]:
    """Pairs of ids. Argoverse also names oncoming lanes as neighbours, and those are left out."""
    ways = {lane["id"]: line[-1] - line[0] for lane, line in zip(lanes, centres, strict=True)}
    pairs = ((lane["id"], lane[f"{side}_neighbor_id"]) for lane in lanes)
    return [(own, other) for own, other in pairs if other in ways and ways[own] @ ways[other] > 0]
