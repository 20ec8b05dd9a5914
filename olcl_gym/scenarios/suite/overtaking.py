"""Situations in which the ego leaves its lane to get past something."""

from olcl_gym.scenarios.suite.actors import BUS, CARS, CONE, CYCLIST, PEDESTRIAN, TRUCK, VAN, Change
from olcl_gym.scenarios.suite.background import fill_road
from olcl_gym.scenarios.suite.merging import join_stream
from olcl_gym.scenarios.suite.paths import Path
from olcl_gym.scenarios.suite.roads import Freeway, Road, street
from olcl_gym.scenarios.suite.stage import Stage


def construction_zone(stage: Stage) -> None:
    """Cones close the ego's lane."""
    rng = stage.rng
    road, lane, inwards, start = _blocked_lane(stage, 45.0)
    for cone in range(9):
        across = inwards * road.width * min(0.19 * cone - 0.42, 0.34)
        stage.add(lane.offset(across), start - 6 + 3.0 * cone + 2.0 * max(cone - 4, 0), bodies=[CONE])
    works = lane.offset(-0.5 * inwards)
    stage.add(works, start + rng.uniform(32, 38), bodies=[TRUCK, VAN])
    stage.add(works, start + rng.uniform(12, 24), bodies=[PEDESTRIAN])


def accident(stage: Stage) -> None:
    """Two cars stand askew in the ego's lane after a crash."""
    rng = stage.rng
    _, lane, inwards, start = _blocked_lane(stage, 18.0)
    for station in (start + 3, start + rng.uniform(9.5, 11)):
        centre = lane.beside(station, -0.4 * inwards)
        askew = lane.direction(station) * complex(1, rng.uniform(-0.25, 0.25))
        stage.add(Path.line(centre, centre + askew), 0.0)
    stage.add(lane.offset(-0.8 * inwards), start + rng.uniform(15.5, 18), bodies=[PEDESTRIAN])


def double_parked(stage: Stage) -> None:
    """A vehicle blocks the ego's half of a two-way street. The ego passes after an oncoming car."""
    rng = stage.rng
    road = street(stage.atlas, rng, 1, mph=25, parking=rng.random() < 0.6, passing=True)
    lane, oncoming = road.lanes[0], road.oncoming[0]
    speed, length = rng.uniform(6.0, 8.5), rng.uniform(17, 21)
    start = speed * rng.uniform(1.8, 2.5)
    blocked = start + length + 1
    route = lane.swerve(road.width, start, blocked + 5, length)
    ego = stage.ego(route, 0.0, speed, 0.8 * road.limit)
    stage.add(lane.offset(-0.3), blocked + 1, bodies=[VAN, VAN, TRUCK, *CARS])
    meeting = stage.cruising(road.limit)
    car = stage.add(oncoming, -start - 8 - meeting * rng.uniform(2.6, 3.8), meeting, blind=True)
    ego.wait_for(car, start + 5, lane.at(start + 12), margin=-2.0)
    stage.add(oncoming, car.station + meeting * rng.uniform(2.0, 3.0), meeting)
    stage.followers(ego, route)
    stage.ahead(lane, blocked + 15, meeting)
    fill_road(stage, road, [lane, oncoming])
    stage.goal = blocked - 4


def pass_cyclists(stage: Stage) -> None:
    """The ego gives one or two cyclists in its lane a wide berth, between oncoming cars."""
    rng = stage.rng
    road = street(stage.atlas, rng, 1, mph=rng.choice([25, 30, 35]), passing=True)
    lane, oncoming = road.lanes[0], road.oncoming[0]
    speed, riding = stage.cruising(road.limit), rng.uniform(3.5, 5.5)
    draws_level = rng.uniform(4.6, 5.6)
    length = speed * rng.uniform(2.8, 3.2)
    start = speed * (draws_level - 0.4) - length
    ego = stage.ego(lane.swerve(0.75 * road.width, start, speed * (draws_level + 1.8), length), 0.0, speed)
    ego.style = ego.style._replace(headway=0.6)  # it closes up in order to pass
    for rider in range(rng.choice([1, 1, 2])):
        station = (speed - riding) * draws_level + 4.5 * rider
        stage.add(lane.offset(-rng.uniform(0.6, 0.9)), station, riding, bodies=[CYCLIST], blind=True)
    meeting = stage.cruising(road.limit)
    stage.add(oncoming, -(speed + meeting) * rng.uniform(0.6, 1.0) * start / speed, meeting)
    stage.add(oncoming, -(speed + meeting) * (draws_level + rng.uniform(6.5, 8.0)), meeting)
    stage.followers(ego, lane)
    stage.ahead(lane, (speed - riding) * draws_level + 20, speed)
    fill_road(stage, road, [lane, oncoming])
    stage.goal = speed * (draws_level + 1)


def slow_truck(stage: Stage) -> None:
    """The ego comes up behind a crawling truck or bus on the freeway, and pulls out."""
    rng = stage.rng
    road = Freeway(stage.atlas, rng).plain()
    speed = stage.cruising(road.limit)
    slower, start, length = (
        speed - rng.uniform(7, 11),
        speed * rng.uniform(1.3, 2.2),
        speed * rng.uniform(3.5, 4.2),
    )
    ego = stage.ego(road.lanes[0].shift(road.width, start, length), 0.0, speed)
    meets = (start + length) / speed + rng.uniform(0.5, 1.5)
    truck = stage.add(road.lanes[0], (speed - slower) * meets + 8, slower, bodies=[TRUCK, TRUCK, BUS])
    truck.change = Change(rng.uniform(2, 5), slower * rng.uniform(0.85, 1.0), 0.6)
    stage.followers(join_stream(stage, ego, road.lanes[1], speed * rng.uniform(1.0, 1.1)), road.lanes[1])
    stage.followers(ego, road.lanes[0])
    fill_road(stage, road, road.lanes[:2])
    stage.goal = start + length


def _blocked_lane(stage: Stage, extent: float) -> tuple[Road, Path, int, float]:
    """Send the ego round `extent` metres of blocked lane, through the traffic beside it.

    Returns:
        The road, the blocked lane, the side of the open lane (1 is left), and the blockage's station.
    """
    rng = stage.rng
    road = street(stage.atlas, rng, 2, mph=rng.choice([30, 35, 40]))
    own, inwards = rng.choice([(0, 1), (0, 1), (1, -1)])
    lane, speed = road.lanes[own], stage.cruising(road.limit) * 0.9
    start, length = speed * rng.uniform(1.6, 2.4), speed * rng.uniform(3.0, 3.5)
    blocked = start + length
    ego = stage.ego(lane.swerve(inwards * road.width, start, blocked + extent, length), 0.0, speed)
    free = road.lanes[1 - own]
    stage.followers(join_stream(stage, ego, free, speed * rng.uniform(0.85, 1.05)), free)
    fill_road(stage, road, road.lanes)
    stage.goal = blocked - 3
    return road, lane, inwards, blocked
