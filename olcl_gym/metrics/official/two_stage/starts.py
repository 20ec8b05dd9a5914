"""Second-stage starts: a grid around the human's pose 4 s on, and a way to drive to each of its points.

NAVSIM takes the way to a start from a bank of human driving, which was never published. Here it is a smooth
plan along the route, as NAVSIM's tracker drives it. The starts depend on the scene alone.
"""

import math

import numpy as np

from olcl_gym.conventions import DT, Array
from olcl_gym.kernels.geometry import clip, norm, rotate_into, speed_of, to_frame
from olcl_gym.kernels.jit import inline, kernel, wide
from olcl_gym.kernels.routes import follow_route, route_point, route_position
from olcl_gym.metrics.official import plan_checks as checks
from olcl_gym.metrics.official.two_stage.moments import Moment, track_from
from olcl_gym.metrics.official.workspace import HORIZON, Workspace, workspace
from olcl_gym.sim.contacts import AXLE_SHARE
from olcl_gym.sim.route_following import route_direction
from olcl_gym.sim.scene import Scene

ROW_SPACING = 5.0  # m along the route
SPACING, WIDEST = 0.5, 2.0  # m between a row's points, and from its middle to its ends
REACH = 4.0  # m/s² of acceleration and of braking, whose ends bound the rows
MOST_STARTS = 20  # as many as any group of NAVSIM's `navhard` has
LARGEST_MISS = 0.1  # m by which a tracked way may end off its grid point
ALIGNED = math.cos(math.radians(20))  # with the route, at a start
AIMS = 6  # tries at a grid point, each corrected by the last one's miss
# The checks that a way must pass. Comfort stands in for "a human has driven like this".
_MUST_PASS = [checks.NC2, checks.DAC, checks.DDC2, checks.TLC, checks.COMFORT]


def sample_ways(scene: Scene) -> Array:
    """(starts, 40) STATE: the ego's way to each start, from one step after the scene's own.

    Rows are tried outwards from the human's, each at its middle, as far as they are usable. Then the rows
    nearest to the human are filled outwards in the same way, up to `MOST_STARTS` in all.
    """
    moment, plan = Moment(scene, scene.log[:0]), np.empty((1, HORIZON, 3), np.float32)
    ways: list[Array] = []
    upcoming: dict[float, list[float]] = {}  # by row, the next point to try on each side

    def add(ahead: float, left: float) -> bool:
        if len(ways) == MOST_STARTS or not _aim(
            scene, workspace(), moment.acceleration, ahead, left, plan[0]
        ):
            return False
        way = moment.drive(plan[0])
        if (moment.check(plan).findings["value"][0, _MUST_PASS] < 1).any():
            return False
        ways.append(way)
        return True

    def beside(ahead: float, lefts: list[float]) -> list[float]:
        """Add these points of a row, and return the next ones out from those that are usable."""
        return [
            left + math.copysign(SPACING, left) for left in lefts if abs(left) <= WIDEST and add(ahead, left)
        ]

    def begin_row(ahead: float) -> bool:
        # Where the human passes close to a kerb, only the points beside the middle may be usable.
        upcoming[ahead] = [-SPACING, SPACING] if add(ahead, 0.0) else beside(ahead, [-SPACING, SPACING])
        return bool(upcoming[ahead])

    begin_row(0.0)
    for rows in _other_rows(scene):
        all(map(begin_row, rows))
    for ahead in sorted(upcoming, key=abs):
        while upcoming[ahead]:
            upcoming[ahead] = beside(ahead, upcoming[ahead])
    return np.array(ways, scene.log.dtype).reshape(-1, HORIZON)


