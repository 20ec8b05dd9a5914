"""The shapes of a map: lanes, the route, painted lines, crosswalks, kerbs and signs."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np

from olcl_gym.conventions import CAR_LANES, EDGES, Array
from olcl_gym.conventions import FeatureKind as Kind
from olcl_gym.kernels.geometry import on_same_level
from olcl_gym.render import theme
from olcl_gym.render.shapes import boxes, directions_of, line, points_of, strokes
from olcl_gym.scenarios.segments import segments_of
from olcl_gym.scenarios.simplify import simplify
from olcl_gym.sim.scene import Scene

# Uncompiled, the kernel takes arrays.
_on_same_level = on_same_level.py_func  # type: ignore[attr-defined]

LANE_WIDTH, ROUTE_WIDTH, PAINT_WIDTH, KERB_WIDTH = 3.4, 2.5, 0.15, 0.24  # m
DASH, DASH_PERIOD, STRIPE_PERIOD = 2.4, 6.0, 1.1  # m
LONGEST_CROSSWALK = 100.0  # m
_LEVEL_SAMPLES = 48  # route points against which heights are compared

# Each kind of painted line: its colour, and its strands as (metres to the left, whether broken).
_SINGLE, _BROKEN, _DOUBLE = [(0.0, False)], [(0.0, True)], [(0.17, False), (-0.17, False)]
_PAINT: dict[int, tuple[theme.Colour, list[tuple[float, bool]]]] = {
    Kind.LINE_UNKNOWN: (theme.ZEBRA, _SINGLE),
    Kind.LINE_BROKEN_WHITE: (theme.WHITE_PAINT, _BROKEN),
    Kind.LINE_SOLID_WHITE: (theme.WHITE_PAINT, _SINGLE),
    Kind.LINE_DOUBLE_WHITE: (theme.WHITE_PAINT, _DOUBLE),
    Kind.LINE_BROKEN_YELLOW: (theme.YELLOW_PAINT, _BROKEN),
    Kind.LINE_DOUBLE_BROKEN_YELLOW: (theme.YELLOW_PAINT, [(0.17, True), (-0.17, True)]),
    Kind.LINE_SOLID_YELLOW: (theme.YELLOW_PAINT, _SINGLE),
    Kind.LINE_DOUBLE_YELLOW: (theme.YELLOW_PAINT, _DOUBLE),
    Kind.LINE_PASSING_YELLOW: (theme.YELLOW_PAINT, [(0.17, False), (-0.17, True)]),
}


@dataclasses.dataclass(frozen=True)
class Pieces:
    """A map's straight pieces, in order along each feature."""

    starts: Array  # (n,) complex m
    ends: Array  # (n,) complex m
    kinds: Array  # (n,) FeatureKind
    features: Array  # (n,) index into the road map
    on_level: Array  # (n,) bool: not on a bridge over the route, or under it

    def of(self, kinds: Iterable[int], on_level: bool = True) -> tuple[Array, Array]:
        """The starts and ends of the pieces of some kinds."""
        chosen = np.isin(self.kinds, list(kinds)) & (self.on_level == on_level)
        return self.starts[chosen], self.ends[chosen]


def pieces_of(scene: Scene) -> Pieces:
    """Cut a scene's map into pieces."""
    road_map = simplify(scene.scenario.road_map)
    segments = segments_of(road_map)
    features, *points = segments.where(segments.lengths > 1e-3)
    starts, ends = (part[:, 0] + 1j * part[:, 1] for part in points)
    on_level = _on_level(scene, starts, points[0][:, 2]) | _on_level(scene, ends, points[1][:, 2])
    return Pieces(starts, ends, road_map.kinds[features], features, on_level)


