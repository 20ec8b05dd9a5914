"""The road's surface. Maps give only its edges, which have the road on their left."""

from olcl_gym.conventions import Array
from olcl_gym.kernels.jit import inline, kernel, narrow
from olcl_gym.render.raster import blend
from olcl_gym.sim.roads import side_of_edge

GRID = 4  # px between the points at which the distance to the nearest edge is worked out
REACH = 14.0  # m: further from every edge than this, only a lane shows that there is road
FADE = 6.0  # m over which the road fades out before that
VERGE = 2.2  # m of pavement outside an edge


@kernel
def paint_surface(image: Array, edges: Array, scale: float, colours: Array, grid: Array) -> None:
    """Draw the road, its pavements and the ground beyond them on a square image.

    Args:
        image: (n GRID, n GRID, 3) uint8.
        edges: (E, 4) float32 px: x0, y0, dx, dy.
        scale: Pixels in a metre.
        colours: (3, 3) float32: the road, the pavement and the ground.
        grid: (2, n + 1, n + 1) float32 working space.
    """
    _measure(edges, narrow(REACH * scale), grid[0], grid[1])
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            outside = _between(grid[1], row, column)
            if outside <= 0:
                share = min((REACH + outside / scale) / FADE, 1.0)
                blend(image, row, column, _colour(colours, 0), narrow(share))
            elif outside < (REACH - FADE) * scale:
                blend(image, row, column, _colour(colours, 2), narrow(1))
                share = min(max(VERGE * scale + 0.5 - outside, 0.0), 1.0)
                blend(image, row, column, _colour(colours, 1), narrow(share))


@inline
def _colour(colours: Array, index: int) -> tuple[float, float, float]:
    return colours[index, 0], colours[index, 1], colours[index, 2]


@inline
def _between(values: Array, row: int, column: int) -> float:
    """Interpolate the grid at a pixel. Across a jump in sign, which is no edge, take the nearest value."""
    i, j, down, right = row // GRID, column // GRID, (row % GRID + 0.5) / GRID, (column % GRID + 0.5) / GRID
    a, b, c, d = values[i, j], values[i, j + 1], values[i + 1, j], values[i + 1, j + 1]
    if abs(a - d) + abs(b - c) > 3 * GRID:
        return values[i + (down > 0.5), j + (right > 0.5)]
    return (a + right * (b - a)) * (1 - down) + (c + right * (d - c)) * down


@inline
def _measure(edges: Array, reach: float, keys: Array, outside: Array) -> None:
    """Each grid point's signed distance to the nearest edge, by the rule of the off-road metric."""
    for row in range(len(keys)):
        for column in range(len(keys)):
            keys[row, column], outside[row, column] = reach * reach, reach
    for edge in range(len(edges)):
        x0, y0, dx, dy = edges[edge, 0], edges[edge, 1], edges[edge, 2], edges[edge, 3]
        top, bottom = _grid_range(y0, dy, reach, len(keys))
        left, right = _grid_range(x0, dx, reach, len(keys))
        for row in range(top, bottom if left < right else top):
            for column in range(left, right):
                px, py = narrow(column * GRID) - x0, narrow(row * GRID) - y0
                key, beyond = side_of_edge(px, py, dx, dy)
                if key < keys[row, column]:
                    keys[row, column], outside[row, column] = key, -beyond  # an image's y runs downwards


@inline
def _grid_range(start: float, extent: float, reach: float, size: int) -> tuple[int, int]:
    low, high = start + min(extent, 0) - reach, start + max(extent, 0) + reach
    return max(int(low / GRID), 0), min(int(high / GRID) + 1, size)
