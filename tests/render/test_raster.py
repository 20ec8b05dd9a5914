"""The drawing primitive, against Shapely and closed forms."""

import numpy as np
import pytest
import shapely
from shapely import affinity

from olcl_gym.render.raster import paint
from olcl_gym.render.shapes import boxes, discs, strokes

WHITE, PIXELS = (255.0, 255.0, 255.0), (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)


def painted(shapes, view=PIXELS):
    image = np.zeros((40, 48, 3), np.uint8)
    paint(image, shapes, view)
    return image[..., 0] / 255


@pytest.mark.parametrize("seed", range(12))
def test_each_pixel_is_as_bright_as_it_is_covered(seed):
    rng = np.random.default_rng(seed)
    (x, y), length, width = rng.uniform(-2, 46, 2), rng.uniform(6, 60), rng.uniform(3, 6)
    angle, radius = rng.uniform(-4, 4) if seed > 3 else seed * np.pi / 2, rng.uniform(0, 1.4)
    shape = shapely.box(-length / 2, -width / 2, length / 2, width / 2).buffer(-radius).buffer(radius)
    shape = affinity.translate(affinity.rotate(shape, angle, (0, 0), use_radians=True), x, y)
    rows, columns = np.mgrid[:40, :48]
    covered = shapely.area(shapely.intersection(shapely.box(columns, rows, columns + 1, rows + 1), shape))
    image = painted(boxes(complex(x, y), np.exp(1j * angle), length, width, WHITE, radius))
    assert np.abs(image - covered).max() < 0.27  # at a sharp corner
    assert image.sum() == pytest.approx(covered.sum(), rel=0.02, abs=0.5)


def test_rings_and_thin_lines_have_their_true_area():
    assert painted(discs(20 + 20j, 30, WHITE, outline=2)).sum() == pytest.approx(
        np.pi * (15**2 - 13**2), 0.01
    )
    hair = strokes(np.array([3 + 4j]), np.array([43 + 34j]), 0.4, WHITE)
    assert painted(hair).sum() == pytest.approx(0.4 * 50, 0.05)


@pytest.mark.parametrize("place", [np.nan, np.inf, -np.inf, 1e30, -1e30])
def test_a_shape_that_is_nowhere_draws_nothing(place):
    assert not painted(discs(np.array([complex(place, 9), complex(9, place)]), 5, WHITE)).any()
