"""The part of a picture that never moves, painted tile by tile as the camera reaches it."""

import numpy as np

from olcl_gym.conventions import CAR_LANES, EDGES, Array
from olcl_gym.render import theme
from olcl_gym.render.markings import Pieces, map_shapes, pieces_of, underlay
from olcl_gym.render.raster import View, paint
from olcl_gym.render.surface import GRID, paint_surface
from olcl_gym.sim.scene import Scene

TILE = 128  # px

_BARE_TILE = np.full((TILE, TILE, 3), theme.GROUND, np.uint8)
_SURFACE_COLOURS = np.array([theme.ROAD, theme.PAVEMENT, theme.GROUND], np.float32)


class Backdrop:
    """A scene's map as one endless image, with the direction `up` at the top and `scale` pixels to a metre.

    It never turns, so that a frame is a crop, and videos compress well.
    """

    def __init__(self, scene: Scene, up: complex, scale: float) -> None:
        self.scale, self._turn = scale, complex(1j * scale / up)
        pieces = pieces_of(scene)
        starts, ends = map(self.pixels, pieces.of(EDGES))
        self._edges = np.column_stack([starts.real, starts.imag, (ends - starts).real, (ends - starts).imag])
        self._edges = self._edges.astype(np.float32)
        self._under, self._over = underlay(pieces), map_shapes(scene, pieces, 1 / scale)
        self._tiles: dict[tuple[int, int], Array] = {}
        self.light_directions = light_directions(scene, pieces)

    def pixels(self, points: Array) -> Array:
        """Where points are on the image, as column + i row."""
        return np.conj(points * self._turn)

    def view(self, left: int, top: int) -> View:
        """The view of a crop that starts at this pixel."""
        cos, sin = self._turn.real, self._turn.imag
        return cos, -sin, float(-left), -sin, -cos, float(-top)

    def crop(self, left: int, top: int, size: int) -> Array:
        """A new (size, size, 3) uint8 image."""
        image = np.empty((size, size, 3), np.uint8)
        for y in range(-(top % TILE), size, TILE):
            for x in range(-(left % TILE), size, TILE):
                tile = self._tile(left + x, top + y)[max(-y, 0) : size - y, max(-x, 0) : size - x]
                image[max(y, 0) : y + TILE, max(x, 0) : x + TILE] = tile
        # Enough for a few views: a long route must not keep its whole map.
        for key in list(self._tiles)[: -4 * (size // TILE + 2) ** 2]:
            del self._tiles[key]
        return image

    def _tile(self, left: int, top: int) -> Array:
        if (left, top) not in self._tiles:
            tile = self._tiles[left, top] = _BARE_TILE.copy()
            edges = self._edges - np.array([left, top, 0, 0], np.float32)
            grid = np.empty((2, TILE // GRID + 1, TILE // GRID + 1), np.float32)
            paint(tile, self._under, self.view(left, top))
            paint_surface(tile, edges, self.scale, _SURFACE_COLOURS, grid)
            paint(tile, self._over, self.view(left, top))
        return self._tiles[left, top]


def light_directions(scene: Scene, pieces: Pieces) -> Array:
    """For each light, the direction of its lane. Where lanes meet, the longest piece is the straightest."""
    stop_points, (starts, ends) = scene.light_points, pieces.of(CAR_LANES)
    if not len(starts):
        return np.ones(len(stop_points), complex)
    lengths, directions = np.abs(ends - starts), np.sign(ends - starts)
    nearest = []
    for x, y, _ in stop_points.tolist():
        local = (complex(x, y) - starts) / directions
        distances = np.abs(local - np.clip(local.real, 0, lengths))
        nearest.append(np.argmin(distances - 0.02 * np.minimum(lengths, 10)))
    return directions[nearest]
