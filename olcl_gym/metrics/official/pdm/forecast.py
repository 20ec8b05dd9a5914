"""What the `pdm` baseline expects of the others: constant velocity."""

import math

from olcl_gym.conventions import DT, Array, Record
from olcl_gym.kernels.geometry import (
    HILL_SLOPE,
    LEVEL_BAND,
    half_extent,
    norm,
    on_same_level,
    rotate_into,
    speed_of,
    to_frame,
)
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.routes import route_point
from olcl_gym.metrics.official.workspace import (
    FORECAST_FRAMES,
    GLANCE,
    GLANCES,
    MOST_FORECAST,
    Workspace,
)
from olcl_gym.sim.leader import place_ahead
from olcl_gym.sim.roads import ground_near, underside
from olcl_gym.sim.scene import Scene

SIGHT = 100.0  # m
CORRIDOR = 2.0  # m beside the ego's box, within which an object may matter to some proposal
CLEARANCE = 0.1  # m beside it, within which an object is in the way


@kernel
def forecast(
    scene: Scene, work: Workspace, ego: Record, frame: Array, arc: float, offset: float, top_speed: float
) -> None:
    """Fill the workspace's forecast and obstacles with the objects that come near the route ahead."""
    for glance in range(GLANCES):
        work.obstacle_counts[glance] = 0
    count, reach = 0, top_speed * FORECAST_FRAMES * DT + 2 * ego.length
    for index in range(len(frame)):
        other = frame[index]
        if count < MOST_FORECAST and (other.x - ego.x) ** 2 + (other.y - ego.y) ** 2 < SIGHT**2:
            if _trace(scene, work, ego, other, arc, offset, reach):
                work.forecast[count] = other
                count += 1
    for step in range(FORECAST_FRAMES):
        work.forecast_starts[step + 1] = (step + 1) * count
    for index in range(count):
        other, climb = work.forecast[index], 0.0
        for step in range(1, FORECAST_FRAMES):
            before = work.forecast[(step - 1) * count + index]
            if (step - 1) % GLANCE == 0 and not scene.version_1:
                climb = climb_of(scene, before)
            work.forecast[step * count + index] = other
            later = work.forecast[step * count + index]
            later.x, later.y = other.x + other.vx * step * DT, other.y + other.vy * step * DT
            later.z = before.z + climb


@inline
def climb_of(scene: Scene, other: Record) -> float:
    """How far the road under an object rises in each of its next `GLANCE` steps."""
    x, y, z, seconds = wide(other.x), wide(other.y), underside(other), GLANCE * DT
    ahead = ground_near(scene, x + other.vx * seconds, y + other.vy * seconds, z)
    return (ahead - ground_near(scene, x, y, z)) / GLANCE


@inline
def on_egos_level(scene: Scene, ego: Record, other: Record, here: Record, there: Record) -> bool:
    """Whether an object is on the ego's level, allowing for the route's climb from `here` to `there`."""
    dx, dy, rise = other.x - ego.x, other.y - ego.y, other.z - ego.z
    if scene.version_1:
        return abs(rise) < LEVEL_BAND + HILL_SLOPE * (abs(dx) + abs(dy))
    return on_same_level(rise - (there.z - here.z), norm(dx, dy) + norm(other.x - there.x, other.y - there.y))


@inline
def _trace(
    scene: Scene, work: Workspace, ego: Record, other: Record, arc: float, offset: float, reach: float
) -> bool:
    """List an object as an obstacle wherever it is near the route. Returns whether the ego could meet it."""
    work.probes[0] = other
    later, matters = work.probes[0], False
    # Whoever is behind is the ego's follower, even if the forecast drives it through the ego.
    may_lead = to_frame(ego, other.x, other.y)[0] > 0 or other.cos * ego.cos + other.sin * ego.sin < 0.7
    width = 0.5 * ego.width + CORRIDOR + abs(offset) + speed_of(other) * GLANCE * DT
    for glance in range(GLANCES):
        later.x, later.y = (
            other.x + other.vx * glance * GLANCE * DT,
            other.y + other.vy * glance * GLANCE * DT,
        )
        index = place_ahead(scene.route, arc, later)
        point = scene.route[index]
        forward, left = to_frame(point, later.x, later.y)
        along, across = half_extent(later, point.cos, point.sin), half_extent(later, -point.sin, point.cos)
        is_near = abs(left) - across < width and abs(forward) < along + ego.length
        if is_near and on_egos_level(scene, ego, other, route_point(scene.route, arc), point):
            matters |= index - along < arc + reach
            if may_lead and work.obstacle_counts[glance] < MOST_FORECAST:
                obstacle = work.obstacles[glance, work.obstacle_counts[glance]]
                work.obstacle_counts[glance] += 1
                obstacle.arc, obstacle.rear = index + forward, index + forward - along
                obstacle.right, obstacle.left = left - across, left + across
                obstacle.speed = max(rotate_into(point, other.vx, other.vy)[0], 0.0)
    return matters


@inline
def leader_at(work: Workspace, glance: int, arc: float, offset: float) -> tuple[float, float]:
    """The arc of the rear, and the speed, of the first obstacle ahead of an ego that keeps an offset."""
    half, rear, speed = 0.5 * work.path[0].width + CLEARANCE, math.inf, 0.0
    for index in range(work.obstacle_counts[glance]):
        obstacle = work.obstacles[glance, index]
        in_line = obstacle.right < offset + half and obstacle.left > offset - half
        if in_line and obstacle.arc > arc and obstacle.rear < rear:
            rear, speed = obstacle.rear, obstacle.speed
    return rear, speed
