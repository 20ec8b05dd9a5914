"""Tables of shapes for `raster.paint`, from points, lines and road users."""

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.render import theme
from olcl_gym.render.raster import ALPHA, COLUMNS, COS, LENGTH, RADIUS, RED, SIN, WIDTH, X, Y
from olcl_gym.render.theme import Colour

ROUND = 1e6  # a corner radius that makes ends half circles


def points_of(states: Array) -> Array:
    """The x and y of records, as complex numbers: the form that points take in this package."""
    return states["x"] + 1j * states["y"]


def directions_of(states: Array) -> Array:
    """The headings of records, as complex numbers of length 1."""
    return states["cos"] + 1j * states["sin"]


def boxes(
    centres: Array | complex,
    directions: Array | complex,
    length: Array | float,
    width: Array | float,
    colour: Colour,
    radius: float = 0.0,
    outline: float = 0.0,
    alpha: float = 1.0,
) -> Array:
    """Boxes of one style."""
    shapes = np.empty((np.size(centres), COLUMNS), np.float32)
    shapes[:, X], shapes[:, Y] = centres.real, centres.imag
    shapes[:, COS], shapes[:, SIN] = directions.real, directions.imag
    shapes[:, LENGTH], shapes[:, WIDTH] = length, width
    shapes[:, RADIUS:] = radius, outline, *colour, alpha
    return shapes


def discs(
    centres: Array | complex, diameter: float, colour: Colour, outline: float = 0, alpha: float = 1
) -> Array:
    """Discs, or rings if `outline` is given."""
    return boxes(centres, 1, diameter, diameter, colour, ROUND, outline, alpha)


def strokes(starts: Array, ends: Array, width: float, colour: Colour, alpha: float = 1.0) -> Array:
    """Straight lines with round ends."""
    spans = ends - starts + 1e-6  # a line of no length is a dot
    lengths = np.abs(spans)
    return boxes(starts + spans / 2, spans / lengths, lengths + width, width, colour, ROUND, alpha=alpha)


def line(points: Array, width: float, colour: Colour) -> Array:
    """A line through points."""
    return strokes(points[:-1], points[1:], width, colour)


def outlines(states: Array, colour: Colour, thickness: float, alpha: float = 1.0) -> Array:
    """The boxes of STATE records, hollow unless the thickness is 0."""
    centres, directions = points_of(states), directions_of(states)
    return boxes(centres, directions, states["length"], states["width"], colour, 0.45, thickness, alpha)


# The parts of a road user. Columns: how far forward, the length and the width, as shares of its own; metres
# added to both; the corner radius; how much of its own colour the part takes, the rest being shadow; alpha.
_RIM, _BODY, _NO_PART = (0, 1, 1, 0.3, 0.6, 0, 0.75), (0, 1, 1, 0, 0.45, 1, 1), (0, 0, 0, 0, 0, 0, 0)
_HALO = (0, 1, 1, 1.0, ROUND, 1, 0.25)
PARTS = np.array(
    [
        [_NO_PART] * 4,
        [_RIM, _BODY, (-0.05, 0.58, 0.78, 0, 0.35, 0.25, 1), (-0.085, 0.33, 0.8, 0, 0.15, 0.88, 1)],
        [_HALO, (0, 1, 1, 0, ROUND, 1, 1), _NO_PART, _NO_PART],
        [_HALO, (0, 1, 1, 0, ROUND, 1, 1), (0.12, 0, 0, 0.4, ROUND, 0.3, 1), _NO_PART],
        [(0, 1, 1, 0.7, 0.5, 1, 0.3), (0, 1, 1, 0, 0.1, 1, 1), _NO_PART, _NO_PART],
    ],
    np.float32,
)  # by ObjectKind
KIND_COLOURS = np.array([theme.VEHICLE, theme.VEHICLE, theme.PEDESTRIAN, theme.CYCLIST, theme.OBSTACLE], "f4")


def road_users(states: Array, colours: Array, alphas: Array) -> Array:
    """STATE records, each drawn as what it is, in its own colour, (n, 3), and alpha, (n,)."""
    forward, length, width, margin, radius, tint, alpha = PARTS[states["kind"]].T  # each (parts, n)
    shapes = np.zeros((COLUMNS, *forward.shape), np.float32)
    ahead = forward * states["length"]
    shapes[X], shapes[Y] = states["x"] + ahead * states["cos"], states["y"] + ahead * states["sin"]
    shapes[COS], shapes[SIN], shapes[RADIUS] = states["cos"], states["sin"], radius
    shapes[LENGTH], shapes[WIDTH] = length * states["length"] + margin, width * states["width"] + margin
    shapes[RED:ALPHA] = tint * colours.T[:, None] + (1 - tint) * np.array(theme.SHADOW, "f4")[:, None, None]
    shapes[ALPHA] = alpha * alphas
    return np.ascontiguousarray(shapes.T).reshape(-1, COLUMNS)
