"""Progress: how far and how fast the ego gets along its route."""

import math
from functools import partial

from olcl_gym.conventions import DT, Record
from olcl_gym.kernels.geometry import clip, norm, speed_of
from olcl_gym.kernels.jit import inline
from olcl_gym.kernels.routes import HALF_LANE, route_position
from olcl_gym.metrics.stepwise import LANE, Reduce, stepwise
from olcl_gym.sim.scene import Scene, speed_limit_of

LEAST_DISTANCE = 0.5  # m: a log that moves less is too short to measure progress against
STATIONARY = 0.1  # m/s
SPEEDING_MARGIN = 0.5  # m/s

_number = partial(stepwise, "progress")

# fmt: off
PROGRESS = (
    _number("progress", Reduce.SUM, "", "higher", "The ego covers this share of the logged drive's distance along the route, from 0 to 1, on the route's road and up to its first failure. The value is missing if the logged drive stands still.", headline=True),
    _number("off_route", Reduce.MAX, "", "lower", "The ego leaves the road that its route takes. Using a parallel lane or overtaking does not count.", kind="flag"),
    _number("distance", Reduce.SUM, "m", None, "This is the length of the path that the ego drives."),
    _number("goal_distance", Reduce.LAST, "m", "lower", "The ego ends this far from the place on the route where the logged drive ends."),
    _number("mean_speed", Reduce.MEAN, "m/s", None, "This is the ego's mean speed."),
    _number("speed_limit_compliance", Reduce.MEAN, "", "higher", "In this share of the steps with a known speed limit, the ego is at most 0.5 m/s over it.", needs=LANE),
    _number("time_stationary", Reduce.SUM, "s", None, "The ego spends this much time at under 0.1 m/s."),
)
# fmt: on


@inline
def progress_signals(
    scene: Scene,
    events: Record,
    memory: Record,
    before: Record,
    ego: Record,
    out: Record,
) -> None:
    """Fill this family's signals for one step. `progress` is the share gained in that step."""
    needed, share = memory.goal_arc - memory.start_arc, memory.progress
    if not memory.failed:
        share = clip((events.reached - memory.start_arc) / max(needed, LEAST_DISTANCE), 0.0, 1.0)
    out.progress = share - memory.progress if needed >= LEAST_DISTANCE else math.nan
    memory.progress, memory.failed = share, memory.failed or events.failure

    speed = speed_of(ego)
    goal_x, goal_y = route_position(scene.route, memory.goal_arc, 0.0)
    out.distance, out.goal_distance = (
        norm(ego.x - before.x, ego.y - before.y),
        norm(ego.x - goal_x, ego.y - goal_y),
    )
    out.mean_speed, out.time_stationary = speed, DT * (speed < STATIONARY)
    out.off_route, out.arc, out.x, out.y = events.off_route, events.reached, ego.x, ego.y


@inline
def speed_limit_signal(scene: Scene, ego: Record, lane: tuple[int, float], out: Record) -> None:
    """Fill `speed_limit_compliance`. `lane` is the ego's, from `lane_of`."""
    limit = speed_limit_of(scene, lane[0]) if lane[1] < 2 * HALF_LANE else math.nan
    out.speed_limit_compliance = math.nan if math.isnan(limit) else speed_of(ego) <= limit + SPEEDING_MARGIN
