"""Situations in which the ego joins a stream of traffic, or someone joins the ego's."""

from olcl_gym.scenarios.suite.actors import TRAFFIC, Actor, Change
from olcl_gym.scenarios.suite.background import fill_road
from olcl_gym.scenarios.suite.paths import Path
from olcl_gym.scenarios.suite.roads import RAMP_TAPER, Freeway, street
from olcl_gym.scenarios.suite.stage import Stage


def on_ramp_merge(stage: Stage) -> None:
    """The ego comes down a ramp, and must fit into a gap before its lane ends."""
    rng, freeway = stage.rng, Freeway(stage.atlas, stage.rng)
    road = freeway.road
    flowing = road.limit * rng.uniform(0.6, 0.9)
    speed = flowing * rng.uniform(0.85, 1.1)
    gore, length = speed * rng.uniform(1.0, 2.2), flowing * rng.uniform(3.2, 4.0)
    start = gore + speed * rng.uniform(0.8, 1.5)
    ramp = freeway.on_ramp(gore, start + length + RAMP_TAPER / 2)
    route = ramp.beside.shift(road.width, start, length)
    ego = stage.ego(route, 0.0, speed, stage.cruising(road.limit))
    courteous = join_stream(stage, ego, road.lanes[0], flowing)
    if rng.random() < 0.5:  # the next car on the ramp takes the gap after
        stage.add(route, courteous.station - 6 - 0.5 * speed, speed, flowing).follows = courteous
    else:
        stage.followers(courteous, road.lanes[0])
    fill_road(stage, road, road.lanes[:1])
    stage.goal = start + 0.8 * length


def highway_exit(stage: Stage) -> None:
    """The ego takes an exit, on which the traffic slows to a crawl."""
    rng, freeway = stage.rng, Freeway(stage.atlas, stage.rng)
    road = freeway.road
    speed = road.limit * rng.uniform(0.75, 0.9)
    opens = speed * rng.uniform(1.2, 2.5)
    ramp = freeway.off_ramp(opens, opens + RAMP_TAPER + rng.uniform(5, 30))
    route = ramp.beside.offset(road.width).shift(-road.width, opens + 4, RAMP_TAPER + speed)
    ego = stage.ego(route, 0.0, speed)
    ego.change = Change(rng.uniform(1.0, 2.2), min(speed, stage.cruising(ramp.limit)), 1.2)
    crawl = speed * rng.uniform(0.3, 0.5)
    last = stage.add(ramp.path, (speed - crawl) * rng.uniform(6.0, 7.5) + 10, crawl + 3, crawl)
    stage.add(ramp.path, last.station + rng.uniform(25, 35), crawl + 2, crawl, TRAFFIC)
    stage.followers(ego, rng.choice([route, road.lanes[0]]))
    stage.add(road.lanes[0], 10 + speed * rng.uniform(1.8, 3.0), speed, bodies=TRAFFIC)
    fill_road(stage, road, road.lanes[:1])
    stage.goal = opens + RAMP_TAPER


def lane_change(stage: Stage) -> None:
    """The route moves over to a lane full of traffic."""
    rng = stage.rng
    road = street(stage.atlas, rng, 2, mph=rng.choice([35, 40, 45]), bike_lanes=rng.random() < 0.4)
    own, target = rng.choice([(0, 1), (1, 0)])
    speed = stage.cruising(road.limit)
    start, length = speed * rng.uniform(1.8, 2.8), speed * rng.uniform(3.2, 4.0)
    route = road.lanes[own].shift((target - own) * road.width, start, length)
    ego = stage.ego(route, 0.0, speed)
    stage.followers(
        join_stream(stage, ego, road.lanes[target], speed * rng.uniform(0.85, 1.05)), road.lanes[target]
    )
    stage.add(road.lanes[own], speed * rng.uniform(2.0, 3.0), speed * rng.uniform(0.85, 1.0))
    stage.followers(ego, road.lanes[own])
    fill_road(stage, road, road.lanes)
    stage.goal = start + 0.8 * length


def parking_exit(stage: Stage) -> None:
    """The ego pulls out of a parking space, once a car from behind has passed."""
    rng = stage.rng
    road = street(stage.atlas, rng, rng.choice([1, 1, 2]), mph=rng.choice([25, 30]), parking=True)
    lane, strip = road.lanes[0], road.parking[0]
    route = strip.shift(abs(lane.at(0) - strip.at(0)), 0.0, rng.uniform(15, 18))
    speed = stage.cruising(road.limit)
    ego = stage.ego(route, 0.0, 0.0, speed)
    passing = stage.add(lane, -speed * rng.uniform(1.8, 3.2), speed, blind=True)
    ego.wait_for(passing, ego.body.length / 2, lane.at(0), margin=-2.0)
    stage.add(lane, passing.station - speed * rng.uniform(5.0, 6.5), speed).follows = ego
    stage.add(strip, rng.uniform(15.5, 18))
    stage.ahead(lane, 10.0, speed)
    stage.park(strip, 22, 80, 0.5)
    stage.park(strip, -33, -4, 0.7)
    fill_road(stage, road, [lane, strip])
    stage.goal = 12.0


def highway_cut_in(stage: Stage) -> None:
    """A slower vehicle comes off a ramp, close in front of the ego."""
    rng, freeway = stage.rng, Freeway(stage.atlas, stage.rng)
    road = freeway.road
    speed = stage.cruising(road.limit)
    slower, moves_at = speed - rng.uniform(4.0, 7.5), rng.uniform(1.5, 3.0)
    start = speed * moves_at + 9 + (speed - slower) * rng.uniform(2.6, 3.4)
    ramp = freeway.on_ramp(start - rng.uniform(15, 35), start + 5 * slower + RAMP_TAPER / 2)
    ego = stage.ego(road.lanes[0], 0.0, speed)
    path = ramp.beside.shift(road.width, start, slower * rng.uniform(2.8, 3.5))
    merger = stage.add(path, start - slower * moves_at, slower, blind=True)
    merger.change = Change(moves_at + rng.uniform(3.5, 5.0), speed, 1.0)
    stage.followers(ego, road.lanes[0])
    fill_road(stage, road, road.lanes[:1])


def join_stream(stage: Stage, ego: Actor, lane: Path, speed: float) -> Actor:
    """Fill the lane that the ego moves into, but for a gap, and return the driver who keeps that open."""
    rng = stage.rng
    closing = ego.speed - speed
    ego.follows = stage.add(lane, ego.station + max(2.0 * closing, 0) + rng.uniform(5, 20), speed)
    stage.add(lane, ego.follows.station + 8 + speed * rng.uniform(1.8, 2.8), speed, bodies=TRAFFIC)
    back = ego.station - 6 + min(2.0 * closing, 0) - speed * rng.uniform(0.6, 1.3)
    courteous = stage.add(lane, back, speed, 1.05 * speed)
    courteous.follows = ego
    return courteous
