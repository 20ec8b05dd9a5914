"""Situations away from junctions in which the ego must brake hard, or make room."""

from olcl_gym.scenarios.suite.actors import SUV, VAN, Actor, Change, Hold
from olcl_gym.scenarios.suite.background import fill_road
from olcl_gym.scenarios.suite.paths import Path
from olcl_gym.scenarios.suite.roads import Freeway, Road, street
from olcl_gym.scenarios.suite.stage import Stage


def hard_brake(stage: Stage) -> None:
    """The car in front brakes hard to a stop."""
    rng = stage.rng
    lanes, mph = rng.choice([(1, 25), (1, 30), (1, 35), (2, 35), (2, 40)])
    road = street(stage.atlas, rng, lanes, mph=mph, parking=rng.random() < 0.3, bike_lanes=rng.random() < 0.4)
    lane, speed = rng.choice(road.lanes), stage.cruising(road.limit)
    ego = stage.ego(lane, 0.0, speed)
    leader = stage.add(lane, 8 + speed * ego.style.headway * rng.uniform(1.0, 1.2), speed)
    leader.change = Change(rng.uniform(1.8, 4.0), 0.0, rng.uniform(4.0, 5.5))
    stage.followers(ego, lane)
    fill_road(stage, road, [lane])


def traffic_jam(stage: Stage) -> None:
    """The freeway's traffic runs into the tail of a jam."""
    rng = stage.rng
    road = Freeway(stage.atlas, rng).plain()
    own, speed = rng.choice(road.lanes), road.limit * rng.uniform(0.7, 0.85)
    ego = stage.ego(own, 0.0, speed)
    stage.followers(ego, own)
    crawl = rng.uniform(1.0, 5.0)
    tail = (speed - crawl) * 1.5 + (speed - crawl) ** 2 / (2 * rng.uniform(2.0, 3.0)) + 12
    for lane in road.lanes:
        queue = [stage.add(lane, tail + 36 + rng.uniform(0, 10), crawl * rng.uniform(0.9, 1.2))]
        for _ in range(3):
            queue.append(stage.behind(queue[-1], lane))
        if lane is not own:
            stage.followers(stage.add(lane, rng.uniform(-25, 10), speed), lane)
    fill_road(stage, road, road.lanes)


def pedestrian_dart(stage: Stage) -> None:
    """A pedestrian hurries into the street from in front of a parked van."""
    rng = stage.rng
    road = street(stage.atlas, rng, 1, mph=rng.choice([25, 30]), parking=True)
    lane, strip = road.lanes[0], road.parking[0]
    ego = stage.ego(lane, 0.0, stage.cruising(road.limit))
    arrival, pace = rng.uniform(4.0, 5.5), rng.uniform(1.5, 2.1)
    spot = ego.after(arrival) + ego.body.length / 2
    walk = Path.line(road.kerbs[0].beside(spot, -0.4), lane.beside(spot + rng.uniform(-0.6, 0.6), 0))
    stage.walker(walk, pace, arrival - walk.stations[-1] / pace - 0.3)
    stage.add(strip, spot - 5, bodies=[VAN, VAN, SUV])
    stage.park(strip, -10, spot - 9, 0.6)
    stage.park(strip, spot + 3, spot + 40, 0.6)
    stage.followers(ego, lane)
    stage.ahead(lane, spot - 5, ego.speed)
    _oncoming_clear_of(stage, road, spot, arrival)
    fill_road(stage, road, [lane, strip, road.oncoming[0], *road.kerbs])


def zebra_crossing(stage: Stage) -> None:
    """People step onto a crosswalk as the ego comes up to it."""
    rng = stage.rng
    road = street(stage.atlas, rng, 1, mph=rng.choice([20, 25, 30]), bike_lanes=rng.random() < 0.5)
    lane = road.lanes[0]
    ego = stage.ego(lane, 0.0, stage.cruising(road.limit))
    arrival = rng.uniform(4.2, 5.2)
    spot = ego.after(arrival) + ego.body.length / 2
    crosswalk = Path.line(road.kerbs[0].at(spot), road.kerbs[1].at(-spot))
    stage.atlas.crosswalk(crosswalk)
    walk = Path.line(road.kerbs[0].beside(spot, -0.8), crosswalk.points[1])
    for walker in cross_in_front(stage, walk, lane.at(spot), arrival):
        ego.holds.append(
            Hold(
                spot - 3.0, walker.change.time + 0.3, other=walker, clear=walk.station_of(lane.at(spot)) + 1.8
            )
        )
    stage.followers(ego, lane)
    stage.ahead(lane, spot - 5, ego.speed)
    _oncoming_clear_of(stage, road, spot, arrival - 2)
    fill_road(stage, road, [lane, road.oncoming[0], *road.bike_lanes, road.kerbs[0]])


