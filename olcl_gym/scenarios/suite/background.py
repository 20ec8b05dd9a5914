"""The ordinary traffic around a situation."""

import math
from collections.abc import Collection

from olcl_gym.scenarios.suite.actors import CARS, CYCLIST, TRAFFIC, Actor, Hold
from olcl_gym.scenarios.suite.junctions import NEVER, Arm, Junction, Side
from olcl_gym.scenarios.suite.paths import Path
from olcl_gym.scenarios.suite.roads import Road
from olcl_gym.scenarios.suite.stage import Stage

QUEUE_HEAD = 1.0  # m from the stop line to the front of a car that stands at it


def fill_road(stage: Stage, road: Road, reserved: Collection[Path] = ()) -> None:
    """Add traffic, parked cars, cyclists and pedestrians, except on the paths that the situation uses."""
    rng, reach = stage.rng, 6 * road.limit
    for index, lane in enumerate(road.lanes):
        if lane not in reserved:
            stage.flow(lane, 0.8 * reach, -0.6 * reach, stage.cruising(road.limit) * (1 + 0.03 * index))
    for lane in road.oncoming:
        if lane not in reserved:
            stage.flow(lane, 10, -40 - 1.4 * reach, stage.cruising(road.limit), slack=7.0)
    # The far side's stations run the other way.
    for strip, span in zip(road.parking, [(-15, 100), (-100, 15)], strict=False):
        if strip not in reserved:
            stage.park(strip, *span, rng.uniform(0.1, 0.4))
    for lane, span in zip(road.bike_lanes, [(10, 70), (-110, -20)], strict=False):
        if lane not in reserved and rng.random() < 0.7:
            stage.add(lane, rng.uniform(*span), rng.uniform(3.5, 6.0), bodies=[CYCLIST])
    for kerb, span in zip(road.kerbs, [(0, 90), (-90, 0)], strict=False):
        if kerb not in reserved:
            stage.strollers(kerb, *span)


def fill_junction(stage: Stage, junction: Junction, reserved: Collection[int] = ()) -> None:
    """Add traffic that keeps out of the ego's way. Nobody more arrives from the `reserved` sides."""
    rng = stage.rng
    for side, arm in junction.arms.items():
        for lane in range(len(arm.entries)):
            if side not in reserved and (side != Side.OWN or not _is_on(stage.actors[0], arm.entries[lane])):
                _arrivals(stage, junction, side, lane)
            if rng.random() < 0.5:
                stage.add(arm.exits[lane], rng.uniform(15, 70), stage.cruising(arm.limit), bodies=TRAFFIC)
        if rng.random() < 0.6:
            stage.strollers(arm.kerb_out, 14, 45)


def obey(stage: Stage, actor: Actor, arm: Arm) -> None:
    """Make a driver stop for the arm's light or sign, if it has one."""
    rng = stage.rng
    line = -rng.uniform(0.55, 1.0)
    if arm.has_stop_sign:
        actor.holds.append(Hold(line, dwell=rng.uniform(0.6, 1.1)))
    elif arm.closed and arm.closed[1] > 0:
        yellow, green = arm.closed
        actor.holds.append(Hold(line, start=max(yellow + 0.4, 0.0), until=green + rng.uniform(0.4, 0.9)))


def trail(stage: Stage, leader: Actor, path: Path, arm: Arm) -> None:
    """Add followers that take the same way through a junction."""
    for follower in stage.followers(leader, path):
        obey(stage, follower, arm)


def slowing(distance: float, cruising: float, braking: float = 1.6) -> float:
    """The speed of a driver who is going to stop after `distance`."""
    return min(cruising, math.sqrt(2 * braking * distance))


def _arrivals(stage: Stage, junction: Junction, side: int, lane: int) -> None:
    """Up to three vehicles on one lane into the junction. Only from a stop sign do any turn left."""
    rng, arm = stage.rng, junction.arms[side]
    turns = [turn for turn in junction.turns(side, lane) if turn != Side.LEFT or arm.has_stop_sign]
    if not turns or rng.random() < 0.15:
        return
    turn = Side.AHEAD if Side.AHEAD in turns and rng.random() < 0.6 else rng.choice(turns)
    path, cruising = junction.path(side, turn, lane), stage.cruising(arm.limit)
    distance, speed = rng.uniform(5, 60), cruising
    if arm.has_stop_sign or (arm.closed and arm.closed[0] < 0 < arm.closed[1]):
        distance = rng.choice([0.0, distance / 2, distance])
        speed = slowing(distance, cruising)
    first = stage.add(path, 0.0, speed, cruising, TRAFFIC if turn == Side.AHEAD else CARS)
    first.station = -distance - first.body.length / 2 - QUEUE_HEAD
    if arm.has_stop_sign:
        first.holds.append(Hold(-0.8, until=NEVER))  # it is the ego's turn first
    else:
        obey(stage, first, arm)
    trail(stage, first, path, arm)


def _is_on(actor: Actor, lane: Path) -> bool:
    return abs(lane.at(actor.station) - actor.path.at(actor.station)) < 1.5
