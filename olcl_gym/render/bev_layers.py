"""Draws the "bev" observation from the present frame, the map and the route.

A pixel is a metre. Edges are anti-aliased, so that positions show to a fraction of that.
"""

import numba
import numpy as np

from olcl_gym.conventions import Array, Record
from olcl_gym.kernels.geometry import norm, on_same_level, rotate_into, speed_of, to_frame
from olcl_gym.kernels.jit import inline, kernel, narrow, wide
from olcl_gym.kernels.memory import pointer
from olcl_gym.kernels.routes import is_green, is_red, is_yellow, route_point
from olcl_gym.render.raster import Box, beyond_sides, columns_of, rows_of
from olcl_gym.sim.roads import ground_near, underside
from olcl_gym.sim.rules import STOP_BEFORE
from olcl_gym.sim.scene import Scene, segment_at
from olcl_gym.sim.world import ENDED, RUNNING, World, current_frame, scene_of

ROAD, ROUTE, OBJECTS, MOTION, CHANNELS = range(5)
SIDE = 64  # px
SHAPE = (CHANNELS, SIDE, SIDE)
EGO_ROW, EGO_COLUMN = 48, 32  # the ego's centre is the top left corner of this pixel

# What the values stand for, by channel.
LANE, CROSSWALK, EDGE = 80, 160, 255
ON_ROUTE, GREEN_LIGHT, STOP_SIGN, YELLOW_LIGHT, RED_LIGHT = 60, 110, 160, 210, 255
EGO, BY_KIND = 60, (0, 160, 255, 210, 110)  # by ObjectKind
PER_SPEED = 6  # for each m/s, up to 255

LANE_WIDTH, ROUTE_WIDTH, STOP_LENGTH, STOP_WIDTH = 3.6, 2.0, 2.0, 4.0  # m
SMALLEST = 1.5  # m: anything smaller is drawn this large
STREAK = 1.0  # s of travel at the present velocity
ROUTE_BEHIND, ROUTE_AHEAD, ROUTE_STRIDE = 18, 90, 3  # m


@kernel
def draw_batch(world: World, unused: int, first: int, end: int) -> int:
    """The stage that draws envs `first` to `end` on the world's output: blank (B, *SHAPE) images."""
    images = numba.carray(pointer(world.output[0]), (len(world.envs), *SHAPE), np.uint8)
    for index in range(first, end):
        env = world.envs[index]
        if env.status == RUNNING or env.status == ENDED:
            scene, ego, image = scene_of(world, index), world.ego[index, env.step], images[index]
            _draw_road(scene, ego, image[ROAD])
            _draw_route(scene, world.events[index], ego, env.step, image[ROUTE])
            _draw_objects(current_frame(world, index, scene), ego, image[OBJECTS], image[MOTION])
    return 0


@inline
def _draw_road(scene: Scene, ego: Record, layer: Array) -> None:
    ground = ground_near(scene, wide(ego.x), wide(ego.y), underside(ego))
    for index in range(len(scene.segment_features)):
        segment = segment_at(scene, index)
        start, end = _pixel(ego, segment.x0, segment.y0), _pixel(ego, segment.x1, segment.y1)
        if _in_view(start, end) and _on_level(segment.z0 - ground, start):
            is_lane = scene.edges_end <= index < scene.lanes_end
            value = LANE if is_lane else EDGE if index < scene.edges_end else CROSSWALK
            _fill(layer, _stroke(start, end, LANE_WIDTH if is_lane else 1.0), narrow(value))