def _other_rows(scene: Scene) -> tuple[list[float], list[float]]:
    """The metres ahead of the human of the grid's rows behind, and of those ahead, each from the nearest."""
    start, seconds = scene.log[scene.start], HORIZON * DT
    speed = math.hypot(start["vx"], start["vy"])
    human = scene.log_arcs[scene.start + HORIZON] - scene.log_arcs[scene.start]
    braking = min(speed / REACH, seconds)
    least, most = speed * braking - REACH * braking**2 / 2, speed * seconds + REACH * seconds**2 / 2
    behind, ahead = (np.arange(ROW_SPACING, room, ROW_SPACING) for room in (human - least, most - human))
    return (-behind).tolist(), ahead.tolist()


@kernel
def _aim(scene: Scene, work: Workspace, acceleration: float, ahead: float, left: float, plan: Array) -> bool:
    """Find the plan whose tracked end is this far ahead and to the left of the human's, if there is one."""
    end = scene.start + HORIZON
    human_arc, human_offset = follow_route(scene.route, wide(scene.log_arcs[end]), scene.log[end])
    arc, offset = goal_arc, goal_offset = human_arc + ahead, human_offset + left
    for _ in range(AIMS):
        _plan_to(scene, arc, offset, plan)
        track_from(work, scene.log, scene.start, acceleration, plan)
        reached_arc, reached_offset = follow_route(scene.route, goal_arc, work.path[HORIZON])
        if norm(goal_arc - reached_arc, goal_offset - reached_offset) <= LARGEST_MISS:
            last = work.path[HORIZON]
            return rotate_into(route_point(scene.route, reached_arc), last.cos, last.sin)[0] >= ALIGNED
        arc, offset = arc + goal_arc - reached_arc, offset + goal_offset - reached_offset
    return False


@kernel
def _plan_to(scene: Scene, end_arc: float, end_offset: float, plan: Array) -> None:
    """The human's speeds plus a constant acceleration, on a path whose offset from the route is a cubic."""
    ego, route = scene.log[scene.start], scene.route
    arc, offset = follow_route(route, wide(scene.log_arcs[scene.start]), ego)
    length = max(end_arc - arc, 1e-3)
    along, across = rotate_into(route_point(route, arc), ego.cos, ego.sin)
    slope, extra = clip(across / max(along, 0.1), -1.0, 1.0), _extra_acceleration(scene, length)
    first_x, first_y = _beside_route(route, arc, offset)
    lever = AXLE_SHARE * ego.length
    covered, axle_x, axle_y = 0.0, -lever, 0.0
    for step in range(HORIZON):
        covered += _stride(scene, step, extra)
        share = min(covered / length, 1.0)
        left = end_offset + (1 - share) ** 2 * ((offset - end_offset) * (1 + 2 * share) + slope * covered)
        x, y = _beside_route(route, arc + covered, left)
        forward, left = to_frame(ego, ego.x + x - first_x, ego.y + y - first_y)
        # The rear axle trails the centre, and so sets the heading.
        heading = math.atan2(left - axle_y, forward - axle_x)
        axle_x, axle_y = forward - lever * math.cos(heading), left - lever * math.sin(heading)
        plan[step, 0], plan[step, 1], plan[step, 2] = forward, left, heading


@inline
def _beside_route(route: Array, arc: float, left: float) -> tuple[float, float]:
    (x, y), (cos, sin) = route_position(route, arc, 0.0), route_direction(route, arc)
    return x - left * sin, y + left * cos


@inline
def _stride(scene: Scene, step: int, extra: float) -> float:
    """The metres of one step. A car that brakes harder than the human did stops, and does not reverse."""
    speed = 0.5 * (speed_of(scene.log[scene.start + step]) + speed_of(scene.log[scene.start + step + 1]))
    return max(speed + extra * (step + 0.5) * DT, 0.0) * DT


@inline
def _extra_acceleration(scene: Scene, length: float) -> float:
    """The acceleration beyond the human's with which the way is this long, by bisection."""
    low, high = -2 * REACH, 2 * REACH
    for _ in range(14):
        middle, covered = 0.5 * (low + high), 0.0
        for step in range(HORIZON):
            covered += _stride(scene, step, middle)
        low, high = (middle, high) if covered < length else (low, middle)
    return 0.5 * (low + high)