def _on_level(scene: Scene, points: Array, heights: Array) -> Array:
    """Whether each point is on the level of the nearest part of the route."""
    route = scene.route[:: -(-len(scene.route) // _LEVEL_SAMPLES)]
    distances = np.abs(points[:, None] - points_of(route))
    return _on_same_level(heights - route["z"][distances.argmin(axis=1)], distances.min(axis=1))


def underlay(pieces: Pieces) -> Array:
    """Road around the lanes, for where no edge is near: in wide junctions, and on maps without edges."""
    width = 2.5 * LANE_WIDTH if len(pieces.of(EDGES)[0]) else 1.2 * LANE_WIDTH
    return strokes(*pieces.of(CAR_LANES), width, theme.ROAD)


def map_shapes(scene: Scene, pieces: Pieces, pixel: float) -> Array:
    """All that is drawn over the road's surface and never moves. No line is much thinner than a `pixel`."""
    route, paint = points_of(scene.route), max(PAINT_WIDTH, 0.8 * pixel)
    return np.concatenate(
        [
            strokes(*pieces.of(CAR_LANES, on_level=False), paint, theme.LANE),
            strokes(*pieces.of(EDGES, on_level=False), paint, theme.LANE),
            strokes(*pieces.of([Kind.LANE_BIKE]), 0.9, theme.BIKE_LANE),
            strokes(*pieces.of(CAR_LANES), paint, theme.LANE),
            line(np.append(route[::2], route[-1]), ROUTE_WIDTH, theme.ROUTE),
            *_crosswalks(pieces),
            *_painted_lines(pieces, paint),
            strokes(*pieces.of(EDGES), max(KERB_WIDTH, pixel), theme.KERB),
            *_stop_signs(scene),
        ]
    )


def _painted_lines(pieces: Pieces, width: float) -> Iterator[Array]:
    for kind in _PAINT.keys() & set(pieces.kinds.tolist()):
        colour, strands = _PAINT[kind]
        for left, broken in strands:
            starts, ends = pieces.of([kind])
            starts, ends = _dashes(starts, ends) if broken else (starts, ends)
            shift = 1j * np.sign(ends - starts) * left * width / PAINT_WIDTH
            yield strokes(starts + shift, ends + shift, width, colour)


def _dashes(starts: Array, ends: Array) -> tuple[Array, Array]:
    """Evenly spaced dashes along pieces of many separate lines, which are measured as if joined."""
    lengths = np.abs(ends - starts)
    arcs = np.append(0, np.cumsum(lengths))
    middles = np.arange(DASH_PERIOD / 2, arcs[-1], DASH_PERIOD)
    piece = np.searchsorted(arcs, middles) - 1
    directions = ((ends - starts) / lengths)[piece]
    centres = starts[piece] + directions * (middles - arcs[piece])
    return centres - directions * DASH / 2, centres + directions * DASH / 2


def _crosswalks(pieces: Pieces) -> Iterator[Array]:
    for kind, colour, alpha in (Kind.CROSSWALK, theme.ZEBRA, 1.0), (Kind.SPEED_BUMP, theme.YELLOW_PAINT, 0.4):
        for feature in np.unique(pieces.features[(pieces.kinds == kind) & pieces.on_level]):
            sides = slice(*np.searchsorted(pieces.features, [feature, feature + 1]))
            centres, direction, lengths = _stripes(pieces.starts[sides], pieces.ends[sides])
            yield boxes(centres, direction, lengths, STRIPE_PERIOD / 2, colour, alpha=alpha)


def _stripes(starts: Array, ends: Array) -> tuple[Array, complex, Array]:
    """The centres, direction and lengths of stripes across a polygon, square to its longest side."""
    along = np.sign((ends - starts)[np.abs(ends - starts).argmax()])
    starts, ends = starts / along, ends / along
    low = starts.real.min()
    cuts = np.arange(low + STRIPE_PERIOD / 2, min(starts.real.max(), low + LONGEST_CROSSWALK), STRIPE_PERIOD)
    with np.errstate(all="ignore"):  # a side that runs with the stripes crosses none
        shares = (cuts[:, None] - starts.real) / (ends - starts).real
        crossings = np.where(
            (shares >= 0) & (shares <= 1), starts.imag + shares * (ends - starts).imag, np.nan
        )
    near, far = np.fmin.reduce(crossings, axis=1), np.fmax.reduce(crossings, axis=1)
    return (cuts + 0.5j * (near + far)) * along, 1j * along, far - near


def _stop_signs(scene: Scene) -> list[Array]:
    """The signs, and a line where each that applies meets the route."""
    road_map = scene.scenario.road_map
    x, y, _ = road_map.points[road_map.starts[:-1][road_map.kinds == Kind.STOP_SIGN]].T
    stops = scene.route.take(scene.stops["arc"][scene.stops["light"] < 0].astype(int), mode="clip")
    signs, up = x + 1j * y, complex(directions_of(scene.log[scene.start]))
    return [
        boxes(points_of(stops), directions_of(stops), 0.45, LANE_WIDTH, theme.WHITE_PAINT),
        *_octagons(signs, up, 2.0, theme.TEXT),
        *_octagons(signs, up, 1.6, theme.RED),
    ]


def _octagons(centres: Array, up: complex, width: float, colour: theme.Colour) -> list[Array]:
    """Draw each octagon as four bars that join its opposite sides."""
    turns = np.exp(0.25j * np.pi * np.arange(4))
    return [boxes(centres, up * turn, width, width * np.tan(np.pi / 8), colour) for turn in turns]