@inline
def _draw_route(scene: Scene, events: Record, ego: Record, step: int, layer: Array) -> None:
    route, here = scene.route, int(events.arc) // ROUTE_STRIDE * ROUTE_STRIDE
    for arc in range(max(here - ROUTE_BEHIND, 0), min(here + ROUTE_AHEAD, len(route) - 1), ROUTE_STRIDE):
        start, end = route[arc], route[min(arc + ROUTE_STRIDE, len(route) - 1)]
        stroke = _stroke(_pixel(ego, start.x, start.y), _pixel(ego, end.x, end.y), ROUTE_WIDTH)
        _fill(layer, stroke, narrow(ON_ROUTE))
    for index in range(len(scene.stops)):
        stop = scene.stops[index]
        if stop.light < 0:
            value = 0 if events.has_stopped and stop.arc <= events.arc + STOP_BEFORE else STOP_SIGN
        else:
            value = _light_value(scene.light_states[step, stop.light])
        if -ROUTE_BEHIND < stop.arc - events.arc < ROUTE_AHEAD:
            _fill(layer, _box(ego, route_point(route, stop.arc), STOP_LENGTH, STOP_WIDTH), narrow(value))


@inline
def _light_value(state: int) -> int:
    if is_red(state):
        return RED_LIGHT
    return YELLOW_LIGHT if is_yellow(state) else GREEN_LIGHT if is_green(state) else 0


@inline
def _draw_objects(frame: Array, ego: Record, objects: Array, motion: Array) -> None:
    for index in range(len(frame)):
        other = frame[index]
        centre = _pixel(ego, other.x, other.y)
        if not _on_level(other.z - ego.z, centre):
            continue
        box = _box(ego, other, max(other.length, SMALLEST), max(other.width, SMALLEST))
        _fill(objects, box, narrow(BY_KIND[other.kind]))
        value = _speed_value(other)
        if value > 0:
            ahead = _pixel(ego, other.x + narrow(STREAK) * other.vx, other.y + narrow(STREAK) * other.vy)
            _fill(motion, _stroke(centre, ahead, SMALLEST), value)
            _fill(motion, box, value)
    _fill(objects, _box(ego, ego, ego.length, ego.width), narrow(EGO))
    # A gauge in the top rows, which nothing else may cover, holds the ego's speed.
    for row in range(2):
        for column in range(SIDE):
            motion[row, column] = np.int32(_speed_value(ego) + 0.5)


@inline
def _speed_value(state: Record) -> float:
    return narrow(min(PER_SPEED * speed_of(state), 255))


@inline
def _pixel(ego: Record, x: float, y: float) -> tuple[float, float]:
    forward, left = to_frame(ego, x, y)
    return narrow(EGO_COLUMN) - left, narrow(EGO_ROW) - forward


@inline
def _in_view(start: tuple[float, float], end: tuple[float, float]) -> bool:
    return (
        (max(start[0], end[0]) > -3)
        & (min(start[0], end[0]) < SIDE + 3)
        & (max(start[1], end[1]) > -3)
        & (min(start[1], end[1]) < SIDE + 3)
    )


@inline
def _on_level(rise: float, pixel: tuple[float, float]) -> bool:
    return on_same_level(rise, norm(pixel[0] - EGO_COLUMN, pixel[1] - EGO_ROW))


@inline
def _box(ego: Record, pose: Record, length: float, width: float) -> Box:
    (x, y), (forward, left) = _pixel(ego, pose.x, pose.y), rotate_into(ego, pose.cos, pose.sin)
    return x, y, -left, -forward, narrow(0.5 * length), narrow(0.5 * width)


@inline
def _stroke(start: tuple[float, float], end: tuple[float, float], width: float) -> Box:
    """A line, half a pixel longer at each end so that it joins the next without a seam."""
    dx, dy, half = end[0] - start[0], end[1] - start[1], narrow(0.5)
    length = max(norm(dx, dy), narrow(1e-6))
    x, y = start[0] + half * dx, start[1] + half * dy
    return x, y, dx / length, dy / length, half * length + half, narrow(0.5 * width)


@kernel
def _fill(layer: Array, box: Box, value: float) -> None:
    """Draw a box on a layer. Where shapes overlap, the higher value stays."""
    (top, bottom), half = rows_of(box, SIDE), narrow(0.5)
    for row in range(top, bottom):
        left, right = columns_of(box, row, SIDE)
        pixels = layer[row, left:right]
        for place in range(len(pixels)):
            along, across = beyond_sides(box, row, left + place)
            share = min(half - max(along, across), narrow(1))
            pixels[place] = max(np.int32(pixels[place]), np.int32(share * value + half))