def parking_cut_in(stage: Stage) -> None:
    """A parked car pulls out in front of the ego."""
    rng = stage.rng
    road = street(stage.atlas, rng, rng.choice([1, 1, 2]), mph=rng.choice([25, 30, 35]), parking=True)
    lane, strip = road.lanes[0], road.parking[0]
    ego = stage.ego(lane, 0.0, stage.cruising(road.limit))
    sets_off = rng.uniform(1.0, 2.2)
    spot = ego.after(sets_off + rng.uniform(3.0, 3.8))
    space = strip.offset(0.15)
    car = stage.add(space.shift(abs(lane.at(0) - space.at(0)), spot - 2, rng.uniform(15, 18)), spot)
    car.change = Change(sets_off, ego.speed * rng.uniform(0.45, 0.7), rng.uniform(1.4, 2.0))
    stage.park(strip, -10, spot - 4, 0.5)
    stage.ahead(lane, spot + 10, ego.speed)
    stage.park(strip, spot + 13, spot + 60, 0.5)
    stage.followers(ego, lane)
    fill_road(stage, road, [lane, strip])


def invading_turn(stage: Stage) -> None:
    """Oncoming vehicles cut a bend across the centre line, and the ego makes room on the shoulder."""
    rng = stage.rng
    road = street(stage.atlas, rng, 1, mph=rng.choice([25, 30]), shoulder=1.8, radius=rng.uniform(70, 130))
    lane, oncoming = road.lanes[0], road.oncoming[0]
    speed, meeting, meets = stage.cruising(road.limit), stage.cruising(road.limit), rng.uniform(4.5, 5.5)
    spot, length = speed * meets, speed * rng.uniform(2.0, 2.4)
    aside = lane.swerve(-rng.uniform(1.4, 1.6), spot - 9 - length, spot + 2 * speed, length)
    ego = stage.ego(lane, 0.0, speed, drives=aside)
    ego.change = Change(meets - 3, speed * rng.uniform(0.7, 0.9), 1.2)
    drift = oncoming.swerve(
        road.width - rng.uniform(1.35, 1.65), -spot - 5 * meeting, 8 - spot, 2.5 * meeting
    )
    first = stage.add(drift, -spot - meeting * meets, meeting, blind=True)
    stage.followers(first, oncoming)
    stage.followers(ego, aside)
    stage.add(oncoming, first.after(rng.uniform(3, 6)), meeting)
    fill_road(stage, road, [lane, oncoming])
    stage.goal = spot


def emergency_vehicle(stage: Stage) -> None:
    """An ambulance closes fast from behind, and the ego clears the inner lane for it."""
    rng = stage.rng
    road = street(stage.atlas, rng, 2, mph=rng.choice([30, 35, 40]))
    speed = stage.cruising(road.limit)
    start, length = speed * rng.uniform(1.3, 2.0), speed * rng.uniform(3.0, 3.6)
    ego = stage.ego(road.lanes[1].shift(-road.width, start, length), 0.0, speed)
    faster, catches_up = rng.uniform(7, 10), (start + length) / speed + rng.uniform(0.5, 1.5)
    ego.change = Change(catches_up - 1.5, 0.6 * speed, 1.3)
    stage.add(road.lanes[1], -6 - faster * catches_up, speed + faster, bodies=[VAN], blind=True)
    ego.follows = stage.add(road.lanes[0], speed * rng.uniform(2.2, 3.2), speed, 0.85 * speed)
    stage.add(road.lanes[0], -6 - speed * rng.uniform(1.0, 1.8), speed).follows = ego
    fill_road(stage, road, road.lanes)
    stage.goal = start + 0.8 * length


def cross_in_front(stage: Stage, walk: Path, point: complex, arrival: float) -> list[Actor]:
    """Add one to three pedestrians, side by side, who get to `point` at about the time `arrival`."""
    rng, walkers = stage.rng, []
    for left in rng.sample([-1.3, 0.0, 1.3], rng.choice([1, 2, 2, 3])):
        pace = rng.uniform(1.3, 1.7)
        sets_off = arrival - walk.station_of(point) / pace - rng.uniform(0.0, 0.6)
        walker = stage.walker(walk.offset(left), pace, sets_off)
        if sets_off < 0:
            walker.station, walker.speed = -sets_off * pace, pace
        walkers.append(walker)
    return walkers


def _oncoming_clear_of(stage: Stage, road: Road, spot: float, time: float) -> None:
    """Add oncoming cars that have passed station `spot` before pedestrians get there at `time`."""
    speed = stage.cruising(road.limit)
    stage.flow(road.oncoming[0], 10, -spot - speed * (time - 3), speed)
