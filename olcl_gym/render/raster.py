"""Anti-aliased drawing. Lines, discs and vehicles are all one primitive: a box with round corners.

A view is the six numbers (a, b, c, d, e, f) that take a point to pixels: column = a x + b y + c, and
row = d x + e y + f. It may turn, flip and scale, but not shear. Pixel (0, 0) has its centre at (0.5, 0.5).
"""

import math

import numpy as np

from olcl_gym.conventions import Array
from olcl_gym.kernels.jit import inline, kernel, narrow

View = tuple[float, float, float, float, float, float]
Box = tuple[float, float, float, float, float, float]  # px: x, y, cos, sin, half the length, half the width

# The columns of a float32 table of shapes. Lengths are in the view's units. An outline of 0 fills the shape.
X, Y, COS, SIN, LENGTH, WIDTH, RADIUS, OUTLINE, RED, GREEN, BLUE, ALPHA, COLUMNS = range(13)

# Pixel loops stay in single precision.
_ZERO, _HALF, _ONE = narrow(0), narrow(0.5), narrow(1)


@inline
def rows_of(box: Box, height: int) -> tuple[int, int]:
    """The range of pixel rows that a box may touch."""
    _, y, cos, sin, half_length, half_width = box
    reach = abs(sin) * (half_length + _HALF) + abs(cos) * (half_width + _HALF)
    return _pixel_range(y - reach, y + reach, height)


@inline
def columns_of(box: Box, row: int, width: int) -> tuple[int, int]:
    """The range of pixels in one row that a box may touch: where its two slabs cross."""
    x, y, cos, sin, half_length, half_width = box
    dy = narrow(row) + _HALF - y
    per_cos = _ONE / math.copysign(max(abs(cos), narrow(1e-4)), cos)
    per_sin = _ONE / math.copysign(max(abs(sin), narrow(1e-4)), sin)
    along, along_reach = -dy * sin * per_cos, (half_length + _HALF) * abs(per_cos)
    across, across_reach = dy * cos * per_sin, (half_width + _HALF) * abs(per_sin)
    low = max(along - along_reach, across - across_reach)
    return _pixel_range(x + low, x + min(along + along_reach, across + across_reach), width)


@inline
def _pixel_range(low: float, high: float, size: int) -> tuple[int, int]:
    """The pixels whose centres lie between two bounds. None do if a bound is NaN."""
    if not (low < size and high > 0):
        return 0, 0
    return int(max(low + _HALF, _ZERO)), int(min(high + _HALF, narrow(size)))


@inline
def beyond_sides(box: Box, row: int, column: int) -> tuple[float, float]:
    """How far a pixel's centre is beyond a box's ends, and beyond its sides. Negative inside."""
    x, y, cos, sin, half_length, half_width = box
    dx, dy = narrow(column) + _HALF - x, narrow(row) + _HALF - y
    return abs(dx * cos + dy * sin) - half_length, abs(dy * cos - dx * sin) - half_width


@inline
def _distance(box: Box, radius: float, row: int, column: int) -> float:
    """How far a pixel's centre is outside a box with round corners."""
    along, across = beyond_sides(box, row, column)
    if min(along, across) > -radius:
        return math.sqrt((along + radius) ** 2 + (across + radius) ** 2) - radius
    return max(along, across)


@inline
def _coverage(distance: float, thickness: float) -> float:
    """The share of a pixel that is covered by a band, which reaches `thickness` inwards from an edge."""
    return max(min(_HALF - distance, _ONE) - max(_HALF - distance - thickness, _ZERO), _ZERO)


@inline
def blend(image: Array, row: int, column: int, colour: tuple[float, float, float], share: float) -> None:
    """Mix a colour into one pixel."""
    for channel in range(3):
        old = narrow(image[row, column, channel])
        image[row, column, channel] = np.int32(old + share * (colour[channel] - old) + _HALF)


@kernel
def paint(image: Array, shapes: Array, view: View) -> None:
    """Draw (n, COLUMNS) shapes in order on an (H, W, 3) uint8 image."""
    a, b, c, d, e, f = view
    scale = math.sqrt(a * a + b * b)
    for index in range(len(shapes)):
        shape = shapes[index]
        if not shape[ALPHA] > 0:
            continue
        box = (
            narrow(a * shape[X] + b * shape[Y] + c),
            narrow(d * shape[X] + e * shape[Y] + f),
            narrow((a * shape[COS] + b * shape[SIN]) / scale),
            narrow((d * shape[COS] + e * shape[SIN]) / scale),
            narrow(0.5 * scale * shape[LENGTH]),
            narrow(0.5 * scale * shape[WIDTH]),
        )
        if not -box[4] - box[5] - 1 < box[0] < image.shape[1] + box[4] + box[5] + 1:
            continue
        radius = min(narrow(scale * shape[RADIUS]), min(box[4], box[5]))
        thickness = narrow(scale * (shape[OUTLINE] or min(shape[LENGTH], shape[WIDTH])))
        colour, alpha = (shape[RED], shape[GREEN], shape[BLUE]), shape[ALPHA]
        top, bottom = rows_of(box, image.shape[0])
        for row in range(top, bottom):
            left, right = columns_of(box, row, image.shape[1])
            for column in range(left, right):
                share = _coverage(_distance(box, radius, row, column), thickness)
                if share > 0:
                    blend(image, row, column, colour, share * alpha)


@kernel
def stamp(image: Array, mask: Array, left: int, top: int, colour: tuple[float, float, float]) -> None:
    """Draw in one colour through a uint8 mask, such as a line of text."""
    ink = narrow(colour[0]), narrow(colour[1]), narrow(colour[2])
    for row in range(max(top, 0), min(top + mask.shape[0], image.shape[0])):
        for column in range(max(left, 0), min(left + mask.shape[1], image.shape[1])):
            share = mask[row - top, column - left]
            if share > 0:
                blend(image, row, column, ink, narrow(share / 255))
