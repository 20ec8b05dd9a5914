"""What the planners that follow the route share: its direction, and where to stop on it."""

import math

from olcl_gym.conventions import Array, Record
from olcl_gym.kernels.geometry import speed_of
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.routes import is_red, is_yellow, route_point
from olcl_gym.sim.rules import STOP_AFTER
from olcl_gym.sim.scene import Scene

LINE_GAP = 0.5  # m between a waiting ego's bumper and the stop line
RED_BRAKING, YELLOW_BRAKING = 6.0, 3.0  # m/s²: a driver who would have to brake harder drives on
SAME_SIGN = 10.0  # m: a sign closer than this is the one that the ego has just stopped for


@inline
def route_direction(route: Array, arc: float) -> tuple[float, float]:
    """The cosine and sine of the route's heading, blended between its points so that it has no jumps."""
    behind, ahead = route_point(route, arc - 0.5), route_point(route, arc + 0.5)
    blend = arc + 0.5 - math.floor(arc + 0.5)
    return behind.cos + blend * (ahead.cos - behind.cos), behind.sin + blend * (ahead.sin - behind.sin)


@kernel
def stop_line(scene: Scene, ego: Record, arc: float, step: int, has_stopped: bool) -> float:
    """The arc at which the ego's centre should stop for a light or a sign, or infinity.

    Args:
        scene, ego, arc, step: The ego, and where and when it is on the route.
        has_stopped: Whether it has already stopped for the sign ahead.
    """
    for index in range(len(scene.stops)):
        stop = scene.stops[index]
        distance = stop.arc - arc
        if stop.light < 0:
            applies = distance > -STOP_AFTER and not (has_stopped and distance < SAME_SIGN)
        else:
            state = scene.light_states[step, stop.light]
            braking = speed_of(ego) ** 2 / (2 * max(distance, 0.01))
            applies = distance > 0 and (
                (is_red(state) and braking < RED_BRAKING) or (is_yellow(state) and braking < YELLOW_BRAKING)
            )
        if applies:
            return wide(stop.arc - 0.5 * ego.length - LINE_GAP)
    return math.inf
